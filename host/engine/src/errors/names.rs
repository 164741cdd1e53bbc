//! Says the ids of failing records as a person would, but only once someone is to read them.
//!
//! In the place of its position, a dead letter says which source can name it later: a built-in one,
//! or a copy that is kept with the letters. A source with neither may be gone by then, and is asked at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use penstock_core::{Column, Incident, NameIds, SharedIncident};
use penstock_store::Journal;

use crate::batch::name_tick_id;

/// About what a position adds to a letter, which then cannot share its error. A copy of the source
/// is kept once positions have taken as much room, so a few letters never store an interpreter.
const POSITION_BYTES: u64 = 64;

pub struct Names {
    journal: Journal,
    source: Mutex<Source>,
    shows_all: AtomicBool,
}

struct Source {
    names: Arc<dyn NameIds>,
    /// What its letters say in the place of a position.
    later: Option<Arc<str>>,
    /// How many ids it has named, and how many that was when it was last asked for a copy.
    named: u64,
    asked: u64,
}

impl Source {
    fn new(names: Arc<dyn NameIds>) -> Self {
        Self {
            later: names.built_in(),
            names,
            named: 0,
            asked: 0,
        }
    }
}

impl Names {
    pub fn new(journal: Journal, source: Arc<dyn NameIds>) -> Self {
        Self {
            journal,
            source: Mutex::new(Source::new(source)),
            shows_all: AtomicBool::new(false),
        }
    }

    pub fn set_source(&self, source: Arc<dyn NameIds>) {
        *self.source.lock() = Source::new(source);
    }

    /// Each letter goes to a sink, with its position in a header.
    pub fn show_all(&self) {
        self.shows_all.store(true, Relaxed);
    }

    /// The source that can name this id when its letter is shown, if that can wait.
    pub async fn later(&self, id: &[u8]) -> Option<Arc<str>> {
        if self.shows_all.load(Relaxed) || name_tick_id(id).is_some() {
            return None;
        }
        let (names, named) = {
            let source = &mut *self.source.lock();
            if source.later.is_some() || source.named <= source.asked + source.asked / 4 {
                return source.later.clone();
            }
            source.asked = source.named;
            (source.names.clone(), source.named)
        };
        let (hash, wasm) = names.copy(named * POSITION_BYTES).await?;
        // Without the copy, letters go on having their positions.
        self.journal.keep_source(hash.clone(), wasm).await.ok()?;
        let source = &mut *self.source.lock();
        if Arc::ptr_eq(&source.names, &names) {
            source.later = Some(hash.clone());
        }
        Some(hash)
    }

    /// The ids are those of one batch.
    pub async fn name_all(&self, ids: &Column) -> Column {
        let source = {
            let source = &mut *self.source.lock();
            source.named += ids.ends.len() as u64;
            source.names.clone()
        };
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
