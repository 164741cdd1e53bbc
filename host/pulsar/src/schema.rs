//! Takes a message's schema from the topic that it is read from to the one that it is written to.
//!
//! A message names its schema by a version, which means something else in each topic. A schema is
//! too long to go with each record, so a header names it by a hash, which the sink looks up.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use penstock_core::{Error, Record, code};
use sha2::{Digest, Sha256};

use super::connection::Connection;
use super::errors::unexpected;
use super::frame::{CRC32C, command};
use super::topic::Topic;
use crate::proto::{self, Schema, SchemaType};

/// Its value is `TYPE:VERSION:HASH:CRC`. The last is of the record's value, and shows a rewrite.
pub(super) const HEADER: &str = "pulsar.schema";

/// The type of a schema that its topic no longer has.
const DELETED: &str = "Deleted";

/// How many of a topic's newest versions are searched for a schema that no source has read.
const MAX_VERSIONS: u64 = 100;

/// The schemas that this process's sources have read, by hash.
static KNOWN: Mutex<BTreeMap<String, Schema>> = Mutex::new(BTreeMap::new());

/// The header of a version's records, but for its last part.
pub(super) struct Name(String);

impl Name {
    pub async fn find(broker: &Connection, topic: &Topic, version: &[u8]) -> Result<Self, Error> {
        let number = number(version).unwrap_or_default();
        let Some((schema, _)) = fetch(broker, topic, Some(version.into())).await? else {
            return Ok(Self(format!("{DELETED}:{number}:")));
        };
        let kind = kind_of(&schema);
        let hash = hash(&schema);
        let name = Self(format!("{kind}:{number}:{hash}"));
        KNOWN.lock().insert(hash, schema);
        Ok(name)
    }

    pub fn label(&self, record: &mut Record) {
        let crc = CRC32C.checksum(record.value.as_deref().unwrap_or_default());
        let text = format!("{}:{crc:08x}", self.0);
        (record.headers).push((HEADER.into(), Some(text.into_bytes())));
    }
}

/// What a record's header says of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Label {
    /// `None` if the value has been rewritten since, or the schema is deleted.
    hash: Option<String>,
    /// Its fields have no names, so a reader with another version takes one for another.
    is_positional: bool,
}

impl Label {
    pub fn parse(header: &str, value: Option<&[u8]>) -> Option<Self> {
        let [kind, _, hash, crc] = header.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_intact = u32::from_str_radix(crc, 16).ok()? == CRC32C.checksum(value.unwrap_or(&[]));
        let is_positional = kind == DELETED || is_positional(kind);
        Some(Self {
            hash: (is_intact && kind != DELETED).then(|| hash.into()),
            is_positional: is_positional && value.is_some(),
        })
    }

    /// The version to write such a record with, which is registered if it is new to the topic.
    /// Gives `unsupported` if readers there could get other values.
    pub async fn version_in(
        &self,
        broker: &Connection,
        topic: &Topic,
    ) -> Result<Option<Vec<u8>>, Error> {
        let known = (self.hash.as_ref()).and_then(|hash| KNOWN.lock().get(hash).cloned());
        if let Some(schema) = known {
            return register(broker, topic, schema).await.map(Some);
        }
        if !self.is_positional {
            return Ok(None);
        }
        let latest = fetch(broker, topic, None).await?;
        let Some(wanted) = &self.hash else {
            return match latest.filter(|(schema, _)| is_positional(&kind_of(schema))) {
                None => Ok(None),
                Some(_) => Err(refused(
                    "the value was rewritten or its schema deleted, so readers could not tell which \
                     version of the topic's schema it has; write to a topic without an Avro schema",
                )),
            };
        };
        let newest = latest.and_then(|(_, version)| number(&version));
        let numbers = (0..MAX_VERSIONS).map_while(|back| newest?.checked_sub(back));
        for version in numbers.map(|number| number.to_be_bytes().to_vec()) {
            if let Some((schema, version)) = fetch(broker, topic, Some(version)).await?
                && hash(&schema) == *wanted
            {
                return Ok(Some(version));
            }
        }
        Err(refused(&format!(
            "the topic lacks the schema that the header `{HEADER}` names; copy that version from the \
             record's first topic with `pulsar-admin schemas get` and `upload`"
        )))
    }
}

async fn register(broker: &Connection, topic: &Topic, schema: Schema) -> Result<Vec<u8>, Error> {
    let asked = broker.ask(|request_id| {
        command!(GetOrCreateSchema, get_or_create_schema: proto::CommandGetOrCreateSchema {
            request_id,
            topic: topic.in_full(),
            schema,
        })
    });
    match asked.await {
        Ok(answer) => (answer.get_or_create_schema_response)
            .and_then(|answer| answer.schema_version)
            .ok_or_else(unexpected),
        Err(error) if error.code == code::UNSUPPORTED => Err(refused(&format!(
            "the record's schema is refused, and {}; register it or make the topic's compatible",
            error.message
        ))
        .with_details(error.details)),
        Err(error) => Err(error),
    }
}

/// A schema and its version, by default the latest.
async fn fetch(
    broker: &Connection,
    topic: &Topic,
    schema_version: Option<Vec<u8>>,
) -> Result<Option<(Schema, Vec<u8>)>, Error> {
    let asked = broker.ask(|request_id| {
        command!(GetSchema, get_schema: proto::CommandGetSchema {
            request_id,
            topic: topic.in_full(),
            schema_version,
        })
    });
    match asked.await {
        Ok(answer) => {
            let answer = answer.get_schema_response.ok_or_else(unexpected)?;
            Ok(answer.schema.zip(answer.schema_version))
        }
        Err(error) if error.code == code::UNKNOWN_TOPIC => Ok(None),
        Err(error) => Err(error),
    }
}

fn hash(schema: &Schema) -> String {
    let properties = schema.properties.iter().map(|it| (&it.key, &it.value));
    let properties = serde_json::to_vec(&BTreeMap::from_iter(properties)).expect("it is text");
    let hash = Sha256::new()
        .chain_update(schema.r#type.to_be_bytes())
        .chain_update(properties)
        .chain_update(&schema.schema_data);
    hex::encode(&hash.finalize()[..16])
}

fn number(version: &[u8]) -> Option<u64> {
    version.try_into().ok().map(u64::from_be_bytes)
}

fn kind_of(schema: &Schema) -> String {
    SchemaType::try_from(schema.r#type).map_or("Other".into(), |kind| format!("{kind:?}"))
}

/// Either half of a key and value may be Avro.
fn is_positional(kind: &str) -> bool {
    ["Avro", "KeyValue"].contains(&kind)
}

fn refused(why: &str) -> Error {
    let message = format!("{why}, or set `keep_schema = false` to write the bytes alone");
    Error::fatal(code::UNSUPPORTED, message)
}
