//! Dead letters.

mod purge;
mod query;
pub(crate) mod rows;

pub use query::Filter;
pub use rows::{NewLetter, letter_size};
