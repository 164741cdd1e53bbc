//! The handler chain: offers each failure to the handlers, and turns the verdict into a decision.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::text::hide_secrets;
use penstock_core::{
    Error, Failure, Handler, Incident, Message, MessageId, NameIds, Plugin, Purpose, Response,
    StateStore, code,
};
use penstock_store::{Journal, Saved};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::blame::{Blame, Evidence, READ_BEFORE, Standing};
use super::case::{Case, Decision, Halt, Wait};
use super::handlers::Handlers;
use super::names::Names;
use super::policy::{self, Attempts, backoff};
use crate::batch::{Dropped, Reason};
use crate::call::{Step, hide_in_place};
use crate::stats::Stats;

/// How long a stage may have been at one batch and still go on with it after a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Shared by every stage of one run.
pub struct Chain {
    pub journal: Journal,
    pub purpose: Purpose,
    pub stats: Stats,
    pub stop: CancellationToken,
    /// The transforms' state stores, by name.
    pub stores: OnceLock<Vec<(String, StateStore)>>,
    pub(super) handlers: tokio::sync::Mutex<Handlers>,
    pub names: Names,
    /// The records that an operator has answered for.
    pub(super) skips: Mutex<Vec<(String, MessageId)>>,
    /// The record that the last run stopped at.
    named: Mutex<Option<(String, MessageId)>>,
    /// By the name of the step.
    evidence: Mutex<Vec<(String, Evidence)>>,
    /// All records that were read before the ordinal 0.
    read_before: AtomicU64,
    pub(super) wake: watch::Sender<()>,
    read: AtomicU64,
    pub(super) skipped: AtomicU64,
}

impl Chain {
    pub fn new(
        journal: Journal,
        purpose: Purpose,
        names: Arc<dyn NameIds>,
        stats: Stats,
        stop: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            names: Names::new(journal.clone(), names),
            journal,
            purpose,
            stats,
            stop,
            stores: OnceLock::new(),
            handlers: Handlers::default().into(),
            skips: Mutex::default(),
            named: Mutex::default(),
            evidence: Mutex::default(),
            read_before: AtomicU64::default(),
            wake: watch::Sender::new(()),
            read: AtomicU64::default(),
            skipped: AtomicU64::default(),
        })
    }

    /// In a replay a record gets one pass: unless a handler repairs it, it stays a dead letter.
    pub fn is_replay(&self) -> bool {
        self.purpose == Purpose::Replay
    }

    pub fn resume(&self, saved: &Saved) {
        self.read.store(saved.pass_read, Relaxed);
        self.skipped.store(saved.pass_skipped, Relaxed);
        self.skips.lock().clone_from(&saved.skips);
        let before = saved.counts.read.saturating_sub(saved.pass_read);
        self.read_before.store(before, Relaxed);
    }

    /// Takes up what was proven when the pipeline last failed, since a run begins with no evidence.
    pub fn recall(&self, failure: Incident, saved: &Saved) {
        if failure.error.detail(READ_BEFORE) == Some(&saved.counts.read.to_string()) {
            self.evidence(&failure.step).spend_allowance();
        }
        *self.named.lock() = failure.message.map(|message| (message.topic, message.id));
    }

    pub fn evidence(&self, step: &str) -> Evidence {
        let mut all = self.evidence.lock();
        if let Some((_, evidence)) = all.iter().find(|(name, _)| name == step) {
            return evidence.clone();
        }
        let evidence = Evidence::default();
        all.push((step.to_owned(), evidence.clone()));
        evidence
    }

    /// Whether a stage that began its work at `since` should leave the rest for the next run.
    pub fn leaves_off(&self, since: Instant) -> bool {
        self.stop.is_cancelled() && since.elapsed() >= STOP_GRACE
    }

    /// Numbers `count` more source records, and gives the ordinal of the first.
    pub fn number(&self, count: usize) -> u64 {
        self.read.fetch_add(count as u64, Relaxed)
    }

    /// Takes back skips that will never be committed.
    pub fn take_back(&self, dropped: &[Dropped]) {
        let skips = dropped.iter().filter(|it| it.is_skip()).count();
        self.skipped.fetch_sub(skips as u64, Relaxed);
    }

    /// The handlers that were there stay, unless all of these open.
    pub async fn set_handlers(&self, new: Vec<Plugin<dyn Handler>>) -> Result<(), Box<Incident>> {
        let handlers = Handlers::open(&self.journal, new, self.purpose).await?;
        *self.handlers.lock().await = handlers;
        self.wake();
        Ok(())
    }

    pub fn set_names(&self, names: Arc<dyn NameIds>) {
        self.names.set_source(names);
        self.wake();
    }

    pub fn stores(&self) -> impl Iterator<Item = &(String, StateStore)> {
        self.stores.get().into_iter().flatten()
    }

    pub fn add_skip(&self, topic: String, id: MessageId) {
        self.skips.lock().push((topic, id));
        self.wake();
    }

    fn is_answered(&self, message: &Message) -> bool {
        is_among(&self.skips.lock(), message)
    }

    /// Cuts short every wait for a retry.
    pub fn wake(&self) {
        self.wake.send_replace(());
    }

    /// Decides an error that concerns a record.
    pub async fn decide(
        &self,
        step: &Step,
        error: Error,
        blame: Blame,
        mut case: Case,
    ) -> Result<Decision, Halt> {
        let (attempts, ordinal) = (case.history.attempts, case.tag.ordinal);
        let suspect = match blame {
            Blame::Nobody if self.is_replay() => return Err(Halt::failed(step, error)),
            Blame::Nobody => {
                let wait = self.offer_plugin(step, error, attempts).await?;
                return Ok(Decision::Again(case, Some(wait)));
            }
            // In a replay each record stays a letter, so nothing is at stake.
            Blame::Suspected(it) if !self.is_replay() && !self.is_answered(&case.message) => {
                Some(it)
            }
            _ => None,
        };
        let is_named = suspect.as_ref().is_none_or(|it| it.named)
            || is_among(self.named.lock().as_slice(), &case.message);
        let woken = self.wake.subscribe();
        let mut failure = self.failure(step, error, attempts);
        (failure.message, failure.part) = (Some(case.message), case.tag.part);
        failure.records_read = ordinal + 1;
        let replacements = case.history.replacements;
        let (response, mut incident) = self.ask(step, failure, replacements).await;

        let skips = response.skips();
        let is_shown = !skips || self.stats.would_log(&incident, &response);
        let message = incident.message.as_mut().expect("it was set above");
        if !is_shown {
            incident.named_by = self.names.later(message.id.as_bytes()).await;
        }
        if is_shown || (response == Response::Continue && incident.named_by.is_none()) {
            incident.position = self.names.name(message.id.as_bytes()).await;
        }
        let unskipped = (!skips).then(|| message.clone());
        hide_in_place(&mut message.topic);
        if let Some(original) = &case.history.original {
            message.record.clone_from(original);
        }
        if !(is_named || skips) {
            (incident.message, incident.position) = (None, String::new());
            if incident.reason.is_empty() {
                incident.reason = Incident::UNPROVEN.to_owned();
            }
        }
        match is_shown {
            true => self.stats.decided(&incident, &response),
            false => self.stats.skipped_unlogged(&incident, &response, 1),
        }
        if let Some(suspect) = suspect.filter(|_| skips)
            && (suspect.evidence).skip(step, &incident.error, suspect.call, ordinal)
            && let Err(halt) = self.decide_all_failed(&suspect.evidence).await
        {
            self.skipped.fetch_sub(1, Relaxed);
            return Err(halt);
        }

        let skip = |reason| Ok(Decision::Skip(Dropped { ordinal, reason }));
        match (response, unskipped) {
            (Response::Continue, _) => skip(Reason::DeadLetter(incident.into())),
            (Response::Discard, _) => skip(Reason::Discarded(incident.into())),
            (Response::Retry(delay), Some(message)) => {
                let wait = self.wait(delay, woken, incident);
                Ok(Decision::Again(Case { message, ..case }, Some(wait)))
            }
            (Response::Replace(record), Some(mut message)) => {
                let before = std::mem::replace(&mut message.record, record);
                case.history.original.get_or_insert(before);
                case.history.replacements += 1;
                Ok(Decision::Again(Case { message, ..case }, None))
            }
            _ => Err(Halt::Failed(Box::new(incident))),
        }
    }

    /// Has the handlers decide on a plugin that fails every record. `Ok` lets its skips stand.
    async fn decide_all_failed(&self, evidence: &Evidence) -> Result<(), Halt> {
        let Some((step, error)) = evidence.plugin_error(self.read_before.load(Relaxed)) else {
            return Ok(());
        };
        let attempts = Attempts::default().next();
        let decided = self.offer_plugin(&step, error, attempts).await.map(drop);
        match &decided {
            Err(Halt::Failed(incident)) => evidence.fail(Incident::clone(incident)),
            _ => evidence.allow_skips(),
        }
        decided
    }

    /// Whether a record before the ordinal `end` was skipped on suspicion alone.
    pub fn has_suspects(&self, end: u64) -> bool {
        let all = self.evidence.lock();
        all.iter().any(|(_, one)| one.standing(end).is_some())
    }

    /// Lets those skips be committed, or else gives the first of them, and why work ends there.
    /// When `stopping`, the input is not known to be short, so the next run decides.
    pub async fn release_suspects(&self, end: u64, stopping: bool) -> Result<(), (u64, Halt)> {
        let all = self.evidence.lock().clone();
        for (_, evidence) in &all {
            let Some((first, standing)) = evidence.standing(end) else {
                continue;
            };
            let decided = match standing {
                Standing::Failed(incident) => Err(Halt::Failed(incident)),
                _ if stopping => Err(Halt::Stopped),
                Standing::TooMany => self.decide_all_failed(evidence).await,
                Standing::Few => Ok(()),
            };
            decided.map_err(|halt| (first, halt))?;
        }
        all.iter().for_each(|(_, evidence)| evidence.release(end));
        Ok(())
    }

    /// Decides an error that concerns no record.
    pub async fn decide_plugin(
        &self,
        step: &Step,
        error: Error,
        attempts: Attempts,
    ) -> Result<Wait, Halt> {
        // No amount of waiting mends settings, and a replay must come to an end.
        if error.code == code::INVALID_CONFIG || self.is_replay() {
            return Err(Halt::failed(step, error));
        }
        self.offer_plugin(step, error, attempts).await
    }

    /// Like `decide_plugin`, but the handlers always have their say.
    pub async fn offer_plugin(
        &self,
        step: &Step,
        error: Error,
        attempts: Attempts,
    ) -> Result<Wait, Halt> {
        let (woken, failure) = (self.wake.subscribe(), self.failure(step, error, attempts));
        let (response, incident) = self.ask(step, failure, 0).await;
        self.stats.decided(&incident, &response);
        let delay = match response {
            Response::Continue | Response::Discard => backoff(attempts.count),
            Response::Retry(delay) => delay,
            Response::Fail | Response::Replace(_) => return Err(Halt::Failed(Box::new(incident))),
        };
        let mut wait = self.wait(delay, woken, incident);
        wait.reopen = matches!(response, Response::Retry(_));
        Ok(wait)
    }

    fn failure(&self, step: &Step, error: Error, attempts: Attempts) -> Failure {
        let mut failure = Failure::new(step.stage, &step.name, &step.plugin, error);
        failure.attempt = attempts.count;
        failure.elapsed = (attempts.since).map_or(Duration::ZERO, |since| since.elapsed());
        failure.records_read = self.read.load(Relaxed);
        failure
    }

    async fn ask(&self, step: &Step, mut failure: Failure, replaced: u32) -> (Response, Incident) {
        // Skips are counted under this lock, so two stages cannot both spend the last of a budget.
        let mut handlers = self.handlers.lock().await;
        failure.records_skipped = self.skipped.load(Relaxed);
        let is_answered = (failure.message.as_ref()).is_some_and(|it| self.is_answered(it));
        let (verdict, handler) = if is_answered {
            let verdict = policy::keep_as_letter("passed over with `penstock skip`");
            (verdict, None)
        } else {
            let asked = handlers.ask(&failure).await;
            asked.unwrap_or_else(|| (policy::default_verdict(&failure), None))
        };
        let mut verdict = policy::enforce(verdict, &failure, replaced);
        if self.is_replay()
            && !matches!(verdict.response, Response::Replace(_) | Response::Continue)
        {
            verdict = policy::keep_as_letter("it failed again in a replay");
        }
        if verdict.response.skips() && failure.message.is_some() {
            self.skipped.fetch_add(1, Relaxed);
        }
        drop(handlers);
        hide_in_place(&mut verdict.reason);
        let incident = Incident {
            message: failure.message,
            part: failure.part,
            attempts: failure.attempt,
            handler,
            reason: verdict.reason,
            ..step.incident(failure.error)
        };
        (verdict.response, incident)
    }

    fn wait(&self, delay: Duration, woken: watch::Receiver<()>, mut incident: Incident) -> Wait {
        // For `status`, where a long wait would otherwise look like a hang.
        if let Ok(end) = incident.failed_at.checked_add(delay) {
            incident.error = incident.error.with_detail("retry_at", format!("{end:.0}"));
        }
        Wait {
            delay,
            reopen: false,
            woken,
            stop: self.stop.clone(),
            _trouble: self.stats.trouble(incident),
        }
    }
}

fn is_among(places: &[(String, MessageId)], message: &Message) -> bool {
    (places.iter()).any(|(topic, id)| *id == message.id && *topic == hide_secrets(&message.topic))
}
