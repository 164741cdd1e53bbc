//! The SQL for rows. Names are quoted, and values are parameters or COPY data.

use std::collections::BTreeMap;

use penstock_sdk::Result;
use postgres_client::{Client, Request, quote};

use crate::row::{Action, Row, Shape};
use crate::table::{Column, Table};
use crate::value::{Kind, Type, is_bare};

/// Sparse objects can have any number of shapes. Those beyond this are parsed for each row.
const MAX_PREPARED: usize = 128;

/// Those of one transaction. Their names are the session's, so all its tables share them out.
pub struct Statements {
    /// A change is to one table, and not to those that inherit from it.
    spares_heirs: bool,
    /// Each with the columns of its key.
    tables: Vec<(Table, Vec<usize>)>,
    /// The name of each shape's statement.
    prepared: BTreeMap<Shape, String>,
}

impl Statements {
    pub fn new(spares_heirs: bool) -> Self {
        Self {
            spares_heirs,
            tables: Vec::new(),
            prepared: BTreeMap::new(),
        }
    }

    /// Gives the table's number.
    pub fn add(&mut self, table: Table, key: Vec<usize>) -> usize {
        self.tables.push((table, key));
        self.tables.len() - 1
    }

    pub fn table(&self, row: &Row<'_>) -> &Table {
        &self.tables[row.shape.table].0
    }

    /// The columns of its table's key.
    pub fn key(&self, row: &Row<'_>) -> &[usize] {
        &self.tables[row.shape.table].1
    }

    /// Prepares the shapes not seen before, if there are any.
    pub fn prepare<'r>(
        &mut self,
        client: &mut Client,
        rows: impl IntoIterator<Item = &'r Row<'r>>,
    ) -> Result<()> {
        let mut request = None;
        for Row { shape, .. } in rows {
            if self.prepared.len() < MAX_PREPARED && !self.prepared.contains_key(shape) {
                let name = format!("penstock{}", self.prepared.len());
                let request = request.get_or_insert_with(Request::default);
                request.prepare(&name, &self.sql(shape));
                self.prepared.insert(shape.clone(), name);
            }
        }
        request.map_or(Ok(()), |mut it| client.execute(&mut it).map(drop))
    }

    pub fn bind<'r>(&self, row: &Row<'_>, request: &'r mut Request) -> &'r mut Request {
        let values = (row.values.iter()).map(|value| value.as_deref().map(str::as_bytes));
        match self.prepared.get(&row.shape) {
            Some(name) => request.bind(name, values),
            None => request.prepare("", &self.sql(&row.shape)).bind("", values),
        }
    }

    /// Whether the row may rightly change nothing: it deletes, or holds nothing but its key.
    pub fn is_only_key(&self, row: &Row<'_>) -> bool {
        let key = self.key(row);
        !key.is_empty() && row.shape.columns.len() == key.len()
    }

    /// Adds a query for the table's row with the key that `row` consists of.
    pub fn look_up(&self, row: &Row<'_>, request: &mut Request) {
        let table = self.table(row);
        let tests = tests(table, &row.shape.columns, 0);
        let sql = format!("SELECT FROM {} WHERE {tests}", self.rows_of(table));
        let values: Vec<&str> = row.values.iter().flatten().map(|value| &**value).collect();
        request.run(&sql, &values);
    }

    /// The rows as one COPY for each table, where that does what inserting each in turn would.
    pub fn copy(&self, rows: &[Row<'_>]) -> Option<Request> {
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|row| row.shape.table);
        let is_one_table = rows.first()?.shape.table == rows.last()?.shape.table;
        let groups = rows.chunk_by(|one, next| one.shape.table == next.shape.table);
        let can_copy = |rows: &[&Row<'_>]| {
            let shape = &rows[0].shape;
            let (table, key) = &self.tables[shape.table];
            table.is_plain
                && (is_one_table || table.is_independent)
                && key.is_empty()
                && shape.action == Action::Insert
                && !shape.columns.is_empty()
                && rows.iter().all(|row| row.shape == *shape)
        };
        groups.clone().all(can_copy).then(|| {
            let mut request = Request::default();
            for rows in groups {
                copy(self.table(rows[0]), rows, &mut request);
            }
            request
        })
    }

    /// One statement for deletes or upserts of one shape, whose keys all differ.
    pub fn run_together(&self, rows: &[&Row<'_>], request: &mut Request) {
        let (table, shape) = (self.table(rows[0]), &rows[0].shape);
        let select = list(table, &shape.columns, ", ", |n, column| {
            format!("unnest(${n}::text[])::{}", column.base_type)
        });
        let sql = match shape.action {
            Action::Delete => format!(
                "DELETE FROM {} WHERE ({}) IN (SELECT {select})",
                self.rows_of(table),
                names(table, &shape.columns)
            ),
            _ => self.insert(shape, &format!("SELECT {select}")),
        };
        let arrays = (0..shape.columns.len()).map(|place| Some(array(rows, place)));
        request.prepare("", &sql).bind("", arrays).execute();
    }

    fn sql(&self, shape: &Shape) -> String {
        let ((table, key), columns) = (&self.tables[shape.table], &shape.columns);
        let rows = self.rows_of(table);
        let (change, sets, must_find) = match shape.action {
            Action::Delete => (format!("DELETE FROM {rows}"), 0, key.is_empty()),
            Action::Update { sets, must_find } => {
                let changes = list(table, &columns[..sets], ", ", equation);
                (format!("UPDATE {rows} SET {changes}"), sets, must_find)
            }
            _ if columns.is_empty() => {
                return format!("INSERT INTO {} DEFAULT VALUES", table.name.sql());
            }
            _ => {
                let values = list(table, columns, ", ", |n, _| format!("${n}"));
                return self.insert(shape, &format!("VALUES ({values})"));
            }
        };
        let sql = if key.is_empty() {
            let tests = list(table, &columns[sets..], " AND ", |n, it| {
                likeness(sets + n, it)
            });
            format!(
                "{change} WHERE (tableoid, ctid) = \
                 (SELECT tableoid, ctid FROM {rows} WHERE {tests} LIMIT 1)"
            )
        } else {
            format!("{change} WHERE {}", tests(table, &columns[sets..], sets))
        };
        match must_find {
            // Plain SQL has no better way to fail. `blame` knows this one.
            true => {
                format!("WITH found AS ({sql} RETURNING 1) SELECT 1::int8 / count(*) FROM found")
            }
            false => sql,
        }
    }

    fn insert(&self, shape: &Shape, values: &str) -> String {
        let (table, key) = &self.tables[shape.table];
        // Like COPY, it takes the record's value for an identity. The alias is for a table that
        // is itself named `excluded`.
        let insert = format!(
            "INSERT INTO {} AS target ({}) OVERRIDING SYSTEM VALUE {values}",
            table.name.sql(),
            names(table, &shape.columns),
        );
        if key.is_empty() {
            return insert;
        }
        let mut others = match shape.action {
            Action::Replace => (0..table.columns.len()).collect(),
            _ => shape.columns.clone(),
        };
        others.retain(|at| !key.contains(at) && table.columns[*at].can_be_set());
        let changes = list(table, &others, ", ", |_, column| {
            format!("{0} = excluded.{0}", quote(&column.name))
        });
        let key = names(table, key);
        if others.is_empty() {
            format!("{insert} ON CONFLICT ({key}) DO NOTHING")
        } else {
            format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {changes}")
        }
    }

    fn rows_of(&self, table: &Table) -> String {
        match self.spares_heirs {
            true => table.only(),
            false => table.name.sql(),
        }
    }
}

/// For rows of one shape.
pub fn copy(table: &Table, rows: &[&Row<'_>], request: &mut Request) {
    let mut data = Vec::new();
    for row in rows {
        for value in &row.values {
            match value {
                Some(text) => escape(text, &mut data),
                None => data.extend(br"\N"),
            }
            data.push(b'\t');
        }
        data.pop();
        data.push(b'\n');
    }
    let columns = names(table, &rows[0].shape.columns);
    let sql = format!("COPY {} ({columns}) FROM STDIN", table.name.sql());
    request.copy(&sql, &data);
}

/// The values at one place in each row, as a `text[]`.
fn array(rows: &[&Row<'_>], place: usize) -> Vec<u8> {
    let mut array = vec![b'{'];
    for row in rows {
        let Some(text) = &row.values[place] else {
            array.extend(b"NULL,");
            continue;
        };
        array.push(b'"');
        for byte in text.bytes() {
            if matches!(byte, b'"' | b'\\') {
                array.push(b'\\');
            }
            array.push(byte);
        }
        array.extend(b"\",");
    }
    array.pop();
    array.push(b'}');
    array
}

fn names(table: &Table, columns: &[usize]) -> String {
    list(table, columns, ", ", |_, column| quote(&column.name))
}

/// Their parameters come behind `earlier` others.
pub fn tests(table: &Table, columns: &[usize], earlier: usize) -> String {
    list(table, columns, " AND ", |n, it| equation(earlier + n, it))
}

fn equation(parameter: usize, column: &Column) -> String {
    format!("{} = ${parameter}", quote(&column.name))
}

/// Goes by the text, since some types have no `=`, and that of others is loose. Where `=` is exact,
/// it lets an index help.
fn likeness(n: usize, column: &Column) -> String {
    let (name, value) = (quote(&column.name), format!("${n}::{}", column.base_type));
    match column.of {
        Type::Single(Kind::Integer | Kind::Uuid | Kind::Limited(_)) => {
            format!("({name} = {value} OR {name} IS NULL AND {value} IS NULL)")
        }
        _ => format!(
            "{name}::text IS NOT DISTINCT FROM {value}::{}::text COLLATE \"C\"",
            column.type_name
        ),
    }
}

/// `item` gets each column behind its number in the list, from 1.
fn list(
    table: &Table,
    columns: &[usize],
    glue: &str,
    item: impl Fn(usize, &Column) -> String,
) -> String {
    let items = (1..)
        .zip(columns)
        .map(|(n, &at)| item(n, &table.columns[at]));
    Vec::from_iter(items).join(glue)
}

fn escape(text: &str, data: &mut Vec<u8>) {
    if is_bare(text) {
        return data.extend(text.as_bytes());
    }
    for byte in text.bytes() {
        match byte {
            b'\\' => data.extend(br"\\"),
            b'\t' => data.extend(br"\t"),
            b'\n' => data.extend(br"\n"),
            b'\r' => data.extend(br"\r"),
            _ => data.push(byte),
        }
    }
}
