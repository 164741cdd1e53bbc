//! File formats, against other implementations.

mod reading;
pub mod written;
