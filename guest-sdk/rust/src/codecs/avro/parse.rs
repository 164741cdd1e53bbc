//! Reads a schema. The Avro crates drop the properties that hold Connect's types, or are large.

use std::collections::{HashMap, HashSet};

use super::describe::REAL_NAME;
use crate::codecs::misfit::shortened;
use crate::codecs::model::{Id, Logical, Model, Node, Shape, annotate};
use crate::codecs::scalar::Unit::{Micros, Millis, Nanos};
use crate::json::{Kind, Part, Tree};

#[derive(Default)]
struct Parser {
    model: Model,
    named: HashMap<String, Id>,
}

pub(super) fn parse(text: &str, references: &[&str]) -> Result<Model, String> {
    let (mut parser, mut tree) = (Parser::default(), Tree::default());
    for text in references.iter().chain([&text]) {
        let schema = tree.parse(text.as_bytes()).map_err(|error| error.message)?;
        parser.model.root = parser.node(schema, "")?;
    }
    Ok(parser.model)
}

impl Parser {
    fn node(&mut self, schema: Part<'_>, namespace: &str) -> Result<Id, String> {
        let kind = match (schema.kind(), schema.get("type")) {
            (Kind::Array, _) => return self.union(schema, namespace),
            (Kind::String, _) => schema,
            (_, Some(kind)) if kind.kind() == Kind::String => kind,
            (_, Some(inner)) => return self.node(inner, namespace),
            _ => return Err(format!("`{}` is not a type", shortened(schema.text()))),
        };
        let mut inner = |name| self.node(required(schema, name)?, namespace);
        let shape = match &*kind.string().unwrap_or_default() {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "int" => Shape::Int,
            "long" => Shape::Long,
            "float" => Shape::Float,
            "double" => Shape::Double,
            "bytes" => Shape::Bytes,
            "string" => Shape::String,
            "array" => Shape::Array(inner("items")?),
            "map" => Shape::Map(inner("values")?),
            kind @ ("record" | "error" | "enum" | "fixed") if schema.kind() == Kind::Object => {
                return self.define(kind, schema, namespace);
            }
            name => {
                let found = self.named.get(&full_name(name, namespace));
                let found = found.or(self.named.get(name)).copied();
                return found
                    .ok_or_else(|| format!("the type `{}` is not defined", shortened(name)));
            }
        };
        Ok(self.model.add(described(shape, schema)?))
    }

    fn union(&mut self, schema: Part<'_>, namespace: &str) -> Result<Id, String> {
        let mut branches = Vec::new();
        for branch in schema.children() {
            let id = self.node(branch, namespace)?;
            if let Shape::Union(_) = self.model.nodes[id].shape {
                return Err("a union holds another union".to_owned());
            }
            branches.push(id);
        }
        Ok(self.model.add(Node::new(Shape::Union(branches))))
    }

    /// A name may be defined again, as when two references share a type. The later one then counts.
    fn define(&mut self, kind: &str, schema: Part<'_>, namespace: &str) -> Result<Id, String> {
        let own = schema.string_at("namespace");
        let name = schema
            .string_at("name")
            .ok_or(format!("a type `{kind}` has no `name`"))?;
        let name = full_name(&name, own.as_deref().unwrap_or(namespace));
        // Its fields may refer to it.
        let id = self.model.add(Node::new(Shape::Record(Vec::new())));
        self.named.insert(name.clone(), id);
        let shape = match kind {
            "enum" => {
                let symbols = list(schema, "symbols")?.children();
                let symbols: Option<_> =
                    symbols.map(|it| Some(it.string()?.into_owned())).collect();
                Shape::Enum(symbols.ok_or("an enum's symbols must be strings")?)
            }
            "fixed" => Shape::Fixed(number(schema, "size").ok_or("a `fixed` has no valid `size`")?),
            _ => self.record(schema, name.rsplit_once('.').map_or("", |it| it.0))?,
        };
        self.model.nodes[id] = Node {
            name,
            aliases: aliases(schema),
            default: schema.string_at("default").map(String::from),
            ..described(shape, schema)?
        };
        Ok(id)
    }

    fn record(&mut self, schema: Part<'_>, namespace: &str) -> Result<Shape, String> {
        let (mut members, mut names) = (Vec::new(), HashSet::new());
        for field in list(schema, "fields")?.children() {
            let name = field.string_at(REAL_NAME).or(field.string_at("name"));
            let name = name.ok_or("a field has no `name`")?;
            let node = required(field, "type").and_then(|kind| self.node(kind, namespace));
            let node = node.map_err(|why| format!("in the field `{}`, {why}", shortened(&name)))?;
            let mut member = self.model.member(&name, node);
            member.default = field.get("default").map(|it| it.text().to_owned());
            member.aliases = aliases(field);
            members.push(member);
            if let Some(name) = names.replace(name) {
                return Err(format!("two fields are called `{}`", shortened(&name)));
            }
        }
        Ok(Shape::Record(members))
    }
}

fn described(shape: Shape, schema: Part<'_>) -> Result<Node, String> {
    let mut node = Node {
        logical: logical(&shape, schema).unwrap_or(Logical::Plain),
        ..Node::new(shape)
    };
    let name = schema.string_at("connect.name").unwrap_or_default();
    annotate(&mut node, &name, schema.get("connect.parameters"))?;
    Ok(node)
}

/// The specification has a reader ignore a logical type that is unknown or invalid.
fn logical(shape: &Shape, schema: Part<'_>) -> Option<Logical> {
    let name = schema
        .string_at("logicalType")
        .or(schema.string_at("connect.type"))?;
    Some(match (&*name, shape) {
        ("decimal", Shape::Bytes | Shape::Fixed(_)) => Logical::Decimal {
            precision: number(schema, "precision"),
            scale: schema
                .get("scale")
                .map_or(Some(0), |_| number(schema, "scale"))?,
        },
        ("big-decimal", Shape::Bytes) => Logical::BigDecimal,
        ("uuid", Shape::String | Shape::Fixed(16)) => Logical::Uuid,
        ("date", Shape::Int) => Logical::Date,
        ("time-millis", Shape::Int) => Logical::Time(Millis),
        ("time-micros", Shape::Long) => Logical::Time(Micros),
        ("timestamp-millis", Shape::Long) => Logical::Timestamp(Millis),
        ("timestamp-micros", Shape::Long) => Logical::Timestamp(Micros),
        ("timestamp-nanos", Shape::Long) => Logical::Timestamp(Nanos),
        ("local-timestamp-millis", Shape::Long) => Logical::DateTime(Millis),
        ("local-timestamp-micros", Shape::Long) => Logical::DateTime(Micros),
        ("local-timestamp-nanos", Shape::Long) => Logical::DateTime(Nanos),
        ("duration", Shape::Fixed(12)) => Logical::Duration,
        ("int8", Shape::Int) => Logical::Int8,
        ("int16", Shape::Int) => Logical::Int16,
        _ => return None,
    })
}

fn aliases(schema: Part<'_>) -> Vec<String> {
    let aliases = schema.get("aliases").into_iter().flat_map(Part::children);
    aliases.filter_map(Part::string).map(String::from).collect()
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

fn required<'a>(schema: Part<'a>, name: &str) -> Result<Part<'a>, String> {
    schema
        .get(name)
        .ok_or_else(|| format!("`{name}` is missing"))
}

fn list<'a>(schema: Part<'a>, name: &str) -> Result<Part<'a>, String> {
    let list = schema.get(name).filter(|it| it.kind() == Kind::Array);
    list.ok_or_else(|| format!("`{name}` must be an array"))
}

/// Some writers put it in quotes.
fn number<T: std::str::FromStr>(schema: Part<'_>, name: &str) -> Option<T> {
    schema.get(name)?.text().trim_matches('"').parse().ok()
}
