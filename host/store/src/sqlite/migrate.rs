//! Brings a database of an earlier schema version to the present one, in one transaction.

use std::path::Path;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::checksum::{LARGE, PIPELINES, SMALL};
use super::connection::{connection, database_path, version};
use super::error::explain;
use super::reserve;

pub const SCHEMA_VERSION: i64 = 5;
/// Long enough for a command that has the database open to end, or to step aside for us.
const PATIENCE: Duration = Duration::from_secs(3);

/// An older Penstock looks at the version only when it opens the database, and would go on
/// writing rows with no checksum. So this waits until no other connection is open.
pub fn run(folder: &Path) -> Result<(), Error> {
    let (path, started) = (database_path(folder), Instant::now());
    loop {
        match attempt(&path) {
            Ok(None) => return Ok(()),
            Ok(Some(letter_bytes)) => {
                let _ = reserve::keep(folder, letter_bytes);
                tracing::info!("upgraded {} to format {SCHEMA_VERSION}", path.display());
                return Ok(());
            }
            Err(error) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => {
                return Err(explain(folder, &error));
            }
            // At random, or two that upgrade at once could block each other at every attempt.
            Err(_) if started.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(10..100)));
            }
            Err(_) => {
                let message = format!(
                    "the state database {} has to be upgraded to format {SCHEMA_VERSION}, but another process \
                     has it open, probably an older Penstock. Stop all of those first. The file \
                     was not changed",
                    path.display()
                );
                return Err(Error::transient(code::IN_USE, message));
            }
        }
    }
}

/// Gives the size of all letters, or `None` if another process has come first.
fn attempt(path: &Path) -> rusqlite::Result<Option<u64>> {
    let mut connection = connection(path)?;
    if version(&connection)? >= SCHEMA_VERSION {
        return Ok(None);
    }
    // Each connection to a database in WAL mode holds a shared lock for as long as it is open.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    connection.busy_timeout(Duration::ZERO)?;
    let db = connection.transaction_with_behavior(TransactionBehavior::Exclusive)?;
    if version(&db)? >= SCHEMA_VERSION {
        return Ok(None);
    }
    apply(&db)?;
    let letter_bytes = reserve::letter_bytes(&db)?;
    db.commit().map(|()| Some(letter_bytes))
}

pub fn apply(db: &Connection) -> rusqlite::Result<()> {
    if version(db)? < 2 {
        add_checksums(db)?;
    }
    if version(db)? < 3 {
        db.execute_batch(include_str!("migration-3.sql"))?;
    }
    if version(db)? < 4 {
        db.execute_batch(include_str!("migration-4.sql"))?;
    }
    db.execute_batch(include_str!("migration-5.sql"))
}

fn add_checksums(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(include_str!("migration-2.sql"))?;
    for table in SMALL.iter().chain(&LARGE) {
        table.seal_where(db, "true", [])?;
    }
    db.execute_batch(
        "UPDATE pipelines SET
         digest = (SELECT ifnull(sum(sum), 0) FROM positions WHERE pipeline = pipelines.id),
         (letter_count, letter_bytes) =
             (SELECT count(*), ifnull(sum(bytes), 0) FROM letters WHERE pipeline = pipelines.id);",
    )?;
    PIPELINES.seal_where(db, "true", [])
}
