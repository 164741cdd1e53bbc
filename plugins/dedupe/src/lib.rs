//! The `dedupe` transform: passes the first record with each key, and drops its repeats for a while.

use std::time::Duration;

use penstock_sdk::json::{self, Field, Fields};
use penstock_sdk::{
    Context, Error, Output, Period, Purpose, Record, Result, Store, Transform, code,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

/// A longer key is stored as a hash of 128 bits, so that each takes about the same space.
const LONGEST_PLAIN_KEY: usize = 64;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The field that identifies a record: a top-level name, or a JSON Pointer such as "/user/id".
    /// Without it, the record's own key does.
    key: Option<String>,
    /// How long after a record its repeats are dropped, such as "1h".
    window: Period,
}

struct Dedupe {
    fields: Fields,
    field: Option<Field>,
    /// Begins each stored key, so that the keys of another field never pass for this one's.
    prefix: String,
    window: Duration,
    store: Store,
    seeks: u32,
    is_replay: bool,
}

/// The record that passed with a key.
#[derive(Clone, Copy)]
struct First {
    /// A hash of its topic and id.
    place: u64,
    /// How many seeks there had been.
    seeks: u32,
    timestamp: Option<i64>,
}

impl Transform for Dedupe {
    type Settings = Settings;

    fn open(Settings { key, window }: Settings, context: &Context) -> Result<Self> {
        if window.0 < Duration::from_millis(1) {
            return Err(Error::invalid_setting(
                "window",
                "no repeat comes so soon; give a time such as \"1h\"",
            ));
        }
        let mut fields = Fields::default();
        Ok(Self {
            field: key.as_ref().map(|name| fields.add(name)).transpose()?,
            fields,
            prefix: key.map_or(String::new(), |name| {
                format!("{:06x}", xxh3_64(name.as_bytes()) >> 40)
            }),
            window: window.0,
            store: context.store(),
            seeks: context
                .detail("seeks")
                .and_then(|it| it.parse().ok())
                .unwrap_or(0),
            is_replay: context.purpose() == Purpose::Replay,
        })
    }

    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let Some(key) = self.key(record)? else {
            output.keep();
            return Ok(());
        };
        let this = First {
            place: xxh3_64_with_seed(record.id(), xxh3_64(record.topic().as_bytes())),
            seeks: self.seeks,
            timestamp: record.timestamp(),
        };
        let first = self.store.get(&key).and_then(|bytes| First::decode(&bytes));
        if !first.is_some_and(|first| self.is_repeat(this, first)) {
            self.store.set_expiring(&key, &this.encode(), self.window);
            output.keep();
        }
        Ok(())
    }
}

impl Dedupe {
    /// `None` for a record that repeats nothing: a tombstone, a blank line, or one whose key is null.
    fn key(&mut self, record: Record<'_>) -> Result<Option<String>> {
        let key = match (&self.field, record.value()) {
            (_, None) => None,
            (Some(field), Some(value)) => match json::content(value) {
                Some(text) => {
                    self.fields.find(text)?;
                    self.fields.key(field, text)?
                }
                None => None,
            },
            (None, Some(_)) => Some(record.key().ok_or_else(keyless)?.into()),
        };
        Ok(key.map(|key| match str::from_utf8(&key) {
            Ok(text) if text.len() <= LONGEST_PLAIN_KEY => [&self.prefix, "=", text].concat(),
            _ => format!("{}#{:032x}", self.prefix, xxh3_128(&key)),
        }))
    }

    fn is_repeat(&self, this: First, first: First) -> bool {
        // An operator has asked for the very record that passed before.
        let is_itself = this.place == first.place && (self.is_replay || this.seeks != first.seeks);
        // A backlog may bring within seconds what happened days apart.
        let apart = this
            .timestamp
            .zip(first.timestamp)
            .map(|(a, b)| a.abs_diff(b));
        !is_itself && apart.is_none_or(|ms| Duration::from_millis(ms) < self.window)
    }
}

fn keyless() -> Error {
    let why = "the record has no key; set `key` to the field that identifies it";
    Error::bad_record(code::INVALID_RECORD, why)
}

impl First {
    fn encode(self) -> Vec<u8> {
        let timestamp = self.timestamp.map(i64::to_le_bytes);
        [
            &self.place.to_le_bytes()[..],
            &self.seeks.to_le_bytes(),
            timestamp.as_slice().as_flattened(),
        ]
        .concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (place, rest) = bytes.split_first_chunk()?;
        let (seeks, rest) = rest.split_first_chunk()?;
        Some(Self {
            place: u64::from_le_bytes(*place),
            seeks: u32::from_le_bytes(*seeks),
            timestamp: rest.first_chunk().copied().map(i64::from_le_bytes),
        })
    }
}

penstock_sdk::export_transform!(Dedupe);

#[cfg(test)]
mod tests {
    use penstock_sdk::Message;
    use penstock_sdk::testing::{self, json};

    use super::*;

    /// For each record: whether it passed, or the code of its rejection.
    fn fates(key: Option<&str>, input: &[Message]) -> Vec<Result<bool, String>> {
        let mut plugin: Dedupe =
            testing::open_transform(json!({ "key": key, "window": "1h" })).unwrap();
        let outcomes = testing::apply(&mut plugin, input).unwrap().into_iter();
        outcomes
            .map(|it| it.map(|made| !made.is_empty()).map_err(|it| it.code))
            .collect()
    }

    #[test]
    fn a_key_is_its_text_however_it_is_written() {
        let long = |end| format!(r#"{{"id":"{}{end}"}}"#, "x".repeat(100));
        let cases = [
            (r#"{"id":"é"}"#, Ok(true)),
            (r#"{"n":2, "id":"\u00e9"}"#, Ok(false)),
            (r#"{"id":9007199254740992}"#, Ok(true)),
            (r#"{"id":9007199254740993}"#, Ok(true)),
            (r#"{"id":null}"#, Ok(true)),
            (r#"{"id":null}"#, Ok(true)),
            (&long(1), Ok(true)),
            (&long(2), Ok(true)),
            (&long(1), Ok(false)),
            ("{}", Err("invalid-record".to_owned())),
            ("{", Err("malformed-record".to_owned())),
        ];
        let (values, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
        assert_eq!(fates(Some("id"), &testing::messages(values)), expected);
    }

    #[test]
    fn a_tombstone_is_no_repeat_and_neither_is_a_record_from_another_time() {
        let mut input = testing::messages(["a"; 6]);
        for (message, minutes) in input.iter_mut().zip([0, 59, 59, 60, 61]) {
            (message.key, message.timestamp) = (Some(vec![0xff]), Some(minutes * 60_000));
        }
        input[2].value = None;
        let keyless = Err("invalid-record".into());
        assert_eq!(
            fates(None, &input),
            [Ok(true), Ok(false), Ok(true), Ok(true), Ok(false), keyless]
        );
    }
}
