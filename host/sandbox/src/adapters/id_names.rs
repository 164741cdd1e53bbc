use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::{Column, Error, Limits, MessageId, NameIds, code};
use tokio::sync::Mutex;

use super::{Guest, SourceExports};
use crate::grants::Setup;
use crate::instance::Code;
use crate::limits::cut;
use crate::wire::check;

/// A position is shown within a line of other text.
const MAX_POSITION_BYTES: usize = 256;

/// Naming an id has nothing to wait for, and a report of a failure waits for it.
const NAMING_TIME: Duration = Duration::from_secs(5);

/// Names a source's ids in an instance of its own, which has no grants and is made on first use.
/// It is `None` once it has run out of time, as it would hold up every later dead letter as long.
pub struct IdNames(Mutex<Option<Guest<SourceExports>>>);

impl IdNames {
    pub fn new(code: Arc<Code>, mut limits: Limits) -> Self {
        limits.call = limits.call.min(NAMING_TIME);
        Self(Mutex::new(Some(Guest::new(code, Setup::grantless(limits)))))
    }
}

#[async_trait]
impl NameIds for IdNames {
    async fn name(&self, id: &MessageId) -> String {
        let names = self.name_all(&Column::from_iter([id])).await;
        String::from_utf8_lossy(names.bytes(0)).into_owned()
    }

    async fn name_all(&self, ids: &Column) -> Column {
        let mut slot = self.0.lock().await;
        if let Some(guest) = &mut *slot {
            match display(guest, ids).await {
                Ok(names) => return names,
                Err(error) => {
                    guest.warn_once(&error);
                    let limits = [code::PLUGIN_TIMED_OUT, code::PLUGIN_OUT_OF_CPU];
                    slot.take_if(|_| limits.contains(&error.code.as_str()));
                }
            }
        }
        Column::from_iter(ids.iter().map(|id| MessageId::from_bytes(id).to_string()))
    }
}

async fn display(guest: &mut Guest<SourceExports>, ids: &Column) -> Result<Column, Error> {
    if guest.exports().is_err() {
        guest.start(None).await?;
    }
    let &SourceExports {
        display_id,
        display_ids,
        ..
    } = guest.exports()?;
    if let Some(display_ids) = display_ids {
        let (names,) = guest.call(display_ids, (ids.into(),)).await?;
        return check::texts(names, ids.ends.len(), MAX_POSITION_BYTES);
    }
    let mut names = Vec::new();
    for index in 0..ids.ends.len() {
        let (name,) = guest.call(display_id, (ids.bytes(index),)).await?;
        names.push(cut(name, MAX_POSITION_BYTES));
    }
    Ok(Column::from_iter(names))
}
