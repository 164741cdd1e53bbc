//! The JSON form of a record, which `--json` prints and `dead replay --from` reads.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize};

use super::Record;

/// A field that may be absent or null.
type Field<T = String> = Option<Option<T>>;

/// Bytes are text where they are UTF-8, and in the `_base64` twin otherwise.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordJson {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    key: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_base64: Option<String>,
    #[serde(flatten)]
    value: ValueJson,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Vec<HeaderJson>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    timestamp: Field<i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct ValueJson {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    value: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct HeaderJson {
    name: String,
    #[serde(flatten)]
    value: ValueJson,
}

impl RecordJson {
    /// `record`, with the fields that are present here put in.
    pub fn apply_to(self, mut record: Record) -> Result<Record, String> {
        if let Some(key) = decode("key", self.key, self.key_base64)? {
            record.key = key;
        }
        if let Some(value) = self.value.decode()? {
            record.value = value;
        }
        if let Some(headers) = self.headers {
            let header = |it: HeaderJson| Ok::<_, String>((it.name, it.value.decode()?.flatten()));
            record.headers = headers.into_iter().map(header).collect::<Result<_, _>>()?;
        }
        record.timestamp = self.timestamp.unwrap_or(record.timestamp);
        Ok(record)
    }

    pub fn has_value(&self) -> bool {
        self.value.value.is_some() || self.value.value_base64.is_some()
    }
}

impl From<Record> for RecordJson {
    fn from(record: Record) -> Self {
        let key = ValueJson::from(record.key);
        let headers = record.headers.into_iter().map(|(name, value)| HeaderJson {
            name,
            value: value.into(),
        });
        Self {
            key: key.value,
            key_base64: key.value_base64,
            value: record.value.into(),
            headers: Some(headers.collect()),
            timestamp: Some(record.timestamp),
        }
    }
}

impl ValueJson {
    fn decode(self) -> Result<Field<Vec<u8>>, String> {
        decode("value", self.value, self.value_base64)
    }
}

impl From<Option<Vec<u8>>> for ValueJson {
    fn from(bytes: Option<Vec<u8>>) -> Self {
        let mut json = Self::default();
        match bytes.map(String::from_utf8).transpose() {
            Ok(text) => json.value = Some(text),
            Err(binary) => json.value_base64 = Some(BASE64.encode(binary.as_bytes())),
        }
        json
    }
}

fn decode(name: &str, text: Field, base64: Option<String>) -> Result<Field<Vec<u8>>, String> {
    match (text, base64) {
        (Some(Some(_)), Some(_)) => Err(format!(
            "it has both `{name}` and `{name}_base64`; remove one"
        )),
        (_, Some(base64)) => match BASE64.decode(base64) {
            Ok(bytes) => Ok(Some(Some(bytes))),
            Err(error) => Err(format!("`{name}_base64` is not base64: {error}")),
        },
        (text, None) => Ok(text.map(|text| text.map(String::into_bytes))),
    }
}

/// Tells a null from an absent field.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}
