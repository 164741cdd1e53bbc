//! Compression, framing and formats, for any source or sink.
//!
//! | Module | Cargo feature | For |
//! |---|---|---|
//! | [`lines`] | `codecs` | a sink that writes records as lines |
//! | `decode` | `decode` | a source that reads lines or CSV rows from bytes, plain or compressed |
//! | `avro` | `avro` | Avro's binary encoding |
//! | `connect` | `connect` | Kafka Connect's JSON with a schema, and Debezium's types |
//! | `scalar` | `scalar` | decimals, times and bytes as JSON, for any binary format |

#[cfg(feature = "avro")]
pub mod avro;
#[cfg(feature = "connect")]
pub mod connect;
#[cfg(feature = "decode")]
pub mod decode;
pub mod lines;
#[cfg(feature = "scalar")]
mod misfit;
#[cfg(any(feature = "avro", feature = "connect"))]
#[cfg_attr(
    not(all(feature = "avro", feature = "connect")),
    allow(dead_code, unused_imports)
)]
mod model;
#[cfg(feature = "scalar")]
pub mod scalar;

#[cfg(feature = "scalar")]
pub use self::misfit::Misfit;
