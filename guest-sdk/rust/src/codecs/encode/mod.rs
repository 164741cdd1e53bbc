//! Writes records into whole files of lines, CSV or Parquet, compressed or not, exactly once.
//!
//! A sink flattens [`Settings`] into its own, and makes a [`Roller`] of them. That chooses each
//! record's file, rolls files by size and time, and keeps the memory of all open files bounded. The
//! sink's [`Store`] says where the bytes go. A [`RollingSink`] joins the two, and commits.

mod catalog;
mod cell;
mod compression;
mod csv;
mod encoder;
mod manifest;
mod names;
mod open_files;
mod parquet;
mod roller;
mod settings;
mod sink;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod types;

pub use self::compression::Compression;
pub use self::names::Name;
pub use self::roller::Roller;
pub use self::settings::{Format, Roll, Settings};
pub use self::sink::RollingSink;
pub use self::store::Store;
