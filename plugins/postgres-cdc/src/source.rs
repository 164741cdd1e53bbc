//! The source as the host sees it: its position, its seeks and its commands.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::{Emitter, snapshot};
use penstock_sdk::{
    Abilities, Backlog, Command, Context, Error, Location, Position, Progress, PushSource, Queue,
    Result, Resume, SourceBase, State, Topic, code,
};

use crate::id::{Id, TOPIC};
use crate::problem;
use crate::server::Server;
use crate::session::{Session, Shared};
use crate::settings::Settings;
use crate::slot::{OBJECT_IN_USE, Slot, WAITS_FOR_TRANSACTIONS};
use crate::sql::has_state;
use crate::startup::{self, Point, Startup};

/// How often to look at the open transactions that a start waits for.
const START_STEP: Duration = Duration::from_millis(100);

const DROP_SLOT: Command = Command {
    name: "drop-slot",
    usage: "",
    summary: "Drop the replication slot with its unread changes, and the pipeline's own publications",
    destructive: true,
};

const SETUP_SQL: Command = Command {
    name: "setup-sql",
    usage: "",
    summary: "Print the statements that a superuser must run before this source can",
    destructive: false,
};

pub struct PostgresCdc {
    shared: Shared,
    state: State,
    startup: Startup,
    /// `None` until the first turn, so that a source whose history is lost still takes a seek or a
    /// command. And after a failure.
    session: Option<Session>,
}

impl SourceBase for PostgresCdc {
    type Settings = Settings;

    const COMMANDS: &[Command] = &[snapshot::COMMAND, DROP_SLOT, SETUP_SQL];

    fn reads(settings: &Settings) -> Vec<Location> {
        Vec::from_iter(postgres_client::location(&settings.url))
    }

    fn open(settings: Settings, context: &Context, resume: Resume) -> Result<Self> {
        let (config, mut client) = settings.connect(context)?;
        if context.is_check() {
            startup::check(&mut client, &config)?;
        }
        let position = resume.get(TOPIC).map(|id| Id::parse(id)).transpose()?;
        let is_one = config.filter.selects_one_table();
        let emitter = Emitter::new(TOPIC, position, &config.cdc, is_one, context)?
            .with_max_record_bytes(config.max_record_bytes)
            .with_snapshots(config.start, context, &resume)?;
        Ok(Self {
            shared: Shared {
                config,
                client,
                emitter,
            },
            state: context.state(),
            startup: Startup::default(),
            session: None,
        })
    }

    fn abilities(&self) -> Abilities {
        // A temporary slot ends with its instance.
        match self.shared.config.is_trial {
            true => Abilities::default(),
            false => Abilities::default().resume().seek(),
        }
    }

    fn owns(&self, topic: &str) -> bool {
        [TOPIC, snapshot::TOPIC].contains(&topic)
    }

    fn is_valid_id(&self, topic: &str, id: &[u8]) -> bool {
        match topic {
            TOPIC => Id::parse(id).is_ok(),
            _ => snapshot::display_id(id).is_some(),
        }
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        let mut topics = self.shared.emitter.topics();
        topics[0].backlog = self.session.as_ref().map(|it| Backlog::Bytes(it.backlog()));
        Ok(topics)
    }

    fn seek(&mut self, topic: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        if topic == snapshot::TOPIC {
            return self.shared.emitter.snapshots().seek(position, queue);
        }
        let point = match position {
            Position::Earliest => Point::Earliest,
            Position::Latest => Point::Latest,
            Position::At(id) => Point::After(Id::parse(id)?.just_before()),
            Position::After(id) => Point::After(Id::parse(id)?),
            Position::Time(_) => {
                let why = "the log cannot be searched by time; use `earliest`, `latest` or an id";
                return Err(Error::fatal(code::UNSUPPORTED, why));
            }
        };
        self.session = None;
        let started = Instant::now();
        while started.elapsed() < self.shared.client.lock_timeout() {
            if let Some((session, position)) = self.start(point)? {
                self.shared.emitter.seek(position, queue);
                self.session = Some(session);
                return Ok(());
            }
            std::thread::sleep(START_STEP);
        }
        Err(Error::transient(code::UNAVAILABLE, WAITS_FOR_TRANSACTIONS))
    }

    fn acknowledge_cumulative(&mut self, topic: &str, id: &[u8]) -> Result<()> {
        if let (TOPIC, Some(session)) = (topic, &mut self.session) {
            // The next turn finds a lost connection too, and a later commit makes up for this one.
            let _ = session.confirm(Id::parse(id)?);
        }
        Ok(())
    }

    fn run_command(
        &mut self,
        name: &str,
        arguments: &[String],
        queue: &mut Queue,
    ) -> Result<String> {
        let Shared {
            config,
            client,
            emitter,
        } = &mut self.shared;
        if name == snapshot::COMMAND.name {
            emitter.snapshots().run_command(arguments, queue)
        } else if !arguments.is_empty() {
            Err(Error::invalid_config(format!(
                "`{name}` takes no arguments"
            )))
        } else if name == DROP_SLOT.name {
            self.drop_slot()
        } else {
            // The main connection may be a running session's.
            let mut client = client.sibling()?;
            let server = Server::meet(&mut client, config)?;
            Ok(problem::script(&startup::survey(
                &mut client,
                config,
                &server,
            )?))
        }
    }

    fn display_id(id: &[u8]) -> String {
        let shown = snapshot::display_id(id).or_else(|| Some(Id::parse(id).ok()?.to_string()));
        shown.unwrap_or_else(|| "not a place in a write-ahead log".into())
    }

    fn close(mut self) {
        let Shared { config, client, .. } = &mut self.shared;
        self.session = None;
        if config.is_trial
            && let Err(error) = startup::unpublish(client, config)
        {
            eprintln!(
                "warning: the publication {:?} is left behind: {error}",
                config.publications[0]
            );
        }
    }
}

impl PushSource for PostgresCdc {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        let mut session = match self.session.take() {
            Some(session) => session,
            // A failure has yet to be decided.
            None if !queue.has_room() => return Ok(Progress::Idle(START_STEP)),
            None => {
                let point = self
                    .shared
                    .emitter
                    .position()
                    .copied()
                    .map_or(Point::First, Point::After);
                let Some((session, position)) = self.start(point)? else {
                    return Ok(Progress::Idle(START_STEP));
                };
                self.shared.emitter.snapshots().interrupt();
                self.shared.emitter.advance(position, queue);
                session
            }
        };
        let progress = session.turn(&mut self.shared, queue)?;
        self.session = Some(session);
        Ok(progress)
    }
}

impl PostgresCdc {
    fn start(&mut self, point: Point) -> Result<Option<(Session, Id)>> {
        let Shared { config, client, .. } = &mut self.shared;
        let Some(started) = self.startup.attempt(client, config, &self.state, point)? else {
            return Ok(None);
        };
        let position = started.position;
        Ok(Some((Session::new(started, &self.state)?, position)))
    }

    fn drop_slot(&mut self) -> Result<String> {
        let Shared { config, client, .. } = &mut self.shared;
        let mut lines = vec![format!("there is no replication slot {}", config.slot)];
        if Slot::find(client, config)?.is_some() {
            Slot::drop(client, config).map_err(|error| match has_state(&error, OBJECT_IN_USE) {
                true => Error::fatal(
                    code::IN_USE,
                    format!("{}; stop what reads it", error.message),
                ),
                false => error,
            })?;
            lines = vec![format!("dropped the replication slot {}", config.slot)];
        }
        let dropped = startup::unpublish(client, config)?;
        lines.extend(
            dropped
                .iter()
                .map(|name| format!("dropped the publication {name}")),
        );
        Ok(lines.join("\n"))
    }
}
