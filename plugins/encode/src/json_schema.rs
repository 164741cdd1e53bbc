//! Holds values against a JSON Schema.

use boon::{Compiler, ErrorKind, SchemaIndex, Schemas, UrlLoader, ValidationError};
use penstock_sdk::codecs::scalar::Decimal;
use penstock_sdk::json::Part;
use penstock_sdk::{Error, Result, code};
use schema_registry::Definition;
use serde_json::{Number, Value};

/// What a `$ref` is relative to.
const BASE: &str = "schema://files/";

/// A message can quote the value, which may be megabytes long.
const MAX_QUOTED_BYTES: usize = 200;

pub struct Validator {
    schemas: Schemas,
    root: SchemaIndex,
}

/// Nothing is loaded but what the definition holds.
struct References(Definition);

impl UrlLoader for References {
    fn load(&self, url: &str) -> Result<Value, Box<dyn std::error::Error>> {
        let file = self
            .0
            .referenced(url)
            .and_then(|index| self.0.files().nth(index));
        let file = file.ok_or("it is none of the schema's references, nor a file beside it")?;
        Ok(serde_json::from_str(&file.text)?)
    }
}

impl Validator {
    pub fn new(definition: &Definition) -> Result<Self, String> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.use_loader(Box::new(References(definition.clone())));
        let document =
            serde_json::from_str(&definition.root.text).map_err(|why| why.to_string())?;
        let explain = |why| {
            let why = format!("{why:#}").replace(BASE, "");
            why.replace(char::is_control, " ")
        };
        compiler.add_resource(BASE, document).map_err(explain)?;
        let root = compiler.compile(BASE, &mut schemas).map_err(explain)?;
        Ok(Self { schemas, root })
    }

    pub fn check(&self, value: Part<'_>) -> Result<()> {
        let invalid = |message| Error::bad_record(code::INVALID_RECORD, message);
        let value = serde_json::from_str(value.text()).map_err(|why| {
            invalid(format!(
                "the value cannot be held against the schema: {why}"
            ))
        })?;
        let outcome = self.schemas.validate(&value, self.root);
        let Some(fault) = outcome.as_ref().err().and_then(fault) else {
            return Ok(());
        };
        let (field, why) = (fault.instance_location.to_string(), fault.kind.to_string());
        let [field, why] = [&field, &why].map(|it| &it[..it.floor_char_boundary(MAX_QUOTED_BYTES)]);
        Err(match field {
            "" => invalid(format!("the value breaks the schema: {why}")),
            _ => invalid(format!("the field {field:?} breaks the schema: {why}"))
                .with_detail("field", field),
        })
    }
}

/// The first real one. The validator divides floats, and so finds 19.99 no multiple of 0.01.
fn fault<'a, 's, 'v>(error: &'a ValidationError<'s, 'v>) -> Option<&'a ValidationError<'s, 'v>> {
    match &error.kind {
        ErrorKind::MultipleOf { got, want } if is_multiple(got, want) == Some(true) => None,
        _ if error.causes.is_empty() => Some(error),
        ErrorKind::AnyOf | ErrorKind::OneOf(None) => {
            let faults = error.causes.iter().map(fault).collect::<Option<Vec<_>>>()?;
            faults
                .into_iter()
                .max_by_key(|it| it.instance_location.tokens.len())
        }
        _ => error.causes.iter().find_map(fault),
    }
}

fn is_multiple(number: &Number, of: &Number) -> Option<bool> {
    let [number, of] = [number, of].map(|it| Decimal::parse(&it.to_string()));
    let (number, of) = number.zip(of)?;
    let places = number.scale().max(of.scale());
    let [number, of] = [number, of].map(|it| it.shifted(places)?.to_integer());
    Some(number?.checked_rem(of?)? == 0)
}
