//! The source, as the engine sees it.
//!
//! `partition` holds the state of each partition. `gaps` and `history` check it against the topic,
//! and `read`, `cursor` and `end` build on those.

mod acks;
mod consumer;
mod cursor;
mod end;
mod gaps;
mod history;
mod origin;
mod partition;
mod read;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use penstock_core::topics::{needing_seek, only_inspects};
use penstock_core::{
    Abilities, Context, Error, MessageId, Plugin, Position, Progress, Purpose, Queue, Source,
    TopicState, code,
};
use tokio::time::{Instant, timeout};

use self::consumer::Subscription;
use self::end::End;
use self::origin::Peers;
use self::partition::{Partition, Session};
use crate::NAME;
use crate::client::{Client, HANDOVER, RECOUNT, silence};
use crate::errors::unavailable;
use crate::protocol::id::Id;
use crate::settings::SourceSettings;

/// A turn waits this long for its first entry. Acknowledgements wait for the turn.
const FIRST_WAIT: Duration = Duration::from_millis(50);

/// A turn ends at this many bytes, so that batches move on steadily.
const TURN_BYTES: usize = 1 << 20;

/// Last ids that nobody waits for are not worth holding up records for longer.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);

pub fn plugin(settings: SourceSettings, folder: &Path) -> Plugin<dyn Source> {
    let source = PulsarSource {
        settings,
        folder: folder.to_owned(),
        last_ids_wanted: false,
        peers: Arc::default(),
        session: None,
        partitions: BTreeMap::new(),
        next_reconnect: Instant::now(),
        next_recount: Instant::now(),
        turns: 0,
        end: None,
    };
    Plugin::source(NAME, source)
}

pub fn display_id(id: &MessageId) -> String {
    PulsarSource::display_id(id)
}

struct PulsarSource {
    settings: SourceSettings,
    folder: PathBuf,
    last_ids_wanted: bool,
    peers: Arc<Peers>,
    session: Option<Arc<Session>>,
    partitions: BTreeMap<String, Partition>,
    next_reconnect: Instant,
    next_recount: Instant,
    turns: usize,
    /// `None` if it follows its topics. It outlives a session that is closed after an error.
    end: Option<End>,
}

impl PulsarSource {
    /// Subscribes to each partition that it does not know yet.
    async fn add_partitions(
        &mut self,
        session: &Arc<Session>,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<(), Error> {
        self.next_recount = Instant::now() + RECOUNT;
        for topic in self.settings.topics() {
            let mut found = session.client.partitions(&topic, false).await?;
            found.retain(|partition| !self.partitions.contains_key(partition.name()));
            let opened = found.into_iter().map(|partition| {
                let resume = resume.get(partition.name());
                Partition::open(session.clone(), partition, resume)
            });
            for partition in join_all(opened).await {
                let mut partition = partition?;
                self.end.iter().for_each(|end| end.impose(&mut partition));
                (self.partitions).insert(partition.topic.to_string(), partition);
            }
        }
        if !self.settings.follow && self.end.is_none() {
            self.end = Some(End::find(&mut self.partitions).await?);
        }
        Ok(())
    }

    /// Gets back the partitions that the broker has let go of, and looks for new ones.
    async fn reconnect(&mut self, session: &Arc<Session>) -> Result<(), Error> {
        let loose = self.partitions.values_mut().filter(|it| !it.is_attached());
        let attached = join_all(loose.map(Partition::attach)).await;
        let partitions = self.partitions.values();
        let lost = partitions.filter_map(|it| Some((it.topic.name(), it.loss.as_ref()?)));
        needing_seek(lost).map_or(Ok(()), Err)?;
        attached.into_iter().collect::<Result<(), _>>()?;
        if self.next_recount <= Instant::now() {
            self.add_partitions(session, &BTreeMap::new()).await?;
        }
        Ok(())
    }

    /// Gives the bytes that were read.
    async fn read(&mut self, room: usize) -> Result<usize, Error> {
        // Each partition gets to be first, so that a busy one starves no other.
        self.turns += 1;
        let mut partitions: Vec<_> = self.partitions.values_mut().collect();
        let first = self.turns % partitions.len().max(1);
        partitions.rotate_left(first);
        let mut bytes = 0;
        for partition in partitions {
            bytes += partition.read(room.saturating_sub(bytes)).await?;
        }
        Ok(bytes)
    }

    fn find(&mut self, name: &str) -> Result<&mut Partition, Error> {
        if !self.partitions.contains_key(name) {
            let example = self.partitions.keys().next().map_or("", String::as_str);
            let message =
                format!("this source does not read {name:?}; it names topics as in {example:?}");
            return Err(Error::fatal(code::NOT_OWNED, message));
        }
        Ok(self.partitions.get_mut(name).expect("it was just found"))
    }

    /// Gives the partitions whose broker could not be told.
    async fn send_acknowledgements(&mut self) -> BTreeMap<String, Error> {
        let sent = (self.partitions.iter_mut()).map(|(name, partition)| async move {
            let error = partition.send_acknowledgements().await.err()?;
            Some((name.clone(), error))
        });
        join_all(sent).await.into_iter().flatten().collect()
    }

    async fn settle(
        &mut self,
        ids: &[(String, MessageId)],
        cumulative: bool,
    ) -> Vec<Result<(), Error>> {
        let (mut outcomes, mut failures) = (Vec::new(), BTreeMap::<String, Error>::new());
        for (name, id) in ids {
            let outcome = match (failures.get(name), self.find(name)) {
                (Some(error), _) => Err(error.clone()),
                (_, Ok(partition)) => partition.settle(id, cumulative).await,
                (_, Err(error)) => Err(error),
            };
            // A broker that is down is not waited for again, for each id.
            if let Some(error) = (outcome.as_ref().err()).filter(|it| it.code != code::INVALID_ID) {
                failures.insert(name.clone(), error.clone());
            }
            outcomes.push(outcome);
        }
        let unsent = self.send_acknowledgements().await;
        let told = |name| unsent.get(name).cloned().map_or(Ok(()), Err);
        let outcomes = outcomes.into_iter().zip(ids);
        (outcomes.map(|(outcome, (name, _))| outcome.and(told(name)))).collect()
    }
}

#[async_trait]
impl Source for PulsarSource {
    async fn open(
        &mut self,
        context: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let kind = self.settings.subscription_type;
        let session = Arc::new(Session {
            client: Client::new(&self.settings.access, &self.folder).await?,
            subscription: Subscription {
                name: self.settings.subscription(&context.pipeline),
                kind,
                consumer: format!("penstock.{}.{}", context.pipeline, context.instance),
                durable: true,
                start: None,
                arrived: Arc::default(),
            },
            queue,
            peers: self.peers.clone(),
            context: context.clone(),
        });
        self.partitions.clear();
        self.end.iter_mut().for_each(End::note_busy);
        if let Err(error) = self.add_partitions(&session, resume).await {
            self.close().await;
            return Err(error);
        }
        (self.session, self.next_reconnect) = (Some(session), Instant::now());
        let mut abilities = Abilities::default();
        (abilities.resume, abilities.cumulative_ack) = (kind.is_ordered(), kind.is_ordered());
        // To read a record again, a pipeline on a Shared subscription has to leave and rejoin.
        abilities.seek = kind.is_ordered() || context.purpose != Purpose::Pipeline;
        (abilities.unordered, abilities.remembers) = (!kind.is_ordered(), true);
        Ok(abilities)
    }

    async fn find_last_ids(&mut self) -> Result<(), Error> {
        self.last_ids_wanted = true;
        Ok(())
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        let reads = |session: &Arc<Session>| !only_inspects(session.context.purpose);
        let Some(session) = self.session.clone().filter(reads) else {
            return Ok(Progress::Idle(RECOUNT));
        };
        if self.next_reconnect <= Instant::now()
            && let Err(error) = self.reconnect(&session).await
        {
            // The other partitions are read meanwhile, if the handlers let the source go on.
            self.next_reconnect = Instant::now() + HANDOVER;
            session.queue.notify_error(error, None)?;
        }
        let room = TURN_BYTES.min(room as usize);
        let mut bytes = self.read(room).await?;
        let deadline = Instant::now() + FIRST_WAIT;
        while bytes == 0 && room > 0 {
            let arrived = session.subscription.arrived.notified();
            if tokio::time::timeout_at(deadline, arrived).await.is_err() {
                break;
            }
            bytes = self.read(room).await?;
        }
        // A connection that fails here is replaced in the next turn, and they are sent then.
        self.send_acknowledgements().await;
        if let Some(end) = &mut self.end {
            if bytes > 0 || room == 0 {
                end.note_busy();
            } else if end.is_reached(&mut self.partitions, &session.queue).await? {
                return Ok(Progress::Finished);
            }
        }
        Ok(match bytes {
            0 => Progress::Idle(Duration::ZERO),
            _ => Progress::More,
        })
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        let is_wanted = std::mem::take(&mut self.last_ids_wanted);
        if is_wanted {
            for attached in join_all(self.partitions.values_mut().map(Partition::attach)).await {
                attached?;
            }
        }
        let states = try_join_all(self.partitions.values_mut().map(|partition| async move {
            let bounds = partition.bounds().await?;
            partition.note_bounds(&bounds);
            Ok(TopicState {
                name: partition.topic.to_string(),
                last_id: bounds.last.map(Id::encode),
                // A broker counts entries, which may be a thousandth of the records.
                backlog: None,
            })
        }));
        match is_wanted {
            true => states.await,
            false => (timeout(SURVEY_PATIENCE, states).await)
                .unwrap_or_else(|_| Err(unavailable(silence(SURVEY_PATIENCE)))),
        }
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        let mut outcomes = Vec::new();
        for (name, position) in positions {
            outcomes.push(async { self.find(name)?.seek(position).await }.await);
        }
        outcomes
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        self.settle(ids, false).await
    }

    async fn acknowledge_cumulative(
        &mut self,
        ids: &[(String, MessageId)],
    ) -> Vec<Result<(), Error>> {
        self.settle(ids, true).await
    }

    async fn close(&mut self) {
        let closed = join_all(self.partitions.values_mut().map(Partition::close));
        let _ = timeout(HANDOVER, closed).await;
        self.partitions.clear();
        self.session = None;
    }

    fn display_id(id: &MessageId) -> String {
        Id::decode(id).map_or_else(|_| id.to_string(), |id| id.to_string())
    }
}
