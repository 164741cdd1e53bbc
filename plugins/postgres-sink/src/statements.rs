//! The SQL for rows. Names are quoted, and values are parameters or COPY data.

use std::collections::BTreeMap;

use postgres_client::{Request, quote};

use crate::row::{Row, Shape};
use crate::table::Table;

/// Sparse objects can have any number of shapes. Those beyond this are parsed for each row.
const MAX_PREPARED: usize = 128;

/// Those of one transaction. Their names are the session's, so all its tables share them out.
#[derive(Default)]
pub struct Statements {
    /// Each with the columns of its key.
    tables: Vec<(Table, Vec<usize>)>,
    /// The name of each shape's statement.
    prepared: BTreeMap<Shape, String>,
}

impl Statements {
    /// Gives the table's number.
    pub fn add(&mut self, table: Table, key: Vec<usize>) -> usize {
        self.tables.push((table, key));
        self.tables.len() - 1
    }

    pub fn table(&self, row: &Row<'_>) -> &Table {
        &self.tables[row.shape.table].0
    }

    /// The request that prepares the shapes not seen before, if there are any.
    pub fn prepare(&mut self, rows: &[Row<'_>]) -> Option<Request> {
        let mut request = None;
        for Row { shape, .. } in rows {
            if self.prepared.len() < MAX_PREPARED && !self.prepared.contains_key(shape) {
                let name = format!("penstock{}", self.prepared.len());
                let request = request.get_or_insert_with(Request::default);
                request.prepare(&name, &self.sql(shape));
                self.prepared.insert(shape.clone(), name);
            }
        }
        request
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
        let (_, key) = &self.tables[row.shape.table];
        !key.is_empty() && row.shape.columns.len() == key.len()
    }

    /// Adds a query for the table's row with the key that `row` consists of.
    pub fn look_up(&self, row: &Row<'_>, request: &mut Request) {
        let table = self.table(row);
        let tests = tests(table, &row.shape.columns);
        let sql = format!("SELECT FROM {} WHERE {tests}", table.name.sql());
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

    fn sql(&self, shape: &Shape) -> String {
        let ((table, key), columns) = (&self.tables[shape.table], &shape.columns);
        let target = table.name.sql();
        if shape.deletes {
            return format!("DELETE FROM {target} WHERE {}", tests(table, columns));
        }
        if columns.is_empty() {
            return format!("INSERT INTO {target} DEFAULT VALUES");
        }
        // Like COPY, it takes the record's value for an identity. The alias is for a table that
        // is itself named `excluded`.
        let insert = format!(
            "INSERT INTO {target} AS target ({}) OVERRIDING SYSTEM VALUE VALUES ({})",
            names(table, columns),
            list(table, columns, ", ", |n, _| format!("${n}")),
        );
        if key.is_empty() {
            return insert;
        }
        let mut others = columns.clone();
        others.retain(|column| !key.contains(column));
        let changes = list(table, &others, ", ", |_, name| {
            format!("{name} = excluded.{name}")
        });
        let key = names(table, key);
        if others.is_empty() {
            format!("{insert} ON CONFLICT ({key}) DO NOTHING")
        } else {
            format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {changes}")
        }
    }
}

/// For rows of one shape.
fn copy(table: &Table, rows: &[&Row<'_>], request: &mut Request) {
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

fn names(table: &Table, columns: &[usize]) -> String {
    list(table, columns, ", ", |_, name| name.to_owned())
}

fn tests(table: &Table, columns: &[usize]) -> String {
    list(table, columns, " AND ", |n, name| format!("{name} = ${n}"))
}

/// `item` gets each column's number in the list, from 1, and its quoted name.
fn list(
    table: &Table,
    columns: &[usize],
    glue: &str,
    item: impl Fn(usize, &str) -> String,
) -> String {
    let names = columns.iter().map(|&at| quote(&table.columns[at].name));
    let items: Vec<_> = (1..).zip(names).map(|(n, name)| item(n, &name)).collect();
    items.join(glue)
}

fn escape(text: &str, data: &mut Vec<u8>) {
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
