//! Puts rows together from their columns, by definition and repetition levels.
//!
//! The crate's own rows allocate for every field, and panic on types that they do not know.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::Result;
use parquet::schema::types::Type as Group;

use super::column::Column;
use super::form::Form;
use super::pages::damaged;
use crate::codecs::Misfit;
use crate::json::{MAX_DEPTH, write_string};
use crate::schema::{Field, Type};

/// A value in the file's schema.
pub struct Node {
    /// Below this definition level it is null.
    defined: i16,
    /// The columns that it is made of.
    columns: Range<usize>,
    shape: Shape,
}

enum Shape {
    Leaf,
    Struct(Vec<Member>),
    /// With the repetition level of each item after the first.
    List(i16, Box<Node>),
    Map(i16, Box<[Node; 2]>),
}

struct Member {
    name: String,
    /// `"name":`
    label: Vec<u8>,
    node: Node,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Levels {
    fn below(self, repetition: Repetition) -> Levels {
        Levels {
            definition: self.definition + i16::from(repetition != Repetition::REQUIRED),
            repetition: self.repetition + i16::from(repetition == Repetition::REPEATED),
            depth: self.depth + 1,
        }
    }
}

fn repetition(field: &Group) -> Repetition {
    let info = field.get_basic_info();
    match info.has_repetition() {
        true => info.repetition(),
        false => Repetition::REQUIRED,
    }
}

fn fields(group: &Group) -> &[parquet::schema::types::TypePtr] {
    if group.is_group() {
        group.get_fields()
    } else {
        &[]
    }
}

impl Node {
    /// The row and its type. The form of each column is added to `forms`.
    pub fn root(schema: &Group, forms: &mut Vec<Form>) -> Result<(Node, Type)> {
        Node::value(schema, Levels::default(), forms)
    }

    /// A field of a group that has these levels.
    fn field(field: &Group, above: Levels, forms: &mut Vec<Form>) -> Result<(Node, Type)> {
        let levels = above.below(repetition(field));
        let value = Node::value(field, levels, forms)?;
        Ok(match repetition(field) {
            Repetition::REPEATED => Node::list(value, above),
            _ => value,
        })
    }

    fn list((item, kind): (Node, Type), levels: Levels) -> (Node, Type) {
        let node = Node {
            defined: levels.definition,
            columns: item.columns.clone(),
            shape: Shape::List(levels.repetition + 1, Box::new(item)),
        };
        (node, Type::List(Box::new(kind)))
    }

    /// One occurrence of a field, which has these levels.
    fn value(field: &Group, levels: Levels, forms: &mut Vec<Form>) -> Result<(Node, Type)> {
        use ConvertedType::{LIST, MAP, MAP_KEY_VALUE};

        if levels.depth > MAX_DEPTH {
            return Err(damaged("its schema is nested too deeply"));
        }
        let (first, inner) = (forms.len(), levels.below(Repetition::REPEATED));
        let entry = match fields(field) {
            [entry] if repetition(entry) == Repetition::REPEATED => Some((entry, fields(entry))),
            _ => None,
        };
        let (shape, kind) = match (field.get_basic_info().converted_type(), entry) {
            _ if field.is_primitive() => {
                let (form, kind) = Form::of(field);
                forms.push(form);
                (Shape::Leaf, kind)
            }
            (MAP | MAP_KEY_VALUE, Some((_, [key, value]))) => {
                let (key, _) = Node::field(key, inner, forms)?;
                let (value, kind) = Node::field(value, inner, forms)?;
                let shape = Shape::Map(inner.repetition, Box::new([key, value]));
                (shape, Type::Map(Box::new(kind)))
            }
            (LIST | MAP, Some((entry, inside))) => {
                // Older writers have no group around the item, and mark that by these names.
                let is_item = entry.name() == "array" || entry.name().ends_with("_tuple");
                let item = match inside {
                    [item] if !is_item && repetition(item) != Repetition::REPEATED => {
                        Node::field(item, inner, forms)?
                    }
                    _ => Node::value(entry, inner, forms)?,
                };
                return Ok(Node::list(item, levels));
            }
            _ => Node::members(field, levels, forms)?,
        };
        let node = Node {
            defined: levels.definition,
            columns: first..forms.len(),
            shape,
        };
        Ok((node, kind))
    }

    fn members(group: &Group, levels: Levels, forms: &mut Vec<Form>) -> Result<(Shape, Type)> {
        let (mut members, mut kinds) = (Vec::new(), Vec::new());
        for field in fields(group) {
            let (node, kind) = Node::field(field, levels, forms)?;
            let (name, mut label) = (field.name().to_owned(), Vec::new());
            write_string(&name, &mut label);
            label.push(b':');
            kinds.push(Field {
                required: repetition(field) != Repetition::OPTIONAL,
                ..Field::new(&name, kind)
            });
            members.push(Member { name, label, node });
        }
        Ok((Shape::Struct(members), Type::Struct(kinds)))
    }

    /// Appends the next value. The outer error is damage, and the inner one fails the row, which is
    /// written to its end all the same.
    pub fn write(&self, columns: &mut [Column], out: &mut Vec<u8>) -> Result<Result<(), Misfit>> {
        let first = self.columns.start;
        let own = &mut columns[self.columns.clone()];
        let definition = own.first().map_or(self.defined, Column::definition);
        let mut absent = |text: &[u8]| {
            own.iter_mut().for_each(Column::skip);
            out.extend_from_slice(text);
            Ok(Ok(()))
        };
        let mut outcome = Ok(());
        let close = match &self.shape {
            _ if definition < self.defined => return absent(b"null"),
            Shape::List(..) if definition == self.defined => return absent(b"[]"),
            Shape::Map(..) if definition == self.defined => return absent(b"{}"),
            Shape::Leaf => return columns[first].write(out),
            Shape::Struct(members) => {
                out.push(b'{');
                for Member { name, label, node } in members {
                    out.extend_from_slice(label);
                    outcome = outcome.and(node.write(columns, out)?.map_err(|it| it.within(name)));
                    out.push(b',');
                }
                b'}'
            }
            Shape::List(level, item) => {
                out.push(b'[');
                for index in 0.. {
                    outcome = outcome.and(item.write(columns, out)?.map_err(|it| it.at(index)));
                    out.push(b',');
                    if columns[first].repetition() < *level {
                        break;
                    }
                }
                b']'
            }
            Shape::Map(level, entry) => {
                out.push(b'{');
                loop {
                    let start = out.len();
                    outcome = outcome.and(entry[0].write(columns, out)?);
                    // JSON has only strings for names.
                    if out[start] != b'"' {
                        let key = out.split_off(start);
                        write_string(&String::from_utf8_lossy(&key), out);
                    }
                    out.push(b':');
                    outcome = outcome.and(entry[1].write(columns, out)?);
                    out.push(b',');
                    if columns[first].repetition() < *level {
                        break;
                    }
                }
                b'}'
            }
        };
        out.pop_if(|last| *last == b',');
        out.push(close);
        Ok(outcome)
    }
}
