//! The `schema` setting.

use boon::{Compiler, ErrorKind, SchemaIndex, Schemas, UrlLoader, ValidationError};
use penstock_sdk::{Error, Result, code};
use serde_json::Value;

/// The schema needs an address against which to resolve references. Nothing is ever loaded.
const ADDRESS: &str = "config:///schema";

/// A message can quote the value, which may be megabytes long.
const MOST_QUOTED_CHARS: usize = 200;

pub struct Schema {
    schemas: Schemas,
    index: SchemaIndex,
}

struct NoLoader;

impl UrlLoader for NoLoader {
    fn load(&self, _: &str) -> Result<Value, Box<dyn std::error::Error>> {
        Err("a `$ref` can only point within the schema; copy what it needs into `$defs`".into())
    }
}

impl Schema {
    pub fn compile(setting: Value) -> Result<Self> {
        let document = match setting {
            Value::String(text) => serde_json::from_str(&text).map_err(|error| {
                Error::invalid_config(format!(
                    "`schema` must be the schema itself, as a table or as JSON text: {error}"
                ))
            })?,
            document => document,
        };
        let mut compiler = Compiler::new();
        compiler.use_loader(Box::new(NoLoader));
        let mut schemas = Schemas::new();
        let unusable = |error| Error::invalid_config(format!("`schema` is not usable: {error:#}"));
        compiler.add_resource(ADDRESS, document).map_err(unusable)?;
        let index = compiler.compile(ADDRESS, &mut schemas).map_err(unusable)?;
        Ok(Self { schemas, index })
    }

    /// Checks text whose syntax is known to be sound.
    pub fn check(&self, text: &[u8]) -> Result<()> {
        let value: Value = serde_json::from_slice(text).map_err(|error| {
            let message = format!("the value cannot be held against the schema: {error}");
            Error::bad_record(code::INVALID_RECORD, message)
        })?;
        self.schemas
            .validate(&value, self.index)
            .map_err(|error| describe(&error))
    }
}

fn describe(mut error: &ValidationError<'_, '_>) -> Error {
    // Of alternatives that all failed, no one is more to blame than another.
    while let Some(cause) = error.causes.first()
        && !matches!(
            error.kind,
            ErrorKind::AnyOf | ErrorKind::OneOf(_) | ErrorKind::Contains
        )
    {
        error = cause;
    }
    let location = error.instance_location.to_string();
    let member = match &error.kind {
        ErrorKind::Required { want } => want.first().copied(),
        ErrorKind::AdditionalProperties { got } => got.first().map(AsRef::as_ref),
        _ => None,
    };
    let field = match member {
        Some(name) => format!("{location}/{}", name.replace('~', "~0").replace('/', "~1")),
        None => location,
    };
    let field = shorten(field);
    let subject = match field.as_str() {
        "" => "the value".to_owned(),
        field => format!("the field {field:?}"),
    };
    let fault = shorten(error.kind.to_string());
    crate::invalid(format!("{subject} breaks the schema: {fault}"), &field)
}

/// Cuts out the middle, since a message ends with what was expected.
fn shorten(mut text: String) -> String {
    let head = text.char_indices().nth(MOST_QUOTED_CHARS / 2);
    let tail = text.char_indices().nth_back(MOST_QUOTED_CHARS / 2);
    if let (Some((head, _)), Some((tail, _))) = (head, tail)
        && head < tail
    {
        text.replace_range(head..tail, "…");
    }
    text
}
