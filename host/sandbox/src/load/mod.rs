//! From a file's bytes to a compiled plugin that is known to fit the contract.

mod cache;
mod component;
mod contract;

pub use cache::Cache;
pub use component::{Component, Origin};
pub use contract::Unfit;
