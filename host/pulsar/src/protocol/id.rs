//! One id for plain, batched and chunked messages.
//!
//! In big-endian bytes it is the format (1), the ledger (8) and the entry (8), then the message's
//! index in that entry (4) and how many the entry holds (4), then for a chunked message the ledger
//! and entry of its first chunk. One that ends after the entry stands just before that entry.

use std::fmt;

use bytes::Buf;
use penstock_core::{Error, MessageId, code};
use serde::{Deserialize, Serialize};

use super::proto::MessageIdData;

const FORMAT: u8 = 1;

/// More than fit in any entry, and few enough to keep a bit for each.
pub const MAX_BATCH: u32 = 1 << 24;

/// Where a broker stores what a producer sent at once: a message, a batch or a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    pub ledger: u64,
    pub entry: u64,
}

impl EntryId {
    /// To a broker, the end of any topic.
    pub const LATEST: Self = Self {
        ledger: i64::MAX as u64,
        entry: i64::MAX as u64,
    };

    /// `None` for the broker's -1, which is no entry.
    pub fn of(id: &MessageIdData) -> Option<Self> {
        let (ledger, entry) = (id.ledger_id, id.entry_id);
        Some(Self { ledger, entry }).filter(|place| place.is_possible())
    }

    /// What follows a position, in which the ledger or the entry may be -1.
    pub fn after(id: &MessageIdData) -> Self {
        let (ledger, entry) = (id.ledger_id, id.entry_id.wrapping_add(1));
        (Some(Self { ledger, entry }).filter(|place| place.is_possible())).unwrap_or_default()
    }

    pub fn next(self) -> Self {
        Self {
            entry: self.entry + 1,
            ..self
        }
    }

    pub fn to_wire(self) -> MessageIdData {
        MessageIdData {
            ledger_id: self.ledger,
            entry_id: self.entry,
            ..MessageIdData::default()
        }
    }

    fn is_possible(self) -> bool {
        self.ledger.max(self.entry) < i64::MAX as u64
    }

    fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.ledger.to_be_bytes());
        bytes.extend(self.entry.to_be_bytes());
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (ledger, entry) = (bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
        Some(Self { ledger, entry }).filter(|place| place.is_possible())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Id {
    /// For a chunked message, that of its last chunk, so that ids rise as messages become whole.
    pub place: EntryId,
    /// `None` stands before the entry.
    pub index: Option<u32>,
    pub count: u32,
    pub first_chunk: Option<EntryId>,
}

impl Id {
    pub fn new(place: EntryId, index: u32, count: u32) -> Self {
        Self {
            place,
            index: Some(index),
            count,
            first_chunk: None,
        }
    }

    pub fn before(place: EntryId) -> Self {
        Self {
            place,
            ..Self::default()
        }
    }

    /// What to read on after, for this to come next.
    pub fn previous(self) -> Self {
        match self.index {
            Some(index @ 1..) => Self::new(self.place, index - 1, self.count),
            _ => Self::before(self.place),
        }
    }

    /// The entry and the index of what follows this.
    pub fn next(self) -> (EntryId, u32) {
        match self.index {
            None => (self.place, 0),
            Some(index) if index + 1 < self.count => (self.place, index + 1),
            Some(_) => (self.place.next(), 0),
        }
    }

    /// Orders ids. The rest of one says nothing of where it stands.
    pub fn rank(self) -> (EntryId, Option<u32>) {
        (self.place, self.index)
    }

    pub fn encode(self) -> MessageId {
        let mut bytes = Vec::with_capacity(25);
        bytes.push(FORMAT);
        self.place.write(&mut bytes);
        if let Some(index) = self.index {
            bytes.extend(index.to_be_bytes());
            bytes.extend(self.count.to_be_bytes());
        }
        if let Some(first) = self.first_chunk {
            first.write(&mut bytes);
        }
        MessageId::from_bytes(bytes)
    }

    pub fn decode(id: &MessageId) -> Result<Self, Error> {
        Self::read(id.as_bytes()).ok_or_else(|| {
            let message = format!(
                "{id} is not an id from Pulsar; use one that `positions` or `dead list --json` prints"
            );
            Error::fatal(code::INVALID_ID, message)
        })
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let mut bytes = bytes.strip_prefix(&[FORMAT])?;
        let mut id = Self::before(EntryId::read(&mut bytes)?);
        if !bytes.is_empty() {
            let (index, count) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
            id =
                (index < count && count <= MAX_BATCH).then(|| Self::new(id.place, index, count))?;
        }
        if !bytes.is_empty() {
            id.first_chunk = Some(EntryId::read(&mut bytes).filter(|first| *first <= id.place)?);
        }
        bytes.is_empty().then_some(id)
    }
}

/// As Pulsar's tools write it, without the partition.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EntryId { ledger, entry } = self.place;
        match self.index {
            None if self.place == EntryId::default() => f.write_str("the start"),
            None => write!(f, "before entry {ledger}:{entry}"),
            Some(_) if self.count == 1 => write!(f, "entry {ledger}:{entry}"),
            Some(index) => write!(f, "entry {ledger}:{entry}, index {index}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_the_order_of_messages_and_nothing_else_is_one() {
        let place = |ledger, entry| EntryId { ledger, entry };
        let chunked = Id {
            first_chunk: Some(place(1, 0)),
            ..Id::new(place(2, 0), 0, 1)
        };
        let ids = [
            Id::default(),
            Id::before(place(1, 255)),
            Id::new(place(1, 255), 0, 300),
            Id::new(place(1, 255), 256, 300),
            Id::new(place(1, 256), 0, 1),
            chunked,
            Id::before(place(2, 1)),
        ];
        let encoded = ids.map(Id::encode);
        assert!(encoded.is_sorted_by(|a, b| a < b) && ids.is_sorted_by_key(|id| id.rank()));
        assert_eq!(encoded.each_ref().map(|id| Id::decode(id).unwrap()), ids);
        assert_eq!(
            encoded[3].to_string(),
            "01000000000000000100000000000000ff000001000000012c"
        );
        for bad in [
            MessageId::from_bytes([]),
            MessageId::from_bytes([0; 17]),
            MessageId::from_bytes(&encoded[3].as_bytes()[..24]),
            Id::new(place(1, 1), 1, 1).encode(),
            Id::new(place(1, 1), 0, u32::MAX).encode(),
            Id::before(place(1, u64::MAX)).encode(),
        ] {
            assert!(Id::decode(&bad).is_err(), "{bad}");
        }
    }
}
