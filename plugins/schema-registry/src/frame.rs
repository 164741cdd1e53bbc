//! Confluent's framing, which names the schema of the bytes that follow.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    Number(u32),
    /// What newer clients can put in a header.
    Guid(u128),
}

impl Id {
    /// Takes a zero byte and a number off the front.
    #[inline]
    pub fn read(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (number, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
        Some((Self::Number(u32::from_be_bytes(*number)), rest))
    }

    /// Likewise, from a header.
    pub fn read_header(bytes: &[u8]) -> Option<(Self, &[u8])> {
        Self::read(bytes).or_else(|| {
            let (guid, rest) = bytes.strip_prefix(&[1])?.split_first_chunk()?;
            Some((Self::Guid(u128::from_be_bytes(*guid)), rest))
        })
    }

    /// Appends what [`read`](Self::read) takes off.
    #[inline]
    pub fn write(number: u32, out: &mut Vec<u8>) {
        out.push(0);
        out.extend(number.to_be_bytes());
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Guid(guid) => {
                let hex = format!("{guid:032x}");
                let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &hex[it]);
                formatter.write_str(&groups.join("-"))
            }
        }
    }
}

/// A part of a record that has a schema of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }

    /// Where a producer may put the framing instead.
    pub fn header(self) -> &'static str {
        match self {
            Self::Key => "__key_schema_id",
            Self::Value => "__value_schema_id",
        }
    }
}
