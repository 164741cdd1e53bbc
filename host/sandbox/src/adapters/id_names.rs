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
        self.name_all(&[id]).await.remove(0)
    }

    async fn name_all(&self, ids: &[&MessageId]) -> Vec<String> {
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
        ids.iter().map(ToString::to_string).collect()
    }
}

async fn display(
    guest: &mut Guest<SourceExports>,
    ids: &[&MessageId],
) -> Result<Vec<String>, Error> {
    if guest.exports().is_err() {
        guest.start(None).await?;
    }
    let &SourceExports {
        display_id,
        display_ids,
        ..
    } = guest.exports()?;
    if let Some(display_ids) = display_ids {
        let mut column = Column::default();
        (ids.iter().enumerate()).for_each(|(len, id)| column.push(len, Some(id.as_bytes())));
        let (names,) = guest.call(display_ids, ((&column).into(),)).await?;
        return check::texts(names, ids.len(), MAX_POSITION_BYTES);
    }
    let mut names = Vec::new();
    for id in ids {
        let (name,) = guest.call(display_id, (id.as_bytes(),)).await?;
        names.push(cut(name, MAX_POSITION_BYTES));
    }
    Ok(names)
}
