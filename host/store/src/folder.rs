use std::path::PathBuf;
use std::sync::Arc;

use penstock_core::{Error, LaterNames};
use rusqlite::Transaction;
use tokio::sync::OnceCell;

use crate::disk;
use crate::sqlite::connection::has_traces;
use crate::sqlite::error::explain;
use crate::sqlite::open;
use crate::store::{Store, blocking};

/// Room for about two million small letters, and little of a disk.
pub const MAX_LETTER_BYTES: u64 = 1 << 30;

/// A state folder whose database is opened on first use, so that a check leaves nothing behind.
#[derive(Clone)]
pub struct StateFolder {
    pub path: PathBuf,
    /// For a pipeline that has no limit of its own.
    pub max_letter_bytes: u64,
    /// Without these, letters are read as they were stored, which may be with no position.
    pub names: Option<Arc<dyn LaterNames>>,
    store: Arc<OnceCell<Store>>,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            max_letter_bytes: MAX_LETTER_BYTES,
            names: None,
            store: Arc::default(),
        }
    }

    /// Creates the folder and the database if they are missing.
    pub async fn store(&self) -> Result<&Store, Error> {
        let open = || Store::open(self.path.clone(), self.max_letter_bytes, self.names.clone());
        self.store.get_or_try_init(open).await
    }

    /// `None` if nothing has ever been saved here.
    pub async fn existing(&self) -> Result<Option<&Store>, Error> {
        match self.exists() {
            true => self.store().await.map(Some),
            false => Ok(None),
        }
    }

    pub fn exists(&self) -> bool {
        has_traces(&self.path)
    }

    /// Refuses what `store` would, but neither creates nor upgrades anything.
    pub async fn check(&self) -> Result<(), Error> {
        self.peek(|_| Ok(())).await.map(drop)
    }

    /// Reads the database, if there is one, in whichever format it has.
    pub(crate) async fn peek<T: Send + 'static>(
        &self,
        read: fn(&Transaction) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        let folder = self.path.clone();
        blocking(move || {
            disk::check_local(&folder)?;
            if !has_traces(&folder) {
                return Ok(None);
            }
            let found = open::inspect(&folder)?
                .transaction()
                .and_then(|db| read(&db));
            found.map(Some).map_err(|error| explain(&folder, &error))
        })
        .await
    }
}
