//! Partitions as Penstock's topics, and offsets as its ids.

use std::fmt;

use penstock_core::{Error, MessageId, code};
use serde::{Deserialize, Serialize};

/// Stands before offset 0, so that every position can be saved as the id before it.
const START: [u8; 1] = [0];

/// Shown as Kafka's own tools show it: `orders-3`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self {
            topic: topic.to_owned(),
            index,
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (topic, index) = name.rsplit_once('-')?;
        Some(Self::new(topic, index.parse().ok()?))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// The offset in eight bytes, big-endian. -1 is the start.
pub fn id_of(offset: i64) -> MessageId {
    match offset {
        ..0 => MessageId::from_bytes(START),
        _ => MessageId::from_bytes(offset.to_be_bytes()),
    }
}

/// Undoes [`id_of`]. One more than the result is an offset too.
pub fn offset_of(id: &MessageId) -> Result<i64, Error> {
    match id.as_bytes().try_into().map(i64::from_be_bytes) {
        Ok(offset) if (0..i64::MAX).contains(&offset) => Ok(offset),
        _ if id.as_bytes() == START => Ok(-1),
        _ => Err(Error::fatal(
            code::INVALID_ID,
            format!("{id} is not an id from Kafka, which is an offset in 16 hexadecimal digits"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_the_order_of_offsets_and_nothing_else_is_one() {
        let offsets = [-1, 0, 1, 255, 256, i64::MAX - 1];
        let ids = offsets.map(id_of);
        assert!(ids.is_sorted_by(|a, b| a < b));
        assert_eq!(ids.map(|id| offset_of(&id).unwrap()), offsets);
        for bytes in [&[][..], &[1], &[0; 9], &[0xff; 8], &i64::MAX.to_be_bytes()] {
            assert!(offset_of(&MessageId::from_bytes(bytes)).is_err());
        }
    }
}
