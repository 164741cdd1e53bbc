//! Embedded topics: durable, ordered streams in the state database, for fan-out with no broker.

mod id;
mod sink;
mod source;
mod tables;

use penstock_core::text::suggest;
use penstock_core::{Error, Location, code};

use crate::Store;
pub use sink::{LARGEST_RECORD, SinkSettings, TopicSink};
pub use source::{SourceSettings, TopicSource};

/// As long as brokers allow, so that a name can move to one.
const MAX_NAME_BYTES: usize = 249;

pub fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!(
            "{:?} cannot name a topic or a subscription: a name has 1 to {MAX_NAME_BYTES} bytes, and no control characters",
            &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
        ));
    }
    Ok(())
}

async fn unknown_topic(store: &Store, name: &str) -> Error {
    let known = store.read(tables::names).await.unwrap_or_default();
    let message = format!(
        "there is no topic {name:?} in {} ({}); `penstock produce` creates one, as does `create = true`",
        store.folder().display(),
        suggest(name, known.iter().map(String::as_str)),
    );
    Error::transient(code::UNKNOWN_TOPIC, message)
}

/// In hexadecimal, since a name may hold what a glob would take for a pattern.
fn location(name: &str) -> Location {
    Location::new("topic", format!("topic:{}", hex::encode(name)))
}

fn yes() -> bool {
    true
}
