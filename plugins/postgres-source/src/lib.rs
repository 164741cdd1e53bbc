//! The `postgres-source` plugin: reads the rows of tables as JSON, in the order of a cursor.
//!
//! Each page is a query of its own, so no snapshot or lock is held while the pipeline is held up.

mod catalog;
mod id;
mod numeric;
mod scan;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use penstock_sdk::{
    Abilities, BatchPushSource, Context, Error, Position, Progress, Queue, Result, Resume,
    SourceBase, Topic, code,
};
use postgres_client::{Client, Login, Name};

use crate::catalog::Listed;
use crate::scan::{Place, Scan};
use crate::settings::{Choice, Settings};

struct PostgresSource {
    client: Client,
    choice: Choice,
    interval: Option<Duration>,
    /// The tables to read, by topic, as of the last discovery.
    tables: BTreeMap<String, Listed>,
    /// Where each topic goes on. One that is not here begins at its first row.
    places: BTreeMap<String, Place>,
    /// The id of each table's last row when its latest round began.
    last_ids: BTreeMap<String, Vec<u8>>,
    /// The topics whose position was found to be past their last row.
    warned: BTreeSet<String>,
}

struct Task {
    topic: String,
    /// The table no longer exists.
    is_gone: bool,
    /// A fault of this table alone. The other tables go on if a handler says so.
    trouble: Option<Error>,
    scan: Option<Scan>,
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
            interval: settings.interval.map(|interval| interval.0),
            tables: BTreeMap::new(),
            places: places
                .map(|(topic, id)| (topic, Place::After(id)))
                .collect(),
            last_ids: BTreeMap::new(),
            warned: BTreeSet::new(),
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
        self.interval
    }

    fn discover(&mut self) -> Result<Vec<Task>> {
        let existing = self.survey()?;
        // The positions of another kind of source are left alone, in case it is put back.
        let gone = (self.places.iter())
            .filter(|(topic, place)| !existing.contains(*topic) && id::parse(place.id()).is_some())
            .map(|(topic, _)| Task {
                is_gone: true,
                ..Task::new(topic)
            });
        let missing = self.missing().map(|name| Task {
            trouble: Some(no_such_table(name)),
            ..Task::new(&name.to_string())
        });
        let present = self.tables.keys().map(|topic| Task::new(topic));
        Ok(gone.chain(missing).chain(present).collect())
    }

    fn topic(task: &Task) -> &str {
        &task.topic
    }

    fn prepare(&mut self, task: &mut Task) -> Result<()> {
        if task.trouble.is_none() && !task.is_gone {
            let started = self.start(task);
            self.sort_out(task, started)?;
        }
        Ok(())
    }

    fn push(&mut self, task: &mut Task, queue: &mut Queue) -> Result<Progress> {
        if task.is_gone {
            self.places.remove(&task.topic);
            queue.forget(&task.topic);
        }
        if let Some(error) = task.trouble.take() {
            queue.notify_error(error, None);
            return Ok(Progress::More);
        }
        let Some(scan) = &mut task.scan else {
            return Ok(Progress::Finished);
        };
        if !queue.has_room() {
            return Ok(Progress::More);
        }
        let place = self.places.entry(task.topic.clone());
        let place = place.or_insert_with(Place::start);
        let renewed = self.client.renew();
        match renewed.and_then(|_| scan.page(&mut self.client, place, queue)) {
            Ok(progress) => return Ok(progress),
            Err(error) => {
                if let Err(error) = self.sort_out(task, Err(error)) {
                    queue.notify_error(error, None);
                }
            }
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
        let chosen = all.into_iter().filter(|table| self.choice.reads(table));
        self.tables = chosen
            .map(|table| (table.name.to_string(), table))
            .collect();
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
            match self.interval {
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

    fn start(&mut self, task: &mut Task) -> Result<()> {
        let topic = &task.topic;
        // A discovery after a seek may have found it gone.
        let Some(table) = self.tables.get(topic) else {
            return Ok(());
        };
        self.client.renew()?;
        let mut scan = Scan::new(&mut self.client, table, &self.choice)?;
        let place = self.places.get(topic).cloned().unwrap_or_else(Place::start);
        scan.accept(place.id())?;
        task.trouble = scan.find_nulls(&mut self.client)?;
        let Some(last) = scan.find_end(&mut self.client)? else {
            self.last_ids.remove(topic);
            return Ok(());
        };
        if *last < *place.id() && self.warned.insert(topic.clone()) {
            eprintln!(
                "warning: the last row of {topic} ({}) comes before its position ({}); if the table \
                 was filled anew, seek it to `earliest`, or those rows are never read",
                id::display(&last),
                id::display(place.id()),
            );
        }
        task.scan = place.precedes(&last).then_some(scan);
        self.last_ids.insert(topic.clone(), last);
        Ok(())
    }

    /// Passes on an error of the server or the connection. Any other ends just this task.
    fn sort_out(&self, task: &mut Task, outcome: Result<()>) -> Result<()> {
        let Err(mut error) = outcome else {
            return Ok(());
        };
        if error.code == code::UNAVAILABLE || !self.client.is_ready() {
            return Err(error);
        }
        let is_named = |table: &Listed| self.choice.named().any(|name| table.matches(name));
        // It may only have been renamed, which a single reading has no next round to find out.
        let was_dropped = error.code == code::UNKNOWN_TOPIC
            && self.interval.is_some()
            && !self.tables.get(&task.topic).is_some_and(is_named);
        if error.detail("sqlstate").is_some() {
            error.message = format!("cannot read {}: {}", task.topic, error.message);
        }
        task.scan = None;
        task.trouble = (!was_dropped).then(|| error.with_detail("topic", &task.topic));
        Ok(())
    }
}

impl Task {
    fn new(topic: &str) -> Self {
        Self {
            topic: topic.to_owned(),
            is_gone: false,
            trouble: None,
            scan: None,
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
