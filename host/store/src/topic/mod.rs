//! Embedded topics: durable, ordered streams in the state database, for fan-out with no broker.

mod id;
mod sink;
mod source;
mod tables;

use std::path::Path;

use penstock_core::text::suggest;
use penstock_core::{Error, Location, code};

use crate::{StateFolder, Store};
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

/// For a check, which must neither create nor upgrade the database.
async fn expect_topic(state: &StateFolder, name: &str) -> Result<(), Error> {
    let known = state.peek(tables::names).await?.unwrap_or_default();
    match known.iter().any(|it| it == name) {
        true => Ok(()),
        false => Err(not_among(&known, &state.path, name)),
    }
}

async fn unknown_topic(store: &Store, name: &str) -> Error {
    let known = store.read(tables::names).await.unwrap_or_default();
    not_among(&known, store.folder(), name)
}

fn not_among(known: &[String], folder: &Path, name: &str) -> Error {
    let message = format!(
        "there is no topic {name:?} in {} ({}); `penstock produce` creates one, as does `create = true`",
        folder.display(),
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
