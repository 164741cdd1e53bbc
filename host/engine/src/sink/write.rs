//! One call to the sink's `write`, whose records may be on disk until they are needed again.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use penstock_core::Error;
use penstock_store::{Extent, Spill};

use crate::batch::{Records, Tag};
use crate::errors::{Call, History};

#[derive(Clone)]
pub struct Write {
    /// `None` while they are only in `copy`.
    records: Option<Records>,
    copy: Option<Spilled>,
    pub state: State,
    /// What has to succeed after this write, to narrow down a failure of that call.
    pub probe: Option<Call>,
    pub history: History,
    /// A `prepare` has passed with this write in the transaction.
    pub prepared: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Unsent,
    Taken,
    Flushed,
}

#[derive(Clone)]
struct Spilled {
    extent: Extent,
    outline: Outline,
}

/// What is known of a write's records wherever they are.
#[derive(Clone)]
pub struct Outline {
    pub len: usize,
    /// Of the source records that they were made from.
    pub ordinals: Range<u64>,
    pub bytes: usize,
    pub payload: usize,
}

impl Write {
    pub fn new(records: Records, history: History, probe: Option<Call>) -> Self {
        Self {
            records: Some(records),
            copy: None,
            state: State::Unsent,
            probe,
            history,
            prepared: false,
        }
    }

    /// They have to be in memory, as they are from when it is made or loaded until it is spilled.
    pub fn records(&self) -> &Records {
        self.records.as_ref().expect("the write was loaded")
    }

    pub fn is_empty(&self) -> bool {
        self.records.as_ref().is_some_and(Records::is_empty)
    }

    /// It must not be empty.
    pub fn outline(&self) -> Outline {
        if let Some(copy) = &self.copy {
            return copy.outline.clone();
        }
        let records = self.records();
        Outline {
            len: records.len(),
            ordinals: records.ordinals(),
            bytes: records.byte_size(),
            payload: records.batch.payload_size(),
        }
    }

    pub fn ordinals(&self) -> Range<u64> {
        self.outline().ordinals
    }

    /// Appends the records, if it has never been tried and they make one batch with its own.
    pub fn join(&mut self, next: &Records) -> bool {
        let plain = self.probe.is_none() && self.history.replacements == 0 && !self.prepared;
        let untried = plain && self.state == State::Unsent && self.history.attempts.count == 0;
        match (&mut self.records, &self.copy) {
            (Some(records), None) if untried && records.can_join(next) => {
                records.extend(next, 0..next.len());
                true
            }
            _ => false,
        }
    }

    /// The same write with other records.
    pub fn with(&self, records: Records) -> Self {
        Self {
            records: Some(records),
            copy: None,
            history: self.history.clone(),
            ..*self
        }
    }

    pub fn split_at(&self, index: usize) -> [Self; 2] {
        let records = self.records();
        [0..index, index..records.len()].map(|range| self.with(records.slice(range)))
    }

    /// Its records, which stay where they are.
    pub fn read(&self) -> Result<Cow<'_, Records>, Error> {
        let (None, Some(copy)) = (&self.records, &self.copy) else {
            return Ok(Cow::Borrowed(self.records()));
        };
        let (batch, numbers) = copy.extent.read()?;
        let (ordinals, parts) = numbers.split_at(batch.len());
        let tag = |(index, &ordinal)| Tag {
            ordinal,
            part: parts.get(index).map_or(0, |&part: &u64| part as u32),
        };
        let tags = ordinals.iter().enumerate().map(tag).collect();
        Ok(Cow::Owned(Records { batch, tags }))
    }

    pub fn load(&mut self) -> Result<&Records, Error> {
        if let Cow::Owned(records) = self.read()? {
            self.records = Some(records);
        }
        Ok(self.records())
    }

    /// Frees the memory of its records, which are written only the first time.
    pub fn spill(&mut self, spill: &mut Spill) -> io::Result<()> {
        if self.copy.is_none() {
            let (Records { batch, tags }, outline) = (self.records(), self.outline());
            let mut numbers = Vec::from_iter(tags.iter().map(|tag| tag.ordinal));
            if tags.iter().any(|tag| tag.part > 0) {
                numbers.extend(tags.iter().map(|tag| u64::from(tag.part)));
            }
            let extent = spill.put(batch, &numbers)?;
            self.copy = Some(Spilled { extent, outline });
        }
        self.unload();
        Ok(())
    }

    /// Frees the memory of its records if they are on disk too.
    pub fn unload(&mut self) {
        self.records.take_if(|_| self.copy.is_some());
    }

    /// The memory that its records take now.
    pub fn resident_bytes(&self) -> usize {
        self.records.as_ref().map_or(0, Records::byte_size)
    }
}
