//! What the catalog says about a table.

use std::iter::Peekable;
use std::slice;

use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, Name, Request, Row, quote};

use crate::value::{Clock, Kind, Type, whole_number};

const FIND: &str = "
SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE pg_class.oid = to_regclass($1)";

/// Changes with the table's own entries in the catalog, at a small part of the cost of reading them.
const VERSION: &str = "
SELECT concat_ws(' ', c.oid, c.xmin,
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid),
    ARRAY(SELECT oid FROM pg_trigger WHERE tgrelid = c.oid),
    ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid),
    relhasrules, relhassubclass)
FROM pg_class c WHERE c.oid = to_regclass($1)";

const TABLE: &str = "
WITH RECURSIVE tree (member) AS (
    SELECT to_regclass($1)::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member
), session (is_replica) AS (SELECT current_setting('session_replication_role') = 'replica')
SELECT nspname, relname,
    NOT EXISTS (
        SELECT FROM tree JOIN pg_class c ON c.oid = member
        WHERE c.relkind NOT IN ('r', 'p') OR c.relrowsecurity OR c.relhasrules
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND NOT tgisinternal
                AND NOT (is_replica AND tgenabled IN ('O', 'D')))
            OR NOT is_replica AND EXISTS (
                SELECT FROM pg_constraint WHERE conrelid = member AND confrelid IN (TABLE tree))),
    (SELECT count(*) = 1 FROM tree)
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = pg_class.oid AND contype = 'f'),
    NOT is_replica AND EXISTS (SELECT FROM tree JOIN pg_trigger ON tgrelid = member
        WHERE tgenabled = 'O' AND tgfoid <> 'unique_key_recheck'::regproc),
    relkind = 'r'
FROM session, pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE pg_class.oid = to_regclass($1)";

/// Each column's type and then its parts, depth first, with domains looked through.
const COLUMNS: &str = "
WITH RECURSIVE walk (path, type, modifier) AS (
    SELECT ARRAY[attnum::int], atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT path || step, part, part_modifier FROM walk JOIN pg_type t ON t.oid = type, LATERAL (
        SELECT '{}'::int[], typbasetype, typtypmod WHERE typtype = 'd'
        UNION ALL SELECT '{0}', typelem, modifier WHERE typtype <> 'd' AND typcategory = 'A'
        UNION ALL SELECT '{0}', rngsubtype, -1 FROM pg_range r WHERE typcategory = 'R'
            AND t.oid::text IN (rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')
        UNION ALL SELECT ARRAY[attnum::int], atttypid, atttypmod FROM pg_attribute
            WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
    ) parts (step, part, part_modifier)
)
SELECT cardinality(path), typname, typcategory, typdelim,
    CASE typname WHEN 'money' THEN scale(0::money::numeric) ELSE modifier END,
    EXISTS (SELECT FROM pg_enum WHERE enumtypid = type AND enumlabel = ''),
    (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation),
    attname, format_type(atttypid, atttypmod), attnotnull,
    atthasdef OR attidentity <> '', attgenerated <> '', attidentity = 'a',
    EXISTS (SELECT FROM pg_constraint
        WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY (conkey)),
    format_type(type, -1)
FROM walk JOIN pg_type t ON t.oid = type
    JOIN pg_attribute ON attrelid = to_regclass($1) AND attnum = path[1]
WHERE typtype <> 'd'
ORDER BY path";

/// Among the table, its partitions, and what it is a view of.
const UNLOGGED: &str = "
WITH RECURSIVE tree (member) AS (
    SELECT to_regclass($1)::oid
    UNION SELECT part FROM tree, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = member
        UNION ALL SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
        WHERE ev_class = member AND classid = 'pg_rewrite'::regclass
            AND refclassid = 'pg_class'::regclass
    ) parts (part)
)
SELECT member::regclass FROM tree JOIN pg_class c ON c.oid = member
WHERE relpersistence = 'u' AND relkind = 'r' LIMIT 1";

/// A type's modifier counts the four bytes of a value's length.
const HEADER: i64 = 4;

pub const NAME_BYTES: usize = 63;

/// The most decimal places that PostgreSQL keeps of a second.
const SECOND_PLACES: i64 = 6;

/// Each field's bit in the upper half of an interval's modifier, the smallest field first.
const INTERVAL_FIELDS: [(u32, &str); 6] = [
    (12, "second"),
    (11, "minute"),
    (10, "hour"),
    (3, "day"),
    (1, "month"),
    (2, "year"),
];

#[derive(Clone)]
pub struct Table {
    /// With its schema.
    pub name: Name,
    pub columns: Vec<Column>,
    /// Nothing that it does with a row depends on how the row is sent: it is no view, and has no
    /// trigger, rule, row security or foreign key to itself.
    pub is_plain: bool,
    /// An insert neither needs nor makes a row of another table: it has no foreign key or partition.
    pub is_independent: bool,
    /// It has triggers or foreign keys that act in this session, and would not in a replica's.
    pub acts_as_origin: bool,
    /// It is no view and is not partitioned, so any table that inherits from it is another.
    pub is_ordinary: bool,
}

#[derive(Clone, Default)]
pub struct Column {
    pub name: String,
    pub of: Type,
    pub type_name: String,
    pub is_not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    pub is_always_identity: bool,
    pub is_primary: bool,
    /// Its type with no length and no domain, so that a cast to it never cuts a value.
    pub base_type: String,
    pub max_characters: Option<usize>,
}

impl Table {
    /// The name with its schema, if it is that of anything.
    pub fn find(client: &mut Client, name: &Name) -> Result<Option<Name>> {
        let row = client.query(FIND, &[&name.sql()])?.row();
        // In another encoding than UTF-8 a name may be longer, and the server would cut it.
        Ok((row.text(1) == name.table).then(|| Name::qualified(row.text(0), row.text(1))))
    }

    pub fn describe(client: &mut Client, name: &Name) -> Result<Self> {
        Self::read(client, name, &mut Request::default())
    }

    /// The same, and keeps others from altering it until the transaction ends.
    pub fn lock(client: &mut Client, name: &Name) -> Result<Self> {
        Self::read(client, name, &mut locking(name))
    }

    /// Locks it too, and gives a text that differs once it has been altered.
    pub fn version(client: &mut Client, name: &Name) -> Result<String> {
        let reply = client.execute(locking(name).run(VERSION, &[&name.sql()]))?;
        Ok(reply.row().text(0).to_owned())
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> Vec<String> {
        let columns = self.columns.iter().filter(|column| column.is_primary);
        columns.map(|column| column.name.clone()).collect()
    }

    /// Its name for a statement that must leave alone the tables that inherit from it.
    pub fn only(&self) -> String {
        let only = if self.is_ordinary { "ONLY " } else { "" };
        format!("{only}{}", self.name.sql())
    }

    /// Finds a missing privilege or unique index before there is a record to blame.
    pub fn check(&self, client: &mut Client, key: &[String]) -> Result<()> {
        let mut sql = format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", self.name.sql());
        if !key.is_empty() {
            sql += &format!(" ON CONFLICT ({}) DO NOTHING", quote_all(key));
        }
        match client.try_execute(client.request().run(&sql, &[]))?.refusal {
            Some(refusal) if refusal.sqlstate == "42P10" => {
                let name = &self.name;
                let why = format!("{name} has no primary key or unique index on exactly {key:?}");
                Err(Error::invalid_setting("key", why))
            }
            Some(refusal) => Err(refusal.error()),
            None => Ok(()),
        }
    }

    /// One of the tables behind `name` that a crash empties, if there is any.
    pub fn unlogged(client: &mut Client, name: &Name) -> Result<Option<String>> {
        let reply = client.query(UNLOGGED, &[&name.sql()])?;
        Ok(reply.rows.first().map(|row| row.text(0).to_owned()))
    }

    fn read(client: &mut Client, name: &Name, request: &mut Request) -> Result<Self> {
        let sql = name.sql();
        request.without_jit();
        let reply = client.execute(request.run(TABLE, &[&sql]).run(COLUMNS, &[&sql]))?;
        let Some((table, types)) = reply.rows.split_first() else {
            let message = format!(
                "the table {name} does not exist; create it, set `create`, or correct `table`, where \
                 a name with capitals needs double quotes"
            );
            let error = Error::transient(code::UNKNOWN_TOPIC, message);
            return Err(error.with_detail("sqlstate", "42P01"));
        };
        let (mut types, mut columns) = (types.iter().peekable(), Vec::new());
        while let Some(row) = types.next() {
            columns.push(Column::new(row, type_of(row, &mut types)));
        }
        Ok(Self {
            name: Name::qualified(table.text(0), table.text(1)),
            is_plain: table.is_true(2),
            is_independent: table.is_true(3),
            acts_as_origin: table.is_true(4),
            is_ordinary: table.is_true(5),
            columns,
        })
    }
}

impl Column {
    /// Whether it is for whole numbers, and cannot hold this JSON number.
    pub fn is_outgrown_by(&self, json: &str) -> bool {
        let limit = match &*self.type_name {
            "smallint" => 1 << 15,
            "integer" => 1 << 31,
            "bigint" => 1 << 63,
            _ => return false,
        };
        whole_number(json).is_none_or(|number| !(-limit..limit).contains(&number))
    }

    /// By an update.
    pub fn can_be_set(&self) -> bool {
        !self.is_generated && !self.is_always_identity
    }

    fn new(row: &Row, of: Type) -> Self {
        let has_length = ["varchar", "bpchar"].contains(&row.text(1));
        let length = usize::try_from(row.number::<i64>(4) - HEADER).ok();
        Self {
            name: row.text(7).to_owned(),
            of,
            type_name: row.text(8).to_owned(),
            is_not_null: row.is_true(9),
            has_default: row.is_true(10),
            is_generated: row.is_true(11),
            is_always_identity: row.is_true(12),
            is_primary: row.is_true(13),
            base_type: row.text(14).to_owned(),
            max_characters: length.filter(|_| has_length),
        }
    }
}

/// Creates that of a table, if it is missing. `IF NOT EXISTS` would always need the privilege.
pub fn create_schema(client: &mut Client, table: &Name) -> Result<()> {
    let exists = "SELECT FROM pg_namespace WHERE nspname = $1";
    if let Some(schema) = &table.schema
        && client.query(exists, &[schema])?.rows.is_empty()
    {
        client.query(&format!("CREATE SCHEMA {}", quote(schema)), &[])?;
    }
    Ok(())
}

/// For a list of columns in a statement.
pub fn quote_all(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| quote(name))).join(", ")
}

/// Preparing takes the lock, and unlike LOCK TABLE works with grants on single columns.
fn locking(name: &Name) -> Request {
    let mut request = Request::default();
    request.prepare("", &format!("INSERT INTO {} DEFAULT VALUES", name.sql()));
    request
}

/// Takes the rows of its parts from `rest`.
fn type_of(row: &Row, rest: &mut Peekable<slice::Iter<'_, Row>>) -> Type {
    let (mut parts, mut delimiter) = (Vec::new(), ',');
    while let Some(part) = rest.next_if(|next| next.number::<u32>(0) > row.number(0)) {
        delimiter = part.text(3).chars().next().unwrap_or(delimiter);
        parts.push(type_of(part, rest));
    }
    match row.text(2) {
        "A" => Type::Array(parts.pop().unwrap_or_default().into(), delimiter),
        "R" => Type::Range(parts.pop().unwrap_or_default().into()),
        "C" => Type::Composite(parts),
        _ => Type::Single(kind_of(row)),
    }
}

fn kind_of(row: &Row) -> Kind {
    let modifier: i64 = row.number(4);
    // An interval has its fields in the upper half.
    let time = |clock| Kind::Time(clock, (modifier & 0xffff).min(SECOND_PLACES) as u32);
    match (row.text(1), row.text(2)) {
        ("json" | "jsonb", _) => Kind::Json,
        ("bytea", _) => Kind::Bytes,
        ("int2" | "int4" | "int8", _) => Kind::Integer,
        // The scale is a signed number of eleven bits.
        ("numeric", _) => {
            Kind::Decimal((modifier >= HEADER).then(|| (modifier - HEADER) << 53 >> 53))
        }
        ("money", _) => Kind::Money(modifier),
        ("float4", _) => Kind::Real,
        ("float8", _) => Kind::Double,
        ("date", _) => time(Clock::Date),
        ("timestamp", _) => time(Clock::Timestamp),
        ("timestamptz", _) => time(Clock::Instant),
        ("time", _) => time(Clock::Time),
        ("timetz", _) => time(Clock::ZonedTime),
        ("interval", _) => {
            let smallest =
                (INTERVAL_FIELDS.iter()).find(|(bit, _)| (modifier >> 16 >> bit) & 1 == 1);
            match smallest {
                Some((_, "second")) | None => time(Clock::Interval),
                Some((_, unit)) => Kind::Coarse(unit),
            }
        }
        ("bool", _) => Kind::Boolean,
        ("uuid", _) => Kind::Uuid,
        ("bpchar", _) => Kind::Padded,
        // Its collation takes some different texts for equal.
        ("text" | "varchar", _) if row.is_true(6) => Kind::Caseless,
        ("varchar", _) if modifier >= HEADER => Kind::Limited((modifier - HEADER) as usize),
        ("name", _) => Kind::Cut(NAME_BYTES),
        ("char", _) => Kind::Cut(1),
        ("citext", _) => Kind::Caseless,
        ("macaddr" | "macaddr8", _) => Kind::NeverEmpty,
        // An enum, unless it has an empty label.
        (_, "E") if !row.is_true(5) => Kind::NeverEmpty,
        // Shapes, addresses and other numbers.
        (_, "G" | "I" | "N") => Kind::NeverEmpty,
        _ => Kind::Text,
    }
}
