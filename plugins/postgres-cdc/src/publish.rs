//! Keeps the pipeline's own publications in step with its tables, or says what an administrator
//! must run.
//!
//! The server refuses an update of a table that has no replica identity, if a publication would
//! carry it. So such tables go into a second publication, of inserts and truncations alone.

use std::collections::BTreeMap;

use penstock_sdk::Result;
use postgres_client::{Client, literal, quote};

use crate::catalog::{Catalog, GENERATED_COLUMNS_VERSION, Part, Table};
use crate::problem::Problem;
use crate::publication::{Publication, comment};
use crate::server::Facts;
use crate::settings::Config;
use crate::sql::{LOCK_NOT_AVAILABLE, has_state, qualified, simple};

/// Just over the server's `deadlock_timeout`, after which an autovacuum gives way. This lock keeps
/// no reader or writer waiting.
const LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = 1500";

/// Each table of a statement takes a place in the server's table of locks.
const TABLES_AT_ONCE: usize = 64;

/// A table is locked, was dropped or renamed, or is published already.
const PASSING: [&str; 4] = [LOCK_NOT_AVAILABLE, "42P01", "42704", "42710"];

/// What each of the two publications carries.
const KINDS: [&str; 2] = ["insert, update, delete, truncate", "insert, truncate"];

/// What the publications lack.
#[derive(Default)]
pub struct Plan {
    /// The pipeline can run these itself.
    statements: Vec<String>,
    pub problems: Vec<Problem>,
}

/// The members of each of the two publications, by OID.
type Members<'a> = [BTreeMap<u32, &'a Part>; 2];

impl Plan {
    pub fn new(catalog: &Catalog, config: &Config, facts: &Facts) -> Self {
        let mut plan = Self::default();
        let mut tables = Vec::from_iter(catalog.tables.values());
        tables.retain(|table| plan.admit(table, config, facts));
        let members = members(&tables);
        match catalog.main_publication(config) {
            None => plan.create(&members, catalog, config, facts),
            Some(main) if main.keeper(config).is_some() => {
                plan.alter(&members, catalog, config, facts)
            }
            Some(main) => tables
                .iter()
                .for_each(|table| plan.compare(table, main, catalog)),
        }
        plan
    }

    pub fn has_work(&self) -> bool {
        !self.statements.is_empty()
    }

    /// What cannot be done just now is left for the next plan.
    pub fn run(&self, client: &mut Client) -> Result<()> {
        for statement in &self.statements {
            match simple(client, &format!("{LOCK_TIMEOUT}; {statement}")) {
                Err(error) if PASSING.iter().any(|it| has_state(&error, it)) => {}
                outcome => _ = outcome?,
            }
        }
        Ok(())
    }

    fn add(&mut self, why: impl Into<String>, statement: impl Into<Option<String>>) {
        self.problems.push(Problem::new(why, statement));
    }

    /// Says whether the table can be published at all.
    fn admit(&mut self, table: &Table, config: &Config, facts: &Facts) -> bool {
        let (Part { name, relation, .. }, user) = (table.root(), quote(&facts.user));
        let sql = qualified(name);
        // A wildcard does not reach an unlogged table.
        if !table.root().is_logged && !config.named.contains(name) {
            return false;
        }
        for part in &table.parts {
            let own = qualified(&part.name);
            if !part.is_logged {
                let why = format!("{own} is unlogged or foreign, so the log lacks its changes");
                self.add(why, format!("ALTER TABLE {own} SET LOGGED"));
            }
            if config.filter.rules_out(&part.name) {
                let why = format!("`exclude` has {own}, but {sql} is read with all its partitions");
                self.add(why, None);
            }
        }
        if !relation.may_use_schema {
            let schema = quote(&name.database);
            let why = format!("the user may not use the schema {schema}");
            self.add(why, format!("GRANT USAGE ON SCHEMA {schema} TO {user}"));
        }
        if !relation.may_select {
            self.add(
                "the user may not read some tables",
                format!("GRANT SELECT ON {sql} TO {user}"),
            );
        }
        if relation.hides_rows {
            let why = format!("row security would hide rows of {sql} from a snapshot");
            self.add(why, format!("ALTER ROLE {user} BYPASSRLS"));
        }
        if !facts.counts_rows
            && !table
                .leaves()
                .all(|it| it.relation.identifies_rows(&table.key))
        {
            let why = "only the statistics tell of updates to a table with no replica identity \
                       (this needs a reload)";
            self.add(why, "ALTER SYSTEM SET track_counts = on".to_owned());
        }
        table.root().is_logged
    }

    fn create(&mut self, members: &Members, catalog: &Catalog, config: &Config, facts: &Facts) {
        let names = config.publications.each_ref().map(|name| quote(name));
        let leftover = catalog.publications.first();
        if leftover.is_some_and(|it| it.keeper(config).is_none()) {
            let [main, inserts] = &names;
            let why = format!("the publication {inserts} is there without {main}");
            return self.add(why, format!("DROP PUBLICATION {inserts}"));
        }
        let owns_all = members
            .iter()
            .flatten()
            .all(|(_, part)| part.relation.is_owned);
        if owns_all && !facts.is_read_only {
            if !facts.may_create {
                let (database, user) = (quote(&config.database), quote(&facts.user));
                let sql = format!("GRANT CREATE ON DATABASE {database} TO {user}");
                self.add("the user may not make a publication", sql);
            }
            return self.alter(members, catalog, config, facts);
        }
        if leftover.is_some() {
            self.add(
                "a publication is left over",
                format!("DROP PUBLICATION {}", names[1]),
            );
        }
        let why = "the user is read-only or does not own the tables, and so cannot publish them";
        let (mut creations, mut additions) = (Vec::new(), Vec::new());
        for (index, name) in names.iter().enumerate() {
            let parts = Vec::from_iter(members[index].values().copied());
            let mut lists = parts.chunks(TABLES_AT_ONCE).map(list);
            let first = lists.next().map(|it| format!(" FOR TABLE {it}"));
            let (first, options) = (first.unwrap_or_default(), options(index, facts));
            creations.push(format!("CREATE PUBLICATION {name}{first} {options}"));
            additions.extend(lists.map(|it| format!("ALTER PUBLICATION {name} ADD TABLE {it}")));
        }
        // One without the other would pass for a publication of the user's own design.
        self.add(why, creations.join("; "));
        additions.into_iter().for_each(|sql| self.add(why, sql));
    }

    fn alter(&mut self, members: &Members, catalog: &Catalog, config: &Config, facts: &Facts) {
        for (index, name) in config.publications.iter().enumerate() {
            let found = catalog.publications.iter().find(|it| it.name == *name);
            let (name, wanted) = (quote(name), &members[index]);
            if found.is_none() {
                let (options, mark) = (options(index, facts), mark(config, index));
                (self.statements).push(format!("CREATE PUBLICATION {name} {options}; {mark}"));
            }
            // These go first and one by one, since the application's updates may be failing.
            for (oid, member) in found.iter().flat_map(|it| &it.tables) {
                if !wanted.contains_key(oid) {
                    let sql = format!("ALTER PUBLICATION {name} DROP TABLE ONLY {}", member.name);
                    self.statements.push(sql);
                }
            }
            let is_missing = |oid| found.is_none_or(|it| !it.tables.contains_key(oid));
            let missing = wanted
                .iter()
                .filter(|(oid, _)| is_missing(*oid))
                .map(|(_, part)| *part);
            let (owned, others): (Vec<_>, Vec<_>) =
                missing.partition(|part| part.relation.is_owned);
            let add =
                |parts: &[&Part]| format!("ALTER PUBLICATION {name} ADD TABLE {}", list(parts));
            self.statements
                .extend(owned.chunks(TABLES_AT_ONCE).map(add));
            for part in others {
                let why = "the user does not own some tables, and so cannot publish them";
                self.add(why, add(&[part]));
            }
        }
    }

    /// For publications that are not the pipeline's own.
    fn compare(&mut self, table: &Table, main: &Publication, catalog: &Catalog) {
        let root = table.root();
        let sql = qualified(&root.name);
        for publication in &catalog.publications {
            let name = quote(&publication.name);
            if publication.is_via_root && publication.entry(&root.lineage[1..]).is_some() {
                let why =
                    format!("{name} publishes {sql} as its parent table; put that in `tables`");
                self.add(why, None);
            }
            let mut partitions = table.parts[1..].iter();
            if partitions.any(|part| publication.restriction(part.lineage[0]).is_some()) {
                let why = format!(
                    "{name} has a column list or row filter on a partition of {sql}; put it on the table"
                );
                self.add(why, None);
            }
        }
        if table.leaves().all(|leaf| table.covers(leaf)) {
            return;
        }
        for (index, publication) in catalog.publications.iter().enumerate() {
            if !publication.has_inserts || index == 0 && !publication.has_edits {
                let (name, kinds) = (quote(&publication.name), KINDS[index]);
                let why = format!("{name} leaves out some kinds of change");
                self.add(
                    why,
                    format!("ALTER PUBLICATION {name} SET (publish = '{kinds}')"),
                );
            }
        }
        let [for_all, for_inserts] = members(&[table]);
        let why = "some tables are neither published nor in `exclude`";
        let mut missing = Vec::from_iter(for_all.values().map(|part| (main, *part)));
        match catalog.publications.get(1) {
            Some(second) => missing.extend(for_inserts.values().map(|part| (second, *part))),
            None => {
                for leaf in table
                    .leaves()
                    .filter(|it| !it.relation.identifies_rows(&table.key))
                {
                    let leaf_name = qualified(&leaf.name);
                    let why = format!(
                        "the server would refuse updates of {leaf_name} once it is published"
                    );
                    self.add(
                        why,
                        format!("ALTER TABLE {leaf_name} REPLICA IDENTITY FULL"),
                    );
                    missing.push((main, leaf));
                }
            }
        }
        for (publication, part) in missing {
            if publication.entry(&part.lineage).is_none() {
                let name = quote(&publication.name);
                self.add(
                    why,
                    format!("ALTER PUBLICATION {name} ADD TABLE {}", list(&[part])),
                );
            }
        }
    }
}

/// The statement that marks one of the two publications as this pipeline's.
pub fn mark(config: &Config, index: usize) -> String {
    let (name, text) = (
        &config.publications[index],
        comment(config, &config.instance),
    );
    format!(
        "COMMENT ON PUBLICATION {} IS {}",
        quote(name),
        literal(&text)
    )
}

fn members<'a>(tables: &[&'a Table]) -> Members<'a> {
    let [mut for_all, mut for_inserts] = Members::default();
    for table in tables {
        let (root, identifies) = (table.root(), |it: &Part| {
            it.relation.identifies_rows(&table.key)
        });
        // A partition that is made later inherits a primary key, but no other replica identity.
        let is_primary = (root.relation.index.as_ref()).is_some_and(|index| index.is_primary);
        let stays_safe = !root.is_partitioned || is_primary && !table.key.is_empty();
        if stays_safe && table.leaves().all(identifies) {
            for_all.insert(root.relation.oid, root);
        } else {
            for_inserts.insert(root.relation.oid, root);
            let safe = table
                .leaves()
                .filter(|leaf| leaf.is_logged && identifies(leaf));
            for_all.extend(safe.map(|leaf| (leaf.relation.oid, leaf)));
        }
    }
    [for_all, for_inserts]
}

fn options(index: usize, facts: &Facts) -> String {
    let kinds = KINDS[index];
    let generated = match facts.version >= GENERATED_COLUMNS_VERSION {
        true => ", publish_generated_columns = stored",
        false => "",
    };
    format!("WITH (publish = '{kinds}'{generated})")
}

fn list(parts: &[&Part]) -> String {
    let names = parts
        .iter()
        .map(|part| format!("ONLY {}", qualified(&part.name)));
    Vec::from_iter(names).join(", ")
}
