//! Reads the binary log of MySQL or MariaDB as a replica does, and makes a record of each row.
//!
//! `client` talks to the server, `feed` makes sure that its log is the one that was being read,
//! `binlog` follows transactions, `row` turns rows into JSON, and `output` makes the records.

mod binlog;
mod client;
mod cursor;
mod feed;
mod filter;
mod id;
mod output;
mod row;
mod schema;
mod settings;

use std::time::{Duration, Instant};

use penstock_sdk::cdc::Keys;
use penstock_sdk::{
    Abilities, Context, Error, Position, Progress, PushSource, Queue, Result, Resume, SourceBase,
    State, Topic, code, export_push_source,
};

use self::client::Start;
use self::feed::Feed;
use self::id::Id;
use self::output::Output;
use self::schema::Schema;
use self::settings::{Plan, Settings};

/// The log is one ordered stream, so all tables share a topic.
const TOPIC: &str = "binlog";

/// A turn ends after this long, so that seeks and stops are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

/// Each advance costs the host a commit, and other tables may change all the time.
const ADVANCE_INTERVAL: Duration = Duration::from_secs(1);

struct MysqlSource {
    plan: Plan,
    state: State,
    /// `None` after a failure, until the next turn connects again.
    feed: Option<Feed>,
    output: Output,
    advanced_at: Option<Instant>,
}

impl SourceBase for MysqlSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let (state, table_in_key) = (context.state(), settings.table_in_key);
        let plan = settings.check(context)?;
        let keys = Keys::choose(table_in_key, plan.filter.selects_one_table(), &state)?;
        let last = resume.get(TOPIC).map(|id| parse(id)).transpose()?;
        let mut source = Self {
            output: Output::new(last, plan.tombstones, keys),
            plan,
            state,
            feed: None,
            advanced_at: None,
        };
        match source.connect() {
            Ok(feed) => source.feed = Some(feed),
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
        let feed = Feed::start(&self.plan, &start, last, Some(&self.state))?;
        self.output.forget_last();
        Schema::forget_all(queue);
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
        let Some(last) = self.output.last() else {
            // With no position, nothing is tied to a server that was met before.
            let feed = Feed::start(&self.plan, &self.plan.start, None, None)?;
            self.state.set_origin(TOPIC, feed.origin());
            return Ok(feed);
        };
        let start = Start::Origin(last.origin);
        Feed::start(&self.plan, &start, Some(last), Some(&self.state))
    }

    fn turn(&mut self, queue: &mut Queue) -> Result<Progress> {
        let mut feed = match self.feed.take() {
            Some(feed) => feed,
            None if queue.has_room() => self.connect()?,
            // The failure has yet to be decided.
            None => return Ok(Progress::Idle(TURN)),
        };
        feed.watch_replication(&self.plan, &self.state)?;
        self.output.keys().save(queue);
        let progress = self.read(&mut feed, queue)?;
        self.feed = Some(feed);
        Ok(progress)
    }

    /// With no room this still takes heartbeats, and so notices a server that has died.
    fn read(&mut self, feed: &mut Feed, queue: &mut Queue) -> Result<Progress> {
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
            if feed.decoder.wants_event() {
                let boundary = feed.decoder.boundary();
                let is_due = |then| now - then >= ADVANCE_INTERVAL && queue.has_room();
                if self.advanced_at.is_none_or(is_due) && feed.on_trial != Some(boundary.place) {
                    self.advanced_at = Some(now);
                    self.output.advance(boundary, queue);
                }
                match feed.poll(&self.plan, std::mem::take(&mut patience), TURN)? {
                    Some(event) => feed.decoder.accept(event),
                    None => return Ok(Progress::Idle(Duration::ZERO)),
                }
            }
            if !queue.has_room() {
                return Ok(Progress::More);
            }
            // Records are not kept waiting for more.
            patience = Duration::ZERO;
            feed.fill_catalog(&self.plan)?;
            feed.decoder.step(&mut self.output, queue);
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
