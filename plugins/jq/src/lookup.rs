//! Tables that a program looks values up in.

use std::fs::File;
use std::io::Read;

use jaq_core::ValT;
use penstock_sdk::codecs::decode::{self, Decoder, Id, Output};
use penstock_sdk::{Context, Error, Result, json};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::{Document, Kind, Object, Val};

/// A table takes several times its file's size, and a plugin has 256 MiB by default.
const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Lookup {
    /// A CSV, TSV, JSON Lines or `.json` file, within a folder of `allow.read`.
    file: String,
    /// The column or field by which rows are found. A JSON object needs none.
    key: Option<String>,
    #[serde(flatten)]
    decode: decode::Settings,
}

/// Rows by their keys.
struct Table {
    key: Option<String>,
    rows: Object,
    first_fault: Option<String>,
}

impl Lookup {
    pub fn read(self, name: &str, context: &Context) -> Result<Val> {
        let path = self.file.clone();
        context.require_read(&path)?;
        let refuse =
            |why| Error::invalid_config(format!("the lookup table `{name}` in {path:?}: {why}"));
        self.table().map_err(refuse)
    }

    fn table(self) -> Result<Val, String> {
        let mut bytes = Vec::new();
        let read = File::open(&self.file)
            .and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|why| why.to_string())? as u64 > MAX_FILE_BYTES {
            return Err(format!("it has more than {} MiB", MAX_FILE_BYTES >> 20));
        }
        let mut table = Table {
            key: self.key,
            rows: Object::with_capacity(0),
            first_fault: None,
        };
        if !self.file.to_ascii_lowercase().ends_with(".json") {
            let options = self.decode.check();
            let decoder = options
                .and_then(|it| Decoder::new(&self.file, std::io::Cursor::new(bytes), it, None));
            decoder
                .and_then(|it| it.read_to_end(&mut table))
                .map_err(|error| error.message)?;
            return table.finish();
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err("it is not UTF-8; save it so".into());
        }
        let whole = Val::Node(Document::parse(text.as_bytes()).map_err(|error| error.message)?);
        match whole.into_object().map_err(Val::into_array) {
            // It is a table already.
            Ok(object) => Ok(object.into()),
            Err(Ok(rows)) => {
                for (row, number) in rows.into_iter().zip(1..) {
                    table
                        .add(row)
                        .map_err(|why| format!("row {number}: {why}"))?;
                }
                table.finish()
            }
            Err(Err(_)) => Err("it must hold an object, or an array of rows".into()),
        }
    }
}

impl Table {
    fn finish(self) -> Result<Val, String> {
        match self.first_fault {
            Some(fault) => Err(fault),
            // As a failed export leaves it. Every look-up would give null.
            None if self.rows.members().is_empty() => Err("it has no rows".into()),
            None => Ok(self.rows.into()),
        }
    }

    fn add(&mut self, row: Val) -> Result<(), String> {
        let fields = row.as_object().ok_or("it is not an object")?;
        let names = || fields.members().iter().map(|(name, _)| name.as_str());
        let no_key = || {
            format!(
                "set `key` to one of its fields, {:?}",
                Vec::from_iter(names())
            )
        };
        let name = self.key.as_ref().ok_or_else(no_key)?;
        let key = fields
            .get(name)
            .filter(|it| !it.is_null() && it.kind() < Kind::Array && it.as_str() != Some(""));
        let absent = || {
            format!(
                "it has no key {name:?}; its fields are {:?}",
                Vec::from_iter(names())
            )
        };
        let key = key.ok_or_else(absent)?.clone().into_string().into_key();
        let key = key.ok().expect("it has been made a string");
        if self.rows.get(key.as_str()).is_some() {
            return Err(format!(
                "an earlier row has the {name:?} {:?} too; set `key` to a field that is unique",
                key.as_str()
            ));
        }
        self.rows.insert(key, row);
        Ok(())
    }
}

impl Output for Table {
    fn record(&mut self, id: &Id, value: &[u8]) {
        let Some(text) = json::content(value) else {
            return;
        };
        let row = Document::parse(text).map_err(|error| error.message);
        if let Err(why) = row.and_then(|row| self.add(Val::Node(row))) {
            self.first_fault.get_or_insert(format!("{id}: {why}"));
        }
    }

    fn failure(&mut self, id: &Id, error: Error, _: &[u8]) {
        (self.first_fault).get_or_insert(format!("at {id}, {}", error.message));
    }
}
