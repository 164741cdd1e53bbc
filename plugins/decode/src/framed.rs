//! Reads each record by the schema that its framing names in a registry.

use std::collections::BTreeMap;

use penstock_sdk::codecs::avro::Avro;
use penstock_sdk::{Error, Record, Result, code};
use schema_registry::{Format, Id, Registry, Side, without_partition};

use crate::reader::{Body, MAX_CACHED, Reader, Typed, blame, malformed};

const UNKNOWN_SCHEMA: &str = "unknown-schema";

pub struct Framed {
    registry: Registry,
    format: Format,
    /// What `format` and `wanted` are for. A key beside the value may be in any format.
    main: Side,
    /// The reader's schema.
    wanted: Option<Avro>,
    readers: BTreeMap<(Side, Id), Reader>,
    /// Whether keys that start with this id, and could also be a number or a UUID, are framed.
    verdicts: BTreeMap<Id, bool>,
}

impl Framed {
    pub fn new(registry: Registry, format: Format, main: Side, wanted: Option<Avro>) -> Self {
        Self {
            registry,
            format,
            main,
            wanted,
            readers: BTreeMap::new(),
            verdicts: BTreeMap::new(),
        }
    }

    pub fn decode(
        &mut self,
        side: Side,
        record: Record<'_>,
        bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Typed> {
        let (id, body) = match (header(side, record), Id::read(bytes)) {
            (Some((id, indexes)), _) => (id, Body::Apart(indexes, bytes)),
            (_, Some((id, rest))) => (id, Body::Framed(rest)),
            _ => return Err(unframed(side, bytes)),
        };
        let read = match self.readers.get_mut(&(side, id)) {
            Some(reader) => reader.read(body, out),
            None => self.fetch(side, id)?.read(body, out),
        };
        read.map_err(|it| blame(side, it, format_args!("schema {id}")).with_detail("schema_id", id))
    }

    /// An id that is missing is asked for each time, since it may be there by the next record.
    #[cold]
    fn fetch(&mut self, side: Side, id: Id) -> Result<&mut Reader> {
        let refuse = |code, why: String| {
            let message = format!("the {} has the schema id {id}, {why}", side.name());
            Error::bad_record(code, message).with_detail("schema_id", id)
        };
        let Some(definition) = self.registry.schema(id)? else {
            let why = "which the registry does not have; check that `registry` is the producer's";
            return Err(refuse(UNKNOWN_SCHEMA, why.to_owned()));
        };
        if side == self.main && definition.format != self.format {
            let why = format!("which takes format = \"{}\"", definition.format);
            return Err(refuse(code::MALFORMED_RECORD, why));
        }
        let wanted = self.wanted.as_ref().filter(|_| side == self.main);
        let reader = Reader::new(&definition, None, wanted).map_err(|why| {
            refuse(
                code::MALFORMED_RECORD,
                format!("whose schema is not usable: {why}"),
            )
        })?;
        if self.readers.len() >= MAX_CACHED {
            self.readers.clear();
        }
        Ok(self.readers.entry((side, id)).or_insert(reader))
    }

    pub fn is_framed_key(&mut self, record: Record<'_>, key: &[u8]) -> Result<bool> {
        let id = match Id::read(key) {
            _ if header(Side::Key, record).is_some() => return Ok(true),
            None | Some((Id::Number(0), _)) => return Ok(false),
            Some((id, _)) => id,
        };
        if !matches!(key.len(), 8 | 16) || self.readers.contains_key(&(Side::Key, id)) {
            return Ok(true);
        }
        if let Some(&verdict) = self.verdicts.get(&id) {
            return Ok(verdict);
        }
        // A UUID will not start with a known id by chance, but a counter passes through them all.
        let verdict = self.registry.schema(id)?.is_some()
            && (key.len() == 16 || self.is_for_keys(id, record.topic())?);
        if self.verdicts.len() >= MAX_CACHED {
            self.verdicts.clear();
        }
        self.verdicts.insert(id, verdict);
        Ok(verdict)
    }

    fn is_for_keys(&mut self, id: Id, topic: &str) -> Result<bool> {
        let subjects = self.registry.subjects(id)?;
        let is_own = |name| name == topic || name == without_partition(topic);
        if subjects
            .iter()
            .filter_map(|it| it.strip_suffix("-key"))
            .any(is_own)
        {
            return Ok(true);
        }
        if !subjects.is_empty() && subjects.iter().all(|it| it.ends_with("-value")) {
            return Ok(false);
        }
        Err(malformed(format!(
            "the key may be a number of 8 bytes, or have the schema id {id}; to decode keys, set part = \"both\""
        )))
    }
}

fn header(side: Side, record: Record<'_>) -> Option<(Id, &[u8])> {
    Id::read_header(
        record
            .headers()
            .iter()
            .filter(|it| it.0 == side.header())
            .last()?
            .1?,
    )
}

#[cold]
fn unframed(side: Side, bytes: &[u8]) -> Error {
    let advice = match bytes {
        [b'{' | b'[', ..] => {
            "it looks like JSON, which needs no `decode` unless it is format = \"connect-json\""
        }
        [b'O', b'b', b'j', 1, ..] => "it is an Avro file, which `file-source` reads by itself",
        _ => "for bytes with no framing, set `schema_file` in place of `registry`",
    };
    let name = side.name();
    malformed(format!(
        "the {name} does not start with a schema registry's framing, which is a zero byte and a schema's id; {advice}"
    ))
}
