//! Incidents in columns, so that a flood of dead letters costs no allocation for each.

use std::sync::Arc;

use super::{Batch, Column, Error, Incident, RecordRef};

/// Incidents of one topic that had the same error code and the same decision, at one moment.
#[derive(Debug)]
pub struct Incidents {
    /// What they have in common. Its record, position, part and error text are none of theirs.
    pub common: Incident,
    pub records: Batch,
    /// For each record: the error's message as the value, and its details as headers.
    pub errors: Batch,
    /// Null until the records' ids are named.
    pub positions: Column,
    pub parts: Vec<u32>,
}

impl Incidents {
    /// None yet.
    pub fn new(common: Incident, topic: &str) -> Self {
        Self {
            common,
            records: Batch::new(topic),
            errors: Batch::new(""),
            positions: Column::default(),
            parts: Vec::new(),
        }
    }

    pub fn push(&mut self, record: RecordRef, part: u32, error: &Error) {
        self.records.push_ref(record);
        self.push_error(part, error);
    }

    fn push_error(&mut self, part: u32, error: &Error) {
        let details = error.details.iter();
        let details = details.map(|(name, value)| (name.as_str(), Some(value.as_bytes())));
        let message = Some(error.message.as_bytes());
        self.errors.push_parts(&[], None, message, details, None);
        self.parts.push(part);
    }

    /// Each in its turn.
    pub fn share(mut self) -> impl Iterator<Item = SharedIncident> {
        self.records.trim();
        self.errors.trim();
        let each = (self.records.byte_size() + self.errors.byte_size()) / self.parts.len().max(1);
        let all = Arc::new(self);
        (0..all.parts.len() as u32).map(move |index| SharedIncident {
            all: all.clone(),
            index,
            bytes: (each + SHARED_BYTES / all.parts.len()) as u32,
        })
    }
}

/// About what [`Incidents`] take besides their columns' content.
const SHARED_BYTES: usize = 1536;

/// One of [`Incidents`]. It always has a record.
#[derive(Clone, Debug)]
pub struct SharedIncident {
    all: Arc<Incidents>,
    index: u32,
    bytes: u32,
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

    /// As in [`Incidents::errors`].
    #[inline]
    pub fn error_text(&self) -> RecordRef<'_> {
        self.all.errors.get(self.index as usize)
    }

    #[inline]
    pub fn position(&self) -> &[u8] {
        self.all.positions.bytes(self.index as usize)
    }

    #[inline]
    pub fn part(&self) -> u32 {
        self.all.parts[self.index as usize]
    }

    /// Its share of the memory.
    pub fn byte_size(&self) -> usize {
        self.bytes as usize
    }

    /// Whether the two differ at most in their moment, and in what each has of its own.
    #[inline]
    pub fn is_like(&self, other: &Self) -> bool {
        let (a, b) = (self.common(), other.common());
        Arc::ptr_eq(&self.all, &other.all)
            || ((&a.error.code, a.error.cause, a.stage, a.attempts)
                == (&b.error.code, b.error.cause, b.stage, b.attempts)
                && (&a.step, &a.plugin, &a.handler, &a.reason)
                    == (&b.step, &b.plugin, &b.handler, &b.reason)
                && self.all.records.topic() == other.all.records.topic())
    }

    pub fn to_incident(&self) -> Incident {
        let mut incident = self.common().with_text(self.position(), self.error_text());
        (incident.message, incident.part) = (Some(self.record().to_message()), self.part());
        incident
    }
}

impl From<Incident> for SharedIncident {
    fn from(mut incident: Incident) -> Self {
        let message = incident.message.take().expect("it has a record");
        let (position, part) = (std::mem::take(&mut incident.position), incident.part);
        let mut error = Error::bad_record("", std::mem::take(&mut incident.error.message));
        error.details = std::mem::take(&mut incident.error.details);
        let mut one = Incidents::new(incident, &message.topic);
        one.records.push(&message.id, &message.record);
        one.positions.push(0, Some(position.as_bytes()));
        one.push_error(part, &error);
        one.share().next().expect("there is one")
    }
}

impl Incident {
    /// A copy with this position, and with an error's text as in [`Incidents::errors`].
    pub fn with_text(&self, position: &[u8], error: RecordRef) -> Self {
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into();
        let details = error.headers().map(|(name, it)| (name.into(), text(it)));
        let mut incident = self.clone();
        incident.position = text(Some(position));
        (incident.error.message, incident.error.details) = (text(error.value()), details.collect());
        incident
    }
}
