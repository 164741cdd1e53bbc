//! One consumer on one partition, for as long as the broker keeps it.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use penstock_core::Error;
use tokio::sync::{Notify, mpsc};

use crate::client::{Client, Connection, Handle, Inbox, PING, command, silence};
use crate::errors::{unavailable, unexpected};
use crate::protocol::frame::Body;
use crate::protocol::id::{EntryId, Id};
use crate::protocol::proto::{self, AckType, CommandMessage, InitialPosition, MessageIdData};
use crate::settings::SubscriptionType;
use crate::topic::Topic;

/// A broker counts in messages what it may send ahead. This many bytes' worth are asked for.
const WINDOW_BYTES: usize = 4 << 20;

/// The window begins small, since nothing is known of the messages' size, and then grows.
const WINDOW_MESSAGES: (usize, usize) = (4, 4000);

/// Keeps one command far below the broker's limit on a frame.
const ACKS_PER_COMMAND: usize = 10_000;

/// A subscription, and how to join it.
#[derive(Clone)]
pub struct Subscription {
    pub name: String,
    pub kind: SubscriptionType,
    pub consumer: String,
    /// Without this the broker forgets the subscription when it is closed.
    pub durable: bool,
    /// Where one that is not durable begins, if not at the earliest message.
    pub start: Option<EntryId>,
    /// Told of each entry that arrives.
    pub arrived: Arc<Notify>,
}

impl Subscription {
    /// For a look at the topic that changes nothing and is in nobody's way.
    pub fn for_reader(&self) -> Self {
        Self {
            name: format!("{}.{:016x}", self.name, fastrand::u64(..)),
            durable: false,
            ..self.exclusive()
        }
    }

    /// The broker refuses these while any other consumer is connected.
    pub fn exclusive(&self) -> Self {
        Self {
            kind: SubscriptionType::Exclusive,
            ..self.clone()
        }
    }
}

pub struct Consumer {
    handle: Handle,
    entries: mpsc::UnboundedReceiver<(CommandMessage, Body)>,
    active: Arc<Mutex<Option<bool>>>,
    is_failover: bool,
    opened: Instant,
    /// Permits that were given and not yet used. A batch can overdraw them.
    permits: i64,
    window: usize,
}

pub struct Bounds {
    /// The topic's newest message.
    pub last: Option<Id>,
    /// The entry before which the subscription has acknowledged all.
    pub cursor: EntryId,
}

impl Bounds {
    /// Whether the topic has yet to come as far as `id`.
    pub fn end_before(&self, id: Id) -> bool {
        let end = self.last.map(|last| last.place.next());
        id.rank() > Id::before(self.cursor.max(end.unwrap_or_default())).rank()
    }
}

/// Where a subscription is to go on.
pub enum Target {
    Earliest,
    Latest,
    Time(u64),
    /// With the `ack_set` of that entry, or an empty one for all of it.
    Entry(EntryId, Vec<i64>),
}

impl Consumer {
    /// Nothing is delivered before [`replenish`](Self::replenish).
    pub async fn open(
        client: &Client,
        topic: &Topic,
        subscription: &Subscription,
    ) -> Result<Self, Error> {
        let (sender, entries) = mpsc::unbounded_channel();
        let active = Arc::new(Mutex::new(None));
        let handle = client.broker_of(topic).await?.handle(Some(Inbox {
            entries: sender,
            active: active.clone(),
            arrived: subscription.arrived.clone(),
        }));
        // The broker also goes by this for a start that is past the end.
        let initial_position = match subscription.start {
            Some(_) => InitialPosition::Latest,
            None => InitialPosition::Earliest,
        };
        let start = subscription.start.map_or_else(earliest, EntryId::to_wire);
        let subscribe = |request_id| {
            command!(Subscribe, subscribe: proto::CommandSubscribe {
                topic: topic.in_full(),
                subscription: subscription.name.clone(),
                sub_type: subscription.kind.to_wire().into(),
                consumer_id: handle.id,
                request_id,
                consumer_name: Some(subscription.consumer.clone()),
                durable: Some(subscription.durable),
                start_message_id: (!subscription.durable).then_some(start),
                initial_position: Some(initial_position.into()),
                // A partition of a topic that exists may be made only when it is first used.
                force_topic_creation: Some(topic.parent().is_some()),
            })
        };
        handle.connection.ask(subscribe).await?;
        Ok(Self {
            handle,
            entries,
            active,
            is_failover: matches!(subscription.kind, SubscriptionType::Failover),
            opened: Instant::now(),
            permits: 0,
            window: WINDOW_MESSAGES.0,
        })
    }

    pub fn broker(&self) -> &Connection {
        &self.handle.connection
    }

    pub fn is_gone(&self) -> bool {
        self.handle.is_gone()
    }

    pub fn is_on_standby(&self) -> bool {
        *self.active.lock() == Some(false)
    }

    /// Why its connection failed, if that was before it could be said to have worked.
    pub fn early_failure(&self) -> Option<Error> {
        let trial = (self.handle.connection.timeout + PING).saturating_mul(2);
        (self.handle.failure()).filter(|_| self.opened.elapsed() < trial)
    }

    pub fn next(&mut self) -> Option<(CommandMessage, Body)> {
        let (message, body) = self.entries.try_recv().ok()?;
        self.spend_permits(&body);
        Some((message, body))
    }

    /// Waits for an entry that is known to be there.
    pub async fn receive(&mut self) -> Result<(CommandMessage, Body), Error> {
        self.replenish();
        let patience = self.handle.connection.timeout;
        let arrival = tokio::time::timeout(patience, self.entries.recv());
        let arrival =
            async { (arrival.await.ok().flatten()).ok_or_else(|| unavailable(silence(patience))) };
        let (message, body) = self.handle.unless_gone(arrival).await?;
        self.spend_permits(&body);
        Ok((message, body))
    }

    fn spend_permits(&mut self, body: &Body) {
        let (count, size) = body.count_and_size();
        let count = count as usize;
        self.permits -= count as i64;
        let fitting = WINDOW_BYTES.saturating_mul(count) / size.max(1);
        self.window = (self.window + count)
            .min(fitting)
            .clamp(1, WINDOW_MESSAGES.1);
    }

    /// Lets the broker send more, once half of the window has been taken.
    pub fn replenish(&mut self) {
        // At a takeover the broker rewinds only after a delay, and then says so. Entries that came
        // before that would put this copy's position past some that nobody has committed.
        if self.is_failover && *self.active.lock() != Some(true) {
            return;
        }
        let window = self.window as i64;
        if self.permits <= window / 2 {
            let flow = proto::CommandFlow {
                consumer_id: self.handle.id,
                message_permits: (window - self.permits).min(i32::MAX.into()) as u32,
            };
            self.handle.connection.tell(command!(Flow, flow: flow));
            self.permits = window;
        }
    }

    pub async fn acknowledge(&self, places: &[EntryId]) -> Result<(), Error> {
        for places in places.chunks(ACKS_PER_COMMAND) {
            let ids = places.iter().map(|place| place.to_wire()).collect();
            self.send_ack(AckType::Individual, ids).await?;
        }
        Ok(())
    }

    /// Acknowledges every entry before `place`.
    pub async fn acknowledge_before(&self, place: EntryId) -> Result<(), Error> {
        let previous = MessageIdData {
            entry_id: place.entry.wrapping_sub(1),
            ..place.to_wire()
        };
        self.send_ack(AckType::Cumulative, vec![previous]).await
    }

    async fn send_ack(&self, kind: AckType, ids: Vec<MessageIdData>) -> Result<(), Error> {
        let asked = self.handle.connection.ask(|request_id| {
            command!(Ack, ack: proto::CommandAck {
                consumer_id: self.handle.id,
                ack_type: kind.into(),
                message_id: ids,
                request_id: Some(request_id),
            })
        });
        self.handle.unless_gone(asked).await.map(drop)
    }

    pub async fn bounds(&self) -> Result<Bounds, Error> {
        let asked = self.handle.connection.ask(|request_id| {
            command!(GetLastMessageId, get_last_message_id: proto::CommandGetLastMessageId {
                consumer_id: self.handle.id,
                request_id,
            })
        });
        let answer = self.handle.unless_gone(asked).await?;
        let answer = (answer.get_last_message_id_response).ok_or_else(unexpected)?;
        let index = answer.last_message_id.batch_index().max(0) as u32;
        let cursor = answer.consumer_mark_delete_position;
        Ok(Bounds {
            last: EntryId::of(&answer.last_message_id)
                .map(|place| Id::new(place, index, index + 1)),
            cursor: cursor.as_ref().map(EntryId::after).unwrap_or_default(),
        })
    }

    /// Moves the subscription, for which the broker closes all of its consumers.
    pub async fn seek(self, target: Target) -> Result<(), Error> {
        let (message_id, message_publish_time) = match target {
            Target::Earliest => (Some(earliest()), None),
            Target::Latest => (Some(EntryId::LATEST.to_wire()), None),
            Target::Time(time) => (None, Some(time)),
            Target::Entry(place, ack_set) => {
                let id = place.to_wire();
                (Some(MessageIdData { ack_set, ..id }), None)
            }
        };
        let asked = self.handle.connection.ask(|request_id| {
            command!(Seek, seek: proto::CommandSeek {
                consumer_id: self.handle.id,
                request_id,
                message_id,
                message_publish_time,
            })
        });
        asked.await.map(drop)
    }

    /// Unlike dropping it, this waits until another consumer can take its place.
    pub async fn close(self) {
        let asked = self.handle.connection.ask(|id| self.close_command(id));
        let _ = self.handle.unless_gone(asked).await;
    }

    fn close_command(&self, request_id: u64) -> proto::BaseCommand {
        command!(CloseConsumer, close_consumer: proto::CommandCloseConsumer {
            consumer_id: self.handle.id,
            request_id,
        })
    }
}

impl Drop for Consumer {
    /// The connection may live on, and the broker would keep delivering to nobody.
    fn drop(&mut self) {
        let connection = &self.handle.connection;
        connection.tell(self.close_command(connection.new_id()));
    }
}

/// The ledger and the entry -1.
fn earliest() -> MessageIdData {
    let (ledger, entry) = (u64::MAX, u64::MAX);
    EntryId { ledger, entry }.to_wire()
}
