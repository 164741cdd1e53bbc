//! The turns of the source, and where it stands.

use std::time::{Duration, Instant};

use bson::Timestamp;
use penstock_sdk::cdc::Keys;
use penstock_sdk::{
    Abilities, Context, Error, Position, Progress, PushSource, Queue, Result, Resume, SourceBase,
    Topic, code,
};

use crate::cursor::Cursor;
use crate::deployment::{Deployment, Host};
use crate::id::Id;
use crate::origin::{Origin, oplog_start};
use crate::reader::Reader;
use crate::refusal::{self, garbled};
use crate::scope::{Scope, Start};
use crate::settings::{FirstRun, Settings, invalid};
use crate::wire::Connection;
use crate::{TOPIC, landmark};

/// A turn ends after about this long, so that acknowledgements and seeks are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

pub struct MongodbSource {
    deployment: Deployment,
    scope: Scope,
    reader: Reader,
    first_run: FirstRun,
    /// The stream is opened in a turn and not in `open`, or a position that the server refuses
    /// would keep out the seek that mends it.
    cursor: Option<Cursor>,
    /// Logged in, and not yet used.
    spare: Option<(Connection, Host)>,
    /// The server did not find the token of the position, so its time has to do.
    by_time: bool,
    /// The saved id is not one that this version can have made.
    is_lost: bool,
}

impl SourceBase for MongodbSource {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        if settings.max_record_bytes.0 == 0 {
            return Err(invalid("max_record_bytes", "it must be more than zero"));
        }
        let deployment = Deployment::new(&settings, context)?;
        let scope = Scope::new(&settings, deployment.database.as_deref())?;
        let keys = Keys::choose(
            settings.table_in_key,
            scope.is_one_collection(),
            &context.state(),
        )?;
        let (mut connection, host) = deployment.connect()?;
        scope.require_streams(&mut connection)?;
        scope.warn_of_gaps(&mut connection)?;
        let saved = resume.get(TOPIC).map(|id| Id::parse(id));
        let mut this = Self {
            is_lost: saved == Some(None),
            reader: Reader::new(&settings, scope.clone(), keys, saved.flatten()),
            first_run: settings.start,
            deployment,
            scope,
            cursor: None,
            spare: Some((connection, host)),
            by_time: false,
        };
        if context.is_check() {
            this.latest()?;
        }
        Ok(this)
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
        if let Some(cursor) = self.cursor.take() {
            cursor.close();
        }
        if is_by_operator {
            landmark::forget(queue);
        }
        queue.advance(TOPIC, place.as_bytes());
        self.reader.position = Some(place);
        (self.by_time, self.is_lost) = (false, false);
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        Id::parse(id).map_or_else(|| hex::encode(id), |id| id.to_string())
    }

    fn close(self) {
        if let Some(cursor) = self.cursor {
            cursor.close();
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
        let has_worked = self.cursor.take().is_some_and(|cursor| cursor.has_worked);
        if has_worked && refusal::is(&error, refusal::CURSOR_NOT_FOUND) {
            // The server drops a cursor that goes unused, as it does behind a stuck sink.
            return Ok(Progress::More);
        }
        if self.token().is_some() && refusal::is(&error, refusal::CHANGE_STREAM_FATAL) {
            eprintln!(
                "warning: the stream lacks the change at the saved position, as it may after a \
                 change of settings; going on from that change's time"
            );
            self.by_time = true;
            return Ok(Progress::More);
        }
        // An id has no room for a token's `_typeBits`, without which some keys cannot be decoded.
        if self.token().is_some() && !has_worked && refusal::is_an_answer(&error) {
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
        let cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            // The last error may still be with the handlers. A first start cannot wait, though.
            None if !queue.has_room() && self.reader.position.is_some() => {
                return Ok(Progress::Idle(Duration::ZERO));
            }
            None => self.resume(queue)?,
        };
        let cursor = self.cursor.insert(cursor);
        self.reader.aside.survey(&self.scope, &self.deployment)?;
        self.reader.keys.save(queue);
        if queue.has_room() && !std::mem::replace(&mut cursor.batch.is_noted, true) {
            landmark::save(cursor.batch.unread(), &self.scope, queue);
        }
        let mut is_busy = false;
        while queue.has_room()
            && let Some(event) = cursor.batch.next_event()
        {
            self.reader.read(event, &self.deployment, queue)?;
            is_busy = true;
            if started.elapsed() >= TURN {
                break;
            }
        }
        if cursor.batch.is_read()
            && let Some(end) = cursor.batch.end.take()
            && self.reader.advance(end, queue)
        {
            self.by_time = false;
        }
        if cursor.has_ended() {
            (self.cursor, self.by_time) = (None, false);
            return Ok(Progress::More);
        }
        let wants_more = queue.has_room() && cursor.batch.is_read();
        let wait = match wants_more && !is_busy {
            true => TURN,
            false => Duration::ZERO,
        };
        is_busy |= cursor.poll(wants_more, wait, &self.deployment)?;
        // The wait for the server is in the turn, so the next one may come at once.
        Ok(match is_busy {
            true => Progress::More,
            false => Progress::Idle(Duration::ZERO),
        })
    }

    fn token(&self) -> Option<String> {
        let position = self.reader.position.as_ref();
        position.filter(|_| !self.by_time)?.resume_token()
    }

    fn resume(&mut self, queue: &mut Queue) -> Result<Cursor> {
        if self.is_lost {
            let message = format!(
                "the saved position of {TOPIC:?} is from another source or a newer version; \
                 choose one with `penstock seek`"
            );
            return Err(Error::fatal(code::INVALID_ID, message));
        }
        let is_first = self.reader.position.is_none();
        if is_first && self.first_run == FirstRun::Earliest {
            self.reader.position = Some(self.earliest()?);
        }
        let mut connection = self.connection()?;
        let (origin, state) = (Origin::of(&mut connection.0)?, queue.state());
        match self.reader.position.as_ref().filter(|_| !is_first) {
            Some(position) => {
                origin.check(&state)?;
                origin.require_position(position, &mut connection.0)?;
                landmark::require(&state, &mut connection.0, self.deployment.timeout())?;
            }
            // With no position, nothing is tied to a set that was met before.
            None => {
                origin.adopt(&state);
                landmark::forget(queue);
            }
        }
        self.reader.restart();
        let start = match (self.token(), &self.reader.position) {
            (Some(token), _) => Start::AfterToken(token),
            (None, Some(position)) => Start::AtTimeOf(position),
            (None, None) => Start::Now,
        };
        Cursor::open(connection, &self.scope, start)
    }

    fn connection(&mut self) -> Result<(Connection, Host)> {
        (self.spare.take()).map_or_else(|| self.deployment.connect(), Ok)
    }

    fn latest(&mut self) -> Result<Id> {
        let mut cursor = Cursor::open(self.connection()?, &self.scope, Start::Now)?;
        let end = cursor.batch.end.take();
        cursor.close();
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
            Err(error) if refusal::is(&error, refusal::UNAUTHORIZED) => Err(unknown(
                "that needs the role `read` on the database `local`",
            )),
            found => (found?.map(Id::of_time)).ok_or_else(|| unknown("this server has none")),
        }
    }
}
