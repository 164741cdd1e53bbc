//! The database file: opening, upgrading and checking it, and what its errors mean.

pub mod checksum;
pub mod connection;
pub mod error;
mod migrate;
pub mod open;
pub mod reserve;
mod wal;
