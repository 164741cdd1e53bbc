//! A TOML text that a person wrote: its values, and errors that point into it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use penstock_core::text::{printable, suggest};
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::redact::redact;
use super::variables::{self, Env, Scalar};

/// How much of a line an error shows on each side of the place.
const CONTEXT_CHARACTERS: usize = 100;

/// Bad usage or settings, said in full and safe for a terminal. It may have several lines.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(String);

impl ConfigError {
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref()))
    }

    /// Without the quoted line of the file.
    pub fn summary(&self) -> &str {
        self.0.lines().next().unwrap_or_default()
    }
}

pub(super) type Result<T, E = ConfigError> = std::result::Result<T, E>;

pub(super) type Node<'a> = Spanned<DeValue<'a>>;

/// Where each value was written, by its path, as in `["config", "path"]`.
pub(super) type Offsets = BTreeMap<Vec<String>, usize>;

/// What reading a value finds besides it.
#[derive(Default)]
pub(super) struct Notes {
    pub offsets: Offsets,
    pub scalars: Vec<Scalar>,
}

pub(super) struct Document {
    path: PathBuf,
    text: String,
    pub env: Env,
}

/// The setting `key`, given elsewhere and read as in a file. An error calls that place `name`.
pub(crate) fn read_setting(
    name: &str,
    key: &str,
    value: &toml::Value,
) -> Result<(Value, Vec<Scalar>)> {
    let (document, mut notes) = (
        Document::new(name.into(), value.to_string()),
        Notes::default(),
    );
    let node = DeValue::parse(&document.text);
    let node = node.map_err(|error| document.error_at(0, error.message()))?;
    let value = document.json(&node, &[key.to_owned()], &mut notes)?;
    Ok((value, notes.scalars))
}

impl Document {
    pub fn new(path: PathBuf, text: String) -> Self {
        let env = |name: &str| std::env::var(name).ok();
        Self { path, text, env }
    }

    pub fn root(&self) -> Result<Node<'_>> {
        let root = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let why = format!("this is not valid TOML: {}", error.message());
            self.error_at(offset, why)
        })?;
        Ok(Spanned::new(root.span(), DeValue::Table(root.into_inner())))
    }

    /// The values of a table that may have only these keys. A missing table has none.
    pub fn keys<'n, 't, const N: usize>(
        &self,
        node: Option<&'n Node<'t>>,
        name: &str,
        known: [&str; N],
    ) -> Result<[Option<&'n Node<'t>>; N]> {
        let mut values = [None; N];
        let Some(node) = node else { return Ok(values) };
        let Some(table) = node.get_ref().as_table() else {
            let known = known.join(", ");
            let why = format!("{name} must be a table, with keys from: {known}");
            return Err(self.error(node, why));
        };
        for (key, value) in table {
            let Some(index) = known.iter().position(|known| known == key.get_ref()) else {
                let advice = suggest(key.get_ref(), known);
                let why = format!("unknown key `{}` in {name}; {advice}", key.get_ref());
                return Err(self.error(key, why));
            };
            values[index] = Some(value);
        }
        Ok(values)
    }

    /// A missing list is empty.
    pub fn list<T>(
        &self,
        node: Option<&Node>,
        item: impl Fn(&Node) -> Result<T>,
    ) -> Result<Vec<T>> {
        const NO_LIST: &str = "this must be a list; put it in brackets, as in [\"...\"]";
        match node.map(|node| (node, node.get_ref())) {
            Some((_, DeValue::Array(items))) => items.iter().map(item).collect(),
            Some((node, _)) => Err(self.error(node, NO_LIST)),
            None => Ok(Vec::new()),
        }
    }

    pub fn value_or<T: DeserializeOwned>(&self, node: Option<&Node>, default: T) -> Result<T> {
        node.map_or(Ok(default), |node| self.value(node))
    }

    pub fn value<T: DeserializeOwned>(&self, node: &Node) -> Result<T> {
        let mut notes = Notes::default();
        let json = self.json(node, &[], &mut notes)?;
        serde_json::from_value(json).or_else(|error| {
            let scalar = notes.scalars.pop().filter(|scalar| scalar.path.is_empty());
            let typed = scalar.and_then(|scalar| serde_json::from_value(scalar.value).ok());
            typed.ok_or_else(|| self.error(node, error.to_string()))
        })
    }

    /// The value at `path`, with variables put in as text.
    pub fn json(&self, node: &Node, path: &[String], notes: &mut Notes) -> Result<Value> {
        let mut child = |key: String, offset: usize, node: &Node| {
            let path = [path, std::slice::from_ref(&key)].concat();
            let value = self.json(node, &path, notes)?;
            notes.offsets.insert(path, offset);
            Ok::<_, ConfigError>((key, value))
        };
        let number = |number: Option<serde_json::Number>| {
            let out_of_range = || self.error(node, "this number is out of range");
            number.map(Value::Number).ok_or_else(out_of_range)
        };
        match node.get_ref() {
            DeValue::String(text) => {
                let expanded = variables::expand(text, path, self.env);
                let (text, scalar) = expanded.map_err(|why| self.error(node, why))?;
                notes.scalars.extend(scalar);
                Ok(text.into())
            }
            DeValue::Integer(integer) => {
                let integer = i64::from_str_radix(integer.as_str(), integer.radix());
                number(integer.ok().map(Into::into))
            }
            DeValue::Float(float) => {
                number((float.as_str().parse().ok()).and_then(serde_json::Number::from_f64))
            }
            DeValue::Boolean(boolean) => Ok((*boolean).into()),
            DeValue::Datetime(time) => Ok(time.to_string().into()),
            DeValue::Array(items) => (items.iter().enumerate())
                .map(|(index, item)| Ok(child(index.to_string(), item.span().start, item)?.1))
                .collect(),
            DeValue::Table(table) => (table.iter())
                .map(|(key, value)| child(key.get_ref().to_string(), key.span().start, value))
                .collect(),
        }
    }

    pub fn error<T>(&self, place: &Spanned<T>, message: impl AsRef<str>) -> ConfigError {
        self.error_at(place.span().start, message)
    }

    /// An error that shows the line at the byte `offset`, without anything that may be a secret.
    pub fn error_at(&self, offset: usize, message: impl AsRef<str>) -> ConfigError {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let number = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&it| it != '\n').count() + 1;
        let redacted = redact(&self.text);
        let line = redacted.split('\n').nth(number - 1).unwrap_or_default();
        let line: Vec<_> = line.chars().collect();
        let (before, after) = line.split_at(column - 1);
        let shown = |text: &[char]| printable(&String::from_iter(text).replace('\t', " "));
        let left = shown(&before[before.len().saturating_sub(CONTEXT_CHARACTERS)..]);
        let right = shown(&after[..after.len().min(CONTEXT_CHARACTERS)]);
        let gutter = " ".repeat(number.to_string().len());
        let indent = " ".repeat(left.chars().count());
        ConfigError(format!(
            "{}:{number}:{column}: {}\n {number} | {left}{right}\n {gutter} | {indent}^",
            printable(&self.path.to_string_lossy()),
            printable(message.as_ref()),
        ))
    }
}
