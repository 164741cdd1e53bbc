//! The plugin contract, for native code and for components alike.

#[warn(missing_docs)]
mod context;
#[warn(missing_docs)]
mod declaration;
mod kind;
#[warn(missing_docs)]
#[allow(unused_variables, reason = "the docs show the parameters' names")]
mod traits;
#[warn(missing_docs)]
mod unopened;

pub use context::{Context, DEAD_LETTERS, Purpose};
pub use declaration::{Declaration, Location, Settings, WriteMode};
pub use kind::Kind;
pub use traits::*;
pub use unopened::{LaterNames, Link, NameIds, NativeNames, Plugin};
