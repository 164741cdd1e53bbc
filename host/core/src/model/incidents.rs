//! Incidents in columns, so that a flood of dead letters costs no allocation for each.

use std::mem::take;
use std::sync::Arc;

use super::{Batch, Column, Error, Incident, RecordRef};

/// Incidents of one topic that had the same error code and the same decision, at one moment.
#[derive(Debug)]
pub struct Incidents {
    /// What they have in common. Its record, position, part and error text are none of theirs.
    pub common: Incident,
    pub records: Batch,
    pub errors: Vec<Arc<Error>>,
    /// Null unless the records' ids have been named.
    pub positions: Column,
    pub parts: Vec<u32>,
}

impl Incidents {
    /// Each in its turn.
    pub fn share(self) -> impl Iterator<Item = SharedIncident> {
        let (len, all) = (self.parts.len(), Arc::new(self));
        let shared = SHARED_BYTES / len.max(1);
        (0..len).map(move |index| {
            let (record, error) = (all.records.get(index), &all.errors[index]);
            let content = record.id().len() + record.byte_size() + error.text_size();
            let overhead = shared + ERROR_BYTES / Arc::strong_count(error);
            SharedIncident {
                all: all.clone(),
                index: index
                    .try_into()
                    .expect("handlers are asked about far fewer at once"),
                overhead: overhead as u16,
                content: content.try_into().unwrap_or(u32::MAX),
            }
        })
    }
}

/// About what [`Incidents`] take besides their columns' content.
const SHARED_BYTES: usize = 1536;
/// And an error besides its text.
const ERROR_BYTES: usize = 256;

/// One of [`Incidents`]. It always has a record.
#[derive(Clone, Debug)]
pub struct SharedIncident {
    all: Arc<Incidents>,
    index: u16,
    overhead: u16,
    content: u32,
}

impl SharedIncident {
    /// See [`Incidents::common`].
    #[inline]
    pub fn common(&self) -> &Incident {
        &self.all.common
    }

    #[inline]
    pub fn record(&self) -> RecordRef<'_> {
        self.all.records.get(self.index as usize)
    }

    #[inline]
    pub fn error(&self) -> &Error {
        &self.all.errors[self.index as usize]
    }

    #[inline]
    pub fn position(&self) -> &[u8] {
        self.all.positions.bytes(self.index as usize)
    }

    #[inline]
    pub fn part(&self) -> u32 {
        self.all.parts[self.index as usize]
    }

    /// The bytes of its record, id and error text.
    #[inline]
    pub fn content_size(&self) -> usize {
        self.content as usize
    }

    /// About its share of the memory.
    #[inline]
    pub fn byte_size(&self) -> usize {
        self.content_size() + self.overhead as usize
    }

    /// Whether the two differ at most in their moment, and in what each has of its own.
    #[inline]
    pub fn is_like(&self, other: &Self) -> bool {
        let (a, b) = (self.common(), other.common());
        Arc::ptr_eq(&self.all, &other.all)
            || ((&a.error.code, a.error.cause, a.stage, a.attempts)
                == (&b.error.code, b.error.cause, b.stage, b.attempts)
                && (&a.step, &a.plugin, &a.handler, &a.reason, &a.named_by)
                    == (&b.step, &b.plugin, &b.handler, &b.reason, &b.named_by)
                && self.all.records.topic() == other.all.records.topic())
    }

    pub fn to_incident(&self) -> Incident {
        Incident {
            error: self.error().clone(),
            message: Some(self.record().to_message()),
            position: String::from_utf8_lossy(self.position()).into_owned(),
            part: self.part(),
            ..self.common().clone()
        }
    }
}

impl From<Incident> for SharedIncident {
    fn from(mut common: Incident) -> Self {
        let bare = Error::new(common.error.cause, &common.error.code, "");
        let one = Incidents {
            records: Batch::single(&common.message.take().expect("it has a record")),
            errors: vec![Arc::new(std::mem::replace(&mut common.error, bare))],
            positions: Column::from_iter([take(&mut common.position)]),
            parts: vec![common.part],
            common,
        };
        one.share().next().expect("there is one")
    }
}
