//! The task that owns a source: it pumps while there is room, and serves the driver's commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::queue::Reader;
use penstock_core::{
    Abilities, Context, Error, MessageId, Plugin, Position, Progress, Source, Stage, TopicState,
    code,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::call::{Swap, caught, guarded};
use super::driver::{Command, Facts, Place, Places, Reply, Sought};
use super::parcel::{Input, InputKind};
use super::{Monitor, Step};

/// How often a source that is held up gets a turn, and how often the backlog is refreshed. It is
/// short enough for an error to reach `status` within a second.
const HEARTBEAT: Duration = Duration::from_millis(750);

/// The backlog of more topics is refreshed less often, so that it takes a fixed share of the time.
const TOPICS_PER_BEAT: usize = 10_000;

/// Less room than this is not worth a turn: it would only make batches small.
const LEAST_ROOM: usize = 256 << 10;

/// What a source may add in turns with no room, for errors. Past it, it gets no more such turns.
const OVERDRAFT: usize = 64 << 10;

/// How long a swap waits for the old source's records to be committed, in case they are stuck.
const SWAP_PATIENCE: Duration = Duration::from_secs(2);

/// Keeps the list of one call small beside a guest's memory.
const ACKS_PER_CALL: usize = 4096;

/// For a place that an operator chose, which no revocation makes void.
const FOR_GOOD: u64 = u64::MAX;

pub(super) struct SourceTask {
    plugin: Plugin<dyn Source>,
    context: Context,
    queue: Reader,
    facts: Arc<Mutex<Facts>>,
    monitor: Monitor,
    started: bool,
    open: bool,
    draining: bool,
    abilities: Abilities,
    /// Where a topic begins if no id has entered the queue since. Repeated after each open.
    seeks: Places,
    next_turn: Instant,
    last_turn: Instant,
    next_survey: Instant,
    overdraft: usize,
    swap: Option<WaitingSwap>,
}

struct WaitingSwap {
    swap: Swap<dyn Source>,
    committed: oneshot::Receiver<()>,
    deadline: Instant,
}

impl SourceTask {
    pub fn new(
        plugin: Plugin<dyn Source>,
        context: Context,
        queue: Reader,
        facts: Arc<Mutex<Facts>>,
        monitor: Monitor,
    ) -> Self {
        let now = Instant::now();
        Self {
            plugin,
            context,
            queue,
            facts,
            monitor,
            started: false,
            open: false,
            draining: false,
            // Until the source has opened once, saved positions have to be offered to it.
            abilities: Abilities::default().with_resume(),
            seeks: BTreeMap::new(),
            next_turn: now,
            last_turn: now,
            next_survey: now,
            overdraft: 0,
            swap: None,
        }
    }

    /// Gives whoever waits for the source to be closed.
    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) -> Option<Reply<()>> {
        let queue = self.queue.clone();
        let waiting = loop {
            let changed = queue.changed();
            if self.open && !self.draining && !queue.level().open {
                self.close().await; // The queue cut it off.
            }
            let turn = self.turn_due();
            tokio::select! {
                biased;
                command = inbox.recv() => match command {
                    Some(Command::Close(reply)) => break Some(reply),
                    Some(command) => self.serve(command).await,
                    None => break None,
                },
                swap = ripe(&mut self.swap) => self.swap(swap).await,
                () = due(self.open.then_some(self.next_survey)) => self.survey().await,
                () = due(turn) => self.turn().await,
                () = changed => {}
            }
        };
        if self.open {
            self.survey().await;
        }
        self.close().await;
        self.monitor.set_source(None);
        waiting
    }

    async fn serve(&mut self, command: Command) {
        match command {
            Command::Start(positions, reply) => {
                let resume = self.begin_at(
                    positions
                        .into_iter()
                        .map(|(topic, position)| (topic, (position, FOR_GOOD)))
                        .collect(),
                );
                self.started = true;
                let _ = reply.send(self.reopen(resume).await);
            }
            Command::Reopen {
                instance,
                even_if_open,
                reply,
            } => {
                if instance == self.queue.level().instance && (even_if_open || !self.open) {
                    let _ = self.reopen(self.queue.last_ids()).await;
                }
                let _ = reply.send(());
            }
            Command::Reread {
                topic,
                place,
                taken,
                reply,
            } => {
                self.reread(topic, place, taken).await;
                let _ = reply.send(());
            }
            Command::Seek(positions, reply) => drop(reply.send(self.seek_afresh(positions).await)),
            Command::Acknowledge {
                ids,
                cumulative,
                reply,
            } => drop(reply.send(self.acknowledge(&ids, cumulative).await)),
            Command::Committed(inputs) => self.acknowledge_inputs(inputs).await,
            Command::Echo(reply) => drop(reply.send(())),
            Command::Topics(reply) => {
                let found = match self.open {
                    true => guarded(self.plugin.code.find_last_ids()).await,
                    false => Ok(()),
                };
                let topics = self.topics().await;
                let _ = reply.send(topics.and_then(|topics| found.map(|()| topics)));
            }
            Command::Swap(swap) => {
                let stuck = !self.open || self.queue.level().undecided.is_some();
                let deadline = Instant::now() + if stuck { Duration::ZERO } else { SWAP_PATIENCE };
                self.swap = Some(WaitingSwap {
                    swap,
                    committed: self.queue.barrier(),
                    deadline,
                });
            }
            Command::Drain => {
                self.draining = true;
                self.queue.close();
                self.queue.finish();
            }
            Command::Close(_) => unreachable!("the loop ends on it"),
        }
    }

    /// Gives the ids to resume after, and notes the other positions as seeks.
    fn begin_at(&mut self, places: Places) -> BTreeMap<String, MessageId> {
        let mut resume = BTreeMap::new();
        for (topic, place) in places {
            match place {
                (_, sequence) if self.queue.is_revoked(&topic, sequence) => {}
                (Position::After(id), _) => drop(resume.insert(topic, id)),
                other => drop(self.seeks.insert(topic, other)),
            }
        }
        resume
    }

    fn room(&self) -> usize {
        Some(self.queue.level().room)
            .filter(|&room| room >= LEAST_ROOM)
            .unwrap_or(0)
    }

    fn turn_due(&self) -> Option<Instant> {
        if !self.open || self.swap.is_some() || self.queue.level().finished {
            None
        } else if self.room() > 0 {
            Some(self.next_turn)
        } else {
            (self.overdraft <= OVERDRAFT).then_some(self.last_turn + HEARTBEAT)
        }
    }

    async fn turn(&mut self) {
        let (room, added_before) = (self.room(), self.queue.level().added);
        let result = guarded(self.plugin.code.pump(room as u64)).await;
        self.overdraft = if room == 0 {
            self.overdraft + (self.queue.level().added - added_before)
        } else {
            0
        };
        self.last_turn = Instant::now();
        self.next_turn = self.last_turn;
        // A seek is spent once its topic has moved on, even if that is forgotten later.
        self.seeks.retain(|topic, _| !self.queue.has_id(topic));
        match result {
            Ok(Progress::More) => self.queue.set_idle(false),
            // With no room a source has to say that it is idle, so that tells nothing.
            Ok(Progress::Idle(_)) if room == 0 => {}
            Ok(Progress::Idle(time)) => {
                self.next_turn += time.min(HEARTBEAT * 3600);
                self.queue.set_idle(true);
            }
            Ok(Progress::Finished) => self.queue.finish(),
            Err(error) => self.report(error).await,
        }
        // A turn may never wait, and the reader may share this thread.
        tokio::task::yield_now().await;
    }

    async fn survey(&mut self) {
        let mut beats = 1;
        if let Ok(topics) = self.topics().await {
            beats += (topics.len() / TOPICS_PER_BEAT) as u32;
            self.monitor.set_topics(topics);
        }
        self.next_survey = Instant::now() + HEARTBEAT * beats;
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        self.require_open()?;
        let result = guarded(self.plugin.code.topics()).await;
        self.report_if_ruined(result.as_ref().err()).await;
        result
    }

    async fn reopen(&mut self, resume: BTreeMap<String, MessageId>) -> Result<(), Error> {
        self.close().await;
        self.open(resume)
            .await
            .inspect_err(|error| self.queue.report(error.clone()))
    }

    async fn open(&mut self, resume: BTreeMap<String, MessageId>) -> Result<(), Error> {
        if self.draining {
            return Ok(());
        }
        self.facts
            .lock()
            .plugin
            .clone_from(&self.plugin.identity.name);
        let step = Step::new(Stage::Read, "source", &self.plugin.identity.name);
        self.monitor.set_source(Some((self.queue.clone(), step)));
        // Ids of a source that cannot resume mean nothing to its next instance.
        let resume = if self.abilities.resume {
            resume
        } else {
            BTreeMap::new()
        };
        let queue = self.queue.open(resume.clone());
        let opened = guarded(self.plugin.code.open(&self.context, queue, &resume)).await;
        self.abilities = opened.inspect_err(|_| self.queue.close())?;
        if !self.abilities.resume {
            self.queue.disregard(&resume);
        }
        self.facts.lock().abilities = self.abilities;
        (self.open, self.overdraft, self.next_turn) = (true, 0, Instant::now());

        self.seeks.retain(|topic, (_, sequence)| {
            !resume.contains_key(topic) && !self.queue.is_revoked(topic, *sequence)
        });
        let seeks: Vec<_> = self.seeks.clone().into_iter().collect();
        if self.abilities.seek && !seeks.is_empty() {
            let mut failures = self.seek(seeks).await.into_iter().filter_map(Result::err);
            if let Some(error) = failures.find(|error| error.code != code::NOT_OWNED) {
                self.close().await;
                return Err(error);
            }
        }
        self.monitor.opened();
        Ok(())
    }

    async fn close(&mut self) {
        self.queue.close();
        if std::mem::take(&mut self.open) {
            let _ = caught(self.plugin.code.close()).await;
        }
    }

    async fn swap(&mut self, Swap { plugin, reply }: Swap<dyn Source>) {
        self.close().await;
        let old = std::mem::replace(&mut self.plugin, plugin);
        let result = if self.started {
            self.open(self.queue.last_ids()).await
        } else {
            Ok(())
        };
        if result.is_err() {
            self.plugin = old;
            let _ = self.reopen(self.queue.last_ids()).await;
        }
        let _ = reply.send(result);
    }

    async fn reread(&mut self, topic: String, place: Place, taken: Arc<Places>) {
        // Whoever has the topic now reads the record again, after those that were dropped with it.
        if self.queue.is_revoked(&topic, place.1) {
            return;
        }
        // A seek would leave the source's state ahead of the records that it drops.
        let rewinds = self.abilities.resume && self.queue.holds_values();
        if self.abilities.seek
            && !rewinds
            && self.seek(vec![(topic.clone(), place.clone())]).await[0].is_ok()
        {
            return;
        }
        let mut taken = Arc::unwrap_or_clone(taken);
        // With no record before it to resume after, only a seek can find it again.
        let resumes = matches!(taken.get(&topic), Some((Position::After(_), sequence)) if !self.queue.is_revoked(&topic, *sequence));
        if self.abilities.seek && !resumes {
            taken.insert(topic, place);
        }
        self.close().await;
        let mut resume = self.queue.last_ids();
        if self.abilities.resume {
            self.queue.rewind();
            resume = self.begin_at(taken);
        } else if self.abilities.unordered {
            // All of it comes again. A copy left here could never be acknowledged, and a failing
            // one would start a count of attempts of its own.
            resume.keys().for_each(|topic| self.queue.drop_topic(topic));
        } else {
            tracing::warn!(
                pipeline = self.context.pipeline,
                plugin = self.plugin.identity.name,
                "this source can neither seek nor resume, so the retry relies on it to deliver again what was not acknowledged"
            );
        }
        let _ = self.reopen(resume).await;
    }

    async fn seek_afresh(&mut self, positions: Vec<(String, Position)>) -> Sought {
        let topics: Vec<_> = positions.iter().map(|(topic, _)| topic.clone()).collect();
        let withheld = (self.queue).withhold_origins(topics.iter().map(String::as_str));
        let places = positions
            .into_iter()
            .map(|(topic, position)| (topic, (position, FOR_GOOD)));
        let outcomes = self.seek(places.collect()).await;
        let moved = (topics.iter().zip(&outcomes))
            .filter_map(|(topic, outcome)| outcome.is_ok().then_some(topic.as_str()));
        let changes = self.queue.adopt_origins(withheld, moved);
        (outcomes, changes)
    }

    async fn seek(&mut self, places: Vec<(String, Place)>) -> Vec<Result<Position, Error>> {
        let (mut positions, sequences): (Vec<_>, Vec<_>) = places
            .into_iter()
            .map(|(topic, (position, sequence))| ((topic, position), sequence))
            .unzip();
        if let Err(error) = self.require(self.abilities.seek, "seek") {
            return vec![Err(error); positions.len()];
        }
        // Saved as it is, `latest` would also pass over whatever arrives before the next start.
        if positions
            .iter()
            .any(|(_, position)| *position == Position::Latest)
        {
            let topics = self.topics().await.unwrap_or_default();
            for (topic, position) in positions
                .iter_mut()
                .filter(|(_, position)| *position == Position::Latest)
            {
                let last = topics
                    .iter()
                    .find(|state| state.name == *topic)
                    .and_then(|state| state.last_id.clone());
                *position = last.map_or(Position::Latest, Position::After);
            }
        }
        self.queue
            .begin_seek(positions.iter().map(|(topic, _)| topic.as_str()));
        let called = caught(self.plugin.code.seek(&positions)).await;
        let outcomes = self.outcomes(called, positions.len()).await;
        let moved: Vec<_> = positions
            .iter()
            .zip(&outcomes)
            .filter(|(_, outcome)| outcome.is_ok())
            .map(|((topic, _), _)| topic.as_str())
            .collect();
        let mut named = self.queue.end_seek(&moved).into_iter();
        self.next_turn = Instant::now();
        let saved = positions.into_iter().zip(outcomes).zip(sequences).map(
            |(((topic, position), outcome), sequence)| {
                outcome?;
                let position = named.next().flatten().map_or(position, Position::After);
                self.seeks.insert(topic, (position.clone(), sequence));
                Ok(position)
            },
        );
        saved.collect()
    }

    async fn acknowledge(
        &mut self,
        ids: &[(String, MessageId)],
        cumulative: bool,
    ) -> Vec<Result<(), Error>> {
        if let Err(error) = self.require(
            !cumulative || self.abilities.cumulative_ack,
            "acknowledge cumulatively",
        ) {
            return vec![Err(error); ids.len()];
        }
        let source = &mut self.plugin.code;
        let called = caught(if cumulative {
            source.acknowledge_cumulative(ids)
        } else {
            source.acknowledge(ids)
        })
        .await;
        // A source may have been waiting for just this.
        self.next_turn = Instant::now();
        self.outcomes(called, ids.len()).await
    }

    async fn acknowledge_inputs(&mut self, inputs: Vec<Input>) {
        let Abilities {
            resume,
            cumulative_ack,
            ..
        } = self.abilities;
        let current = self.queue.level().instance;
        let (mut each, mut last) = (Vec::new(), BTreeMap::new());
        for Input { ordinals, kind, .. } in inputs {
            match kind {
                InputKind::Records {
                    topic,
                    ids,
                    base,
                    instance,
                } if resume || instance == current => {
                    let mut ids = ordinals
                        .map(|ordinal| MessageId::from_bytes(ids.bytes((ordinal - base) as usize)));
                    if cumulative_ack {
                        last.extend(ids.next_back().map(|id| (topic.to_string(), id)));
                    } else {
                        each.extend(ids.map(|id| (topic.to_string(), id)));
                    }
                }
                InputKind::Advance {
                    topic,
                    id,
                    instance,
                } if cumulative_ack && (resume || instance == current) => {
                    last.insert(topic.to_string(), id);
                }
                _ => {}
            }
        }
        each.extend(last);
        for ids in each.chunks(ACKS_PER_CALL) {
            if !self.open {
                return; // The commit stands, and a later acknowledgement or delivery makes up for this.
            }
            let mut failures = self
                .acknowledge(ids, cumulative_ack)
                .await
                .into_iter()
                .filter_map(Result::err);
            // A topic may be gone or given up by now, which is no fault.
            if let Some(error) = failures.find(|error| error.code != code::NOT_OWNED) {
                tracing::warn!(
                    pipeline = self.context.pipeline,
                    plugin = self.plugin.identity.name,
                    code = error.code,
                    "committed records were not acknowledged: {}",
                    error.message
                );
            }
        }
    }

    async fn outcomes(
        &mut self,
        called: Result<Vec<Result<(), Error>>, Error>,
        keys: usize,
    ) -> Vec<Result<(), Error>> {
        let outcomes = match called {
            Ok(outcomes) if outcomes.len() == keys => outcomes,
            Ok(outcomes) => vec![
                Err(Error::misbehaved(format!(
                    "it gave {} outcomes for {keys} keys",
                    outcomes.len()
                )));
                keys
            ],
            Err(error) => vec![Err(error); keys],
        };
        let ruinous = outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .find(|error| error.ruins_instance());
        self.report_if_ruined(ruinous).await;
        outcomes
    }

    async fn report_if_ruined(&mut self, error: Option<&Error>) {
        if let Some(error) = error.filter(|error| error.ruins_instance()) {
            self.report(error.clone()).await;
        }
    }

    async fn report(&mut self, error: Error) {
        // A source that the queue has cut off has been reported once already.
        if self.draining || self.queue.level().open {
            self.queue.report(error.clone());
        }
        if error.ruins_instance() {
            self.close().await;
        }
    }

    fn require_open(&self) -> Result<(), Error> {
        match self.open {
            true => Ok(()),
            false => Err(Error::transient(
                code::UNAVAILABLE,
                "the source has failed, and is not open again yet",
            )),
        }
    }

    fn require(&self, able: bool, action: &str) -> Result<(), Error> {
        self.require_open()?;
        match able {
            true => Ok(()),
            false => Err(Error::fatal(
                code::UNSUPPORTED,
                format!("the source `{}` cannot {action}", self.plugin.identity.name),
            )),
        }
    }
}

/// Ready at once if `time` has passed, where a timer would take up to a millisecond.
async fn due(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

async fn ripe(waiting: &mut Option<WaitingSwap>) -> Swap<dyn Source> {
    match waiting {
        Some(WaitingSwap {
            committed,
            deadline,
            ..
        }) => drop(tokio::time::timeout_at(*deadline, committed).await),
        None => std::future::pending().await,
    }
    waiting.take().expect("it was matched above").swap
}
