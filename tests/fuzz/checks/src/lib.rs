//! One `check` for each fuzz target. It takes any bytes, and panics if a parser gets them wrong.

pub mod avro;
pub mod batch;
mod borrowed;
pub mod decode;
pub mod ids;
pub mod json;
pub mod pgoutput;
pub mod pulsar;

pub use mysql::checks as binlog;

// The borrowed modules look for these at the root.
use borrowed::{destination, disk, numeric};
