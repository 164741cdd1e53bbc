//! Creates the database, and refuses one that is damaged, foreign or too new.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{fs, io};

use penstock_core::{Error, code};
use rusqlite::Connection;
use tempfile::{NamedTempFile, TempPath};

use super::connection::{PAGE_BYTES, connection, database_path, files, has_traces, version};
use super::error::{corrupt, damaged, explain};
use super::migrate::SCHEMA_VERSION;
use super::{checksum, migrate, reserve, wal};
use crate::disk;

/// "PnSk", in the header field that SQLite keeps for the owner of a file.
const APPLICATION_ID: i64 = 0x506e_536b;

/// A check reads every page. Past this size it would delay each start, so it covers only the
/// tables that say where to resume; damage elsewhere is reported when it is read.
const FULL_CHECK_BYTES: u64 = 64 << 20;

/// One page of the least size that SQLite has.
const SMALLEST_DATABASE: u64 = 512;

pub fn connect(folder: &Path) -> Result<(Connection, Connection), Error> {
    disk::check_local(folder)?;
    let path = database_path(folder);
    if !has_traces(folder) {
        create(folder).map_err(|error| {
            let usual =
                "Check the folder's permissions and free space, or choose another with --state";
            let what = format!("create the state database {}", path.display());
            disk::cannot(&what, error, folder, usual)
        })?;
    }
    let sql = |error| explain(folder, &error);
    let mut writer = inspect(folder)?;
    if version(&writer).map_err(sql)? < SCHEMA_VERSION {
        drop(writer);
        migrate::run(folder)?;
        writer = inspect(folder)?;
    }
    // A backup has lost this mode, without which readers hold up commits.
    let logged = writer.pragma_update(None, "journal_mode", "WAL");
    let reader = logged.and_then(|()| connection(&path)).map_err(sql)?;
    // The first read makes the log, which then stays for as long as a connection does.
    version(&writer).and(version(&reader)).map_err(sql)?;
    Ok((writer, reader))
}

/// Opens a database of any version that we know, unless it is damaged.
pub fn inspect(folder: &Path) -> Result<Connection, Error> {
    let [path, log, index] = files(folder);
    if log.exists() && !path.exists() {
        let why = "the file is missing, but its write-ahead log is there";
        return Err(damaged(&path, why));
    }
    // SQLite makes the log before its index, and deletes it after. Another process may do
    // either between two looks, so each is looked at twice.
    if !log.exists() && index.exists() && !log.exists() && index.exists() {
        let why = "its write-ahead log was deleted, with the latest commits. To go on without \
                   them, which may repeat records, delete state.db-shm too";
        return Err(damaged(&path, why));
    }
    if let Some(whole) = wal::damage(&log) {
        let why = format!(
            "its write-ahead log has commits behind a part that fails its checksum. To go on \
             without them, which may repeat records, `truncate -s {whole}` state.db-wal"
        );
        return Err(damaged(&path, why));
    }
    // SQLite takes an empty file, or one of a single byte, for a new database, and deletes the log beside it.
    let found = fs::metadata(&path).map_err(|error| damaged(&path, error))?;
    let size = found.len();
    if size < SMALLEST_DATABASE {
        return Err(damaged(&path, format!("the file has only {size} bytes")));
    }
    let sql = |error| explain(folder, &error);
    let start = || {
        let db = connection(&path)?;
        let owner: i64 = db.pragma_query_value(None, "application_id", |row| row.get(0))?;
        Ok((db, owner))
    };
    let (db, owner) = match start() {
        Err(_) if reserve::lend(folder) => start(),
        started => started,
    }
    .map_err(sql)?;
    if owner != APPLICATION_ID {
        return Err(damaged(&path, "it is not a Penstock database"));
    }
    match version(&db).map_err(sql)? {
        version @ 1..=SCHEMA_VERSION => check(&db, version, size).map_err(sql)?,
        version if version > SCHEMA_VERSION => return Err(too_new(&path, version)),
        version => {
            let why = format!("there is no schema version {version}");
            return Err(damaged(&path, why));
        }
    }
    Ok(db)
}

fn create(folder: &Path) -> io::Result<()> {
    let draft = draft(folder)?;
    // Nobody opens a draft, so one sync at its end is enough.
    let fill = |db: Connection| {
        db.execute_batch(&format!(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;
             PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; BEGIN;
             PRAGMA application_id = {APPLICATION_ID}; {}",
            include_str!("schema.sql"),
        ))?;
        migrate::apply(&db)?;
        db.execute_batch("COMMIT; PRAGMA journal_mode = WAL;")
    };
    let filled = Connection::open(&draft).and_then(fill);
    filled.map_err(io::Error::other)?;
    match publish(draft, folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        published => published,
    }
}

/// An empty file that is to become the database of `folder`, which is made if it is missing.
pub fn draft(folder: &Path) -> io::Result<TempPath> {
    let mut builder = fs::DirBuilder::new();
    builder.recursive(true).mode(0o700).create(folder)?;
    Ok(NamedTempFile::with_prefix_in("new-state", folder)?.into_temp_path())
}

/// The database appears whole or not at all, so a file without our schema is never a fresh start.
pub fn publish(draft: TempPath, folder: &Path) -> io::Result<()> {
    fs::File::open(&draft)?.sync_all()?;
    let published = draft.persist_noclobber(database_path(folder));
    fs::File::open(folder)?.sync_all()?;
    published.map_err(|lost| lost.error)
}

/// A row whose key or index entry is damaged would never be found, and so never be checked.
fn check(db: &Connection, version: i64, size: u64) -> rusqlite::Result<()> {
    let mut scopes = vec!["1"];
    if size > FULL_CHECK_BYTES {
        scopes = vec![checksum::POSITIONS.name];
        scopes.extend(checksum::SMALL.map(|table| table.name));
    }
    if version > 1 {
        (checksum::SMALL.iter()).try_for_each(|table| table.check_all(db))?;
    }
    for scope in scopes {
        let check = format!("PRAGMA integrity_check({scope})");
        let finding: String = db.query_row(&check, [], |row| row.get(0))?;
        if finding != "ok" {
            return Err(corrupt(finding.replace('\n', " ")));
        }
    }
    Ok(())
}

fn too_new(path: &Path, version: i64) -> Error {
    let message = format!(
        "the state database {} has schema version {version}, from a newer Penstock; this one \
         knows version {SCHEMA_VERSION}. Upgrade Penstock. The file was not changed",
        path.display()
    );
    Error::fatal(code::STATE_UNAVAILABLE, message)
}
