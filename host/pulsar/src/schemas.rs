//! Takes a message's schema from the topic that it is read from to the one that it is written to.
//!
//! A message names its schema by a version, which means something else in each topic. A schema is
//! too long to go with each record, so a header names it by a hash, which the sink looks up.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use penstock_core::{Error, code};
use sha2::{Digest, Sha256};

use crate::client::{Connection, command};
use crate::errors::unexpected;
use crate::protocol::proto::{self, Schema, SchemaType};
use crate::protocol::schema_header::{DELETED, HEADER, Label, SchemaName, is_positional};
use crate::topic::Topic;

/// How many of a topic's newest versions are searched for a schema that no source has read.
const MAX_VERSIONS: u64 = 100;

/// The schemas that this process's sources have read, by hash.
static KNOWN: Mutex<BTreeMap<String, Schema>> = Mutex::new(BTreeMap::new());

/// What the header calls a version of a topic's schema.
pub async fn name_of(
    broker: &Connection,
    topic: &Topic,
    version: &[u8],
) -> Result<SchemaName, Error> {
    let number = number(version).unwrap_or_default();
    let Some((schema, _)) = fetch(broker, topic, Some(version.into())).await? else {
        return Ok(SchemaName(format!("{DELETED}:{number}:")));
    };
    let hash = hash(&schema);
    let name = SchemaName(format!("{}:{number}:{hash}", kind_of(&schema)));
    KNOWN.lock().insert(hash, schema);
    Ok(name)
}

/// The version to write such a record with, which is registered if it is new to the topic.
/// Gives `unsupported` if readers there could get other values.
pub async fn version_in(
    label: &Label,
    broker: &Connection,
    topic: &Topic,
) -> Result<Option<Vec<u8>>, Error> {
    let known = (label.hash.as_ref()).and_then(|hash| KNOWN.lock().get(hash).cloned());
    if let Some(schema) = known {
        return register(broker, topic, schema).await.map(Some);
    }
    if !label.is_positional {
        return Ok(None);
    }
    let latest = fetch(broker, topic, None).await?;
    let Some(wanted) = &label.hash else {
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

fn refused(why: &str) -> Error {
    let message = format!("{why}, or set `keep_schema = false` to write the bytes alone");
    Error::fatal(code::UNSUPPORTED, message)
}
