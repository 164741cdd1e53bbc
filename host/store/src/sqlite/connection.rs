//! The database's files, a connection to it, and statements that are prepared once.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::FromSql;
use rusqlite::{Connection, OpenFlags, Params, Result, Row};

/// Longer than any transaction of ours takes on a slow disk.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub const PAGE_BYTES: u64 = 16 << 10;

pub fn database_path(folder: &Path) -> PathBuf {
    folder.join("state.db")
}

pub fn has_traces(folder: &Path) -> bool {
    database_path(folder).exists() || log_path(folder).exists()
}

pub fn log_path(folder: &Path) -> PathBuf {
    folder.join("state.db-wal")
}

/// The database, its log, and the log's index.
pub fn files(folder: &Path) -> [PathBuf; 3] {
    let index = folder.join("state.db-shm");
    [database_path(folder), log_path(folder), index]
}

pub fn connection(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;")?;
    Ok(connection)
}

pub fn version(db: &Connection) -> Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<()> {
    db.prepare_cached(sql)?.execute(params).map(drop)
}

/// The first column of the first row.
pub fn value<T: FromSql>(db: &Connection, sql: &str, params: impl Params) -> Result<T> {
    db.prepare_cached(sql)?.query_row(params, |row| row.get(0))
}

pub fn rows<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(params, read)?.collect()
}
