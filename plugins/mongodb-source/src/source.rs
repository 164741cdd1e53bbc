//! The turns of the source, and where it stands.

use std::time::{Duration, Instant};

use bson::Timestamp;
use penstock_sdk::cdc::{self, Emitter, snapshot};
use penstock_sdk::{
    Abilities, Command, Context, Error, Position, Progress, PushSource, Queue, Result, Resume,
    SourceBase, Topic, code,
};

use crate::change_stream::ChangeStream;
use crate::deployment::{Deployment, Host};
use crate::errors::{self, garbled};
use crate::id::{Id, TOPIC};
use crate::origin::{Origin, oplog_start};
use crate::records::Records;
use crate::scope::{Scope, Start};
use crate::settings::Settings;
use crate::wire::Connection;
use crate::{key, last_change};

/// A turn ends after about this long, so that acknowledgements and seeks are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

pub struct MongodbSource {
    deployment: Deployment,
    scope: Scope,
    records: Records,
    first_run: cdc::Start,
    /// The stream is opened in a turn and not in `open`, or a position that the server refuses
    /// would keep out the seek that mends it.
    stream: Option<ChangeStream>,
    /// Logged in, and not yet used.
    spare: Option<(Connection, Host)>,
    /// The server did not find the token of the position, so its time has to do.
    by_time: bool,
    /// The saved id is not one that this version can have made.
    is_lost: bool,
}

impl SourceBase for MongodbSource {
    type Settings = Settings;

    const COMMANDS: &[Command] = &[snapshot::COMMAND];

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        if settings.max_record_bytes.0 == 0 {
            let why = "it must be more than zero";
            return Err(Error::invalid_setting("max_record_bytes", why));
        }
        let deployment = Deployment::new(&settings, context)?;
        let scope = Scope::new(&settings, deployment.database.as_deref())?;
        let (saved, is_one) = (resume.get(TOPIC), scope.is_one_collection());
        let position = saved.and_then(|id| Id::parse(id));
        let is_lost = saved.is_some() && position.is_none();
        let emitter = Emitter::new(TOPIC, position, &settings.cdc, is_one, context)?;
        let emitter = emitter.with_snapshots(settings.start, context, &resume)?;
        let (mut connection, host) = deployment.connect()?;
        scope.require_streams(&mut connection)?;
        scope.warn_of_gaps(&mut connection)?;
        let mut this = Self {
            is_lost,
            records: Records::new(&settings, scope.clone(), emitter),
            first_run: settings.start,
            deployment,
            scope,
            stream: None,
            spare: Some((connection, host)),
            by_time: false,
        };
        if context.is_check() {
            this.latest()?;
            if settings.start == cdc::Start::Snapshot && !resume.contains_key(TOPIC) {
                this.try_snapshot()?;
            }
        }
        Ok(this)
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, topic: &str) -> bool {
        [TOPIC, snapshot::TOPIC].contains(&topic)
    }

    fn is_valid_id(&self, topic: &str, id: &[u8]) -> bool {
        match topic {
            TOPIC => Id::parse(id).is_some(),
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
        let state = queue.state();
        let is_by_operator = state.origin(TOPIC).is_none();
        Origin::of(&mut self.connection()?.0)?.check(&state)?;
        let valid = |id| Id::parse(id).expect("the SDK has asked `is_valid_id`");
        let place = match position {
            Position::Earliest => self.earliest()?,
            Position::Latest => self.latest()?,
            Position::At(id) => valid(id).previous(),
            Position::After(id) => valid(id),
            // The server refuses a time of zero.
            Position::Time(milliseconds) => Id::of_time(Timestamp {
                time: (milliseconds / 1000).clamp(1, u32::MAX.into()) as u32,
                increment: 0,
            }),
        };
        if let Some(stream) = self.stream.take() {
            stream.close();
        }
        if is_by_operator {
            last_change::forget(queue);
        }
        self.records.emitter.seek(place, queue);
        (self.by_time, self.is_lost) = (false, false);
        Ok(())
    }

    fn run_command(&mut self, _: &str, names: &[String], queue: &mut Queue) -> Result<String> {
        let is_first = self.position().is_none();
        self.records.list(is_first, &self.deployment, queue)?;
        let answer = (self.records.emitter.snapshots()).run_command(names, queue)?;
        // Now that they are due, this counts their documents.
        self.records.list(is_first, &self.deployment, queue)?;
        Ok(answer)
    }

    fn display_id(id: &[u8]) -> String {
        let of_log = Id::parse(id).map(|id| id.to_string());
        (of_log.or_else(|| snapshot::display_id(id))).unwrap_or_else(|| hex::encode(id))
    }

    fn close(self) {
        if let Some(stream) = self.stream {
            stream.close();
        }
    }
}

impl PushSource for MongodbSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        let error = match self.turn(queue) {
            Ok(progress) => return Ok(progress),
            Err(error) => error,
        };
        // A later turn starts again from the position, so no answer of a handler can skip a change.
        let has_worked = self.stream.take().is_some_and(|stream| stream.has_worked);
        if has_worked && errors::is(&error, errors::CURSOR_NOT_FOUND) {
            // The server drops a cursor that goes unused, as it does behind a stuck sink.
            return Ok(Progress::More);
        }
        let lacks_token = errors::is(&error, errors::CHANGE_STREAM_FATAL);
        // An id has no room for a token's `_typeBits`, without which some keys cannot be decoded.
        let refuses_token = !has_worked && errors::is_from_server(&error);
        if self.token().is_some() && (lacks_token || refuses_token) {
            if lacks_token {
                eprintln!(
                    "warning: the stream lacks the change at the saved position, as it may after a \
                     change of settings; going on from that change's time"
                );
            }
            self.by_time = true;
            return Ok(Progress::More);
        }
        queue.notify_error(error, None);
        Ok(Progress::Idle(Duration::from_secs(1)))
    }
}

impl MongodbSource {
    fn turn(&mut self, queue: &mut Queue) -> Result<Progress> {
        let started = Instant::now();
        let stream = match self.stream.take() {
            Some(stream) => stream,
            // The last error may still be with the handlers. A first start cannot wait, though.
            None if !queue.has_room() && self.position().is_some() => {
                return Ok(Progress::Idle(Duration::ZERO));
            }
            None => self.resume(queue)?,
        };
        let stream = self.stream.insert(stream);
        (self.records.side).check_collections(&self.scope, &self.deployment)?;
        if queue.has_room() && !std::mem::replace(&mut stream.is_noted, true) {
            last_change::save(stream.batch.unread(), &self.scope, queue);
        }
        let mut is_busy = false;
        while queue.has_room()
            && let Some(event) = stream.batch.next_document()
        {
            self.records.read(event, &self.deployment, queue)?;
            is_busy = true;
            if started.elapsed() >= TURN {
                break;
            }
        }
        if stream.batch.is_read()
            && let Some(end) = stream.batch.end.take()
            && self.records.advance(end, stream.was_empty, queue)
        {
            self.by_time = false;
        }
        if stream.has_ended() {
            (self.stream, self.by_time) = (None, false);
            return Ok(Progress::More);
        }
        let wants_more = queue.has_room() && stream.batch.is_read();
        (self.records.emitter).report_lag(wants_more && stream.was_empty, queue);
        stream.is_in_a_hurry = self.records.is_waiting();
        is_busy |= self.records.snapshot(&self.deployment, queue)?;
        let wait = match wants_more && !is_busy {
            true => TURN,
            false => Duration::ZERO,
        };
        is_busy |= stream.poll(wants_more, wait, &self.deployment)?;
        // The wait for the server is in the turn, so the next one may come at once.
        Ok(match is_busy {
            true => Progress::More,
            false => Progress::Idle(Duration::ZERO),
        })
    }

    fn position(&self) -> Option<&Id> {
        self.records.emitter.position()
    }

    fn token(&self) -> Option<String> {
        self.position().filter(|_| !self.by_time)?.resume_token()
    }

    fn resume(&mut self, queue: &mut Queue) -> Result<ChangeStream> {
        if self.is_lost {
            let message = format!(
                "the saved position of {TOPIC:?} is from another source or a newer version; \
                 choose one with `penstock seek`"
            );
            return Err(Error::fatal(code::INVALID_ID, message));
        }
        let is_first = self.position().is_none();
        if is_first && self.first_run == cdc::Start::Earliest {
            let earliest = self.earliest()?;
            self.records.emitter.start_after(earliest);
        }
        let mut connection = self.connection()?;
        let (origin, state) = (Origin::of(&mut connection.0)?, queue.state());
        match self.position().filter(|_| !is_first) {
            Some(position) => {
                origin.check(&state)?;
                origin.require_position(position, &mut connection.0)?;
                last_change::require(&state, &mut connection.0, self.deployment.timeout())?;
            }
            // With no position, nothing is tied to a set that was met before.
            None => {
                origin.adopt(&state);
                last_change::forget(queue);
            }
        }
        self.records.restart();
        let start = match (self.token(), self.position()) {
            (Some(token), _) => Start::AfterToken(token),
            (None, Some(position)) => Start::AtTimeOf(position),
            (None, None) => Start::Now,
        };
        let stream = ChangeStream::open(connection, &self.scope, start)?;
        // In this order, or a collection made in between would be in neither.
        self.records.list(is_first, &self.deployment, queue)?;
        Ok(stream)
    }

    fn connection(&mut self) -> Result<(Connection, Host)> {
        (self.spare.take()).map_or_else(|| self.deployment.connect(), Ok)
    }

    /// Tries the rights that a snapshot needs beyond those of a stream.
    fn try_snapshot(&mut self) -> Result<()> {
        let (mut connection, _) = self.connection()?;
        let names = self.scope.collections(&mut connection)?;
        (names.first()).map_or(Ok(()), |name| key::paths(name, &mut connection).map(drop))
    }

    fn latest(&mut self) -> Result<Id> {
        let mut stream = ChangeStream::open(self.connection()?, &self.scope, Start::Now)?;
        let end = stream.batch.end.take();
        stream.close();
        end.ok_or_else(|| garbled("it has no resume token"))
    }

    fn earliest(&mut self) -> Result<Id> {
        let unknown = |why: &str| {
            let message = format!(
                "cannot tell where the oplog begins: {why}; start at `latest`, or seek to a time"
            );
            Error::fatal(code::UNSUPPORTED, message)
        };
        match oplog_start(&mut self.connection()?.0) {
            Err(error) if errors::is(&error, errors::UNAUTHORIZED) => Err(unknown(
                "that needs the role `read` on the database `local`",
            )),
            found => (found?.map(Id::of_time)).ok_or_else(|| unknown("this server has none")),
        }
    }
}
