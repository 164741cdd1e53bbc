//! An index of all the parts of a value, for plugins that walk the whole of it.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use super::{Visitor, scan};
use crate::Result;

/// Holds the index. Keep it from record to record, and parsing allocates nothing.
///
/// ```
/// let mut tree = penstock_sdk::json::Tree::default();
/// let order = tree.parse(br#"{"total": 12.30}"#)?;
/// assert_eq!(order.get("total").unwrap().text(), "12.30");
/// # Ok::<(), penstock_sdk::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Tree(Vec<Entry>);

#[derive(Debug, Default)]
struct Entry {
    name: Range<usize>,
    span: Range<usize>,
    /// How many entries it takes, with all that is inside it.
    size: usize,
    name_is_escaped: bool,
    is_escaped: bool,
}

/// A value in a [`Tree`].
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    text: &'a str,
    entries: &'a [Entry],
}

/// What a [`Part`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Tree {
    /// Checks the text as [`scan`] does, and gives its root.
    pub fn parse<'a>(&'a mut self, text: &'a [u8]) -> Result<Part<'a>> {
        self.0.clear();
        let root = self.add(Entry::default());
        scan(text, self, root)?;
        Ok(Part {
            text: simdutf8::basic::from_utf8(text).expect("the scan has checked it"),
            entries: &self.0,
        })
    }

    #[inline(always)]
    fn add(&mut self, entry: Entry) -> usize {
        self.0.push(entry);
        self.0.len() - 1
    }
}

impl Visitor for Tree {
    type Scope = usize;

    #[inline(always)]
    fn member(&mut self, _: usize, name: Range<usize>, name_is_escaped: bool) -> usize {
        self.add(Entry {
            name,
            name_is_escaped,
            ..Entry::default()
        })
    }

    #[inline(always)]
    fn element(&mut self, _: usize, _: usize) -> usize {
        self.add(Entry::default())
    }

    #[inline(always)]
    fn value(&mut self, index: usize, span: Range<usize>, is_escaped: bool) {
        let size = self.0.len() - index;
        let entry = &mut self.0[index];
        (entry.span, entry.size, entry.is_escaped) = (span, size, is_escaped);
    }
}

impl<'a> Part<'a> {
    /// As it was written.
    #[inline]
    pub fn text(self) -> &'a str {
        &self.text[self.entries[0].span.clone()]
    }

    /// What it is.
    #[inline]
    pub fn kind(self) -> Kind {
        match self.text.as_bytes()[self.entries[0].span.start] {
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Boolean,
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    /// The content of a string. `None` for any other part, and for half of a surrogate pair.
    #[inline]
    pub fn string(self) -> Option<Cow<'a, str>> {
        unquote(self.text(), self.entries[0].is_escaped)
    }

    /// The name of a member, likewise.
    #[inline]
    pub fn name(self) -> Option<Cow<'a, str>> {
        unquote(self.quoted_name(), self.entries[0].name_is_escaped)
    }

    /// The name of a member as it was written. It is empty for any other part.
    #[inline]
    pub fn quoted_name(self) -> &'a str {
        &self.text[self.entries[0].name.clone()]
    }

    /// The elements of an array, or the members of an object.
    #[inline]
    pub fn children(self) -> impl Iterator<Item = Self> + Clone {
        let mut rest = &self.entries[1..];
        iter::from_fn(move || {
            let entries;
            (entries, rest) = rest.split_at(rest.first()?.size);
            Some(Self { entries, ..self })
        })
    }

    /// The first member of this name.
    pub fn get(self, name: &str) -> Option<Self> {
        (self.children()).find(|member| member.name().is_some_and(|it| it == name))
    }

    /// The part at a JSON Pointer such as `/data/0/id`, in which `-` is an array's last element.
    pub fn at(self, pointer: &str) -> Option<Self> {
        (pointer.split('/').skip(1)).try_fold(self, |part, step| match (part.kind(), step) {
            (Kind::Array, "-") => part.children().last(),
            (Kind::Array, _) => part.children().nth(step.parse().ok()?),
            _ => part.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// The content of the member of this name, if that is a string.
    pub fn string_at(self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.string()
    }

    /// Appends it, with no white space between its tokens.
    pub fn write(self, out: &mut Vec<u8>) {
        let (open, close) = match self.kind() {
            Kind::Array => (b'[', b']'),
            Kind::Object => (b'{', b'}'),
            _ => return out.extend_from_slice(self.text().as_bytes()),
        };
        out.push(open);
        for (index, child) in self.children().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if open == b'{' {
                out.extend_from_slice(child.quoted_name().as_bytes());
                out.push(b':');
            }
            child.write(out);
        }
        out.push(close);
    }
}

#[inline]
fn unquote(quoted: &str, is_escaped: bool) -> Option<Cow<'_, str>> {
    match is_escaped {
        true => serde_json::from_str(quoted).ok().map(Cow::Owned),
        false => Some(quoted.strip_prefix('"')?.strip_suffix('"')?.into()),
    }
}

/// Appends a string, in quotes and with the escapes that it needs.
#[inline]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    if super::runs::unescaped(text.as_bytes(), 0) < text.len() {
        return serde_json::to_writer(out, text).expect("memory takes any write");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}
