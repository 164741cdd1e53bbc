//! JSON text, with an index of where each name and value is.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::{fmt, iter};

use penstock_sdk::json::{self, Visitor};
use serde::Deserializer as _;

#[derive(Default)]
pub struct Document {
    text: String,
    index: Index,
    /// The strings that have escapes, by token. Most programs never look into one.
    unescaped: OnceCell<Vec<(u32, String)>>,
    /// Whether it is the record's value, in which an error can name a path.
    is_record: bool,
}

/// Tokens are in the order of the text, so each member's value follows its name.
#[derive(Default)]
struct Index {
    tokens: Vec<Token>,
    /// For each token, its `hash` if it is a name. A member is found by searching these,
    /// many at a time.
    name_hashes: Vec<u8>,
    has_escaped_names: bool,
    has_spaces: bool,
}

#[derive(Clone, Copy, Default)]
struct Token {
    start: u32,
    end: u32,
    /// The first token that is not within this one.
    next: u32,
    /// For a name, the first name of its object. Otherwise 0.
    first_sibling: u32,
    escaped: bool,
}

/// A name or value in a document.
#[derive(Clone)]
pub struct Node {
    document: Rc<Document>,
    token: u32,
}

impl Document {
    pub fn parse(text: &[u8]) -> penstock_sdk::Result<Node> {
        Self::read(&mut Rc::default(), text, false)
    }

    /// Parses a record's value into the buffers of the one before.
    pub fn parse_record(buffers: &mut Rc<Self>, text: &[u8]) -> penstock_sdk::Result<Node> {
        if Rc::get_mut(buffers).is_none() {
            *buffers = Rc::default();
        }
        Self::read(buffers, text, true)
    }

    fn read(shared: &mut Rc<Self>, text: &[u8], is_record: bool) -> penstock_sdk::Result<Node> {
        let document = Rc::get_mut(shared).expect("no node refers to it");
        document.index.tokens.clear();
        document.index.name_hashes.clear();
        (document.index.has_escaped_names, document.index.has_spaces) = (false, false);
        let root = document.index.begin();
        let index = &mut document.index;
        json::scan(text, &mut Indexer { text, index }, root)?;
        let text = simdutf8::basic::from_utf8(text).expect("the scanner has checked that");
        text.clone_into(&mut document.text);
        document.unescaped.take();
        document.is_record = is_record;
        let (document, token) = (shared.clone(), 0);
        Ok(Node { document, token })
    }

    #[inline(always)]
    fn token(&self, token: u32) -> Token {
        self.index.tokens[token as usize]
    }

    #[inline(always)]
    fn json(&self, token: u32) -> &str {
        let Token { start, end, .. } = self.token(token);
        &self.text[start as usize..end as usize]
    }

    #[inline(always)]
    fn string(&self, token: u32) -> &str {
        match self.token(token) {
            Token { escaped: true, .. } => self.unescaped(token),
            Token { start, end, .. } => &self.text[start as usize + 1..end as usize - 1],
        }
    }

    #[cold]
    fn unescaped(&self, token: u32) -> &str {
        let all = self.unescaped.get_or_init(|| {
            let tokens = (0..).zip(&self.index.tokens).filter(|(_, it)| it.escaped);
            tokens
                .map(|(at, _)| (at, unescape(self.json(at))))
                .collect()
        });
        &all[all.partition_point(|(at, _)| *at < token)].1
    }

    /// If the name repeats, the last one counts.
    fn member(&self, object: u32, name: &str) -> Option<u32> {
        let (first, end) = (object + 1, self.token(object).next);
        if self.index.has_escaped_names {
            let names = self
                .children(object)
                .filter(|at| self.token(*at).first_sibling == first);
            return names
                .filter(|at| self.string(*at) == name)
                .last()
                .map(|at| at + 1);
        }
        let (name, wanted) = (name.as_bytes(), hash(name.as_bytes()));
        let mut hashes = &self.index.name_hashes[..end as usize];
        while let Some(at) = memchr::memrchr(wanted, &hashes[first as usize..]) {
            let at = first + at as u32;
            let token = self.token(at);
            let text = &self.text.as_bytes()[token.start as usize + 1..];
            if token.first_sibling == first
                && token.end - token.start == name.len() as u32 + 2
                && text.starts_with(name)
            {
                return Some(at + 1);
            }
            hashes = &hashes[..at as usize];
        }
        None
    }

    /// An array's elements, or an object's names and values in turn.
    #[inline(always)]
    fn children(&self, parent: u32) -> impl Iterator<Item = u32> {
        let end = self.token(parent).next;
        let within = move |token: u32| (token < end).then_some(token);
        iter::successors(within(parent + 1), move |&at| within(self.token(at).next))
    }

    fn write_compactly(&self, token: u32, out: &mut Vec<u8>) {
        let json = self.json(token).as_bytes();
        let [open @ (b'[' | b'{'), .., close] = *json else {
            return out.extend_from_slice(json);
        };
        out.push(open);
        for (count, child) in self.children(token).enumerate() {
            let is_value = open == b'{' && count % 2 == 1;
            out.extend((count > 0).then_some(if is_value { b':' } else { b',' }));
            self.write_compactly(child, out);
        }
        out.push(close);
    }
}

impl Node {
    /// Tells its type.
    #[inline(always)]
    pub fn first_byte(&self) -> u8 {
        self.document.text.as_bytes()[self.document.token(self.token).start as usize]
    }

    #[inline(always)]
    pub fn json(&self) -> &str {
        self.document.json(self.token)
    }

    /// For a string.
    #[inline(always)]
    pub fn string(&self) -> &str {
        self.document.string(self.token)
    }

    /// Whether it is the whole of the record's value.
    pub fn is_record(&self) -> bool {
        self.token == 0 && self.document.is_record
    }

    /// `None` if it has no such member, or is no object.
    pub fn member(&self, name: &str) -> Option<Self> {
        self.descend([name])
    }

    /// The member of a member, and so on.
    #[inline(always)]
    pub fn descend<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Option<Self> {
        let step = |object, name| self.document.member(object, name);
        Some(self.at(names.into_iter().try_fold(self.token, step)?))
    }

    /// An array's elements, or an object's names and values in turn.
    pub fn children(&self) -> impl Iterator<Item = Self> {
        (self.document.children(self.token)).map(|token| self.at(token))
    }

    pub fn count_children(&self) -> usize {
        self.document.children(self.token).count()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self.document.index.has_spaces {
            false => out.extend_from_slice(self.json().as_bytes()),
            true => self.document.write_compactly(self.token, out),
        }
    }

    /// Where it is in the record, as `.items[2].price`. The whole record's path is empty.
    pub fn path(&self) -> Option<String> {
        let document = &*self.document;
        let (mut path, mut parent) = (String::new(), 0);
        while parent != self.token {
            let mut children = document.children(parent).enumerate();
            let (index, child) = children.find(|(_, at)| self.token < document.token(*at).next)?;
            path += &match document.json(parent).starts_with('[') {
                true => format!("[{index}]"),
                false => path_step(document.string(child - index as u32 % 2)),
            };
            parent = child;
        }
        document.is_record.then_some(path)
    }

    #[inline(always)]
    fn at(&self, token: u32) -> Self {
        let document = self.document.clone();
        Self { document, token }
    }
}

/// How a program would name a member.
pub fn path_step(name: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '_';
    match name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_plain) {
        true => format!(".{name}"),
        false => format!(".{name:?}"),
    }
}

impl Index {
    #[inline(always)]
    fn begin(&mut self) -> u32 {
        self.tokens.push(Token::default());
        self.name_hashes.push(0);
        self.tokens.len() as u32 - 1
    }
}

struct Indexer<'a> {
    text: &'a [u8],
    index: &'a mut Index,
}

impl Visitor for Indexer<'_> {
    type Scope = u32;

    #[inline(always)]
    fn member(&mut self, object: u32, name: Range<usize>, escaped: bool) -> u32 {
        let hash = hash(&self.text[name.start + 1..name.end - 1]);
        let (start, end) = (name.start as u32, name.end as u32);
        let next = self.index.tokens.len() as u32 + 1;
        let name = Token {
            start,
            end,
            next,
            first_sibling: object + 1,
            escaped,
        };
        self.index.tokens.extend([name, Token::default()]);
        self.index.name_hashes.extend([hash, 0]);
        self.index.has_escaped_names |= escaped;
        next
    }

    #[inline(always)]
    fn element(&mut self, _: u32, _: usize) -> u32 {
        self.index.begin()
    }

    #[inline(always)]
    fn value(&mut self, token: u32, span: Range<usize>, escaped: bool) {
        let (start, end) = (span.start as u32, span.end as u32);
        let next = self.index.tokens.len() as u32;
        let token = &mut self.index.tokens[token as usize];
        (token.start, token.end, token.next, token.escaped) = (start, end, next, escaped);
    }

    fn space(&mut self) {
        self.index.has_spaces = true;
    }
}

/// Cheap, and enough to tell most names in one object apart.
#[inline(always)]
pub fn hash(name: &[u8]) -> u8 {
    let byte = |byte: Option<&u8>| usize::from(byte.copied().unwrap_or(0));
    (byte(name.first()) * 5 + byte(name.last()) * 17 + name.len() * 29) as u8
}

/// As bytes, which lets half a surrogate pair through to be replaced.
fn unescape(quoted: &str) -> String {
    struct Lossy;

    impl serde::de::Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(Cow::into_owned(String::from_utf8_lossy(bytes)))
        }
    }

    let text = serde_json::Deserializer::from_str(quoted).deserialize_bytes(Lossy);
    text.expect("the scanner has checked it")
}
