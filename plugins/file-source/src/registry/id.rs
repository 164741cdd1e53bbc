//! Ids as they are saved.

use penstock_sdk::codecs::decode::Id;

use crate::disk::Stat;

/// Reads a saved position. One that version 0.1.0 saved may end with a stamp, which says what file
/// it was last known to hold for: its size, time and identity, each in 8 bytes, big-endian.
pub fn parse_id(bytes: &[u8]) -> Option<(Id, Option<Stat>)> {
    let (id, stamp) = Id::parse_prefix(bytes)?;
    let stamp = match stamp.as_chunks() {
        ([], []) => None,
        (&[size, modified, identity], []) => Some(Stat {
            size: u64::from_be_bytes(size),
            modified: u64::from_be_bytes(modified),
            identity: u64::from_be_bytes(identity),
            created: 0,
            has_other_names: false,
        }),
        _ => return None,
    };
    Some((id, stamp))
}
