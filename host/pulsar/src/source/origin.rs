//! What ties a partition's position to its topic. No I/O.
//!
//! Pulsar's protocol names neither the cluster nor the incarnation of a topic, and ledger ids begin
//! at 0 in every cluster. So a topic is known by its subscription and by one of its entries.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::protocol::frame::{Body, CRC32C};
use crate::protocol::id::EntryId;

/// How long another consumer is reckoned with. Its acknowledgements may come minutes after it lost
/// a partition. But it may also have been this source's own dead connection, which must not
/// excuse losses for ever.
const PEERS_LAST: Duration = Duration::from_secs(15 * 60);

/// Saved as JSON, ahead of the records that it speaks of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub subscription: String,
    /// The newest entry that was seen. `None` while the topic has been empty.
    #[serde(rename = "landmark")]
    pub newest: Option<Fingerprint>,
    /// The subscription may have passed all before this, even if the position has not.
    pub accounted: EntryId,
    /// A message that was seen to be waiting, which shows a loss even once its ledger is deleted.
    pub waiting: Option<EntryId>,
    /// Other consumers were using the subscription.
    #[serde(rename = "company")]
    pub peers: bool,
    /// Why the source stopped. The broker may soon delete the evidence.
    pub doubt: Option<String>,
}

/// What an entry is recognised by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub place: EntryId,
    /// Of who published the entry and when. `None` if that cannot be read.
    stamp: Option<u32>,
}

impl Fingerprint {
    pub fn new(place: EntryId, body: &Body) -> Self {
        let stamp = body.metadata().map(|metadata| {
            let mut stamp = CRC32C.digest();
            stamp.update(&metadata.publish_time.to_be_bytes());
            stamp.update(&metadata.sequence_id.to_be_bytes());
            stamp.update(metadata.producer_name.as_bytes());
            stamp.finalize()
        });
        Self { place, stamp }
    }

    pub fn matches(self, other: Self) -> bool {
        self.place == other.place && (self.stamp.zip(other.stamp)).is_none_or(|(a, b)| a == b)
    }
}

/// When another consumer was last seen on the subscription. What it acknowledges looks just like
/// what the broker expires.
#[derive(Default)]
pub struct Peers(Mutex<Option<Instant>>);

impl Peers {
    pub fn notice(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn is_recent(&self) -> bool {
        (self.0.lock()).is_some_and(|seen| seen.elapsed() < PEERS_LAST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::frame::Payload;
    use crate::protocol::proto::MessageMetadata;

    #[test]
    fn a_saved_origin_knows_its_entry_from_another_in_the_same_place() {
        let saved = r#"{"subscription":"s","landmark":{"place":{"ledger":3,"entry":7},"stamp":1097038142},
            "accounted":{"ledger":3,"entry":0},"waiting":null,"company":false,"doubt":null}"#;
        let saved: Origin = serde_json::from_str(saved).unwrap();
        let matches = |entry, publish_time| {
            let metadata = MessageMetadata {
                producer_name: "standalone-0-1".into(),
                sequence_id: 7,
                publish_time,
                ..Default::default()
            };
            let data = Vec::new();
            let body = Body::Sound(Box::new(Payload { metadata, data }));
            let found = Fingerprint::new(EntryId { ledger: 3, entry }, &body);
            saved.newest.unwrap().matches(found)
        };
        assert!(matches(7, 1000) && !matches(7, 1001) && !matches(8, 1000));
    }
}
