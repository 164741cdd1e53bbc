//! A table or a partition, as the server's catalog has it.

use std::collections::{BTreeSet, HashMap};

use penstock_sdk::Result;
use postgres_client::Client;

use crate::sql::{array, select};

/// Changes with any column of the relation `c`.
pub const SHAPE: &str = "(
    SELECT concat(c.oid, sha256(textsend(string_agg(
        concat_ws(' ', attnum, attname, atttypid, atttypmod), ',' ORDER BY attnum))))
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)";

/// What `initdb` makes has lower OIDs, and cannot be published.
const OUTLINES: &str = "
SELECT c.oid::int8, relnamespace::int8 AS schema_oid, nspname AS schema, relname AS name,
    relkind = 'p' AS is_partitioned, relpersistence = 'p' AND relkind <> 'f' AS is_logged,
    (SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) AS parent
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid >= 16384 AND relpersistence <> 't' AND nspname <> 'information_schema'
    AND (relkind IN ('r', 'p') OR relkind = 'f' AND relispartition)
ORDER BY nspname, relname";

/// Attaching a table rewrites the catalog's rows of its columns, but not those of its system columns.
const DETAILS: &str = "
    c.oid::int8, relreplident AS identity, relfilenode::int8 AS file, reltuples::int8 AS rows,
    pg_has_role(relowner, 'USAGE') AS is_owned,
    has_schema_privilege(relnamespace, 'USAGE') IS NOT FALSE AS may_use_schema,
    has_table_privilege(c.oid, 'SELECT') IS NOT FALSE AS may_select,
    row_security_active(c.oid) AS hides_rows,
    pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid) AS edits,
    (SELECT xmin::text::int8 FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) AS attached_by,
    relispartition AND EXISTS (SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
        WHERE attrelid = c.oid AND own.attnum > 0 AND NOT own.attisdropped AND system.attnum = -1
            AND own.xmin = system.xmin AND own.cmin = system.cmin) AS is_born_partition,
    (SELECT coalesce(json_agg(json_build_array(attnum, attname, atttypid::int8, atttypmod, attgenerated,
            atthasdef OR atthasmissing OR attidentity <> '') ORDER BY attnum), '[]')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
    (SELECT json_build_object('columns', (indkey::int2[])[0:indnkeyatts - 1], 'is_primary', indisprimary,
            'search_path', (SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ',')
                FROM pg_opclass WHERE oid = ANY (indclass)))
        FROM pg_index WHERE indrelid = c.oid AND indimmediate AND indisvalid
            AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END) AS index
FROM pg_class c WHERE c.oid = ANY ($1::oid[])";

/// Enough to tell whether it is read.
#[derive(serde::Deserialize)]
pub struct Outline {
    pub oid: u32,
    pub schema_oid: u32,
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    pub is_logged: bool,
    /// Of a partition.
    pub parent: Option<u32>,
}

#[derive(serde::Deserialize)]
pub struct Relation {
    pub oid: u32,
    /// `pg_class.relreplident`.
    identity: char,
    /// Changes when it is rewritten or truncated.
    pub file: u32,
    /// An estimate, or -1.
    pub rows: i64,
    pub is_owned: bool,
    pub may_use_schema: bool,
    pub may_select: bool,
    pub hides_rows: bool,
    /// How many rows the statistics have seen updated or deleted.
    pub edits: u64,
    /// The transaction that made it a partition.
    pub attached_by: Option<u32>,
    /// It has never had rows outside of its parent.
    pub is_born_partition: bool,
    pub columns: Vec<Column>,
    /// That of its replica identity, or else its primary key. A deferrable one does not count: the
    /// server does not log by it, and two rows may share a key for a time.
    pub index: Option<Index>,
    pub shape: String,
}

#[derive(Clone, serde::Deserialize)]
pub struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// `s` for stored, `v` for virtual, or empty.
    pub generated: String,
    /// Adding it has given the rows that were there a value.
    pub is_filled: bool,
}

#[derive(serde::Deserialize)]
pub struct Index {
    pub columns: Vec<i16>,
    pub is_primary: bool,
    /// Where its operators are.
    pub search_path: String,
}

impl Outline {
    pub fn all(client: &mut Client) -> Result<Vec<Self>> {
        select(client, OUTLINES, &[])
    }
}

impl Relation {
    pub fn find(
        client: &mut Client,
        oids: impl Iterator<Item = u32>,
    ) -> Result<HashMap<u32, Self>> {
        let sql = format!("SELECT {SHAPE} AS shape, {DETAILS}");
        let found = select::<Self>(client, &sql, &[&array(oids)])?;
        Ok(found.into_iter().map(|it| (it.oid, it)).collect())
    }

    pub fn is_identity_full(&self) -> bool {
        self.identity == 'f'
    }

    pub fn indexed_columns(&self) -> impl Iterator<Item = &Column> {
        let numbers = self.index.iter().flat_map(|index| &index.columns);
        numbers.filter_map(|number| self.columns.iter().find(|it| it.number == *number))
    }

    /// Whether its updates and deletes would name a row of a table with this key. If not, the
    /// server may refuse them while they are published.
    pub fn identifies_rows(&self, key: &[String]) -> bool {
        match self.identity {
            'f' => !self.columns.iter().any(|column| column.generated == "v"),
            'n' => false,
            _ => {
                let own = BTreeSet::from_iter(self.indexed_columns().map(|column| &column.name));
                !key.is_empty() && own == BTreeSet::from_iter(key)
            }
        }
    }
}
