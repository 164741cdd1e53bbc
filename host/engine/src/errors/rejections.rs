//! Has many rejected records decided in one call to each handler.
//!
//! Each is shown the count of skips that it would see if all before it were skipped, so the
//! answers stand up to the first that is no skip. That record is then decided singly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use penstock_core::text::hide_secrets;
use penstock_core::{
    Cause, Error, Failures, Incident, Incidents, Rejected, Rejection, Response, SharedIncident,
};

use super::case::History;
use super::chain::Chain;
use super::handlers::Answer;
use crate::batch::{Dropped, Reason, Records};
use crate::call::{Step, hide_in_error};

/// Looking further back for a record's like would cost more than it saves.
const RECENT_KINDS: usize = 16;

/// Rejections that have the same code and the same answer.
struct Kind<'a> {
    answer: &'a Answer,
    incidents: Incidents,
}

impl Chain {
    /// Takes from the front of `rejections` those that the handlers skip at once, which may be
    /// none. It stops before a record whose index fails `is_plain`. Gives each one's index.
    pub async fn skip_rejected(
        &self,
        step: &Step,
        (records, history): (&Records, &History),
        rejections: &mut VecDeque<Rejection>,
        is_plain: impl Fn(usize) -> bool,
    ) -> Vec<(usize, Dropped)> {
        let is_first_failure = history.attempts.since.is_none() && history.replacements == 0;
        if rejections.len() < 2 || !is_first_failure || self.is_replay() {
            return Vec::new();
        }
        let answers = self.ask_ahead(step, records, rejections, is_plain).await;
        let (kinds, places) = sort(step, records, rejections.drain(..answers.len()), &answers);
        let mut shared = Vec::with_capacity(kinds.len());
        for Kind {
            answer: (verdict, _),
            mut incidents,
        } in kinds
        {
            // The position of a record that is discarded is never shown, unless it is logged.
            if verdict.response == Response::Continue {
                incidents.positions = self.name_all(incidents.records.ids()).await;
            }
            shared.push((&verdict.response, incidents.share(), None));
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
            let mut whole = incident.to_incident();
            if whole.position.is_empty() {
                whole.position = self.name(incident.record().id()).await;
            }
            self.stats.decided(&whole, response);
        }
        is_logged
    }

    async fn ask_ahead(
        &self,
        step: &Step,
        records: &Records,
        rejections: &VecDeque<Rejection>,
        is_plain: impl Fn(usize) -> bool,
    ) -> Vec<Answer> {
        let mut handlers = self.handlers.lock().await;
        let (skipped, answered) = (self.skipped.load(Relaxed), self.skips.lock().clone());
        let first = rejections.iter().take(handlers.window()).zip(skipped..);
        let cases = first.map_while(|(Rejection { index, error }, records_skipped)| {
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
fn sort<'a>(
    step: &Step,
    records: &Records,
    rejections: impl Iterator<Item = Rejection>,
    answers: &'a [Answer],
) -> (Vec<Kind<'a>>, Vec<(usize, usize)>) {
    let (mut kinds, mut places) = (Vec::<Kind>::new(), Vec::with_capacity(answers.len()));
    let (failed_at, topic) = (jiff::Timestamp::now(), hide_secrets(records.batch.topic()));
    for (Rejection { index, mut error }, answer) in rejections.zip(answers) {
        let (verdict, handler) = answer;
        let is_like = |&at: &usize| {
            let Kind { answer, incidents } = &kinds[at];
            incidents.common.error.code == error.code
                && answer.0.response == verdict.response
                && is_same(&answer.0.reason, &verdict.reason)
                && Arc::ptr_eq(&answer.1, handler)
        };
        let found = (0..kinds.len()).rev().take(RECENT_KINDS).find(is_like);
        let kind = found.unwrap_or_else(|| {
            let common = Incident {
                handler: Some(handler.clone()),
                reason: hide_secrets(&verdict.reason).into_owned(),
                failed_at,
                ..step.incident(Error::bad_record(&error.code, ""))
            };
            let incidents = Incidents::new(common, &topic);
            kinds.push(Kind { answer, incidents });
            kinds.len() - 1
        });
        hide_in_error(&mut error);
        let (index, incidents) = (index as usize, &mut kinds[kind].incidents);
        incidents.push(records.batch.get(index), records.tags[index].part, &error);
        places.push((index, kind));
    }
    (kinds, places)
}

/// With AVX-512, the C library takes some 100 ns to compare two empty strings.
fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}
