//! The plugin contract, for native code and for components alike.

#[warn(missing_docs)]
mod context;
#[warn(missing_docs)]
mod declaration;
mod kind;
mod link;
mod settings;
#[warn(missing_docs)]
mod traits;
#[warn(missing_docs)]
mod unopened;

pub use context::{Context, DEAD_LETTERS, Purpose};
pub use declaration::{Declaration, Location, WriteMode};
pub use kind::Kind;
pub use link::Link;
pub use settings::Settings;
pub use traits::*;
pub use unopened::{NameIds, Plugin};
