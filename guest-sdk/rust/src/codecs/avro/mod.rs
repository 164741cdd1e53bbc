//! Avro's binary encoding, to and from JSON in the forms of [`Type`](crate::schema::Type).
//!
//! A union is its bare value. Logical types are converted, and so are those of Kafka Connect and
//! Debezium that Confluent's converter marks with `connect.name`.
//!
//! ```
//! use penstock_sdk::codecs::avro::Avro;
//!
//! let avro = Avro::parse(r#"{"type": "record", "name": "Order", "fields": [
//!     {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}]}
//! ]}"#, &[])?;
//! let mut json = Vec::new();
//! assert_eq!(avro.decode(&[2, 4, 99], &mut json)?, 2);
//! assert_eq!(json, br#"{"day":"1970-01-03"}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
mod describe;
mod encode;
mod parse;
mod resolve;
#[cfg(test)]
mod tests;

use self::decode::Reader;
pub use self::describe::{describe, is_described};
use self::encode::Writer;
use super::model::{Logical, Model, Shape};
use crate::json::Part;
use crate::schema::Schema;
use crate::{Result, code};

/// A parsed Avro schema.
#[derive(Clone, Debug)]
pub struct Avro {
    model: Model,
}

impl Avro {
    /// Parses a schema. `references` are schemas that define the named types which it uses, each
    /// after those that it needs itself. The error says what is wrong, and where.
    pub fn parse(text: &str, references: &[&str]) -> Result<Self, String> {
        parse::parse(text, references).map(|model| Self { model })
    }

    /// The full name of a record, an enum or a fixed. It is empty for any other type.
    pub fn name(&self) -> &str {
        &self.model.nodes[self.model.root].name
    }

    /// Whether it is plain `bytes`, which Confluent's serializers write with no length.
    pub fn is_bytes(&self) -> bool {
        let root = &self.model.nodes[self.model.root];
        matches!((&root.shape, root.logical), (Shape::Bytes, Logical::Plain))
    }

    /// What decodes this schema's data to the JSON of a reader's schema, and is good for no more.
    #[must_use]
    pub fn resolved_to(&self, reader: &Self) -> Self {
        let model = resolve::resolve(&self.model, &reader.model);
        Self { model }
    }

    /// Appends a value as a datum. Nothing is rounded or left out: one that does not fit is
    /// `invalid-record`, with the path in the detail `field`.
    pub fn encode(&self, value: Part<'_>, out: &mut Vec<u8>) -> Result<()> {
        let written =
            Writer::new(&self.model, value.text().len(), out).value(self.model.root, value);
        written.map_err(|misfit| misfit.into_error(code::INVALID_RECORD))
    }

    /// The types of the JSON, unless it is not a record. That of Debezium's envelope has `changes`.
    pub fn schema(&self) -> Option<Schema> {
        self.model.schema()
    }

    /// Appends the datum at the start of `bytes` as one line of JSON, and gives its length.
    /// The error is `malformed-record`, and `out` is then as it was. A datum may nest 100 levels
    /// deep, and make 64 MiB of JSON.
    pub fn decode(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<usize> {
        let start = out.len();
        let length = Reader::new(&self.model, bytes, out).datum();
        length.map_err(|misfit| {
            out.truncate(start);
            misfit.into_error(code::MALFORMED_RECORD)
        })
    }

    /// The length of a datum that failed only for its content, such as a string that is not UTF-8.
    /// With `None`, there is no telling where the next one starts.
    pub fn length(&self, bytes: &[u8]) -> Option<usize> {
        let unwanted = &mut Vec::new();
        Reader::new(&self.model, bytes, unwanted)
            .lenient()
            .datum()
            .ok()
    }
}
