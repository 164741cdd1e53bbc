//! Records into an entry, and out of one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use penstock_core::{Error, Record, RecordRef, code};
use prost::Message as _;

use super::compression::{Compression, decompress};
use super::frame::{Payload, take_sized};
use super::id::MAX_BATCH;
use super::proto::{CompressionType, KeyValue, MessageMetadata, SingleMessageMetadata};
use super::schema_header::{self, Label, SchemaName};

/// A header for what a Key_Shared subscription goes by in place of the key, in base64.
const ORDERING_KEY: &str = "pulsar.ordering.key";

/// A header for when a Shared subscription may deliver the message, in milliseconds since 1970.
const DELIVER_AT: &str = "pulsar.deliver.at";

/// A property for a timestamp that is too early for an event time.
const EARLY_TIME: &str = "pulsar.event.time";

/// The most that an entry may swell to, or chunks add up to. It bounds the source's memory.
pub const MAX_ENTRY_BYTES: usize = 64 << 20;

/// Input that gives no records, and what to keep of it in a dead letter.
pub struct BadEntry {
    pub error: Error,
    pub record: Record,
}

impl BadEntry {
    fn new(error: Error, bytes: Vec<u8>) -> Box<Self> {
        let record = Record::new(bytes);
        Box::new(Self { error, record })
    }

    pub fn malformed(why: &str, bytes: Vec<u8>) -> Box<Self> {
        let message = format!("the entry cannot be read: {why}");
        Self::new(Error::bad_record(code::MALFORMED_RECORD, message), bytes)
    }
}

pub fn too_large(size: usize, limit: usize, whose: &str) -> Error {
    let message = format!("the message has {size} bytes, and {whose} limit is {limit}");
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("size", size.to_string())
        .with_detail("limit", limit.to_string())
}

/// An entry's messages. `None` is one that compaction has removed.
pub fn unpack(
    payload: Payload,
    schema: Option<&SchemaName>,
) -> Result<Vec<Option<Record>>, Box<BadEntry>> {
    let deliver_at = payload.metadata.deliver_at_time;
    let mut records = decode(payload)?;
    for record in records.iter_mut().flatten() {
        let header = |time: i64| (DELIVER_AT.into(), Some(time.to_string().into_bytes()));
        record.headers.extend(deliver_at.map(header));
        if let Some(schema) = schema {
            schema.label(record);
        }
    }
    Ok(records)
}

fn decode(payload: Payload) -> Result<Vec<Option<Record>>, Box<BadEntry>> {
    let Payload { metadata, mut data } = payload;
    if !metadata.encryption_keys.is_empty() {
        let why = "the entry is encrypted end to end, and this source cannot decrypt";
        return Err(BadEntry::new(Error::fatal(code::UNSUPPORTED, why), data));
    }
    let Ok(codec) = CompressionType::try_from(metadata.compression.unwrap_or(0)) else {
        return Err(BadEntry::malformed("its compression is unknown", data));
    };
    if codec != CompressionType::None {
        let size = metadata.uncompressed_size() as usize;
        if size > MAX_ENTRY_BYTES {
            let error = too_large(size, MAX_ENTRY_BYTES, "the source's");
            return Err(BadEntry::new(error, data));
        }
        data = match decompress(codec, &data, size) {
            Ok(plain) => plain,
            Err(why) => {
                let why = format!("{} fails on it: {why}", format!("{codec:?}").to_uppercase());
                return Err(BadEntry::malformed(&why, data));
            }
        };
    }
    let Some(count) = metadata.num_messages_in_batch else {
        return Ok(vec![Some(to_record(single_of(metadata), data))]);
    };
    let why = "its batch is damaged, or has a key or a property that is not UTF-8";
    split(&data, count).ok_or_else(|| BadEntry::malformed(why, data))
}

fn split(mut data: &[u8], count: i32) -> Option<Vec<Option<Record>>> {
    let count = u32::try_from(count).ok();
    let count = count.filter(|count| (1..=MAX_BATCH).contains(count))?;
    let next = |_| {
        let single = SingleMessageMetadata::decode(take_sized(&mut data)?).ok()?;
        let value = data.split_off(..usize::try_from(single.payload_size).ok()?)?;
        Some((!single.compacted_out()).then(|| to_record(single, value.to_vec())))
    };
    (0..count).map(next).collect()
}

/// A plain message says of itself what one in a batch does, in other fields.
fn single_of(metadata: MessageMetadata) -> SingleMessageMetadata {
    SingleMessageMetadata {
        properties: metadata.properties,
        partition_key: metadata.partition_key,
        partition_key_b64_encoded: metadata.partition_key_b64_encoded,
        null_partition_key: metadata.null_partition_key,
        ordering_key: metadata.ordering_key,
        null_value: metadata.null_value,
        event_time: metadata.event_time,
        ..Default::default()
    }
}

fn to_record(mut single: SingleMessageMetadata, value: Vec<u8>) -> Record {
    let (is_encoded, has_key) = (
        single.partition_key_b64_encoded(),
        !single.null_partition_key(),
    );
    let decode = |key: String| {
        let decoded = is_encoded.then(|| BASE64.decode(&key).ok());
        decoded.flatten().unwrap_or_else(|| key.into_bytes())
    };
    let timestamp = Some(single.event_time() as i64).filter(|&time| time > 0);
    let early = |text: &str| text.parse().ok().filter(|&time: &i64| time <= 0);
    let timestamp = timestamp.or_else(|| take(&mut single.properties, EARLY_TIME, early));
    let ordering_key = single.ordering_key.take().map(|key| BASE64.encode(key));
    (single.properties).extend(ordering_key.map(|key| property(ORDERING_KEY, key)));
    let header = |KeyValue { key, value }| (key, Some(value.into_bytes()));
    Record {
        value: (!single.null_value()).then_some(value),
        timestamp,
        key: single.partition_key.filter(|_| has_key).map(decode),
        headers: single.properties.into_iter().map(header).collect(),
    }
}

fn property(key: &str, value: String) -> KeyValue {
    let key = key.into();
    KeyValue { key, value }
}

/// Removes the last property of that name, if it has the form that `parse` takes.
fn take<T>(
    properties: &mut Vec<KeyValue>,
    name: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let index = properties.iter().rposition(|it| it.key == name)?;
    parse(&properties[index].value).inspect(|_| drop(properties.remove(index)))
}

/// A record on its way out.
pub struct Outgoing<'a> {
    /// Its place in the batch that is being written.
    pub index: usize,
    pub schema: Option<Label>,
    deliver_at: Option<i64>,
    single: SingleMessageMetadata,
    value: &'a [u8],
}

impl<'a> Outgoing<'a> {
    pub fn new(index: usize, record: RecordRef<'a>, keep_schema: bool) -> Result<Self, Error> {
        let to_property = |(name, value): (&str, Option<&[u8]>)| match value.map(str::from_utf8) {
            Some(Ok(value)) => Ok(property(name, value.into())),
            _ => Err(Error::bad_record(
                code::INVALID_RECORD,
                format!(
                    "the header {:?} is null or not UTF-8, and Pulsar's properties are text; change or drop it in a transform",
                    &name[..name.floor_char_boundary(200)]
                ),
            )),
        };
        let (key, is_encoded) = match record.key().map(|key| (key, str::from_utf8(key))) {
            None => (None, false),
            Some((_, Ok(text))) => (Some(text.to_owned()), false),
            Some((key, Err(_))) => (Some(BASE64.encode(key)), true),
        };
        let value = record.value().unwrap_or_default();
        let mut properties = record
            .headers()
            .map(to_property)
            .collect::<Result<Vec<_>, _>>()?;
        let label = |text: &str| Label::parse(text, record.value()).filter(|_| keep_schema);
        let schema = take(&mut properties, schema_header::HEADER, label);
        let deliver_at = take(&mut properties, DELIVER_AT, |text| text.parse().ok());
        let ordering_key = take(&mut properties, ORDERING_KEY, |text| {
            BASE64.decode(text).ok()
        });
        let early = record.timestamp().filter(|&time| time <= 0);
        properties.extend(early.map(|time| property(EARLY_TIME, time.to_string())));
        let single = SingleMessageMetadata {
            properties,
            ordering_key,
            partition_key: key,
            partition_key_b64_encoded: is_encoded.then_some(true),
            payload_size: value.len().try_into().unwrap_or(i32::MAX),
            null_value: record.value().is_none().then_some(true),
            event_time: (record.timestamp().filter(|&time| time > 0)).map(|time| time as u64),
            ..Default::default()
        };
        Ok(Self {
            index,
            schema,
            deliver_at,
            single,
            value,
        })
    }

    /// As it is sent, which is also what is hashed.
    pub fn key(&self) -> Option<&str> {
        self.single.partition_key.as_deref()
    }

    /// An entry has one schema and one time of delivery.
    pub fn fits_with(&self, other: &Self) -> bool {
        self.schema == other.schema && self.deliver_at == other.deliver_at
    }

    /// A Key_Shared subscription deals out whole entries, each by one key.
    pub fn has_keys_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.single, &other.single);
        ours.partition_key == theirs.partition_key && ours.ordering_key == theirs.ordering_key
    }

    /// What it takes in a batch.
    pub fn size(&self) -> usize {
        4 + self.single.encoded_len() + self.value.len()
    }
}

/// One record makes a plain message, and more make a batch. The producer adds its own fields.
pub fn pack(records: &[Outgoing], compression: Compression) -> Payload {
    let (mut metadata, mut data) = (MessageMetadata::default(), Vec::new());
    let first = &records[0];
    metadata.deliver_at_time = first.deliver_at;
    if records.iter().all(|record| record.has_keys_of(first)) {
        metadata
            .partition_key
            .clone_from(&first.single.partition_key);
        metadata.partition_key_b64_encoded = first.single.partition_key_b64_encoded;
        metadata.ordering_key.clone_from(&first.single.ordering_key);
    }
    if let [Outgoing { single, value, .. }] = records {
        metadata.properties.clone_from(&single.properties);
        (metadata.null_value, metadata.event_time) = (single.null_value, single.event_time);
        data.extend_from_slice(value);
    } else {
        metadata.num_messages_in_batch = Some(records.len() as i32);
        data.reserve(records.iter().map(Outgoing::size).sum());
        for Outgoing { single, value, .. } in records {
            data.extend((single.encoded_len() as u32).to_be_bytes());
            single.encode(&mut data).expect("a vector grows");
            data.extend_from_slice(value);
        }
    }
    metadata.uncompressed_size = Some(data.len() as u32);
    if let Some((kind, packed)) = compression.compress(&data) {
        (metadata.compression, data) = (Some(kind.into()), packed);
    }
    Payload { metadata, data }
}

#[cfg(test)]
mod tests {
    use super::*;
    use penstock_core::Batch;

    fn packed(records: &[Record], compression: Compression) -> Payload {
        let mut batch = Batch::new("t");
        records.iter().for_each(|record| batch.push([0], record));
        let outgoing = batch
            .iter()
            .map(|record| Outgoing::new(0, record, true).unwrap());
        pack(&Vec::from_iter(outgoing), compression)
    }

    #[test]
    fn a_damaged_entry_is_refused_and_never_fewer_records() {
        let records = vec![Record::new("a".repeat(50)); 5];
        for compression in [
            Compression::None,
            Compression::Lz4,
            Compression::Zlib,
            Compression::Zstd,
            Compression::Snappy,
        ] {
            let whole = packed(&records, compression);
            for length in 0..=whole.data.len() {
                let mut cut = packed(&records, compression);
                cut.data.truncate(length);
                match unpack(cut, None) {
                    Ok(read) => assert!(read.iter().flatten().eq(&records)),
                    Err(bad) if length < whole.data.len() => {
                        assert_eq!(bad.error.code, code::MALFORMED_RECORD);
                    }
                    Err(bad) => panic!("{compression:?}: {}", bad.error),
                }
            }
        }
        let code_of = |change: fn(&mut MessageMetadata)| {
            let mut payload = packed(&records, Compression::Zstd);
            change(&mut payload.metadata);
            unpack(payload, None).err().unwrap().error.code
        };
        assert_eq!(
            [
                code_of(|metadata| metadata.uncompressed_size = Some(u32::MAX)),
                code_of(|metadata| metadata.num_messages_in_batch = Some(0)),
                code_of(|metadata| metadata.compression = Some(9)),
                code_of(|metadata| metadata.encryption_keys.push(Default::default())),
            ],
            [
                code::RECORD_TOO_LARGE,
                code::MALFORMED_RECORD,
                code::MALFORMED_RECORD,
                code::UNSUPPORTED
            ]
        );
    }
}
