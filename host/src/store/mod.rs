//! The state folder: one SQLite database for positions, dead letters and embedded topics.

mod codec;
mod journal;
mod letters;
mod lock;
mod open;
pub(crate) mod topics;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use tokio::sync::OnceCell;

pub(crate) use journal::{Checkpoint, Journal, Saved};
pub(crate) use letters::{Filter, NewLetter};
pub(crate) use lock::Lock;

use crate::model::{Error, code};

/// Other processes may use the same database at the same time.
#[derive(Clone)]
pub(crate) struct Store(Arc<Connections>);

struct Connections {
    folder: PathBuf,
    writer: Mutex<Connection>,
    /// Apart, so that reads do not wait for a write to reach the disk.
    reader: Mutex<Connection>,
}

/// A state folder whose database is opened on first use, so that a check leaves nothing behind.
#[derive(Clone)]
pub(crate) struct StateFolder {
    pub path: PathBuf,
    store: Arc<OnceCell<Store>>,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            store: Arc::default(),
        }
    }

    /// Creates the folder and the database if they are missing.
    pub async fn store(&self) -> Result<&Store, Error> {
        self.store.get_or_try_init(|| Store::open(&self.path)).await
    }

    /// `None` if nothing has ever been saved here.
    pub async fn existing(&self) -> Result<Option<&Store>, Error> {
        match open::has_traces(&self.path) {
            true => self.store().await.map(Some),
            false => Ok(None),
        }
    }
}

impl Store {
    async fn open(folder: &Path) -> Result<Self, Error> {
        let folder = folder.to_owned();
        blocking(move || {
            let (writer, reader) = open::connect(&folder)?;
            let (writer, reader) = (Mutex::new(writer), Mutex::new(reader));
            Ok(Self(Arc::new(Connections {
                folder,
                writer,
                reader,
            })))
        })
        .await
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Makes an empty folder a state folder with all that this one holds now.
    pub async fn copy_to(&self, folder: &Path) -> Result<(), Error> {
        let (connections, folder) = (self.0.clone(), folder.to_owned());
        blocking(move || {
            let path = open::database_path(&folder);
            let reader = connections.reader.lock();
            let copied = reader.execute("VACUUM INTO ?", [path.to_string_lossy()]);
            copied.map(drop).map_err(|error| explain(&folder, &error))
        })
        .await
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
        let connections = self.0.clone();
        blocking(move || {
            let (mut connection, behavior) = match writes {
                true => (connections.writer.lock(), TransactionBehavior::Immediate),
                false => (connections.reader.lock(), TransactionBehavior::Deferred),
            };
            let result = connection
                .transaction_with_behavior(behavior)
                .and_then(|transaction| {
                    let value = work(&transaction)?;
                    transaction.commit()?;
                    Ok(value)
                });
            result.map_err(|error| explain(&connections.folder, &error))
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
    let transient = |advice: &str| {
        let message = format!(
            "cannot use the state database {}: {error}. {advice}",
            path.display()
        );
        Error::transient(code::STATE_UNAVAILABLE, message)
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            transient("Check that its disk has free space; what was committed is safe")
        }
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
        _ => open::damaged(&path, error),
    }
}

/// For a stored value that cannot be what this program wrote.
fn corrupt(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, rusqlite::types::Type::Blob, why.into())
}
