//! A sink with its open transaction, and the ways in which that is rewound, cut and given up.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::{Error, Plugin, Purpose, Sink, StateStore, code};
use penstock_store::Spill;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::session::{Session, SessionError};
use super::transaction::Transaction;
use super::write::State;
use crate::batch::{Input, TrackedBatch};
use crate::call::Swap;
use crate::errors::{Attempts, Chain, Evidence, Halt, Wait, backoff};
use crate::sizing::Sizer;
use crate::source::SourceHandle;

/// With backoff this is about ten seconds, which outlasts a rebalance. Then the handlers are asked.
const MAX_RESENDS: u32 = 7;

/// Why a step towards a commit did not get there.
pub enum Interrupt {
    /// A failure has been dealt with, and what the sink no longer holds is to be sent again.
    Resend,
    Halt(Halt),
}

impl From<Halt> for Interrupt {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

/// Ends a step whose failure has been `handled`.
pub fn resend<T>(handled: Result<(), Halt>) -> Result<T, Interrupt> {
    handled?;
    Err(Interrupt::Resend)
}

pub struct Writer {
    pub session: Session,
    pub chain: Arc<Chain>,
    /// A producer and a replay have none.
    pub source: Option<SourceHandle>,
    pub swaps: Option<mpsc::UnboundedReceiver<Swap<dyn Sink>>>,
    /// A sink that takes over as soon as the old one has committed, or is stuck.
    pub incoming: Option<Swap<dyn Sink>>,
    pub open: Transaction,
    /// Set aside while the records before them are committed early.
    pub later: Transaction,
    /// What to report once the records before the one to blame are committed.
    pub halt: Option<Halt>,
    /// The sink's own failures since it last did all that it was asked.
    pub attempts: Attempts,
    /// How often in a row it has asked for the transaction again.
    pub(super) resends: u32,
    /// The queue's count of them when the transaction was last rid of revoked topics.
    revocations: u64,
    /// How long a record may stay uncommitted, and when that time is up.
    interval: Option<Duration>,
    pub due: Option<Instant>,
    /// When the transaction first had something to write. An abort does not reset it.
    first_write: Option<Instant>,
    /// A transform has stored something for records that are now another copy's.
    has_stale_state: bool,
    pub(super) spill: Option<Spill>,
    pub(super) batches: Sizer,
    pub(super) transactions: Sizer,
    /// Records that the sink has taken since it last committed or was rewound.
    pub(super) sent: usize,
    pub(super) evidence: Evidence,
    /// A `fatal` error that is being bisected, after the ordinal at which its batch ended.
    pub(super) unexplained: Option<(u64, Error)>,
}

impl Writer {
    pub fn new(plugin: Plugin<dyn Sink>, chain: Arc<Chain>, interval: Option<Duration>) -> Self {
        Self {
            session: Session::new(plugin, chain.journal.clone(), "sink", chain.purpose),
            evidence: chain.evidence("sink"),
            chain,
            source: None,
            swaps: None,
            incoming: None,
            open: Transaction::default(),
            later: Transaction::default(),
            halt: None,
            attempts: Attempts::default(),
            resends: 0,
            revocations: 0,
            interval,
            due: None,
            first_write: None,
            has_stale_state: false,
            spill: None,
            batches: Sizer::of_batches(),
            transactions: Sizer::of_transactions(interval.unwrap_or_default()),
            sent: 0,
            unexplained: None,
        }
    }

    /// The batch is written on the way to the next goal.
    pub fn add(&mut self, batch: TrackedBatch) {
        if (self.source.as_ref()).is_some_and(|source| batch.input.is_revoked(&source.queue)) {
            self.has_stale_state |= is_stored(&self.chain, &batch.input);
            self.chain.take_back(&batch.dropped);
            self.chain.stats.revoked(batch.input.count());
        } else {
            self.chain.stats.took_in("sink", batch.records.len());
            self.open.push(batch);
        }
    }

    /// A producer's transaction is all or nothing. Otherwise any unbroken run may be committed.
    pub fn may_divide(&self) -> bool {
        self.chain.purpose != Purpose::Program
    }

    /// Whether there is a source that goes on from its saved positions.
    pub fn resumes(&self) -> bool {
        (self.source.as_ref()).is_some_and(|source| source.abilities().resume)
    }

    /// Whether records that a stop leaves behind will come again.
    pub fn may_leave_records(&self) -> bool {
        self.resumes() || self.chain.is_replay()
    }

    /// Whether the transaction holds skips that later records may yet show to be the plugin's fault.
    pub fn awaits_proof(&self) -> bool {
        self.chain.has_suspects(self.open.ordinals().end)
    }

    pub fn update_deadline(&mut self) {
        let deadline = || Some(Instant::now() + self.interval?);
        self.due = (self.due.or_else(deadline)).filter(|_| !self.open.is_empty());
        let first_write = self.first_write.or_else(|| Some(Instant::now()));
        self.first_write = first_write.filter(|_| !self.open.writes.is_empty());
    }

    /// If the sink has declared long commits and has records to write: when it wants them committed.
    pub fn long_commit(&self) -> Option<Instant> {
        (self.first_write?).checked_add(self.session.declaration.long_commits?)
    }

    pub fn forget_failures(&mut self) {
        (self.attempts, self.resends) = Default::default();
    }

    /// Gives the transaction, whose commit took so much `time`.
    pub fn committed(&mut self, time: Duration) -> Transaction {
        // A large file takes its time. Only a timeout makes such transactions smaller.
        let time = self.long_commit().map_or(time, |_| Duration::ZERO);
        self.transactions.took(std::mem::take(&mut self.sent), time);
        self.forget_failures();
        (self.due, self.first_write, self.spill) = (None, None, None);
        std::mem::take(&mut self.open)
    }

    /// Opens the sink if it is closed, for as long as the handlers have that retried.
    pub async fn ready(&mut self) -> Result<(), Halt> {
        loop {
            match self.session.open().await {
                Ok(()) => return Ok(()),
                Err(SessionError::Sink(error)) => self.sink_failed(error).await?,
                Err(SessionError::State(error)) => return Err(Halt::state(error)),
            }
        }
    }

    /// An error that concerns no record.
    pub async fn sink_failed(&mut self, error: Error) -> Result<(), Halt> {
        if self.may_resend(&error).await {
            return Ok(());
        }
        self.attempts = self.attempts.next();
        let (step, attempts) = (self.session.step(), self.attempts);
        let mut wait = self.chain.decide_plugin(&step, error, attempts).await?;
        if wait.reopen {
            self.rewind().await;
            self.session.close_for_retry().await.map_err(Halt::state)?;
        }
        self.pause(&mut wait).await
    }

    /// Waits, if the error says that sending again is all that it takes. No handler hears of that.
    pub async fn may_resend(&mut self, error: &Error) -> bool {
        if !error.asks_for_resend() || self.resends >= MAX_RESENDS {
            return false;
        }
        self.resends += 1;
        let pipeline = self.chain.stats.pipeline();
        tracing::debug!(pipeline, "sending the transaction again: {error}");
        tokio::time::sleep(backoff(self.resends)).await;
        true
    }

    /// Waits, unless a new sink arrives, which then takes over from the stuck one.
    pub async fn pause(&mut self, wait: &mut Wait) -> Result<(), Halt> {
        tokio::select! {
            biased;
            passed = wait.pass(), if self.incoming.is_none() => passed,
            () = self.wait_for_swap() => self.swap().await,
        }
    }

    /// Ready once a sink is incoming. Nothing is lost if the future is dropped.
    pub async fn wait_for_swap(&mut self) {
        if let (None, Some(swaps)) = (&self.incoming, &mut self.swaps) {
            self.incoming = swaps.recv().await;
        }
        if self.incoming.is_none() {
            std::future::pending().await
        }
    }

    pub async fn swap(&mut self) -> Result<(), Halt> {
        let Some(Swap { plugin, reply }) = self.incoming.take() else {
            return Ok(());
        };
        self.close().await?;
        let old = self.session.replace(plugin);
        let result = match self.session.open().await {
            Ok(()) => {
                self.evidence.replaced();
                self.batches = Sizer::of_batches();
                self.transactions = Sizer::of_transactions(self.interval.unwrap_or_default());
                Ok(())
            }
            Err(SessionError::State(error)) => return Err(Halt::state(error)),
            Err(SessionError::Sink(error)) => {
                self.session.replace(old);
                Err(error)
            }
        };
        let _ = reply.send(result);
        Ok(())
    }

    pub async fn close(&mut self) -> Result<(), Halt> {
        self.rewind().await;
        self.session.close().await.map_err(Halt::state)
    }

    /// Gives up all that is not committed.
    pub async fn abort(&mut self) {
        (self.sent, self.unexplained) = (0, None);
        self.evidence.aborted();
        for transaction in [&mut self.open, &mut self.later].map(std::mem::take) {
            self.chain.take_back(&transaction.dropped);
        }
        self.session.abort().await;
        self.session.roll_back((0, 0));
    }

    /// Whatever the sink may have lost, or is now told to drop, will be sent again.
    pub async fn rewind(&mut self) {
        self.session.abort().await;
        self.open.change_state(State::Taken, State::Unsent);
        if self.session.is_transactional() {
            self.open.change_state(State::Flushed, State::Unsent);
        }
        self.sent = 0;
    }

    /// Has the records before `ordinal` committed first. The sink must hold none of the others.
    pub fn set_aside(&mut self, ordinal: u64) -> Result<(), Halt> {
        let mut later = self.open.split_off(ordinal).map_err(Halt::state)?;
        later.append(std::mem::take(&mut self.later));
        self.later = later;
        Ok(())
    }

    /// Gives up the source record `ordinal`, its transaction and all after it. The rest is then committed.
    pub async fn stop_short(&mut self, ordinal: u64, halt: Halt) -> Result<(), Halt> {
        if !self.may_divide() {
            return Err(halt);
        }
        self.open.split_off(ordinal).map_err(Halt::state)?;
        (self.later, self.unexplained) = Default::default();
        self.note(halt);
        self.flush_leftovers().await;
        Ok(())
    }

    /// A newer failure is at an earlier record, so it is the one to report. A stop hides none.
    pub fn note(&mut self, halt: Halt) {
        if matches!(halt, Halt::Failed(_)) || self.halt.is_none() {
            self.halt = Some(halt);
        }
    }

    /// Whether the source has given up any topic since `drop_revoked` last looked.
    pub fn has_revocations(&self) -> bool {
        (self.source.as_ref()).is_some_and(|source| source.queue.revocations() != self.revocations)
    }

    /// Takes out of the transaction what is now another copy's to read.
    pub async fn drop_revoked(&mut self) -> Result<(), Halt> {
        self.check_state()?;
        let Some(source) = self.source.as_ref().filter(|_| self.has_revocations()) else {
            return Ok(());
        };
        self.revocations = source.queue.revocations();
        let mut any = false;
        for transaction in [&mut self.open, &mut self.later] {
            let removed = transaction.remove(|input| input.is_revoked(&source.queue));
            let (inputs, dropped) = removed.map_err(Halt::state)?;
            self.chain.take_back(&dropped);
            (self.chain.stats).revoked(inputs.iter().map(Input::count).sum());
            any |= !inputs.is_empty();
            self.has_stale_state |= inputs.iter().any(|it| is_stored(&self.chain, it));
        }
        self.check_state()?;
        if any {
            self.flush_leftovers().await;
            self.rewind().await;
        }
        Ok(())
    }

    /// What became of later records may rest on that state, so none of them can be committed.
    fn check_state(&mut self) -> Result<(), Halt> {
        let why = "another copy took over records for which a transform had already stored state, so \
           all since the last commit has to be read again";
        match std::mem::take(&mut self.has_stale_state) {
            true => Err(Halt::state(Error::transient(code::UNAVAILABLE, why))),
            false => Ok(()),
        }
    }

    /// What the state stores hold in memory until it is committed.
    pub fn unsaved_state(&self) -> usize {
        let stores = self
            .chain
            .stores()
            .map(|it| &it.1)
            .chain([self.session.store()]);
        stores.map(StateStore::unsaved_bytes).sum()
    }

    /// A sink without transactions may still hold records that have just been given up. They are
    /// flushed out of the way, so that their failure is not laid on the records that are left.
    async fn flush_leftovers(&mut self) {
        if self.session.is_transactional() || !self.session.is_open() {
            return;
        }
        match self.session.flush().await {
            Ok(()) => self.open.change_state(State::Taken, State::Flushed),
            Err(_) => self.rewind().await,
        }
    }
}

fn is_stored(chain: &Chain, input: &Input) -> bool {
    (input.places())
        .is_some_and(|places| chain.stores().any(|(_, it)| it.wrote_for(places.clone())))
}
