//! What every part of the host shares: records, errors, the plugin traits and the read queue.
//!
//! The `penstock` crate exports some of these types. Their modules warn of missing docs, and their
//! members that are only for the host's other crates are `#[doc(hidden)]`.

mod grants;
mod model;
mod plugin;
pub mod queue;
pub mod routing;
#[warn(missing_docs)]
pub mod schema;
#[warn(missing_docs)]
pub mod store;
pub mod template;
pub mod text;
#[cfg(feature = "tls")]
pub mod tls;
pub mod topics;
mod units;

pub use grants::{Endpoint, Grants, Limits};
pub use model::*;
pub use plugin::*;
pub use queue::Queue;
pub use store::StateStore;
pub use units::{Period, Size};
