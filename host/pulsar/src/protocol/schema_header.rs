//! The header that names a record's schema.

use penstock_core::Record;

use super::frame::CRC32C;

/// Its value is `TYPE:VERSION:HASH:CRC`. The last is of the record's value, and shows a rewrite.
pub const HEADER: &str = "pulsar.schema";

/// The type of a schema that its topic no longer has.
pub const DELETED: &str = "Deleted";

/// The header of a version's records, but for its last part.
pub struct SchemaName(pub String);

impl SchemaName {
    pub fn label(&self, record: &mut Record) {
        let crc = CRC32C.checksum(record.value.as_deref().unwrap_or_default());
        let text = format!("{}:{crc:08x}", self.0);
        (record.headers).push((HEADER.into(), Some(text.into_bytes())));
    }
}

/// What a record's header says of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// `None` if the value has been rewritten since, or the schema is deleted.
    pub hash: Option<String>,
    /// Its fields have no names, so a reader with another version takes one for another.
    pub is_positional: bool,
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
}

/// Either half of a key and value may be Avro.
pub fn is_positional(kind: &str) -> bool {
    ["Avro", "KeyValue"].contains(&kind)
}
