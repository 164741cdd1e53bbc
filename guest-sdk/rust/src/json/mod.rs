//! A JSON scanner for plugins that look at a few fields of each record, or copy parts of it.
//!
//! It checks the whole value in one pass, builds nothing, and tells a [`Visitor`] where each part is.

mod compact;
mod error;
mod fields;
mod runs;
mod scan;
mod tree;

pub use compact::{check, compact, scan_start};
pub use error::MAX_DEPTH;
pub use fields::{Field, Fields};
pub use scan::{Visitor, content, scan};
pub use tree::{Kind, Part, Tree, write_string};
