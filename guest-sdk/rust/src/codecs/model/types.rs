//! The [`Schema`] of the JSON that a model's values are decoded to.

use super::{Column, Id, Logical, Member, Model, Node, Shape};
use crate::schema::{Field, Native, Schema, Type};

/// A named type is spelled out at each use, so a short schema can stand for millions of fields.
/// Past this many, and past the depth, records are typed as JSON.
const MAX_FIELDS: usize = 10_000;
const MAX_DEPTH: usize = 24;

/// More than any database's decimals have.
const MAX_PRECISION: u32 = 1000;

struct Walk<'a> {
    model: &'a Model,
    /// The database, if Debezium names it.
    system: Option<&'a str>,
    enclosing: Vec<Id>,
    fields: usize,
}

impl Model {
    /// `None` unless the values are objects with known fields.
    pub fn schema(&self) -> Option<Schema> {
        let members = self.members(self.root)?;
        let member = |name| Some(members.iter().find(|it| it.name == name)?.node);
        let row = member("op").and(member("before")).and(member("after"));
        let row = row.and_then(|row| self.members(row));
        let source = member("source").map(|source| &self.nodes[self.without_null(source)].name);
        let system = source.and_then(|name| name.strip_prefix("io.debezium.connector."));
        let mut walk = Walk {
            model: self,
            system: system.and_then(|rest| rest.split('.').next()),
            enclosing: vec![self.without_null(self.root)],
            fields: 0,
        };
        Some(Schema {
            changes: row.is_some(),
            ..Schema::new(walk.fields(row.unwrap_or(members)))
        })
    }

    fn members(&self, id: Id) -> Option<&[Member]> {
        let node = &self.nodes[self.without_null(id)];
        match (&node.shape, node.logical) {
            (Shape::Record(members), Logical::Plain) => Some(members),
            _ => None,
        }
    }
}

impl Walk<'_> {
    fn fields(&mut self, members: &[Member]) -> Vec<Field> {
        self.fields += members.len();
        let field = |member: &Member| {
            let kind = self.kind(member.node);
            Field {
                // A JSON column may hold `null`, though it is required.
                required: !self.model.takes_null(member.node) && kind != Type::Json,
                native: self.native(&self.model.nodes[self.model.without_null(member.node)]),
                ..Field::new(&member.name, kind)
            }
        };
        members.iter().map(field).collect()
    }

    fn kind(&mut self, id: Id) -> Type {
        let id = self.model.without_null(id);
        if self.enclosing.contains(&id) || self.enclosing.len() > MAX_DEPTH {
            return Type::Json;
        }
        self.enclosing.push(id);
        let node = &self.model.nodes[id];
        let kind = logical_kind(node).unwrap_or_else(|| match &node.shape {
            Shape::Boolean => Type::Boolean,
            Shape::Int => Type::Int32,
            Shape::Long => Type::Int64,
            Shape::Float => Type::Float32,
            Shape::Double => Type::Float64,
            Shape::Bytes | Shape::Fixed(_) => Type::Bytes,
            Shape::String | Shape::Enum(_) => Type::Text,
            &Shape::Array(item) => Type::List(self.kind(item).into()),
            &Shape::Map(value) => Type::Map(self.kind(value).into()),
            Shape::Record(members) if !members.is_empty() && self.fields < MAX_FIELDS => {
                Type::Struct(self.fields(members))
            }
            _ => Type::Json,
        });
        self.enclosing.pop();
        kind
    }

    fn native(&self, node: &Node) -> Option<Native> {
        let system = self.system?;
        let name = match (&node.column, node.logical) {
            (Some(column), _) => column.declaration(),
            _ if system != "postgresql" => return None,
            (_, Logical::ZonedTime) => "time with time zone".to_owned(),
            (_, Logical::Interval | Logical::MicroDuration) => "interval".to_owned(),
            (_, Logical::Bits(Some(length))) => format!("bit({length})"),
            (_, Logical::Bits(None)) => "bit varying".to_owned(),
            _ => return None,
        };
        let system = system.to_owned();
        Some(Native { system, name })
    }
}

fn logical_kind(node: &Node) -> Option<Type> {
    Some(match node.logical {
        // With `decimal.handling.mode = string`.
        Logical::Plain => {
            let is_text = matches!(node.shape, Shape::String);
            let column = node
                .column
                .as_ref()
                .filter(|it| is_text && it.is_decimal())?;
            decimal(column.length, column.scale)
        }
        Logical::Int8 | Logical::Int16 => Type::Int16,
        Logical::Decimal { precision, scale } => decimal(precision, scale.try_into().ok()),
        Logical::VariableDecimal | Logical::BigDecimal => Type::Numeric,
        Logical::Date => Type::Date,
        Logical::Time(_) => Type::Time,
        Logical::DateTime(_) => Type::DateTime,
        Logical::Timestamp(_) | Logical::ZonedTimestamp => Type::Timestamp,
        Logical::Json => Type::Json,
        Logical::Uuid => Type::Uuid,
        Logical::ZonedTime
        | Logical::Interval
        | Logical::MicroDuration
        | Logical::Duration
        | Logical::Bits(_) => Type::Text,
    })
}

fn decimal(precision: Option<u32>, scale: Option<u32>) -> Type {
    match (precision, scale) {
        (Some(precision @ 1..=MAX_PRECISION), Some(scale)) if scale <= precision => {
            Type::Decimal { precision, scale }
        }
        _ => Type::Numeric,
    }
}

impl Column {
    fn is_decimal(&self) -> bool {
        matches!(&*self.name, "numeric" | "decimal")
    }

    /// Debezium gives every type a length, and the largest number for one that has no limit.
    fn declaration(&self) -> String {
        let name = &self.name;
        let has_length = ["char", "bpchar", "varchar", "bit", "varbit"].contains(&&**name);
        match (self.length, self.scale) {
            (Some(length @ 1..=MAX_PRECISION), Some(scale)) if self.is_decimal() => {
                format!("{name}({length},{scale})")
            }
            (Some(length @ 1..0x7fff_ffff), _) if has_length => format!("{name}({length})"),
            _ => name.clone(),
        }
    }
}
