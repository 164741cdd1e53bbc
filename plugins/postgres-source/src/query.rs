//! The pieces of SQL that go by a cursor.

use postgres_client::{Client, Request};

use crate::catalog::Column;
use crate::id::{self, Kind, Value};

/// So that a value reads the same whatever the server's or the user's settings are.
const OUTPUT: [(&str, &str); 5] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "iso_8601"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
];

/// The conditions of a query, with their parameters.
pub struct Filter(pub String, pub Vec<Value>);

impl Filter {
    pub fn compare_id(&mut self, cursor: &[Column], operator: &str, id: &[u8]) {
        let values = id::parse(id).into_iter().flatten().map(|(_, value)| value);
        self.compare(cursor, operator, values);
    }

    /// With no values, as at the start, it adds nothing.
    pub fn compare(
        &mut self,
        columns: &[Column],
        operator: &str,
        values: impl IntoIterator<Item = Value>,
    ) {
        let mut parameters = Vec::new();
        for (column, value) in columns.iter().zip(values) {
            self.1.push(value);
            let cast = match column.kind {
                Kind::Integer => "int8",
                Kind::Numeric => "text::numeric",
                Kind::Date => "date",
                Kind::Timestamp => "timestamp",
                Kind::Instant => "timestamptz",
                Kind::Uuid => "uuid",
                Kind::Text => "text",
            };
            parameters.push(format!("${}::{cast}", self.1.len()));
        }
        if !parameters.is_empty() {
            let (columns, parameters) = (list(columns, order), parameters.join(", "));
            self.0 += &format!(" AND ({columns}) {operator} ({parameters})");
        }
    }
}

/// What to sort by. Only the collation "C" sorts text as ids do.
pub fn order(column: &Column) -> String {
    match column.kind {
        Kind::Text => format!("{}::text COLLATE \"C\"", column.sql()),
        _ => column.sql(),
    }
}

/// What to make an id from. Text that is cut is still too long for one.
pub fn output(column: &Column) -> String {
    let sql = column.sql();
    match column.kind {
        Kind::Integer => format!("{sql}::int8"),
        Kind::Numeric => format!("{sql}::text"),
        Kind::Text => format!("left({sql}::text, {})", id::MAX_BYTES),
        Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Uuid => sql,
    }
}

/// A row's share of a checksum, as an `int8`. The hash of an array goes by its type's equality, so
/// it stays the same if an integer is widened or a decimal gets another scale.
pub fn hash(cursor: &[Column]) -> String {
    let hash = |column| format!("hash_array(ARRAY[{}])::int8", order(column));
    cursor.iter().map(hash).collect::<Vec<_>>().join(" + ")
}

pub fn list(columns: &[Column], item: impl Fn(&Column) -> String) -> String {
    columns.iter().map(item).collect::<Vec<_>>().join(", ")
}

pub fn request(client: &Client) -> Request {
    let mut request = client.patient_request(None);
    for (name, value) in OUTPUT {
        request.set_local(name, value);
    }
    request
}
