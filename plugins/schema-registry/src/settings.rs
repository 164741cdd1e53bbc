use std::collections::BTreeMap;

use penstock_sdk::{Context, Error, Result, connection};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::client::Registry;
use crate::definition::{Definition, Format};
use crate::files;

#[derive(Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Settings {
    /// "avro", "protobuf", "json-schema", or "connect-json" for Kafka Connect's `schema` and `payload`.
    pub format: Format,
    /// What to convert: "value", "key" or "both".
    pub part: Option<Parts>,
    /// The address of a Confluent Schema Registry, starting with http:// or https://.
    registry: Option<String>,
    /// The registry's user or API key.
    user: Option<String>,
    /// The registry's password or API secret.
    password: Option<String>,
    /// Sent with every request to the registry, such as Authorization.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// A file with the value's schema, or the key's if `part` is "key". It needs a `read` grant.
    schema_file: Option<String>,
    /// Files that define the named types which an Avro `schema_file` uses.
    #[serde(default)]
    references: Vec<String>,
    /// The name of a Protobuf message, if not the first of its file.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Parts {
    Value,
    Key,
    Both,
}

impl Settings {
    /// Checks the settings and the grants, reads the files, and connects to nothing.
    pub fn open(
        &self,
        connection: &connection::Settings,
        context: &Context,
    ) -> Result<(Option<Registry>, Option<Definition>)> {
        self.check()?;
        let registry = self.registry.as_ref().map(|url| {
            let login = [self.user.clone(), self.password.clone()];
            Registry::new(url, login, &self.headers, connection, context)
        });
        let file = (self.schema_file.as_ref())
            .map(|path| files::read(self.format, path, &self.references, context));
        Ok((registry.transpose()?, file.transpose()?))
    }

    /// For a file that was read, but cannot be used.
    pub fn refuse_file(&self, why: String) -> Error {
        files::unusable(self.schema_file.as_deref().unwrap_or_default(), why)
    }

    fn check(&self) -> Result<()> {
        let (has_registry, has_file) = (self.registry.is_some(), self.schema_file.is_some());
        let is_connect = self.format == Format::ConnectJson;
        let has_login = self.user.is_some() || self.password.is_some() || !self.headers.is_empty();
        let (setting, why) = if is_connect && has_registry {
            (
                "registry",
                "Kafka Connect's JSON has its schema in each record; remove it",
            )
        } else if !is_connect && !has_registry && !has_file {
            (
                "registry",
                "set it or `schema_file`, to say where the schemas are",
            )
        } else if has_login && !has_registry {
            (
                "registry",
                "`user`, `password` and `headers` have no use without it",
            )
        } else if !is_connect && !has_registry && self.part == Some(Parts::Both) {
            (
                "part",
                "`schema_file` holds one schema; add a transform with part = \"key\" for the other",
            )
        } else if self.message.is_some() && self.format != Format::Protobuf {
            ("message", "it is only for Protobuf; remove it")
        } else if !(self.references.is_empty() || has_file && self.format == Format::Avro) {
            (
                "references",
                "it is only for an Avro `schema_file`, as other schemas name their files",
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid_setting(setting, why))
    }
}
