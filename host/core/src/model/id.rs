use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Error, code};

/// Ids are saved with every checkpoint and dead letter, so they have to stay small.
pub const MAX_ID_BYTES: usize = 1024;

/// A record's place within its topic.
///
/// Only the source that made an id knows what its bytes mean. Ids of one topic are ordered as
/// their records are, and keep that order as bytes and as text. An id holds no topic: whatever
/// spans topics takes a map.
///
/// ```
/// # use penstock_core as penstock;
/// use penstock::MessageId;
///
/// let id = MessageId::from_bytes([0, 73]);
/// assert_eq!(id.to_string(), "0049");
/// assert_eq!("0049".parse::<MessageId>().unwrap(), id);
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(Vec<u8>);

impl MessageId {
    /// The id with these bytes.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    /// The bytes that [`from_bytes`](Self::from_bytes) takes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for MessageId {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(&self.0))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        hex::decode(text).map(Self).map_err(|_| {
            let message = format!(
                "{text:?} is not a message id; use the hexadecimal `id` that \
                 `positions` or `dead list --json` prints"
            );
            Error::fatal(code::INVALID_ID, message)
        })
    }
}

impl Serialize for MessageId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = String::deserialize(deserializer)?.parse();
        id.map_err(|error: Error| de::Error::custom(error.message))
    }
}

/// Where a topic is to be read from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// The oldest record that the source still has.
    Earliest,
    /// Whatever arrives from now on.
    Latest,
    /// This record is read next.
    At(MessageId),
    /// The record after this one is read next.
    After(MessageId),
    /// The first record at or after this time, in milliseconds since the Unix epoch.
    Time(i64),
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let at_time = |time: jiff::Timestamp| Self::Time(time.as_millisecond());
        match (text, text.split_once(':')) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Some(("at", id))) => id.parse().map(Self::At),
            (_, Some(("after", id))) => id.parse().map(Self::After),
            _ => text.parse().map(at_time).map_err(|_| {
                let message = format!(
                    "{text:?} is not a position; use earliest, latest, at:ID, after:ID \
                     or a time such as 2026-01-31T08:00:00Z"
                );
                Error::fatal(code::INVALID_CONFIG, message)
            }),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::At(id) => write!(f, "at:{id}"),
            Self::After(id) => write!(f, "after:{id}"),
            Self::Time(ms) => match jiff::Timestamp::from_millisecond(*ms) {
                Ok(time) => time.fmt(f),
                Err(_) => write!(f, "{ms} ms"),
            },
        }
    }
}
