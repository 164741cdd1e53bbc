//! The sink's client, and the waits for it. Each ends once the cluster is found to be gone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::Error;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, Producer as _};

use super::delivery::Reports;
use crate::callbacks::{Callbacks, new_client};
use crate::cluster::{Cluster, TopicConfig, hurry};
use crate::errors::{explain, fatal_error, from_code};
use crate::settings::SinkSettings;

/// A broker's own default, so that whatever a default topic holds can be written to another.
const MAX_MESSAGE_BYTES: usize = 1_048_588;

/// The client's default `batch.size`.
const BATCH_BYTES: usize = 1_000_000;

/// A dead copy's transaction holds up readers and its successor for this long.
const TRANSACTION_TIMEOUT_MS: u64 = 15_000;

/// After this long with no answer, the sink asks whether the cluster is there at all.
pub const STALL: Duration = Duration::from_secs(2);

/// How long a cluster that answers may take over a transaction's begin or end.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(60);

/// The least that a wait lasts. The client's own `poll` would spin through it.
const PAUSE: Duration = Duration::from_millis(1);

/// The client's thread spins for as long as a batch has lingered enough but must wait for the one
/// before it. So batches linger for long, and in one of every few pauses the sink hurries them.
const LINGER_MS: u64 = 100;
const PAUSES_PER_HURRY: u32 = 4;

/// How long records with no key keep to one partition. The client would make it twice the linger.
const STICKY: &str = "sticky.partitioning.linger.ms";
const STICKY_MS: &str = "10";

/// The first answer comes from an address in `brokers`, and now and then the second does too.
const CONNECT_TRIES: usize = 4;

type Client = BaseProducer<Callbacks<Reports>>;

pub struct Producer {
    pub client: Client,
    /// Shared with the sink's other producer, which may be committing meanwhile.
    pub cluster: Arc<Mutex<Cluster>>,
    pub max_message_bytes: usize,
    pub batch_bytes: usize,
    pub transaction_timeout: Duration,
    /// The user has chosen where records with no key go.
    pub has_own_partitioner: bool,
    /// The client has been given up on, and may still hold records.
    pub broken: Option<Error>,
    /// What to ask for, to learn whether the cluster is there.
    topic: String,
}

impl Producer {
    /// `topic` has the settings of the sink's own topic, if they are known.
    pub fn new(
        settings: &SinkSettings,
        transactional_id: &str,
        cluster: Arc<Mutex<Cluster>>,
        topic: Option<TopicConfig>,
    ) -> Result<Self, Error> {
        // The broker holds a whole batch against the limit, and the client never splits one.
        let limit = topic.map_or(BATCH_BYTES, |topic| topic.max_message_bytes);
        let timeout = TRANSACTION_TIMEOUT_MS.to_string();
        let mut config = settings.connection().config(&[
            ("partitioner", "murmur2_random"),
            ("enable.idempotence", "true"),
            ("message.max.bytes", &MAX_MESSAGE_BYTES.to_string()),
            ("batch.size", &limit.clamp(1, BATCH_BYTES).to_string()),
            ("queue.buffering.max.kbytes", "65536"),
            ("topic.metadata.propagation.max.ms", "3000"),
            ("transaction.timeout.ms", &timeout),
        ]);
        linger(&mut config);
        if settings.transactional {
            config.set("transactional.id", transactional_id);
        }
        let number = |name| config.get(name).and_then(|text| text.parse::<u64>().ok());
        let timeout = number("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS);
        let max_message_bytes = number("message.max.bytes").map(|bytes| bytes as usize);
        let pipeline = cluster.lock().pipeline().to_owned();
        Ok(Self {
            client: new_client(&config, &pipeline)?,
            cluster,
            max_message_bytes: max_message_bytes.unwrap_or(MAX_MESSAGE_BYTES),
            batch_bytes: number("batch.size").map_or(BATCH_BYTES, |bytes| bytes as usize),
            transaction_timeout: Duration::from_millis(timeout),
            has_own_partitioner: (["partitioner", STICKY].iter())
                .any(|name| settings.connection().get(name).is_some()),
            broken: None,
            topic: settings.probe(),
        })
    }

    /// Unless the client is connected to a broker that the cluster has named, it waits half a
    /// second before it asks for a producer id. This only saves time, so a failure is left for later.
    /// It would create a missing topic.
    pub fn connect(&self) {
        for _ in 0..CONNECT_TRIES {
            match (self.client.client()).fetch_metadata(Some(&self.topic), STALL) {
                Ok(answer) if answer.orig_broker_id() < 0 => {}
                _ => return,
            }
        }
    }

    pub fn reports(&self) -> &Reports {
        &self.client.context().events
    }

    /// Gives how many records and reports the client still holds.
    pub fn take_reports(&self) -> i32 {
        // Each call takes one report, and a report covers a batch.
        let mut held = self.client.in_flight_count();
        loop {
            self.client.poll(Duration::ZERO);
            let before = std::mem::replace(&mut held, self.client.in_flight_count());
            if held >= before {
                return held;
            }
        }
    }

    /// Waits until the client holds no more than `left` records and reports.
    pub fn deliver(&mut self, left: i32) -> Result<(), Error> {
        self.wait(|_, held| held <= left)
    }

    /// Takes reports until `is_done`, which is told how many records and reports are still held.
    pub fn wait(&mut self, mut is_done: impl FnMut(&Reports, i32) -> bool) -> Result<(), Error> {
        self.broken.clone().map_or(Ok(()), Err)?;
        let (mut held, mut since, mut pauses) = (i32::MAX, Instant::now(), 0);
        loop {
            let now = self.take_reports();
            if is_done(self.reports(), now) {
                return Ok(());
            } else if now < held {
                since = Instant::now();
            } else if since.elapsed() > STALL {
                self.require_cluster()?;
                since = Instant::now();
            }
            held = now;
            match pauses {
                0 => hurry(self.client.client(), PAUSE),
                _ => std::thread::sleep(PAUSE),
            }
            pauses = (pauses + 1) % PAUSES_PER_HURRY;
        }
    }

    pub fn require_cluster(&mut self) -> Result<(), Error> {
        let refusal = self.client.context().take_refusal();
        match refusal.or_else(|| self.cluster.lock().partitions(&self.topic).err()) {
            Some(error) => Err(self.give_up(error)),
            None => Ok(()),
        }
    }

    pub fn require_no_fatal_error(&mut self, doing: &str) -> Result<(), Error> {
        fatal_error(doing, self.client.client()).map_or(Ok(()), |error| Err(self.give_up(error)))
    }

    pub fn give_up(&mut self, error: Error) -> Error {
        self.broken.insert(error).clone()
    }

    pub fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        fatal_error(doing, self.client.client()).unwrap_or_else(|| explain(doing, error))
    }

    /// Repeats a call that timed out, for as long as the cluster is there.
    pub fn patiently(
        &mut self,
        doing: &str,
        call: impl Fn(&Client) -> KafkaResult<()>,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + TRANSACTION_PATIENCE;
        loop {
            self.broken.clone().map_or(Ok(()), Err)?;
            match call(&self.client) {
                Ok(()) => return Ok(()),
                Err(KafkaError::Transaction(error)) if error.is_retriable() => {
                    if Instant::now() > deadline {
                        return Err(self.give_up(from_code(doing, error.code())));
                    }
                    self.client.poll(PAUSE);
                    self.require_cluster()?;
                }
                Err(error) => return Err(self.explain(doing, &error)),
            }
        }
    }
}

/// Unless the user has chosen a linger, or a timeout that is too short for this one.
fn linger(config: &mut ClientConfig) {
    let either = |one, other| config.get(one).or(config.get(other));
    let timeout =
        either("message.timeout.ms", "delivery.timeout.ms").and_then(|it| it.parse().ok());
    if either("linger.ms", "queue.buffering.max.ms").is_none()
        && !matches!(timeout, Some(1..=LINGER_MS))
    {
        let sticky = config.get(STICKY).unwrap_or(STICKY_MS).to_owned();
        (config.set("linger.ms", LINGER_MS.to_string())).set(STICKY, sticky);
    }
}
