//! The contract's types as they cross the boundary.

mod bindings;
mod borrowed;
pub mod check;

pub use bindings::*;
pub use borrowed::{BatchRef, ColumnRef, FailureColumns, FailureRef, FailuresRef};
