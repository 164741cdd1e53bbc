//! What the changes of a relation in the log stand for.

use penstock_sdk::Result;
use penstock_sdk::cdc::{Object, TableName};
use postgres_client::Client;

use crate::catalog::Table;
use crate::id::Lsn;
use crate::pgoutput::Relation;
use crate::row::{self, Layout};
use crate::settings::Config;
use crate::tables::Tables;
use crate::types::Types;

pub struct Target {
    /// For a partition, that of its table.
    pub name: TableName,
    pub layout: Layout,
    /// An update or a delete has the whole of the old row.
    pub has_old_rows: bool,
    pub is_partition: bool,
    /// The members of `source` that never change.
    pub source: Vec<u8>,
}

impl Target {
    /// `None` if it is not read. `relation` is as it was at `commit`, and the catalog may be newer.
    pub fn new(
        relation: &Relation,
        commit: Lsn,
        tables: &Tables,
        types: &mut Types,
        client: &mut Client,
        config: &Config,
    ) -> Result<Option<Self>> {
        let former = tables.drift.former_table(relation.oid, commit);
        let table = match &former {
            Some(name) => tables.catalog.tables.get(name),
            None => tables.catalog.owner(relation.oid),
        };
        let root = table
            .map(Table::root)
            .filter(|it| it.relation.oid != relation.oid);
        let parent = former.or_else(|| root.map(|root| root.name.clone()));
        let is_partition = parent.is_some();
        let name = parent.unwrap_or_else(|| TableName::new(&relation.schema, &relation.name));
        if !config.filter.selects(&name) {
            return Ok(None);
        }
        let mut columns = Vec::new();
        for column in &relation.columns {
            let known = types.get(client, column.type_oid, column.modifier)?;
            columns.push((column.name.clone(), known));
        }
        let is_parent = |it: &&Table| {
            (it.parts.iter()).any(|it| it.is_partitioned && it.relation.oid == relation.oid)
        };
        let has_old_rows = match table.filter(is_parent) {
            // The log has the old row as the partition's identity has it.
            Some(table) => table.leaves().all(|it| it.relation.is_identity_full()),
            None => relation.is_identity_full,
        };
        let mut source = Vec::new();
        Object::new(&mut source)
            .with_all(&row::source(&config.database, &name))
            .end();
        Ok(Some(Self {
            layout: Layout::new(columns, key(relation, table)),
            name,
            has_old_rows,
            is_partition,
            source,
        }))
    }
}

/// The catalog's key, in its order, unless the log went by another at that time.
fn key(relation: &Relation, table: Option<&Table>) -> Vec<usize> {
    let is_logged =
        |index: &usize| relation.columns[*index].is_identity && !relation.is_identity_full;
    let logged = Vec::from_iter((0..relation.columns.len()).filter(is_logged));
    let index_of = |name: &String| relation.columns.iter().position(|it| it.name == *name);
    let present: Option<Vec<_>> = table.and_then(|it| it.key.iter().map(index_of).collect());
    let fits = |key: &Vec<usize>| {
        key.is_empty()
            || logged.is_empty()
            || key.len() == logged.len() && key.iter().all(is_logged)
    };
    present.filter(fits).unwrap_or(logged)
}
