//! Has many rejected records decided in one call to each handler.
//!
//! Each is shown the count of skips that it would see if all before it were skipped, so the
//! answers stand up to the first that is no skip. That record is then decided singly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use penstock_core::text::hide_secrets;
use penstock_core::{
    Batch, Cause, Column, Error, Failures, Incident, Incidents, Rejected, Response, SharedRejection,
};
use tokio::sync::watch;
use tokio::time::Instant;

use super::case::History;
use super::chain::Chain;
use super::handlers::{Answer, Handlers};
use crate::batch::{Dropped, Reason, Records};
use crate::call::{Step, hide_in_shared};

/// Looking further back for a record's like would cost more than it saves.
const RECENT_KINDS: usize = 16;

/// A letter has the time of its verdict, which should not be from before a stall.
const FORESIGHT: Duration = Duration::from_secs(1);

/// Skips that were decided ahead of their turn.
pub struct Foreseen {
    skips: VecDeque<Dropped>,
    /// The count that the first was shown. They stand while no other record is skipped.
    skipped: u64,
    /// And while the handlers, the source and the operator's answers stay the same.
    woken: watch::Receiver<()>,
    made: Instant,
}

impl Foreseen {
    pub fn ordinal(&self, index: usize) -> Option<u64> {
        Some(self.skips.get(index)?.ordinal)
    }
}

/// Rejections that have the same code and the same answer.
struct Kind<'a> {
    answer: &'a Answer,
    indexes: Vec<usize>,
    errors: Vec<Arc<Error>>,
}

impl Kind<'_> {
    fn into_incidents(self, step: &Step, records: &Records) -> Incidents {
        let ((verdict, handler), indexes) = (self.answer, self.indexes.iter());
        let topic = hide_secrets(records.batch.topic());
        Incidents {
            common: Incident {
                handler: Some(handler.clone()),
                reason: hide_secrets(&verdict.reason).into_owned(),
                ..step.incident(Error::bad_record(&self.errors[0].code, ""))
            },
            records: Batch::gather(topic, indexes.clone().map(|&it| records.batch.get(it))),
            errors: self.errors,
            positions: Column::default(),
            parts: indexes.map(|&it| records.tags[it].part).collect(),
        }
    }
}

impl Chain {
    /// How many rejections `skip_rejected` would ask about at once.
    pub async fn window(&self) -> usize {
        self.handlers.lock().await.window()
    }

    /// Takes from the front of `rejections` those that the handlers skip at once, which may be
    /// none. It stops before a record whose index fails `is_plain`. Gives each one's index.
    pub async fn skip_rejected(
        &self,
        step: &Step,
        (records, history): (&Records, &History),
        rejections: &mut VecDeque<SharedRejection>,
        is_plain: impl Fn(usize) -> bool,
    ) -> Vec<(usize, Dropped)> {
        if rejections.len() < 2 || history.attempts.since.is_some() || history.replacements > 0 {
            return Vec::new();
        }
        let mut handlers = self.handlers.lock().await;
        let skipped = self.skipped.load(Relaxed);
        let answers =
            (self.ask_ahead(&mut handlers, skipped, step, records, rejections, is_plain)).await;
        self.skipped.fetch_add(answers.len() as u64, Relaxed);
        drop(handlers);
        let indexes = Vec::from_iter(
            rejections
                .iter()
                .take(answers.len())
                .map(|it| it.index as usize),
        );
        let dropped = self.as_skips(step, records, rejections, &answers).await;
        self.log(&dropped).await;
        indexes.into_iter().zip(dropped).collect()
    }

    /// Like `skip_rejected`, for records between which others have their turn. Nothing is counted yet.
    pub async fn foresee(
        &self,
        step: &Step,
        records: &Records,
        mut rejections: VecDeque<SharedRejection>,
    ) -> Foreseen {
        let mut handlers = self.handlers.lock().await;
        let (skipped, woken) = (self.skipped.load(Relaxed), self.wake.subscribe());
        let answers =
            (self.ask_ahead(&mut handlers, skipped, step, records, &rejections, |_| true)).await;
        drop(handlers);
        let skips = self
            .as_skips(step, records, &mut rejections, &answers)
            .await;
        Foreseen {
            skips: skips.into(),
            skipped,
            woken,
            made: Instant::now(),
        }
    }

    /// Makes the first of them, as many as `choose` says. If they no longer stand, that is not asked.
    pub async fn skip_foreseen(
        &self,
        foreseen: &mut Foreseen,
        choose: impl FnOnce(&Foreseen) -> usize,
    ) -> Vec<Dropped> {
        let handlers = self.handlers.lock().await;
        if self.skipped.load(Relaxed) != foreseen.skipped
            || foreseen.woken.has_changed().unwrap_or(true)
            || foreseen.made.elapsed() > FORESIGHT
        {
            return Vec::new();
        }
        let count = choose(foreseen);
        let dropped = Vec::from_iter(foreseen.skips.drain(..count));
        foreseen.skipped += dropped.len() as u64;
        self.skipped.fetch_add(dropped.len() as u64, Relaxed);
        drop(handlers);
        self.log(&dropped).await;
        dropped
    }

    /// Takes one of the rejections for each answer.
    async fn as_skips(
        &self,
        step: &Step,
        records: &Records,
        rejections: &mut VecDeque<SharedRejection>,
        answers: &[Answer],
    ) -> Vec<Dropped> {
        let (kinds, places) = sort(rejections.drain(..answers.len()), answers);
        let (failed_at, mut shared) = (jiff::Timestamp::now(), Vec::with_capacity(kinds.len()));
        for kind in kinds {
            let is_kept = kind.answer.0.response == Response::Continue;
            let mut incidents = kind.into_incidents(step, records);
            let ids = incidents.records.ids();
            (incidents.common.failed_at, incidents.common.named_by) =
                (failed_at, self.names.later(ids.bytes(0)).await);
            if is_kept && incidents.common.named_by.is_none() {
                incidents.positions = self.names.name_all(ids).await;
            }
            shared.push((is_kept, incidents.share()));
        }
        Vec::from_iter(places.into_iter().map(|(index, kind)| {
            let (is_kept, incidents) = &mut shared[kind];
            let incident = incidents.next().expect("it was sorted there");
            let reason = match is_kept {
                true => Reason::DeadLetter(incident),
                false => Reason::Discarded(incident),
            };
            let ordinal = records.tags[index].ordinal;
            Dropped { ordinal, reason }
        }))
    }

    /// Counts the skips, and logs them until the log has had enough of their kind.
    async fn log(&self, dropped: &[Dropped]) {
        let mut unlogged = Vec::<(&Incident, Response, u64)>::new();
        for Dropped { reason, .. } in dropped {
            let (incident, response) = match reason {
                Reason::DeadLetter(it) => (it, Response::Continue),
                Reason::Discarded(it) => (it, Response::Discard),
                Reason::Filtered => continue,
            };
            let (common, mut recent) = (
                incident.common(),
                unlogged.iter_mut().rev().take(RECENT_KINDS),
            );
            if let Some((.., count)) = recent.find(|it| std::ptr::eq(it.0, common)) {
                *count += 1;
            } else if self.stats.would_log(common, &response) {
                (self.stats).decided(&self.names.shown(incident).await, &response);
            } else {
                unlogged.push((common, response, 1));
            }
        }
        for (common, response, count) in unlogged {
            self.stats.skipped_unlogged(common, &response, count);
        }
    }

    /// `skipped` is the count that the first is shown.
    async fn ask_ahead(
        &self,
        handlers: &mut Handlers,
        skipped: u64,
        step: &Step,
        records: &Records,
        rejections: &VecDeque<SharedRejection>,
        is_plain: impl Fn(usize) -> bool,
    ) -> Vec<Answer> {
        let answered = self.skips.lock().clone();
        let first = rejections.iter().take(handlers.window()).zip(skipped..);
        let cases = first.map_while(|(SharedRejection { index, error }, records_skipped)| {
            let (index, tag) = (*index as usize, records.tags[*index as usize]);
            let is_answered = answered
                .iter()
                .any(|(_, id)| id.as_bytes() == records.batch.get(index).id());
            let is_bad = error.cause == Cause::BadRecord && error.retry_after.is_none();
            let (part, records_read) = (tag.part, tag.ordinal + 1);
            (is_bad && !is_answered && is_plain(index)).then_some(Rejected {
                index,
                error,
                part,
                records_read,
                records_skipped,
            })
        });
        let cases = &Vec::from_iter(cases);
        if cases.is_empty() || self.is_replay() {
            return Vec::new();
        }
        let (stage, plugin, records) = (step.stage, &step.plugin, &records.batch);
        let failures = Failures {
            stage,
            step: &step.name,
            plugin,
            records,
            cases,
        };
        handlers.skips(&failures).await
    }
}

/// Also gives, in order, the index of each record and that of its kind.
fn sort(
    rejections: impl Iterator<Item = SharedRejection>,
    answers: &[Answer],
) -> (Vec<Kind<'_>>, Vec<(usize, usize)>) {
    let (mut kinds, mut places) = (Vec::<Kind>::new(), Vec::with_capacity(answers.len()));
    for (SharedRejection { index, mut error }, answer) in rejections.zip(answers) {
        let (verdict, handler) = answer;
        let is_like = |&at: &usize| {
            let Kind { answer, errors, .. } = &kinds[at];
            errors[0].code == error.code
                && answer.0.response == verdict.response
                && is_same(&answer.0.reason, &verdict.reason)
                && Arc::ptr_eq(&answer.1, handler)
        };
        let found = (0..kinds.len()).rev().take(RECENT_KINDS).find(is_like);
        let kind = found.unwrap_or_else(|| {
            let (indexes, errors) = Default::default();
            kinds.push(Kind {
                answer,
                indexes,
                errors,
            });
            kinds.len() - 1
        });
        hide_in_shared(&mut error);
        kinds[kind].indexes.push(index as usize);
        kinds[kind].errors.push(error);
        places.push((index as usize, kind));
    }
    (kinds, places)
}

/// With AVX-512, the C library takes some 100 ns to compare two empty strings.
fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}
