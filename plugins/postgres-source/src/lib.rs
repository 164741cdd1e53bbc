//! The `postgres-source` plugin: reads the rows of tables as JSON, in the order of a cursor.
//!
//! Each page is a query of its own, so no snapshot or lock is held while the pipeline is held up.

mod audit;
mod catalog;
mod id;
mod lineage;
mod numeric;
mod probe;
mod query;
mod reconcile;
mod round;
mod scan;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use penstock_sdk::{
    Abilities, BatchPushSource, Context, Error, Position, Progress, Queue, Result, Resume,
    SourceBase, State, Topic, code,
};
use postgres_client::{Client, Login, Name};

use crate::audit::Audit;
use crate::catalog::Listed;
use crate::lineage::Lineage;
use crate::round::Round;
use crate::scan::{Place, Scan};
use crate::settings::{Choice, Settings};
use crate::writers::Fence;

struct PostgresSource {
    client: Client,
    choice: Choice,
    state: State,
    /// What identifies the database, as of the last discovery.
    database: String,
    /// The tables to read, by topic, as of the last discovery.
    tables: BTreeMap<String, Listed>,
    /// Where each topic goes on. One that is not here begins at its first row.
    places: BTreeMap<String, Place>,
    /// The id of each table's last row when its latest round began.
    last_ids: BTreeMap<String, Vec<u8>>,
    /// The rounds that wait for open transactions, and the session in which they began to.
    fences: BTreeMap<String, Fence>,
    session: u64,
    /// When each topic's rows are next audited.
    audits: BTreeMap<String, Instant>,
    /// The topics that would repeat rows. `None` until the last discovery has been followed up.
    conflicts: Option<BTreeMap<String, Error>>,
}

struct Task {
    topic: String,
    /// A fault of this table alone. The other tables go on if a handler says so.
    trouble: Option<Error>,
    round: Round,
}

impl SourceBase for PostgresSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let choice = Choice::new(&settings)?;
        let login = Login::new(
            &settings.url,
            settings.password,
            settings.connection,
            context,
        )?;
        let places = resume.into_iter();
        let mut source = Self {
            client: Client::connect(login)?,
            choice,
            state: context.state(),
            database: String::new(),
            tables: BTreeMap::new(),
            places: places
                .map(|(topic, id)| (topic, Place::After(id)))
                .collect(),
            last_ids: BTreeMap::new(),
            fences: BTreeMap::new(),
            session: 0,
            audits: BTreeMap::new(),
            conflicts: None,
        };
        source.survey()?;
        source.check(context.is_check())?;
        Ok(source)
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, topic: &str) -> bool {
        self.tables.contains_key(topic)
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        id::parse(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        let topics = self
            .tables
            .keys()
            .map(|name| match self.last_ids.get(name) {
                Some(id) => Topic::new(name).with_last_id(id.clone()),
                None => Topic::new(name),
            });
        Ok(topics.collect())
    }

    fn seek(&mut self, topic: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        self.client.renew()?;
        let scan = Scan::new(&mut self.client, &self.tables[topic], &self.choice)?;
        let place = scan.find(&mut self.client, position)?;
        // The host drops the origin for an operator, who thereby accepts the table as it is now.
        if self.state.origin(topic).is_none() {
            audit::forget(queue, topic);
            Lineage::load(&self.database, &self.tables, queue).reset(topic, queue);
        }
        let history = self.client.history()?;
        let mut audit = Audit {
            client: &mut self.client,
            queue,
            scan: &scan,
        };
        audit.check(&history, &place, true)?;
        self.fences.remove(topic);
        if let Place::After(id) = &place {
            queue.advance(topic, id);
        }
        self.places.insert(topic.to_owned(), place);
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        id::display(id)
    }
}

impl BatchPushSource for PostgresSource {
    type Task = Task;

    fn interval(&self) -> Option<Duration> {
        self.choice.interval
    }

    fn discover(&mut self) -> Result<Vec<Task>> {
        let existing = self.survey()?;
        // Positions of another kind of source or of another database stay, in case it is put back.
        let is_ours = |topic: &str, place: &Place| {
            id::parse(place.id()).is_some()
                && (self.state.origin(topic))
                    .is_none_or(|origin| audit::is_in(&origin, &self.database))
        };
        let gone = (self.places.iter())
            .filter(|(topic, place)| !existing.contains(*topic) && is_ours(topic, place))
            .map(|(topic, _)| Task::new(topic, Round::Gone));
        let missing = self.missing().map(|name| Task {
            trouble: Some(no_such_table(name)),
            ..Task::new(&name.to_string(), Round::Over)
        });
        let present = self.tables.keys().map(|topic| Task::new(topic, Round::Due));
        Ok(gone.chain(missing).chain(present).collect())
    }

    fn topic(task: &Task) -> &str {
        &task.topic
    }

    fn prepare(&mut self, _: &mut Task) -> Result<()> {
        Ok(())
    }

    fn push(&mut self, task: &mut Task, queue: &mut Queue) -> Result<Progress> {
        if self.conflicts.is_none() {
            let lineage = Lineage::load(&self.database, &self.tables, queue);
            self.conflicts = Some(lineage.follow(&mut self.places, queue));
        }
        if let Some(error) = task.trouble.take() {
            queue.notify_error(error, None);
            return Ok(Progress::More);
        }
        match self.turn(task, queue) {
            Ok(Progress::Finished) if task.trouble.is_some() => task.round = Round::Over,
            Ok(progress) => return Ok(progress),
            Err(error) => self.sort_out(task, error)?,
        }
        Ok(Progress::More)
    }
}

impl PostgresSource {
    /// Finds the tables to read, and gives the topics of all that exist.
    fn survey(&mut self) -> Result<BTreeSet<String>> {
        self.client.renew()?;
        let all = catalog::tables(&mut self.client)?;
        let existing = all.iter().map(|table| table.name.to_string()).collect();
        self.tables = self.choice.choose(all);
        self.database = self.client.history()?.database;
        self.conflicts = None;
        self.audits
            .retain(|topic, _| self.tables.contains_key(topic));
        self.fences
            .retain(|topic, _| self.tables.contains_key(topic));
        self.last_ids
            .retain(|topic, _| self.tables.contains_key(topic));
        Ok(existing)
    }

    /// The tables that are named in full, and do not exist.
    fn missing(&self) -> impl Iterator<Item = &Name> {
        let exists = |name| self.tables.values().any(|table| table.matches(name));
        self.choice.named().filter(move |name| !exists(name))
    }

    fn check(&mut self, is_thorough: bool) -> Result<()> {
        if let Some(name) = self.missing().next() {
            return Err(no_such_table(name));
        }
        if self.tables.is_empty() {
            let message = "no table matches `tables`";
            match self.choice.interval {
                Some(_) => eprintln!("warning: {message} yet"),
                None => return Err(Error::transient(code::UNKNOWN_TOPIC, message)),
            }
        }
        for name in self.choice.with_cursors() {
            if !self.tables.values().any(|table| table.matches(name)) {
                eprintln!("warning: `cursor` names {name}, which is not among the tables to read");
            }
        }
        for table in self.tables.values().filter(|_| is_thorough) {
            let scan = Scan::new(&mut self.client, table, &self.choice)?;
            scan.check(&mut self.client)?;
        }
        Ok(())
    }

    /// Passes on an error of the server or the connection. Any other ends just this task.
    fn sort_out(&self, task: &mut Task, mut error: Error) -> Result<()> {
        if error.code == code::UNAVAILABLE || !self.client.is_ready() {
            return Err(error);
        }
        let is_named = |table: &Listed| self.choice.named().any(|name| table.matches(name));
        // It may only have been renamed, which a single reading has no next round to find out.
        let was_dropped = error.code == code::UNKNOWN_TOPIC
            && self.choice.interval.is_some()
            && !self.tables.get(&task.topic).is_some_and(is_named);
        if error.detail("sqlstate").is_some() {
            error.message = format!("cannot read {}: {}", task.topic, error.message);
        }
        task.round = Round::Over;
        task.trouble = (!was_dropped).then(|| error.with_detail("topic", &task.topic));
        Ok(())
    }
}

impl Task {
    fn new(topic: &str, round: Round) -> Self {
        Self {
            topic: topic.to_owned(),
            trouble: None,
            round,
        }
    }
}

fn no_such_table(name: &Name) -> Error {
    let message = format!(
        "there is no table or materialized view {name}; create it, or correct `tables`, where a \
         name with capitals needs double quotes"
    );
    Error::transient(code::UNKNOWN_TOPIC, message)
}

penstock_sdk::export_batch_push_source!(PostgresSource);
