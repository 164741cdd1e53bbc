//! The table of commits, which makes delivery exactly once without prepared transactions.
//!
//! It has a row for each writer. `owner` names the one instance that may commit, and `last_commit`
//! changes within each transaction, so it survives a failover or a restore just when the rows do.
//! Each transaction also holds an advisory lock, by which a later instance finds and ends it.
//!
//! The table, the lock's key and the token are stored formats.

use std::hash::{BuildHasher, RandomState};

use penstock_sdk::{Context, Error, Result, code};
use postgres_client::{Client, Name, Request, Row, literal};
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: &str = "postgres-sink/1";

const COLUMNS: &str = "(writer text PRIMARY KEY, owner text NOT NULL, last_commit text NOT NULL, \
                       committed_at timestamptz NOT NULL DEFAULT now())";

const LOCK: &str = "SELECT WHERE pg_advisory_xact_lock($1::bigint)::text IS NULL";

const EVICT: &str = "
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1::bigint
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// Otherwise a crash of the server could take back a commit that it has confirmed.
const DURABLE: &str = "
SELECT WHERE CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) IS NULL END";

/// The database does not hold the commit that the sink last made.
const HISTORY_LOST: &str = "history-lost";

/// Another instance has taken over.
const IN_USE: &str = "in-use";

#[derive(serde::Deserialize, serde::Serialize)]
struct Token {
    format: String,
    table: String,
    commit_table: String,
    writer: String,
    id: String,
    /// The commit before it.
    follows: String,
}

pub struct Commits {
    name: Name,
    /// The table that records go to.
    destination: String,
    writer: String,
    owner: String,
    /// Known once this instance is the owner.
    last: Option<String>,
    prepared: Option<String>,
}

impl Commits {
    pub fn new(name: Name, destination: &Name, context: &Context) -> Self {
        Self {
            name,
            destination: destination.to_string(),
            writer: format!("{}/{}/{}", context.pipeline, context.instance, context.step),
            owner: random_id(),
            last: None,
            prepared: None,
        }
    }

    /// Creates the table if it is missing, and tries the privileges on it. A check keeps nothing.
    pub fn provide(&self, client: &mut Client, is_check: bool) -> Result<()> {
        let table = self.name.sql();
        let create = format!("CREATE TABLE IF NOT EXISTS {table} {COLUMNS}");
        let provided = (|| {
            let mut request = client.patient_request(Some("BEGIN"));
            request.run("SELECT WHERE to_regclass($1) IS NULL", &[&table]);
            let is_missing = !client.ask(&mut request)?.rows.is_empty();
            let mut request = Request::default();
            if is_missing {
                // Two at once would collide, even with IF NOT EXISTS.
                request.run(LOCK, &[&self.lock_key("")]).run(&create, &[]);
            }
            request.run(&format!("EXPLAIN {}", self.claim_sql()), &["", "", ""]);
            client.ask(request.run(if is_check { "ROLLBACK" } else { "COMMIT" }, &[]))
        })();
        provided.map(drop).map_err(|mut error| {
            error.message = format!("cannot keep commits in {}: {}", self.name, error.message);
            if error.code == code::UNAUTHORIZED {
                error.message += &format!(
                    "; set `commit_table` to a table of the user's own, or have this run: {create}; \
                     GRANT SELECT, INSERT, UPDATE ON {table} TO the_user"
                );
            }
            error
        })
    }

    pub fn begin(&mut self, client: &mut Client) -> Result<()> {
        self.prepared = None;
        if self.last.is_none() {
            let mut request = self.take_over(client, &self.writer)?;
            request.run(
                &self.claim_sql(),
                &[&self.writer, &self.owner, &random_id()],
            );
            let reply = client.ask(request.run("COMMIT", &[]))?;
            self.last = reply.rows.first().map(|row| row.text(0).to_owned());
        }
        let mut request = client.patient_request(Some("BEGIN"));
        request.run(DURABLE, &[]);
        request.run(LOCK, &[&self.lock_key(&self.writer)]);
        self.verify(client, &mut request)
    }

    /// On a new connection. The server may not know yet that the old one is gone.
    pub fn resume(&self, client: &mut Client) -> Result<()> {
        if self.last.is_some() {
            self.verify(client, &mut client.patient_request(None))?;
            self.evict(client, &self.writer)?;
        }
        Ok(())
    }

    pub fn prepare(&mut self, client: &mut Client) -> Result<Vec<u8>> {
        let (id, follows) = (random_id(), self.last.clone().unwrap_or_default());
        let sql = format!(
            "UPDATE {} SET last_commit = $1, committed_at = now() \
             WHERE writer = $2 AND owner = $3 AND last_commit = $4",
            self.name.sql()
        );
        let mut request = Request::default();
        request.run(&sql, &[&id, &self.writer, &self.owner, &follows]);
        if client.ask(&mut request)?.tag != "UPDATE 1" {
            return Err(self.fenced());
        }
        self.prepared = Some(id.clone());
        let token = Token {
            format: FORMAT.to_owned(),
            table: self.destination.clone(),
            commit_table: self.name.to_string(),
            writer: self.writer.clone(),
            id,
            follows,
        };
        Ok(serde_json::to_vec(&token).expect("it holds only strings"))
    }

    pub fn commit(&mut self, client: &mut Client) -> Result<()> {
        let unprepared = || Error::fatal(code::UNSUPPORTED, "a commit must follow a prepare");
        let id = self.prepared.take().ok_or_else(unprepared)?;
        // The server answers COMMIT with ROLLBACK, and no error, if the transaction is spoilt.
        if client.ask(Request::default().run("COMMIT", &[]))?.tag != "COMMIT" {
            let message = "the server rolled the transaction back";
            return Err(Error::transient(code::UNAVAILABLE, message));
        }
        self.last = Some(id);
        Ok(())
    }

    /// Goes by the token's writer, since the instance may have been given another name.
    pub fn recover(&self, client: &mut Client, token: &[u8]) -> Result<bool> {
        let token = self.parse(token)?;
        let sql = format!(
            "UPDATE {} SET owner = $2 WHERE writer = $1 RETURNING last_commit, committed_at",
            self.name.sql()
        );
        let mut request = self.take_over(client, &token.writer)?;
        let reply = client.ask(request.run(&sql, &[&token.writer, &self.owner]))?;
        let outcome = match reply.rows.first() {
            Some(row) if row.text(0) == token.id => Ok(true),
            Some(row) if row.text(0) == token.follows => Ok(false),
            row => Err(self.cannot_tell(&token, row)),
        };
        // An instance that cannot go on leaves the row to one that can.
        let end = if outcome.is_ok() {
            "COMMIT"
        } else {
            "ROLLBACK"
        };
        client.ask(Request::default().run(end, &[]))?;
        outcome
    }

    /// Ends the writer's open transaction, and begins a request that waits until it is over.
    fn take_over(&self, client: &mut Client, writer: &str) -> Result<Request> {
        self.evict(client, writer)?;
        let mut request = client.patient_request(Some("BEGIN ISOLATION LEVEL READ COMMITTED"));
        request.run(DURABLE, &[]);
        request.run(LOCK, &[&self.lock_key(writer)]);
        Ok(request)
    }

    fn evict(&self, client: &mut Client, writer: &str) -> Result<()> {
        match client.ask(Request::default().run(EVICT, &[&self.lock_key(writer)])) {
            Err(error) if error.code == code::UNAUTHORIZED => {
                eprintln!(
                    "warning: cannot end any earlier session of this sink, so waiting for it: {}",
                    error.message
                );
                Ok(())
            }
            ended => ended.map(drop),
        }
    }

    /// Runs `request`, and fails unless the row is as this instance left it.
    fn verify(&self, client: &mut Client, request: &mut Request) -> Result<()> {
        let table = self.name.sql();
        let sql = format!("SELECT owner, last_commit FROM {table} WHERE writer = $1");
        let reply = client.ask(request.run(&sql, &[&self.writer]))?;
        match reply.rows.first() {
            Some(row) if row.text(0) != self.owner => Err(self.fenced()),
            Some(row) if Some(row.text(1)) == self.last.as_deref() => Ok(()),
            _ => {
                let message = format!(
                    "{} no longer shows the sink's last commit, as after a failover or a restore, \
                     so rows may be missing; `penstock seek` sends them again",
                    self.name
                );
                Err(Error::fatal(HISTORY_LOST, message))
            }
        }
    }

    fn claim_sql(&self) -> String {
        format!(
            "INSERT INTO {} (writer, owner, last_commit) VALUES ($1, $2, $3) \
             ON CONFLICT (writer) DO UPDATE SET owner = excluded.owner RETURNING last_commit",
            self.name.sql()
        )
    }

    fn lock_key(&self, writer: &str) -> String {
        let hash = xxh3_64(format!("{}/{writer}", self.name).as_bytes());
        (hash >> 1).to_string()
    }

    fn parse(&self, token: &[u8]) -> Result<Token> {
        let token = serde_json::from_slice::<Token>(token).ok();
        let Some(token) = token.filter(|token| token.format == FORMAT) else {
            return Err(Error::invalid_config(
                "the last run ended uncleanly with another sink, or a newer postgres-sink; put that \
                 sink back and run once so that it can recover",
            ));
        };
        for (setting, then, now) in [
            ("table", &token.table, &self.destination),
            ("commit_table", &token.commit_table, &self.name.to_string()),
        ] {
            if then != now {
                return Err(Error::invalid_config(format!(
                    "the last run wrote to {then} and ended uncleanly; set `{setting}` back and run \
                     once so that it can recover, then change it to {now}"
                )));
            }
        }
        Ok(token)
    }

    fn fenced(&self) -> Error {
        let message = format!(
            "another instance has taken over {:?} in {}; two running copies must not share an \
             instance or a state. If there is no other, the database went back in time, and rows \
             may be missing",
            self.writer, self.name
        );
        Error::fatal(IN_USE, message)
    }

    fn cannot_tell(&self, token: &Token, row: Option<&Row>) -> Error {
        let (name, table) = (&self.name, self.name.sql());
        let (writer, follows) = (literal(&token.writer), literal(&token.follows));
        match row {
            None => Error::invalid_config(format!(
                "the last run ended uncleanly, and {name} has no row for it, so this is not the \
                 database that it wrote to; set `url` back and run once so that it can recover. To \
                 go on here, where rows may then be missing or repeated, run: INSERT INTO {table} \
                 VALUES ({writer}, '', {follows})"
            )),
            Some(row) => Error::fatal(
                HISTORY_LOST,
                format!(
                    "the last commit in {name}, of {}, is not the one in this pipeline's state: \
                     one of them is from a backup, a failover lost commits, or another copy has \
                     run. To go on, though rows may be missing or repeated, run: UPDATE {table} SET \
                     last_commit = {follows} WHERE writer = {writer}",
                    row.text(1)
                ),
            ),
        }
    }
}

fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
