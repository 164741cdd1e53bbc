//! The turns of the source, and where it stands.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::Emitter;
use penstock_sdk::{
    Abilities, Context, Error, Position, Progress, PushSource, Queue, Result, Resume, SourceBase,
    State, Topic, code,
};

use crate::client::Start;
use crate::id::{Id, TOPIC};
use crate::records::Records;
use crate::schema::Schema;
use crate::session::Session;
use crate::settings::{Config, Settings};

/// A turn ends after this long, so that seeks and stops are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

pub struct MysqlSource {
    config: Config,
    state: State,
    /// `None` after a failure, until the next turn connects again.
    session: Option<Session>,
    records: Records,
}

impl SourceBase for MysqlSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let config = settings.check(context)?;
        let last = resume.get(TOPIC).map(|id| parse(id)).transpose()?;
        let is_one = config.filter.tables.selects_one_table();
        let mut source = Self {
            records: Records::new(Emitter::new(TOPIC, last, &config.cdc, is_one, context)?),
            config,
            state: context.state(),
            session: None,
        };
        match source.connect() {
            Ok(session) => source.session = Some(session),
            // The first turn reports it. Only an open source can be given the seek that mends it.
            Err(error) if error.code == code::HISTORY_LOST && !context.is_check() => {}
            Err(error) => return Err(error),
        }
        Ok(source)
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        Id::parse(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(TOPIC)])
    }

    fn seek(&mut self, _: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        let after = |id: Id| (Start::Restart(id.restart), Some(id));
        let (start, last) = match position {
            Position::Earliest => (Start::Earliest, None),
            Position::Latest => (Start::Latest, None),
            Position::At(id) => after(parse(id)?.just_before()),
            Position::After(id) => after(parse(id)?),
            Position::Time(_) => {
                let why =
                    "the binary log cannot be searched by time; use `earliest`, `latest` or an id";
                return Err(Error::fatal(code::UNSUPPORTED, why));
            }
        };
        let session = Session::start(&self.config, &start, last, Some(&self.state))?;
        Schema::forget_all(queue);
        let last = last.unwrap_or_else(|| session.decoder.boundary());
        self.records.emitter.seek(last, queue);
        self.session = Some(session);
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        Id::parse(id).map_or_else(|| "not a place in a binary log".into(), |id| id.to_string())
    }
}

impl PushSource for MysqlSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.turn(queue).or_else(|error| {
            queue.notify_error(error, None);
            Ok(Progress::Idle(Duration::ZERO))
        })
    }
}

impl MysqlSource {
    fn connect(&self) -> Result<Session> {
        let Some(&last) = self.records.emitter.position() else {
            // With no position, nothing is tied to a server that was met before.
            let session = Session::start(&self.config, &self.config.start, None, None)?;
            self.state.set_origin(TOPIC, &session.decoder.server.origin);
            return Ok(session);
        };
        let start = Start::Restart(last.restart);
        Session::start(&self.config, &start, Some(last), Some(&self.state))
    }

    fn turn(&mut self, queue: &mut Queue) -> Result<Progress> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None if queue.has_room() => self.connect()?,
            // The failure has yet to be decided.
            None => return Ok(Progress::Idle(TURN)),
        };
        session.watch_replication(&self.config, &self.state)?;
        let progress = self.read(&mut session, queue)?;
        self.session = Some(session);
        Ok(progress)
    }

    /// With no room this still takes heartbeats, and so notices a server that has died.
    fn read(&mut self, session: &mut Session, queue: &mut Queue) -> Result<Progress> {
        let started = Instant::now();
        let mut patience = match queue.has_room() {
            true => TURN,
            false => Duration::ZERO,
        };
        while started.elapsed() <= TURN {
            if session.decoder.wants_event() {
                let boundary = session.decoder.boundary();
                if session.unverified_start != Some(boundary.place) {
                    self.records.emitter.heartbeat(boundary, queue);
                }
                match session.poll(&self.config, std::mem::take(&mut patience), TURN)? {
                    Some(event) => session.decoder.accept(event),
                    None => return Ok(Progress::Idle(Duration::ZERO)),
                }
            }
            if !queue.has_room() {
                break;
            }
            // Records are not kept waiting for more.
            patience = Duration::ZERO;
            session.fill_catalog(&self.config)?;
            (session.decoder)
                .step(|pending, transaction| self.records.step(pending, transaction, queue));
        }
        Ok(Progress::More)
    }
}

fn parse(id: &[u8]) -> Result<Id> {
    Id::parse(id).ok_or_else(|| {
        let why = "the position was not made by this version of mysql-source";
        Error::fatal(code::INVALID_ID, why)
    })
}
