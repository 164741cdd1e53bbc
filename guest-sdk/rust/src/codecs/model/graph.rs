//! Types, and how they refer to each other.

use super::logical::Logical;
use crate::codecs::Misfit;

/// A place in [`Model::nodes`]. Types refer to each other by it, since one may contain itself.
pub(in crate::codecs) type Id = usize;

#[derive(Clone, Debug, Default)]
pub(in crate::codecs) struct Model {
    pub nodes: Vec<Node>,
    pub root: Id,
}

#[derive(Clone, Debug)]
pub(in crate::codecs) struct Node {
    pub shape: Shape,
    pub logical: Logical,
    /// In full. Empty if the type has none.
    pub name: String,
    pub aliases: Vec<String>,
    /// An enum's symbol for those that it lacks.
    pub default: Option<String>,
    pub column: Option<Column>,
}

#[derive(Clone, Debug)]
pub(in crate::codecs) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Vec<Member>),
    /// This and the rest come of resolving to a reader's schema: a record that is rearranged.
    Projection(Vec<Member>, Vec<Slot>),
    /// JSON that takes no bytes.
    Constant(Vec<u8>),
    Refused(Misfit),
}

/// A field of the reader's, and which member fills it.
#[derive(Clone, Debug)]
pub(in crate::codecs) struct Slot {
    pub label: Vec<u8>,
    pub index: usize,
}

#[derive(Clone, Debug)]
pub(in crate::codecs) struct Member {
    pub name: String,
    /// The name as JSON, with its colon.
    pub label: Vec<u8>,
    pub aliases: Vec<String>,
    pub node: Id,
    /// JSON, in the form of the schema's own format.
    pub default: Option<String>,
    /// What Debezium's placeholder reads as in this type, if not as itself.
    pub placeholder: Option<Vec<u8>>,
}

/// A column's type in its database, which Debezium adds for `column.propagate.source.type`.
#[derive(Clone, Debug)]
pub(in crate::codecs) struct Column {
    /// In lower case.
    pub name: String,
    pub length: Option<u32>,
    pub scale: Option<u32>,
}

impl Shape {
    /// What its plain values are, for a message.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "true or false",
            Self::Int => "a whole number of 32 bits",
            Self::Long => "a whole number of 64 bits",
            Self::Float | Self::Double => "a number",
            Self::Bytes | Self::Fixed(_) => "a string in base64",
            Self::String | Self::Enum(_) => "a string",
            Self::Array(_) => "an array",
            Self::Map(_) | Self::Record(_) | Self::Projection(..) => "an object",
            Self::Union(_) | Self::Constant(_) | Self::Refused(_) => "of another type",
        }
    }
}

impl Node {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            logical: Logical::Plain,
            name: String::new(),
            aliases: Vec::new(),
            default: None,
            column: None,
        }
    }
}

impl Model {
    pub fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn nullable(&mut self, id: Id) -> Id {
        let null = self.add(Node::new(Shape::Null));
        self.add(Node::new(Shape::Union(vec![null, id])))
    }

    /// The one branch of a union that is not null, or else the type itself.
    pub fn without_null(&self, id: Id) -> Id {
        match &self.nodes[id].shape {
            Shape::Union(branches) => match branches[..] {
                [only] => only,
                [null, other] | [other, null] if self.takes_null(null) => other,
                _ => id,
            },
            _ => id,
        }
    }

    pub fn takes_null(&self, id: Id) -> bool {
        match &self.nodes[id].shape {
            Shape::Union(branches) => branches.iter().any(|&branch| self.takes_null(branch)),
            shape => matches!(shape, Shape::Null),
        }
    }
}
