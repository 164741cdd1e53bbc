//! Has many rejected records decided in one call to each handler.
//!
//! Each is shown the count of skips that it would see if all before it were skipped, so the
//! answers stand up to the first that is no skip. That record is then decided singly.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use penstock_core::{Cause, Failures, Incident, Rejected, Rejection, Response};

use super::case::History;
use super::chain::Chain;
use super::handlers::Answer;
use crate::batch::{Dropped, Reason, Records};
use crate::call::{Step, hide_in_place};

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
        let failed_at = jiff::Timestamp::now();
        let each = rejections.drain(..answers.len()).zip(answers);
        let mut decided = Vec::from_iter(each.map(
            |(Rejection { index, error }, (verdict, handler))| {
                let mut message = records.batch.get(index as usize).to_message();
                hide_in_place(&mut message.topic);
                let mut incident = Incident {
                    message: Some(message),
                    part: records.tags[index as usize].part,
                    handler: Some(handler),
                    reason: verdict.reason,
                    ..step.incident_at(error, failed_at)
                };
                hide_in_place(&mut incident.reason);
                (index as usize, incident, verdict.response)
            },
        ));
        let ids = Vec::from_iter(
            decided
                .iter()
                .filter_map(|it| Some(&it.1.message.as_ref()?.id)),
        );
        let positions = self.name_all(&ids).await;
        for ((_, incident, _), position) in decided.iter_mut().zip(positions) {
            incident.position = position;
        }
        self.stats.decided(
            decided
                .iter()
                .map(|(_, incident, response)| (incident, response)),
        );
        let dropped = decided.into_iter().map(|(index, incident, response)| {
            let reason = match response {
                Response::Continue => Reason::DeadLetter(Arc::new(incident)),
                _ => Reason::Discarded(Box::new(incident.error)),
            };
            (
                index,
                Dropped {
                    ordinal: records.tags[index].ordinal,
                    reason,
                },
            )
        });
        dropped.collect()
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
