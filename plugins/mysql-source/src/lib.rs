//! Reads the binary log of MySQL or MariaDB as a replica does, and makes a record of each row.
//!
//! `client` talks to the server, `binlog` follows transactions, `row` turns rows into JSON, and
//! `output` makes the records.

mod binlog;
mod client;
mod cursor;
mod filter;
mod id;
mod output;
mod row;
mod settings;

use std::time::{Duration, Instant};

use penstock_sdk::{
    Abilities, Context, Error, Position, Progress, PushSource, Queue, Result, Resume, SourceBase,
    Topic, code, export_push_source,
};

use self::binlog::Decoder;
use self::client::{Dump, Start};
use self::id::Id;
use self::output::Output;
use self::settings::{Plan, Settings};

/// The log is one ordered stream, so all tables share a topic.
const TOPIC: &str = "binlog";

const HISTORY_LOST: &str = "history-lost";

/// A turn ends after this long, so that seeks and stops are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

/// Each advance costs the host a commit, and other tables may change all the time.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(1);

struct MysqlSource {
    plan: Plan,
    /// `None` after a failure, until the next turn connects again.
    feed: Option<Feed>,
    output: Output,
    advanced_at: Option<Instant>,
}

struct Feed {
    dump: Dump,
    decoder: Decoder,
    /// Where it began, if a person typed that. Saved before the log has borne it out, a wrong place
    /// would outlast its correction.
    on_trial: Option<Id>,
}

impl Feed {
    fn start(plan: &Plan, start: &Start) -> Result<Self> {
        let limit = plan.max_event_bytes;
        let (dump, facts) = Dump::start(&plan.account, start, limit)?;
        let (file, position) = (dump.file().clone(), dump.first_position());
        let decoder = Decoder::new(plan.filter.clone(), limit, facts, file, position);
        let on_trial = matches!(start, Start::Named(..)).then(|| decoder.boundary());
        Ok(Self {
            dump,
            decoder,
            on_trial,
        })
    }
}

impl SourceBase for MysqlSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let plan = settings.check(context)?;
        let last = resume.get(TOPIC).map(|id| parse(id)).transpose()?;
        let mut source = Self {
            output: Output::new(last, plan.tombstones),
            plan,
            feed: None,
            advanced_at: None,
        };
        match source.connect() {
            Ok(feed) => source.feed = Some(feed),
            // The first turn reports it. Only an open source can be given the seek that mends it.
            Err(error) if error.code == HISTORY_LOST && !context.is_check() => {}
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
        let after = |id: Id| (Start::Origin(id.origin), Some(id));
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
        let feed = Feed::start(&self.plan, &start)?;
        self.output = Output::new(None, self.plan.tombstones);
        let last = last.unwrap_or_else(|| feed.decoder.boundary());
        self.output.advance(last, queue);
        self.feed = Some(feed);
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
    fn connect(&self) -> Result<Feed> {
        let resumed = self.output.last().map(|id| Start::Origin(id.origin));
        Feed::start(&self.plan, resumed.as_ref().unwrap_or(&self.plan.start))
    }

    fn turn(&mut self, queue: &mut Queue) -> Result<Progress> {
        let mut feed = match self.feed.take() {
            Some(feed) => feed,
            None if queue.has_room() => self.connect()?,
            // The failure has yet to be decided.
            None => return Ok(Progress::Idle(TURN)),
        };
        let progress = self.read(&mut feed, queue)?;
        self.feed = Some(feed);
        Ok(progress)
    }

    /// With no room this still takes heartbeats, and so notices a server that has died.
    fn read(&mut self, feed: &mut Feed, queue: &mut Queue) -> Result<Progress> {
        let Feed {
            dump,
            decoder,
            on_trial,
        } = feed;
        let started = Instant::now();
        let mut patience = if queue.has_room() {
            TURN
        } else {
            Duration::ZERO
        };
        loop {
            let now = Instant::now();
            if now - started > TURN {
                return Ok(Progress::More);
            }
            if decoder.wants_event() {
                let is_due = |then| now - then >= ADVANCE_INTERVAL && queue.has_room();
                if self.advanced_at.is_none_or(is_due) && *on_trial != Some(decoder.boundary()) {
                    self.advanced_at = Some(now);
                    self.output.advance(decoder.boundary(), queue);
                }
                match dump.poll(std::mem::take(&mut patience), TURN)? {
                    Some(event) => decoder.accept(event),
                    None => return Ok(Progress::Idle(Duration::ZERO)),
                }
            }
            if !queue.has_room() {
                return Ok(Progress::More);
            }
            // Records are not kept waiting for more.
            patience = Duration::ZERO;
            decoder.step(&mut self.output, queue);
        }
    }
}

fn parse(id: &[u8]) -> Result<Id> {
    Id::parse(id).ok_or_else(|| {
        let why = "the position was not made by this version of mysql-source";
        Error::fatal(code::INVALID_ID, why)
    })
}

export_push_source!(MysqlSource);
