//! From a record to a program's input and variables, and from its outputs to records.

use std::mem::take;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use penstock_sdk::{Context, Error, Output, Record, Result, Transform, code, json};

use crate::compile::{Failure, Program};
use crate::settings::{Format, Settings, Tombstones};
use crate::value::{Document, Object, Unwritable, Val, write_json};

/// Of an error's own text, which a program may make of the whole record.
const MOST_QUOTED_CHARS: usize = 500;

/// Makes a variable from a record and its value.
type Bind = fn(&Record<'_>, &Val) -> Val;

const OF_THE_RECORD: [(&str, Bind); 5] = [
    ("$topic", |record, _| record.topic().into()),
    ("$key", |record, _| bytes(record.key())),
    ("$headers", |record, _| {
        let headers = record.headers().iter();
        let headers = headers.map(|(name, value)| (name.into(), bytes(value)));
        headers.collect::<Object>().into()
    }),
    ("$timestamp", |record, _| {
        record.timestamp().map_or(Val::Null, Val::from)
    }),
    ("$input", |_, value| value.clone()),
];

pub struct Jq {
    program: Program,
    key: Option<Program>,
    headers: Vec<(String, Program)>,
    input: Format,
    output: Format,
    tombstones: Tombstones,
    /// The record's come first, and are null between records.
    variables: Vec<Val>,
    /// Those of the record's that a program mentions.
    bindings: Vec<(usize, Bind)>,
    document: Rc<Document>,
    outputs: Vec<Val>,
    buffer: Vec<u8>,
    has_tables: bool,
}

impl Transform for Jq {
    type Settings = Settings;

    /// Another instance would read the tables again, which may have changed by then.
    fn is_stateless(&self) -> bool {
        !self.has_tables
    }

    fn open(mut settings: Settings, context: &Context) -> Result<Self> {
        let has_tables = !settings.lookup.is_empty();
        let (names, variables) = variables(&mut settings, context)?;
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let compile = |setting: &str, name: &str, code: &str| {
            Program::compile(name, code, &names)
                .map_err(|why| Error::invalid_config(why).with_detail("setting", setting))
        };
        let program = match (&settings.program, &settings.file, context.detail("include")) {
            (Some(code), None, _) => compile("program", "`program`", code)?,
            (None, Some(file), Some(code)) => compile("file", file, code)?,
            (None, None, _) if settings.key.is_some() || !settings.headers.is_empty() => {
                compile("program", "`program`", ".")?
            }
            _ => {
                return Err(Error::invalid_config(
                    "set either `program` or `file`, as in program = 'select(.total > 0)'",
                ));
            }
        };
        let key = settings
            .key
            .map(|code| compile("key", "`key`", &code))
            .transpose()?;
        let mut headers = Vec::new();
        for (name, code) in settings.headers {
            let setting = format!("headers.{name}");
            let program = compile(&setting, &format!("the header {name:?}"), &code)?;
            headers.push((name, program));
        }
        let all = || {
            [&program]
                .into_iter()
                .chain(&key)
                .chain(headers.iter().map(|it| &it.1))
        };
        let bindings = OF_THE_RECORD.into_iter().enumerate();
        let bindings = bindings.filter(|(_, (name, _))| all().any(|it| it.mentions(name)));
        Ok(Self {
            bindings: bindings.map(|(index, (_, bind))| (index, bind)).collect(),
            program,
            key,
            headers,
            input: settings.input,
            output: settings.output,
            tombstones: settings.tombstones,
            variables,
            has_tables,
            document: Rc::default(),
            outputs: Vec::new(),
            buffer: Vec::new(),
        })
    }

    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let Some(input) = self.read(record.value())? else {
            return Ok(());
        };
        for &(index, bind) in &self.bindings {
            self.variables[index] = bind(&record, &input);
        }
        let mut values = take(&mut self.outputs);
        let mut outcome = Ok(());
        if record.value().is_none() && self.tombstones == Tombstones::Keep {
            values.push(Val::Tombstone);
        } else {
            outcome = (self.program.run(&input, &self.variables, &mut values)).map_err(rejection);
        }
        let outcome = outcome.and_then(|()| {
            values
                .iter()
                .try_for_each(|it| self.emit(record, it, output))
        });
        // With nothing left that points into it, the next record can reuse the document.
        values.clear();
        self.outputs = values;
        for &(index, _) in &self.bindings {
            self.variables[index] = Val::Null;
        }
        outcome
    }
}

impl Jq {
    /// `None` for a record that is filtered out unseen.
    fn read(&mut self, value: Option<&[u8]>) -> Result<Option<Val>> {
        match (value, self.input) {
            (None, _) => Ok((self.tombstones != Tombstones::Drop).then_some(Val::Null)),
            (Some(value), Format::Json) => json::content(value)
                .map(|text| Document::parse_record(&mut self.document, text).map(Val::Node))
                .transpose(),
            (Some(value), Format::Text) => match str::from_utf8(value) {
                Ok(text) => Ok(Some(text.into())),
                Err(why) => Err(Error::bad_record(
                    code::MALFORMED_RECORD,
                    format!("the value is not UTF-8 text: {why}"),
                )),
            },
        }
    }

    fn emit(&mut self, record: Record<'_>, value: &Val, output: &mut Output<'_>) -> Result<()> {
        let bare = value.as_str().filter(|_| self.output == Format::Text);
        let is_tombstone = matches!(value, Val::Tombstone);
        let is_unchanged = match (value, record.value()) {
            (Val::Node(node), Some(before)) => {
                bare.is_none() && node.is_record() && is_plain(before)
            }
            (_, before) => is_tombstone && before.is_none(),
        };
        if is_unchanged && self.key.is_none() && self.headers.is_empty() {
            output.keep();
            return Ok(());
        }
        self.buffer.clear();
        let record = match bare {
            _ if is_unchanged => record,
            _ if is_tombstone => record.with_value(None),
            Some(text) => record.with_value(Some(text.as_bytes())),
            None => {
                write(value, &mut self.buffer)?;
                record.with_value(Some(&self.buffer))
            }
        };
        let key = self
            .key
            .as_ref()
            .map(|it| evaluate(it, value, &self.variables))
            .transpose()?;
        let record = match &key {
            // A tombstone has no fields to take a key from, and would delete nothing without one.
            Some(key) if key.is_some() || !is_tombstone => record.with_key(key.as_deref()),
            _ => record,
        };
        if self.headers.is_empty() {
            output.emit(record);
            return Ok(());
        }
        let values = self
            .headers
            .iter()
            .map(|(_, it)| evaluate(it, value, &self.variables));
        let values = values.collect::<Result<Vec<_>>>()?;
        let is_set = |name: &str| self.headers.iter().any(|it| it.0 == name);
        let kept = record.headers().iter().filter(|(name, _)| !is_set(name));
        let set = self
            .headers
            .iter()
            .zip(&values)
            .filter(|(_, value)| value.is_some());
        let set = set.map(|((name, _), value)| (name.as_str(), value.as_deref()));
        output.emit(record.with_headers(&kept.chain(set).collect::<Vec<_>>()));
        Ok(())
    }
}

/// The names and values of all variables.
fn variables(settings: &mut Settings, context: &Context) -> Result<(Vec<String>, Vec<Val>)> {
    let mut all = Vec::from(OF_THE_RECORD.map(|(name, _)| (name.to_owned(), Val::Null)));
    for (name, value) in &settings.vars {
        let value = Document::parse(value.to_string().as_bytes());
        let value = value
            .map_err(|why| Error::invalid_config(format!("`vars.{name}`: {}", why.message)))?;
        all.push((format!("${name}"), Val::Node(value)));
    }
    for (name, lookup) in take(&mut settings.lookup) {
        all.push((format!("${name}"), lookup.read(&name, context)?));
    }
    let mut names = all.iter().map(|it| &it.0).enumerate();
    match names.find(|(index, name)| all[..*index].iter().any(|it| it.0 == **name)) {
        Some((_, name)) => Err(Error::invalid_config(format!(
            "there is a variable `{name}` already; choose another name"
        ))),
        None => Ok(all.into_iter().unzip()),
    }
}

/// Whether JSON is on one line and has no byte order mark, as every output is.
fn is_plain(json: &[u8]) -> bool {
    json[0].is_ascii() && memchr::memchr2(b'\n', b'\r', json).is_none()
}

/// Bytes that are not text would be altered by becoming a string.
fn bytes(bytes: Option<&[u8]>) -> Val {
    match bytes.map(|bytes| (bytes, str::from_utf8(bytes))) {
        None => Val::Null,
        Some((_, Ok(text))) => text.into(),
        Some((bytes, Err(_))) => Val::object([("base64", STANDARD.encode(bytes).into())]),
    }
}

/// A key or a header: a string's text, nothing for null, and anything else as JSON.
fn evaluate(program: &Program, input: &Val, variables: &[Val]) -> Result<Option<Vec<u8>>> {
    let mut outputs = Vec::new();
    program
        .run(input, variables, &mut outputs)
        .map_err(rejection)?;
    let mut bytes = Vec::new();
    match &outputs[..] {
        [] => return Ok(None),
        [value] if value.is_null() => return Ok(None),
        [value] => match value.as_str() {
            Some(text) => bytes.extend(text.as_bytes()),
            None => write(value, &mut bytes)?,
        },
        several => {
            return Err(invalid(format!(
                "{} gave {} values, and must give one",
                program.name(),
                several.len()
            )));
        }
    }
    Ok(Some(bytes))
}

fn write(value: &Val, out: &mut Vec<u8>) -> Result<()> {
    write_json(value, out).map_err(|unwritable| match unwritable {
        Unwritable::NotFinite => invalid("the output has NaN or an infinity, which JSON cannot hold; test for them with `isfinite`".into()),
        Unwritable::Tombstone => invalid("`tombstone` is within the output, and must be the whole of it".into()),
    })
}

#[cold]
fn rejection(failure: Failure) -> Error {
    let Failure { error, place, path } = failure;
    let mut text = error
        .as_str()
        .map_or_else(|| error.to_string(), str::to_owned);
    if let Some((cut, _)) = text.char_indices().nth(MOST_QUOTED_CHARS) {
        text.replace_range(cut.., "…");
    }
    match path {
        Some(path) => invalid(format!("{text}, for the value at {path}, at {place}"))
            .with_detail("field", path),
        None => invalid(format!("{text}, at {place}")),
    }
}

fn invalid(message: String) -> Error {
    Error::bad_record(code::INVALID_RECORD, message)
}
