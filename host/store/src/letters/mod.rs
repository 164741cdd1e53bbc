//! Dead letters.

mod browse;
mod filter;
mod group;
mod lineage;
pub mod positions;
mod purge;
mod query;
pub(crate) mod rows;
#[cfg(test)]
mod tests;

pub use browse::{Group, Page};
pub use filter::Filter;
pub use lineage::Family;
pub(crate) use lineage::settle_replayed;
pub use rows::NewLetter;
