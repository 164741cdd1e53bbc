//! Gets a transaction into the sink and commits it, whatever fails on the way.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::{Error, Plugin, Purpose, Sink};
use penstock_store::Journal;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Halt;
use super::attempts::Attempts;
use super::blame::Evidence;
use super::call::Swap;
use super::chain::{Chain, Wait};
use super::courier::Courier;
use super::driver::Driver;
use super::outlet::{Outlet, Trouble};
use super::pace::Pace;
use super::parcel::Parcel;
use super::supersede::Watch;
use super::transaction::{Call, State, Transaction};

/// Whose records these are, which decides what may be committed apart, and who is told.
pub(super) enum Owner {
    /// Any unbroken run of records may be committed, and is then acknowledged.
    Pipeline(Driver),
    /// The same, with no source. Counts the letters that were delivered, and that failed again.
    Replay { delivered: u64, failed: u64 },
    /// All or nothing. Holds the transaction that was last committed.
    Producer(Option<Transaction>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Written,
    Flushed,
    Committed,
}

pub(super) struct Writer {
    pub outlet: Outlet,
    pub journal: Journal,
    pub owner: Owner,
    pub swaps: Option<mpsc::UnboundedReceiver<Swap<dyn Sink>>>,
    /// A sink that takes over as soon as the old one has committed, or is stuck.
    pub incoming: Option<Swap<dyn Sink>>,
    pub courier: Option<Courier>,
    pub chain: Arc<Chain>,
    pub open: Transaction,
    /// Set aside while the records before them are committed early.
    pub later: Transaction,
    /// What to report once the records before the one to blame are committed.
    halt: Option<Halt>,
    /// The sink's own failures since it last did all that it was asked.
    pub attempts: Attempts,
    /// How often in a row it has asked for the transaction again.
    pub resends: Attempts,
    /// The queue's count of them when the transaction was last rid of revoked topics.
    pub revocations: u64,
    /// How long a record may stay uncommitted, and when that time is up.
    interval: Option<Duration>,
    pub due: Option<Instant>,
    pub batches: Pace,
    pub transactions: Pace,
    /// Records that the sink has taken since it last committed or was rewound.
    pub sent: usize,
    pub evidence: Evidence,
    /// A `fatal` error that is being bisected, after the ordinal at which its batch ended.
    pub unexplained: Option<(u64, Error)>,
    pub watch: Watch,
}

impl Writer {
    pub fn new(
        plugin: Plugin<dyn Sink>,
        journal: Journal,
        chain: Arc<Chain>,
        owner: Owner,
    ) -> Self {
        Self {
            watch: Watch::new(journal.clone()),
            outlet: Outlet::new(plugin, journal.clone(), "sink", owner.purpose()),
            journal,
            evidence: chain.evidence("sink"),
            owner,
            swaps: None,
            incoming: None,
            courier: None,
            chain,
            open: Transaction::default(),
            later: Transaction::default(),
            halt: None,
            attempts: Attempts::default(),
            resends: Attempts::default(),
            revocations: 0,
            interval: None,
            due: None,
            batches: Pace::of_batches(),
            transactions: Pace::of_transactions(Duration::ZERO),
            sent: 0,
            unexplained: None,
        }
    }

    pub fn commit_every(&mut self, interval: Duration) {
        (self.interval, self.transactions) = (Some(interval), Pace::of_transactions(interval));
    }

    pub fn transaction(&self) -> &Transaction {
        &self.open
    }

    /// The parcel is written on the way to the next goal.
    pub fn add(&mut self, parcel: Parcel) {
        match &self.owner {
            Owner::Pipeline(driver) if parcel.input.is_revoked(&driver.queue) => {
                self.chain.revoke(&parcel.fates);
                let ordinals = parcel.input.ordinals;
                self.chain.monitor.dropped(ordinals.end - ordinals.start);
            }
            _ => self.open.push(parcel),
        }
    }

    /// After an `Err` the transaction is empty: what could not be committed was aborted.
    pub async fn reach(&mut self, goal: Goal) -> Result<(), Halt> {
        let (mut reached, since) = (Ok(false), Instant::now());
        while let Ok(false) = reached {
            self.wind_clock();
            reached = self.advance(goal, since).await;
            tokio::task::coop::consume_budget().await;
        }
        self.wind_clock();
        (self.attempts, self.resends) = Default::default();
        if let Err(halt) = reached {
            self.note(halt);
        }
        match self.halt.take() {
            Some(halt) => {
                self.abort().await;
                Err(halt)
            }
            None => Ok(()),
        }
    }

    fn wind_clock(&mut self) {
        let deadline = || Some(Instant::now() + self.interval?);
        self.due = (self.due.or_else(deadline)).filter(|_| !self.open.is_empty());
    }

    pub async fn abort(&mut self) {
        (self.sent, self.unexplained) = (0, None);
        self.evidence.aborted();
        for dropped in [&mut self.open, &mut self.later].map(std::mem::take) {
            self.chain.revoke(&dropped.fates);
        }
        self.outlet.abort().await;
    }

    /// Takes one step, and says whether the goal is reached.
    async fn advance(&mut self, goal: Goal, since: Instant) -> Result<bool, Halt> {
        self.drop_revoked().await;
        let committing = goal == Goal::Committed || self.halt.is_some() || !self.later.is_empty();
        if committing && self.open.is_empty() {
            self.open = std::mem::take(&mut self.later);
            return Ok(self.open.is_empty());
        }
        self.ready().await?;
        let next = self.open.next_unsent();
        if let Some(error) = self.take_unexplained(next) {
            self.sink_failed(error).await?;
            Ok(false)
        } else if let Some(index) = next {
            if !self.break_off(index, since).await? {
                self.send(index).await?;
            }
            Ok(false)
        } else if committing {
            self.commit().await?;
            Ok(false)
        } else {
            Ok(goal == Goal::Written || self.flush().await?)
        }
    }

    pub async fn ready(&mut self) -> Result<(), Halt> {
        while !self.outlet.is_open() {
            match self.outlet.open().await {
                Ok(()) => {}
                Err(Trouble::Sink(error)) => self.sink_failed(error).await?,
                Err(Trouble::State(error)) => return Err(Halt::state(error)),
            }
        }
        Ok(())
    }

    /// Sets aside the write at `index` and all after it, if it is time to commit or stop.
    async fn break_off(&mut self, index: usize, since: Instant) -> Result<bool, Halt> {
        let stops = self.chain.leaves_off(since) && self.may_leave_records();
        let is_due = self.due.is_some_and(|due| due <= Instant::now())
            && self.unexplained.is_none()
            && !self.awaits_proof();
        if !(stops || is_due || self.room() == 0) || !self.may_divide() {
            return Ok(false);
        }
        match self.open.boundary(index) {
            Some(ordinal) if stops => self.stop_short(ordinal, Halt::Stopped).await?,
            Some(ordinal) if ordinal > self.open.ordinals().start => self.set_aside(ordinal),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// How many more records the transaction may take.
    fn room(&self) -> usize {
        self.transactions.limit().saturating_sub(self.sent)
    }

    pub fn may_divide(&self) -> bool {
        !matches!(self.owner, Owner::Producer(_))
    }

    /// Whether records that a stop leaves behind will come again.
    fn may_leave_records(&self) -> bool {
        match &self.owner {
            Owner::Pipeline(driver) => driver.facts().abilities.resume,
            Owner::Replay { .. } => true,
            Owner::Producer(_) => false,
        }
    }

    /// Whether the transaction holds skips that later records may yet show to be the plugin's fault.
    pub fn awaits_proof(&self) -> bool {
        self.chain.has_suspects(self.open.ordinals().end)
    }

    async fn send(&mut self, index: usize) -> Result<(), Halt> {
        // With no room, it is finishing a source record.
        let room = Some(self.room()).filter(|&room| room > 0);
        let most = self.batches.limit().min(room.unwrap_or(usize::MAX));
        self.open.trim(index, most);
        let (write, started) = (self.open.write(index), Instant::now());
        let (probe, len) = (write.probe, write.piece.len());
        let rejections = match self.outlet.write(&write.piece.records).await {
            Ok(rejections) => rejections,
            Err(error) => return self.call_failed(vec![index], Call::Write, error).await,
        };
        write.state = State::Taken;
        self.batches.took(len, started.elapsed());
        self.sent += len - rejections.len();
        if rejections.len() < len {
            self.evidence.passed(Call::Write);
        }
        if !rejections.is_empty() && !self.rejected(index, rejections).await? {
            return Ok(());
        }
        if probe.is_some()
            && self.flush().await?
            && probe == Some(Call::Prepare)
            && self.prepare().await?.is_some()
        {
            // That was only a trial, and a prepared transaction takes no more writes.
            self.open.mark_prepared();
            let next = self
                .open
                .next_unsent()
                .map(|next| self.open.write(next).first_ordinal());
            self.rewind().await;
            self.commit_early(next.unwrap_or(0));
        }
        Ok(())
    }

    /// False if it failed, and the records are to be sent again.
    async fn flush(&mut self) -> Result<bool, Halt> {
        let suspects = self.open.find(|write| write.state == State::Taken);
        let Err(error) = self.outlet.flush().await else {
            if !suspects.is_empty() {
                self.evidence.passed(Call::Flush);
            }
            self.open.change_states(&[State::Taken], State::Flushed);
            return Ok(true);
        };
        self.call_failed(suspects, Call::Flush, error).await?;
        Ok(false)
    }

    /// `None` if it failed, and otherwise the token of a sink that has them.
    async fn prepare(&mut self) -> Result<Option<Option<Vec<u8>>>, Halt> {
        match self.outlet.prepare().await {
            Ok(token) => {
                if self.sent > 0 {
                    self.evidence.passed(Call::Prepare);
                }
                Ok(Some(token))
            }
            Err(error) => {
                let suspects = self
                    .open
                    .find(|write| write.state != State::Unsent && !write.prepared);
                self.call_failed(suspects, Call::Prepare, error).await?;
                Ok(None)
            }
        }
    }

    async fn commit(&mut self) -> Result<(), Halt> {
        let started = Instant::now();
        if !self.flush().await? {
            return Ok(());
        }
        let resumes =
            matches!(&self.owner, Owner::Pipeline(driver) if driver.facts().abilities.resume);
        let (mut checkpoint, mut letters) = self.open.checkpoint(resumes);
        if let Some((ordinal, halt)) = self.beyond_letter_limit().await? {
            self.rewind().await;
            return self.stop_short(ordinal, halt).await;
        }
        let Some(mut watched) = self.supersede(&mut checkpoint, &mut letters).await? else {
            return Ok(());
        };
        if !(self.post(true).await? && self.enclose(&checkpoint).await?) {
            return Ok(());
        }
        let Some(token) = self.prepare().await? else {
            return Ok(());
        };
        let stopping = self.chain.stop.is_cancelled() && self.may_leave_records();
        let end = self.open.ordinals().end;
        if let Err((ordinal, halt)) = self.chain.release_suspects(end, stopping).await {
            self.rewind().await;
            return self.stop_short(ordinal, halt).await;
        }
        // As late as can be, since letters that go apart from the transaction cannot be taken back.
        if !self.post(false).await? {
            return Ok(());
        }
        self.keep_local(&mut letters);
        let numbered = self.watch.number(&letters, &mut watched).await;
        numbered.map_err(Halt::state)?;
        checkpoint.token = token;
        let revised = letters
            .iter()
            .filter(|letter| letter.revises.is_some())
            .count() as u64;
        match self.outlet.commit(checkpoint, letters).await {
            Ok(()) => {}
            Err(Trouble::State(error)) => return Err(Halt::state(error)),
            Err(Trouble::Sink(error)) => {
                self.outlet.warn("commit", &error);
                self.outlet.took_effect = None;
                self.ready().await?;
                if self.outlet.took_effect != Some(true) {
                    self.open
                        .change_states(&[State::Taken, State::Flushed], State::Unsent);
                    let sent = std::mem::take(&mut self.sent);
                    if self.shrink(&error, 0, sent) {
                        return Ok(());
                    }
                    return self.sink_failed(error).await;
                }
            }
        }
        let committed = std::mem::take(&mut self.open);
        self.watch.committed(watched);
        (self.transactions).took(std::mem::take(&mut self.sent), started.elapsed());
        (self.due, self.attempts, self.resends) = Default::default();
        if let Some(courier) = &mut self.courier {
            courier.post.committed();
        }
        self.chain.monitor.committed(
            committed.counts(),
            committed.payload_size(),
            started.elapsed(),
        );
        match &mut self.owner {
            Owner::Pipeline(driver) => driver.committed(committed.inputs),
            Owner::Replay { delivered, failed } => {
                *delivered += committed.inputs.len() as u64 - revised;
                *failed += revised;
            }
            Owner::Producer(last) => *last = Some(committed),
        }
        Ok(())
    }

    /// An error that concerns no record.
    pub async fn sink_failed(&mut self, error: Error) -> Result<(), Halt> {
        if self.may_resend(&error).await {
            return Ok(());
        }
        self.attempts = self.attempts.next();
        let (mut wait, reopen) = self
            .chain
            .decide_plugin(&self.outlet.step(), error, self.attempts)
            .await?;
        if reopen {
            self.rewind().await;
            self.outlet.close_for_retry().await.map_err(Halt::state)?;
        }
        self.pause(&mut wait).await
    }

    /// Waits, unless a new sink arrives, which then takes over from the stuck one.
    pub async fn pause(&mut self, wait: &mut Wait) -> Result<(), Halt> {
        if self.incoming.is_none() {
            tokio::select! {
                biased;
                passed = wait.pass() => return passed,
                swap = next_swap(&mut self.swaps) => self.incoming = Some(swap),
            }
        }
        self.swap().await
    }

    pub async fn swap(&mut self) -> Result<(), Halt> {
        let Some(Swap { plugin, reply }) = self.incoming.take() else {
            return Ok(());
        };
        self.close().await?;
        let old = self.outlet.replace(plugin);
        let result = match self.outlet.open().await {
            Ok(()) => {
                self.evidence.replaced();
                self.batches = Pace::of_batches();
                self.transactions = Pace::of_transactions(self.interval.unwrap_or_default());
                Ok(())
            }
            Err(Trouble::State(error)) => return Err(Halt::state(error)),
            Err(Trouble::Sink(error)) => {
                self.outlet.replace(old);
                Err(error)
            }
        };
        let _ = reply.send(result);
        Ok(())
    }

    pub async fn close(&mut self) -> Result<(), Halt> {
        self.rewind().await;
        self.outlet.close().await.map_err(Halt::state)
    }

    /// Whatever the sink may have lost, or is now told to drop, will be sent again.
    pub async fn rewind(&mut self) {
        self.outlet.abort().await;
        let lost: &[State] = if self.outlet.is_transactional() {
            &[State::Taken, State::Flushed]
        } else {
            &[State::Taken]
        };
        self.open.change_states(lost, State::Unsent);
        self.sent = 0;
    }

    /// Has the records before `ordinal` committed first. The sink must hold none of the others.
    pub fn set_aside(&mut self, ordinal: u64) {
        let mut later = self.open.split_off(ordinal);
        later.append(std::mem::take(&mut self.later));
        self.later = later;
    }

    /// Gives up the source record `ordinal` and all after it. Those before it are then committed.
    pub async fn stop_short(&mut self, ordinal: u64, halt: Halt) -> Result<(), Halt> {
        if !self.may_divide() {
            return Err(halt);
        }
        self.open.split_off(ordinal);
        (self.later, self.unexplained) = Default::default();
        self.note(halt);
        self.shed().await;
        Ok(())
    }

    /// A sink without transactions may still hold records that have just been given up. They are
    /// flushed out of the way, so that their failure is not laid on the records that are left.
    pub async fn shed(&mut self) {
        if self.outlet.is_transactional() || !self.outlet.is_open() {
            return;
        }
        match self.outlet.flush().await {
            Ok(()) => self.open.change_states(&[State::Taken], State::Flushed),
            Err(_) => self.rewind().await,
        }
    }

    /// A newer failure is at an earlier record, so it is the one to report. A stop hides none.
    fn note(&mut self, halt: Halt) {
        if matches!(halt, Halt::Failed(_)) || self.halt.is_none() {
            self.halt = Some(halt);
        }
    }
}

pub(super) async fn next_swap(
    swaps: &mut Option<mpsc::UnboundedReceiver<Swap<dyn Sink>>>,
) -> Swap<dyn Sink> {
    if let Some(swaps) = swaps
        && let Some(swap) = swaps.recv().await
    {
        return swap;
    }
    std::future::pending().await
}

impl Owner {
    fn purpose(&self) -> Purpose {
        match self {
            Self::Pipeline(_) => Purpose::Pipeline,
            Self::Producer(_) => Purpose::Program,
            Self::Replay { .. } => Purpose::Replay,
        }
    }
}
