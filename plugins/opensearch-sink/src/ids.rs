//! Ids for documents that have no key.
//!
//! A record must get the same id when it is sent again, and no other record may get it. Its position
//! is not enough: a transform may split a record into equal ones, and a source that cannot resume may
//! count from 1 at each start. The state store tells those from a repeat, as it is rolled back with one.

use std::collections::HashMap;
use std::time::Duration;

use penstock_sdk::{Context, Record, Store};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

/// A topic that is silent for this long, such as an old file, is forgotten.
const MEMORY: Duration = Duration::from_secs(90 * 24 * 60 * 60);

pub struct Places {
    store: Store,
    instance: String,
}

/// How far a topic has come.
#[derive(Default)]
pub struct Place {
    instance: String,
    topic: String,
    /// How often its ids have gone back.
    era: u64,
    id: Vec<u8>,
    /// How many documents of each hash have had that id. Siblings are not simply numbered, since one
    /// that is refused would then count in one attempt and not in the next.
    siblings: HashMap<u64, u64>,
    is_used: bool,
}

impl Places {
    pub fn new(context: &Context) -> Self {
        Self {
            store: context.store(),
            instance: context.instance.clone(),
        }
    }

    pub fn load(&self, topic: &str) -> Place {
        let mut place = Place {
            instance: self.instance.clone(),
            topic: topic.to_owned(),
            ..Place::default()
        };
        let saved = self.store.get(topic);
        if let Some(saved) = saved.and_then(|it| serde_json::from_slice(&it).ok()) {
            (place.era, place.id, place.siblings) = saved;
        }
        place
    }

    pub fn save(&self, place: Place) {
        if place.is_used {
            let saved = serde_json::to_vec(&(place.era, place.id, place.siblings));
            let saved = saved.expect("it holds only numbers");
            self.store.set_expiring(&place.topic, &saved, MEMORY);
        }
    }
}

impl Place {
    pub fn advance(&mut self, id: &[u8]) {
        if id != self.id {
            self.era += u64::from(*id < *self.id);
            self.siblings.clear();
            id.clone_into(&mut self.id);
        }
    }

    /// The content counts too, so that a state folder from a backup cannot hide a new record.
    pub fn document_id(&mut self, document: &[u8]) -> String {
        self.is_used = true;
        let count = self.siblings.entry(xxh3_64(document)).or_default();
        *count += 1;
        let (era, part) = (self.era.to_be_bytes(), count.to_be_bytes());
        let (instance, topic) = (self.instance.as_bytes(), self.topic.as_bytes());
        format!(
            "{:032x}",
            digest(&[instance, topic, &era, &self.id, &part, document])
        )
    }
}

/// Stands for the key of a record that has none. It stays the same when a dead letter is mended.
pub fn position(record: Record<'_>) -> [u8; 16] {
    digest(&[record.topic().as_bytes(), record.id()]).to_be_bytes()
}

/// Tells a record from its siblings.
pub fn fingerprint(record: Record<'_>) -> u128 {
    let [key, value] = [record.key(), record.value()].map(Option::unwrap_or_default);
    digest(&[record.topic().as_bytes(), record.id(), key, value])
}

fn digest(parts: &[&[u8]]) -> u128 {
    let mut hash = Xxh3Default::new();
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.digest128()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn equal_records_get_ids_of_their_own_until_the_store_is_rolled_back() {
        let places = Places::new(&penstock_sdk::testing::context(&[]));
        let batch = |ids: &[u8], is_kept: bool| {
            let mut place = places.load("t");
            let made = Vec::from_iter(ids.iter().map(|&id| {
                place.advance(&[id]);
                place.document_id(b"{}")
            }));
            place.is_used = is_kept;
            places.save(place);
            made
        };
        let mut all = batch(&[1, 2, 2], true);
        let lost = batch(&[2, 3], false);
        all.extend(batch(&[2], true));
        all.extend(batch(&[3], true));
        assert_eq!(all[3..], lost);
        all.extend(batch(&[1, 2, 3], true));
        assert_eq!(BTreeSet::from_iter(&all).len(), 8);
    }
}
