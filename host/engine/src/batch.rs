//! What travels from the source to the commit: records, and the account of where each came from.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use penstock_core::queue::{ENTRY_OVERHEAD, Reader, StateWrite};
use penstock_core::store::Place;
use penstock_core::{Batch, Column, Error, Lineage, MessageId, SharedIncident, trim};
use penstock_store::Extent;

/// The size of a full batch. Smaller ones are joined up to it, since each costs a call to the sink.
pub const BATCH_BYTES: usize = 512 << 10;

/// Consecutive source records, and all that has become of them so far.
///
/// Source records are numbered as they are read. Everything here carries that ordinal, so the
/// work can be cut between any two of them.
pub struct TrackedBatch {
    pub input: Input,
    pub records: Records,
    pub dropped: Vec<Dropped>,
}

impl TrackedBatch {
    /// Source records as they were read, numbered from `first`.
    pub fn read(batch: Batch, first: u64) -> Self {
        let kind = InputKind::Records {
            topic: batch.shared_topic().clone(),
            ids: batch.ids().clone(),
            base: first,
        };
        Self::new(kind, batch, first)
    }

    pub fn new(kind: InputKind, batch: Batch, first: u64) -> Self {
        let ordinals = first..first + batch.len() as u64;
        let tags = ordinals.clone().map(Tag::new).collect();
        Self {
            input: Input {
                ordinals,
                kind,
                instance: 0,
                sequence: 0,
                boundaries: None,
                sources: None,
            },
            records: Records { batch, tags },
            dropped: Vec::new(),
        }
    }

    /// Takes away the source record `ordinal`, all after it, and all that was made from them.
    /// Gives those of them that had been dropped.
    pub fn truncate(&mut self, ordinal: u64) -> Vec<Dropped> {
        self.input.ordinals.end = self.input.ordinals.end.min(ordinal);
        self.records = self.records.slice(0..self.records.count_before(ordinal));
        let later = self.dropped.extract_if(.., |it| it.ordinal >= ordinal);
        later.collect()
    }

    /// Like `truncate`, but gives all that it takes away.
    pub fn split_off(&mut self, ordinal: u64) -> Self {
        let first = self.records.count_before(ordinal);
        let (mut input, records) = (
            self.input.clone(),
            self.records.slice(first..self.records.len()),
        );
        input.ordinals.start = ordinal;
        Self {
            input,
            records,
            dropped: self.truncate(ordinal),
        }
    }

    /// Once transforms have changed the records `read`, of which the first has the ordinal `base`.
    /// A source record then counts as filtered only if nothing at all was made from it.
    pub fn made_from(&mut self, read: Batch, base: u64, was_split: bool) {
        let parts = was_split.then(|| {
            let mut parts = vec![0u32; read.len()];
            let skipped = self.dropped.iter().filter(|it| it.is_skip());
            let written = self.records.tags.iter().map(|tag| tag.ordinal);
            for ordinal in written.chain(skipped.map(|it| it.ordinal)) {
                parts[(ordinal - base) as usize] += 1;
            }
            let mut is_counted = Vec::from_iter(parts.iter().map(|&count| count > 0));
            self.dropped.retain(|it| {
                let index = (it.ordinal - base) as usize;
                it.is_skip() || !std::mem::replace(&mut is_counted[index], true)
            });
            parts.into()
        });
        // With no record left to fail and no letter, nothing will ask for them.
        let is_needed = !self.records.is_empty() || self.dropped.iter().any(|it| it.is_skip());
        self.input.sources = is_needed.then_some(Sources {
            base,
            records: Some(read),
            parts,
        });
    }

    pub fn byte_size(&self) -> usize {
        let input = match &self.input.kind {
            InputKind::Records { ids, .. } if !Arc::ptr_eq(ids, self.records.batch.ids()) => {
                ids.byte_size()
            }
            InputKind::State(write) => write.byte_size(),
            _ => 0,
        };
        let dropped: usize = self.dropped.iter().map(Dropped::byte_size).sum();
        ENTRY_OVERHEAD + input + self.input.source_bytes() + self.records.byte_size() + dropped
    }
}

/// How the id of a record from a tick begins, which puts it beyond any position of a source.
const TICK_ID: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xfftick";

/// The id of a transform's record number `count`, among all that it has given on ticks.
pub fn tick_id(count: u64) -> Vec<u8> {
    [TICK_ID, &count.to_be_bytes()].concat()
}

/// `None` for any other id.
pub fn name_tick_id(id: &[u8]) -> Option<String> {
    let count = id.strip_prefix(TICK_ID)?.try_into().ok()?;
    Some(format!("released record {}", u64::from_be_bytes(count)))
}

/// What a commit has to save and acknowledge.
#[derive(Clone)]
pub struct Input {
    /// Empty for news that holds no record, which stands just before the record `ordinals.start`.
    pub ordinals: Range<u64>,
    pub kind: InputKind,
    /// If it came from the read queue: which opening of the source added its entry, and where.
    pub instance: u64,
    pub sequence: u64,
    /// If the source has transactions: the ordinals before which a commit may end, ascending. News
    /// has its own if one may end behind it. With `None`, a commit may end anywhere.
    pub boundaries: Option<Arc<[u64]>>,
    /// `None` if each record that is left of it is a source record as it was read.
    pub sources: Option<Sources>,
}

/// The source records that transforms have changed, which a dead letter keeps beside its own.
#[derive(Clone)]
pub struct Sources {
    /// The ordinal of the first.
    pub base: u64,
    /// `None` once they are spilled along with their ids.
    pub records: Option<Batch>,
    /// If any was split: how many records each one became.
    pub parts: Option<Arc<[u32]>>,
}

impl Input {
    /// Its share of the source records that it holds, and of their numbers of parts.
    pub fn source_bytes(&self) -> usize {
        let Some(Sources { records, parts, .. }) = &self.sources else {
            return 0;
        };
        let average = records.as_ref().map_or(0, |it| it.byte_size() / it.len());
        (average + parts.as_ref().map_or(0, |_| size_of::<u32>())) * self.count() as usize
    }

    /// The source records, if transforms changed them, and the ordinal of the first.
    pub fn source_records(&self) -> Result<Option<(Batch, u64)>, Error> {
        Ok(match (&self.sources, &self.kind) {
            (
                Some(Sources {
                    records: Some(it),
                    base,
                    ..
                }),
                _,
            ) => Some((it.clone(), *base)),
            (Some(_), InputKind::Spilled(it)) => Some((it.extent.read()?.0, self.ordinals.start)),
            _ => None,
        })
    }

    pub fn parts_of(&self, ordinal: u64) -> u32 {
        let found = self
            .sources
            .as_ref()
            .and_then(|it| Some((it.parts.as_ref()?, it.base)));
        found.map_or(1, |(parts, base)| parts[(ordinal - base) as usize])
    }

    /// Of all that was made from it. `None` if it holds no record.
    pub fn places(&self) -> Option<RangeInclusive<Place>> {
        let last = self.ordinals.clone().next_back()?;
        Some((self.ordinals.start, 0)..=(last, u32::MAX))
    }

    pub fn count(&self) -> u64 {
        self.ordinals.end - self.ordinals.start
    }

    /// The last place within it or at its end, and not beyond `ordinal`, where a commit may end.
    pub fn last_boundary(&self, ordinal: u64) -> Option<u64> {
        let Range { start, end } = self.ordinals;
        let last = match &self.boundaries {
            Some(all) => *all[..all.partition_point(|&it| it <= ordinal.min(end))].last()?,
            None => ordinal.min(end),
        };
        (last > start || last == end).then_some(last)
    }

    /// The topic and id of one of its source records. They have to be in memory.
    pub fn id(&self, ordinal: u64) -> Option<(String, MessageId)> {
        let InputKind::Records { topic, ids, base } = &self.kind else {
            return None;
        };
        let id = MessageId::from_bytes(ids.bytes((ordinal - base) as usize));
        Some((topic.to_string(), id))
    }

    /// The topic that it moves on, and how far.
    pub fn last_id(&self) -> Option<(String, MessageId)> {
        match &self.kind {
            InputKind::Advance(topic, id) => Some((topic.to_string(), id.clone())),
            InputKind::Spilled(it) => Some((it.topic.to_string(), it.last_id.clone())),
            _ => self.id(self.ordinals.clone().next_back()?),
        }
    }

    pub fn is_revoked(&self, queue: &Reader) -> bool {
        match &self.kind {
            InputKind::Records { topic, .. } | InputKind::Advance(topic, _) => {
                queue.is_revoked(topic, self.sequence)
            }
            InputKind::Spilled(it) => queue.is_revoked(&it.topic, self.sequence),
            _ => false,
        }
    }

    /// Reads its ids again, if they were spilled. Gives the records that were filtered out.
    pub fn load(&mut self) -> Result<Vec<Dropped>, Error> {
        let InputKind::Spilled(spilled) = &self.kind else {
            return Ok(Vec::new());
        };
        let (batch, filtered) = spilled.extent.read()?;
        self.kind = InputKind::Records {
            topic: spilled.topic.clone(),
            ids: batch.ids().clone(),
            base: self.ordinals.start,
        };
        if let Some(sources) = &mut self.sources {
            sources.records = Some(batch);
        }
        let dropped = |ordinal| Dropped {
            ordinal,
            reason: Reason::Filtered,
        };
        Ok(filtered.into_iter().map(dropped).collect())
    }
}

#[derive(Clone)]
pub enum InputKind {
    /// `base` is the ordinal of the first of `ids`.
    Records {
        topic: Arc<str>,
        ids: Arc<Column>,
        base: u64,
    },
    Spilled(Box<SpilledInput>),
    Advance(Arc<str>, MessageId),
    Forget(Arc<str>),
    State(Box<StateWrite>),
    Letter(Box<ReplayedLetter>),
    /// What a transform gave on a tick. It has an ordinal, but is no source record.
    Tick,
    /// Records from a `Producer`, which have no position.
    Sent,
}

/// Records whose ids are on disk, with the ordinals of those that were filtered out.
#[derive(Clone)]
pub struct SpilledInput {
    pub topic: Arc<str>,
    pub last_id: MessageId,
    pub filtered: u64,
    pub extent: Extent,
}

/// A dead letter that is being replayed, and what it keeps if it fails again.
#[derive(Clone)]
pub struct ReplayedLetter {
    pub number: u64,
    pub attempts: u32,
    pub position: String,
    pub key: Option<Vec<u8>>,
    pub superseded: bool,
    /// The other letters of its source record, whose place it takes.
    pub relatives: Vec<u64>,
    /// With the source record always filled in, if this letter has it.
    pub lineage: Option<Lineage>,
}

impl ReplayedLetter {
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.relatives.iter().copied().chain([self.number])
    }
}

/// Records on their way to the sink, each with its tag.
#[derive(Clone)]
pub struct Records {
    pub batch: Batch,
    pub tags: Vec<Tag>,
}

/// Which source record a record was made from, and which of those made from it this is.
#[derive(Clone, Copy)]
pub struct Tag {
    pub ordinal: u64,
    pub part: u32,
}

impl Tag {
    pub fn place(self) -> Place {
        (self.ordinal, self.part)
    }

    pub fn new(ordinal: u64) -> Self {
        Self { ordinal, part: 0 }
    }
}

impl Records {
    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tags.is_empty()
    }

    /// Takes the records, and leaves none of the same topic.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, self.slice(0..0))
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            batch: self.batch.slice(range.clone()),
            tags: self.tags[range].to_vec(),
        }
    }

    pub fn extend(&mut self, other: &Self, range: Range<usize>) {
        self.batch.extend(&other.batch, range.clone());
        self.tags.extend_from_slice(&other.tags[range]);
    }

    /// Makes room for all of `other`, so that taking it in parts moves nothing twice.
    pub fn reserve(&mut self, other: &Batch) {
        self.batch.reserve(other);
        self.tags.reserve(other.len());
    }

    /// After a transform: numbers the parts of each source record, and frees spare room.
    pub fn finish(&mut self) {
        self.batch.trim();
        trim(&mut self.tags);
        for parts in self.tags.chunk_by_mut(|a, b| a.ordinal == b.ordinal) {
            (0..).zip(parts).for_each(|(part, tag)| tag.part = part);
        }
    }

    /// Whether the two would make one batch: of one topic, in order, and not over the full size.
    pub fn can_join(&self, next: &Self) -> bool {
        let (ours, theirs) = (&self.batch, &next.batch);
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
        self.batch.byte_size() + size_of_val(&self.tags[..])
    }
}

/// A record that will not be written.
pub struct Dropped {
    pub ordinal: u64,
    pub reason: Reason,
}

pub enum Reason {
    Filtered,
    Discarded(SharedIncident),
    DeadLetter(SharedIncident),
}

impl Dropped {
    /// Why a handler skipped it. `None` if it was filtered out.
    pub fn incident(&self) -> Option<&SharedIncident> {
        match &self.reason {
            Reason::Filtered => None,
            Reason::Discarded(incident) | Reason::DeadLetter(incident) => Some(incident),
        }
    }

    pub fn is_skip(&self) -> bool {
        self.incident().is_some()
    }

    pub fn byte_size(&self) -> usize {
        // The overhead is for what its commit makes of it.
        let held = |it: &SharedIncident| it.byte_size() + ENTRY_OVERHEAD;
        size_of::<Self>() + self.incident().map_or(0, held)
    }
}
