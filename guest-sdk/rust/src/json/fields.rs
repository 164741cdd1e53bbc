//! The fields that a plugin's settings name, as a tree that the scanner walks beside a value.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::{Visitor, scan};
use crate::same::same;
use crate::{Error, Result, code};

/// For each node of the [`Fields`], where its value is.
type Found = Vec<Option<Range<usize>>>;

/// The node of the whole value.
const ROOT: usize = 0;

/// Finds a few fields in each value, and checks its syntax on the way.
pub struct Fields {
    nodes: Vec<Steps>,
    found: Found,
}

/// The steps that lead out of a node.
#[derive(Default)]
struct Steps {
    list: Vec<Step>,
    /// Has the [`bit`] of each name, which turns most other names away without a search.
    names: u64,
}

struct Step {
    name: String,
    /// The name as an index into an array, if it can be one.
    index: Option<usize>,
    node: usize,
}

/// One of [`Fields`].
#[derive(Clone)]
pub struct Field {
    /// As the user wrote it.
    name: String,
    /// What to say if it is missing, which would be slow to word for each record of a flood.
    missing: OnceLock<String>,
    node: usize,
}

impl Default for Fields {
    fn default() -> Self {
        Self {
            nodes: vec![Steps::default()],
            found: vec![None],
        }
    }
}

impl Fields {
    /// Checks the syntax of `text`, and notes where the fields are.
    #[inline(always)]
    pub fn find(&mut self, text: &[u8]) -> Result<()> {
        self.found.fill(None);
        let (nodes, found) = (&self.nodes[..], &mut self.found);
        scan(
            text,
            &mut Finder { text, nodes, found },
            Some((ROOT, &nodes[ROOT])),
        )
    }

    /// Where a field is in the text that was last given to `find`.
    #[inline(always)]
    pub fn span(&self, field: &Field) -> Option<Range<usize>> {
        self.found[field.node].clone()
    }

    /// The same for a field that has to be there.
    #[inline(always)]
    pub fn require(&self, field: &Field, text: &[u8]) -> Result<Range<usize>> {
        self.span(field).ok_or_else(|| missing(field, text))
    }

    /// A field as a key: a string gives its text and `null` none. Anything else is taken as it is written.
    pub fn key<'a>(&self, field: &Field, text: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>> {
        Ok(match &text[self.require(field, text)?] {
            b"null" => None,
            [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Some(text.into()),
            json @ [b'"', ..] => {
                let text: String = serde_json::from_slice(json).map_err(|_| {
                    invalid(
                        format!("the key field {:?} holds half a surrogate pair", field.name),
                        &field.name,
                    )
                })?;
                Some(text.into_bytes().into())
            }
            json => Some(json.into()),
        })
    }

    /// Adds a top-level name, or a JSON Pointer if it starts with `/`.
    pub fn add(&mut self, name: &str) -> Result<Field> {
        let node = match name.strip_prefix('/') {
            None => self.step(ROOT, name.to_owned(), None),
            Some(pointer)
                if pointer
                    .split('~')
                    .skip(1)
                    .all(|rest| rest.starts_with(['0', '1'])) =>
            {
                pointer.split('/').fold(ROOT, |node, part| {
                    let index = part
                        .parse()
                        .ok()
                        .filter(|index: &usize| index.to_string() == part);
                    self.step(node, part.replace("~1", "/").replace("~0", "~"), index)
                })
            }
            Some(_) => {
                return Err(Error::invalid_config(format!(
                    "{name:?} is not a JSON Pointer: write `~` as `~0`, and `/` in a name as `~1`"
                )));
            }
        };
        Ok(Field {
            name: name.to_owned(),
            missing: OnceLock::new(),
            node,
        })
    }

    fn step(&mut self, from: usize, name: String, index: Option<usize>) -> usize {
        if let Some(step) = self.nodes[from]
            .list
            .iter_mut()
            .find(|step| step.name == name)
        {
            step.index = step.index.or(index);
            return step.node;
        }
        let node = self.nodes.len();
        self.nodes.push(Steps::default());
        self.found.push(None);
        self.nodes[from].names |= bit(name.as_bytes());
        self.nodes[from].list.push(Step { name, index, node });
        node
    }
}

struct Finder<'a> {
    text: &'a [u8],
    nodes: &'a [Steps],
    found: &'a mut Found,
}

impl<'a> Finder<'a> {
    #[inline(always)]
    fn enter(&mut self, step: &Step) -> (usize, &'a Steps) {
        let steps = &self.nodes[step.node];
        if !steps.list.is_empty() {
            self.forget(steps);
        }
        (step.node, steps)
    }

    /// When a name repeats, the last one counts, and what was found under the others does not.
    fn forget(&mut self, steps: &Steps) {
        for step in &steps.list {
            self.found[step.node] = None;
            self.forget(&self.nodes[step.node]);
        }
    }
}

impl<'a> Visitor for Finder<'a> {
    /// The value's node and the steps from there, if a field is at it or within it.
    type Scope = Option<(usize, &'a Steps)>;

    #[inline(always)]
    fn member(&mut self, object: Self::Scope, name: Range<usize>, escaped: bool) -> Self::Scope {
        let (_, steps) = object?;
        let step = match escaped {
            false => steps.named(&self.text[name.start + 1..name.end - 1]),
            true => find_escaped(steps, &self.text[name]),
        };
        Some(self.enter(step?))
    }

    #[inline(always)]
    fn element(&mut self, array: Self::Scope, index: usize) -> Self::Scope {
        Some(self.enter(array?.1.at(index)?))
    }

    #[inline(always)]
    fn value(&mut self, scope: Self::Scope, span: Range<usize>, _: bool) {
        if let Some((node, _)) = scope {
            self.found[node] = Some(span);
        }
    }
}

#[cold]
fn missing(field: &Field, text: &[u8]) -> Error {
    let name = &field.name;
    let message = (field.missing).get_or_init(|| format!("the required field {name:?} is missing"));
    let hint = if name.starts_with('/') {
        String::new()
    } else if !text.trim_ascii_start().starts_with(b"{") {
        ": the value is not an object".to_owned()
    } else if name.contains('.') {
        format!(
            "; for a nested field, write {:?}",
            format!("/{}", name.replace('.', "/"))
        )
    } else {
        String::new()
    };
    invalid([message.as_str(), &hint].concat(), name)
}

fn invalid(message: String, field: &str) -> Error {
    Error::bad_record(code::INVALID_RECORD, message).with_detail("field", field)
}

#[cold]
fn find_escaped<'a>(steps: &'a Steps, quoted: &[u8]) -> Option<&'a Step> {
    steps.named(serde_json::from_slice::<String>(quoted).ok()?.as_bytes())
}

impl Steps {
    #[inline(always)]
    fn named(&self, name: &[u8]) -> Option<&Step> {
        if self.names & bit(name) == 0 {
            return None;
        }
        self.list
            .iter()
            .find(|step| same(step.name.as_bytes(), name))
    }

    #[inline(always)]
    fn at(&self, index: usize) -> Option<&Step> {
        self.list.iter().find(|step| step.index == Some(index))
    }
}

#[inline(always)]
fn bit(name: &[u8]) -> u64 {
    let first = name.first().copied().unwrap_or(0);
    1 << ((usize::from(first) + 7 * name.len()) % 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_differs_anywhere_is_another() {
        for length in 0..20 {
            let (name, mut fields) = ("a".repeat(length), Fields::default());
            fields.add(&name).unwrap();
            let steps = &fields.nodes[ROOT];
            assert!(steps.named(name.as_bytes()).is_some());
            assert!(steps.named(&vec![b'a'; length + 64]).is_none());
            for index in 0..length {
                let mut other = name.clone().into_bytes();
                other[index] = b'!';
                assert!(steps.named(&other).is_none(), "{length} {index}");
            }
        }
    }
}
