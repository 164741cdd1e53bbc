//! A source's life: open, poll, seek, acknowledge and close, each kept in step with the read queue.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::queue::{Reader, StateChanges};
use penstock_core::{
    Abilities, Context, Error, MessageId, Plugin, Position, Progress, Purpose, Source, Stage,
    TopicState, code,
};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::pace::Pace;
use crate::call::{Step, caught, guarded};
use crate::stats::Stats;

/// An idle source is polled at least this often, whatever it asks for.
const MAX_IDLE: Duration = Duration::from_secs(45 * 60);

/// Where a topic is to be read from, and the entry of the queue that this follows from. If the
/// topic has been revoked since that entry, the place is void: the records before it were dropped.
pub type Place = (Position, u64);

pub type Places = BTreeMap<String, Place>;

/// In place of an entry, for a position that no revocation makes void, such as an operator's.
const FOR_GOOD: u64 = u64::MAX;

pub type Positions = BTreeMap<String, Position>;

/// One for each key of a call.
pub type Outcomes = Vec<Result<(), Error>>;

/// For each topic, the position to save if it moved, and the state to save with those.
pub type Sought = (Vec<Result<Position, Error>>, StateChanges);

/// About the source as it was last opened.
pub struct Info {
    pub step: Step,
    pub abilities: Abilities,
}

pub struct Session {
    plugin: Plugin<dyn Source>,
    context: Context,
    pub queue: Reader,
    pub info: Arc<Mutex<Info>>,
    pub stats: Stats,
    started: bool,
    pub open: bool,
    draining: bool,
    pub(super) abilities: Abilities,
    /// Where a topic begins if no id has entered the queue since. Repeated after each open.
    seeks: Places,
    pub next_poll: Instant,
    pub pace: Pace,
    /// The bytes that the source has added in polls with no room, since it last had some.
    pub overdraft: usize,
}

impl Session {
    pub fn new(plugin: Plugin<dyn Source>, context: Context, stats: Stats) -> Self {
        let info = Info {
            step: Step::new(Stage::Read, &context.step, &plugin.identity.name),
            abilities: Abilities::default(),
        };
        Self {
            plugin,
            context,
            queue: Reader::default(),
            info: Arc::new(Mutex::new(info)),
            stats,
            started: false,
            open: false,
            draining: false,
            // Until the source has opened once, saved positions have to be offered to it.
            abilities: Abilities::default().with_resume(),
            seeks: Places::new(),
            next_poll: Instant::now(),
            pace: Pace::new(),
            overdraft: 0,
        }
    }

    /// Opens the source at its saved positions. An error enters the queue too.
    pub async fn start(&mut self, positions: Positions) -> Result<(), Error> {
        let places = (positions.into_iter()).map(|(topic, at)| (topic, (at, FOR_GOOD)));
        let resume = self.begin_at(places.collect());
        self.started = true;
        self.reopen_at(resume).await
    }

    /// Opens the source again after an error from `instance`, unless that has been done since.
    pub async fn reopen(&mut self, instance: u64, even_if_open: bool) {
        if instance == self.queue.level().instance && (even_if_open || !self.open) {
            self.close().await;
            let _ = self.reopen_at(self.queue.last_ids()).await;
        }
    }

    /// Gives the ids to resume after, and notes the other places as seeks.
    fn begin_at(&mut self, places: Places) -> BTreeMap<String, MessageId> {
        let mut resume = BTreeMap::new();
        for (topic, place) in places {
            match place {
                (_, entry) if self.queue.is_revoked(&topic, entry) => {}
                (Position::After(id), _) => drop(resume.insert(topic, id)),
                other => drop(self.seeks.insert(topic, other)),
            }
        }
        resume
    }

    async fn reopen_at(&mut self, resume: BTreeMap<String, MessageId>) -> Result<(), Error> {
        self.close().await;
        let opened = self.open(resume).await;
        opened.inspect_err(|error| self.queue.report(error.clone()))
    }

    async fn open(&mut self, mut resume: BTreeMap<String, MessageId>) -> Result<(), Error> {
        if self.draining {
            return Ok(());
        }
        let step = Step::new(Stage::Read, &self.context.step, &self.plugin.identity.name);
        self.info.lock().step = step.clone();
        self.stats.set_source(Some((self.queue.clone(), step)));
        // Ids of a source that cannot resume mean nothing to its next instance.
        if !self.abilities.resume {
            resume.clear();
        }
        let queue = self.queue.open(resume.clone());
        let opened = guarded(self.plugin.code.open(&self.context, queue, &resume)).await;
        self.abilities = opened.inspect_err(|_| self.queue.close())?;
        if !self.abilities.resume {
            self.queue.disregard(&resume);
        }
        self.info.lock().abilities = self.abilities;
        (self.open, self.overdraft, self.next_poll) = (true, 0, Instant::now());

        self.seeks.retain(|topic, (_, entry)| {
            !resume.contains_key(topic) && !self.queue.is_revoked(topic, *entry)
        });
        if self.abilities.seek && !self.seeks.is_empty() {
            let outcomes = self.seek(self.seeks.clone().into_iter().collect()).await;
            if let Some(error) = first_fault(outcomes) {
                self.close().await;
                return Err(error);
            }
        }
        self.stats.opened();
        Ok(())
    }

    pub async fn close(&mut self) {
        self.queue.close();
        if std::mem::take(&mut self.open) {
            let _ = caught(self.plugin.code.close()).await;
        }
    }

    /// Takes nothing more from the source. The queue ends with what it holds.
    pub fn drain(&mut self) {
        self.draining = true;
        self.queue.close();
        self.queue.finish();
    }

    /// Whether the queue has closed on a source that broke its rules.
    pub fn is_cut_off(&self) -> bool {
        self.open && !self.draining && !self.queue.level().open
    }

    /// If `plugin` does not open, the old source is opened again.
    pub async fn swap(&mut self, plugin: Plugin<dyn Source>) -> Result<(), Error> {
        self.close().await;
        let old = std::mem::replace(&mut self.plugin, plugin);
        if self.started
            && let Err(error) = self.open(self.queue.last_ids()).await
        {
            self.plugin = old;
            let _ = self.reopen_at(self.queue.last_ids()).await;
            return Err(error);
        }
        Ok(())
    }

    pub async fn poll(&mut self, room: usize) {
        let (added_before, started) = (self.queue.level().added, Instant::now());
        let result = guarded(self.plugin.code.pump(room as u64)).await;
        let added = self.queue.level().added - added_before;
        self.overdraft = if room == 0 { self.overdraft + added } else { 0 };
        let is_idle = room > 0 && matches!(result, Ok(Progress::Idle(_)));
        let may_wait = self.abilities.can_wait() && self.context.purpose == Purpose::Pipeline;
        self.pace.polled(started, added, is_idle, may_wait);
        self.next_poll = Instant::now();
        // A seek is spent once its topic has moved on, even if that is forgotten later.
        self.seeks.retain(|topic, _| !self.queue.has_id(topic));
        match result {
            Ok(Progress::More) => self.queue.set_idle(false),
            // With no room a source has to say that it is idle, so that tells nothing.
            Ok(Progress::Idle(_)) if room == 0 => {}
            Ok(Progress::Idle(time)) => {
                self.next_poll += time.min(MAX_IDLE);
                self.queue.set_idle(true);
            }
            Ok(Progress::Finished) => self.queue.finish(),
            Err(error) => self.report(error).await,
        }
    }

    pub async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        self.require_open()?;
        let result = guarded(self.plugin.code.topics()).await;
        self.report_if_ruined(result.as_ref().err()).await;
        result
    }

    pub async fn topics_with_last_ids(&mut self) -> Result<Vec<TopicState>, Error> {
        self.require_open()?;
        let found = guarded(self.plugin.code.find_last_ids()).await;
        let topics = self.topics().await?;
        found.map(|()| topics)
    }

    /// Has the record at `place` read again. `taken` says how far each topic was read before it.
    pub async fn reread(&mut self, topic: String, place: Place, taken: Arc<Places>) {
        // Whoever has the topic now reads the record again, after those that were dropped with it.
        if self.queue.is_revoked(&topic, place.1) {
            return;
        }
        // A seek would leave the source's state, or other topics, ahead of the records that it drops.
        let rewinds = self.abilities.resume && self.queue.is_entangled();
        if !rewinds && self.seek(vec![(topic.clone(), place.clone())]).await[0].is_ok() {
            return;
        }
        self.close().await;
        let mut resume = self.queue.last_ids();
        if self.abilities.resume {
            self.queue.rewind();
            resume = self.begin_at(Arc::unwrap_or_clone(taken));
            // With no record before it to resume after, only a seek can find it again.
            if self.abilities.seek && !resume.contains_key(&topic) {
                self.seeks.insert(topic, place);
            }
        } else if self.abilities.unordered {
            // All of it comes again. A copy left here could never be acknowledged, and a failing
            // one would start a count of attempts of its own.
            resume.keys().for_each(|topic| self.queue.drop_topic(topic));
        } else {
            let message = "this source can neither seek nor resume, so the retry relies on it to \
                           deliver again what was not acknowledged";
            self.warn(None, message);
        }
        let _ = self.reopen_at(resume).await;
    }

    /// An operator's seek, in which each topic adopts the origin that the source now finds.
    pub async fn seek_afresh(&mut self, positions: Vec<(String, Position)>) -> Sought {
        let topics: Vec<_> = positions.iter().map(|(topic, _)| topic.clone()).collect();
        let withheld = (self.queue).withhold_origins(topics.iter().map(String::as_str));
        let places = (positions.into_iter()).map(|(topic, at)| (topic, (at, FOR_GOOD)));
        let outcomes = self.seek(places.collect()).await;
        let moved = (topics.iter().zip(&outcomes))
            .filter_map(|(topic, outcome)| outcome.is_ok().then_some(topic.as_str()));
        let changes = self.queue.adopt_origins(withheld, moved);
        (outcomes, changes)
    }

    async fn seek(&mut self, places: Vec<(String, Place)>) -> Vec<Result<Position, Error>> {
        if let Err(error) = self.require(self.abilities.seek, "seek") {
            return vec![Err(error); places.len()];
        }
        let (mut positions, entries): (Vec<_>, Vec<_>) = (places.into_iter())
            .map(|(topic, (position, entry))| ((topic, position), entry))
            .unzip();
        self.resolve_latest(&mut positions).await;
        let topics = || positions.iter().map(|(topic, _)| topic.as_str());
        self.queue.begin_seek(topics());
        let called = caught(self.plugin.code.seek(&positions)).await;
        let outcomes = self.outcomes(called, positions.len()).await;
        let moved = (topics().zip(&outcomes)).filter_map(|(topic, it)| it.is_ok().then_some(topic));
        let mut named = self.queue.end_seek(&Vec::from_iter(moved)).into_iter();
        let each = positions.into_iter().zip(entries).zip(outcomes);
        let saved = each.map(|(((topic, position), entry), outcome)| {
            outcome?;
            let position = named.next().flatten().map_or(position, Position::After);
            self.seeks.insert(topic, (position.clone(), entry));
            Ok(position)
        });
        saved.collect()
    }

    /// Saved as it is, `latest` would also pass over whatever arrives before the next start.
    async fn resolve_latest(&mut self, positions: &mut [(String, Position)]) {
        if positions.iter().all(|(_, at)| *at != Position::Latest) {
            return;
        }
        let topics = self.topics().await.unwrap_or_default();
        for (topic, position) in positions {
            if *position == Position::Latest
                && let Some(state) = topics.iter().find(|state| state.name == *topic)
                && let Some(last) = &state.last_id
            {
                *position = Position::After(last.clone());
            }
        }
    }

    pub async fn acknowledge(&mut self, ids: &[(String, MessageId)], cumulative: bool) -> Outcomes {
        let able = !cumulative || self.abilities.cumulative_ack;
        if let Err(error) = self.require(able, "acknowledge cumulatively") {
            return vec![Err(error); ids.len()];
        }
        let called = match cumulative {
            true => caught(self.plugin.code.acknowledge_cumulative(ids)).await,
            false => caught(self.plugin.code.acknowledge(ids)).await,
        };
        self.outcomes(called, ids.len()).await
    }

    /// Gives its text and, if it has added to the queue, what tells that this is committed.
    pub async fn run_command(
        &mut self,
        name: String,
        arguments: Vec<String>,
    ) -> Result<(String, Option<oneshot::Receiver<()>>), Error> {
        self.require_open()?;
        let added_before = self.queue.level().added;
        let output = guarded(self.plugin.code.run_command(&name, &arguments)).await;
        self.report_if_ruined(output.as_ref().err()).await;
        self.next_poll = Instant::now();
        let has_added = self.queue.level().added > added_before;
        Ok((output?, has_added.then(|| self.queue.barrier())))
    }

    /// Checks the answer to a seek or an acknowledgement.
    async fn outcomes(&mut self, called: Result<Outcomes, Error>, keys: usize) -> Outcomes {
        // A source may have been waiting for just this call.
        self.next_poll = Instant::now();
        let outcomes = match called {
            Ok(outcomes) if outcomes.len() == keys => outcomes,
            Ok(outcomes) => {
                let message = format!("it gave {} outcomes for {keys} keys", outcomes.len());
                vec![Err(Error::misbehaved(message)); keys]
            }
            Err(error) => vec![Err(error); keys],
        };
        let mut errors = outcomes.iter().filter_map(|it| it.as_ref().err());
        let ruinous = errors.find(|error| error.ruins_instance());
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
        if !self.is_cut_off() {
            self.queue.report(error.clone());
        }
        if error.ruins_instance() {
            self.close().await;
        }
    }

    pub(super) fn warn(&self, code: Option<&str>, message: &str) {
        let (pipeline, plugin) = (&self.context.pipeline, &self.plugin.identity.name);
        tracing::warn!(pipeline, plugin, code, "{message}");
    }

    fn require_open(&self) -> Result<(), Error> {
        if !self.open {
            let message = "the source has failed, and is not open again yet";
            return Err(Error::transient(code::UNAVAILABLE, message));
        }
        Ok(())
    }

    fn require(&self, able: bool, action: &str) -> Result<(), Error> {
        self.require_open()?;
        if !able {
            let message = format!("the source `{}` cannot {action}", self.plugin.identity.name);
            return Err(Error::fatal(code::UNSUPPORTED, message));
        }
        Ok(())
    }
}

/// A topic may be gone or given up by now, which is no fault.
pub(super) fn first_fault<T>(outcomes: Vec<Result<T, Error>>) -> Option<Error> {
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    errors.find(|error| error.code != code::NOT_OWNED)
}
