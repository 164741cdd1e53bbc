//! Message ids. Format 1 is a byte for the format, and then these numbers, big-endian:
//!
//! | Part | Numbers |
//! |---|---|
//! | [`Place`], which orders ids | file, position, event, row (4 bytes each), part (1 byte) |
//! | [`RestartPoint`], which says where to resume | file, position, created, server id (4 bytes each) |
//! | [`Fingerprint`], if there is one | position, sum (4 bytes each) |
//! | [`Sequence`], if the server has GTIDs | number (8 bytes), records, sum (4 each), tombstone (1) |
//!
//! After a failover, [`Rising`] puts the count of those ahead of it all.

use std::fmt;

use penstock_sdk::cdc::{self, Rising};
use serde::{Deserialize, Serialize};

use crate::cursor::Cursor;

/// The log is one ordered stream, so all tables share a topic.
pub const TOPIC: &str = "binlog";

const FORMAT: u8 = 1;

/// An id, and how many servers came before the one that it is of.
pub type Offset = Rising<Id>;

pub fn parse(bytes: &[u8]) -> Option<Offset> {
    Rising::parse(bytes, Id::parse)
}

/// A place in one server's log, as a number that rises with it.
pub fn mark(file: u32, position: u32) -> u64 {
    u64::from(file) << 32 | u64::from(position)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id {
    pub place: Place,
    pub restart: RestartPoint,
    pub fingerprint: Option<Fingerprint>,
    pub sequence: Option<Sequence>,
}

/// The place in terms that hold on any server. The rest of the GTID is in the checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// That of the transaction's GTID, or of the next if the place is between two.
    pub number: u64,
    pub tally: Tally,
}

/// How far a transaction has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Tombstones aside.
    pub records: u32,
    /// Of the last one's key.
    pub sum: u32,
    /// Whether its tombstone is included.
    pub has_tombstone: bool,
}

/// An event in the place's file: the end of its transaction, or of one next to it. It tells the
/// log from one that was set back and has grown past the place again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub position: u32,
    pub sum: u32,
}

/// Where a record is in the log. It does not depend on the settings, so they can change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The number at the end of the file's name.
    pub file: u32,
    /// Where the transaction starts.
    pub position: u32,
    /// Which of its events, from 1, or 0 for just before the transaction. Events inside a
    /// compressed one have no position of their own.
    pub event: u32,
    pub row: u32,
    /// Which of the records that one row gives.
    pub part: u8,
}

/// Where reading must start in order to get to a place again: at its transaction, for the table
/// maps, or at an earlier XA transaction that was still undecided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RestartPoint {
    pub file: u32,
    pub position: u32,
    pub identity: FileIdentity,
}

/// Tells a file from one of the same name after a reset, or on another server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileIdentity {
    /// In seconds since the Unix epoch.
    pub created: u32,
    pub server_id: u32,
}

impl Place {
    /// That of its transaction's start.
    pub fn mark(&self) -> u64 {
        mark(self.file, self.position)
    }
}

impl Id {
    const MAX_BYTES: usize = 59;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (has_fingerprint, has_sequence) = match bytes.len() {
            34 => (false, false),
            42 => (true, false),
            51 => (false, true),
            Self::MAX_BYTES => (true, true),
            _ => return None,
        };
        let mut rest = Cursor(bytes.strip_prefix(&[FORMAT])?);
        let mut next = |size| rest.big_endian(size).ok().map(|number| number as u32);
        let place = Place {
            file: next(4)?,
            position: next(4)?,
            event: next(4)?,
            row: next(4)?,
            part: next(1)? as u8,
        };
        let restart = RestartPoint {
            file: next(4)?,
            position: next(4)?,
            identity: FileIdentity {
                created: next(4)?,
                server_id: next(4)?,
            },
        };
        let (mut fingerprint, mut sequence) = (None, None);
        if has_fingerprint {
            let (position, sum) = (next(4)?, next(4)?);
            fingerprint = Some(Fingerprint { position, sum });
        }
        if has_sequence {
            let number = u64::from(next(4)?) << 32 | u64::from(next(4)?);
            let tally = Tally {
                records: next(4)?,
                sum: next(4)?,
                has_tombstone: next(1).filter(|flag| *flag <= 1)? == 1,
            };
            sequence = Some(Sequence { number, tally });
        }
        let is_before = (restart.file, restart.position) <= (place.file, place.position);
        is_before.then_some(Self {
            place,
            restart,
            fingerprint,
            sequence,
        })
    }

    /// The id after which this one's record is the next.
    pub fn just_before(mut self) -> Self {
        self.sequence = None;
        let place = &mut self.place;
        (place.event, place.row, place.part) = match (place.event, place.row, place.part) {
            (0, ..) => (0, 0, 0),
            (event, 0, 0) => (event - 1, u32::MAX, u8::MAX),
            (event, row, 0) => (event, row - 1, u8::MAX),
            (event, row, part) => (event, row, part - 1),
        };
        self
    }
}

impl cdc::Offset for Id {
    fn is_after(&self, other: &Self) -> bool {
        self.place > other.place
    }

    fn to_id(&self) -> impl AsRef<[u8]> {
        let (place, restart) = (self.place, self.restart);
        let FileIdentity { created, server_id } = restart.identity;
        let first = [place.file, place.position, place.event, place.row];
        let second = [restart.file, restart.position, created, server_id];
        let mut id = Bytes([0; Self::MAX_BYTES], 0);
        id.add(&[FORMAT]);
        id.add(first.map(u32::to_be_bytes).as_flattened());
        id.add(&[place.part]);
        id.add(second.map(u32::to_be_bytes).as_flattened());
        if let Some(Fingerprint { position, sum }) = self.fingerprint {
            id.add([position, sum].map(u32::to_be_bytes).as_flattened());
        }
        if let Some(Sequence { number, tally }) = self.sequence {
            id.add(&number.to_be_bytes());
            id.add(
                [tally.records, tally.sum]
                    .map(u32::to_be_bytes)
                    .as_flattened(),
            );
            id.add(&[tally.has_tombstone.into()]);
        }
        id
    }
}

/// An id that needs no allocation, with its length.
struct Bytes([u8; Id::MAX_BYTES], usize);

impl Bytes {
    fn add(&mut self, part: &[u8]) {
        self.0[self.1..][..part.len()].copy_from_slice(part);
        self.1 += part.len();
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place { event, row, .. } = self.place;
        let (file, position) = (self.place.file, self.place.position);
        write!(formatter, "file {file:06} at {position}")?;
        match (event, row) {
            (0, _) => Ok(()),
            (_, u32::MAX) => write!(formatter, ", event {event}"),
            _ => write!(formatter, ", event {event}, row {row}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use penstock_sdk::cdc::Offset as _;

    use super::*;

    fn id([file, position, event, row, part, created]: [u32; 6]) -> Id {
        Id {
            place: Place {
                file,
                position,
                event,
                row,
                part: part as u8,
            },
            restart: RestartPoint {
                file,
                position,
                identity: FileIdentity {
                    created,
                    server_id: 9,
                },
            },
            fingerprint: None,
            sequence: None,
        }
    }

    #[test]
    fn format_1_stays_as_it_is() {
        let bytes = b"\x01\0\0\0\x03\0\0\x01\0\0\0\0\x04\0\0\0\x05\x02\0\0\0\x03\0\0\x01\0\0\0\0\x07\0\0\0\x09";
        let parsed = Id::parse(bytes).unwrap();
        assert_eq!(parsed, id([3, 256, 4, 5, 2, 7]));
        assert_eq!(parsed.to_id().as_ref(), bytes);
        assert_eq!(parsed.to_string(), "file 000003 at 256, event 4, row 5");
        assert_eq!(Id::parse(&bytes[1..]), None);
        assert_eq!(Id::parse(&[2; 34]), None);

        let marked = [&bytes[..], b"\0\0\x02\0\0\0\0\x06"].concat();
        let fingerprint = Some(Fingerprint {
            position: 512,
            sum: 6,
        });
        assert_eq!(
            Id::parse(&marked),
            Some(Id {
                fingerprint,
                ..parsed
            })
        );
        assert_eq!(
            Id {
                fingerprint,
                ..parsed
            }
            .to_id()
            .as_ref(),
            marked
        );

        let tally = Tally {
            records: 2,
            sum: 3,
            has_tombstone: true,
        };
        let sequence = Some(Sequence { number: 8, tally });
        let (later, counted) = (
            b"\xff\0\0\0\0\0\0\0\x01",
            b"\0\0\0\0\0\0\0\x08\0\0\0\x02\0\0\0\x03\x01",
        );
        for (bytes, epoch, fingerprint, sequence) in [
            (marked.clone(), 0, fingerprint, None),
            ([&bytes[..], counted].concat(), 0, None, sequence),
            (
                [&later[..], &marked, counted].concat(),
                1,
                fingerprint,
                sequence,
            ),
        ] {
            let offset = Id {
                fingerprint,
                sequence,
                ..parsed
            };
            assert_eq!(parse(&bytes), Some(Rising { epoch, offset }));
            assert_eq!(Rising { epoch, offset }.to_id().as_ref(), bytes);
        }
    }

    #[test]
    fn bytes_rise_with_the_place_and_nothing_lies_between_neighbours() {
        let mut random = fastrand::Rng::with_seed(1);
        let numbers = [0, 1, 2, 255, 256, u32::MAX];
        let mut any = || id(std::array::from_fn(|_| random.choice(numbers).unwrap()));
        for _ in 0..50_000 {
            let (low, high) = (any(), any());
            if low.place < high.place && high.place.event > 0 {
                assert!(low.to_id().as_ref() < high.to_id().as_ref());
                let before = high.just_before().place;
                assert!(low.place <= before && before < high.place);
            }
        }
    }
}
