//! What the catalog says about the destination.

use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, Name, Request, Row, quote};

use crate::settings::invalid;
use crate::value::{Kind, Type};

const TABLE: &str = "
WITH RECURSIVE tree (member) AS (
    SELECT to_regclass($1)::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member
)
SELECT nspname, relname, relpersistence = 'u',
    NOT EXISTS (
        SELECT FROM tree JOIN pg_class c ON c.oid = member
        WHERE c.relkind NOT IN ('r', 'p') OR c.relrowsecurity OR c.relhasrules
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND NOT tgisinternal)
            OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = member AND confrelid IN (TABLE tree)))
FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE pg_class.oid = to_regclass($1)";

/// Looks through domains and arrays to the type of a single value.
const COLUMNS: &str = "
WITH RECURSIVE walk (number, type, is_array) AS (
    SELECT attnum, atttypid, false FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, is_array OR typtype <> 'd'
    FROM walk JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typcategory = 'A'
)
SELECT attname, typname, typcategory, typdelim, is_array, attnotnull,
    atthasdef OR attidentity <> '', attgenerated <> '', attidentity = 'a',
    CASE WHEN typname IN ('varchar', 'bpchar') AND NOT is_array AND atttypmod > 4 THEN atttypmod - 4 END,
    EXISTS (SELECT FROM pg_enum WHERE enumtypid = type AND enumlabel = '')
FROM walk JOIN pg_type t ON t.oid = type
    JOIN pg_attribute ON attrelid = to_regclass($1) AND attnum = number
WHERE typtype <> 'd' AND typcategory <> 'A'
ORDER BY number";

pub struct Table {
    /// With its schema.
    pub name: Name,
    pub columns: Vec<Column>,
    /// Nothing that it does with a row depends on how the row is sent: it is no view, and has no
    /// trigger, rule, row security or foreign key to itself.
    pub is_plain: bool,
    pub is_unlogged: bool,
}

#[derive(Clone, Default)]
pub struct Column {
    pub name: String,
    pub of: Type,
    pub is_not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    pub is_always_identity: bool,
    pub max_characters: Option<usize>,
}

impl Table {
    pub fn describe(client: &mut Client, name: &Name) -> Result<Self> {
        Self::read(client, name, &mut Request::default())
    }

    /// The same, and keeps others from altering it until the transaction ends.
    pub fn hold(client: &mut Client, name: &Name) -> Result<Self> {
        // Preparing takes the lock, and unlike LOCK TABLE works with grants on single columns.
        let mut request = Request::default();
        request.prepare("", &format!("INSERT INTO {} DEFAULT VALUES", name.sql()));
        Self::read(client, name, &mut request)
    }

    /// Finds a missing privilege or unique index before there is a record to blame.
    pub fn check(&self, client: &mut Client, key: &[String]) -> Result<()> {
        let mut sql = format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", self.name.sql());
        if !key.is_empty() {
            let key: Vec<_> = key.iter().map(|column| quote(column)).collect();
            sql += &format!(" ON CONFLICT ({}) DO NOTHING", key.join(", "));
        }
        let mut request = client.patient_request(None);
        match client.attempt(request.run(&sql, &[]))?.refusal {
            Some(refusal) if refusal.sqlstate == "42P10" => {
                let why = format!(
                    "{} has no primary key or unique index on exactly {key:?}",
                    self.name
                );
                return Err(invalid("key", &why));
            }
            Some(refusal) => return Err(refusal.error()),
            None => {}
        }
        if self.is_unlogged {
            eprintln!(
                "warning: {} is unlogged, so a crash of the server loses its rows",
                self.name
            );
        }
        Ok(())
    }

    fn read(client: &mut Client, name: &Name, request: &mut Request) -> Result<Self> {
        let sql = name.sql();
        let reply = client.ask(request.run(TABLE, &[&sql]).run(COLUMNS, &[&sql]))?;
        let Some((table, columns)) = reply.rows.split_first() else {
            let message = format!(
                "the table {name} does not exist; create it, or correct `table`, where a name with \
                 capitals needs double quotes"
            );
            return Err(
                Error::transient(code::UNKNOWN_TOPIC, message).with_detail("sqlstate", "42P01")
            );
        };
        Ok(Self {
            name: Name::qualified(table.text(0), table.text(1)),
            is_unlogged: table.is_true(2),
            is_plain: table.is_true(3),
            columns: columns.iter().map(Column::new).collect(),
        })
    }
}

impl Column {
    fn new(row: &Row) -> Self {
        let kind = match (row.text(1), row.text(2)) {
            ("json" | "jsonb", _) => Kind::Json,
            ("int2" | "int4" | "int8", _) => Kind::Integer,
            ("uuid" | "macaddr" | "macaddr8", _) => Kind::NeverEmpty,
            // An enum, unless it has an empty label.
            (_, "E") if !row.is_true(10) => Kind::NeverEmpty,
            // Booleans, rows, dates, shapes, addresses, numbers, ranges and intervals.
            (_, "B" | "C" | "D" | "G" | "I" | "N" | "R" | "T") => Kind::NeverEmpty,
            _ => Kind::Text,
        };
        let delimiter = row.text(3).chars().next();
        Self {
            name: row.text(0).to_owned(),
            of: Type {
                kind,
                array_delimiter: delimiter.filter(|_| row.is_true(4)),
            },
            is_not_null: row.is_true(5),
            has_default: row.is_true(6),
            is_generated: row.is_true(7),
            is_always_identity: row.is_true(8),
            max_characters: row.text(9).parse().ok(),
        }
    }
}
