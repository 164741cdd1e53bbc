//! The `encode` transform: turns JSON keys and values into a format that has a schema.

mod json_schema;
mod subjects;
#[cfg(test)]
mod tests;
mod unchanged;
mod writer;

use penstock_sdk::json::{self, Kind, Part, Tree};
use penstock_sdk::schema::Schemas;
use penstock_sdk::{
    Cause, Context, Error, Output, Record, Result, Transform, code, connection, http,
};
use schema_registry::{Format, Parts, Registry, Side};

use crate::subjects::{Item, Subjects};
use crate::unchanged::Unchanged;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = http::describe_tls)]
struct Settings {
    #[serde(flatten)]
    schemas: schema_registry::Settings,
    /// The registry's subject for values. It may hold placeholders. By default it is the name of
    /// the topic that was read, and "-value".
    subject: Option<String>,
    /// The same for keys. By default it is `subject` with "-key" in place of "-value".
    key_subject: Option<String>,
    /// Whether a schema that the registry lacks may be added to it.
    #[serde(default = "yes")]
    register: bool,
    #[serde(flatten)]
    connection: connection::Settings,
}

fn yes() -> bool {
    true
}

struct Encode {
    registry: Option<Registry>,
    keys: Option<Subjects>,
    values: Option<Subjects>,
    /// Whether the format writes null for a field that is left out.
    fills_gaps: bool,
    schemas: Schemas,
    tree: Tree,
    /// A key's text, as a JSON string.
    quoted: Vec<u8>,
    text_tree: Tree,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Transform for Encode {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let (registry, mut file) = settings.schemas.open(&settings.connection, context)?;
        let part = settings.schemas.part.unwrap_or(Parts::Value);
        if registry.is_none() && (settings.subject.is_some() || settings.key_subject.is_some()) {
            return Err(Error::invalid_setting(
                "registry",
                "a subject has no use without it",
            ));
        }
        let subject = settings.subject.as_deref();
        let key_subject = match (settings.key_subject, subject) {
            (None, Some(subject)) if part == Parts::Key => Some(subject.to_owned()),
            (None, Some(subject)) if part == Parts::Both => {
                let why = "set it, since `subject` does not end in \"-value\"";
                let stem = subject.strip_suffix("-value");
                Some(
                    stem.ok_or_else(|| Error::invalid_setting("key_subject", why))?
                        .to_owned()
                        + "-key",
                )
            }
            (given, _) => given,
        };
        // The file is the value's, if that is encoded.
        let mut open = |side, subject| {
            Subjects::new(
                side,
                subject,
                file.take(),
                &settings.schemas,
                settings.register,
            )
        };
        let values = (part != Parts::Key)
            .then(|| open(Side::Value, subject))
            .transpose()?;
        let keys = (part != Parts::Value).then(|| open(Side::Key, key_subject.as_deref()));
        Ok(Self {
            registry,
            keys: keys.transpose()?,
            values,
            fills_gaps: matches!(settings.schemas.format, Format::Avro | Format::ConnectJson),
            schemas: Schemas::default(),
            tree: Tree::default(),
            quoted: Vec::new(),
            text_tree: Tree::default(),
            key: Vec::new(),
            value: Vec::new(),
        })
    }

    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let (mut encoded, schema) = (record, self.schemas.of(record)?);
        if let (Some(values), Some(value)) = (&mut self.values, record.value()) {
            let Some(value) = json::content(value) else {
                return Ok(());
            };
            let value = self.tree.parse(value)?;
            let mut encode = |json: Part<'_>| {
                let item = Item::new(record, schema.as_ref(), json);
                values.encode(self.registry.as_mut(), item, &mut self.value)
            };
            match self.fills_gaps.then(|| Unchanged::of(value)).flatten() {
                Some(unchanged) => encode(Tree::default().parse(&unchanged.with_placeholders())?)
                    .map_err(|it| unchanged.explain(it))?,
                None => encode(value)?,
            }
            encoded = encoded.with_value(Some(&self.value));
        }
        if let (Some(keys), Some(key)) = (&mut self.keys, record.key()) {
            let text = str::from_utf8(key).map_err(|_| {
                Error::bad_record(
                    code::MALFORMED_RECORD,
                    "the key is neither JSON nor text, so it cannot be encoded",
                )
            })?;
            self.quoted.clear();
            json::write_string(text, &mut self.quoted);
            let (text, json) = (
                self.text_tree.parse(&self.quoted)?,
                self.tree.parse(key).ok(),
            );
            // A key such as 42 is text or a number, whichever its schema takes.
            let item = match json {
                Some(object) if object.kind() == Kind::Object => {
                    Item::new(record, schema.as_ref(), object).or(Some(text))
                }
                _ => Item::new(record, schema.as_ref(), text).or(json),
            };
            (keys.encode(self.registry.as_mut(), item, &mut self.key)).map_err(of_the_key)?;
            encoded = encoded.with_key(Some(&self.key));
        }
        output.emit(encoded);
        Ok(())
    }
}

fn of_the_key(mut error: Error) -> Error {
    if error.cause == Cause::BadRecord {
        error.message = format!("in the key, {}", error.message);
    }
    error
}

penstock_sdk::export_transform!(Encode);
