//! Takes the snapshots that are due, one table after another.

use std::time::{Duration, Instant};

use super::chunk::{Read, Reader};
use super::id::{Id, TOPIC};
use super::reading::{Output, Reading};
use super::roster::{Listed, Roster, Stage};
use crate::cdc::event::{Event, Op};
use crate::cdc::keys::Keys;
use crate::cdc::settings::Start;
use crate::cdc::tables::{TableName, wildcard_matches};
use crate::{Command, Error, Position, Queue, Result, Resume, State, TaskProgress, Topic, code};

/// There may be thousands of tables in a report.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// The operator's command for [`Snapshots::run_command`].
pub const COMMAND: Command = Command {
    name: "snapshot",
    usage: "TABLE...",
    summary: "Read these tables again, each behind a truncation. `*` is a wildcard",
    destructive: false,
};

/// The tables of a source, and how far each one's snapshot has come.
#[derive(Default)]
pub struct Snapshots {
    roster: Roster,
    /// Of the first table that is due.
    reading: Option<Reading>,
    /// The reader has yet to be told that its scan is over.
    has_view: bool,
    retry_at: Option<Instant>,
    /// `None` while `status` knows of no task.
    reported_at: Option<Instant>,
}

impl Snapshots {
    pub(in crate::cdc) fn open(
        start: Start,
        is_first_run: bool,
        state: &State,
        resume: &Resume,
    ) -> Result<Self> {
        let mut snapshots = Self {
            roster: Roster::load(start, is_first_run, state)?,
            ..Self::default()
        };
        if let Some(id) = resume.get(TOPIC) {
            snapshots.resume_at(parse(id)?, state);
        }
        Ok(snapshots)
    }

    /// Says which tables the source reads now. Those that are new become due, in this order, and
    /// so do those that were left out of an earlier list. Only what has changed is saved.
    ///
    /// With `start` other than `snapshot`, none becomes due. Neither does any in the first list of
    /// a pipeline that has a position from before it could take snapshots.
    pub fn set_tables(&mut self, tables: Vec<Listed>, queue: &mut Queue) {
        self.roster.set_tables(tables, queue);
        self.follow_roster();
    }

    /// The log shows that a table was made empty, and will have all of its rows. So it needs no
    /// snapshot, unless an operator has asked for one.
    pub fn table_created(&mut self, table: &TableName, queue: &mut Queue) {
        // A scan's rows may be in the queue, and the log would give them again.
        let has_begun = self.reading.as_ref().is_some_and(|it| it.table == *table);
        if !has_begun && self.roster.stage(table) != Some(Stage::Afresh) {
            self.roster.set(table, Stage::Done, None, queue);
        }
    }

    /// The log shows that a table's columns or key have changed. Its waiting chunks are read again.
    pub fn table_changed(&mut self, table: &TableName) {
        if (self.reading.as_ref()).is_some_and(|it| it.table == *table && it.scan.is_none()) {
            self.interrupt();
        }
    }

    /// Forgets the chunks that are waiting, with their marks, and gives up any scan.
    pub fn interrupt(&mut self) {
        if let Some(reading) = &mut self.reading {
            reading.interrupt();
        }
    }

    /// Makes a table due, behind a `t`.
    pub fn request(&mut self, table: &TableName, queue: &mut Queue) {
        self.roster.set(table, Stage::Afresh, None, queue);
        self.follow_roster();
    }

    /// Whether the table is in the last list, or has been made or requested since.
    pub fn is_listed(&self, table: &TableName) -> bool {
        (self.roster.stage(table)).is_some_and(|stage| stage != Stage::Absent)
    }

    /// Whether a table that is new to the source gets a snapshot.
    pub fn are_automatic(&self) -> bool {
        self.roster.is_automatic()
    }

    /// Whether the table's snapshot is due, or would be if it were listed.
    pub fn is_awaited(&self, table: &TableName) -> bool {
        match self.roster.stage(table) {
            None | Some(Stage::Absent) => self.are_automatic(),
            Some(stage) => stage.is_due(),
        }
    }

    /// Whether any table is due.
    pub fn is_due(&self) -> bool {
        self.roster.due().next().is_some()
    }

    /// Makes a table due whose rows have changed or grown in number outside of the log. None has
    /// gone, so it gets a `t` only if it has no key, or had one coming.
    pub fn refresh(&mut self, table: &TableName, queue: &mut Queue) {
        let stage = match self.roster.stage(table) {
            Some(Stage::Afresh | Stage::Absent) => Stage::Afresh,
            _ => Stage::Again,
        };
        self.roster.set(table, stage, None, queue);
        self.follow_roster();
    }

    /// Whether a snapshot that has yet to begin will take the place of all that the table has given.
    pub fn will_replace(&self, table: &TableName) -> bool {
        matches!(self.roster.stage(table), Some(Stage::New | Stage::Afresh))
            && !(self.reading.as_ref()).is_some_and(|it| it.table == *table && it.has_begun())
    }

    /// Whether a scan has rows that are not yet in the queue.
    pub fn is_scanning(&self) -> bool {
        (self.reading.as_ref()).is_some_and(|it| it.scan.is_some() && it.has_rows())
    }

    /// Runs [`COMMAND`] on the tables of the last list. Each argument is `table` or `database.table`.
    pub fn run_command(&mut self, arguments: &[String], queue: &mut Queue) -> Result<String> {
        let full = |name: &TableName| format!("{}.{}", name.database, name.table);
        let fits = |pattern: &String, name: &TableName| {
            wildcard_matches(pattern, &full(name)) || wildcard_matches(pattern, &name.table)
        };
        let mut tables = self.roster.present();
        let is_unknown = |pattern: &&String| !tables.iter().any(|name| fits(pattern, name));
        if let Some(pattern) = arguments.iter().find(is_unknown) {
            let message = format!("this source reads no table {pattern:?}; see its settings");
            return Err(Error::fatal(code::UNKNOWN_TOPIC, message));
        }
        tables.retain(|name| arguments.iter().any(|pattern| fits(pattern, name)));
        if tables.is_empty() {
            let why = "name the tables to read again, or `*` for all";
            return Err(Error::invalid_config(why));
        }
        tables.iter().for_each(|name| self.request(name, queue));
        let names: Vec<_> = tables.iter().map(TableName::to_string).collect();
        Ok(format!("a new snapshot is due for {}", names.join(", ")))
    }

    /// Moves [`TOPIC`]. `earliest` takes every snapshot again, and `latest` gives up those that are due.
    pub fn seek(&mut self, position: &Position, queue: &mut Queue) -> Result<()> {
        let id = match position {
            Position::Earliest => Id::before(0, 0),
            Position::Latest => Id::before(self.roster.last_serial.saturating_add(1), 0),
            Position::After(id) => parse(id)?,
            Position::At(id) => {
                let mut id = parse(id)?;
                id.is_given = false;
                id
            }
            Position::Time(_) => {
                let why = "snapshots cannot be searched by time; use `earliest`, `latest` or an id";
                return Err(Error::fatal(code::UNSUPPORTED, why));
            }
        };
        self.roster.rewind_to(id.serial, queue);
        self.resume_at(id, &queue.state());
        queue.advance(TOPIC, id.write(&mut Vec::new()));
        Ok(())
    }

    pub(in crate::cdc) fn topic(&self) -> Option<Topic> {
        (self.roster.last_serial > 0).then(|| Topic::new(TOPIC))
    }

    pub(in crate::cdc) fn save(&mut self, queue: &mut Queue) {
        self.roster.save(queue);
    }

    /// Whether the outcome of this change is in a scan, which would double it.
    pub(in crate::cdc) fn will_have(&mut self, event: &Event) -> bool {
        if event.key.is_some() || !self.is_due() {
            return false;
        }
        match self.reading.as_mut().filter(|it| it.table == *event.table) {
            Some(reading) if reading.scan.is_some() => event.is_scanned,
            _ if event.op == Op::Truncate => false,
            Some(reading) => {
                // If it has chunks, the table has lost its key since they were read.
                reading.interrupt();
                true
            }
            None => self.roster.stage(event.table).is_some_and(Stage::is_due),
        }
    }

    pub(in crate::cdc) fn observe(
        &mut self,
        event: &Event,
        is_sound: bool,
        keys: &mut Keys,
        queue: &mut Queue,
    ) {
        if let Some(reading) = self.reading.as_mut().filter(|it| it.table == *event.table) {
            reading.observe(event, is_sound, keys, queue);
        }
    }

    pub(in crate::cdc) fn step(
        &mut self,
        reader: &mut impl Reader,
        output: &mut Output,
    ) -> Result<bool> {
        self.close_view(reader);
        let mut is_busy = false;
        if self.is_due() && output.queue.has_room() {
            output.keys.save(output.queue);
            let outcome = self.work(reader, output);
            is_busy = outcome.inspect_err(|_| self.interrupt())?;
            self.close_view(reader);
        }
        self.report(output.queue);
        Ok(is_busy)
    }

    fn work(&mut self, reader: &mut impl Reader, output: &mut Output) -> Result<bool> {
        if let (None, Some((serial, _))) = (&self.reading, { self.roster.due().next() }) {
            self.resume_at(Id::before(serial, 0), &output.queue.state());
        }
        let Some(reading) = &mut self.reading else {
            return Ok(false);
        };
        if reading.release(reader, output)? {
            // The changes that a scan has stood in for must not be read again.
            (output.save_log)(output.queue);
            return Ok(self.conclude(Stage::Done, output.queue));
        }
        if !output.queue.has_room() {
            return Ok(true);
        }
        let is_time = self.retry_at.is_none_or(|then| then <= Instant::now());
        let next = is_time.then(|| reading.next_chunk(output.max_record_bytes));
        let Some(mut chunk) = next.flatten() else {
            return Ok(false);
        };
        let read = reader.read(&mut chunk)?;
        match read {
            Read::Chunk { mark, is_last } | Read::Scan { mark, is_last } => {
                chunk.mark = mark;
                self.has_view = matches!(read, Read::Scan { .. });
                reading.accept(chunk, self.has_view, is_last, output);
                Ok(true)
            }
            Read::Later(wait) => {
                self.retry_at = Some(Instant::now() + wait);
                Ok(false)
            }
            Read::Restart => Ok(self.conclude(Stage::Afresh, output.queue)),
            Read::Gone => Ok(self.conclude(Stage::Absent, output.queue)),
        }
    }

    /// Ends the reading, and says whether another table is due.
    fn conclude(&mut self, stage: Stage, queue: &mut Queue) -> bool {
        if let Some(reading) = self.reading.take() {
            self.roster.set(&reading.table, stage, None, queue);
        }
        self.is_due()
    }

    fn resume_at(&mut self, id: Id, state: &State) {
        self.roster.last_serial = self.roster.last_serial.max(id.serial);
        let first = self.roster.due().next();
        self.reading = first.and_then(|(serial, table)| {
            let stage = self.roster.stage(table).filter(|_| serial == id.serial)?;
            Some(Reading::new(table.clone(), stage, id, state))
        });
    }

    fn follow_roster(&mut self) {
        let first = self.roster.due().next().map(|(serial, _)| serial);
        self.reading.take_if(|it| Some(it.place.serial) != first);
    }

    fn close_view(&mut self, reader: &mut impl Reader) {
        if self.has_view && self.reading.as_ref().is_none_or(|it| it.scan.is_none()) {
            self.has_view = false;
            reader.end_scan();
        }
    }

    /// Tells `status` what is due. Only a connector that puts its snapshots off has to call it.
    pub fn report(&mut self, queue: &Queue) {
        let is_stale = match self.reported_at {
            None => self.is_due(),
            Some(then) => !self.is_due() || then.elapsed() >= REPORT_INTERVAL,
        };
        if !is_stale {
            return;
        }
        self.reported_at = self.is_due().then(Instant::now);
        queue.report_tasks(self.roster.due().map(|(_, table)| {
            let reading = self.reading.as_ref().filter(|it| it.table == *table);
            let done = reading.map_or(0, |it| it.place.rows);
            TaskProgress {
                name: format!("snapshot of {}.{}", table.database, table.table),
                done,
                total: self.roster.estimate(table).map(|rows| rows.max(done)),
            }
        }));
    }
}

fn parse(id: &[u8]) -> Result<Id<'_>> {
    Id::parse(id).ok_or_else(|| {
        let why = "the position of the snapshots is from another source or a newer version";
        Error::fatal(code::INVALID_ID, why)
    })
}
