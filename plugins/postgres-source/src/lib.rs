//! The `postgres-source` plugin: reads the rows of tables as JSON, in the order of a cursor.
//!
//! Each page is a query of its own, so no snapshot or lock is held while the pipeline is held up.

mod catalog;
mod id;
mod numeric;
mod open_transactions;
mod origin;
mod page;
mod poll;
mod reconcile;
mod renames;
mod scan;
mod settings;
mod sql;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use penstock_sdk::{
    Abilities, BatchPushSource, Context, Error, Position, Progress, Queue, Result, Resume,
    SourceBase, State, Topic, code,
};
use postgres_client::{Client, Name};

use crate::catalog::Table;
use crate::id::Place;
use crate::poll::{Poll, Polled, Stage};
use crate::renames::Renames;
use crate::scan::Scan;
use crate::settings::{Selection, Settings};

/// How often to look at the open transactions that a poll waits for.
const WAIT_STEP: Duration = Duration::from_millis(40);

struct PostgresSource {
    client: Client,
    settings: Settings,
    selection: Selection,
    state: State,
    /// What identifies the database, as of the last discovery.
    database: String,
    /// The tables to read, by topic, as of the last discovery.
    tables: BTreeMap<String, Table>,
    /// Where each topic goes on. One that is not here begins at its first row.
    places: BTreeMap<String, Place>,
    polled: BTreeMap<String, Polled>,
    /// The topics that would repeat rows. `None` until the last discovery has been followed up.
    conflicts: Option<BTreeMap<String, Error>>,
}

struct Task {
    topic: String,
    /// A fault of this table alone. The other tables go on if a handler says so.
    trouble: Option<Error>,
    stage: Stage,
}

impl SourceBase for PostgresSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let selection = Selection::new(&settings)?;
        let password = settings.password.as_deref();
        let places = (resume.into_iter()).map(|(topic, id)| (topic, Place::After(id)));
        let mut source = Self {
            client: Client::connect(&settings.url, password, &settings.connection, context)?,
            settings,
            selection,
            state: context.state(),
            database: String::new(),
            tables: BTreeMap::new(),
            places: places.collect(),
            polled: BTreeMap::new(),
            conflicts: None,
        };
        source.find_tables()?;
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
        let last_id = |name| self.polled.get(name)?.last_id.clone();
        let topics = self.tables.keys().map(|name| match last_id(name) {
            Some(id) => Topic::new(name).with_last_id(id),
            None => Topic::new(name),
        });
        Ok(topics.collect())
    }

    fn seek(&mut self, topic: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        self.client.reconnect_if_lost()?;
        let scan = Scan::new(&mut self.client, &self.tables[topic], &self.settings)?;
        let place = scan.find(&mut self.client, position)?;
        // The host drops the origin for an operator, who thereby accepts the table as it is now.
        if self.state.origin(topic).is_none() {
            origin::forget(queue, topic);
            Renames::load(&self.database, &self.tables, queue).reset(topic, queue);
        }
        origin::check(&mut self.client, queue, &scan, &place, true)?;
        self.polled.entry(topic.to_owned()).or_default().awaited = None;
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
        self.settings.interval.map(|period| period.0)
    }

    fn discover(&mut self) -> Result<Vec<Task>> {
        let existing = self.find_tables()?;
        // Positions of another kind of source or of another database stay, in case it is put back.
        let is_ours = |topic: &str, place: &Place| {
            id::parse(place.id()).is_some()
                && (self.state.origin(topic))
                    .is_none_or(|origin| origin::is_in(&origin, &self.database))
        };
        let gone = (self.places.iter())
            .filter(|(topic, place)| !existing.contains(*topic) && is_ours(topic, place))
            .map(|(topic, _)| Task::new(topic, Stage::Gone));
        let missing = self.missing().map(|name| Task {
            trouble: Some(no_such_table(name)),
            ..Task::new(&name.to_string(), Stage::Over)
        });
        let present = self.tables.keys().map(|topic| Task::new(topic, Stage::Due));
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
            let renames = Renames::load(&self.database, &self.tables, queue);
            self.conflicts = Some(renames.follow(&mut self.places, queue));
        }
        if let Some(error) = task.trouble.take() {
            queue.notify_error(error, None);
            return Ok(Progress::More);
        }
        (self.step(task, queue)).or_else(|error| self.end_task(task, error))?;
        Ok(match (&task.trouble, &task.stage) {
            (None, Stage::Over) => Progress::Finished,
            (None, Stage::Waiting(_)) if queue.has_room() => Progress::Idle(WAIT_STEP),
            _ => Progress::More,
        })
    }
}

impl PostgresSource {
    /// Finds the tables to read, and gives the topics of all that exist.
    fn find_tables(&mut self) -> Result<BTreeSet<String>> {
        self.client.reconnect_if_lost()?;
        let all = catalog::tables(&mut self.client)?;
        let existing = all.iter().map(|table| table.name.to_string()).collect();
        self.tables = self.selection.choose(all);
        self.database = self.client.history()?.database;
        self.conflicts = None;
        (self.polled).retain(|topic, _| self.tables.contains_key(topic));
        Ok(existing)
    }

    fn selects(&self, name: &Name) -> bool {
        self.tables.values().any(|table| table.matches(name))
    }

    /// The tables that are named in full, and do not exist.
    fn missing(&self) -> impl Iterator<Item = &Name> {
        self.selection.named().filter(|name| !self.selects(name))
    }

    fn check(&mut self, is_thorough: bool) -> Result<()> {
        if let Some(name) = self.missing().next() {
            return Err(no_such_table(name));
        }
        if self.tables.is_empty() {
            let message = "no table matches `tables`";
            match self.settings.interval {
                Some(_) => eprintln!("warning: {message} yet"),
                None => return Err(Error::transient(code::UNKNOWN_TOPIC, message)),
            }
        }
        for name in (self.selection.with_cursors()).filter(|name| !self.selects(name)) {
            eprintln!("warning: `cursor` names {name}, which is not among the tables to read");
        }
        for table in self.tables.values().filter(|_| is_thorough) {
            let scan = Scan::new(&mut self.client, table, &self.settings)?;
            scan.check_privileges(&mut self.client)?;
        }
        Ok(())
    }

    fn step(&mut self, task: &mut Task, queue: &mut Queue) -> Result<()> {
        let topic = &task.topic;
        match (&task.stage, self.tables.get(topic)) {
            (Stage::Gone, _) => {
                self.places.remove(topic);
                origin::forget(queue, topic);
                queue.forget(topic);
                task.stage = Stage::Over;
            }
            // A discovery after a seek may have found it gone.
            (Stage::Over, _) | (_, None) => task.stage = Stage::Over,
            _ if !queue.has_room() => {}
            (_, Some(table)) => {
                let mut poll = Poll {
                    client: &mut self.client,
                    queue,
                    settings: &self.settings,
                    table,
                    table_count: self.tables.len() as u32,
                    polled: self.polled.entry(topic.clone()).or_default(),
                    places: &mut self.places,
                    conflict: self.conflicts.as_ref().and_then(|all| all.get(topic)),
                    trouble: &mut task.trouble,
                };
                // After an error, the poll begins again.
                task.stage = poll.step(std::mem::replace(&mut task.stage, Stage::Due))?;
            }
        }
        Ok(())
    }

    /// Passes on an error of the server or the connection. Any other ends just this task.
    fn end_task(&self, task: &mut Task, mut error: Error) -> Result<()> {
        if error.code == code::UNAVAILABLE || !self.client.is_ready() {
            return Err(error);
        }
        // It may only have been renamed, which a single reading has no next poll to find out.
        let was_dropped = error.code == code::UNKNOWN_TOPIC
            && self.settings.interval.is_some()
            && !(self.tables.get(&task.topic)).is_some_and(|table| self.selection.is_named(table));
        if error.detail("sqlstate").is_some() {
            error.message = format!("cannot read {}: {}", task.topic, error.message);
        }
        task.stage = Stage::Over;
        task.trouble = (!was_dropped).then(|| error.with_detail("topic", &task.topic));
        Ok(())
    }
}

impl Task {
    fn new(topic: &str, stage: Stage) -> Self {
        Self {
            topic: topic.to_owned(),
            trouble: None,
            stage,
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
