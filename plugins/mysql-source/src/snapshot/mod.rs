//! Reads the rows of tables for the SDK's snapshot driver.

mod definition;
mod query;
mod reader;

pub use self::reader::{Reading, Tables};
