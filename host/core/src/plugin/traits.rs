//! The plugin contract as Rust traits. The sandbox implements them for components, so the engine
//! cannot tell a component from native code.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Context, Declaration, Location};
use crate::model::{
    Batch, Error, Failure, Failures, MessageId, Position, Rejection, SharedRejection, Verdict, code,
};
use crate::queue::Queue;

/// Reads records into the [`Queue`].
///
/// A pull source adds them in [`pump`](Self::pump). A push source hands the queue to threads or
/// tasks of its own, and needs no `pump`. After `close`, a failed `open` or a panic, `open` may
/// be called again.
///
/// The calls that take a list give one outcome for each key, in order: `not-owned` for a topic
/// that this source does not read, and `invalid-id` for an id that it cannot have made.
#[async_trait]
pub trait Source: Send + 'static {
    /// Starts reading. Each topic in `resume` goes on after the id given.
    async fn open(
        &mut self,
        context: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error>;

    /// Adds what has arrived with [`Queue::consume_now`], stopping once it has added `room`
    /// bytes. It should return within about 100 ms. While the reader is held up it is called
    /// about once a second with no room. An `Err` enters the queue.
    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        Ok(Progress::Idle(Duration::from_secs(1)))
    }

    /// The topics that it reads.
    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        Ok(Vec::new())
    }

    /// Called before `topics` when someone waits for the last ids, in case those are too costly to
    /// learn each time.
    async fn find_last_ids(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Moves topics. Called only with [`Abilities::seek`].
    ///
    /// For each key that succeeds, the host drops what entered the queue before this call. A
    /// source whose threads may still add stale records calls [`Queue::reset`] once they cannot.
    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        positions.iter().map(|_| Err(unsupported("seek"))).collect()
    }

    /// These records are settled, though earlier ones may not be. A topic may repeat.
    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>>;

    /// These records and all before them are settled, and the host has saved that. Called only
    /// with [`Abilities::cumulative_ack`].
    async fn acknowledge_cumulative(
        &mut self,
        ids: &[(String, MessageId)],
    ) -> Vec<Result<(), Error>> {
        self.acknowledge(ids).await
    }

    /// Runs an operator's command between turns, and gives the text to show.
    #[doc(hidden)]
    async fn run_command(&mut self, name: &str, arguments: &[String]) -> Result<String, Error> {
        Err(unsupported(name))
    }

    /// Stops reading. The queue that `open` was given takes nothing more.
    async fn close(&mut self) {}

    /// An id as a person would say it, such as `line 17`.
    fn display_id(id: &MessageId) -> String
    where
        Self: Sized,
    {
        id.to_string()
    }
}

/// What a source can do. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// Can go on after a saved id. Without this no position is saved, and ids need only rise
    /// between `open` and `close`.
    pub resume: bool,
    /// Without this the host never calls `seek`.
    pub seek: bool,
    /// Without this a pipeline acknowledges each record singly.
    pub cumulative_ack: bool,
    /// Its ids may fall within a topic, so each record stands alone and there is no position. It
    /// does not go with `resume` or `cumulative_ack`.
    pub unordered: bool,
    /// Its topics are named `STREAM-PARTITION`, and its ids are offsets in eight bytes, big-endian.
    /// Dead letters then name a record as other tools do.
    pub offsets: bool,
    /// It keeps a position of its own, as a consumer group does, and goes on from that if it is
    /// given none. To start over it has to be moved.
    pub remembers: bool,
    /// Someone waits for each acknowledgement, so no commit is put off to gather more records. A
    /// source that cannot resume is taken to be so.
    pub awaited: bool,
}

impl Abilities {
    #[doc(hidden)]
    pub fn can_wait(self) -> bool {
        self.resume && !self.awaited
    }

    /// Adds [`resume`](field@Self::resume).
    pub fn with_resume(mut self) -> Self {
        self.resume = true;
        self
    }

    /// Adds [`seek`](field@Self::seek).
    pub fn with_seek(self) -> Self {
        Self { seek: true, ..self }
    }

    /// Adds [`cumulative_ack`](field@Self::cumulative_ack).
    pub fn with_cumulative_ack(mut self) -> Self {
        self.cumulative_ack = true;
        self
    }
}

/// How a turn of a source's loop ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There may be more at once.
    More,
    /// Nothing for now; pump again within this time.
    Idle(Duration),
    /// The input has ended.
    Finished,
}

/// What a source knows of one of its topics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicState {
    /// The topic.
    pub name: String,
    /// The id of its newest record, if that is known.
    pub last_id: Option<MessageId>,
    /// How much has yet to be read, if that is known.
    pub backlog: Option<Backlog>,
}

/// An amount of unread input, in the unit that the source can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backlog {
    /// So many records.
    Records(u64),
    /// So many bytes.
    Bytes(u64),
}

/// Changes, filters or rejects records.
#[async_trait]
pub trait Transform: Send + 'static {
    /// Called first, and again after a panic.
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        Ok(())
    }

    /// Whether to show it the header that names each record's schema.
    fn wants_schemas(&self) -> bool {
        false
    }

    /// May see a record more than once, after a retry or a crash. After an `Err` whose cause is
    /// `bad-record`, the host splits the batch to find out which.
    async fn apply(&mut self, records: &Batch) -> Result<Outcome, Error>;

    /// What the engine calls. A component may give one error for many records.
    #[doc(hidden)]
    async fn apply_shared(&mut self, records: &Batch) -> Result<SharedOutcome, Error> {
        self.apply(records).await.map(Into::into)
    }

    /// For a transform that holds records back in its [store](Context::store): how often it wants
    /// [`tick`](Self::tick). Asked after `open`.
    fn tick_interval(&self) -> Option<Duration> {
        None
    }

    /// Gives the records that are due. They are committed together with what it writes to its
    /// store. With `is_end` the input has ended, and it gives all that it holds.
    async fn tick(&mut self, is_end: bool) -> Result<Released, Error> {
        Ok(Released::default())
    }

    /// For a stateless transform, once it is open: another, not yet opened, to run beside it.
    fn replica(&self) -> Option<Box<dyn Transform>> {
        None
    }
}

/// The records that a transform gives on a tick.
#[derive(Clone, Debug, Default)]
pub struct Released {
    /// The host ignores their ids, and puts the step's name in the place of an empty topic.
    pub batches: Vec<Batch>,
    /// It has more, and is to be called again at once.
    pub more: bool,
}

/// What a transform made of a batch. A record in neither field was filtered out.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The records that go on.
    pub output: Output,
    /// The records that failed.
    pub rejections: Vec<Rejection>,
}

/// An [`Outcome`] whose rejections may share their errors.
#[doc(hidden)]
pub struct SharedOutcome {
    pub output: Output,
    pub rejections: Vec<SharedRejection>,
}

impl From<Outcome> for SharedOutcome {
    fn from(Outcome { output, rejections }: Outcome) -> Self {
        let rejections = rejections.into_iter().map(Into::into).collect();
        Self { output, rejections }
    }
}

/// The records that leave a transform.
#[derive(Clone, Debug)]
pub enum Output {
    /// The indexes of the records that pass unchanged, ascending.
    Keep(Vec<u32>),
    /// New records.
    Rewrite {
        /// The host ignores their topic and ids, and fills those in from `origins`.
        records: Batch,
        /// For each new record, the index of the one that it came from. Never decreasing.
        origins: Vec<u32>,
    },
}

/// Writes records. After `close`, a failed `open` or a panic, `open` may be called again.
///
/// A sink that can undo its writes says so in [`is_transactional`](Self::is_transactional), and
/// implements the methods after it. A transaction begins with the first write after
/// `open`, `commit` or `abort`.
#[async_trait]
pub trait Sink: Send + 'static {
    /// Before `open`: what the pipeline's source reads, where no record may send itself.
    #[doc(hidden)]
    fn avoid(&mut self, _read: &[Location]) {}

    /// Called first.
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        Ok(())
    }

    /// `Ok` means that every record was taken except those listed, and `Err` that none was.
    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error>;

    /// Makes durable all that was taken. After an `Err`, the host sends that again. An idle sink
    /// is flushed every few seconds.
    async fn flush(&mut self) -> Result<(), Error>;

    /// Called last.
    async fn close(&mut self) {}

    /// What the host should know about the destination. Asked once after each `open`.
    fn declare(&self) -> Declaration {
        Declaration::default()
    }

    /// With [long commits](Declaration::long_commits), asked after a write: whether to commit now.
    fn is_due(&self) -> bool {
        false
    }

    /// Each record's key at the destination, or `None` where that is not known. It writes nothing.
    /// With these the host keeps a replayed dead letter from overwriting newer data.
    async fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        Ok(own_keys(records))
    }

    /// Called after a commit: the topic and id under which a consumer will see the record that
    /// was written with `id`. They become the result of `Producer::send`.
    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        None
    }

    /// Whether the methods below work, which makes delivery exactly once.
    fn is_transactional(&self) -> bool {
        false
    }

    /// Called after `flush`. The host saves the token with its checkpoint, then commits.
    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        Err(unsupported("prepare"))
    }

    /// After an `Err`, the host reopens the sink and calls `recover`.
    async fn commit(&mut self) -> Result<(), Error> {
        Err(unsupported("commit"))
    }

    /// After an `Err`, the host reopens the sink and calls `recover`.
    async fn abort(&mut self) -> Result<(), Error> {
        Err(unsupported("abort"))
    }

    /// Called after `open` when the sink did not end cleanly, with the last token that the host
    /// saved. Makes sure that no earlier instance can still commit, undoes what was written after
    /// the token, and says whether the token's own transaction took effect. It can be repeated,
    /// and gives `Err` if it cannot tell. It never undoes a commit: one later than the token's
    /// means that the state was restored from a backup, and gives `history-lost`.
    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        Err(unsupported("recover"))
    }

    /// [`recover`](Self::recover), for a commit that is known to have taken effect. A destination
    /// that deletes old records cannot tell that by itself for ever.
    async fn recover_confirmed(&mut self, token: &[u8]) -> Result<bool, Error> {
        self.recover(token).await
    }

    /// Called in place of `recover` when the last run ended cleanly, with that run's last token.
    /// It changes nothing, and gives `history-lost` if the destination has lost that commit, or
    /// holds later ones from this same instance. A token of another sink or destination is no
    /// error, and neither is a destination that its user has moved or emptied.
    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        Ok(())
    }
}

/// The keys of a sink that does not say.
pub fn own_keys(records: &Batch) -> Vec<Option<Vec<u8>>> {
    let keys = records.iter().map(|record| record.key());
    keys.map(|key| key.map(<[u8]>::to_vec)).collect()
}

/// Decides what becomes of each failing record.
#[async_trait]
pub trait Handler: Send + 'static {
    /// Called first, and again after `handle` has failed.
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        Ok(())
    }

    /// `None` leaves the decision to the next handler. An `Err` counts as Fail.
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error>;

    /// Whether a verdict depends on the failure alone, and asking for it changes nothing. The host
    /// then asks about many rejected records ahead of their turn. Asked after `open`.
    fn is_stateless(&self) -> bool {
        false
    }

    /// What `handle` gives for each. It may end at the first verdict that is no skip.
    #[doc(hidden)]
    async fn handle_all(&mut self, failures: &Failures<'_>) -> Result<Vec<Option<Verdict>>, Error> {
        let mut verdicts = Vec::new();
        for case in failures.cases {
            verdicts.push(self.handle(&failures.failure(case)).await?);
        }
        Ok(verdicts)
    }
}

fn unsupported(call: &str) -> Error {
    let message = format!("this plugin does not implement `{call}`");
    Error::fatal(code::UNSUPPORTED, message)
}
