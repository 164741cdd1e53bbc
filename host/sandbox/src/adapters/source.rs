use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::{
    Abilities, Context, Error, Limits, MessageId, NameIds, Position, Progress, Queue, Source,
    TopicState, code,
};
use tokio::sync::Mutex;
use wasmtime::component::Lower;

use super::{Exports, Guest, Reply, unchanged};
use crate::instance::{Function, Instance, State};
use crate::output::Log;
use crate::wire::{self, input, source};
use crate::{Component, Setup, convert};

/// A position is shown within a line of other text.
const MAX_POSITION_BYTES: usize = 256;

/// Naming an id has nothing to wait for, and a report of a failure waits for it.
const NAMING_TIME: Duration = Duration::from_secs(5);

/// An export that takes something for each of several topics, and answers for each.
type PerTopic<T> = Function<(Vec<(String, T)>,), (source::Outcomes,)>;

type Ids = Vec<(String, Vec<u8>)>;

pub(crate) struct SourceExports {
    open: Function<(wire::Context, Ids), Reply<source::Abilities>>,
    pump: Function<(u64,), Reply<source::Progress>>,
    topics: Function<(), Reply<Vec<source::TopicState>>>,
    seek: PerTopic<source::Position>,
    acknowledge: PerTopic<Vec<u8>>,
    acknowledge_cumulative: PerTopic<Vec<u8>>,
    display_id: Function<(&'static [u8],), (String,)>,
    close: Function<(), ()>,
    declare: Option<Function<(), (input::Declaration,)>>,
}

impl Exports for SourceExports {
    fn find(instance: &mut Instance, _: bool) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("source", "open")?,
            pump: instance.function("source", "pump")?,
            topics: instance.function("source", "topics")?,
            seek: instance.function("source", "seek")?,
            acknowledge: instance.function("source", "acknowledge")?,
            acknowledge_cumulative: instance.function("source", "acknowledge-cumulative")?,
            display_id: instance.function("source", "display-id")?,
            close: instance.function("source", "close")?,
            declare: (instance.exports("input"))
                .then(|| instance.function("input", "declare"))
                .transpose()?,
        })
    }
}

impl SourceExports {
    fn declare(&self) -> &Function<(), (input::Declaration,)> {
        (self.declare.as_ref()).expect("the source was checked to export it")
    }
}

#[async_trait]
impl Source for Guest<SourceExports> {
    async fn open(
        &mut self,
        context: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let context = self.start(context).await?;
        if let Some(state) = self.state() {
            state.intake.queue = Some(queue);
        }
        let resume = resume.iter().map(|(topic, id)| pair(topic, id)).collect();
        let outcome = self
            .ask(|exports| &exports.open, (context, resume), unchanged)
            .await;
        let flags = self.opened(outcome)?;
        let mut abilities = Abilities::default();
        abilities.resume = flags.contains(source::Abilities::RESUME);
        abilities.seek = flags.contains(source::Abilities::SEEK);
        abilities.cumulative_ack = flags.contains(source::Abilities::CUMULATIVE_ACK);
        if (self.running.as_ref()).is_some_and(|running| running.exports.declare.is_some()) {
            let (declared,) = self.call(SourceExports::declare, (), unchanged).await?;
            (abilities.unordered, abilities.offsets) = (declared.unordered, declared.offsets);
        }
        if abilities.unordered {
            (abilities.resume, abilities.cumulative_ack) = (false, false);
        }
        if let Some(state) = self.state() {
            state.intake.unordered = abilities.unordered;
        }
        Ok(abilities)
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        if let Some(state) = self.state().filter(|_| room > 0) {
            state.intake.has_room();
        }
        Ok(
            match self
                .ask(|exports| &exports.pump, (room,), unchanged)
                .await?
            {
                source::Progress::More => Progress::More,
                source::Progress::Idle(time) => Progress::Idle(convert::milliseconds(time)),
                source::Progress::Finished => Progress::Finished,
            },
        )
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        let convert =
            |topics: Vec<_>, _: &State| topics.into_iter().map(convert::topic_state).collect();
        self.ask(|exports| &exports.topics, (), convert).await
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        let positions = positions
            .iter()
            .map(|(topic, to)| (topic.clone(), to.into()))
            .collect();
        self.per_topic(|exports| &exports.seek, positions).await
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        let ids = ids.iter().map(|(topic, id)| pair(topic, id)).collect();
        self.per_topic(|exports| &exports.acknowledge, ids).await
    }

    async fn acknowledge_cumulative(
        &mut self,
        ids: &[(String, MessageId)],
    ) -> Vec<Result<(), Error>> {
        let ids = ids.iter().map(|(topic, id)| pair(topic, id)).collect();
        self.per_topic(|exports| &exports.acknowledge_cumulative, ids)
            .await
    }

    async fn close(&mut self) {
        self.stop(|exports| &exports.close).await;
    }
}

impl Guest<SourceExports> {
    /// If the call itself fails, so does every key.
    async fn per_topic<T: Lower>(
        &mut self,
        pick: fn(&SourceExports) -> &PerTopic<T>,
        keys: Vec<(String, T)>,
    ) -> Vec<Result<(), Error>> {
        let count = keys.len();
        let convert = |(outcomes,): (source::Outcomes,), state: &State| {
            let outcomes = outcomes.into_iter();
            Ok(outcomes
                .map(|outcome| outcome.map_err(|error| state.error(error)))
                .collect())
        };
        let outcomes = self.call(pick, (keys,), convert).await;
        outcomes.unwrap_or_else(|error| vec![Err(error); count])
    }
}

fn pair(topic: &str, id: &MessageId) -> (String, Vec<u8>) {
    (topic.to_owned(), id.as_bytes().to_vec())
}

/// Names ids in an instance of its own, which has no grants and is made on first use.
pub(crate) struct IdNames {
    component: Component,
    setup: Setup,
    log: std::sync::Arc<Log>,
    namer: Mutex<Namer>,
}

#[derive(Default)]
struct Namer {
    running: Option<(Instance, SourceExports)>,
    /// It ran out of time once, and would hold up every later dead letter as long.
    too_slow: bool,
}

impl IdNames {
    pub fn new(component: Component, limits: Limits) -> Self {
        Self {
            log: Log::new(None, &component.identity().name),
            component,
            setup: Setup::grantless(Limits {
                call: limits.call.min(NAMING_TIME),
                ..limits
            }),
            namer: Mutex::default(),
        }
    }

    async fn ask(&self, namer: &mut Namer, id: &MessageId) -> Result<String, Error> {
        let (mut instance, exports) = match namer.running.take() {
            Some(running) => running,
            None => {
                let state = State::new(&self.setup, false, &self.log, false)?;
                let mut instance = self.component.start(state).await?;
                let exports = SourceExports::find(&mut instance, false);
                (instance, exports.map_err(Error::misbehaved)?)
            }
        };
        let (name,) = instance.call(&exports.display_id, (id.as_bytes(),)).await?;
        namer.running = Some((instance, exports));
        Ok(convert::cut(name, MAX_POSITION_BYTES))
    }
}

#[async_trait]
impl NameIds for IdNames {
    async fn name(&self, id: &MessageId) -> String {
        let mut namer = self.namer.lock().await;
        if !namer.too_slow {
            match self.ask(&mut namer, id).await {
                Ok(name) => return name,
                Err(error) => {
                    self.log.warn_once(&error.message);
                    let limits = [code::PLUGIN_TIMED_OUT, code::PLUGIN_OUT_OF_CPU];
                    namer.too_slow = limits.contains(&error.code.as_str());
                }
            }
        }
        id.to_string()
    }
}
