//! Schema resolution. The result has the writer's layout, and gives the reader's JSON.

use std::collections::HashMap;
use std::mem::discriminant;

use super::decode::Reader;
use super::encode::Writer;
use crate::codecs::Misfit;
use crate::codecs::model::{Id, Logical, Member, Model, Node, Shape, Slot};
use crate::json::{MAX_DEPTH, write_string};

struct Resolver<'a> {
    writer: &'a Model,
    reader: &'a Model,
    /// Starts as the writer's, whose types still read the fields that the reader lacks.
    resolved: Model,
    pairs: HashMap<(Id, Id), Id>,
}

/// What cannot be resolved fails only the data that holds it, as the specification says.
pub(super) fn resolve(writer: &Model, reader: &Model) -> Model {
    let mut resolver = Resolver {
        writer,
        reader,
        resolved: writer.clone(),
        pairs: HashMap::new(),
    };
    resolver.resolved.root = resolver.pair(writer.root, reader.root, 0);
    resolver.resolved
}

impl<'a> Resolver<'a> {
    fn pair(&mut self, writer: Id, reader: Id, depth: usize) -> Id {
        if let Some(&known) = self.pairs.get(&(writer, reader)) {
            return known;
        }
        let id = self.resolved.add(refused("is nested too deep"));
        if depth < 2 * MAX_DEPTH {
            self.pairs.insert((writer, reader), id);
            self.resolved.nodes[id] = self.node(writer, reader, depth + 1);
        }
        id
    }

    fn node(&mut self, writer: Id, reader: Id, depth: usize) -> Node {
        let written = &self.writer.nodes[writer];
        if let Shape::Union(branches) = &written.shape {
            let branches = branches.iter().map(|&it| self.pair(it, reader, depth));
            return Node::new(Shape::Union(branches.collect()));
        }
        let Some(wanted) = self.branch(written, reader) else {
            return refused("has a type that the reader's schema does not take");
        };
        let shape = match (&written.shape, &wanted.shape) {
            (Shape::Array(from), Shape::Array(to)) => Shape::Array(self.pair(*from, *to, depth)),
            (Shape::Map(from), Shape::Map(to)) => Shape::Map(self.pair(*from, *to, depth)),
            (Shape::Enum(from), Shape::Enum(to)) => self.symbols(from, to, wanted.default.as_ref()),
            (Shape::Record(from), Shape::Record(to)) if wanted.logical == Logical::Plain => {
                self.record(from, to, depth)
            }
            (Shape::String | Shape::Bytes, to) => to.clone(),
            (from, _) => from.clone(),
        };
        // The writer knows the unit or the scale.
        let is_alike = discriminant(&written.logical) == discriminant(&wanted.logical);
        Node {
            logical: if is_alike {
                written.logical
            } else {
                wanted.logical
            },
            ..Node::new(shape)
        }
    }

    /// The reader's type for what was written: the same one, or else one that it can become.
    fn branch(&self, written: &Node, reader: Id) -> Option<&'a Node> {
        let model = self.reader;
        let branches = match &model.nodes[reader].shape {
            Shape::Union(branches) => &branches[..],
            _ => &[reader],
        };
        let mut usable =
            (branches.iter().map(|&it| &model.nodes[it])).filter(|it| can_become(written, it));
        let is_same = |wanted: &&Node| {
            let mut names = wanted.aliases.iter().chain([&wanted.name]);
            discriminant(&wanted.shape) == discriminant(&written.shape)
                && names.any(|name| name.rsplit('.').next() == written.name.rsplit('.').next())
        };
        // Among several named types, only its name says which one was meant.
        let may_differ = written.name.is_empty()
            || !matches!(
                model.nodes[model.without_null(reader)].shape,
                Shape::Union(_)
            );
        usable
            .clone()
            .find(is_same)
            .or_else(|| usable.next().filter(|_| may_differ))
    }

    /// An enum is written as a union of empty types would be.
    fn symbols(&mut self, from: &[String], to: &[String], default: Option<&String>) -> Shape {
        let branch = |symbol: &String| {
            let node = match to.iter().find(|it| *it == symbol).or(default) {
                Some(symbol) => {
                    let mut json = Vec::new();
                    write_string(symbol, &mut json);
                    Node::new(Shape::Constant(json))
                }
                None => refused(format!("is {symbol:?}, which the reader's enum lacks")),
            };
            self.resolved.add(node)
        };
        Shape::Union(from.iter().map(branch).collect())
    }

    fn record(&mut self, from: &[Member], to: &[Member], depth: usize) -> Shape {
        let (mut members, mut slots) = (from.to_vec(), Vec::new());
        for wanted in to {
            let mut names = [&wanted.name].into_iter().chain(&wanted.aliases);
            let index = match names.find_map(|name| from.iter().position(|it| it.name == *name)) {
                Some(index) => {
                    members[index].node = self.pair(from[index].node, wanted.node, depth);
                    index
                }
                None => {
                    let node = self.default(wanted).map_or_else(
                        |_| {
                            refused(
                                "was not written, and has no valid default in the reader's schema",
                            )
                        },
                        |json| Node::new(Shape::Constant(json)),
                    );
                    let node = self.resolved.add(node);
                    members.push(self.resolved.member(&wanted.name, node));
                    members.len() - 1
                }
            };
            let label = wanted.label.clone();
            slots.push(Slot { label, index });
        }
        Shape::Projection(members, slots)
    }

    fn default(&self, member: &Member) -> Result<Vec<u8>, Misfit> {
        let (mut datum, mut json) = (Vec::new(), Vec::new());
        let length = member.default.as_ref().map_or(0, String::len);
        Writer::new(self.reader, length, &mut datum).absent(member)?;
        Reader::new(self.reader, &datum, &mut json).value(member.node, 0)?;
        Ok(json)
    }
}

fn can_become(written: &Node, wanted: &Node) -> bool {
    let is_plain = |node: &Node| {
        matches!(
            node.logical,
            Logical::Plain | Logical::Int8 | Logical::Int16
        )
    };
    let means_the_same = discriminant(&written.logical) == discriminant(&wanted.logical);
    match (&written.shape, &wanted.shape) {
        _ if !means_the_same && !is_plain(written) && !is_plain(wanted) => false,
        (Shape::Fixed(from), Shape::Fixed(to)) => from == to,
        (Shape::Record(_), Shape::Record(_)) => means_the_same,
        (Shape::Int, Shape::Long)
        | (Shape::Int | Shape::Long, Shape::Float)
        | (Shape::Int | Shape::Long | Shape::Float, Shape::Double)
        | (Shape::String, Shape::Bytes)
        | (Shape::Bytes, Shape::String) => true,
        (from, to) => discriminant(from) == discriminant(to),
    }
}

fn refused(why: impl std::fmt::Display) -> Node {
    Node::new(Shape::Refused(Misfit::new(why)))
}
