//! What the formats share in making a [`Schema`] of their own types.

use crate::schema::{Schema, Type};

/// A named type is spelled out at each use, so a short schema can stand for millions of fields.
/// Past this many, and past the depth, values are typed as JSON.
const MAX_FIELDS: usize = 10_000;
const MAX_DEPTH: usize = 24;

/// More than any database's decimals have.
pub(super) const MAX_PRECISION: u32 = 1000;

/// Keeps a walk through types that refer to each other finite.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    enclosing: Vec<usize>,
    fields: usize,
}

impl Budget {
    /// Describes the type `id`, which has this many fields. It is JSON if it contains itself.
    pub fn within(
        &mut self,
        id: usize,
        fields: usize,
        describe: impl FnOnce(&mut Self) -> Type,
    ) -> Type {
        let is_spent = fields > 0 && self.fields >= MAX_FIELDS;
        if is_spent || self.enclosing.contains(&id) || self.enclosing.len() > MAX_DEPTH {
            return Type::Json;
        }
        self.fields += fields;
        self.enclosing.push(id);
        let kind = describe(self);
        self.enclosing.pop();
        kind
    }
}

/// The schema of values of this type, if that is a struct. For Debezium's envelope, it has
/// `changes` and the row's fields.
pub fn schema_of(kind: Type) -> Option<Schema> {
    let Type::Struct(fields) = kind else {
        return None;
    };
    let field = |name| Some(&fields.iter().find(|it| it.name == name)?.kind);
    Some(match field("op").and(field("before")).and(field("after")) {
        Some(Type::Struct(row)) => Schema {
            changes: true,
            ..Schema::new(row.clone())
        },
        _ => Schema::new(fields),
    })
}

pub(super) fn decimal(precision: Option<u32>, scale: Option<u32>) -> Type {
    match (precision, scale) {
        (Some(precision @ 1..=MAX_PRECISION), Some(scale)) if scale <= precision => {
            Type::Decimal { precision, scale }
        }
        _ => Type::Numeric,
    }
}
