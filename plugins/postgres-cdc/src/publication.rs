//! A publication, as the server's catalog has it. `pg_publication_tables` would say the same, but
//! waits for any lock on a table.

use std::collections::HashMap;

use penstock_sdk::Result;
use postgres_client::Client;

use crate::settings::Config;
use crate::sql::select;

const PUBLICATION: &str = "
SELECT p.oid::int8, pubname AS name, obj_description(p.oid, 'pg_publication') AS comment,
    puballtables AS has_all_tables, pubinsert AND pubtruncate AS has_inserts,
    pubupdate AND pubdelete AS has_edits, pubviaroot AS is_via_root,
    coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS has_generated_columns,
    (SELECT coalesce(json_object_agg(pnnspid, oid::int8), '{}')
        FROM pg_publication_namespace WHERE pnpubid = p.oid) AS schemas,
    (SELECT coalesce(json_object_agg(prrelid, json_build_object('oid', oid::int8,
            'name', prrelid::regclass, 'columns', prattrs::int2[], 'filter', pg_get_expr(prqual, prrelid))), '{}')
        FROM pg_publication_rel WHERE prpubid = p.oid) AS tables
FROM pg_publication p WHERE pubname = $1";

#[derive(serde::Deserialize)]
pub struct Publication {
    oid: u32,
    pub name: String,
    comment: Option<String>,
    pub has_all_tables: bool,
    /// And truncations.
    pub has_inserts: bool,
    /// Updates and deletes.
    pub has_edits: bool,
    /// A partition's changes come under the name of its topmost published ancestor.
    pub is_via_root: bool,
    pub has_generated_columns: bool,
    /// The OID of each schema's entry, by its own.
    schemas: HashMap<u32, u32>,
    pub tables: HashMap<u32, Member>,
}

#[derive(serde::Deserialize)]
pub struct Member {
    /// Of the entry, so it is another if the table leaves and comes back.
    oid: u32,
    /// As in SQL.
    pub name: String,
    pub columns: Option<Vec<i16>>,
    pub filter: Option<String>,
}

/// A relation, and the schema that it is in.
#[derive(Clone, Copy)]
pub struct Place {
    pub oid: u32,
    pub schema: u32,
}

impl Publication {
    pub fn find(client: &mut Client, name: &str) -> Result<Option<Self>> {
        Ok(select(client, PUBLICATION, &[name])?.pop())
    }

    /// The OID of the entry that publishes a relation. `lineage` is that and its ancestors.
    pub fn entry(&self, lineage: &[Place]) -> Option<u32> {
        let of = |place: &Place| {
            let table = self.tables.get(&place.oid).map(|member| member.oid);
            self.schemas.get(&place.schema).copied().or(table)
        };
        match self.has_all_tables {
            true => lineage.first().map(|_| self.oid),
            false => lineage.iter().rev().find_map(of),
        }
    }

    /// The entry that leaves out some of a relation's columns or rows.
    pub fn restriction(&self, place: Place) -> Option<&Member> {
        let is_whole = self.has_all_tables || self.schemas.contains_key(&place.schema);
        let member = self.tables.get(&place.oid).filter(|_| !is_whole);
        member.filter(|it| it.columns.is_some() || it.filter.is_some())
    }

    /// The instance of the pipeline that made it, if it was made for this slot. No other is altered.
    pub fn keeper(&self, config: &Config) -> Option<&str> {
        self.comment.as_ref()?.strip_prefix(&comment(config, ""))
    }
}

/// Marks a publication as a pipeline's own. It is a stored format.
pub fn comment(config: &Config, instance: &str) -> String {
    format!(
        "Kept by Penstock for the slot {}, instance {instance}",
        config.slot
    )
}
