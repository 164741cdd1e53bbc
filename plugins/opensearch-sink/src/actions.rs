//! What a record asks of the bulk API.

use penstock_sdk::json::{Kind, Part, Tree, write_string};
use penstock_sdk::template::escape::verbatim;
use penstock_sdk::template::{Router, Template};
use penstock_sdk::{Error, Record, Result, code};

use crate::ids::{self, Place};
use crate::settings::{Input, Settings};

/// One id that is longer would fail its whole request.
const MAX_ID_BYTES: usize = 512;

/// What Debezium writes for a TOAST value that an update left as it was.
const UNAVAILABLE: &str = "\"__debezium_unavailable_value\"";

/// An update by `doc` would merge objects, and so keep the members that a JSON column has lost.
const SET_COLUMNS: &str =
    r#"{"script":{"source":"ctx._source.putAll(params.row)","params":{"row":"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    /// Adds a document, under an id of our making.
    Create,
    Index,
    /// Sets some columns.
    Update,
    Delete,
}

pub struct Actions {
    index: Router,
    id: Option<Template>,
    ignore_keys: bool,
    input: Input,
    value: Tree,
    key: Tree,
}

struct Action<'a> {
    verb: Verb,
    index: &'a str,
    id: Option<String>,
    document: Option<Part<'a>>,
    is_change: bool,
}

impl Actions {
    pub fn new(settings: &Settings) -> Result<Self> {
        let index = Template::parse("index", &settings.index)?;
        let example = index.example("x");
        if example.is_empty() || example.starts_with(['_', '-', '+']) {
            let why = "it must not be empty, or start with `_`, `-` or `+`";
            return Err(Error::invalid_setting("index", why));
        }
        index_name(&example, &mut String::from("x"))
            .map_err(|why| Error::invalid_setting("index", format!("it {why}")))?;
        let id = settings.id.as_ref().map(|id| Template::parse("id", id));
        let id = id.transpose()?;
        if id.as_ref().is_some_and(|id| id.constant().is_some()) {
            let why = "every document would get this same id; write a template such as {{ .id }}";
            return Err(Error::invalid_setting("id", why));
        }
        // Records that replace nothing cannot be changes to a row.
        let input = match (settings.input, settings.ignore_keys && id.is_none()) {
            (Input::Changes, true) => {
                let why = "changes are applied by their keys; remove it, or set `id`";
                return Err(Error::invalid_setting("ignore_keys", why));
            }
            (_, true) => Input::Documents,
            (input, false) => input,
        };
        Ok(Self {
            index: Router::new(index, index_name, settings.max_destinations),
            id,
            ignore_keys: settings.ignore_keys,
            input,
            value: Tree::default(),
            key: Tree::default(),
        })
    }

    pub fn only_index(&self) -> Option<&str> {
        self.index.template().constant()
    }

    pub fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        let has_no_id = record.key().is_none() && self.id.is_none();
        Some(match self.read(record) {
            Ok(Some(Action {
                index,
                id: Some(id),
                ..
            })) => format!("{index}/{id}").into(),
            Ok(Some(_)) => ids::position(record).into(),
            _ if has_no_id => ids::position(record).into(),
            // A value that cannot be read may yet be mended.
            Err(_) if record.value().is_some() => self.key(record.with_value(None))?,
            _ => return None,
        })
    }

    /// Appends the record's lines, unless it fails or asks for nothing.
    pub fn append(
        &mut self,
        record: Record<'_>,
        place: &mut Place,
        out: &mut Vec<u8>,
    ) -> Result<Option<Verb>> {
        let Some(action) = self.read(record)? else {
            return Ok(None);
        };
        let text = action.document.map_or("", Part::text);
        let id = (action.id).unwrap_or_else(|| place.document_id(text.as_bytes()));
        out.extend(match action.verb {
            Verb::Create => br#"{"create":{"_index":"#.as_slice(),
            Verb::Index => br#"{"index":{"_index":"#,
            Verb::Update => br#"{"update":{"_index":"#,
            Verb::Delete => br#"{"delete":{"_index":"#,
        });
        write_string(action.index, out);
        out.extend(br#","_id":"#);
        write_string(&id, out);
        out.extend(b"}}\n");
        match action.document {
            None => return Ok(Some(action.verb)),
            Some(row) if action.verb == Verb::Update => {
                out.extend(SET_COLUMNS.as_bytes());
                write_row(row, out);
                out.extend(b"}}}");
            }
            Some(row) if action.is_change => write_row(row, out),
            Some(document) => document.write(out),
        }
        out.push(b'\n');
        Ok(Some(action.verb))
    }

    fn read<'a>(&'a mut self, record: Record<'a>) -> Result<Option<Action<'a>>> {
        let value = record.value().map(|value| self.value.parse(value));
        let value = value.transpose()?;
        let change = value.filter(|it| self.input != Input::Documents && is_change(*it));
        let (verb, document) = match (value, change) {
            (None, _) => (Verb::Delete, None),
            (_, Some(change)) => match read_change(change)? {
                Some(asked) => asked,
                None => return Ok(None),
            },
            _ if self.input == Input::Changes => {
                return Err(invalid(
                    "the value is no change event; if it has `schema` and `payload`, put `decode` \
                     with the format connect-json before this sink",
                ));
            }
            (Some(value), _) if value.kind() == Kind::Object => (Verb::Index, Some(value)),
            _ => return Err(invalid("the value is not a JSON object, as a document is")),
        };

        let key = record.key().filter(|_| !self.ignore_keys);
        let columns = key.and_then(|key| self.key.parse(key).ok());
        let columns = columns.filter(|it| it.kind() == Kind::Object);
        let id = if let Some(template) = &self.id {
            // A delete has only its key, so all the events of a row go by that.
            let fields = match change {
                Some(change) => columns.or(document).or(change.get("before")),
                None => value.or(columns),
            };
            let fields = record.with_value(fields.map(|it| it.text().as_bytes()));
            let mut id = String::new();
            template.render(&fields, verbatim, &mut id)?;
            Some(id)
        } else {
            key.map(|key| id_of(key, columns)).transpose()?
        };
        let is_update = change.is_some_and(|it| it.string_at("op").as_deref() == Some("u"));
        let verb = match &id {
            Some(id) if id.is_empty() || id.len() > MAX_ID_BYTES => {
                let length = id.len();
                let why = format!("an id has 1 to {MAX_ID_BYTES} bytes, and this has {length}");
                return Err(invalid(&why));
            }
            Some(_) => verb,
            None if verb == Verb::Index && !is_update => Verb::Create,
            None => return Err(invalid("an update or a delete needs a key, or else `id`")),
        };
        Ok(Some(Action {
            verb,
            index: self.index.route(&record)?,
            id,
            document,
            is_change: change.is_some(),
        }))
    }
}

fn is_change(value: Part<'_>) -> bool {
    let has = |name| value.get(name).is_some();
    matches!(
        value.string_at("op").as_deref(),
        Some("r" | "c" | "u" | "d" | "t")
    ) && value
        .get("source")
        .is_some_and(|it| it.kind() == Kind::Object)
        && (has("before") || has("after"))
}

fn read_change(change: Part<'_>) -> Result<Option<(Verb, Option<Part<'_>>)>> {
    let after = change.get("after").filter(|it| it.kind() == Kind::Object);
    match (change.string_at("op").as_deref(), after) {
        (Some("d"), _) => Ok(Some((Verb::Delete, None))),
        (Some("t"), _) => Err(Error::bad_record(
            code::UNSUPPORTED,
            "the table was emptied, and its index may hold other documents too; delete the table's \
             documents yourself, and then skip this record",
        )),
        (_, Some(row)) => {
            let is_partial = change.get("unchanged").is_some()
                || row.children().any(|column| column.text() == UNAVAILABLE);
            let verb = if is_partial {
                Verb::Update
            } else {
                Verb::Index
            };
            Ok(Some((verb, Some(row))))
        }
        // The document was gone when it was looked up, so its delete follows.
        _ if change.get("afterIsLater").is_some() => Ok(None),
        _ => Err(invalid("the change event has no object in `after`")),
    }
}

/// MongoDB's `_id` is left out, as the server keeps that name for itself.
fn write_row(row: Part<'_>, out: &mut Vec<u8>) {
    let is_kept = |it: &Part<'_>| it.quoted_name() != "\"_id\"" && it.text() != UNAVAILABLE;
    out.push(b'{');
    for (index, column) in row.children().filter(is_kept).enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend(column.quoted_name().as_bytes());
        out.push(b':');
        column.write(out);
    }
    out.push(b'}');
}

/// `{"id":17}` gives 17. Any other key is taken whole, so that different keys stay different.
fn id_of(key: &[u8], columns: Option<Part<'_>>) -> Result<String> {
    let single = columns.filter(|it| it.children().count() == 1);
    let id = single.and_then(|it| it.get("id").or(it.get("_id")));
    match id.map(|id| (id, id.string())) {
        Some((_, Some(text))) => Ok(text.into()),
        Some((id, None)) if id.kind() == Kind::Number => Ok(id.text().into()),
        _ => String::from_utf8(key.to_vec())
            .map_err(|_| invalid("the key is not UTF-8, as an id is; set `id` or `ignore_keys`")),
    }
}

fn index_name(value: &str, out: &mut String) -> Result<(), &'static str> {
    let is_refused =
        |it: char| it.is_uppercase() || it.is_control() || r#"\/*?"<>| ,#:"#.contains(it);
    if value.contains(is_refused) {
        return Err(r#"has a capital, a space or one of \/*?"<>|,#: as no index's name may"#);
    }
    if out.is_empty() && value.starts_with('.') {
        return Err("starts with a dot, as the server's own indexes do");
    }
    verbatim(value, out)
}

fn invalid(why: &str) -> Error {
    Error::bad_record(code::INVALID_RECORD, why)
}
