//! The writer's part when the sink fails: it finds the records at fault, has them decided, and
//! changes the transaction to suit.

use std::collections::VecDeque;

use penstock_core::{Cause, Error, Rejection, WriteMode, code};

use super::write::{State, Write};
use super::writer::{Interrupt, Writer, resend};
use crate::batch::Records;
use crate::errors::{Blame, Call, Case, Decision, Halt, Wait};

/// Each abort resends what came before the failure. Once that is this much, it is cheaper to
/// commit it on its own than to send it yet again.
const EARLY_COMMIT_BYTES: usize = 256 << 10;

/// Samples come from no more than this, as a long transaction has to be read back for them.
const SAMPLED_BYTES: usize = 32 << 20;

/// How a round of decisions ended.
#[derive(Default)]
struct Round {
    /// The first source record that is to be sent again.
    resend_from: Option<u64>,
    waits: Vec<Wait>,
    halt: Option<(u64, Halt)>,
}

impl Writer {
    /// The sink took the write at `index` but for these.
    pub(super) async fn rejected(
        &mut self,
        index: usize,
        mut rejections: Vec<Rejection>,
    ) -> Result<(), Interrupt> {
        let untried = self.split_off_untried(index, &mut rejections);
        let is_whole = untried.is_none();
        if let Some((tail, error)) = untried.filter(|_| rejections.is_empty()) {
            return resend(self.call_failed(&[tail], Call::Write, error).await);
        }
        let round = self.offer(index, rejections, None).await;
        let in_order = round.resend_from.is_none() && round.halt.is_none();
        if in_order && is_whole {
            return Ok(());
        }
        if self.session.is_transactional() {
            self.rewind().await;
        }
        resend(self.conclude(round).await)
    }

    /// A sink without transactions that fails midway has to reject all the rest with that error,
    /// tried or not. Those become an unsent write of their own, whose index this gives.
    fn split_off_untried(
        &mut self,
        index: usize,
        rejections: &mut Vec<Rejection>,
    ) -> Option<(usize, Error)> {
        let error = &rejections.last()?.error;
        if self.session.is_transactional() || error.may_be_one_record() {
            return None;
        }
        let (write, error) = (self.open.write(index), error.clone());
        let len = write.records().len();
        let tail = (rejections.iter().rev().zip((0..len).rev()))
            .take_while(|(one, record)| one.index as usize == *record && one.error == error)
            .count();
        if tail == 0 {
            return None;
        }
        self.evidence.bisecting(write.records());
        if rejections.len() < len {
            self.evidence.passed(Call::Write);
        }
        rejections.truncate(rejections.len() - tail);
        let [head, mut rest] = write.split_at(len - tail);
        rest.state = State::Unsent;
        Some((index + self.open.splice(index, [head, rest]) - 1, error))
    }

    /// `call` failed for all of the writes `suspects`.
    pub(super) async fn call_failed(
        &mut self,
        suspects: &[usize],
        call: Call,
        mut error: Error,
    ) -> Result<(), Halt> {
        let (sent, transactional) = (self.sent, self.session.is_transactional());
        // Only a write that a healthy sink without transactions refused leaves earlier ones safe.
        if call != Call::Write || transactional || !self.session.is_open() {
            self.rewind().await;
        }
        let Some(&first) = suspects.first() else {
            return self.sink_failed(error).await;
        };
        let records = self.open.write(first).load().map_err(Halt::state)?;
        let (ordinals, len) = (records.ordinals(), records.len());
        let (batch, transaction) = match call {
            Call::Write if transactional && sent > 0 => (len, sent + len),
            Call::Write => (len, 0),
            _ => (0, sent),
        };
        if batch > 1 && !error.clears_the_records() {
            self.evidence.bisecting(records);
        }
        if self.shrink(&error, batch, transaction) {
            return Ok(());
        }
        // A transaction that was lost as a whole is no record's fault, however often that happens.
        if error.asks_for_resend() {
            return self.sink_failed(error).await;
        }
        self.resends = 0;

        let claimed = error.may_be_one_record();
        // The later calls also fail for reasons such as a full disk, which any record might tip.
        let is_open = claimed
            || error.code == code::UNKNOWN_TOPIC
            || (call == Call::Write && !error.clears_the_records());
        if error.code == code::UNKNOWN_TOPIC {
            // They all wait for it at once, and not each in its turn.
            for &index in suspects {
                self.open.write(index).history.attempts.start_clock();
            }
        }
        if is_open && self.open.bisect(suspects, call) {
            if self.unexplained.is_none() {
                self.commit_early(ordinals.start)?;
                if error.cause == Cause::Fatal && !claimed && call == Call::Write {
                    self.unexplained = Some((ordinals.end, error));
                }
            }
            return Ok(());
        }
        if claimed {
            error.cause = Cause::BadRecord;
        }
        for &index in suspects {
            let attempts = &mut self.open.write(index).history.attempts;
            *attempts = attempts.next();
        }
        let blame = match is_open {
            true => self.investigate(first, call, &error).await,
            false => Blame::Nobody,
        };
        // If they are several, the verdict covers them all.
        let round = self
            .offer(first, vec![Rejection { index: 0, error }], Some(blame))
            .await;
        self.conclude(round).await
    }

    /// The transaction failed in a call that concerns no record.
    pub(super) async fn transaction_failed(&mut self, error: Error) -> Result<(), Halt> {
        let sent = self.sent;
        self.rewind().await;
        if self.shrink(&error, 0, sent) {
            return Ok(());
        }
        self.sink_failed(error).await
    }

    /// After a timeout with so many records in the batch and the transaction, lowers the limits on
    /// those. False if it is no timeout, or neither can be smaller.
    fn shrink(&mut self, error: &Error, batch: usize, transaction: usize) -> bool {
        if !error.is_timeout() {
            return false;
        }
        let smaller_batch = batch > 1 && self.batches.timed_out(batch);
        let may = transaction > 1 && self.may_divide();
        let shrunk = (may && self.transactions.timed_out(transaction)) || smaller_batch;
        if shrunk {
            self.chain.stats.shrinking(&self.session.step(), error);
        }
        shrunk
    }

    /// A `fatal` error is not lost when all the parts of its batch pass: it was the sink's own.
    /// `next` is the write that is to be sent next.
    pub(super) fn take_unexplained(&mut self, next: Option<usize>) -> Option<Error> {
        let reached = match next {
            Some(next) => self.open.write(next).ordinals().start,
            None if self.later.is_empty() => u64::MAX,
            None => return None,
        };
        let (_, error) = self.unexplained.take_if(|(end, _)| reached >= *end)?;
        Some(error)
    }

    /// Weighs the record that failed alone in the write at `index`. If the sink has yet to take
    /// one, and can undo that, others are tried.
    async fn investigate(&mut self, index: usize, call: Call, error: &Error) -> Blame {
        self.unexplained = None;
        let mut corroborated = false;
        if self.session.is_transactional() && !self.evidence.has_passed(call) {
            for sample in self.samples(index, call, error) {
                // If it does not open, the next write meets the reason.
                if self.chain.stop.is_cancelled() || self.session.open().await.is_err() {
                    break;
                }
                let result = self.try_sample(&sample, call).await;
                self.session.abort().await;
                if result == Ok(true) {
                    self.evidence.passed(call);
                    corroborated = true;
                    break;
                }
                (self.evidence).sample_failed(result.is_err_and(|other| other.code == error.code));
            }
        }
        let ordinal = self.open.write(index).ordinals().start;
        self.evidence.blame(error, call, ordinal, corroborated)
    }

    /// From the writes behind the one at `index`.
    fn samples(&self, index: usize, call: Call, error: &Error) -> Vec<Records> {
        let later = self.open.writes[index + 1..]
            .iter()
            .chain(&self.later.writes);
        let mut room = SAMPLED_BYTES;
        let first = later.take_while(|write| {
            let fits = room > 0;
            room = room.saturating_sub(write.outline().bytes);
            fits
        });
        // A write that cannot be read is met again when it is sent.
        let others = Vec::from_iter(first.filter_map(|write| write.read().ok()));
        let others = Vec::from_iter(others.iter().map(|records| &**records));
        self.evidence.samples(error, call, &others)
    }

    /// Takes one record as far as `call`. False if the sink rejects it.
    async fn try_sample(&mut self, sample: &Records, call: Call) -> Result<bool, Error> {
        if !self
            .session
            .write(&sample.batch, &sample.tags)
            .await?
            .is_empty()
        {
            return Ok(false);
        }
        if call >= Call::Flush {
            self.session.flush().await?;
        }
        if call == Call::Prepare {
            self.session.prepare().await?;
        }
        Ok(true)
    }

    /// Has records of one write decided, in order, and rebuilds the write from the verdicts.
    /// `blame` is for a record that failed its whole call.
    async fn offer(
        &mut self,
        index: usize,
        failures: Vec<Rejection>,
        mut blame: Option<Blame>,
    ) -> Round {
        let mut failures: VecDeque<_> = failures.into_iter().map(Into::into).collect();
        let (write, step) = (self.open.write(index).clone(), self.session.step());
        let (rejected, mut history) = (write.state == State::Taken, write.history.clone());
        // Otherwise the whole call failed, and that has been counted already.
        if rejected {
            history.attempts = history.attempts.next();
        }
        let mut round = Round::default();
        let (mut writes, mut kept, mut next) = (Vec::new(), write.records().slice(0..0), 0);
        let (store, tags) = (self.session.store().clone(), &write.records().tags);
        let is_plain =
            |record: usize| !store.wrote_for(tags[record].place()..=tags[record].place());
        // Among `writes`, the first that has to be sent again for the store's sake.
        let mut stale = None;
        loop {
            if round.resend_from.is_none() {
                let skipped = self
                    .chain
                    .skip_rejected(
                        &step,
                        (write.records(), &write.history),
                        &mut failures,
                        is_plain,
                    )
                    .await;
                let has_skipped = !skipped.is_empty();
                for (record, dropped) in skipped {
                    kept.extend(write.records(), next..record);
                    self.open.skip(dropped);
                    next = record + 1;
                }
                if has_skipped {
                    continue;
                }
            }
            let Some(Rejection {
                index: record,
                error,
            }) = failures.pop_front().map(Into::into)
            else {
                break;
            };
            let (record, blame) = (
                record as usize,
                blame.take().unwrap_or_else(|| Blame::of_rejection(&error)),
            );
            // It may have been rejected only because an earlier one was, which is now to be sent
            // again. Then it is decided later, at the cost of another abort.
            let resending = rejected && round.resend_from.is_some();
            if resending && self.session.is_transactional() && !error.stands_alone() {
                break;
            }
            kept.extend(write.records(), next..record);
            next = record;
            let case = Case::new(write.records(), record, history.clone());
            let ordinal = case.tag.ordinal;
            match self.chain.decide(&step, error, blame, case).await {
                Ok(Decision::Skip(dropped)) => {
                    self.open.skip(dropped);
                    if !is_plain(record) {
                        self.session.roll_back(tags[record].place());
                        writes.push(write.with(kept.take()));
                        stale.get_or_insert(writes.len());
                        round.resend_from = round.resend_from.or(rejected.then_some(ordinal));
                    }
                }
                Ok(Decision::Again(case, wait)) => {
                    round.resend_from.get_or_insert(ordinal);
                    let covers_the_rest = wait.is_some() && !rejected;
                    round.waits.extend(wait);
                    if covers_the_rest {
                        break;
                    }
                    writes.push(write.with(kept.take()));
                    writes.push(Write::new(case.records(), case.history, write.probe));
                }
                Err(halt) => {
                    round.halt = Some((ordinal, halt));
                    break;
                }
            }
            next += 1;
        }
        kept.extend(write.records(), next..write.records().len());
        writes.push(write.with(kept));
        // Otherwise a record that is sent again would overwrite later ones that the sink has taken.
        if self.session.declaration.mode == WriteMode::Overwrites || store.is_used() {
            let behind = (writes.iter_mut()).skip_while(|write| write.state != State::Unsent);
            behind.for_each(|write| write.state = State::Unsent);
        }
        for write in writes.iter_mut().skip(stale.unwrap_or(usize::MAX)) {
            write.state = State::Unsent;
        }
        self.open.splice(index, writes);
        round
    }

    async fn conclude(&mut self, mut round: Round) -> Result<(), Halt> {
        if let Some((ordinal, halt)) = round.halt {
            self.stop_short(ordinal, halt).await?;
        }
        let Some(ordinal) = round.resend_from else {
            return Ok(());
        };
        if let Some(longest) = round.waits.iter_mut().max_by_key(|wait| wait.delay)
            && let Err(halt) = self.pause(longest).await
        {
            return self.stop_short(ordinal, halt).await;
        }
        self.commit_early(ordinal)
    }

    /// Only right after a rewind, since the sink must hold nothing of what is set aside.
    pub(super) fn commit_early(&mut self, ordinal: u64) -> Result<(), Halt> {
        let may = self.session.is_transactional() && self.may_divide();
        if may && self.open.bytes_before(ordinal) >= EARLY_COMMIT_BYTES {
            self.set_aside(ordinal)?;
        }
        Ok(())
    }
}
