//! The types that a JSON Schema gives its values.

use penstock_sdk::codecs::scalar::{self, Unit};
use penstock_sdk::codecs::typing::{Budget, schema_of};
use penstock_sdk::json::{Kind, Part, Tree};
use penstock_sdk::schema::{Field, Schema, Type};
use schema_registry::Definition;

struct Walk<'a> {
    definition: &'a Definition,
    /// The root of each of its files.
    files: Vec<Part<'a>>,
}

pub fn types(definition: &Definition) -> Result<Option<Schema>, String> {
    let mut trees = Vec::from_iter(definition.files().map(|_| Tree::default()));
    let files = (trees.iter_mut().zip(definition.files()))
        .map(|(tree, file)| tree.parse(file.text.as_bytes()));
    let files = files.collect::<Result<_, _>>().map_err(|it| it.message)?;
    let (walk, root) = (Walk { definition, files }, definition.references.len());
    Ok(schema_of(walk.kind(
        root,
        walk.files[root],
        &mut Budget::default(),
    )))
}

impl<'a> Walk<'a> {
    /// What is not plainly of one type is JSON.
    fn kind(&self, file: usize, schema: Part<'a>, budget: &mut Budget) -> Type {
        let place = schema.text().as_ptr().addr();
        if let Some(address) = schema.string_at("$ref") {
            let target = self.follow(file, &address);
            return target.map_or(Type::Json, |(file, it)| {
                budget.within(place, 0, |budget| self.kind(file, it, budget))
            });
        }
        let choice = ["oneOf", "anyOf", "allOf"]
            .into_iter()
            .find_map(|it| schema.get(it));
        if let (Some(choice), None) = (choice, schema.get("type")) {
            let branch = only(
                choice
                    .children()
                    .filter(|it| it.string_at("type").as_deref() != Some("null")),
            );
            return branch.map_or(Type::Json, |it| self.kind(file, it, budget));
        }
        let name = schema.get("type").and_then(|it| match it.kind() {
            Kind::Array => only(it.children().filter(|it| it.text() != "\"null\""))?.string(),
            _ => it.string(),
        });
        let note = |name| schema.string_at(name).unwrap_or_default();
        let inner = |name| schema.get(name).filter(|it| it.kind() == Kind::Object);
        match (name.as_deref(), &*note("format"), &*note("connect.type")) {
            (Some("boolean"), ..) => Type::Boolean,
            (Some("integer"), _, "int8" | "int16") => Type::Int16,
            (Some("integer"), _, "int32") => Type::Int32,
            (Some("integer"), ..) => Type::Int64,
            (Some("number"), _, "float32") => Type::Float32,
            (Some("number"), _, "bytes") => Type::Numeric,
            (Some("number"), ..) => Type::Float64,
            (Some("string"), "date", _) => Type::Date,
            (Some("string"), "date-time", _) => Type::Timestamp,
            (Some("string"), "uuid", _) => Type::Uuid,
            (Some("string"), ..) => Type::Text,
            (Some("array"), ..) if let Some(item) = inner("items") => {
                Type::List(self.kind(file, item, budget).into())
            }
            (Some("object") | None, ..)
                if let Some(members) =
                    inner("properties").filter(|it| it.children().next().is_some()) =>
            {
                budget.within(place, members.children().count(), |budget| {
                    let field = |it: Part<'a>| {
                        Field::new(it.name().unwrap_or_default(), self.kind(file, it, budget))
                    };
                    Type::Struct(members.children().map(field).collect())
                })
            }
            (Some("object"), ..) if let Some(value) = inner("additionalProperties") => {
                Type::Map(self.kind(file, value, budget).into())
            }
            (None, ..)
                if schema.get("enum").is_some_and(|it| {
                    it.children()
                        .all(|it| matches!(it.kind(), Kind::String | Kind::Null))
                }) =>
            {
                Type::Text
            }
            _ => Type::Json,
        }
    }

    fn follow(&self, file: usize, address: &str) -> Option<(usize, Part<'a>)> {
        let (path, pointer) = address.split_once('#').unwrap_or((address, ""));
        let file = if path.is_empty() {
            file
        } else {
            self.definition.referenced(path)?
        };
        let mut steps = pointer.split('/');
        steps.next().filter(|anchor| anchor.is_empty())?;
        let step =
            |part: Part<'a>, name: &str| part.get(&name.replace("~1", "/").replace("~0", "~"));
        Some((file, steps.try_fold(self.files[file], step)?))
    }
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}

/// Whether these are the value's types. A JSON Schema allows more fields than it lists, and
/// producers do not always keep to it.
pub fn describes(schema: &Schema, value: Part<'_>) -> bool {
    let has_fields = |row: Part<'_>| row.kind() == Kind::Null || has_fields(&schema.fields, row);
    match schema.changes {
        true => ["before", "after"]
            .into_iter()
            .filter_map(|it| value.get(it))
            .all(has_fields),
        false => has_fields(value),
    }
}

fn has_fields(fields: &[Field], object: Part<'_>) -> bool {
    let fits = |(index, member): (usize, Part<'_>)| {
        let name = member.name().unwrap_or_default();
        let field = fields
            .get(index)
            .into_iter()
            .chain(fields)
            .find(|it| it.name == name);
        field.is_some_and(|it| has_type(&it.kind, member))
    };
    object.kind() == Kind::Object && object.children().enumerate().all(fits)
}

fn has_type(kind: &Type, value: Part<'_>) -> bool {
    let (number, text) = (value.text(), || value.string().unwrap_or_default());
    match (kind, value.kind()) {
        (Type::Json, _)
        | (_, Kind::Null)
        | (Type::Boolean, Kind::Boolean)
        | (Type::Text, Kind::String) => true,
        (Type::Float32 | Type::Float64 | Type::Numeric, Kind::Number) => true,
        (Type::Int16, _) => number.parse::<i16>().is_ok(),
        (Type::Int32, _) => number.parse::<i32>().is_ok(),
        (Type::Int64, _) => number.parse::<i64>().is_ok(),
        (Type::Date, _) => scalar::parse_date(&text()).is_some(),
        (Type::Timestamp, _) => matches!(
            scalar::parse_date_time(&text(), Unit::Nanos),
            Some((_, true))
        ),
        (Type::Uuid, _) => scalar::parse_uuid(&text()).is_some(),
        (Type::List(item), Kind::Array) | (Type::Map(item), Kind::Object) => {
            value.children().all(|it| has_type(item, it))
        }
        (Type::Struct(fields), _) => has_fields(fields, value),
        _ => false,
    }
}
