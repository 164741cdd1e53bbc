//! Says what an error of SQLite's means, and what to do about it.

use std::fmt::Display;
use std::path::Path;

use penstock_core::{Error, code};
use rusqlite::ErrorCode;

use super::connection::database_path;
use crate::disk;

pub const FULL: &str = "Check that its disk has free space, which `penstock dead purge` can make; \
                    what was committed is safe";

pub fn explain(folder: &Path, error: &rusqlite::Error) -> Error {
    let path = database_path(folder);
    let transient = |usual: &str| {
        let what = format!("use the state database {}", path.display());
        disk::cannot(&what, error, folder, usual)
    };
    match error.sqlite_error_code() {
        _ if is_full(error) => transient(FULL),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            transient("Another program has kept it locked; end that program's transaction")
        }
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            transient("Check that this user may write the file and its folder")
        }
        Some(ErrorCode::OutOfMemory) => transient("Give the process more memory"),
        Some(ErrorCode::FileLockingProtocolFailed | ErrorCode::NoLargeFileSupport) => {
            transient("Keep the state folder on a local disk")
        }
        Some(ErrorCode::TooBig) => Error::fatal(
            code::STATE_UNAVAILABLE,
            "a record is too large for the state database, whose limit is 1 GB",
        ),
        _ => match error {
            rusqlite::Error::FromSqlConversionFailure(_, _, why) => damaged(&path, why),
            _ => damaged(&path, error),
        },
    }
}

pub fn is_full(error: &rusqlite::Error) -> bool {
    let code = error.sqlite_error_code();
    matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
}

/// For a stored value that cannot be what this program wrote.
pub fn corrupt(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Blob, why.into())
}

pub fn damaged(path: &Path, why: impl Display) -> Error {
    let message = format!(
        "the state database {} is damaged: {why}. Restore it from a backup. Moving its folder \
         away starts afresh, which reads every source again and leaves the dead letters behind",
        path.display()
    );
    Error::fatal(code::STATE_UNAVAILABLE, message)
}
