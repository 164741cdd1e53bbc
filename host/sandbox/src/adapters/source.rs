use std::collections::BTreeMap;

use async_trait::async_trait;
use penstock_core::{
    Abilities, Context, Error, MessageId, Position, Progress, Queue, Source, TopicState, code,
};
use wasmtime::component::Lower;

use super::guest::{Exports, Guest, Reply};
use crate::instance::{Function, Instance};
use crate::limits::{MAX_BUFFER_BYTES, cut};
use crate::wire::{self, ColumnRef, check, commands, input, source};

/// An export that takes something for each of several topics, and answers for each.
type PerTopic<T> = Function<(Vec<(String, T)>,), (source::Outcomes,)>;

type Outcomes = Vec<Result<(), Error>>;

type Ids = Vec<(String, Vec<u8>)>;

/// The settings, an error's details, and the bytes.
type ParseArguments = (String, Vec<(String, String)>, Vec<u8>);

pub struct SourceExports {
    open: Function<(wire::Context, Ids), Reply<source::Abilities>>,
    pump: Function<(u64,), Reply<source::Progress>>,
    topics: Function<(), Reply<Vec<source::TopicState>>>,
    seek: PerTopic<source::Position>,
    acknowledge: PerTopic<Vec<u8>>,
    acknowledge_cumulative: PerTopic<Vec<u8>>,
    pub display_id: Function<(&'static [u8],), (String,)>,
    pub display_ids: Option<Function<(ColumnRef<'static>,), (wire::Column,)>>,
    close: Function<(), ()>,
    declare: Option<Function<(), (input::Declaration,)>>,
    pub commands: Option<Commands>,
    pub parse: Option<Function<ParseArguments, Reply<Vec<u8>>>>,
}

pub struct Commands {
    pub list: Function<(), (Vec<commands::Command>,)>,
    run: Function<(String, Vec<String>), Reply<String>>,
}

impl Exports for SourceExports {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("source.open")?,
            pump: instance.function("source.pump")?,
            topics: instance.function("source.topics")?,
            seek: instance.function("source.seek")?,
            acknowledge: instance.function("source.acknowledge")?,
            acknowledge_cumulative: instance.function("source.acknowledge-cumulative")?,
            display_id: instance.function("source.display-id")?,
            display_ids: instance.optional("id-names", |it| it.function("id-names.display-ids"))?,
            close: instance.function("source.close")?,
            declare: instance.optional("input", |it| it.function("input.declare"))?,
            parse: instance.optional("parsing", |it| it.function("parsing.parse"))?,
            commands: instance.optional("commands", |instance| {
                Ok(Commands {
                    list: instance.function("commands.list-commands")?,
                    run: instance.function("commands.run-command")?,
                })
            })?,
        })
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
        self.start(Some(context)).await?;
        self.state()?.watcher.wakes(queue.clone());
        self.state()?.queue.queue = queue;
        let resume = resume.iter().map(|(topic, id)| pair(topic, id)).collect();
        let params = (self.context(context), resume);
        let opened = self.ask(self.exports()?.open, params).await;
        let flags = self.or_end(opened)?;
        let mut abilities = Abilities::default();
        if let Some(declare) = self.exports()?.declare {
            let (declared,) = self.call(declare, ()).await?;
            (abilities.unordered, abilities.offsets) = (declared.unordered, declared.offsets);
            abilities.awaited = declared
                .details
                .contains(&("awaited".into(), "true".into()));
        }
        // With no order there is no position, and no record stands for those before it.
        let ordered = !abilities.unordered;
        abilities.resume = ordered && flags.contains(source::Abilities::RESUME);
        abilities.cumulative_ack = ordered && flags.contains(source::Abilities::CUMULATIVE_ACK);
        abilities.seek = flags.contains(source::Abilities::SEEK);
        self.state()?.queue.unordered = abilities.unordered;
        Ok(abilities)
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        if room > 0 {
            self.state()?.queue.has_room();
        }
        Ok(match self.ask(self.exports()?.pump, (room,)).await? {
            source::Progress::More => Progress::More,
            source::Progress::Idle(time) => Progress::Idle(check::milliseconds(time)),
            source::Progress::Finished => Progress::Finished,
        })
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        let topics = self.ask(self.exports()?.topics, ()).await?;
        self.or_end(topics.into_iter().map(check::topic_state).collect())
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Outcomes {
        let positions = (positions.iter()).map(|(topic, to)| (topic.clone(), to.into()));
        self.per_topic(|it| it.seek, positions.collect()).await
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Outcomes {
        let ids = ids.iter().map(|(topic, id)| pair(topic, id)).collect();
        self.per_topic(|it| it.acknowledge, ids).await
    }

    async fn acknowledge_cumulative(&mut self, ids: &[(String, MessageId)]) -> Outcomes {
        let ids = ids.iter().map(|(topic, id)| pair(topic, id)).collect();
        self.per_topic(|it| it.acknowledge_cumulative, ids).await
    }

    async fn run_command(&mut self, name: &str, arguments: &[String]) -> Result<String, Error> {
        let Some(commands) = &self.exports()?.commands else {
            return Err(Error::fatal(
                code::UNSUPPORTED,
                "this source has no commands",
            ));
        };
        let output = self.ask(commands.run, (name.to_owned(), arguments.to_vec()));
        Ok(cut(output.await?, MAX_BUFFER_BYTES))
    }

    async fn close(&mut self) {
        self.stop(|exports| exports.close).await;
    }
}

impl Guest<SourceExports> {
    /// If the call itself fails, so does every key.
    async fn per_topic<T: Lower>(
        &mut self,
        pick: fn(&SourceExports) -> PerTopic<T>,
        keys: Vec<(String, T)>,
    ) -> Outcomes {
        let count = keys.len();
        let outcomes = async {
            let (outcomes,) = self.call(pick(self.exports()?), (keys,)).await?;
            let advice = &self.state()?.advice;
            let convert = |outcome: Result<_, _>| outcome.map_err(|error| advice.error(error));
            Ok(outcomes.into_iter().map(convert).collect())
        };
        (outcomes.await).unwrap_or_else(|error| vec![Err(error); count])
    }
}

fn pair(topic: &str, id: &MessageId) -> (String, Vec<u8>) {
    (topic.to_owned(), id.as_bytes().to_vec())
}
