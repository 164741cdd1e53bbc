//! The state folder: one SQLite database for positions, dead letters and embedded topics.

mod backup;
mod checksum;
mod codec;
mod disk;
mod journal;
mod letters;
mod lock;
mod log;
mod migrate;
mod open;
mod purge;
mod renames;
mod reserve;
pub mod topic;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::{Error, code};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use tokio::sync::OnceCell;

use self::disk::Held;
pub use journal::{Checkpoint, Journal, Recovery, Saved};
pub use letters::{Filter, MAX_LETTER_BYTES, NewLetter, letter_size};
pub use lock::Lock;
pub use renames::Home;

const FULL: &str = "Check that its disk has free space, which `penstock dead purge` can make; \
                    what was committed is safe";

/// Other processes may use the same database at the same time.
#[derive(Clone)]
pub struct Store(Arc<Connections>);

struct Connections {
    folder: PathBuf,
    files: [Held; 3],
    max_letter_bytes: u64,
    writer: Mutex<Connection>,
    /// Apart, so that reads do not wait for a write to reach the disk.
    reader: Mutex<Connection>,
}

/// A state folder whose database is opened on first use, so that a check leaves nothing behind.
#[derive(Clone)]
pub struct StateFolder {
    pub path: PathBuf,
    /// For a pipeline that has no limit of its own.
    pub max_letter_bytes: u64,
    store: Arc<OnceCell<Store>>,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            max_letter_bytes: MAX_LETTER_BYTES,
            store: Arc::default(),
        }
    }

    /// Creates the folder and the database if they are missing.
    pub async fn store(&self) -> Result<&Store, Error> {
        self.store.get_or_try_init(|| Store::open(self)).await
    }

    /// `None` if nothing has ever been saved here.
    pub async fn existing(&self) -> Result<Option<&Store>, Error> {
        match self.exists() {
            true => self.store().await.map(Some),
            false => Ok(None),
        }
    }

    pub fn exists(&self) -> bool {
        open::has_traces(&self.path)
    }

    /// Refuses what `store` would, but neither creates nor upgrades anything.
    pub async fn check(&self) -> Result<(), Error> {
        let folder = self.path.clone();
        blocking(move || {
            disk::check_local(&folder)?;
            match open::has_traces(&folder) {
                true => open::inspect(&folder).map(drop),
                false => Ok(()),
            }
        })
        .await
    }
}

impl Store {
    async fn open(state: &StateFolder) -> Result<Self, Error> {
        let (folder, max_letter_bytes) = (state.path.clone(), state.max_letter_bytes);
        blocking(move || {
            let (writer, reader) = open::connect(&folder)?;
            let (writer, reader) = (Mutex::new(writer), Mutex::new(reader));
            Ok(Self(Arc::new(Connections {
                files: open::files(&folder).map(Held::new),
                folder,
                max_letter_bytes,
                writer,
                reader,
            })))
        })
        .await
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Commits to files that are gone would succeed, and the next run would know nothing of them.
    fn check_present(&self) -> Result<(), Error> {
        let Some(gone) = self.0.files.iter().find(|file| file.is_gone()) else {
            return Ok(());
        };
        let message = format!(
            "{} was deleted, moved or replaced while in use, so nothing more is committed. Put the \
             state folder back, or stop Penstock and restore a backup. Without it, the next start \
             reads every source again, and writes its records a second time",
            gone.path.display()
        );
        Err(Error::fatal(code::STATE_UNAVAILABLE, message))
    }

    /// Runs one transaction, which is on disk when this returns.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.transact(true, work).await
    }

    /// Reads one snapshot.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.transact(false, work).await
    }

    /// [`write`](Self::write) or [`read`](Self::read).
    pub async fn transact<T: Send + 'static>(
        &self,
        writes: bool,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        blocking(move || {
            let (mut connection, behavior) = match writes {
                true => (store.0.writer.lock(), TransactionBehavior::Immediate),
                false => (store.0.reader.lock(), TransactionBehavior::Deferred),
            };
            store.check_present()?;
            let result = connection
                .transaction_with_behavior(behavior)
                .and_then(|transaction| {
                    let value = work(&transaction)?;
                    transaction.commit()?;
                    Ok(value)
                });
            result.map_err(|error| explain(store.folder(), &error))
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::closed("runtime")),
    }
}

fn explain(folder: &Path, error: &rusqlite::Error) -> Error {
    let path = open::database_path(folder);
    let transient = |usual: &str| {
        let message = format!(
            "cannot use the state database {}: {error}. {}",
            path.display(),
            disk::advice(folder, usual)
        );
        Error::transient(code::STATE_UNAVAILABLE, message)
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => transient(FULL),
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
            rusqlite::Error::FromSqlConversionFailure(_, _, why) => open::damaged(&path, why),
            _ => open::damaged(&path, error),
        },
    }
}

/// For a stored value that cannot be what this program wrote.
fn corrupt(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Blob, why.into())
}
