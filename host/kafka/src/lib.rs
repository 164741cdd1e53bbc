//! Apache Kafka, through librdkafka.
//!
//! A transactional sink finds a source on its own cluster through their links, and the group's
//! offsets then travel in the sink's transaction.

mod blocking;
mod callbacks;
mod cluster;
mod errors;
mod format;
mod settings;
mod sink;
mod source;

pub use self::settings::{SinkSettings, SourceSettings};
pub use self::sink::plugin as sink;
pub use self::source::{display_id, plugin as source};

const NAME: &str = "kafka";
