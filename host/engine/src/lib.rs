//! Moves records from a source to a sink. It knows the plugin traits, and nothing of wasm.
//!
//! ```text
//! source ──read queue──> transform ──channel──> sink ──> commit ──> acknowledge
//!    └───────────────────── errors ──────────────┘         └──> dead_letters
//! ```
//!
//! Each module uses only those before it: `errors`, `source`, `transform`, `sink`, `dead_letters`,
//! `commit`, `policy`, `pipeline`, `client`. The other files are small parts that they share.

mod batch;
mod bisect;
mod call;
mod channel;
mod client;
mod commit;
mod dead_letters;
mod errors;
mod flow;
pub mod memory;
mod pipeline;
mod policy;
mod sink;
mod sizing;
mod source;
mod stats;
mod transform;

pub use bisect::bisect;
pub use call::{Step, guarded, in_order};
pub use client::{Consumer, PerTopic, Pipeline, Producer, Receipt, Replayed, Sent, TopicFuture};
pub use dead_letters::{DeadLetters, Kept, Replay};
pub use errors::Halt;
pub use flow::Flow;
pub use pipeline::{Controls, Plugins};
pub use policy::CommitPolicy;
pub use sink::resolve_pending;
pub use stats::Stats;
pub use transform::{Checked, tick};
