//! Places in the write-ahead log (WAL). An [`Id`] is a stored format.

use std::fmt;

use penstock_sdk::cdc::{self, Offset};
use penstock_sdk::{Error, Result, code};
use serde::{Deserialize, Serialize};

/// The log's topic.
pub const TOPIC: &str = "wal";

const FORMAT: u8 = 1;

/// A log sequence number. It shows as PostgreSQL writes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn parse(text: &str) -> Option<Self> {
        let half = |text| u32::from_str_radix(text, 16).ok().map(u64::from);
        let (high, low) = text.split_once('/')?;
        Some(Self(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// Transactions come in the order of their commits, so their changes' own places do not rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// Where the transaction's commit is. A stream that starts there has the whole of it, so this
    /// is both where to resume and what to confirm.
    pub commit: Lsn,
    /// Where the change is, or zero for the place before the transaction.
    pub change: Lsn,
    /// Counts from 1 what shares that place: the rows of a COPY, and the records of one row.
    pub number: u32,
}

impl Id {
    /// The place behind every transaction that committed before `lsn`.
    pub fn before(lsn: Lsn) -> Self {
        Self {
            commit: lsn,
            ..Self::default()
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let parts = || {
            let (commit, rest) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
            let (change, number) = rest.split_first_chunk()?;
            Some(Self {
                commit: Lsn(u64::from_be_bytes(*commit)),
                change: Lsn(u64::from_be_bytes(*change)),
                number: u32::from_be_bytes(number.try_into().ok()?),
            })
        };
        parts().ok_or_else(|| {
            let why = "the position was not made by this version of postgres-cdc";
            Error::fatal(code::INVALID_ID, why)
        })
    }

    pub fn just_before(self) -> Self {
        Self {
            number: self.number.saturating_sub(1),
            ..self
        }
    }
}

impl Offset for Id {
    fn is_after(&self, other: &Self) -> bool {
        self > other
    }

    fn to_id(&self) -> impl AsRef<[u8]> {
        let mut bytes = [FORMAT; 21];
        bytes[1..9].copy_from_slice(&self.commit.0.to_be_bytes());
        bytes[9..17].copy_from_slice(&self.change.0.to_be_bytes());
        bytes[17..].copy_from_slice(&self.number.to_be_bytes());
        bytes
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            commit,
            change,
            number,
        } = self;
        match change {
            Lsn(0) => write!(formatter, "{commit}"),
            _ => write!(formatter, "{commit}, change {change} #{number}"),
        }
    }
}

pub fn history_lost(why: impl fmt::Display) -> Error {
    cdc::history_lost(TOPIC, "tables", why)
}
