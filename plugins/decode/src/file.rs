//! Reads every record by one schema, from a file.

use penstock_sdk::Result;
use schema_registry::Id;

use crate::reader::{Body, Reader, Typed, malformed};

/// A registry counts its ids up from 1, or from 100001.
const LIKELY_IDS: std::ops::Range<Id> = Id::Number(1)..Id::Number(1 << 24);

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Framing {
    Confluent,
    None,
}

pub struct File {
    reader: Reader,
    framing: Option<Framing>,
    /// That of the framed Avro so far.
    id: Option<Id>,
}

impl File {
    pub fn new(reader: Reader, framing: Option<Framing>) -> Self {
        let id = None;
        Self {
            reader,
            framing,
            id,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self.reader, Reader::Json(..))
    }

    pub fn decode(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<Typed> {
        match (self.framing, Id::read(bytes)) {
            (Some(Framing::Confluent), None) => Err(malformed(
                "it does not start with a zero byte and a schema's id",
            )),
            // Only Avro can start with a zero byte of its own.
            (None, Some((id, rest))) if matches!(self.reader, Reader::Avro(..)) => {
                self.either(id, bytes, rest, out)
            }
            (None | Some(Framing::Confluent), Some((_, rest))) => {
                self.reader.read(Body::Framed(rest), out)
            }
            _ => self.reader.read(Body::Bare(bytes), out),
        }
    }

    /// Takes the one reading that fits.
    fn either(&mut self, id: Id, whole: &[u8], rest: &[u8], out: &mut Vec<u8>) -> Result<Typed> {
        let bare = self.reader.read(Body::Bare(whole), out);
        if !LIKELY_IDS.contains(&id) {
            return bare;
        }
        let end = out.len();
        match (bare, self.reader.read(Body::Framed(rest), out)) {
            (Ok(_), Ok(_)) => Err(malformed(
                "it fits both with and without a schema registry's framing; set `framing` to \"confluent\" or \"none\"",
            )),
            (Ok(types), Err(_)) => {
                out.truncate(end);
                Ok(types)
            }
            (Err(_), Ok(_)) if *self.id.get_or_insert(id) != id => Err(malformed(format!(
                "it has the schema id {id}, and earlier ones had another; set `registry`, or framing = \"confluent\" if the file suits both"
            ))),
            (Err(_), Ok(types)) => {
                out.drain(..end);
                Ok(types)
            }
            (Err(_), Err(error)) => Err(error.with_advice(&format!(
                "it seems to have been written with the schema id {id}, so set `registry`"
            ))),
        }
    }
}
