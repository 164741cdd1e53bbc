//! Write Penstock plugins in Rust.
//!
//! A plugin is a `cdylib` built for `wasm32-wasip2`. It implements one trait and exports it:
//!
//! | Trait | Macro | For |
//! |---|---|---|
//! | [`Source`] | [`export_source!`] | input that is asked for a record at a time |
//! | [`PushSource`] | [`export_push_source!`] | input that arrives by itself |
//! | [`BatchPushSource`] | [`export_batch_push_source!`] | input that comes as tasks, such as tables |
//! | [`PagedSource`] | [`export_push_source!`] of [`Paged`] | input that comes in pages, behind any cursor |
//! | [`Transform`] | [`export_transform!`] | checking, filtering and rewriting records |
//! | [`Sink`] | [`export_sink!`] | delivery at least once |
//! | [`TransactionalSink`] | [`export_transactional_sink!`] | delivery exactly once |
//! | [`Handler`] | [`export_handler!`] | deciding what becomes of a failing record |
//!
//! ```
//! use penstock_sdk::{Context, Output, Record, Result, Transform};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Settings {
//!     /// Only values that start with this pass.
//!     prefix: String,
//! }
//!
//! struct Prefix(String);
//!
//! impl Transform for Prefix {
//!     type Settings = Settings;
//!
//!     fn open(settings: Settings, _: &Context) -> Result<Self> {
//!         Ok(Self(settings.prefix))
//!     }
//!
//!     fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
//!         if record.value().is_some_and(|value| value.starts_with(self.0.as_bytes())) {
//!             output.keep();
//!         }
//!         Ok(())
//!     }
//! }
//!
//! penstock_sdk::export_transform!(Prefix);
//! ```
//!
//! The plugin's version and summary are the `version` and `description` in its `Cargo.toml`. The
//! schema of its settings is derived from their type, doc comments included, and unknown keys are
//! refused. What it prints to stderr goes to the host's log, as a warning if the line starts with
//! `warning:`. The [`testing`] module runs it natively, without a host. The [`net`] module has
//! TCP connections with timeouts and TLS, and a listener.
//!
//! # Layers
//!
//! What connectors share is in modules that a Cargo feature of the same name turns on, as in
//! `penstock-sdk = { path = "sdk/rust", features = ["http"] }`.
//!
//! | Layer | Has |
//! |---|---|
//! | `connection` | The settings `url`, `tls`, `ca` and `timeout`, and the errors of a connection |
//! | `http` | An HTTP/1.1 client on `connection`, with OAuth, which turns statuses into errors; and a server |
//! | `codecs` | Compression, framing and formats |
//! | `cdc` | Change data capture: the events that a source makes of a database's changes |
//! | `json` | A scanner that checks a value and finds its parts in one pass |
//! | `template` | A destination for each record, from a setting such as `out/{{ .country }}.jsonl` |

mod bindings;
#[cfg(feature = "cdc")]
pub mod cdc;
#[cfg(feature = "codecs")]
pub mod codecs;
mod columns;
#[cfg(feature = "connection")]
pub mod connection;
mod context;
mod declaration;
mod error;
mod export;
mod handler;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "json")]
pub mod json;
pub mod net;
mod record;
mod rejections;
mod same;
pub mod schema;
mod settings;
mod sink;
mod source;
mod state;
mod store;
#[cfg(feature = "template")]
pub mod template;
pub mod testing;
mod transform;

pub use context::{Context, Purpose};
pub use declaration::{Declaration, Location};
pub use error::{Cause, Error, Result, code};
pub use handler::{Failure, Handler, Response, Stage, Verdict};
pub use record::{Headers, Message, Record};
pub use settings::{NoSettings, Period, Size};
pub use sink::{Batch, Sink, TransactionalSink};
pub use source::{
    Abilities, Backlog, BatchPushSource, Command, Next, Page, Paged, PagedSource, Position,
    Progress, PushSource, Queue, Resume, Source, SourceBase, TaskProgress, Topic,
};
pub use state::State;
pub use store::Store;
pub use transform::{Output, Records, Released, Transform};

/// What the export macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::bindings::*;
    pub use crate::export::*;
}
