//! Follows the catalog while the stream runs: publishes new tables, and tells the snapshots of them.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use penstock_sdk::cdc::TableName;
use penstock_sdk::cdc::snapshot::{Listed, Snapshots};
use penstock_sdk::{Queue, Result, State};
use postgres_client::Client;

use crate::catalog::{Catalog, Part, Table};
use crate::drift::Drift;
use crate::id::{Lsn, history_lost};
use crate::problem;
use crate::publish::Plan;
use crate::server::Facts;
use crate::settings::Config;
use crate::sql::qualified;

/// How often the catalog is read, unless that would take more than a twentieth of the time.
const INTERVAL: Duration = Duration::from_secs(1);
const MOST_OF_THE_TIME: u32 = 20;

/// A migration makes a table first, and then grants or publishes it.
const GRACE: Duration = Duration::from_secs(10);

const WRITERS: &str = "
SELECT relation, virtualtransaction FROM pg_locks
WHERE granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

pub struct Tables {
    pub catalog: Catalog,
    pub drift: Drift,
    /// Those that the stream was started with.
    publications: Vec<String>,
    gates: HashMap<TableName, Gate>,
    due_at: Instant,
    troubled_since: Option<Instant>,
    warnings: HashSet<String>,
}

/// What a table's snapshot has to wait for.
struct Gate {
    identity: String,
    /// Earlier changes may be of rows that have gone unlogged, so they must not follow its `t`.
    mark: Lsn,
    /// Transactions that may have written to it before it was published, or that an earlier run
    /// has read from the log before the server showed them.
    writers: Vec<String>,
    /// When the log is to say what it waits for.
    warns_at: Option<Instant>,
}

impl Tables {
    pub fn new(catalog: Catalog, state: &State) -> Result<Self> {
        Ok(Self {
            publications: catalog
                .publications
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            catalog,
            drift: Drift::load(state)?,
            gates: HashMap::new(),
            due_at: Instant::now(),
            troubled_since: None,
            warnings: HashSet::new(),
        })
    }

    pub fn is_due(&self) -> bool {
        self.due_at <= Instant::now()
    }

    /// The log has been read up to `passed`.
    pub fn refresh(
        &mut self,
        client: &mut Client,
        config: &Config,
        facts: &Facts,
        passed: Lsn,
        snapshots: &mut Snapshots,
        queue: &mut Queue,
    ) -> Result<()> {
        let started = Instant::now();
        self.read(client, config, facts)?;
        let plan = Plan::new(&self.catalog, config, facts);
        if plan.has_work() {
            plan.run(client)?;
            self.read(client, config, facts)?;
        }
        if plan.problems.is_empty() {
            self.troubled_since = None;
            self.list(client, snapshots, queue)?;
        } else if self.troubled_since.get_or_insert(started).elapsed() >= GRACE {
            problem::refuse(&plan.problems)?;
        }
        let drifted = (self.drift).look(client, &self.catalog, config, passed, snapshots, queue)?;
        for name in drifted {
            // It is made anew with the next list.
            self.gates.remove(&name);
        }
        self.warn(config);
        self.due_at = Instant::now() + INTERVAL.max(started.elapsed() * MOST_OF_THE_TIME);
        Ok(())
    }

    /// The place that the log must pass before the table is read, once nothing else holds that up.
    pub fn gate(&mut self, client: &mut Client, name: &TableName) -> Result<Option<Lsn>> {
        let Some(gate) = self.gates.get_mut(name) else {
            return Ok(None);
        };
        if !gate.writers.is_empty() {
            let present = client.query(WRITERS, &[])?.rows;
            (gate.writers).retain(|writer| present.iter().any(|row| row.text(1) == writer));
        }
        if !gate.writers.is_empty() && gate.warns_at.take_if(|it| *it <= Instant::now()).is_some() {
            let name = qualified(name);
            eprintln!(
                "warning: the snapshot of {name} waits for a transaction that has written to it"
            );
        }
        Ok(gate.writers.is_empty().then_some(gate.mark))
    }

    fn read(&mut self, client: &mut Client, config: &Config, facts: &Facts) -> Result<()> {
        self.catalog = Catalog::read(client, config, &self.publications, facts.version)?;
        let is_there =
            |name: &&String| self.catalog.publications.iter().any(|it| it.name == **name);
        match self.publications.iter().find(|name| !is_there(name)) {
            Some(name) => Err(history_lost(format!(
                "the publication {name:?} was dropped"
            ))),
            None => Ok(()),
        }
    }

    fn list(
        &mut self,
        client: &mut Client,
        snapshots: &mut Snapshots,
        queue: &mut Queue,
    ) -> Result<()> {
        let catalog = &self.catalog;
        let is_explicit = catalog.publications.iter().all(|it| !it.has_all_tables);
        let listed = |(name, table): (&TableName, &Table)| {
            let rows = table
                .leaves()
                .map(|leaf| u64::try_from(leaf.relation.rows).ok());
            table.is_published().then(|| Listed {
                name: name.clone(),
                identity: catalog.identity(table),
                rows: rows.sum(),
                is_logged_late: is_explicit,
            })
        };
        let listed = Vec::from_iter(catalog.tables.iter().filter_map(listed));
        let mut gates = std::mem::take(&mut self.gates);
        let mut locks = None;
        for Listed { name, identity, .. } in &listed {
            if let Some(gate) = gates.remove(name).filter(|gate| gate.identity == *identity) {
                self.gates.insert(name.clone(), gate);
                continue;
            }
            let locks = match &mut locks {
                Some(locks) => locks,
                None => locks.insert(client.query(WRITERS, &[])?.rows),
            };
            let is_of_table = |oid| catalog.owner(oid).is_some_and(|it| it.root().name == *name);
            let writers = locks.iter().filter(|row| is_of_table(row.number(0)));
            let gate = Gate {
                identity: identity.clone(),
                mark: catalog.mark,
                warns_at: Some(Instant::now() + GRACE),
                writers: writers.map(|row| row.text(1).to_owned()).collect(),
            };
            self.gates.insert(name.clone(), gate);
        }
        snapshots.set_tables(listed, queue);
        Ok(())
    }

    fn warn(&mut self, config: &Config) {
        let mut warnings = HashSet::new();
        if self.catalog.tables.is_empty() {
            warnings.insert("no table fits the settings `tables` and `publication` yet".to_owned());
        }
        for name in self.catalog.missing(config) {
            warnings.insert(format!("{} has been dropped or renamed", qualified(name)));
        }
        for (name, table) in &self.catalog.tables {
            let is_unsafe = |it: &&Part| it.has_edits && !it.relation.identifies_rows(&table.key);
            warnings.extend(table.leaves().filter(is_unsafe).map(|leaf| {
                format!(
                    "a publication has the updates of {0}, which has no replica identity, so the \
                     server may refuse them. To mend that: ALTER TABLE {0} REPLICA IDENTITY FULL",
                    qualified(&leaf.name)
                )
            }));
            if !table.root().is_logged {
                warnings.insert(format!(
                    "{} is not read, since it is unlogged",
                    qualified(name)
                ));
            } else if !table.is_published() {
                warnings.insert(format!(
                    "{} is not read until it is published",
                    qualified(name)
                ));
            }
        }
        for warning in warnings.difference(&self.warnings) {
            eprintln!("warning: {warning}");
        }
        self.warnings = warnings;
    }
}
