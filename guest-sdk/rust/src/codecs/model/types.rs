//! The [`Schema`] of the JSON that a model's values are decoded to.

use super::graph::{Column, Id, Member, Model, Node, Shape};
use super::logical::Logical;
use crate::codecs::typing::{Budget, MAX_PRECISION, decimal, schema_of};
use crate::schema::{Field, Native, Schema, Type};

struct Walk<'a> {
    model: &'a Model,
    /// The database, if Debezium names it.
    system: Option<&'a str>,
}

impl Model {
    /// `None` unless the values are objects with known fields.
    pub fn schema(&self) -> Option<Schema> {
        let Shape::Record(members) = &self.nodes[self.without_null(self.root)].shape else {
            return None;
        };
        let source = members.iter().find(|it| it.name == "source");
        let source = source.map(|it| &self.nodes[self.without_null(it.node)].name);
        let system = source.and_then(|name| name.strip_prefix("io.debezium.connector."));
        let walk = Walk {
            model: self,
            system: system.and_then(|rest| rest.split('.').next()),
        };
        schema_of(walk.kind(self.root, &mut Budget::default()))
    }
}

impl Walk<'_> {
    fn field(&self, member: &Member, budget: &mut Budget) -> Field {
        let kind = self.kind(member.node, budget);
        Field {
            // A JSON column may hold `null`, though it is required.
            required: !self.model.takes_null(member.node) && kind != Type::Json,
            native: self.native(&self.model.nodes[self.model.without_null(member.node)]),
            ..Field::new(&member.name, kind)
        }
    }

    fn kind(&self, id: Id, budget: &mut Budget) -> Type {
        let id = self.model.without_null(id);
        let node = &self.model.nodes[id];
        logical_kind(node).unwrap_or_else(|| match &node.shape {
            Shape::Boolean => Type::Boolean,
            Shape::Int => Type::Int32,
            Shape::Long => Type::Int64,
            Shape::Float => Type::Float32,
            Shape::Double => Type::Float64,
            Shape::Bytes | Shape::Fixed(_) => Type::Bytes,
            Shape::String | Shape::Enum(_) => Type::Text,
            &Shape::Array(item) => {
                budget.within(id, 0, |it| Type::List(self.kind(item, it).into()))
            }
            &Shape::Map(value) => budget.within(id, 0, |it| Type::Map(self.kind(value, it).into())),
            Shape::Record(members) if !members.is_empty() => {
                budget.within(id, members.len(), |budget| {
                    Type::Struct(members.iter().map(|it| self.field(it, budget)).collect())
                })
            }
            _ => Type::Json,
        })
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
