//! The turns of the source, and where it stands.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::{self, Emitter, Offset as _, snapshot};
use penstock_sdk::{
    Abilities, Command, Context, Error, Position, Progress, PushSource, Queue, Result, Resume,
    SourceBase, State, Topic, code,
};

use crate::checkpoint::Checkpoint;
use crate::client::Start;
use crate::id::{self, Offset, TOPIC};
use crate::lag::Lag;
use crate::records::Records;
use crate::schema::Schema;
use crate::session::{Candidate, Session};
use crate::settings::{Config, Settings};
use crate::snapshot::Reading;

/// A turn ends after this long, so that seeks and stops are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

pub struct MysqlSource {
    config: Config,
    state: State,
    /// `None` after a failure, until the next turn connects again.
    session: Option<Session>,
    records: Records,
    /// A snapshot took all the room of the last turn.
    is_log_owed: bool,
    lag: Lag,
}

impl SourceBase for MysqlSource {
    type Settings = Settings;

    const COMMANDS: &[Command] = &[snapshot::COMMAND];

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let config = settings.check(context)?;
        let last = resume.get(TOPIC).map(|id| parse(id)).transpose()?;
        let is_one = config.filter.tables.selects_one_table();
        let start = match config.takes_snapshots {
            true => cdc::Start::Snapshot,
            false => cdc::Start::Latest,
        };
        let emitter = Emitter::new(TOPIC, last, &config.cdc, is_one, context)?;
        let mut source = Self {
            records: Records::new(emitter.with_snapshots(start, context, &resume)?),
            config,
            state: context.state(),
            session: None,
            is_log_owed: false,
            lag: Lag::default(),
        };
        match source.connect() {
            Ok(session) => source.session = Some(session),
            // The first turn reports it. Only an open source can be given the seek that mends it.
            Err(error) if error.code == code::HISTORY_LOST && !context.is_check() => {}
            Err(error) => return Err(error),
        }
        if source.records.emitter.snapshots().are_automatic() {
            let (mut client, _) = Candidate::connect(&source.config)?.into_catalog()?;
            client.require_select(&source.config.patterns)?;
        }
        Ok(source)
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC || topic == snapshot::TOPIC
    }

    fn is_valid_id(&self, topic: &str, id: &[u8]) -> bool {
        match topic {
            TOPIC => id::parse(id).is_some(),
            _ => snapshot::display_id(id).is_some(),
        }
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(self.records.emitter.topics())
    }

    fn seek(&mut self, topic: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        if topic == snapshot::TOPIC {
            return self.records.emitter.snapshots().seek(position, queue);
        }
        let after = |last: Offset| (Start::Restart(last.offset.restart), Some(last));
        let (start, last) = match position {
            Position::Earliest => (Start::Earliest, None),
            Position::Latest => (Start::Latest, None),
            Position::At(id) => {
                let mut at = parse(id)?;
                at.offset = at.offset.just_before();
                after(at)
            }
            Position::After(id) => after(parse(id)?),
            Position::Time(_) => {
                let why =
                    "the binary log cannot be searched by time; use `earliest`, `latest` or an id";
                return Err(Error::fatal(code::UNSUPPORTED, why));
            }
        };
        let candidate = Candidate::connect(&self.config)?;
        self.state.check_origin(TOPIC, &candidate.server.origin)?;
        let mut session = candidate.open(&start, last.map(|last| last.offset), None)?;
        let current = self.records.emitter.position().copied();
        session.epoch = last.or(current).map_or(0, |it| it.epoch);
        Schema::forget_all(queue);
        Checkpoint::save(None, queue);
        self.records.end_transaction(queue);
        (self.records.emitter).seek(last.unwrap_or_else(|| session.boundary()), queue);
        self.session = Some(session);
        Ok(())
    }

    fn run_command(&mut self, _: &str, arguments: &[String], queue: &mut Queue) -> Result<String> {
        let listed_at = self.list_tables(queue)?;
        if let Some(session) = &mut self.session {
            session.listed_at = session.listed_at.and(Some(listed_at));
        }
        let snapshots = self.records.emitter.snapshots();
        let answer = snapshots.run_command(arguments, queue)?;
        // Now it has tables to give the sizes of.
        self.list_tables(queue).map(|_| answer)
    }

    fn display_id(id: &[u8]) -> String {
        match id::parse(id) {
            Some(Offset { epoch: 0, offset }) => offset.to_string(),
            Some(Offset { epoch, offset }) => format!("{offset}, after failover {epoch}"),
            None => (snapshot::display_id(id)).unwrap_or("not a place in a binary log".into()),
        }
    }
}

impl PushSource for MysqlSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.turn(queue).or_else(|error| {
            self.records.emitter.snapshots().interrupt();
            queue.notify_error(error, None);
            Ok(Progress::Idle(Duration::ZERO))
        })
    }
}

impl MysqlSource {
    fn connect(&self) -> Result<Session> {
        let candidate = Candidate::connect(&self.config)?;
        if let Some(&last) = self.records.emitter.position() {
            return candidate.resume(last, &self.state);
        }
        // With no position, nothing is tied to a server that was met before.
        let session = candidate.open(&self.config.start, None, None)?;
        self.state.set_origin(TOPIC, &session.decoder.server.origin);
        Ok(session)
    }

    fn turn(&mut self, queue: &mut Queue) -> Result<Progress> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None if queue.has_room() => self.connect()?,
            // The failure has yet to be decided.
            None => return Ok(Progress::Idle(TURN)),
        };
        self.records.epoch = session.epoch;
        session.watch_replication(&self.config, &self.state)?;
        if session.listed_at.is_none() {
            session.listed_at = Some(self.list_tables_if_needed(queue)?);
        }
        let progress = match session.prepare(TURN)? {
            true => self.read(&mut session, queue)?,
            false => {
                if self.records.emitter.position().is_none() && session.unverified_start.is_none() {
                    self.records.emitter.advance(session.boundary(), queue);
                }
                Progress::More
            }
        };
        self.session = Some(session);
        Ok(progress)
    }

    /// With no room this still takes heartbeats, and so notices a server that has died.
    fn read(&mut self, session: &mut Session, queue: &mut Queue) -> Result<Progress> {
        let (mut started, mut progress) = (Instant::now(), Progress::Idle(Duration::ZERO));
        let is_log_owed = queue.has_room() && std::mem::take(&mut self.is_log_owed);
        let (mut owes_snapshot, mut may_wait) = (!is_log_owed, queue.has_room() && !is_log_owed);
        let mut has_heard = false;
        let is_drained = loop {
            if session.decoder.wants_event() {
                self.note_boundary(session, queue);
            }
            if owes_snapshot && !self.records.is_in_transaction {
                if self.snapshot(session, queue)? {
                    (progress, may_wait) = (Progress::More, false);
                }
                (started, owes_snapshot) = (Instant::now(), false);
            }
            if started.elapsed() > TURN {
                break false;
            }
            if session.decoder.wants_event() {
                let patience = if may_wait { TURN } else { Duration::ZERO };
                match session.poll(&self.config, patience, TURN)? {
                    Some(event) => session.decoder.accept(event),
                    None => break true,
                }
            }
            if !queue.has_room() || self.awaits_scan(session) {
                break false;
            }
            // Records are not kept waiting for more.
            (may_wait, has_heard) = (false, true);
            self.step(session, queue)?;
        };
        (self.lag).report(is_drained && !has_heard, session.decoder.logged_at, queue);
        Ok(if is_drained { progress } else { Progress::More })
    }

    fn step(&mut self, session: &mut Session, queue: &mut Queue) -> Result<()> {
        session.fill_catalog(&self.config)?;
        (session.decoder)
            .step(|pending, transaction| self.records.step(pending, transaction, queue));
        while let Some(name) = self.records.redefined.pop() {
            let name = session.tables.forget(&name).unwrap_or(name);
            self.records.emitter.snapshots().table_changed(&name);
        }
        session.require_same_history()
    }

    /// Ends a transaction that is whole, and has the position follow the log.
    fn note_boundary(&mut self, session: &mut Session, queue: &mut Queue) {
        let (boundary, decoder) = (session.boundary(), &mut session.decoder);
        let place = boundary.offset.place;
        if let Some(last) = (self.records.emitter.position()).filter(|it| it.is_after(&boundary)) {
            // It is reading again what it has given, and what is saved is newer.
            if last.offset.place.mark() > place.mark() || !decoder.history.is_inside {
                return;
            }
        } else if decoder.is_between_transactions() {
            self.records.end_transaction(queue);
        }
        if session.unverified_start == Some(place) && !decoder.history.is_inside {
            return;
        }
        match decoder.take_checkpoint(boundary) {
            Some(checkpoint) => {
                Checkpoint::save(checkpoint.as_ref(), queue);
                self.records.emitter.advance(boundary, queue);
            }
            None => self.records.emitter.heartbeat(boundary, queue),
        }
    }

    /// Says whether it can do more at once.
    fn snapshot(&mut self, session: &mut Session, queue: &mut Queue) -> Result<bool> {
        if Some(session.decoder.boundary().place.mark()) < session.listed_at {
            self.records.emitter.snapshots().report(queue);
            return Ok(false);
        }
        let (decoder, had_room) = (&session.decoder, queue.has_room());
        let mut reading = Reading {
            tables: &mut session.tables,
            config: &self.config,
            decoder,
        };
        let is_busy = self.records.emitter.snapshot(&mut reading, queue)?;
        self.is_log_owed |= had_room && !queue.has_room();
        self.records.scanned_to = session.tables.scan().map_or(0, |(_, mark)| mark);
        // With this an `ALTER TABLE` can be judged, though the log has had no row of the table.
        if let Some((name, schema)) = session.tables.take_confirmed() {
            let key = decoder.filter().schema_key(&name);
            if Schema::load(&key, &self.state) == Schema::default() {
                schema.save(&key, queue);
            }
        }
        if !self.records.emitter.snapshots().is_due() {
            session.tables = Default::default();
        }
        Ok(is_busy)
    }

    /// A change to a row of a table with no key must not overtake that row.
    fn awaits_scan(&mut self, session: &Session) -> bool {
        let decoder = &session.decoder;
        session.tables.scan().is_some_and(|(table, mark)| {
            !self.records.is_in_transaction
                && self.records.emitter.snapshots().is_scanning()
                && decoder.boundary().place.mark() >= mark
                && decoder.may_rewrite(table)
        })
    }

    fn list_tables_if_needed(&mut self, queue: &mut Queue) -> Result<u64> {
        let snapshots = self.records.emitter.snapshots();
        let is_needed = snapshots.are_automatic() || snapshots.is_due();
        if !is_needed && !self.config.takes_snapshots {
            return Ok(0);
        }
        match self.list_tables(queue) {
            // The position is from a release that needed no such privilege.
            Err(error) if error.code == code::UNAUTHORIZED && !is_needed => {
                let why = error.message;
                eprintln!("warning: tables that are added will get no snapshot, as {why}");
                Ok(0)
            }
            outcome => outcome,
        }
    }

    /// Gives a mark of the log by which the list was right.
    fn list_tables(&mut self, queue: &mut Queue) -> Result<u64> {
        let (mut client, filter) = Candidate::connect(&self.config)?.into_catalog()?;
        client.require_select(&self.config.patterns)?;
        let snapshots = self.records.emitter.snapshots();
        snapshots.set_tables(client.tables(&filter, false)?, queue);
        if snapshots.is_due() {
            snapshots.set_tables(client.tables(&filter, true)?, queue);
        }
        client.end_mark()
    }
}

fn parse(id: &[u8]) -> Result<Offset> {
    id::parse(id).ok_or_else(|| {
        let why = "the position was not made by this version of mysql-source";
        Error::fatal(code::INVALID_ID, why)
    })
}
