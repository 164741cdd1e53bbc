//! Dead letters.

mod browse;
mod lineage;
mod purge;
mod query;
pub(crate) mod rows;

pub use browse::{Group, Page};
pub use lineage::Family;
pub(crate) use lineage::settle_replayed;
pub use query::Filter;
pub use rows::NewLetter;
