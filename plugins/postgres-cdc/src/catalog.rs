//! The tables that the settings select, and how each is published, at one moment.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use penstock_sdk::Result;
use penstock_sdk::cdc::TableName;
use postgres_client::Client;
use xxhash_rust::xxh3::xxh3_64;

use crate::id::Lsn;
use crate::publication::{Place, Publication};
use crate::relation::{Column, Outline, Relation};
use crate::settings::Config;
use crate::sql::{View, qualified, simple};

/// The first that can publish stored generated columns.
pub const GENERATED_COLUMNS_VERSION: u32 = 18;

/// Recovery discards all statistics, the archiver's among them.
const BEGIN: &str = "
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SELECT pg_current_snapshot(), pg_current_wal_insert_lsn() - '0/0', pg_current_wal_flush_lsn() - '0/0',
    concat((SELECT stats_reset FROM pg_stat_archiver), ' ', pg_stat_get_db_stat_reset_time(oid))
FROM pg_database WHERE datname = current_database()";

pub struct Catalog {
    pub view: View,
    /// No transaction that it saw commits after this.
    pub mark: Lsn,
    /// How far the log was on disk.
    pub end: Lsn,
    /// Changes when the statistics begin again.
    statistics: String,
    /// Those that are there, of the names asked for.
    pub publications: Vec<Publication>,
    pub tables: BTreeMap<TableName, Table>,
    /// The table that each relation is, or is a partition of.
    owners: HashMap<u32, TableName>,
}

/// A selected table that is no partition of another such.
pub struct Table {
    /// The table itself, and then its partitions at every level.
    pub parts: Vec<Part>,
    /// Those that are published.
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// The publication's row filter.
    pub filter: Option<String>,
}

pub struct Part {
    pub name: TableName,
    pub relation: Relation,
    /// It and its ancestors.
    pub lineage: Vec<Place>,
    pub is_partitioned: bool,
    pub is_logged: bool,
    /// Which of its changes are published.
    pub has_inserts: bool,
    pub has_edits: bool,
}

impl Catalog {
    pub fn read(
        client: &mut Client,
        config: &Config,
        names: &[String],
        version: u32,
    ) -> Result<Self> {
        let moment = simple(client, BEGIN)?.row();
        let mut catalog = Self {
            view: View::parse(moment.text(0)),
            mark: Lsn(moment.number(1)),
            end: Lsn(moment.number(2)),
            statistics: moment.text(3).to_owned(),
            publications: Vec::new(),
            tables: BTreeMap::new(),
            owners: HashMap::new(),
        };
        let outcome = catalog.fill(client, config, names, version);
        let ended = simple(client, "ROLLBACK");
        outcome.and(ended).map(|_| catalog)
    }

    pub fn owner(&self, oid: u32) -> Option<&Table> {
        self.tables.get(self.owners.get(&oid)?)
    }

    /// The tables that `tables` names, and that are not there.
    pub fn missing<'a>(&self, config: &'a Config) -> impl Iterator<Item = &'a TableName> {
        let parts = self.tables.values().flat_map(|table| &table.parts);
        let present: HashSet<_> = parts.map(|part| &part.name).collect();
        (config.named.iter())
            .filter(move |name| config.filter.selects(name) && !present.contains(name))
    }

    /// The publication for all changes.
    pub fn main_publication(&self, config: &Config) -> Option<&Publication> {
        (self.publications.first()).filter(|it| it.name == config.publications[0])
    }

    /// Whether the publications are the pipeline's to make and alter.
    pub fn is_kept(&self, config: &Config) -> bool {
        (self.main_publication(config)).is_none_or(|it| it.keeper(config).is_some())
    }

    /// Differs from what it was if the log has not covered the table all along. A stored format.
    pub fn identity(&self, table: &Table) -> String {
        let root = table.root();
        let mut entries = BTreeSet::new();
        let mut files = Vec::new();
        for publication in &self.publications {
            entries.extend(
                table
                    .parts
                    .iter()
                    .filter_map(|it| publication.entry(&it.lineage)),
            );
            if publication.is_via_root && root.is_partitioned {
                // The truncation of a partition is then not published.
                files.extend(
                    table
                        .leaves()
                        .map(|leaf| (leaf.relation.file, leaf.relation.oid)),
                );
            }
        }
        // A partition that has never been rewritten, as a new one, makes no difference.
        files.retain(|(file, oid)| file != oid);
        let numbers = (entries.into_iter())
            .chain(files.into_iter().map(|(file, _)| file))
            .chain((table.key_columns()).map(|column| column.number as u32));
        let mut bytes = Vec::from_iter(numbers.flat_map(u32::to_be_bytes));
        if table.leaves().any(|leaf| !leaf.has_edits) {
            // Only the statistics would tell of an update.
            bytes.extend(self.statistics.as_bytes());
        }
        format!("{} {:016x}", root.relation.oid, xxh3_64(&bytes))
    }

    fn fill(
        &mut self,
        client: &mut Client,
        config: &Config,
        names: &[String],
        version: u32,
    ) -> Result<()> {
        for name in names {
            self.publications.extend(Publication::find(client, name)?);
        }
        let outlines = Outline::all(client)?;
        let by_oid: HashMap<_, _> = outlines.iter().map(|it| (it.oid, it)).collect();
        let follows = config.follows_publication && !self.is_kept(config);
        let mut chosen = Vec::new();
        for outline in &outlines {
            let parent = |it: &&Outline| by_oid.get(&it.parent?).copied();
            let chain = Vec::from_iter(std::iter::successors(Some(outline), parent));
            let lineage = Vec::from_iter(chain.iter().map(|it| Place {
                oid: it.oid,
                schema: it.schema_oid,
            }));
            let is_published =
                |from| (self.publications.iter()).any(|it| it.entry(&lineage[from..]).is_some());
            let is_selected = |at: &usize| {
                config.filter.selects(&name_of(chain[*at])) && (!follows || is_published(*at))
            };
            if let Some(depth) = (0..chain.len()).rfind(is_selected) {
                chosen.push((depth, name_of(chain[depth]), outline, lineage));
            }
        }
        chosen.sort_by_key(|(depth, ..)| *depth);
        let mut relations = Relation::find(client, chosen.iter().map(|(_, _, it, _)| it.oid))?;
        for (_, owner, outline, lineage) in chosen {
            let Some(relation) = relations.remove(&outline.oid) else {
                continue;
            };
            let mut covering = self
                .publications
                .iter()
                .filter(|it| it.entry(&lineage).is_some());
            let part = Part {
                name: name_of(outline),
                relation,
                is_partitioned: outline.is_partitioned,
                is_logged: outline.is_logged,
                has_inserts: covering.clone().any(|it| it.has_inserts),
                has_edits: covering.any(|it| it.has_edits),
                lineage,
            };
            self.owners.insert(outline.oid, owner.clone());
            match self.tables.get_mut(&owner) {
                Some(table) => table.parts.push(part),
                None => _ = self.tables.insert(owner, self.table_of(part, version)),
            }
        }
        Ok(())
    }

    fn table_of(&self, root: Part, version: u32) -> Table {
        let covering = (self.publications.iter()).find(|it| it.entry(&root.lineage).is_some());
        let restriction = covering.and_then(|it| it.restriction(root.lineage[0]));
        let has_generated = (covering.or(self.publications.first()))
            .map_or(version >= GENERATED_COLUMNS_VERSION, |it| {
                it.has_generated_columns
            });
        let is_published = |column: &&Column| match restriction.and_then(|it| it.columns.as_ref()) {
            Some(numbers) => numbers.contains(&column.number),
            None => column.generated.is_empty() || column.generated == "s" && has_generated,
        };
        let key = || root.relation.indexed_columns();
        let key = key().filter(|_| key().all(|column| is_published(&column)));
        Table {
            columns: root
                .relation
                .columns
                .iter()
                .filter(is_published)
                .cloned()
                .collect(),
            key: key.map(|column| column.name.clone()).collect(),
            filter: restriction.and_then(|it| it.filter.clone()),
            parts: vec![root],
        }
    }
}

impl Table {
    pub fn root(&self) -> &Part {
        &self.parts[0]
    }

    /// The parts that hold rows.
    pub fn leaves(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| !part.is_partitioned)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        (self.root().relation.indexed_columns()).take(self.key.len())
    }

    /// Whether the log has all of a part's changes that it can have.
    pub fn covers(&self, leaf: &Part) -> bool {
        leaf.has_inserts && (leaf.has_edits || !leaf.relation.identifies_rows(&self.key))
    }

    pub fn is_published(&self) -> bool {
        self.leaves()
            .all(|leaf| leaf.is_logged && self.covers(leaf))
    }

    /// What follows `FROM`. A table's heirs are tables of their own, unlike its partitions.
    pub fn sql(&self) -> String {
        let only = if self.root().is_partitioned {
            ""
        } else {
            "ONLY "
        };
        format!("{only}{}", qualified(&self.root().name))
    }

    /// Under this, a comparison of keys agrees with the index's order.
    pub fn search_path(&self) -> &str {
        (self.root().relation.index.as_ref()).map_or("pg_catalog", |index| &index.search_path)
    }
}

fn name_of(outline: &Outline) -> TableName {
    TableName::new(&outline.schema, &outline.name)
}
