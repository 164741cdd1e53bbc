//! Disk space that is set aside, since deleting dead letters takes some before it gives any back.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::Connection;
use rustix::fs::{FallocateFlags, fallocate};

use super::connection::value;
use crate::disk;

/// Enough to open the database and to delete a few letters in one transaction.
const LEAST_BYTES: u64 = 512 << 10;

/// Letters that are still in the log need as much again to get from there into the database, and
/// until they do, the log only grows. It rarely holds more than this.
const BACKLOG_BYTES: u64 = 32 << 20;

/// What it grows by, and what SQLite needs to open a database and read it.
const STEP_BYTES: u64 = 128 << 10;

fn open(folder: &Path, create: bool) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(create).truncate(false);
    options.open(folder.join("reserve"))
}

/// The size of the letters of all pipelines.
pub fn letter_bytes(db: &Connection) -> rusqlite::Result<u64> {
    let select = "SELECT ifnull(sum(max(letter_bytes, 0)), 0) FROM pipelines";
    value(db, select, [])
}

/// Grows it to suit this many bytes of letters. Only a full disk is an error: a file system that
/// cannot set space aside does without.
pub fn keep(folder: &Path, letter_bytes: u64) -> io::Result<()> {
    let wanted = (LEAST_BYTES + letter_bytes.min(BACKLOG_BYTES)).next_multiple_of(STEP_BYTES);
    let grow = || -> io::Result<()> {
        let file = open(folder, true)?;
        if file.metadata()?.len() < wanted && file.try_lock().is_ok() {
            let grown = fallocate(&file, FallocateFlags::empty(), 0, wanted);
            file.unlock()?;
            grown?;
        }
        Ok(())
    };
    let full = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
    match (letter_bytes > 0).then(grow) {
        Some(Err(error)) if full.contains(&error.kind()) => Err(error),
        _ => Ok(()),
    }
}

/// Gives up a little if the disk is full, and says whether it did.
pub fn lend(folder: &Path) -> bool {
    let shrink = |file: File| -> io::Result<bool> {
        let size = file.metadata()?.len();
        file.set_len(size.saturating_sub(STEP_BYTES))?;
        Ok(size > 0)
    };
    disk::free_bytes(folder) < STEP_BYTES && open(folder, false).and_then(shrink).unwrap_or(false)
}

/// Gives up all of it. No pipeline takes it back while the result is kept.
pub fn release(folder: &Path) -> Option<File> {
    let file = open(folder, false).ok()?;
    file.lock().and_then(|()| file.set_len(0)).ok()?;
    Some(file)
}
