//! Has many rejected records decided in one call to each handler.
//!
//! Each is shown the count of skips that it would see if all before it were skipped, so the
//! answers stand up to the first that is no skip. That record is then decided singly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use penstock_core::text::hide_secrets;
use penstock_core::{
    Batch, Cause, Column, Error, Failures, Incident, Incidents, Rejected, Response, SharedIncident,
    SharedRejection,
};

use super::case::History;
use super::chain::Chain;
use super::handlers::Answer;
use crate::batch::{Dropped, Reason, Records};
use crate::call::{Step, hide_in_shared};

/// Looking further back for a record's like would cost more than it saves.
const RECENT_KINDS: usize = 16;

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
        let is_first_failure = history.attempts.since.is_none() && history.replacements == 0;
        if rejections.len() < 2 || !is_first_failure || self.is_replay() {
            return Vec::new();
        }
        let answers = self.ask_ahead(step, records, rejections, is_plain).await;
        let (kinds, places) = sort(rejections.drain(..answers.len()), &answers);
        let (failed_at, mut shared) = (jiff::Timestamp::now(), Vec::with_capacity(kinds.len()));
        for kind in kinds {
            let response = &kind.answer.0.response;
            let mut incidents = kind.into_incidents(step, records);
            let ids = incidents.records.ids();
            (incidents.common.failed_at, incidents.common.named_by) =
                (failed_at, self.names.later(ids.bytes(0)));
            if *response == Response::Continue && incidents.common.named_by.is_none() {
                incidents.positions = self.names.name_all(ids).await;
            }
            shared.push((response, incidents.share(), None));
        }

        let mut dropped = Vec::with_capacity(places.len());
        for (index, kind) in places {
            let (response, incidents, unlogged) = &mut shared[kind];
            let incident = incidents.next().expect("it was sorted there");
            match unlogged {
                Some((_, count)) => *count += 1,
                None if self.log(&incident, response).await => {}
                None => *unlogged = Some((incident.clone(), 1)),
            }
            let reason = match response {
                Response::Continue => Reason::DeadLetter(incident),
                _ => Reason::Discarded(incident),
            };
            let ordinal = records.tags[index].ordinal;
            dropped.push((index, Dropped { ordinal, reason }));
        }
        for (response, _, unlogged) in shared {
            if let Some((first, count)) = unlogged {
                self.stats.skipped_unlogged(first.common(), response, count);
            }
        }
        dropped
    }

    /// Counts and logs a skip, unless the log has had enough of its kind.
    async fn log(&self, incident: &SharedIncident, response: &Response) -> bool {
        let is_logged = self.stats.would_log(incident.common(), response);
        if is_logged {
            self.stats
                .decided(&self.names.shown(incident).await, response);
        }
        is_logged
    }

    async fn ask_ahead(
        &self,
        step: &Step,
        records: &Records,
        rejections: &VecDeque<SharedRejection>,
        is_plain: impl Fn(usize) -> bool,
    ) -> Vec<Answer> {
        let mut handlers = self.handlers.lock().await;
        let (skipped, answered) = (self.skipped.load(Relaxed), self.skips.lock().clone());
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
        if cases.is_empty() {
            return Vec::new();
        }
        let (stage, plugin, records) = (step.stage, &step.plugin, &records.batch);
        let answers = handlers
            .skips(&Failures {
                stage,
                step: &step.name,
                plugin,
                records,
                cases,
            })
            .await;
        self.skipped.fetch_add(answers.len() as u64, Relaxed);
        answers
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
