//! Kafka Connect's JSON with a `schema` and a `payload`, to and from plain JSON in the forms of
//! [`Type`](crate::schema::Type). The logical types of Connect and of Debezium are converted.
//!
//! ```
//! use penstock_sdk::codecs::connect::Decoder;
//!
//! let wrapped = br#"{"schema": {"type": "struct", "fields": [{"field": "total", "type": "bytes",
//!     "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}]},
//!     "payload": {"total": "BM4="}}"#;
//! let (mut decoder, mut json) = (Decoder::default(), Vec::new());
//! let decoded = decoder.decode(wrapped, &mut json)?.expect("it is wrapped");
//! assert_eq!(json, br#"{"total":12.30}"#);
//! assert_eq!(decoded.schema.unwrap().fields[0].name, "total");
//!
//! assert!(decoder.decode(br#"{"total": 1}"#, &mut json)?.is_none());
//! # Ok::<(), penstock_sdk::Error>(())
//! ```

mod decode;
mod describe;
mod encode;
mod parse;
#[cfg(test)]
mod tests;

use std::rc::Rc;

pub use self::describe::describe;
pub use self::encode::Encoder;
use super::model::Model;
pub use super::model::UNAVAILABLE;
use crate::json::{Kind, Part, Tree, content};
use crate::same::same;
use crate::schema::Schema;
use crate::{Error, Result, code};

/// More than a topic has tables and versions in use at once, and the most text kept for them.
const MAX_CACHED: usize = 256;
const MAX_CACHED_BYTES: usize = 8 << 20;

/// Unwraps values. A schema that it has seen lately is compared, and not parsed again.
#[derive(Debug, Default)]
pub struct Decoder {
    /// The latest first.
    known: Vec<Known>,
    tree: Tree,
}

/// What a value was wrapped with.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The types of a struct. That of Debezium's envelope has `changes`, and the row's fields.
    /// Values with the same schema share the pointer.
    pub schema: Option<Rc<Schema>>,
}

#[derive(Debug)]
struct Known {
    text: String,
    model: Model,
    schema: Option<Rc<Schema>>,
}

impl Decoder {
    /// Appends the payload as one line of JSON, which is `null` for a wrapped tombstone.
    ///
    /// Gives `None` for a value that is not wrapped, at no cost unless it starts like one that is.
    /// `out` is then as it was, and also after an error, which is `malformed-record`.
    pub fn decode(&mut self, value: &[u8], out: &mut Vec<u8>) -> Result<Option<Decoded>> {
        let Some(value) = content(value).filter(|value| starts_wrapped(value)) else {
            return Ok(None);
        };
        if let Some((index, payload)) = self.recognise(value)
            && let Ok(payload) = self.tree.parse(payload)
        {
            self.known[..=index].rotate_right(1);
            return self.known[0].decode(payload, out).map(Some);
        }
        let whole = self.tree.parse(value)?;
        let (Some(schema), Some(payload), 2) = (
            whole.get("schema"),
            whole.get("payload"),
            whole.children().count(),
        ) else {
            return Ok(None);
        };
        if schema.kind() == Kind::Null {
            payload.write(out);
            return Ok(Some(Decoded { schema: None }));
        }
        if schema.get("type").is_none() {
            return Ok(None);
        }
        match self.known.iter().position(|it| it.text == schema.text()) {
            Some(index) => self.known[..=index].rotate_right(1),
            None => remember(&mut self.known, schema)?,
        }
        self.known[0].decode(payload, out).map(Some)
    }

    /// Finds the payload of a value that is written as Connect writes it, with a known schema.
    fn recognise<'a>(&self, value: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let rest = value
            .trim_ascii_end()
            .strip_prefix(br#"{"schema":"#)?
            .strip_suffix(b"}")?;
        self.known.iter().enumerate().find_map(|(index, known)| {
            let (schema, rest) = rest.split_at_checked(known.text.len())?;
            let payload = rest.strip_prefix(br#","payload":"#)?;
            same(schema, known.text.as_bytes()).then_some((index, payload))
        })
    }
}

impl Known {
    fn decode(&self, payload: Part<'_>, out: &mut Vec<u8>) -> Result<Decoded> {
        let start = out.len();
        decode::value(&self.model, self.model.root, payload, out).map_err(|misfit| {
            out.truncate(start);
            misfit.into_error(code::MALFORMED_RECORD)
        })?;
        let schema = self.schema.clone();
        Ok(Decoded { schema })
    }
}

fn remember(known: &mut Vec<Known>, schema: Part<'_>) -> Result<()> {
    let model = parse::parse(schema).map_err(|why| {
        Error::bad_record(
            code::MALFORMED_RECORD,
            format!("its `schema` is not Kafka Connect's: {why}"),
        )
    })?;
    let mut bytes = 0;
    known.truncate(MAX_CACHED - 1);
    known.retain(|known| {
        bytes += known.text.len();
        bytes <= MAX_CACHED_BYTES
    });
    let (text, schema) = (schema.text().to_owned(), model.schema().map(Rc::new));
    known.insert(
        0,
        Known {
            text,
            model,
            schema,
        },
    );
    Ok(())
}

fn starts_wrapped(value: &[u8]) -> bool {
    let first = value
        .trim_ascii_start()
        .strip_prefix(b"{")
        .map(<[u8]>::trim_ascii_start);
    first.is_some_and(|it| it.starts_with(br#""schema""#) || it.starts_with(br#""payload""#))
}
