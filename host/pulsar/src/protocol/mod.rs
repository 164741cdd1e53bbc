//! Pulsar's wire formats and our ids, as plain functions of bytes. Nothing here does I/O, or uses
//! the rest of the crate.

pub mod chunks;
pub mod compression;
pub mod entry;
pub mod frame;
pub mod id;
pub mod proto;
pub mod schema_header;
