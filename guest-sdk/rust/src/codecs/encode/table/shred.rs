//! The one pass over a record.

use std::ops::Range;

use super::columns::{Column, ROOT, Table};
use super::number::Short;
use super::rows::{Rows, Value};
use super::scalar::{convert, unquote};
use super::shape::Kind;
use crate::json::{self, Visitor};
use crate::same::same;
use crate::schema::null_advice;
use crate::{Error, Result, code};

/// More than a database allows. Beyond it, the names in an object are likely to be data.
const MAX_COLUMNS: usize = 2000;

/// pyarrow refuses a file whose schema has 100 levels, and a list takes two.
const MAX_DEPTH: usize = 40;

const HALF_A_PAIR: &str = "half a surrogate pair, which is not text";

impl Table {
    /// Adds a record's value to the rows, or rejects it and leaves them and the table as they were.
    pub fn add(&mut self, value: Option<&[u8]>, rows: &mut Rows) -> Result<()> {
        let text = json::content(value.ok_or_else(|| no_row("is null"))?);
        let text = text.ok_or_else(|| no_row("is empty"))?;
        let (version, cells, bytes) = (self.version, rows.cells.len(), rows.bytes.len());
        let mut shredder = Shredder {
            text,
            table: self,
            rows,
            before: None,
            fault: None,
        };
        let root = match text.trim_ascii_start() {
            [b'{', ..] => shredder.scope(ROOT),
            _ => shredder.fail(no_row("is not a JSON object")),
        };
        let scanned = json::scan(text, &mut shredder, root);
        let Shredder { before, fault, .. } = shredder;
        let error = match scanned.err().or(fault) {
            Some(error) => error,
            None if self.columns.len() == 1 => no_row("has no fields"),
            None => {
                rows.count += 1;
                return Ok(());
            }
        };
        rows.cells.truncate(cells);
        rows.bytes.truncate(bytes);
        if let Some(columns) = before {
            (self.columns, self.version) = (columns, version);
        }
        Err(error)
    }
}

struct Shredder<'a> {
    text: &'a [u8],
    table: &'a mut Table,
    rows: &'a mut Rows,
    /// The columns before this record changed any.
    before: Option<Vec<Column>>,
    /// The first.
    fault: Option<Error>,
}

#[derive(Clone, Copy)]
struct Scope {
    column: usize,
    serial: u64,
}

/// Within a value that is kept as JSON, or that does not fit.
const IGNORED: Scope = Scope {
    column: usize::MAX,
    serial: 0,
};

impl Visitor for Shredder<'_> {
    type Scope = Scope;

    #[inline(always)]
    fn member(&mut self, object: Scope, name: Range<usize>, escaped: bool) -> Scope {
        let columns = &self.table.columns;
        let Some(parent) = columns.get(object.column) else {
            return IGNORED;
        };
        // Records mostly have their fields in the order of the one before.
        let guess = match parent.latest {
            ROOT => parent.first,
            latest => columns[latest].follower,
        };
        let bare = &self.text[name.start + 1..name.end - 1];
        if guess != ROOT && !escaped && same(columns[guess].name.as_bytes(), bare) {
            return self.field(object, guess);
        }
        self.other_member(object, name, escaped)
    }

    #[inline(always)]
    fn element(&mut self, array: Scope, _: usize) -> Scope {
        if !self.enter(array.column, Kind::List) {
            return IGNORED;
        }
        self.scope(self.table.columns[array.column].children[0])
    }

    #[inline(always)]
    fn value(&mut self, scope: Scope, span: Range<usize>, escaped: bool) {
        let Some(column) = self.table.columns.get(scope.column) else {
            return;
        };
        let json = &self.text[span];
        let quick = match (json[0], column.shape.kind) {
            (b'n', _) if column.is_element => Some(Value::NULL),
            (b'n', _) => return,
            (b'"', Kind::Text) if !escaped => Some(self.rows.put(&json[1..json.len() - 1])),
            (b'-' | b'0'..=b'9', Kind::Int64) => {
                (Short::parse(json).and_then(Short::safe_integer)).map(Value::from)
            }
            (b'-' | b'0'..=b'9', Kind::Float64) => {
                (Short::parse(json).and_then(Short::safe_float)).map(Value::from)
            }
            _ => None,
        };
        if let Some(value) = quick.or_else(|| self.other_value(scope.column, json, escaped)) {
            self.rows.cells.push((scope.column as u32, value));
        }
    }
}

impl Shredder<'_> {
    #[inline(always)]
    fn scope(&mut self, column: usize) -> Scope {
        self.table.serial += 1;
        Scope {
            column,
            serial: self.table.serial,
        }
    }

    #[inline(always)]
    fn field(&mut self, object: Scope, id: usize) -> Scope {
        self.table.columns[object.column].latest = id;
        if std::mem::replace(&mut self.table.columns[id].seen_in, object.serial) == object.serial {
            return self.refuse(id, "is there twice");
        }
        self.scope(id)
    }

    #[inline(never)]
    fn other_member(&mut self, object: Scope, name: Range<usize>, escaped: bool) -> Scope {
        let parent = object.column;
        if !self.enter(parent, Kind::Struct) {
            return IGNORED;
        }
        let name = unquote(&self.text[name], escaped);
        let Some(name) = name.as_deref().and_then(|it| str::from_utf8(it).ok()) else {
            return self.fail(no_row(&format!("has a name with {HALF_A_PAIR}")));
        };
        let column = &self.table.columns[parent];
        if let (Kind::Map, &[key, value]) = (column.shape.kind, &column.children[..]) {
            let name = self.rows.put(name.as_bytes());
            self.rows.cells.push((key as u32, name));
            return self.scope(value);
        }
        let id = match column.by_name.get(name) {
            Some(&id) => id,
            None if self.table.columns.len() > MAX_COLUMNS => {
                return self.fail(too_many_columns(&self.table.path(parent), name));
            }
            None => self.change().add_column(parent, name),
        };
        if !self.table.columns[id].is_placed {
            self.change().place(id);
        }
        match self.table.columns[parent].latest {
            ROOT => self.table.columns[parent].first = id,
            latest => self.table.columns[latest].follower = id,
        }
        self.field(object, id)
    }

    /// Whether the column takes the parts of an object or an array, one by one.
    #[inline(always)]
    fn enter(&mut self, id: usize, wanted: Kind) -> bool {
        match self.table.columns.get(id).map(|column| column.shape.kind) {
            Some(Kind::Unknown) => return self.infer_container(id, wanted),
            Some(Kind::Map) if wanted == Kind::Struct => {}
            Some(kind) if kind == wanted => {}
            // The column hears of the whole value when that ends.
            _ => return false,
        }
        true
    }

    #[cold]
    fn infer_container(&mut self, id: usize, kind: Kind) -> bool {
        let has_room = self.table.depth(id) < MAX_DEPTH;
        if has_room {
            self.change().set_kind(id, kind);
        } else {
            let why = "make it, or a field that holds it, \"json\" in `types`";
            self.refuse(
                id,
                &format!("is nested over {MAX_DEPTH} levels deep; {why}"),
            );
        }
        has_room
    }

    #[inline(never)]
    fn other_value(&mut self, id: usize, json: &[u8], escaped: bool) -> Option<Value> {
        let is_container = match json[0] {
            b'{' => self.enter(id, Kind::Struct),
            b'[' => self.enter(id, Kind::List),
            _ => false,
        };
        let column = &mut self.table.columns[id];
        let mut shape = column.shape;
        if is_container {
            column.latest = ROOT;
            if shape.kind == Kind::Map && self.repeats_a_key(id) {
                self.refuse(id, "has a name twice");
            }
            return Some(Value::CONTAINER);
        }
        let value = convert(&mut shape, json, escaped, self.rows);
        if value.is_none() {
            self.refuse(id, &misfit(&self.table.columns[id], json, escaped));
        } else if shape != column.shape {
            self.change().set_kind(id, shape.kind);
            self.table.columns[id].shape = shape;
        }
        value
    }

    /// Of the map that has just ended.
    fn repeats_a_key(&self, map: usize) -> bool {
        let key = self.table.columns[map].children[0];
        let cells = self.rows.cells.iter().rev();
        let own = cells.take_while(|it| ![map, ROOT].contains(&(it.0 as usize)));
        let keys = own.filter(|it| it.0 as usize == key);
        let mut keys: Vec<_> = keys.map(|it| &self.rows.bytes[it.1.span()]).collect();
        keys.sort_unstable();
        keys.windows(2).any(|pair| pair[0] == pair[1])
    }

    #[cold]
    fn change(&mut self) -> &mut Table {
        (self.before).get_or_insert_with(|| self.table.columns.clone());
        self.table
    }

    #[cold]
    fn refuse(&mut self, id: usize, why: &str) -> Scope {
        let field = self.table.path(id);
        let error = Error::bad_record(code::INVALID_RECORD, format!("the field `{field}` {why}"));
        self.fail(error.with_detail("field", field))
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Scope {
        self.fault.get_or_insert(error);
        IGNORED
    }
}

#[cold]
fn misfit(column: &Column, json: &[u8], escaped: bool) -> String {
    let kind = column.shape.kind;
    let (what, is_number) = match json[0] {
        b'"' if unquote(json, escaped).is_none() => return format!("has {HALF_A_PAIR}"),
        b'"' => ("a string", false),
        b'{' => ("an object", false),
        b'[' => ("an array", false),
        b't' | b'f' => ("a boolean", false),
        _ => ("a number", true),
    };
    let text = (json[0] == b'"').then(|| unquote(json, escaped)).flatten();
    if let Some(advice) = text.and_then(|it| null_advice(&String::from_utf8_lossy(&it))) {
        return format!("is text that its type, {kind}, cannot hold; {advice}");
    }
    match kind {
        _ if column.shape.is_given => format!(
            "is {what} that its type, {kind}, cannot hold as it is; convert it with `jq`, or give \
             it another type in `types`"
        ),
        Kind::Unknown | Kind::Int64 | Kind::Float64 | Kind::Decimal { .. } if is_number => {
            "is a number that no inferred type holds exactly, along with the earlier ones; in \
             `types`, make it a decimal, \"numeric\" to keep any digits, or \"float64\" to round it"
                .into()
        }
        _ => format!(
            "is {what}, but earlier records made its column {kind}; convert it with `jq`, or make \
             it \"json\" in `types`"
        ),
    }
}

fn too_many_columns(parent: &str, name: &str) -> Error {
    let field = if parent.is_empty() {
        name.to_owned()
    } else {
        format!("{parent}.{name}")
    };
    let message = format!(
        "the field `{field}` would make more than {MAX_COLUMNS} columns; if an object's names are \
         data, make it \"json\" or a map in `types`"
    );
    Error::bad_record(code::INVALID_RECORD, message).with_detail("field", field)
}

fn no_row(fault: &str) -> Error {
    let message = format!(
        "the value {fault}, so it makes no row of CSV or Parquet; reshape or drop it with `jq`, or \
         use format = \"envelope\""
    );
    Error::bad_record(code::INVALID_RECORD, message)
}
