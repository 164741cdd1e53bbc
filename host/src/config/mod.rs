//! Pipeline files, parsed once into checked types.

mod spec;

pub use spec::Spec;
pub(crate) use spec::{Endpoint, Grants, Limits};
