//! A schema's text, with all that it refers to.

use std::fmt;

use penstock_sdk::codecs::avro::Avro;
use penstock_sdk::codecs::protobuf::Protobuf;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Format {
    Avro,
    Protobuf,
    JsonSchema,
    ConnectJson,
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
            Self::JsonSchema => "json-schema",
            Self::ConnectJson => "connect-json",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub format: Format,
    /// Each comes after those that it needs itself.
    pub references: Vec<File>,
    pub root: File,
}

#[derive(Clone, Debug)]
pub struct File {
    /// What others call it: the name of an Avro type, the path of an import, or a `$ref`.
    pub name: String,
    pub text: String,
    /// The names of those that it refers to.
    pub needs: Vec<String>,
}

impl Definition {
    /// The root is the last.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.references.iter().chain([&self.root])
    }

    pub fn avro(&self) -> Result<Avro, String> {
        let references = Vec::from_iter(self.references.iter().map(|it| &*it.text));
        Avro::parse(&self.root.text, &references)
    }

    pub fn protobuf(&self) -> Result<Protobuf, String> {
        Protobuf::parse(&Vec::from_iter(
            self.files().map(|it| (&*it.name, &*it.text)),
        ))
    }

    /// The JSON Schema that an address stands for: by its `$id`, or else by the end of its path.
    pub fn referenced(&self, address: &str) -> Option<usize> {
        let has_id = |file: &File| {
            let schema = serde_json::from_str::<serde_json::Value>(&file.text);
            schema.is_ok_and(|it| it["$id"] == address)
        };
        let ends_it = |(_, file): &(usize, &File)| {
            let rest = address.strip_suffix(file.name.trim_start_matches(['.', '/']));
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        let by_path = || {
            self.files()
                .enumerate()
                .filter(ends_it)
                .max_by_key(|it| it.1.name.len())
        };
        self.files().position(has_id).or_else(|| Some(by_path()?.0))
    }
}
