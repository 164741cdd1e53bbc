//! Embedded topics: durable, ordered streams in the state database, for fan-out with no broker.

mod sink;
mod source;

pub(crate) use sink::{LARGEST_RECORD, SinkSettings, TopicSink};
pub(crate) use source::{SourceSettings, TopicSource};

use super::{Native, Settings};
use crate::model::{Error, Plugin, code};
use crate::store::{Store, topics};
use crate::text::suggest;

pub(super) const NATIVE: Native = Native {
    name: "topic",
    summary: "Reads or writes topics that are stored in the state database",
    source: SourceSettings::ROLE,
    sink: SinkSettings::ROLE,
    transactional: true,
    make_source: |config, state, _| {
        Plugin::source(
            "topic",
            TopicSource::new(SourceSettings::checked(config), state),
        )
    },
    make_sink: |config, state, _| {
        Plugin::sink(
            "topic",
            TopicSink::new(SinkSettings::checked(config), state),
        )
    },
};

/// As long as Kafka allows, so that a name can move there.
const MAX_NAME_BYTES: usize = 249;

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!(
            "{:?} cannot name a topic or a subscription: a name has 1 to {MAX_NAME_BYTES} bytes, and no control characters",
            &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
        ));
    }
    Ok(())
}

async fn unknown_topic(store: &Store, name: &str) -> Error {
    let known = store.read(topics::names).await.unwrap_or_default();
    let message = format!(
        "there is no topic {name:?} in {} ({}); `penstock produce` creates one, as does `create = true`",
        store.folder().display(),
        suggest(name, known.iter().map(String::as_str)),
    );
    Error::transient(code::UNKNOWN_TOPIC, message)
}

fn yes() -> bool {
    true
}
