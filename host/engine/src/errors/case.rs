//! What a stage hands to the chain about a failure, and what it gets back: a decision or a halt.

use std::time::Duration;

use penstock_core::{Batch, Error, Incident, Message, Record, Stage};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::policy::Attempts;
use crate::batch::{Dropped, Records, Tag};
use crate::call::Step;
use crate::stats::Trouble;

/// A failing record.
pub struct Case {
    pub message: Message,
    pub tag: Tag,
    pub history: History,
}

/// What has happened to records in the step that they are at.
#[derive(Clone, Default)]
pub struct History {
    pub attempts: Attempts,
    /// How often handlers have replaced a single record.
    pub replacements: u32,
    /// What it was before that, which is what a dead letter keeps.
    pub original: Option<Record>,
}

impl Case {
    pub fn new(records: &Records, index: usize, history: History) -> Self {
        Self {
            message: records.batch.get(index).to_message(),
            tag: records.tags[index],
            history,
        }
    }

    pub fn records(&self) -> Records {
        Records {
            batch: Batch::single(&self.message),
            tags: vec![self.tag],
        }
    }
}

#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, never stored"
)]
pub enum Decision {
    Skip(Dropped),
    /// Try the record again, after the wait. With none, it has been replaced.
    Again(Case, Option<Wait>),
}

/// A pause before another try. While it exists, its step shows as retrying.
pub struct Wait {
    pub delay: Duration,
    /// Whether a plugin that failed is to be opened anew after it.
    pub reopen: bool,
    /// Subscribed before the decision, so that a swap during the decision also cuts it short.
    pub(super) woken: watch::Receiver<()>,
    pub(super) stop: CancellationToken,
    pub(super) _trouble: Trouble,
}

impl Wait {
    pub async fn pass(&mut self) -> Result<(), Halt> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Halt::Stopped),
            _ = self.woken.changed() => Ok(()),
            () = tokio::time::sleep(self.delay) => Ok(()),
        }
    }
}

/// Why work ended before its input did.
#[derive(Debug)]
pub enum Halt {
    Stopped,
    Failed(Box<Incident>),
}

impl Halt {
    pub fn failed(step: &Step, error: Error) -> Self {
        Self::Failed(Box::new(step.incident(error)))
    }

    /// The state could not be read or saved, which no handler can put right.
    pub fn state(error: Error) -> Self {
        Self::failed(&Step::new(Stage::Write, "state", "penstock"), error)
    }
}
