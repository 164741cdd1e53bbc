//! Apache Pulsar, on its binary protocol.
//!
//! The `pulsar` crate's consumer and producer would not do. They reconnect without a word, drop
//! the null flags and acknowledgement sets of batched messages, do not wait for an
//! acknowledgement's receipt, and never learn the broker's size limit.

mod client;
mod errors;
mod protocol;
mod schemas;
mod settings;
mod sink;
mod source;
mod topic;

pub use self::settings::{SinkSettings, SourceSettings};
pub use self::sink::plugin as sink;
pub use self::source::{display_id, plugin as source};

const NAME: &str = "pulsar";
