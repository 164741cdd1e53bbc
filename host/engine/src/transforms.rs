//! Runs a parcel through the transforms, keeping its records in order whatever fails.

use std::ops::Range;
use std::sync::Arc;

use penstock_core::{
    Cause, Context, Error, Outcome, Plugin, Purpose, Rejection, Stage, Transform, code,
};
use penstock_store::Journal;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::attempts::Attempts;
use super::blame::{Blame, Evidence};
use super::call::Checked;
use super::chain::{Case, Chain, Decision, Replaced};
use super::pace::{Pace, TIMEOUT_DIVISOR};
use super::parcel::{End, Fate, Parcel, Piece, Tag};
use super::transaction::Call;
use super::{Halt, Step, context, guarded};

/// A transform that makes much from little must not fill the host. Past this much output, the rest
/// of the batch waits for a parcel of its own.
const FULL_PARCEL_BYTES: usize = 64 << 20;

/// What is made from one source record cannot be divided. This keeps its columns under 4 GiB.
const MAX_RECORD_OUTPUT_BYTES: usize = 1 << 30;

/// Clones share the plugins, so one can swap what another runs.
#[derive(Clone)]
pub(super) struct Transforms {
    slots: Arc<[(Mutex<Slot>, Evidence)]>,
    /// In source records, for all the transforms together.
    pace: Arc<parking_lot::Mutex<Pace>>,
    chain: Arc<Chain>,
}

struct Slot {
    plugin: Plugin<dyn Transform>,
    context: Context,
    open: bool,
}

impl Transforms {
    pub fn new(
        plugins: Vec<Plugin<dyn Transform>>,
        journal: &Journal,
        chain: Arc<Chain>,
        purpose: Purpose,
    ) -> Self {
        let slot = |(index, plugin)| {
            let context = context(journal, &format!("transform-{}", index + 1), purpose);
            let evidence = chain.evidence(&context.step);
            let slot = Slot {
                plugin,
                context,
                open: false,
            };
            (Mutex::new(slot), evidence)
        };
        Self {
            slots: plugins.into_iter().enumerate().map(slot).collect(),
            pace: Arc::new(Pace::of_batches().into()),
            chain,
        }
    }

    /// Opens them all, so that bad settings show before any record moves.
    pub async fn open(&self) -> Result<(), Halt> {
        for (slot, _) in self.slots.iter() {
            drop(ready(slot, &self.chain).await?);
        }
        Ok(())
    }

    /// Opens `plugin`, and then lets it take over between two calls.
    pub async fn swap(&self, index: usize, mut plugin: Plugin<dyn Transform>) -> Result<(), Error> {
        let (slot, evidence) = &self.slots[index];
        let context = slot.lock().await.context.clone();
        guarded(plugin.code.open(&context)).await?;
        *slot.lock().await = Slot {
            plugin,
            context,
            open: true,
        };
        evidence.replaced();
        Ok(())
    }

    /// The most source records to apply at once.
    pub fn limit(&self) -> usize {
        match self.slots.is_empty() {
            true => usize::MAX,
            false => self.pace.lock().limit(),
        }
    }

    /// Applies the transforms from the one at index `from`. On a halt, the parcel is cut back to
    /// the source records before the one to blame, and those have been through every transform.
    /// It is also cut back, with no halt, if it grows too large or too slow. Its first record then
    /// stays. A stop may cut it short if it is part of work that began at `since`.
    pub async fn apply(
        &self,
        from: usize,
        parcel: &mut Parcel,
        since: Option<Instant>,
    ) -> Result<(), Halt> {
        let (mut result, started) = (Ok(()), Instant::now());
        for index in from..self.slots.len() {
            let (slot, evidence) = &self.slots[index];
            let output = parcel.piece.emptied();
            let input = std::mem::replace(&mut parcel.piece, output);
            let outcome = Pass {
                slot,
                evidence,
                transforms: self,
                parcel,
                since,
                is_first: index == from,
                overran: false,
                unexplained: None,
            }
            .run(input)
            .await;
            parcel.piece.shrink_to_fit();
            number_parts(&mut parcel.piece.tags);
            if let Err((ordinal, halt)) = outcome {
                self.chain.revoke(&parcel.truncate(ordinal));
                result = halt.map_or(Ok(()), Err);
            }
        }
        let Range { start, end } = parcel.input.ordinals;
        (self.pace.lock()).took((end - start) as usize, started.elapsed());
        result
    }
}

async fn ready<'a>(
    slot: &'a Mutex<Slot>,
    chain: &Chain,
) -> Result<tokio::sync::MutexGuard<'a, Slot>, Halt> {
    let mut attempts = Attempts::default();
    loop {
        let mut guard = slot.lock().await;
        let Slot {
            plugin,
            context,
            open,
        } = &mut *guard;
        let opened = if *open {
            Ok(())
        } else {
            guarded(plugin.code.open(context)).await
        };
        let Err(error) = opened else {
            *open = true;
            return Ok(guard);
        };
        let step = guard.step();
        drop(guard);
        attempts = attempts.next();
        chain
            .decide_plugin(&step, error, attempts)
            .await?
            .0
            .pass()
            .await?;
    }
}

impl Slot {
    fn step(&self) -> Step {
        Step::new(
            Stage::Transform,
            &self.context.step,
            &self.plugin.identity.name,
        )
    }
}

fn number_parts(tags: &mut [Tag]) {
    for parts in tags.chunk_by_mut(|a, b| a.ordinal == b.ordinal) {
        (0..).zip(parts).for_each(|(part, tag)| tag.part = part);
    }
}

/// One parcel's way through one transform. Output is appended to the parcel.
struct Pass<'a> {
    slot: &'a Mutex<Slot>,
    evidence: &'a Evidence,
    transforms: &'a Transforms,
    parcel: &'a mut Parcel,
    since: Option<Instant>,
    /// Cutting the parcel back undoes no earlier transform's work.
    is_first: bool,
    /// A call ran out of time, so the parcel ends as soon as it has something to commit.
    overran: bool,
    /// A `fatal` error that is being bisected, after the ordinal at which its batch began.
    unexplained: Option<(u64, Step, Error)>,
}

/// Records that have yet to be applied. Only a single one can have been replaced.
struct Work {
    piece: Piece,
    attempts: Attempts,
    replaced: Option<Replaced>,
}

/// The source record at which the parcel ends, and the halt, unless it is merely full.
type Halted = (u64, Option<Halt>);

impl Pass<'_> {
    async fn run(&mut self, piece: Piece) -> Result<(), Halted> {
        self.drain(Work {
            piece,
            attempts: Attempts::default(),
            replaced: None,
        })
        .await?;
        // All the parts of its batch have passed, so the error was the transform's own.
        let Some((ordinal, step, error)) = self.unexplained.take() else {
            return Ok(());
        };
        let (chain, halted) = (&self.transforms.chain, |halt| (ordinal, Some(halt)));
        let decided = chain.decide_plugin(&step, error, Attempts::default().next());
        let (mut wait, _) = decided.await.map_err(halted)?;
        wait.pass().await.map_err(halted)
    }

    async fn drain(&mut self, work: Work) -> Result<(), Halted> {
        // The next records are on top.
        let mut stack = vec![work];
        while let Some(work) = stack.pop() {
            if work.piece.is_empty() {
                continue;
            }
            let ordinal = work.piece.tags[0].ordinal;
            let is_fresh = work.attempts.since.is_none();
            if self.overran && is_fresh && ordinal > self.parcel.input.ordinals.start {
                return Err((ordinal, None));
            }
            let (step, result) = self.call(&work.piece).await?;
            match result {
                // A record's repeated retries stay in this loop, so they cannot deepen the recursion.
                Ok(mut applied) if work.piece.len() == 1 && !applied.rejections.is_empty() => {
                    let error = applied.rejections.remove(0).error;
                    let blame = Blame::of_rejection(&error);
                    stack.extend(self.offer(&step, &work, 0, error, blame).await?);
                }
                Ok(applied) => self.take(&step, &work, applied).await?,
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
    ) -> Result<(), Halted> {
        let len = work.piece.len();
        let overran = error.is_timeout() || error.code == code::PLUGIN_OUT_OF_CPU;
        if len > 1 && (overran || !error.clears_the_records()) {
            let size = len.div_ceil(if overran { TIMEOUT_DIVISOR } else { 2 });
            if overran {
                let Range { start, end } = work.piece.ordinals();
                (self.transforms.pace.lock()).timed_out((end - start) as usize);
                self.transforms.chain.monitor.shrinking(step, &error);
                self.overran = self.is_first;
            }
            self.evidence.bisecting(&work.piece);
            if error.cause == Cause::Fatal && !(overran || error.may_be_one_record()) {
                let ordinal = work.piece.tags[0].ordinal;
                (self.unexplained).get_or_insert((ordinal, step.clone(), error));
            }
            let parts = (0..len).step_by(size).rev();
            stack.extend(parts.map(|start| work.slice(start..len.min(start + size))));
            return Ok(());
        }
        if error.may_be_one_record() {
            error.cause = Cause::BadRecord;
        }
        let blame = match error.clears_the_records() {
            true => Blame::Nobody,
            false => self.investigate(&work.piece, &error, stack).await?,
        };
        // If they are several, the retry covers them all.
        let again = self.offer(step, &work, 0, error, blame).await?;
        stack.extend(again.map(|again| match len {
            1 => again,
            _ => Work {
                piece: work.piece,
                ..again
            },
        }));
        Ok(())
    }

    /// Weighs a record that failed alone. If the transform has yet to take one, others are tried.
    async fn investigate(
        &mut self,
        suspect: &Piece,
        error: &Error,
        stack: &[Work],
    ) -> Result<Blame, Halted> {
        self.unexplained = None;
        let ordinal = suspect.tags[0].ordinal;
        let others: Vec<_> = stack.iter().rev().map(|work| &work.piece).collect();
        let mut alike = true;
        for sample in self.evidence.samples(error, Call::Write, &others) {
            // A halt ends the parcel at the suspect, wherever the sample is from.
            let called = self.call(&sample).await;
            let (_, result) = called.map_err(|(_, halt)| (ordinal, halt))?;
            // It will meet the sample again, and must not take that for a repeat.
            self.slot.lock().await.open = false;
            if self.evidence.has_passed(Call::Write) {
                break;
            }
            alike &= result.is_err_and(|other| other.code == error.code);
            self.evidence.samples_failed(alike);
        }
        // A transform's failure seldom comes and goes, and a lone record has no other to compare.
        let vouched = self.evidence.has_passed(Call::Write) || others.is_empty();
        Ok(self.evidence.blame(error, Call::Write, ordinal, vouched))
    }

    async fn call(&mut self, piece: &Piece) -> Result<(Step, Result<Applied, Error>), Halted> {
        let (ordinal, made) = (piece.tags[0].ordinal, self.parcel.piece.byte_size());
        if made > FULL_PARCEL_BYTES && ordinal > self.parcel.input.ordinals.start {
            return Err((ordinal, None));
        }
        let chain = &self.transforms.chain;
        if self.since.is_some_and(|since| chain.leaves_off(since)) {
            return Err((ordinal, Some(Halt::Stopped)));
        }
        let mut slot = ready(self.slot, chain)
            .await
            .map_err(|halt| (ordinal, Some(halt)))?;
        if made > MAX_RECORD_OUTPUT_BYTES {
            let message = "the transforms made more than 1 GiB from one record; split such records in the source";
            let error = Error::fatal(code::PLUGIN_OUT_OF_MEMORY, message);
            return Err((ordinal, Some(Halt::failed(&slot.step(), error))));
        }
        let result = guarded(slot.plugin.code.apply(&piece.records))
            .await
            .and_then(|outcome| Applied::check(outcome, piece));
        slot.open = !result.as_ref().is_err_and(Error::ruins_instance);
        if (result.as_ref()).is_ok_and(|applied| applied.rejections.len() < piece.len()) {
            self.evidence.passed(Call::Write);
        }
        Ok((slot.step(), result))
    }

    /// Emits a call's output, stopping at each rejected record to settle it in its place.
    async fn take(&mut self, step: &Step, work: &Work, mut applied: Applied) -> Result<(), Halted> {
        match &applied.rewritten {
            Some(rewritten) if !applied.rejections.is_empty() => {
                self.parcel.piece.reserve(rewritten)
            }
            None if applied.origins.len() < work.piece.len() => {
                self.parcel.piece.reserve(&work.piece)
            }
            // It is shared, not copied.
            _ => {}
        }
        let mut next = 0;
        for Rejection { index, error } in std::mem::take(&mut applied.rejections) {
            let index = index as usize;
            self.emit(&work.piece, &applied, next..index);
            next = index + 1;
            let blame = Blame::of_rejection(&error);
            if let Some(again) = self.offer(step, work, index, error, blame).await? {
                Box::pin(self.drain(again)).await?;
            }
        }
        self.emit(&work.piece, &applied, next..work.piece.len());
        Ok(())
    }

    /// Appends what was made from the records `range` of `input`, none of which was rejected.
    fn emit(&mut self, input: &Piece, applied: &Applied, range: Range<usize>) {
        let bound = |index: usize| {
            applied
                .origins
                .partition_point(|&origin| (origin as usize) < index)
        };
        let outputs = bound(range.start)..bound(range.end);
        let origins = &applied.origins[outputs.clone()];
        match &applied.rewritten {
            Some(rewritten) => self.parcel.piece.extend(rewritten, outputs),
            None => {
                for run in origins.chunk_by(|a, b| a + 1 == *b) {
                    self.parcel
                        .piece
                        .extend(input, run[0] as usize..run[0] as usize + run.len());
                }
            }
        }
        let mut next = range.start;
        for origin in origins
            .iter()
            .map(|&origin| origin as usize)
            .chain([range.end])
        {
            let filtered = &input.tags[next.min(origin)..origin];
            self.parcel.fates.extend(filtered.iter().map(|tag| Fate {
                ordinal: tag.ordinal,
                end: End::Filtered,
            }));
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
    ) -> Result<Option<Work>, Halted> {
        let tag = work.piece.tags[index];
        let message = work.piece.records.get(index).to_message();
        let case = Case {
            message,
            tag,
            attempts: work.attempts.next(),
            replaced: work.replaced.clone(),
            blame,
        };
        match self.transforms.chain.decide(step, error, case).await {
            Decision::Skip(fate) => {
                self.parcel.fates.push(fate);
                Ok(None)
            }
            Decision::Again(
                Case {
                    message,
                    attempts,
                    replaced,
                    ..
                },
                wait,
            ) => {
                if let Some(mut wait) = wait {
                    wait.pass()
                        .await
                        .map_err(|halt| (tag.ordinal, Some(halt)))?;
                }
                Ok(Some(Work {
                    piece: Piece::single(&message, tag),
                    attempts,
                    replaced,
                }))
            }
            Decision::Halt(halt) => Err((tag.ordinal, Some(halt))),
        }
    }
}

impl Work {
    fn slice(&self, range: Range<usize>) -> Self {
        Self {
            piece: self.piece.slice(range),
            attempts: self.attempts,
            replaced: None,
        }
    }
}

/// A checked outcome, with the tags of its input.
struct Applied {
    /// For each output, the index of the input that it is, or was made from.
    origins: Vec<u32>,
    rewritten: Option<Piece>,
    rejections: Vec<Rejection>,
}

impl Applied {
    fn check(outcome: Outcome, input: &Piece) -> Result<Self, Error> {
        let Checked {
            origins,
            records,
            rejections,
        } = Checked::new(outcome, input.len())?;
        let rewritten = records.map(|records| Piece {
            records: records.made_from(&input.records, &origins),
            tags: origins
                .iter()
                .map(|&origin| input.tags[origin as usize])
                .collect(),
        });
        Ok(Self {
            origins,
            rewritten,
            rejections,
        })
    }
}
