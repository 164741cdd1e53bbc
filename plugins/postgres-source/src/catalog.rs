//! Which tables there are, and what each can be read by.

use std::collections::BTreeSet;

use penstock_sdk::cdc::wildcard_matches;
use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, Name, Reply, Row, quote};
use xxhash_rust::xxh3::xxh3_64;

use crate::id::Kind;

/// Queries already pass over a partition that is being detached. Older servers lack that column.
const LINKS: &str = "
links AS (SELECT inhrelid, inhparent FROM pg_inherits i
    WHERE to_jsonb(i) ->> 'inhdetachpending' IS DISTINCT FROM 'true')";

/// A foreign table is listed only if it holds rows of another.
const TABLES: &str = "
SELECT nspname, relname, pg_table_is_visible(c.oid), relispartition, relkind, c.oid, parents
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN (SELECT inhrelid, string_agg(inhparent::text, ' ') AS parents FROM links GROUP BY 1) l
    ON inhrelid = c.oid
WHERE (relkind IN ('r', 'p', 'm') OR relkind = 'f' AND parents IS NOT NULL)
    AND nspname !~ '^pg_' AND nspname <> 'information_schema'";

const STORAGE: &str = "
tree (member) AS (
    SELECT $1::text::regclass::oid
    UNION SELECT inhrelid FROM tree JOIN pg_class p ON p.oid = member AND relkind = 'p'
        JOIN links ON inhparent = member
)
SELECT $1::text::regclass::oid, row_security_active($1::text), string_agg(member::text, ' '),
    string_agg(relfilenode::text, ' ' ORDER BY member),
    (SELECT string_agg(concat_ws(' ', attnum, atttypid, atttypmod), ',' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0)
FROM tree JOIN pg_class c ON c.oid = member";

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
        AND indpred IS NULL AND indnkeyatts = 1 AND indkey[0] = attnum),
    seqrelid, pg_relation_filenode(seqrelid), seqincrement > 0 AND seqcache = 1 AND NOT seqcycle,
    atthasdef
FROM walk JOIN pg_type t ON t.oid = type
    JOIN pg_attribute ON attrelid = $1::text::regclass AND attnum = number
    LEFT JOIN pg_sequence ON seqrelid = coalesce(
        (SELECT min(objid) FROM pg_depend WHERE attidentity <> '' AND deptype = 'i'
            AND refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum),
        (SELECT min(refobjid) FROM pg_attrdef d JOIN pg_depend ON objid = d.oid
            WHERE adrelid = attrelid AND adnum = attnum AND classid = 'pg_attrdef'::regclass
                AND refclassid = 'pg_class'::regclass AND refobjid <> attrelid
                AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%)'))
WHERE typtype <> 'd'
ORDER BY 5";

#[derive(Clone)]
pub struct Table {
    /// With its schema.
    pub name: Name,
    /// The search path finds it with no schema.
    pub is_visible: bool,
    pub is_partition: bool,
    pub is_partitioned: bool,
    pub is_view: bool,
    pub oid: u32,
    /// The tables that it inherits from, or is a partition of.
    pub parents: Vec<u32>,
    /// The rest is known once it is chosen. These are itself and its partitions at any depth.
    pub members: BTreeSet<u32>,
    pub cursor: Option<String>,
    /// The settings vouch for its cursor.
    pub is_rising: bool,
}

/// Where a table's rows are at this moment.
pub struct Storage {
    pub oid: u32,
    pub hides_rows: bool,
    /// Itself and its partitions.
    pub members: BTreeSet<u32>,
    /// Changes with TRUNCATE, but also when rows are only moved, as by VACUUM FULL.
    pub files: u64,
    pub columns: u64,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_nullable: bool,
    /// The sequence that gives its values, and that one's file, which changes with RESTART.
    pub sequence: Option<u32>,
    pub sequence_file: u32,
    /// The sequence hands its values out in rising order, whichever session asks.
    is_orderly: bool,
    has_default: bool,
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

pub fn tables(client: &mut Client) -> Result<Vec<Table>> {
    let sql = format!("WITH {LINKS} {TABLES}");
    let rows = client.execute(client.request().run(&sql, &[]))?.rows;
    let tables = rows.iter().map(|row| Table {
        name: Name::qualified(row.text(0), row.text(1)),
        is_visible: row.is_true(2),
        is_partition: row.is_true(3) && row.bytes(6).is_some(),
        is_partitioned: row.text(4) == "p",
        is_view: row.text(4) == "m",
        oid: row.number(5),
        parents: oids(row.text(6)).collect(),
        members: BTreeSet::new(),
        cursor: None,
        is_rising: false,
    });
    Ok(tables.collect())
}

pub fn storage(client: &mut Client, table: &Name) -> Result<Storage> {
    let row = describe(client, &format!("WITH RECURSIVE {LINKS}, {STORAGE}"), table)?.row();
    Ok(Storage {
        oid: row.number(0),
        hides_rows: row.is_true(1),
        members: oids(row.text(2)).collect(),
        files: xxh3_64(row.text(3).as_bytes()),
        columns: xxh3_64(row.text(4).as_bytes()),
    })
}

fn describe(client: &mut Client, sql: &str, table: &Name) -> Result<Reply> {
    client.execute(client.request().without_jit().run(sql, &[&table.sql()]))
}

fn oids(list: &str) -> impl Iterator<Item = u32> {
    list.split(' ').filter_map(|oid| oid.parse().ok())
}

/// The primary key follows the `chosen` column, to order the rows that share a value of it.
pub fn keys(client: &mut Client, table: &Name, chosen: Option<&str>) -> Result<Keys> {
    let refuse = |why: String| {
        let advice = "set `cursor` to a rising column that is unique or has a primary key beside \
                      it, or put the table in `exclude`";
        Error::invalid_config(format!("{table} {why}; {advice}"))
    };
    let rows = describe(client, COLUMNS, table)?.rows;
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
    let (name, type_name) = (&first.name, &first.type_name);
    if !first.keeps_order {
        return Err(refuse(format!(
            "cannot be read by {name:?}, since its type is {type_name}, and not a whole or decimal \
             number, date, timestamp, UUID or text"
        )));
    }
    if primary.is_empty() && !first.is_unique {
        let why = format!("has no primary key, and no unique index on {name:?}");
        return Err(refuse(why));
    }
    let rest = primary.iter().filter(|column| column.name != *name);
    let cursor = [first].into_iter().chain(rest).cloned().collect();
    Ok(Keys { cursor, primary })
}

impl Keys {
    /// To name a number or a time as the `cursor` is to say that it rises.
    pub fn require_rise(&self, table: &Name, is_named: bool) -> Result<()> {
        let first = &self.cursor[0];
        let why = match first.kind {
            Kind::Uuid => "it is a UUID",
            Kind::Text => "it is text",
            _ if first.is_orderly => return Ok(()),
            _ if first.sequence.is_some() => "its sequence falls, cycles or has a CACHE above 1",
            _ if is_named => return Ok(()),
            _ if self.primary.len() > 1 => "it is only the first column of the primary key",
            _ if first.has_default && !first.is_time() => "its default is no sequence",
            _ => return Ok(()),
        };
        Err(Error::invalid_config(format!(
            "the cursor {:?} of {table} is not known to rise, as {why}, so polling would miss rows; \
             set `cursor` to a column that does, or put the table in `rising` if this one does, or \
             in `exclude`",
            first.name
        )))
    }
}

impl Table {
    pub fn matches_any<'a>(&self, patterns: impl IntoIterator<Item = &'a Name>) -> bool {
        patterns.into_iter().any(|pattern| self.matches(pattern))
    }

    pub fn matches(&self, pattern: &Name) -> bool {
        let in_schema = match (&pattern.schema, &self.name.schema) {
            (Some(pattern), Some(schema)) => wildcard_matches(pattern, schema),
            _ => self.is_visible,
        };
        in_schema && wildcard_matches(&pattern.table, &self.name.table)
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
            sequence: row.text(6).parse().ok(),
            sequence_file: row.number(7),
            is_orderly: row.is_true(8),
            has_default: row.is_true(9),
        }
    }

    pub fn is_time(&self) -> bool {
        matches!(self.kind, Kind::Date | Kind::Timestamp | Kind::Instant)
    }

    /// Of the table `t`.
    pub fn sql(&self) -> String {
        format!("t.{}", quote(&self.name))
    }
}
