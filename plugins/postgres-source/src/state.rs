//! What the source saves beside its positions, as JSON.

use penstock_sdk::Queue;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn load<T: DeserializeOwned>(queue: &Queue, key: &str) -> Option<T> {
    serde_json::from_slice(&queue.state().get(key)?).ok()
}

/// `None` removes the key. What has not changed is not written, so an idle source commits nothing.
pub fn save(queue: &mut Queue, key: &str, value: Option<&impl Serialize>) {
    let json = value.map(|value| serde_json::to_vec(value).expect("it holds strings and numbers"));
    if queue.state().get(key) != json {
        queue.set_state(key, json.as_deref());
    }
}
