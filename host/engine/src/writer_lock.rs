//! Keeps a second writer away from a destination that bears only one.

use std::fs::{File, TryLockError};
use std::path::Path;

use penstock_core::{Cause, Error, code};
use penstock_store::Lock;

/// Held while the sink is open. The system frees it if the process dies.
pub(super) struct WriterLock {
    _lock: Lock,
}

impl WriterLock {
    /// A file is locked itself, which stops a writer with any state folder, and under any name.
    /// Any other destination is locked in the state folder.
    pub fn acquire(uri: &str, state_folder: &Path) -> Result<Self, Error> {
        let locked = match uri.strip_prefix("file:") {
            Some(path) => lock_file(path),
            None => Lock::acquire(state_folder, &format!("the destination {uri:?}")),
        };
        match locked {
            Ok(_lock) => Ok(Self { _lock }),
            // The other writer is not about to finish, and taking turns with it would be no better.
            Err(error) if error.code == code::IN_USE => Err(error.with_cause(Cause::Fatal)),
            Err(error) => Err(error),
        }
    }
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
