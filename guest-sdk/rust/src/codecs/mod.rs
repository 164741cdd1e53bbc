//! Compression, framing and formats, for any source or sink.
//!
//! | Module | Cargo feature | For |
//! |---|---|---|
//! | [`lines`] | `codecs` | a sink that writes records as lines |
//! | `encode` | `encode` | a sink that writes whole files of lines, CSV or Parquet, and rolls them |
//! | `decode` | `decode` | a source that reads lines, JSON or CSV from bytes, plain or compressed; with `containers` also Parquet, Avro files and workbooks |
//! | `avro` | `avro` | Avro's binary encoding |
//! | `connect` | `connect` | Kafka Connect's JSON with a schema, and Debezium's types |
//! | `protobuf` | `protobuf` | Protobuf's binary encoding, with schemas compiled at run time |
//! | `scalar` | `scalar` | decimals, times and bytes as JSON, for any binary format |

#[cfg(feature = "avro")]
pub mod avro;
#[cfg(feature = "connect")]
pub mod connect;
#[cfg(feature = "decode")]
pub mod decode;
#[cfg(feature = "encode")]
pub mod encode;
pub mod lines;
#[cfg(feature = "scalar")]
mod misfit;
#[cfg(feature = "typed")]
#[cfg_attr(
    not(all(feature = "avro", feature = "connect")),
    allow(dead_code, unused_imports)
)]
mod model;
#[cfg(feature = "protobuf")]
pub mod protobuf;
#[cfg(feature = "typed")]
#[cfg_attr(not(feature = "connect"), allow(dead_code))]
mod punctuation;
#[cfg(feature = "scalar")]
pub mod scalar;
#[cfg(feature = "typed")]
mod strict;
#[cfg(feature = "typed")]
pub mod typing;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod varint;

#[cfg(feature = "scalar")]
pub use self::misfit::Misfit;
#[cfg(feature = "typed")]
pub use self::model::Outline;

/// The most JSON that one value may become. A few bytes can stand for any number of nulls or zeros.
#[cfg(feature = "typed")]
const MAX_JSON_BYTES: usize = 64 << 20;
