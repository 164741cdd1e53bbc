//! Reads a schema as Connect's `JsonConverter` writes it.

use crate::codecs::misfit::shortened;
use crate::codecs::model::{Id, Logical, Model, Node, Shape, annotate};
use crate::json::{Kind, Part};

const ENTRY: &str = "io.confluent.connect.avro.MapEntry";

pub(super) fn parse(schema: Part<'_>) -> Result<Model, String> {
    let mut model = Model::default();
    model.root = node(&mut model, schema)?;
    Ok(model)
}

fn node(model: &mut Model, schema: Part<'_>) -> Result<Id, String> {
    let mut inner = |name| {
        node(
            model,
            schema.get(name).ok_or(format!("`{name}` is missing"))?,
        )
    };
    let kind = schema.string_at("type").ok_or("`type` is missing")?;
    let shape = match &*kind {
        "boolean" => Shape::Boolean,
        "int8" | "int16" | "int32" => Shape::Int,
        "int64" => Shape::Long,
        "float" | "float32" => Shape::Float,
        "double" | "float64" => Shape::Double,
        "bytes" => Shape::Bytes,
        "string" => Shape::String,
        "array" => Shape::Array(inner("items")?),
        "map" => {
            let (key, value) = (inner("keys")?, inner("values")?);
            map(model, key, value)
        }
        "struct" => record(model, schema)?,
        other => return Err(format!("`{}` is not a type", shortened(other))),
    };
    let mut node = Node::new(shape);
    node.logical = match &*kind {
        "int8" => Logical::Int8,
        "int16" => Logical::Int16,
        _ => Logical::Plain,
    };
    let name = schema.string_at("name").unwrap_or_default();
    annotate(&mut node, &name, schema.get("parameters"))?;
    node.name = name.into_owned();
    let id = model.add(node);
    // Connect always writes it. Without it, a null is given the benefit of the doubt.
    let is_required = schema
        .get("optional")
        .is_some_and(|it| it.text() == "false");
    Ok(if is_required { id } else { model.nullable(id) })
}

/// Keys that are not strings make a list of entries, as they do in Avro.
fn map(model: &mut Model, key: Id, value: Id) -> Shape {
    if let Shape::String = model.nodes[model.without_null(key)].shape {
        return Shape::Map(value);
    }
    let entry = vec![model.member("key", key), model.member("value", value)];
    Shape::Array(model.add(Node {
        name: ENTRY.to_owned(),
        ..Node::new(Shape::Record(entry))
    }))
}

/// A payload has such an entry as an array of its key and its value.
pub(super) fn is_entry(node: &Node) -> bool {
    node.name == ENTRY
}

fn record(model: &mut Model, schema: Part<'_>) -> Result<Shape, String> {
    let fields = schema.get("fields").filter(|it| it.kind() == Kind::Array);
    let mut members = Vec::new();
    for field in fields.ok_or("`fields` must be an array")?.children() {
        let name = field
            .string_at("field")
            .ok_or("a field has no name in `field`")?;
        let id = node(model, field)
            .map_err(|why| format!("in the field `{}`, {why}", shortened(&name)))?;
        let mut member = model.member(&name, id);
        member.default = field.get("default").map(|it| it.text().to_owned());
        members.push(member);
    }
    Ok(Shape::Record(members))
}
