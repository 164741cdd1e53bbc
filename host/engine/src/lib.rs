//! Moves records from a source to a sink. It knows the plugin traits, and nothing of wasm.
//!
//! ```text
//! driver ──queue──> intake ──> transforms ──parcels──> writer ──> outlet
//!    ^                 └────────── chain ────────────────┘          │
//!    └──────────────────── acknowledge ─────────────────────── commit
//! ```
//!
//! A `Consumer` is a driver with a ledger, a `Producer` is a writer with receipts, and a
//! `Pipeline` joins a driver to a writer.

mod attempts;
mod blame;
mod call;
mod chain;
mod consumer;
mod courier;
mod deliveries;
mod driver;
mod halt;
mod handlers;
mod handover;
mod intake;
mod keeper;
mod ledger;
mod letter_limit;
mod monitor;
mod outlet;
mod pace;
mod parcel;
mod per_topic;
mod pipeline;
mod producer;
mod replay;
mod source_task;
mod supersede;
mod transaction;
mod transforms;
mod triage;
mod writer;
mod writer_lock;

use call::context;
pub use call::{Checked, guarded, in_order};
pub use consumer::Consumer;
pub use courier::DeadLetters;
pub use halt::{Halt, Step};
pub use handlers::Handlers;
pub use monitor::Monitor;
pub use per_topic::{PerTopic, TopicFuture};
pub use pipeline::{CommitPolicy, Controls, Pipeline, Plugins};
pub use producer::{Producer, Receipt, Sent};
pub use replay::{Replay, Replayed};
