//! Decodes the bytes of one schema.

use std::collections::HashMap;
use std::rc::Rc;

use penstock_sdk::codecs::avro::Avro;
use penstock_sdk::codecs::protobuf::{Message, Protobuf};
use penstock_sdk::codecs::scalar::write_base64;
use penstock_sdk::json::{self, Tree};
use penstock_sdk::schema::Schema;
use penstock_sdk::{Error, Result, code};
use schema_registry::{Definition, Format, Side};

use crate::json_schema;

/// More schemas than a pipeline meets at a time. Others are fetched again.
pub const MAX_CACHED: usize = 256;

/// The types of what was decoded, if that is an object with known fields.
pub type Typed = Option<Rc<Schema>>;

/// Bytes, and what is left of their framing after the id.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Bare(&'a [u8]),
    /// They start with Protobuf's indexes.
    Framed(&'a [u8]),
    /// The indexes, which were in a header, and the bytes.
    Apart(&'a [u8], &'a [u8]),
}

pub enum Reader {
    Avro(Avro, Typed),
    Protobuf {
        file: Protobuf,
        /// The setting, which overrules the indexes.
        chosen: Option<Message>,
        types: HashMap<Message, Typed>,
    },
    Json(Tree, Typed),
}

impl Reader {
    /// Avro is resolved to `wanted`, if there is such a reader's schema.
    pub fn new(
        definition: &Definition,
        message: Option<&str>,
        wanted: Option<&Avro>,
    ) -> Result<Self, String> {
        Ok(match definition.format {
            Format::Avro => {
                let written = definition.avro()?;
                let types = wanted.unwrap_or(&written).schema().map(Rc::new);
                Self::Avro(
                    wanted.map(|it| written.resolved_to(it)).unwrap_or(written),
                    types,
                )
            }
            Format::Protobuf => {
                let file = definition.protobuf()?;
                let first = file.message(message)?;
                let (chosen, types) = (message.and(Some(first)), HashMap::new());
                Self::Protobuf {
                    file,
                    chosen,
                    types,
                }
            }
            _ => Self::Json(
                Tree::default(),
                json_schema::types(definition)?.map(Rc::new),
            ),
        })
    }

    /// Appends the JSON. After an error, `out` may hold a part of it.
    pub fn read(&mut self, body: Body<'_>, out: &mut Vec<u8>) -> Result<Typed> {
        let (Body::Bare(mut bytes) | Body::Framed(mut bytes) | Body::Apart(_, mut bytes)) = body;
        match self {
            Self::Avro(avro, _) if avro.is_bytes() && !matches!(body, Body::Bare(_)) => {
                write_base64(bytes, out);
                Ok(None)
            }
            Self::Avro(avro, types) => match bytes.len() - avro.decode(bytes, out)? {
                0 => Ok(types.clone()),
                left => Err(malformed(format!(
                    "it has {left} bytes more than the schema accounts for"
                ))),
            },
            Self::Protobuf {
                file,
                chosen,
                types,
            } => {
                let named = match body {
                    Body::Bare(_) => file.message(None).ok(),
                    Body::Framed(_) => file.read_indexes(&mut bytes),
                    Body::Apart(mut indexes, _) => file.read_indexes(&mut indexes),
                };
                let message = named.map(|named| chosen.unwrap_or(named));
                let message = message
                    .ok_or_else(|| malformed("its framing names no message of the schema"))?;
                file.decode(message, bytes, out)?;
                Ok(types
                    .entry(message)
                    .or_insert_with(|| file.schema(message).map(Rc::new))
                    .clone())
            }
            Self::Json(tree, types) => {
                let value = tree.parse(json::content(bytes).unwrap_or_default())?;
                value.write(out);
                Ok(types.clone().filter(|it| json_schema::describes(it, value)))
            }
        }
    }
}

#[cold]
pub fn malformed(why: impl Into<String>) -> Error {
    Error::bad_record(code::MALFORMED_RECORD, why)
}

/// Says what the bytes were read as.
#[cold]
pub fn blame(side: Side, mut error: Error, what: impl std::fmt::Display) -> Error {
    let why = error
        .message
        .strip_prefix("the value ")
        .map(|rest| format!("it {rest}"));
    let why = why.as_ref().unwrap_or(&error.message);
    error.message = format!("the {} cannot be read as {what}: {why}", side.name());
    error
}
