//! One batch's way through one transform: rejections are decided, and failed calls bisected.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::Mutex;
use penstock_core::{Cause, Error, Rejection, code};
use tokio::time::Instant;

use super::outcome::Checked;
use super::slot::Slot;
use crate::batch::{Dropped, Reason, Records, Tag, TrackedBatch};
use crate::bisect::{bisect, bisect_after_timeout};
use crate::call::Step;
use crate::errors::{Attempts, Blame, Call, Case, Chain, Decision, Halt, History};
use crate::sizing::Sizer;

/// A transform that makes much from little must not fill the host. Past this much output, the rest
/// of the input waits for a batch of its own.
const FULL_OUTPUT_BYTES: usize = 64 << 20;

/// What is made from one source record cannot be divided. This keeps its columns under 4 GiB.
const MAX_RECORD_OUTPUT_BYTES: usize = 1 << 30;

pub struct Pass<'a> {
    pub slot: &'a Slot,
    pub chain: &'a Chain,
    pub sizer: &'a Mutex<Sizer>,
    /// Its records are taken out, and the output is appended in their place.
    pub batch: &'a mut TrackedBatch,
    pub since: Option<Instant>,
    pub changes: &'a mut Changes,
    /// Cutting the batch back undoes no earlier transform's work.
    pub is_first: bool,
    /// A call ran out of time, so the batch ends as soon as it has something to commit.
    pub overran: bool,
    /// A `fatal` error that is being bisected, after the ordinal at which its batch began.
    pub unexplained: Option<(u64, Step, Error)>,
}

/// What the passes over one batch have done to its records.
#[derive(Default)]
pub struct Changes {
    /// A transform rewrote some, or a handler may have replaced one.
    pub rewritten: bool,
    pub split: bool,
}

/// Records that have yet to be applied.
struct Work {
    records: Records,
    history: History,
}

impl Work {
    fn part(&self, range: Range<usize>) -> Self {
        Self {
            records: self.records.slice(range),
            history: self.history.clone(),
        }
    }
}

/// The source record at which the batch ends, and the halt, unless it is merely full.
type Cut = (u64, Option<Halt>);

impl Pass<'_> {
    pub async fn run(mut self) -> Result<(), Cut> {
        let (records, history) = (self.batch.records.take(), History::default());
        self.drain(Work { records, history }).await?;
        // All the parts of its batch have passed, so the error was the transform's own.
        let Some((ordinal, step, error)) = self.unexplained else {
            return Ok(());
        };
        let (attempts, cut) = (Attempts::default().next(), |halt| (ordinal, Some(halt)));
        let decided = self.chain.decide_plugin(&step, error, attempts).await;
        decided.map_err(cut)?.pass().await.map_err(cut)
    }

    async fn drain(&mut self, work: Work) -> Result<(), Cut> {
        // The next records are on top.
        let mut stack = vec![work];
        while let Some(work) = stack.pop() {
            if work.records.is_empty() {
                continue;
            }
            let ordinal = work.records.ordinals().start;
            let is_fresh = work.history.attempts.since.is_none();
            if self.overran && is_fresh && ordinal > self.batch.input.ordinals.start {
                return Err((ordinal, None));
            }
            let (step, result) = self.call(&work.records).await?;
            match result {
                // A record's repeated retries stay in this loop, so they cannot deepen the recursion.
                Ok(mut applied) if work.records.len() == 1 && !applied.rejections.is_empty() => {
                    self.slot.roll_back(work.records.tags[0].place()).await;
                    let error = Rejection::from(applied.rejections.remove(0)).error;
                    let blame = Blame::of_rejection(&error);
                    stack.extend(self.offer(&step, &work, 0, error, blame).await?);
                }
                Ok(applied) => self.accept(&step, &work, applied, &mut stack).await?,
                Err(error) => self.call_failed(&step, work, error, &mut stack).await?,
            }
        }
        Ok(())
    }

    /// Puts on the stack what is to be applied again: the records in parts, or after a verdict.
    async fn call_failed(
        &mut self,
        step: &Step,
        work: Work,
        mut error: Error,
        stack: &mut Vec<Work>,
    ) -> Result<(), Cut> {
        let (len, Range { start, end }) = (work.records.len(), work.records.ordinals());
        let overran = error.is_timeout() || error.code == code::PLUGIN_OUT_OF_CPU;
        let parts = match overran {
            true => bisect_after_timeout(0..len),
            false => bisect(0..len).filter(|_| !error.clears_the_records()),
        };
        if let Some(parts) = parts {
            self.slot.evidence.bisecting(&work.records);
            if overran {
                self.sizer.lock().timed_out((end - start) as usize);
                self.chain.stats.shrinking(step, &error);
                self.overran = self.is_first;
            } else if error.cause == Cause::Fatal && !error.may_be_one_record() {
                self.unexplained.get_or_insert((start, step.clone(), error));
            }
            stack.extend(parts.into_iter().rev().map(|part| work.part(part)));
            return Ok(());
        }
        if error.may_be_one_record() {
            error.cause = Cause::BadRecord;
        }
        let blame = match error.clears_the_records() {
            true => Blame::Nobody,
            false => self.investigate(start, &error, stack).await?,
        };
        if let Some(mut again) = self.offer(step, &work, 0, error, blame).await? {
            // If they are several, the retry covers them all.
            if len > 1 {
                again.records = work.records;
            }
            stack.push(again);
        }
        Ok(())
    }

    /// Weighs the record `at`, which failed alone. If the transform has taken none, others are tried.
    async fn investigate(&mut self, at: u64, error: &Error, stack: &[Work]) -> Result<Blame, Cut> {
        self.unexplained = None;
        let evidence = &self.slot.evidence;
        let others: Vec<_> = stack.iter().rev().map(|work| &work.records).collect();
        for sample in evidence.samples(error, Call::Write, &others) {
            // A halt ends the batch at the suspect, wherever the sample is from.
            let called = self.call(&sample).await;
            let (_, result) = called.map_err(|(_, halt)| (at, halt))?;
            // It will meet the sample again, and must not take that for a repeat.
            self.slot.store().roll_back(sample.tags[0].place());
            self.slot.instance.lock().await.open = false;
            if evidence.has_passed(Call::Write) {
                break;
            }
            evidence.sample_failed(result.is_err_and(|other| other.code == error.code));
        }
        // A transform's failure seldom comes and goes, and a lone record has no other to compare.
        let corroborated = evidence.has_passed(Call::Write) || others.is_empty();
        Ok(evidence.blame(error, Call::Write, at, corroborated))
    }

    async fn call(&self, records: &Records) -> Result<(Step, Result<Checked, Error>), Cut> {
        let (ordinal, made) = (records.ordinals().start, self.batch.records.byte_size());
        let cut = |halt| (ordinal, Some(halt));
        if made > FULL_OUTPUT_BYTES && ordinal > self.batch.input.ordinals.start {
            return Err((ordinal, None));
        }
        if self.since.is_some_and(|since| self.chain.leaves_off(since)) {
            return Err(cut(Halt::Stopped));
        }
        let (mut instance, step) = self.slot.ready(self.chain).await.map_err(cut)?;
        if made > MAX_RECORD_OUTPUT_BYTES {
            let message = "the transforms made more than 1 GiB from one record; split such records in the source";
            let error = Error::fatal(code::PLUGIN_OUT_OF_MEMORY, message);
            return Err(cut(Halt::failed(&step, error)));
        }
        let result = self.slot.apply(&mut instance, records).await;
        if (result.as_ref()).is_ok_and(|applied| applied.rejections.len() < records.len()) {
            self.slot.evidence.passed(Call::Write);
        }
        Ok((step, result))
    }

    /// Emits a call's output, stopping at each rejected record to settle it in its place. Records whose
    /// outcome may rest on a store that has changed since go back on the stack.
    async fn accept(
        &mut self,
        step: &Step,
        work: &Work,
        mut applied: Checked,
        stack: &mut Vec<Work>,
    ) -> Result<(), Cut> {
        let (input, output) = (&work.records, &mut self.batch.records);
        if applied.records.is_some() {
            self.changes.rewritten = true;
            self.changes.split |= !applied.origins.is_sorted_by(|a, b| a < b);
        }
        match &applied.records {
            Some(rewritten) if !applied.rejections.is_empty() => output.reserve(rewritten),
            None if applied.origins.len() < input.len() => output.reserve(&input.batch),
            // It is shared, not copied.
            _ => {}
        }
        let (mut next, mut rejections) =
            (0, VecDeque::from(std::mem::take(&mut applied.rejections)));
        let (slot, has_store) = (self.slot, self.slot.store().is_used());
        let place = |index: usize| input.tags[index].place();
        let is_plain = |index| !has_store || !slot.store().wrote_for(place(index)..=place(index));
        loop {
            let skipped = self
                .chain
                .skip_rejected(step, (input, &work.history), &mut rejections, is_plain)
                .await;
            let has_skipped = !skipped.is_empty();
            for (index, dropped) in skipped {
                self.emit(input, &applied, next..index);
                self.batch.dropped.push(dropped);
                next = index + 1;
            }
            if has_skipped {
                continue;
            }
            let Some(Rejection { index, error }) = rejections.pop_front().map(Into::into) else {
                break;
            };
            let (index, blame) = (index as usize, Blame::of_rejection(&error));
            self.emit(input, &applied, next..index);
            next = index + 1;
            let again = self.offer(step, work, index, error, blame).await?;
            if !is_plain(index) || (has_store && again.is_some()) {
                slot.roll_back(place(index)).await;
                // In halves, or many such records would have the rest applied again for each.
                let rest = next..input.len();
                let parts = bisect(rest.clone()).unwrap_or_else(|| vec![rest]);
                let parts = parts.into_iter().rev().map(|part| work.part(part));
                stack.extend(parts.chain(again));
                return Ok(());
            }
            if let Some(again) = again {
                Box::pin(self.drain(again)).await?;
            }
        }
        self.emit(input, &applied, next..input.len());
        Ok(())
    }

    /// Appends what was made from the records `range` of `input`, none of which was rejected.
    fn emit(&mut self, input: &Records, applied: &Checked, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let bound = |index| applied.origins.partition_point(|&it| (it as usize) < index);
        let outputs = bound(range.start)..bound(range.end);
        let (origins, output) = (&applied.origins[outputs.clone()], &mut self.batch.records);
        match &applied.records {
            Some(rewritten) => {
                output.batch.extend(rewritten, outputs);
                let tags = origins.iter().map(|&origin| input.tags[origin as usize]);
                output.tags.extend(tags);
            }
            None => {
                for run in origins.chunk_by(|a, b| a + 1 == *b) {
                    output.extend(input, run[0] as usize..run[0] as usize + run.len());
                }
            }
        }
        let dropped = |tag: &Tag| Dropped {
            ordinal: tag.ordinal,
            reason: Reason::Filtered,
        };
        let mut next = range.start;
        for origin in origins.iter().map(|&it| it as usize).chain([range.end]) {
            let filtered = &input.tags[next.min(origin)..origin];
            self.batch.dropped.extend(filtered.iter().map(dropped));
            next = origin + 1;
        }
    }

    /// Has one record decided, and gives it back if it is to be applied again.
    async fn offer(
        &mut self,
        step: &Step,
        work: &Work,
        index: usize,
        error: Error,
        blame: Blame,
    ) -> Result<Option<Work>, Cut> {
        let mut case = Case::new(&work.records, index, work.history.clone());
        case.history.attempts = case.history.attempts.next();
        let cut = |halt| (work.records.tags[index].ordinal, Some(halt));
        let decided = self.chain.decide(step, error, blame, case).await;
        match decided.map_err(cut)? {
            Decision::Skip(dropped) => {
                self.batch.dropped.push(dropped);
                Ok(None)
            }
            Decision::Again(case, wait) => {
                self.changes.rewritten |= wait.is_none();
                if let Some(mut wait) = wait {
                    wait.pass().await.map_err(cut)?;
                }
                let (records, history) = (case.records(), case.history);
                Ok(Some(Work { records, history }))
            }
        }
    }
}
