//! Which tables there are, and what each can be read by.

use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, Name, Row, quote};

use crate::id::Kind;

const TABLES: &str = "
SELECT nspname, relname, pg_table_is_visible(c.oid), relispartition, relkind = 'p'
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'm') AND nspname !~ '^pg_' AND nspname <> 'information_schema'";

/// Looks through domains to their base types.
const COLUMNS: &str = "
WITH RECURSIVE walk (number, type) AS (
    SELECT attnum, atttypid FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT number, typbasetype FROM walk JOIN pg_type t ON t.oid = type WHERE typtype = 'd'
)
SELECT attname, typname, typcategory = 'S', attnotnull,
    (SELECT array_position(conkey, attnum) FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'p'),
    EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND indisvalid
        AND indpred IS NULL AND indnkeyatts = 1 AND indkey[0] = attnum)
FROM walk JOIN pg_type t ON t.oid = type
    JOIN pg_attribute ON attrelid = $1::text::regclass AND attnum = number
WHERE typtype <> 'd'
ORDER BY 5";

pub struct Listed {
    /// With its schema.
    pub name: Name,
    /// The search path finds it with no schema.
    pub is_visible: bool,
    pub is_partition: bool,
    pub is_partitioned: bool,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_nullable: bool,
    type_name: String,
    /// False for a type that is read as text, though its values have another order.
    keeps_order: bool,
    is_primary: bool,
    is_unique: bool,
}

/// The columns that order a table's rows and tell them apart.
pub struct Keys {
    /// Never empty.
    pub cursor: Vec<Column>,
    pub primary: Vec<Column>,
}

pub fn tables(client: &mut Client) -> Result<Vec<Listed>> {
    let mut request = client.patient_request(None);
    let rows = client.ask(request.run(TABLES, &[]))?.rows;
    let tables = rows.iter().map(|row| Listed {
        name: Name::qualified(row.text(0), row.text(1)),
        is_visible: row.is_true(2),
        is_partition: row.is_true(3),
        is_partitioned: row.is_true(4),
    });
    Ok(tables.collect())
}

/// The primary key follows the `chosen` column, to order the rows that share a value of it.
pub fn keys(client: &mut Client, table: &Name, chosen: Option<&str>) -> Result<Keys> {
    let refuse = |why: String| {
        let advice = "set `cursor` to a rising column that is unique or has a primary key beside \
                      it, or put the table in `exclude`";
        Error::invalid_config(format!("{table} {why}; {advice}"))
    };
    let mut request = client.patient_request(None);
    let rows = client.ask(request.run(COLUMNS, &[&table.sql()]))?.rows;
    if rows.is_empty() {
        let message = format!("{table} has no columns, or was just replaced");
        return Err(Error::transient(code::UNKNOWN_TOPIC, message));
    }
    let columns: Vec<_> = rows.iter().map(Column::new).collect();
    let mut primary = columns.clone();
    primary.retain(|column| column.is_primary);

    let first = match chosen {
        Some(name) => (columns.iter().find(|column| column.name == name))
            .ok_or_else(|| refuse(format!("has no column {name:?}")))?,
        None => (primary.first()).ok_or_else(|| refuse("has no primary key".to_owned()))?,
    };
    let Column {
        name, type_name, ..
    } = first;
    if !first.keeps_order {
        return Err(refuse(format!(
            "cannot be read by {name:?}, since its type is {type_name}, and not a whole or decimal \
             number, date, timestamp, UUID or text"
        )));
    }
    if primary.is_empty() && !first.is_unique {
        return Err(refuse(format!(
            "has no primary key, and no unique index on {name:?}"
        )));
    }
    let rest = primary.iter().filter(|column| column.name != *name);
    let cursor = [first].into_iter().chain(rest).cloned().collect();
    Ok(Keys { cursor, primary })
}

impl Listed {
    pub fn matches(&self, pattern: &Name) -> bool {
        let in_schema = match (&pattern.schema, &self.name.schema) {
            (Some(pattern), Some(schema)) => fits(schema, pattern),
            _ => self.is_visible,
        };
        in_schema && fits(&self.name.table, &pattern.table)
    }
}

impl Column {
    fn new(row: &Row) -> Self {
        let kind = match row.text(1) {
            "int2" | "int4" | "int8" => Kind::Integer,
            "numeric" => Kind::Numeric,
            "date" => Kind::Date,
            "timestamp" => Kind::Timestamp,
            "timestamptz" => Kind::Instant,
            "uuid" => Kind::Uuid,
            _ => Kind::Text,
        };
        Self {
            name: row.text(0).to_owned(),
            kind,
            type_name: row.text(1).to_owned(),
            keeps_order: kind != Kind::Text || row.is_true(2),
            is_nullable: !row.is_true(3),
            is_primary: row.bytes(4).is_some(),
            is_unique: row.is_true(5),
        }
    }

    /// Of the table `t`.
    pub fn sql(&self) -> String {
        format!("t.{}", quote(&self.name))
    }
}

/// In `pattern`, each `*` stands for any text.
pub fn fits(text: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return text == pattern;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(start);
    let inner = inner.and_then(|text| text.strip_suffix(end));
    inner.is_some_and(|inner| {
        let mut pieces = middle.split('*');
        let rest = pieces.try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some()
    })
}
