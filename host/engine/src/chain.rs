//! Offers each failure to the handlers, and applies the rules that hold whatever they say.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::text::hide_secrets;
use penstock_core::{
    Cause, Error, Failure, Identity, Incident, Message, MessageId, NameIds, Record, Response,
    Verdict, code,
};
use penstock_store::Saved;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempts::Attempts;
use super::blame::{Blame, Evidence, READ_BEFORE, Standing};
use super::halt::hide_in_place;
use super::parcel::{End, Fate, Tag};
use super::{Halt, Handlers, Monitor, Step};

/// Outlasts a broker restart or a database failover, and still ends a typo's retries.
const DEFAULT_RETRY_WINDOW: Duration = Duration::from_secs(300);

/// A handler whose repairs keep failing would otherwise loop for ever.
const MAX_REPLACEMENTS: u32 = 8;

/// How long a stage may have been at one batch and still go on with it after a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// A failing record.
pub(super) struct Case {
    pub message: Message,
    pub tag: Tag,
    pub attempts: Attempts,
    pub replaced: Option<Replaced>,
    pub blame: Blame,
}

/// What a record was before handlers replaced it. That is what a dead letter keeps.
#[derive(Clone)]
pub(super) struct Replaced {
    original: Record,
    times: u32,
}

#[expect(
    clippy::large_enum_variant,
    reason = "it is matched at once, never stored"
)]
pub(super) enum Decision {
    Skip(Fate),
    /// Try `case`'s record again, after the wait if there is one. It may have been replaced.
    Again(Case, Option<Wait>),
    Halt(Halt),
}

/// A pause before another try. While it exists, its step shows as retrying.
pub(super) struct Wait {
    pub delay: Duration,
    /// Subscribed before the decision, so that a swap during the decision also cuts it short.
    woken: watch::Receiver<()>,
    stop: CancellationToken,
    _trouble: super::monitor::Trouble,
}

impl Wait {
    pub async fn pass(&mut self) -> Result<(), Halt> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Halt::Stopped),
            _ = self.woken.changed() => Ok(()),
            () = tokio::time::sleep(self.delay) => Ok(()),
        }
    }
}

/// Shared by every stage of one run.
pub(super) struct Chain {
    pub monitor: Monitor,
    pub stop: CancellationToken,
    /// In a replay a record gets one pass: unless a handler repairs it, it stays a dead letter.
    one_pass: bool,
    handlers: tokio::sync::Mutex<Handlers>,
    names: Mutex<Arc<dyn NameIds>>,
    skip: Mutex<Option<(String, MessageId)>>,
    /// The record that the last run stopped at.
    named: Mutex<Option<(String, MessageId)>>,
    /// By the name of the step.
    evidence: Mutex<Vec<(String, Evidence)>>,
    /// All records that were read before the ordinal 0.
    read_before: AtomicU64,
    wake: watch::Sender<()>,
    read: AtomicU64,
    skipped: AtomicU64,
}

impl Chain {
    pub fn new(
        handlers: Handlers,
        names: Arc<dyn NameIds>,
        monitor: Monitor,
        stop: CancellationToken,
    ) -> Self {
        Self {
            monitor,
            stop,
            one_pass: false,
            handlers: handlers.into(),
            names: Mutex::new(names),
            skip: Mutex::default(),
            named: Mutex::default(),
            evidence: Mutex::default(),
            read_before: AtomicU64::default(),
            wake: watch::Sender::new(()),
            read: AtomicU64::default(),
            skipped: AtomicU64::default(),
        }
    }

    pub fn in_one_pass(self) -> Self {
        Self {
            one_pass: true,
            ..self
        }
    }

    pub fn resume(&self, saved: &Saved) {
        self.read.store(saved.pass_read, Relaxed);
        self.skipped.store(saved.pass_skipped, Relaxed);
        self.skip.lock().clone_from(&saved.skip);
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
    pub fn revoke(&self, fates: &[Fate]) {
        self.skipped.fetch_sub(
            fates.iter().filter(|fate| fate.is_skip()).count() as u64,
            Relaxed,
        );
    }

    pub async fn set_handlers(&self, handlers: Handlers) {
        *self.handlers.lock().await = handlers;
        self.wake();
    }

    pub fn set_names(&self, names: Arc<dyn NameIds>) {
        *self.names.lock() = names;
    }

    pub fn set_skip(&self, topic: String, id: MessageId) {
        *self.skip.lock() = Some((topic, id));
        self.wake();
    }

    /// Cuts short every wait for a retry.
    pub fn wake(&self) {
        self.wake.send_replace(());
    }

    pub async fn decide(&self, step: &Step, error: Error, case: Case) -> Decision {
        let suspect = match &case.blame {
            Blame::Nobody if self.one_pass => return Decision::Halt(Halt::failed(step, error)),
            Blame::Nobody => {
                return match self.offer_plugin(step, error, case.attempts).await {
                    Ok((wait, _)) => Decision::Again(case, Some(wait)),
                    Err(halt) => Decision::Halt(halt),
                };
            }
            // In a replay each record stays a letter, so nothing is at stake.
            Blame::Suspected(suspect) if !self.one_pass && !is_at(&self.skip, &case.message) => {
                Some(suspect.clone())
            }
            _ => None,
        };
        let is_named = (suspect.as_ref())
            .is_none_or(|suspect| suspect.named || is_at(&self.named, &case.message));
        let woken = self.wake.subscribe();
        let Case {
            message,
            tag,
            attempts,
            replaced,
            blame,
        } = case;
        let mut failure = self.failure(step, error, attempts);
        (failure.message, failure.part, failure.records_read) =
            (Some(message), tag.part, tag.ordinal + 1);
        let times = replaced.as_ref().map_or(0, |replaced| replaced.times);
        let (Verdict { response, reason }, handler) = self.ask(&mut failure, attempts, times).await;
        let message = failure.message.take().expect("it was set above");

        let mut incident = incident(failure, handler, reason);
        let names = self.names.lock().clone();
        incident.position = names.name(&message.id).await;
        let mut kept = message;
        let retried =
            matches!(response, Response::Retry(_) | Response::Replace(_)).then(|| kept.clone());
        hide_in_place(&mut kept.topic);
        if let Some(replaced) = &replaced {
            kept.record.clone_from(&replaced.original);
        }
        incident.message = Some(kept);
        let skips = matches!(response, Response::Continue | Response::Discard);
        if !(is_named || skips) {
            (incident.message, incident.position) = (None, String::new());
            if incident.reason.is_empty() {
                incident.reason = Incident::UNPROVEN.to_owned();
            }
        }
        self.monitor.decided(&incident, &response);
        if let Some(suspect) = suspect.filter(|_| skips)
            && (suspect.evidence).skip(step, &incident.error, suspect.call, tag.ordinal)
            && let Err(halt) = self.accuse(&suspect.evidence).await
        {
            self.skipped.fetch_sub(1, Relaxed);
            return Decision::Halt(halt);
        }

        let skip = |end| {
            Decision::Skip(Fate {
                ordinal: tag.ordinal,
                end,
            })
        };
        match (response, retried) {
            (Response::Continue, _) => skip(End::Kept(Arc::new(incident))),
            (Response::Discard, _) => skip(End::Discarded(Box::new(incident.error))),
            (Response::Retry(delay), Some(message)) => Decision::Again(
                Case {
                    message,
                    tag,
                    attempts,
                    replaced,
                    blame,
                },
                Some(self.wait(delay, woken, incident)),
            ),
            (Response::Replace(record), Some(mut message)) => {
                let before = std::mem::replace(&mut message.record, record);
                let original = replaced.map_or(before, |replaced| replaced.original);
                let replaced = Some(Replaced {
                    original,
                    times: times + 1,
                });
                Decision::Again(
                    Case {
                        message,
                        tag,
                        attempts,
                        replaced,
                        blame,
                    },
                    None,
                )
            }
            _ => Decision::Halt(Halt::Failed(Box::new(incident))),
        }
    }

    /// Has the handlers decide on a plugin that fails every record. `Ok` lets its skips stand.
    async fn accuse(&self, evidence: &Evidence) -> Result<(), Halt> {
        let Some((step, error)) = evidence.accusation(self.read_before.load(Relaxed)) else {
            return Ok(());
        };
        let attempts = Attempts::default().next();
        let decided = self.offer_plugin(&step, error, attempts).await.map(drop);
        match &decided {
            Err(Halt::Failed(incident)) => evidence.convict(Incident::clone(incident)),
            _ => evidence.excuse(),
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
            match evidence.standing(end) {
                Some((first, Standing::Convicted(incident))) => {
                    return Err((first, Halt::Failed(incident)));
                }
                Some((first, _)) if stopping => return Err((first, Halt::Stopped)),
                Some((first, Standing::TooMany)) => {
                    self.accuse(evidence).await.map_err(|halt| (first, halt))?;
                }
                Some((_, Standing::Few)) | None => {}
            }
        }
        all.iter().for_each(|(_, evidence)| evidence.release(end));
        Ok(())
    }

    /// Decides an error that concerns no record. Gives the wait, and whether to reopen after it.
    pub async fn decide_plugin(
        &self,
        step: &Step,
        error: Error,
        attempts: Attempts,
    ) -> Result<(Wait, bool), Halt> {
        // No amount of waiting mends settings, and a replay must come to an end.
        if error.code == code::INVALID_CONFIG || self.one_pass {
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
    ) -> Result<(Wait, bool), Halt> {
        let woken = self.wake.subscribe();
        let mut failure = self.failure(step, error, attempts);
        let (Verdict { response, reason }, handler) = self.ask(&mut failure, attempts, 0).await;
        let incident = incident(failure, handler, reason);
        self.monitor.decided(&incident, &response);
        match response {
            Response::Continue | Response::Discard => {
                Ok((self.wait(attempts.backoff(), woken, incident), false))
            }
            Response::Retry(delay) => Ok((self.wait(delay, woken, incident), true)),
            Response::Fail | Response::Replace(_) => Err(Halt::Failed(Box::new(incident))),
        }
    }

    fn failure(&self, step: &Step, error: Error, attempts: Attempts) -> Failure {
        let mut failure = Failure::new(step.stage, &step.name, &step.plugin, error);
        failure.attempt = attempts.count;
        failure.elapsed = (attempts.since).map_or(Duration::ZERO, |since| since.elapsed());
        failure.records_read = self.read.load(Relaxed);
        failure
    }

    async fn ask(
        &self,
        failure: &mut Failure,
        attempts: Attempts,
        replacements: u32,
    ) -> (Verdict, Option<Arc<Identity>>) {
        // Skips are counted under this lock, so two stages cannot both spend the last of a budget.
        let mut handlers = self.handlers.lock().await;
        failure.records_skipped = self.skipped.load(Relaxed);
        let is_answered = (failure.message.as_ref()).is_some_and(|it| is_at(&self.skip, it));
        let (mut verdict, handler) = if is_answered {
            (
                host_verdict(Response::Continue, "passed over with `penstock skip`"),
                None,
            )
        } else {
            let asked = handlers.ask(failure).await;
            asked.unwrap_or_else(|| (default_verdict(failure, attempts), None))
        };
        if matches!(verdict.response, Response::Replace(_)) {
            if failure.message.is_none() {
                verdict = host_verdict(
                    Response::Fail,
                    "it answered REPLACE, but there is no record",
                );
            } else if replacements >= MAX_REPLACEMENTS {
                verdict = host_verdict(
                    Response::Fail,
                    &format!("the record still fails after {MAX_REPLACEMENTS} replacements"),
                );
            }
        }
        if failure.error.code == code::ALL_RECORDS_FAILED
            && matches!(verdict.response, Response::Retry(_))
        {
            let reason = "it answered RETRY, but only a new run can read the records again";
            verdict = host_verdict(Response::Fail, reason);
        }
        if self.one_pass && !matches!(verdict.response, Response::Replace(_) | Response::Continue) {
            verdict = host_verdict(Response::Continue, "it failed again in a replay");
        }
        if failure.message.is_some()
            && matches!(verdict.response, Response::Continue | Response::Discard)
        {
            self.skipped.fetch_add(1, Relaxed);
        }
        (verdict, handler)
    }

    fn wait(&self, delay: Duration, woken: watch::Receiver<()>, mut incident: Incident) -> Wait {
        // For `status`, where a long wait would otherwise look like a hang.
        if let Ok(end) = incident.failed_at.checked_add(delay) {
            let detail = ("retry_at".to_owned(), format!("{end:.0}"));
            incident.error.details.push(detail);
        }
        Wait {
            delay,
            woken,
            stop: self.stop.clone(),
            _trouble: self.monitor.trouble(incident),
        }
    }
}

fn is_at(place: &Mutex<Option<(String, MessageId)>>, message: &Message) -> bool {
    (place.lock().as_ref())
        .is_some_and(|(topic, id)| *id == message.id && *topic == hide_secrets(&message.topic))
}

fn incident(failure: Failure, handler: Option<Arc<Identity>>, mut reason: String) -> Incident {
    hide_in_place(&mut reason);
    let step = Step {
        stage: failure.stage,
        name: failure.step,
        plugin: failure.plugin,
    };
    Incident {
        part: failure.part,
        attempts: failure.attempt,
        handler,
        reason,
        ..step.into_incident(failure.error)
    }
}

fn default_verdict(failure: &Failure, attempts: Attempts) -> Verdict {
    match failure.error.cause {
        Cause::Transient if failure.elapsed < DEFAULT_RETRY_WINDOW => Response::Retry(
            attempts
                .backoff()
                .max(failure.error.retry_after.unwrap_or_default()),
        )
        .into(),
        Cause::Transient => host_verdict(Response::Fail, "five minutes of retries did not help"),
        Cause::BadRecord | Cause::Fatal => Response::Fail.into(),
    }
}

fn host_verdict(response: Response, reason: &str) -> Verdict {
    Verdict {
        response,
        reason: reason.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attempts::BACKOFF;
    use penstock_core::{Plugin, Stage};

    fn verdict(error: Error, count: u32, seconds: u64) -> Response {
        let names = Plugin::<()>::new(Identity::default(), Box::new(())).names;
        let chain = Chain::new(
            Handlers::default(),
            names,
            Monitor::new("p"),
            CancellationToken::new(),
        );
        let attempts = Attempts { count, since: None };
        let mut failure = chain.failure(&Step::new(Stage::Write, "sink", "s"), error, attempts);
        failure.elapsed = Duration::from_secs(seconds);
        default_verdict(&failure, attempts).response
    }

    #[test]
    fn with_no_verdict_only_transient_errors_are_retried_and_for_five_minutes() {
        let transient = || Error::transient("x", "");
        assert!(matches!(verdict(transient(), 1, 0), Response::Retry(delay) if delay <= BACKOFF.0));
        assert!(
            matches!(verdict(transient(), u32::MAX, 299), Response::Retry(delay) if delay > BACKOFF.1 / 2 && delay <= BACKOFF.1)
        );
        assert_eq!(verdict(transient(), 40, 300), Response::Fail);
        assert_eq!(verdict(Error::bad_record("x", ""), 1, 0), Response::Fail);
        assert_eq!(verdict(Error::fatal("x", ""), 1, 0), Response::Fail);

        let minute = Duration::from_secs(60);
        let mut patient = transient();
        patient.retry_after = Some(minute);
        assert_eq!(verdict(patient, 1, 0), Response::Retry(minute));
    }
}
