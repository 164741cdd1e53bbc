use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::{
    Abilities, Backlog, Context, Error, Location, MessageId, Position, Progress, Queue, Settings,
    Source, TopicState, code,
};
use rusqlite::Transaction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::number_of;
use super::tables::Topic;
use super::{check_name, expect_topic, unknown_topic, yes};
use crate::{Lock, StateFolder, Store};

/// Another process may append, and SQLite has no way to tell us.
const POLL: Duration = Duration::from_millis(50);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceSettings {
    /// The topic to read.
    pub topic: Option<String>,
    /// Several topics to read.
    #[serde(default)]
    pub topics: Vec<String>,
    /// The name under which the topics keep this reader's place. By default, the pipeline's.
    pub subscription: Option<String>,
    /// Where a new subscription begins.
    #[serde(default)]
    pub start: Start,
    /// Whether to wait for more records, rather than end after the last.
    #[serde(default = "yes")]
    pub follow: bool,
    /// Whether to create a topic that is missing.
    #[serde(default = "yes")]
    pub create: bool,
    /// Leaves no subscription behind.
    #[serde(skip)]
    pub anonymous: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

impl SourceSettings {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.topic.iter().chain(&self.topics)
    }
}

impl Settings for SourceSettings {
    fn locations(&self) -> Vec<Location> {
        self.names().map(|name| super::location(name)).collect()
    }

    fn check(&self) -> Result<(), String> {
        if self.topic.is_some() != self.topics.is_empty() {
            return Err("set either `topic` or `topics`".into());
        }
        let mut names = self.names().chain(&self.subscription);
        names.try_for_each(|name| check_name(name))
    }
}

pub struct TopicSource {
    settings: SourceSettings,
    state: StateFolder,
    reading: Option<Reading>,
}

struct Reading {
    store: Store,
    queue: Queue,
    subscription: Option<String>,
    cursors: BTreeMap<String, Cursor>,
    origins: BTreeMap<String, String>,
    _locks: Vec<Lock>,
}

#[derive(Clone, Copy)]
struct Cursor {
    /// The number of the record to read next.
    next: u64,
    /// The loss of the records from `next` to before this one has been reported. Room comes back
    /// only once that error is decided, so the next turn with room accepts the loss.
    lost_until: Option<u64>,
}

impl Cursor {
    fn at(next: u64) -> Self {
        let lost_until = None;
        Self { next, lost_until }
    }
}

impl TopicSource {
    pub fn new(settings: SourceSettings, state: StateFolder) -> Self {
        Self {
            settings,
            state,
            reading: None,
        }
    }

    fn reading(&mut self) -> &mut Reading {
        let reading = self.reading.as_mut();
        reading.expect("the host opens a source before it uses it")
    }
}

#[async_trait]
impl Source for TopicSource {
    async fn open(
        &mut self,
        context: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let abilities = Abilities::default().with_resume().with_seek();
        let mut abilities = abilities.with_cumulative_ack();
        abilities.remembers = !self.settings.anonymous;
        if context.check {
            for name in self.settings.names().filter(|_| !self.settings.create) {
                expect_topic(&self.state, name).await?;
            }
            return Ok(abilities);
        }
        let store = self.state.store().await?.clone();
        let settings = &self.settings;
        let (start, create) = (settings.start, settings.create);
        let subscription = settings.subscription.as_ref().unwrap_or(&context.pipeline);
        let subscription = (!settings.anonymous).then(|| subscription.clone());
        let (mut cursors, mut origins, mut locks) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for name in BTreeSet::from_iter(settings.names()) {
            if let Some(subscription) = &subscription {
                let what = format!("subscription {subscription:?} of the topic {name:?}");
                locks.push(Lock::acquire(store.folder(), &what)?);
            }
            let (key, subscription) = (name.clone(), subscription.clone());
            let resume = resume.get(name).cloned();
            let last = store.transact(create || subscription.is_some(), move |db| {
                let topic = match create {
                    true => Some(Topic::find_or_create(db, &key)?),
                    false => Topic::find(db, &key)?,
                };
                let join = |topic: Topic| {
                    let last = subscribe(db, &topic, subscription.as_deref(), resume, start)?;
                    Ok((last, topic.origin()))
                };
                topic.map(join).transpose()
            });
            let Some((last, origin)) = last.await? else {
                return Err(unknown_topic(&store, name).await);
            };
            cursors.insert(name.clone(), Cursor::at(last + 1));
            origins.insert(name.clone(), origin);
        }
        self.reading = Some(Reading {
            store,
            queue,
            subscription,
            cursors,
            origins,
            _locks: locks,
        });
        Ok(abilities)
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        if room == 0 {
            return Ok(Progress::More);
        }
        let follow = self.settings.follow;
        let reading = self.reading();
        let (queue, cursors) = (&reading.queue, &mut reading.cursors);
        for (name, origin) in &reading.origins {
            queue.check_origin(name, origin)?;
        }
        let (wanted, share) = (cursors.clone(), (room as usize / cursors.len()).max(1));
        let read = reading.store.read(move |db| {
            let read = |(name, cursor): (String, Cursor)| {
                let topic = Topic::get(db, &name)?;
                Ok((topic.read(db, cursor.next, share)?, topic))
            };
            wanted.into_iter().map(read).collect::<Result<Vec<_>, _>>()
        });
        let mut more = false;
        for ((batches, topic), cursor) in read.await?.into_iter().zip(cursors.values_mut()) {
            if cursor.next < topic.first {
                match cursor.lost_until.replace(topic.first) {
                    None => return Err(history_lost(&topic, cursor.next)),
                    // Asking again could go on for ever, while retention outruns the answers.
                    Some(reported) if reported < topic.first => tracing::warn!(
                        "retention has meanwhile deleted records {reported} to {} of the topic {:?} too",
                        topic.first - 1,
                        topic.name
                    ),
                    Some(_) => {}
                }
                *cursor = Cursor::at(topic.first);
                queue.advance(&topic.name, topic.id_of(topic.first - 1))?;
            }
            for batch in batches {
                cursor.next += batch.len() as u64;
                queue.consume_now(batch)?;
            }
            more |= cursor.next < topic.next;
        }
        Ok(match (more, follow) {
            (true, _) => Progress::More,
            (false, true) => Progress::Idle(POLL),
            (false, false) => Progress::Finished,
        })
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        let Reading { store, cursors, .. } = self.reading();
        let cursors = cursors.clone();
        let states = store.read(move |db| {
            let state = |(name, cursor): (String, Cursor)| {
                let topic = Topic::get(db, &name)?;
                let unread = topic.next.saturating_sub(cursor.next.max(topic.first));
                Ok(TopicState {
                    name,
                    last_id: (topic.next > 1).then(|| topic.id_of(topic.next - 1)),
                    backlog: Some(Backlog::Records(unread)),
                })
            };
            cursors.into_iter().map(state).collect()
        });
        states.await
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        let reading = self.reading();
        let sought = reading.each(positions, true, |db, topic, subscription, position| {
            let next = match &position {
                Position::Earliest => Ok(topic.first),
                Position::Latest => Ok(topic.next),
                Position::At(id) => number(topic, id).map(|number| number.max(1)),
                Position::After(id) => number(topic, id).map(|number| number + 1),
                Position::Time(time) => Ok(topic.number_at(db, *time)?),
            };
            let next = next.and_then(|next| match next < topic.first {
                true => Err(history_lost(topic, next)),
                false => Ok(next),
            });
            if let (Ok(next), Some(subscription)) = (&next, subscription) {
                topic.set_subscription(db, subscription, next - 1)?;
            }
            Ok(next.map(|next| (next, topic.id_of(next - 1))))
        });
        let sought = sought.await.into_iter().zip(positions);
        let outcomes = sought.map(|(sought, (name, _))| {
            if let Some(origin) = reading.origins.get(name) {
                reading.queue.check_origin(name, origin)?;
            }
            let (next, before) = sought?;
            reading.cursors.insert(name.clone(), Cursor::at(next));
            reading.queue.advance(name, before)
        });
        outcomes.collect()
    }

    /// A subscription holds one place, so it moves when the host acknowledges an unbroken run.
    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        let check: Work<_, _> = |_, topic, _, id| Ok(number(topic, &id).map(drop));
        self.reading().each(ids, false, check).await
    }

    async fn acknowledge_cumulative(
        &mut self,
        ids: &[(String, MessageId)],
    ) -> Vec<Result<(), Error>> {
        let advance: Work<_, _> = |db, topic, subscription, id| {
            let number = number(topic, &id);
            if let (Ok(number), Some(subscription)) = (&number, subscription)
                && topic.subscription(db, subscription)? < Some(*number)
            {
                topic.set_subscription(db, subscription, *number)?;
            }
            Ok(number.map(drop))
        };
        self.reading().each(ids, true, advance).await
    }

    async fn close(&mut self) {
        self.reading = None;
    }

    fn display_id(id: &MessageId) -> String {
        match number_of(id) {
            Some(0) => "the start".into(),
            Some(number) => format!("record {number}"),
            None => id.to_string(),
        }
    }
}

/// Given a topic, the subscription and a key. The outer error fails every key, the inner only this.
type Work<K, T> = fn(&Transaction, &Topic, Option<&str>, K) -> rusqlite::Result<Result<T, Error>>;

impl Reading {
    /// Does `work` for each key that is ours, in one transaction. Only if it `moves` a
    /// subscription does it wait for writers.
    async fn each<K: Clone + Send + 'static, T: Clone + Send + 'static>(
        &self,
        keys: &[(String, K)],
        moves: bool,
        work: Work<K, T>,
    ) -> Vec<Result<T, Error>> {
        let mark = |key: &(String, K)| (self.cursors.contains_key(&key.0), key.clone());
        let owned: Vec<_> = keys.iter().map(mark).collect();
        let subscription = self.subscription.clone();
        let writes = moves && subscription.is_some() && !keys.is_empty();
        let outcomes = self.store.transact(writes, move |db| {
            let outcome = |(owned, (name, key)): (bool, (String, K))| match owned {
                true => work(db, &Topic::get(db, &name)?, subscription.as_deref(), key),
                false => Ok(Err(Error::not_owned(&name))),
            };
            owned.into_iter().map(outcome).collect()
        });
        let outcomes = outcomes.await;
        outcomes.unwrap_or_else(|error| vec![Err(error); keys.len()])
    }
}

/// Gives the number of the record to go on after. The subscription may be ahead of `resume`, if
/// another reader has used it since, or behind, if this one died before it could acknowledge.
fn subscribe(
    db: &Transaction,
    topic: &Topic,
    name: Option<&str>,
    resume: Option<MessageId>,
    start: Start,
) -> rusqlite::Result<u64> {
    let acknowledged = name.map_or(Ok(None), |name| topic.subscription(db, name))?;
    let resumed = resume.and_then(|id| topic.number_of(&id));
    let last = acknowledged.max(resumed).unwrap_or(match start {
        Start::Earliest => topic.first - 1,
        Start::Latest => topic.next - 1,
    });
    if let (Some(name), None) = (name, acknowledged) {
        topic.set_subscription(db, name, last)?;
    }
    Ok(last)
}

fn number(topic: &Topic, id: &MessageId) -> Result<u64, Error> {
    topic.number_of(id).ok_or_else(|| {
        let message = format!("{id} is not an id of the topic {:?}", topic.name);
        Error::fatal(code::INVALID_ID, message)
    })
}

fn history_lost(topic: &Topic, next: u64) -> Error {
    let (name, last) = (&topic.name, topic.first - 1);
    let message = format!(
        "retention has deleted records {next} to {last} of the topic {name:?}; seek it to `earliest` to go on with what is left"
    );
    Error::fatal(code::HISTORY_LOST, message).with_detail("lost", (topic.first - next).to_string())
}
