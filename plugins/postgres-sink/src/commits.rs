//! The table of commits, which makes delivery exactly once without prepared transactions.
//!
//! It has a row for each writer. `owner` names the one instance that may commit, and `last_commit`
//! changes within each transaction, so it survives a failover or a restore just when the rows do.
//! Each transaction also holds an advisory lock, by which a later instance finds and ends it.
//!
//! The table and the lock's key are stored formats.

use penstock_sdk::{Context, Error, Result, code};
use postgres_client::{Client, History, Name, Reply, Request, literal};
use xxhash_rust::xxh3::xxh3_64;

use crate::table::{Table, create_schema};
use crate::token::{CommitId, FORMAT, Token, random_id};

const COLUMNS: &str = "(writer text PRIMARY KEY, owner text NOT NULL, last_commit text NOT NULL, \
                       committed_at timestamptz NOT NULL DEFAULT now())";

const LOCK: &str = "SELECT WHERE pg_advisory_xact_lock($1::bigint)::text IS NULL";

const END_SESSIONS: &str = "
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1::bigint
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// Otherwise a crash of the server could take back a commit that it has confirmed.
const DURABLE: &str = "
SELECT WHERE CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) IS NULL END";

pub struct Commits {
    name: Name,
    /// Where records go, as tokens have it: a table with its schema, or a template.
    destination: String,
    /// The one table that they go to. Those of a template are never unlogged.
    table: Option<Name>,
    writer: String,
    owner: String,
    /// The writer's commit as `recover` or `verify` found it.
    found: Option<CommitId>,
    /// Known once this instance is the owner.
    last: Option<CommitId>,
    prepared: Option<CommitId>,
    origin: Option<History>,
}

impl Commits {
    pub fn new(name: Name, destination: String, table: Option<Name>, context: &Context) -> Self {
        Self {
            name,
            destination,
            table,
            writer: format!("{}/{}/{}", context.pipeline, context.instance, context.step),
            owner: random_id(),
            found: None,
            last: None,
            prepared: None,
            origin: None,
        }
    }

    /// Creates the table if it is missing, and tries the privileges on it. A check keeps nothing.
    pub fn create_table(
        &self,
        client: &mut Client,
        with_schema: bool,
        is_check: bool,
    ) -> Result<()> {
        let table = self.name.sql();
        let create = format!("CREATE TABLE IF NOT EXISTS {table} {COLUMNS}");
        let created = (|| {
            let mut request = client.begin("BEGIN");
            request.run("SELECT WHERE to_regclass($1) IS NULL", &[&table]);
            let is_missing = !client.execute(&mut request)?.rows.is_empty();
            let mut request = Request::default();
            if is_missing {
                // Two at once would collide, even with IF NOT EXISTS.
                client.query(LOCK, &[&self.lock_key("")])?;
                if with_schema {
                    create_schema(client, &self.name)?;
                }
                request.run(&create, &[]);
            }
            request.run(&format!("EXPLAIN {}", self.claim_sql()), &["", "", ""]);
            client.execute(request.run(if is_check { "ROLLBACK" } else { "COMMIT" }, &[]))
        })();
        created.map(drop).map_err(|mut error| {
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

    /// The table, and the writer whose row this instance keeps.
    pub fn row_name(&self) -> (&Name, &str) {
        (&self.name, &self.writer)
    }

    pub fn begin(&mut self, client: &mut Client) -> Result<()> {
        self.prepared = None;
        // Behind a pooler, any transaction may be the first on another server.
        self.check_server(client)?;
        if self.last.is_none() {
            let mut request = self.take_over(client, &self.writer)?;
            let claim = [&*self.writer, &self.owner, &random_id()];
            let reply =
                client.execute(request.run(&self.claim_sql(), &claim).run("COMMIT", &[]))?;
            self.last = self.found.take().or(last_commit(&reply));
        }
        self.confirm(client, &mut self.locked(client, "BEGIN", &self.writer))
    }

    /// On a new connection. The server may not know yet that the old one is gone.
    pub fn resume(&mut self, client: &mut Client) -> Result<()> {
        if self.last.is_some() {
            self.check_server(client)?;
            self.confirm(client, &mut client.request())?;
            self.end_sessions(client, &self.writer)?;
        }
        Ok(())
    }

    pub fn prepare(&mut self, client: &mut Client) -> Result<Vec<u8>> {
        let follows = self.last.clone().unwrap_or_default();
        let id = follows.next();
        let sql = format!(
            "UPDATE {} SET last_commit = $1, committed_at = now() \
             WHERE writer = $2 AND owner = $3 AND last_commit = $4",
            self.name.sql()
        );
        let parameters = [&*id.0, &self.writer, &self.owner, &follows.0];
        if client.query(&sql, &parameters)?.tag != "UPDATE 1" {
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
            origin: self.origin.clone(),
        };
        Ok(serde_json::to_vec(&token).expect("it holds only strings and numbers"))
    }

    pub fn commit(&mut self, client: &mut Client) -> Result<()> {
        let unprepared = || Error::fatal(code::UNSUPPORTED, "a commit must follow a prepare");
        let id = self.prepared.take().ok_or_else(unprepared)?;
        // The server answers COMMIT with ROLLBACK, and no error, if the transaction is spoilt.
        if client.query("COMMIT", &[])?.tag != "COMMIT" {
            let message = "the server rolled the transaction back";
            return Err(Error::transient(code::UNAVAILABLE, message));
        }
        self.last = Some(id);
        Ok(())
    }

    /// Goes by the token's writer, since the instance may have been given another name.
    pub fn recover(&mut self, client: &mut Client, token: &[u8]) -> Result<bool> {
        let token = self.parse(token)?;
        self.origin.clone_from(&token.origin);
        let history = self.check_server(client)?;
        let sql = format!(
            "UPDATE {} SET owner = $2 WHERE writer = $1 RETURNING last_commit",
            self.name.sql()
        );
        let mut request = self.take_over(client, &token.writer)?;
        let found = last_commit(&client.execute(request.run(&sql, &[&token.writer, &self.owner]))?);
        let outcome = match &found {
            Some(id) if *id == token.id => Ok(true),
            Some(id) if *id == token.follows => Ok(false),
            None if token.origin_in(&history).is_none() => Err(self.elsewhere(&token)),
            found => Err(self.diverged(found.as_ref(), &token.id)),
        };
        self.found = found.filter(|_| token.writer == self.writer);
        // An instance that cannot go on leaves the row to one that can.
        let end = outcome.as_ref().map_or("ROLLBACK", |_| "COMMIT");
        client.query(end, &[])?;
        outcome
    }

    pub fn verify(&mut self, client: &mut Client, token: &[u8]) -> Result<()> {
        let token = Token::parse(token).filter(|token| token.commit_table == self.name.to_string());
        let Some(token) = token else {
            return Ok(());
        };
        if token.table == self.destination {
            self.origin.clone_from(&token.origin);
        }
        let history = self.check_server(client)?;
        let (found, _) = self.row(client, &mut client.request(), &token.writer)?;
        let is_sound = match (&found, token.origin_in(&history)) {
            (Some(id), Some(_)) => *id == token.id,
            (Some(id), None) => *id == token.id || id.series() != token.id.series(),
            // In an unbroken history, only a user can have removed the row.
            (None, Some(then)) => then.timeline == history.timeline && then.lsn <= history.lsn,
            (None, None) => true,
        };
        if !is_sound {
            return Err(self.diverged(found.as_ref(), &token.id));
        }
        self.found = found.filter(|_| token.writer == self.writer);
        Ok(())
    }

    /// Fails unless the server can be judged and written to, and its unlogged rows are still there.
    fn check_server(&mut self, client: &mut Client) -> Result<History> {
        let history = client.history()?;
        if history.is_standby {
            let message = "the server is a standby; promote it, or set `url` to the primary";
            let error = Error::transient(code::UNAVAILABLE, message);
            return Err(error.with_detail("sqlstate", "25006"));
        }
        if let Some(then) = &self.origin
            && then.database == history.database
            && then.recovered != history.recovered
            && let Some(table) = &self.table
            && let Some(table) = Table::unlogged(client, table)?
        {
            let message = format!(
                "{table} is unlogged, and the server has crashed or failed over since the sink's \
                 last commit, which empties such a table; ALTER TABLE {table} SET LOGGED prevents \
                 that"
            );
            return Err(Error::fatal(code::HISTORY_LOST, message));
        }
        self.origin = Some(history.clone());
        Ok(history)
    }

    /// Ends the writer's open transaction, and begins a request that waits until it is over.
    fn take_over(&self, client: &mut Client, writer: &str) -> Result<Request> {
        self.end_sessions(client, writer)?;
        Ok(self.locked(client, "BEGIN ISOLATION LEVEL READ COMMITTED", writer))
    }

    fn locked(&self, client: &Client, begin: &str, writer: &str) -> Request {
        let (mut request, key) = (client.begin(begin), self.lock_key(writer));
        request.run(DURABLE, &[]).run(LOCK, &[&key]);
        request
    }

    fn end_sessions(&self, client: &mut Client, writer: &str) -> Result<()> {
        match client.query(END_SESSIONS, &[&self.lock_key(writer)]) {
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
    fn confirm(&self, client: &mut Client, request: &mut Request) -> Result<()> {
        let last = self.last.clone().unwrap_or_default();
        let (found, owner) = self.row(client, request, &self.writer)?;
        match found {
            Some(id) if id == last && owner == self.owner => Ok(()),
            Some(id) if owner != self.owner && (id == last || last.precedes(&id)) => {
                Err(self.fenced())
            }
            _ => Err(self.diverged(found.as_ref(), &last)),
        }
    }

    /// Runs `request`, and gives the writer's last commit and its owner.
    fn row(
        &self,
        client: &mut Client,
        request: &mut Request,
        writer: &str,
    ) -> Result<(Option<CommitId>, String)> {
        let table = self.name.sql();
        let sql = format!("SELECT last_commit, owner FROM {table} WHERE writer = $1");
        let reply = client.execute(request.run(&sql, &[writer]))?;
        Ok((last_commit(&reply), reply.row().text(1).to_owned()))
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
        let Some(token) = Token::parse(token) else {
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
             instance or a state",
            self.writer, self.name
        );
        Error::fatal(code::IN_USE, message)
    }

    fn diverged(&self, found: Option<&CommitId>, expected: &CommitId) -> Error {
        let what = match found {
            Some(found) if expected.precedes(found) => {
                "shows later commits than this pipeline's state does: the state is from a backup, \
                 or a copy of it has run, so rows would be written twice"
            }
            _ => {
                "no longer shows the sink's last commit, as after a failover or a restore, so rows \
                 may be missing"
            }
        };
        Error::fatal(code::HISTORY_LOST, format!("{} {what}", self.name))
    }

    fn elsewhere(&self, token: &Token) -> Error {
        let (name, table) = (&self.name, self.name.sql());
        let (writer, follows) = (literal(&token.writer), literal(&token.follows.0));
        Error::invalid_config(format!(
            "the last run ended uncleanly, and {name} has no row for it, so this is not the \
             database that it wrote to; set `url` back and run once so that it can recover. To go \
             on here, where rows may then be missing or repeated, run: INSERT INTO {table} VALUES \
             ({writer}, '', {follows})"
        ))
    }
}

/// Where SQL would find a table of that name, or else create it.
pub fn with_schema(client: &mut Client, setting: &str, name: Name) -> Result<Name> {
    if name.schema.is_some() {
        return Ok(name);
    }
    if let Some(found) = Table::find(client, &name)? {
        return Ok(found);
    }
    match client.query("SELECT current_schema()", &[])?.row().text(0) {
        "" => {
            let why = "the user's search path has no schema that exists, so name one here";
            Err(Error::invalid_setting(setting, why))
        }
        schema => Ok(Name::qualified(schema, &name.table)),
    }
}

fn last_commit(reply: &Reply) -> Option<CommitId> {
    Some(CommitId(reply.rows.first()?.text(0).to_owned()))
}
