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
pub struct Filter<'a> {
    cursor: &'a [Column],
    pub sql: String,
    pub parameters: Vec<Value>,
}

impl<'a> Filter<'a> {
    /// `test` is of the cursor's first column, as in `IS NULL`.
    pub fn new(cursor: &'a [Column], test: &str) -> Self {
        Self {
            cursor,
            sql: format!("{} {test}", cursor[0].sql()),
            parameters: Vec::new(),
        }
    }

    pub fn and(mut self, condition: &str) -> Self {
        self.sql += &format!(" AND {condition}");
        self
    }

    pub fn and_id(self, operator: &str, id: &[u8]) -> Self {
        let values = id::parse(id).into_iter().flatten().map(|(_, value)| value);
        self.and_values(operator, values)
    }

    /// Compares the cursor's first columns. With no values, as at the start, it adds nothing.
    pub fn and_values(mut self, operator: &str, values: impl IntoIterator<Item = Value>) -> Self {
        let mut parameters = Vec::new();
        for (column, value) in self.cursor.iter().zip(values) {
            self.parameters.push(value);
            let cast = match column.kind {
                Kind::Integer => "int8",
                Kind::Numeric => "text::numeric",
                Kind::Date => "date",
                Kind::Timestamp => "timestamp",
                Kind::Instant => "timestamptz",
                Kind::Uuid => "uuid",
                Kind::Text => "text",
            };
            parameters.push(format!("${}::{cast}", self.parameters.len()));
        }
        if parameters.is_empty() {
            return self;
        }
        let columns = list(&self.cursor[..parameters.len()], order);
        let parameters = parameters.join(", ");
        self.and(&format!("({columns}) {operator} ({parameters})"))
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
    let mut request = client.request();
    for (name, value) in OUTPUT {
        request.set_local(name, value);
    }
    request
}
