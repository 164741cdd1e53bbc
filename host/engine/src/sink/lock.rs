//! Keeps a second writer away from a destination that bears only one.

use std::fs::{File, TryLockError};
use std::path::Path;

use penstock_core::{Cause, Error, code};
use penstock_store::Lock;

/// A file is locked itself, which stops a writer with any state folder, and under any name.
/// Any other destination is locked in the state folder.
pub fn lock_destination(uri: &str, state_folder: &Path) -> Result<Lock, Error> {
    let locked = match uri.strip_prefix("file:") {
        Some(path) => lock_file(path),
        None => Lock::acquire(state_folder, &format!("the destination {uri:?}")),
    };
    // The other writer is not about to finish, and taking turns with it would be no better.
    locked.map_err(|error| match error.code.as_str() {
        code::IN_USE => error.with_cause(Cause::Fatal),
        _ => error,
    })
}

fn lock_file(path: &str) -> Result<Lock, Error> {
    // NFS locks only what is open for writing.
    let file = File::options().read(true).append(true).open(path);
    match file.map_err(TryLockError::Error).and_then(Lock::on) {
        Ok(lock) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Error::fatal(
            code::IN_USE,
            format!(
                "{path:?} is in use by another writer, and each would undo the other's records; \
                 stop that one, or give this sink a destination of its own"
            ),
        )),
        Err(TryLockError::Error(error)) => Err(Error::transient(
            code::UNAVAILABLE,
            format!("cannot lock {path:?} against a second writer: {error}"),
        )),
    }
}
