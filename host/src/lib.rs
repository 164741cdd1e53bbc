//! Runs data connectors and error policy as sandboxed WebAssembly components.
//!
//! This is the engine of the `penstock` program, for a Rust program to embed. A [`Host`] loads
//! plugins, and opens a [`Consumer`] on any source, a [`Producer`] on any sink, or a whole
//! [`Pipeline`]. Native code takes part through [`Source`], [`Transform`], [`Sink`] and [`Handler`].
//!
//! ```
//! use penstock::{Host, Record, Sent, Spec};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let host = Host::new(&folder)?;
//! let orders = Spec::new("topic").set("topic", "orders");
//!
//! // The `transaction` handler lets a transaction go on without a record that is too large.
//! let sink = host.sink(&orders.clone().set("max_record_bytes", 16)).await?;
//! let handler = host.handler(&Spec::new("transaction")).await?;
//! let mut producer = host.producer("shop", sink, vec![handler]).await?;
//! let small = producer.send(&Record::new("one tea")).await?;
//! let large = producer.send(&Record::new("one of everything on the menu")).await?;
//! producer.commit().await?;
//! assert!(matches!(large.await?, Sent::Skipped(_)));
//! let Sent::Written(Some((topic, id))) = small.await? else { unreachable!() };
//!
//! // The producer's id is the consumer's id, and each topic of a call gets its own answer.
//! let consumer = host.consumer("kitchen", host.source(&orders).await?).await?;
//! assert_eq!(consumer.receive().await.unwrap()?.id, id);
//! let results = consumer.acknowledge([(topic, id.clone()), ("elsewhere".into(), id)]).await;
//! assert!(results["orders"].is_ok());
//! assert_eq!(results["elsewhere"].as_ref().unwrap_err().code, "not-owned");
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod admin;
#[doc(hidden)]
pub mod cli;
mod config;
mod conformance;
mod connectors;
mod console;
mod dry_run;
mod host;
mod include;
mod loaded;
mod registry;
mod scaffold;
mod source_session;
mod supervisor;

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;

/// For implementing the plugin traits.
pub use async_trait::async_trait;
pub use config::Spec;
pub use host::{Host, HostBuilder};
pub use penstock_core::schema::Schema;
pub use penstock_core::{
    Abilities, Backlog, Batch, Cause, Context, Counts, Declaration, Error, Failure, Fault, Handler,
    Message, MessageId, Outcome, Output, Plugin, Position, Progress, Purpose, Queue, Record,
    RecordRef, Rejection, Released, Response, Sink, Source, Stage, StateStore, TopicState,
    Transform, Verdict, WriteMode, code,
};
pub use penstock_engine::{Consumer, PerTopic, Pipeline, Producer, Receipt, Sent, TopicFuture};
