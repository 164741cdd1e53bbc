//! An open sink: its producers, and their way through each commit.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use penstock_core::routing::TopicSettings;
use penstock_core::{Batch, Cause, Context, DEAD_LETTERS, Declaration, Error, Purpose, Rejection};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::producer::Producer as _;

use super::flushes::Flushes;
use super::link::SinkLink;
use super::producer::{Producer, STALL};
use super::routing::Destinations;
use super::sender::{Places, Sender, Used};
use super::spare::Spare;
use super::transactions::Transactions;
use crate::cluster::{Cluster, PATIENCE};
use crate::errors::{resend, timed_out};

/// A commit is due after this part of the timeout, which leaves time for what is still under way.
const DUE_AFTER: f32 = 1.0 / 3.0;

pub struct Writer {
    /// Has the open transaction.
    pub sender: Sender,
    pub declaration: Declaration,
    spare: Spare,
    /// `None` without transactions.
    transactions: Option<Transactions>,
    /// Takes their place then.
    flushes: Arc<Mutex<Flushes>>,
    has_offsets: bool,
}

/// The sink's transactional id, which also names its own group. Two copies never share one, and a
/// copy that starts again fences what it was before.
pub fn transactional_id(context: &Context) -> String {
    format!("penstock.{}.{}", context.pipeline, context.instance)
}

impl Writer {
    pub fn open(
        link: &SinkLink,
        context: &Context,
        flushes: Arc<Mutex<Flushes>>,
    ) -> Result<Self, Error> {
        let (settings, id) = (&link.settings, transactional_id(context));
        let cluster = Cluster::new(&settings.connection(), &context.pipeline, &id)?;
        let destinations = Destinations::new(settings, link.neighbours.clone(), context);
        let destinations = Arc::new(destinations);
        // A missing topic is each record's failure, since others may be routed elsewhere.
        let exists = cluster.partitions(&settings.probe())?.is_ok();
        let existing = destinations.plain().filter(|_| exists);
        let topic = existing.map_or(Ok(None), |topic| cluster.config(topic))?;
        let (cluster, used) = (Arc::new(Mutex::new(cluster)), Used::default());
        let open = |id: &str| {
            let mut producer = Producer::new(settings, id, cluster.clone(), topic)?;
            if existing.is_some() {
                producer.connect();
            }
            if settings.transactional {
                producer.patiently("begin transactions", |it| it.init_transactions(STALL))?;
            }
            Ok::<_, Error>(Sender::new(
                producer,
                destinations.clone(),
                used.clone(),
                settings,
                context,
            ))
        };
        // Whatever recovers a pipeline's commit has to fence both, even if it then needs only one.
        let has_spare = settings.transactional
            && context.purpose != Purpose::Program
            && context.step != DEAD_LETTERS;
        let (sender, spare) = std::thread::scope(|scope| {
            // No instance has a slash, so this is no other copy's id.
            let spare = has_spare.then(|| scope.spawn(|| open(&format!("{id}/2"))));
            (
                open(&id),
                spare.map(|it| it.join().expect("it does not panic")),
            )
        });
        let (sender, spare) = (sender?, spare.transpose()?);

        let (mut declaration, mut transactions) = (destinations.declare(topic), None);
        if settings.transactional {
            let producers = 1 + u32::from(has_spare);
            transactions = Some(Transactions::open(
                &cluster.lock(),
                destinations.plain(),
                producers,
            )?);
            declaration.commit_within =
                Some(sender.producer.transaction_timeout.mul_f32(DUE_AFTER));
        } else {
            (flushes.lock()).open(&cluster.lock(), &settings.template())?;
        }
        link.spare.replace(spare);
        Ok(Self {
            sender,
            declaration,
            spare: link.spare.clone(),
            transactions,
            flushes,
            has_offsets: false,
        })
    }

    /// Closes its clients side by side, since each takes up to 100 ms to notice.
    pub fn close(self, spare: Option<Sender>) {
        let Producer {
            client, cluster, ..
        } = self.sender.producer;
        let spare = spare.map(|it| it.producer.client);
        std::thread::scope(|scope| {
            scope.spawn(|| drop(spare));
            if let Some(cluster) = Arc::into_inner(cluster) {
                cluster.into_inner().close_with(client);
            }
        });
    }

    /// The id of the cluster on which it has transactions, if it has.
    pub fn transacts_on(&self) -> Option<String> {
        self.transactions.as_ref()?.cluster_id.clone()
    }

    pub fn transactions(&mut self) -> (&mut Transactions, MutexGuard<'_, Cluster>) {
        let transactions = self.transactions.as_mut();
        (
            transactions.expect("the sink has transactions"),
            self.sender.producer.cluster.lock(),
        )
    }

    /// A transaction that has expired fails in many ways, none of which says so.
    pub fn noting_expiry(&self, error: Error) -> Error {
        let timeout = self.sender.producer.transaction_timeout;
        let expired = (self.sender.begun).is_some_and(|begun| begun.elapsed() >= timeout);
        match expired && error.cause == Cause::Transient {
            true => timed_out(error),
            false => error,
        }
    }

    pub fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let Sender {
            destinations,
            topics,
            producer,
            ..
        } = &mut self.sender;
        let keyed = records
            .iter()
            .map(|it| Some((it.key()?, destinations.peek(it)?)));
        let keyed = Vec::from_iter(keyed);
        if destinations.plain().is_none() {
            let names = keyed.iter().flatten().map(|(_, topic)| &**topic);
            topics.look_up(&producer.cluster.lock(), names)?;
        }
        let keys = keyed
            .into_iter()
            .map(|it| it.and_then(|(key, topic)| topics.key(&topic, key)));
        Ok(keys.collect())
    }

    pub fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        let sender = &mut self.sender;
        if sender.is_between_commits() && sender.has_idle_topic() {
            let why = "the client is replaced, to let go of topics that are out of use";
            sender.producer.broken.get_or_insert_with(|| resend(why));
        }
        sender.write(records)
    }

    /// Without transactions this is the commit, and gives where its records went.
    pub fn flush(&mut self) -> Result<Option<Places>, Error> {
        // What its client logs would otherwise pile up.
        self.spare.stop().map(|it| it.producer.take_reports());
        self.sender.flush()?;
        if self.transactions.is_some() {
            return Ok(None);
        }
        let written = self.sender.producer.reports().arrivals.lock().written();
        let places = self.sender.take_places();
        (self.flushes.lock()).confirm(&self.sender.producer.cluster.lock(), written?)?;
        Ok(Some(places))
    }

    /// After `flush`: lets the spare producer begin the next transaction.
    pub fn begin_next(&mut self) -> bool {
        // Clients are replaced between two transactions, so there has to be a gap.
        self.transactions
            .as_ref()
            .is_some_and(Transactions::may_overlap)
            && !self.sender.has_idle_topic()
            && self.spare.follow(&self.sender)
    }

    pub fn send_offsets(
        &mut self,
        offsets: &TopicPartitionList,
        group: &ConsumerGroupMetadata,
    ) -> Result<(), Error> {
        self.sender.begin()?;
        self.has_offsets = true;
        self.sender.producer.patiently("commit offsets", |client| {
            client.send_offsets_to_transaction(offsets, group, PATIENCE)
        })
    }

    /// After `flush`: gives the token.
    pub fn prepare(&mut self) -> Result<(Vec<u8>, Places), Error> {
        let written = self.sender.producer.reports().arrivals.lock().written()?;
        let has_offsets = self.has_offsets;
        let (transactions, cluster) = self.transactions();
        let token = transactions.prepare(&cluster, written, has_offsets)?;
        drop(cluster);
        Ok((token, self.sender.take_places()))
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        self.sender.commit()?;
        self.has_offsets = false;
        let (transactions, cluster) = self.transactions();
        transactions.confirm(&cluster)?;
        // The spare may be waiting for it.
        drop(cluster);
        if self.take_turns(|spare| spare.begun.is_some()) {
            self.transactions().0.spare_committed();
        }
        Ok(())
    }

    pub fn abort(&mut self) -> Result<(), Error> {
        let has_begun_next = self.spare.stop().is_some_and(|it| it.begun.is_some());
        self.transactions().0.aborted(has_begun_next);
        self.has_offsets = false;
        // Either would hold up readers, so one's failure does not save the other.
        let aborted = self.sender.abort();
        let spare = self.spare.stop().filter(|_| has_begun_next);
        aborted.and(spare.map_or(Ok(()), |mut it| it.abort()))?;
        // Only the producer that left records open can close them.
        let has_suspect = !self.transactions().0.pinned().is_empty();
        self.take_turns(|_| has_suspect);
        Ok(())
    }

    /// At the end of a transaction: the spare gets the next, if it `is_due`. Says whether it did.
    fn take_turns(&mut self, is_due: impl FnOnce(&Sender) -> bool) -> bool {
        let transactions = self.transactions.as_mut().expect("one has ended");
        let mut spare = self.spare.stop().filter(|it| is_due(it));
        if let Some(spare) = &mut spare {
            std::mem::swap(&mut self.sender, spare);
            spare.pinned.clear();
            transactions.change_producer();
        }
        self.sender.pinned = transactions.pinned().to_vec();
        spare.is_some()
    }
}
