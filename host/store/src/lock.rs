use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use penstock_core::{Error, code};
use sha2::{Digest, Sha256};

use super::disk::{self, Held};

/// The right to use something in a state folder. The system frees it if the process dies.
pub struct Lock(File, Option<Held>);

impl Lock {
    /// `what` names the thing, as in `pipeline "orders"`.
    pub fn acquire(folder: &Path, what: &str) -> Result<Self, Error> {
        let path = Self::path(folder, what, "lock");
        let failed = |error: io::Error| {
            let usual = "Check its folder's permissions and free space";
            disk::cannot(&format!("lock {}", path.display()), error, folder, usual)
        };
        let opened = File::options().create(true).append(true).open(&path);
        let mut file = opened.map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(TryLockError::WouldBlock) => {
                let text = fs::read_to_string(&path).unwrap_or_default();
                let pid = text.trim().parse::<u32>();
                let holder = pid.map_or("another process".into(), |pid| format!("process {pid}"));
                let message = format!("{what} is in use by {holder}; stop that first");
                return Err(Error::transient(code::IN_USE, message));
            }
        }
        // The pid only improves a message, so a full disk need not stop us here.
        let pid = std::process::id().to_string();
        let _ = file.set_len(0).and_then(|()| file.write_all(pid.as_ref()));
        Ok(Self(file, Some(Held::new(path))))
    }

    /// Once its file is deleted, a lock keeps nobody out.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Some(gone) = self.1.as_ref().filter(|file| file.is_gone()) else {
            return Ok(());
        };
        let message = format!(
            "the lock {} was deleted while in use, so a second process could write the same \
             records. Start Penstock again, and leave lock files in place",
            gone.path.display()
        );
        Err(Error::fatal(code::STATE_UNAVAILABLE, message))
    }

    /// Locks any file.
    pub fn on(file: File) -> Result<Self, TryLockError> {
        file.try_lock().map(|()| Self(file, None))
    }

    /// A file that belongs to `what`. The name is hashed, since it may be any text of any length.
    pub fn path(folder: &Path, what: &str, extension: &str) -> PathBuf {
        let stem = hex::encode(&Sha256::digest(what)[..8]);
        folder.join(format!("{stem}.{extension}"))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}
