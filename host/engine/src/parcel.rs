//! What travels from the source to the commit: records, and the account of where each came from.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::queue::{ENTRY_OVERHEAD, Reader, StateWrite};
use penstock_core::{Batch, Column, Error, Incident, Message, MessageId};

/// The size of a full batch. Smaller ones are joined up to it, since each costs a call to the sink.
pub(super) const BATCH_BYTES: usize = 512 << 10;

/// Consecutive source records, and all that has become of them so far.
///
/// Source records are numbered as they are read. Everything here carries that ordinal, so the
/// work can be cut between any two of them.
pub(super) struct Parcel {
    pub input: Input,
    pub piece: Piece,
    pub fates: Vec<Fate>,
}

impl Parcel {
    /// Source records as they were read, numbered from `first`.
    pub fn read(batch: Batch, first: u64, instance: u64) -> Self {
        let kind = InputKind::Records {
            topic: batch.shared_topic().clone(),
            ids: batch.ids().clone(),
            base: first,
            instance,
        };
        Self::new(kind, batch, first)
    }

    pub fn new(kind: InputKind, batch: Batch, first: u64) -> Self {
        let ordinals = first..first + batch.len() as u64;
        let tags = ordinals
            .clone()
            .map(|ordinal| Tag { ordinal, part: 0 })
            .collect();
        Self {
            input: Input {
                ordinals,
                kind,
                sequence: 0,
            },
            piece: Piece {
                records: batch,
                tags,
            },
            fates: Vec::new(),
        }
    }

    /// Drops the source record `ordinal`, all after it, and all that was made from them.
    /// Gives the fates that went with them.
    pub fn truncate(&mut self, ordinal: u64) -> Vec<Fate> {
        self.input.ordinals.end = self.input.ordinals.end.min(ordinal);
        self.piece = self.piece.slice(0..self.piece.count_before(ordinal));
        self.fates
            .extract_if(.., |fate| fate.ordinal >= ordinal)
            .collect()
    }

    pub fn byte_size(&self) -> usize {
        let input = match &self.input.kind {
            InputKind::Records { ids, .. } if !Arc::ptr_eq(ids, self.piece.records.ids()) => {
                ids.byte_size()
            }
            InputKind::State(write) => write.byte_size(),
            _ => 0,
        };
        ENTRY_OVERHEAD
            + input
            + self.piece.byte_size()
            + self.fates.iter().map(Fate::byte_size).sum::<usize>()
    }
}

/// What a commit has to save and acknowledge.
#[derive(Clone)]
pub(super) struct Input {
    /// Empty for news that holds no record, which stands just before the record `ordinals.start`.
    pub ordinals: Range<u64>,
    pub kind: InputKind,
    /// Its entry's place in the read queue, if it came from there.
    pub sequence: u64,
}

impl Input {
    pub fn is_revoked(&self, queue: &Reader) -> bool {
        match &self.kind {
            InputKind::Records { topic, .. } | InputKind::Advance { topic, .. } => {
                queue.is_revoked(topic, self.sequence)
            }
            _ => false,
        }
    }
}

#[derive(Clone)]
pub(super) enum InputKind {
    /// `base` is the ordinal of the first of `ids`.
    Records {
        topic: Arc<str>,
        ids: Arc<Column>,
        base: u64,
        instance: u64,
    },
    Advance {
        topic: Arc<str>,
        id: MessageId,
        instance: u64,
    },
    Forget(Arc<str>),
    State(Box<StateWrite>),
    /// A dead letter that is being replayed, and what it keeps if it fails again.
    Letter {
        number: u64,
        attempts: u32,
        position: String,
        key: Option<Vec<u8>>,
        superseded: bool,
    },
    /// Records from a `Producer`, which have no position.
    Sent,
}

/// Records on their way to the sink.
#[derive(Clone)]
pub(super) struct Piece {
    pub records: Batch,
    pub tags: Vec<Tag>,
}

/// Which source record a record was made from, and which of those made from it this is.
#[derive(Clone, Copy)]
pub(super) struct Tag {
    pub ordinal: u64,
    pub part: u32,
}

impl Piece {
    pub fn single(message: &Message, tag: Tag) -> Self {
        Self {
            records: Batch::single(message),
            tags: vec![tag],
        }
    }

    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    /// A piece of the same topic, with no records.
    pub fn emptied(&self) -> Self {
        self.slice(0..0)
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            records: self.records.slice(range.clone()),
            tags: self.tags[range].to_vec(),
        }
    }

    pub fn extend(&mut self, other: &Self, range: Range<usize>) {
        self.records.extend(&other.records, range.clone());
        self.tags.extend_from_slice(&other.tags[range]);
    }

    /// Makes room for all of `other`, so that taking it in parts moves nothing twice.
    pub fn reserve(&mut self, other: &Self) {
        self.records.reserve(&other.records);
        self.tags.reserve(other.len());
    }

    pub fn shrink_to_fit(&mut self) {
        self.records.shrink_to_fit();
        self.tags.shrink_to_fit();
    }

    /// Whether the two would make one batch: of one topic, in order, and not over the full size.
    pub fn can_take(&self, next: &Self) -> bool {
        let (ours, theirs) = (&self.records, &next.records);
        self.byte_size() + next.byte_size() <= BATCH_BYTES
            && ours.topic() == theirs.topic()
            && ours.get(ours.len() - 1).id() < theirs.get(0).id()
    }

    /// Of the source records that these were made from. It must not be empty.
    pub fn ordinals(&self) -> Range<u64> {
        self.tags[0].ordinal..self.tags[self.len() - 1].ordinal + 1
    }

    pub fn count_before(&self, ordinal: u64) -> usize {
        self.tags.partition_point(|tag| tag.ordinal < ordinal)
    }

    pub fn byte_size(&self) -> usize {
        self.records.byte_size() + size_of_val(&self.tags[..])
    }
}

/// The end of a record that will not be written.
pub(super) struct Fate {
    pub ordinal: u64,
    pub end: End,
}

pub(super) enum End {
    Filtered,
    Discarded(Box<Error>),
    Kept(Arc<Incident>),
}

impl Fate {
    pub fn is_skip(&self) -> bool {
        !matches!(self.end, End::Filtered)
    }

    pub fn byte_size(&self) -> usize {
        let held = match &self.end {
            End::Filtered => 0,
            End::Discarded(error) => ENTRY_OVERHEAD + error.message.len(),
            End::Kept(incident) => {
                let record = incident
                    .message
                    .as_ref()
                    .map_or(0, |message| message.record.byte_size());
                2 * ENTRY_OVERHEAD + incident.error.message.len() + record
            }
        };
        size_of::<Self>() + held
    }
}
