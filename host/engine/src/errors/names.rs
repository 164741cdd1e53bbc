//! Says the ids of failing records as a person would, but only once someone is to read them.
//!
//! A dead letter keeps the name of a built-in source in the place of its position. Any other source
//! may be gone by the time that the letter is shown, so it is asked at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use penstock_core::{Column, Incident, NameIds, SharedIncident};

use crate::batch::name_tick_id;

pub struct Names {
    source: Mutex<Arc<dyn NameIds>>,
    shows_all: AtomicBool,
}

impl Names {
    pub fn new(source: Arc<dyn NameIds>) -> Self {
        Self {
            source: Mutex::new(source),
            shows_all: AtomicBool::new(false),
        }
    }

    pub fn set_source(&self, source: Arc<dyn NameIds>) {
        *self.source.lock() = source;
    }

    /// Each letter goes to a sink, with its position in a header.
    pub fn show_all(&self) {
        self.shows_all.store(true, Relaxed);
    }

    /// The built-in source that can name this id when its letter is shown, if that can wait.
    pub fn later(&self, id: &[u8]) -> Option<Arc<str>> {
        let can_wait = !self.shows_all.load(Relaxed) && name_tick_id(id).is_none();
        self.source.lock().built_in().filter(|_| can_wait)
    }

    /// The ids are those of one batch.
    pub async fn name_all(&self, ids: &Column) -> Column {
        let source = self.source.lock().clone();
        let released: Option<Column> = ids.iter().map(name_tick_id).collect();
        match released {
            Some(all) => all,
            None => source.name_all(ids).await,
        }
    }

    pub async fn name(&self, id: &[u8]) -> String {
        let names = self.name_all(&Column::from_iter([id])).await;
        String::from_utf8_lossy(names.bytes(0)).into_owned()
    }

    /// The whole of it, with its position.
    pub async fn shown(&self, incident: &SharedIncident) -> Incident {
        let mut whole = incident.to_incident();
        if whole.position.is_empty() {
            whole.set_position(self.name(incident.record().id()).await);
        }
        whole
    }
}
