//! Works as PostgreSQL's own replication does, with `session_replication_role = replica`. Ordinary
//! triggers, which include those of foreign keys, have acted at the source, and do not act again.

use penstock_sdk::{Cause, Error, Result, code};
use postgres_client::{Client, Request};

use crate::session::Session;
use crate::table::Table;

const GRANT: &str = "GRANT SET ON PARAMETER session_replication_role TO";

/// Deleting this much takes a few seconds.
const MAX_DELETED_BYTES: u64 = 256 << 20;

const SIZE: &str = "
SELECT pg_relation_size(whole)
    + (SELECT coalesce(sum(pg_relation_size(relid)), 0) FROM pg_partition_tree(whole))
FROM to_regclass($1) whole";

const TRIGGERS: &str = "
SELECT tgrelid::regclass FROM pg_trigger
WHERE tgenabled = 'O' AND has_table_privilege(tgrelid, 'INSERT') LIMIT 1";

/// Takes the role until the transaction ends.
pub fn begin(client: &mut Client) -> Result<()> {
    let mut request = Request::default();
    (client.execute(request.set_local("session_replication_role", "replica"))).map(drop)
}

/// Outside of a transaction. If the user may not take the role, it gives the statement that lets it.
pub fn missing_grant(client: &mut Client, warns: bool) -> Result<Option<String>> {
    match begin(client) {
        Err(error) if error.code == code::UNAUTHORIZED => {}
        other => return other.map(|()| None),
    }
    let user = client.query("SELECT quote_ident(current_user)", &[])?.row();
    let grant = format!("{GRANT} {}", user.text(0));
    if warns && let Some(row) = client.query(TRIGGERS, &[])?.rows.first() {
        eprintln!("warning: {}", why(row.text(0), &grant));
    }
    Ok(Some(grant))
}

pub fn require_no_triggers(table: &Table, missing_grant: Option<&str>) -> Result<()> {
    match missing_grant.filter(|_| table.acts_as_origin) {
        Some(grant) => Err(Error::fatal(
            code::UNAUTHORIZED,
            why(&table.name.to_string(), grant),
        )),
        None => Ok(()),
    }
}

/// `TRUNCATE` would make readers wait, and show the table empty to one with an older snapshot. It
/// is only for a table that is too large to delete from, and a foreign key may still prevent it.
pub fn truncate(session: &mut Session, table: &Table) -> Result<()> {
    let size = session.attempt(|client, _| client.query(SIZE, &[&table.name.sql()]))?;
    let mut run = |verb: &str| {
        session.perform(|client| {
            client
                .query(&format!("{verb} {}", table.only()), &[])
                .map(drop)
        })
    };
    if size.row().number::<u64>(0) > MAX_DELETED_BYTES {
        match run("TRUNCATE") {
            Err(error) if error.cause == Cause::Fatal => {}
            done => return done,
        }
    }
    run("DELETE FROM")
}

fn why(table: &str, grant: &str) -> String {
    format!(
        "changes cannot be applied to {table}, as its foreign keys or triggers would act on them a \
         second time; have a superuser run: {grant}"
    )
}
