use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::{Error, LaterNames, code};
use rusqlite::{Connection, Transaction};

use crate::disk::Held;
use crate::group_commit::Waiting;
use crate::sqlite::connection::files;
use crate::sqlite::error::explain;
use crate::sqlite::open;

/// The open database. Other processes may use it at the same time.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Connections>);

pub(crate) struct Connections {
    folder: PathBuf,
    files: [Held; 3],
    pub max_letter_bytes: u64,
    pub names: Option<Arc<dyn LaterNames>>,
    pub writer: Mutex<Connection>,
    pub waiting: Waiting,
    /// Apart, so that reads do not wait for a write to reach the disk.
    pub reader: Mutex<Connection>,
}

impl Store {
    pub(crate) async fn open(
        folder: PathBuf,
        max_letter_bytes: u64,
        names: Option<Arc<dyn LaterNames>>,
    ) -> Result<Self, Error> {
        blocking(move || {
            let (writer, reader) = open::connect(&folder)?;
            Ok(Self(Arc::new(Connections {
                files: files(&folder).map(Held::new),
                folder,
                max_letter_bytes,
                names,
                writer: Mutex::new(writer),
                waiting: Waiting::default(),
                reader: Mutex::new(reader),
            })))
        })
        .await
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Commits to files that are gone would succeed, and the next run would know nothing of them.
    pub(crate) fn check_present(&self) -> Result<(), Error> {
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

    /// Reads one snapshot.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        blocking(move || {
            let mut connection = store.0.reader.lock();
            store.check_present()?;
            let read = connection.transaction().and_then(|db| work(&db));
            read.map_err(|error| explain(store.folder(), &error))
        })
        .await
    }

    /// [`write`](Self::write) or [`read`](Self::read).
    pub(crate) async fn transact<T: Send + 'static>(
        &self,
        writes: bool,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        match writes {
            true => self.write(work).await,
            false => self.read(work).await,
        }
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::closed("runtime")),
    }
}
