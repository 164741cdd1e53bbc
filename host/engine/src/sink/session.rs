//! A sink's life: open, recover, abort and two-phase commit, each kept in step with the journal.

use std::sync::Arc;

use penstock_core::schema;
use penstock_core::store::Place;
use penstock_core::text::hide_secrets;
use penstock_core::{
    Batch, Context, Declaration, Error, Link, MessageId, Plugin, Purpose, Rejection, Sink, Stage,
    StateStore, code,
};
use penstock_store::{Checkpoint, Journal, Lock, NewLetter, Recovery};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::lock::lock_destination;
use crate::batch::Tag;
use crate::call::{Step, caught, context, guarded, in_order};

pub struct Session {
    plugin: Plugin<dyn Sink>,
    context: Context,
    journal: Journal,
    open: bool,
    /// As of the last time that the sink opened.
    pub declaration: Declaration,
    /// Held while the sink is open. The system frees them if the process dies.
    locks: Vec<Lock>,
    /// Since when the sink may hold writes that are neither committed nor aborted.
    dirty: Option<Instant>,
    /// Since when it may hold writes of the transaction after that.
    next: Option<Instant>,
    /// The sink was closed for a retry. Its destination may come back without the last commit, as
    /// after a failover.
    retrying: bool,
    /// What became of the first pending checkpoint to be resolved since this was last cleared.
    pub took_effect: Option<bool>,
    /// That of the last record that the sink still holds, to which its other writes to the store belong.
    last: Place,
    /// The sink has committed, and the journal is still taking that down.
    resolving: Option<AbortOnDropHandle<Result<(), Error>>>,
}

pub enum SessionError {
    /// The sink failed, and the handlers have a say.
    Sink(Error),
    State(Error),
}

/// Has the sink tell what became of a commit that a crash left pending, if there is one.
pub async fn resolve_pending(sink: Plugin<dyn Sink>, journal: &Journal) -> Result<(), Error> {
    if journal.recovery().await?.pending.is_none() {
        return Ok(());
    }
    let mut session = Session::new(sink, journal.clone(), "sink", Purpose::Pipeline);
    match session.open().await {
        Ok(()) => session.close().await,
        Err(SessionError::Sink(error) | SessionError::State(error)) => Err(error),
    }
}

impl Session {
    pub fn new(plugin: Plugin<dyn Sink>, journal: Journal, step: &str, purpose: Purpose) -> Self {
        let mut context = context(&journal, step, purpose);
        context.store = journal.state_store(&store_name(&plugin));
        Self {
            plugin,
            context,
            journal,
            open: false,
            declaration: Declaration::default(),
            locks: Vec::new(),
            dirty: None,
            next: None,
            retrying: false,
            took_effect: None,
            last: (0, 0),
            resolving: None,
        }
    }

    pub fn step(&self) -> Step {
        Step::new(Stage::Write, &self.context.step, &self.plugin.identity.name)
    }

    pub fn store(&self) -> &StateStore {
        &self.context.store
    }

    /// Takes back what the sink has stored for the records from this place on.
    pub fn roll_back(&mut self, from: Place) {
        self.store().roll_back(from);
        let before = match from {
            (ordinal, part @ 1..) => Some((ordinal, part - 1)),
            (ordinal, 0) => ordinal.checked_sub(1).map(|it| (it, u32::MAX)),
        };
        self.last = self.last.min(before.unwrap_or_default());
    }

    pub fn link(&self) -> Option<&dyn Link> {
        self.plugin.link.as_deref()
    }

    /// When the open transaction has to be committed, if the sink's transactions expire.
    pub fn commit_by(&self) -> Option<Instant> {
        self.dirty?.checked_add(self.declaration.commit_within?)
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn is_transactional(&self) -> bool {
        self.plugin.code.is_transactional()
    }

    /// Each record's key at the destination. The sink has to be open.
    pub async fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let records = &*schema::shown(records, self.declaration.schemas);
        let result = guarded(self.plugin.code.keys(records)).await;
        let result = result.and_then(|keys| match (keys.len(), records.len()) {
            (given, asked) if given == asked => Ok(keys),
            (given, asked) => Err(Error::misbehaved(format!(
                "it gave {given} keys for {asked} records"
            ))),
        });
        self.check(result).await
    }

    pub fn is_due(&self) -> bool {
        self.plugin.code.is_due()
    }

    pub fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        self.plugin.code.locate(id)
    }

    /// Opens the sink if it is closed. The journal then has nothing pending, and the sink holds
    /// nothing uncommitted.
    pub async fn open(&mut self) -> Result<(), SessionError> {
        if self.open {
            return Ok(());
        }
        self.settle().await.map_err(SessionError::State)?;
        let saved = self.journal.recovery().await.map_err(SessionError::State)?;
        if let Some(doubt) = &saved.doubt {
            return Err(SessionError::Sink(in_doubt(doubt)));
        }
        let opened = guarded(self.plugin.code.open(&self.context)).await;
        self.check(opened).await.map_err(SessionError::Sink)?;
        (self.open, self.dirty) = (true, None);
        self.declaration = self.plugin.code.declare();
        let result = self.recover(saved).await;
        if result.is_err() {
            self.abandon().await;
        }
        result
    }

    async fn recover(&mut self, mut saved: Recovery) -> Result<(), SessionError> {
        let locks = (self.declaration.exclusive.iter())
            .map(|uri| lock_destination(uri, self.journal.store().folder()));
        self.locks = Result::from_iter(locks).map_err(SessionError::Sink)?;
        if let Some(token) = saved.pending.take() {
            // If a sink without transactions has taken the place of one, sending again loses nothing.
            let took_effect = self.is_transactional() && {
                let answer = guarded(self.plugin.code.recover(&token)).await;
                self.check(answer).await.map_err(SessionError::Sink)?
            };
            let resolved = self.journal.resolve(took_effect).await;
            resolved.map_err(SessionError::State)?;
            self.took_effect.get_or_insert(took_effect);
            // If it did not, whatever lost that commit may have lost the one before it too.
            if took_effect {
                saved = Recovery::default();
            }
            // It was opened on a store that lacked that commit.
            if took_effect && self.store().is_used() {
                self.abandon().await;
                return Box::pin(self.open()).await;
            }
        }
        if !self.is_transactional() {
            return Ok(());
        }
        let answer = self.verify_last_commit(saved).await;
        self.check(answer).await.map_err(SessionError::Sink)?;
        self.retrying = false;
        // Without a token, nothing could undo the first writes after a crash.
        self.flush().await.map_err(SessionError::Sink)?;
        let token = self.prepare().await.map_err(SessionError::Sink)?;
        self.commit(token, Checkpoint::default(), Vec::new()).await
    }

    /// Has the sink answer for the last commit that it confirmed.
    async fn verify_last_commit(&mut self, saved: Recovery) -> Result<(), Error> {
        let sink = &mut self.plugin.code;
        let token = match (saved.token, saved.last_token) {
            (Some(token), _) => token,
            (None, Some(token)) if self.retrying => token,
            (None, Some(token)) => return guarded(sink.verify(&token)).await,
            (None, None) => return Ok(()),
        };
        if guarded(sink.recover_confirmed(&token)).await? {
            return Ok(());
        }
        Err(Error::fatal(
            code::HISTORY_LOST,
            "the sink's last confirmed commit is not the last one at its destination, as after \
             a failover there or a restore of the state folder",
        ))
    }

    /// `tags` are those of the records, unless the sink's store need not tell them apart.
    pub async fn write(&mut self, records: &Batch, tags: &[Tag]) -> Result<Vec<Rejection>, Error> {
        self.dirty.get_or_insert_with(Instant::now);
        let records = &*schema::shown(records, self.declaration.schemas);
        // Whatever is stored from here on is from an earlier attempt.
        if let Some(first) = tags.first() {
            self.roll_back(first.place());
        }
        let result = guarded(self.plugin.code.write(records)).await;
        let result =
            result.and_then(|rejections| in_order(rejections, |it| it.index, records.len()));
        let last = tags.last().map_or(self.last, |it| it.place());
        let place = |origin: Option<u32>| {
            Ok(origin
                .and_then(|it| tags.get(it as usize))
                .map_or(last, |it| it.place()))
        };
        let result = self.store().end_call(result, place);
        if result.is_ok() {
            self.last = last;
        }
        self.check(result).await
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        let result = guarded(self.plugin.code.flush()).await;
        if result.is_err() {
            self.dirty.get_or_insert_with(Instant::now);
        }
        self.check(result).await
    }

    /// Puts the source's positions into the sink's transaction, if the two share one.
    pub async fn enclose(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let Some(link) = &self.plugin.link else {
            return Ok(());
        };
        self.dirty.get_or_insert_with(Instant::now);
        let result = guarded(link.enclose(&checkpoint.positions)).await;
        self.check(result).await
    }

    /// Gives the link, if that takes the records of the next transaction while this one commits.
    pub async fn begin_next(&mut self) -> Option<Arc<dyn Link>> {
        let link = self.plugin.link.clone()?;
        self.next = link.begin_next().await.then(Instant::now);
        self.next.and(Some(link))
    }

    /// After that commit: says whether the sink still holds the records, if it `took_any`.
    pub fn enter_next(&mut self, took_any: bool) -> bool {
        let since = self.next.take().filter(|_| took_any);
        self.dirty = self.dirty.or(since);
        since.is_some()
    }

    /// Gives no token if the sink has no transactions.
    pub async fn prepare(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if !self.is_transactional() {
            return Ok(None);
        }
        self.dirty.get_or_insert_with(Instant::now);
        let result = guarded(self.plugin.code.prepare()).await;
        self.check(result).await.map(Some)
    }

    /// After an error the sink is closed, and only opening it can tell whether the commit happened.
    pub async fn commit(
        &mut self,
        token: Option<Vec<u8>>,
        checkpoint: Checkpoint,
        letters: Vec<NewLetter>,
    ) -> Result<(), SessionError> {
        self.commit_at_sink(token, checkpoint, letters).await?;
        self.settle().await.map_err(SessionError::State)
    }

    /// Like `commit`, but the sink may be written to while the journal takes down its answer. After
    /// a crash then, it is asked again. The last commit has to be settled.
    pub async fn commit_at_sink(
        &mut self,
        token: Option<Vec<u8>>,
        mut checkpoint: Checkpoint,
        letters: Vec<NewLetter>,
    ) -> Result<(), SessionError> {
        let pending = token.is_some();
        checkpoint.token = token;
        let changes = self.store().changes_before(u64::MAX);
        checkpoint.stores.extend(
            changes
                .iter()
                .map(|it| (store_name(&self.plugin), it.entries.clone())),
        );
        // What a store reads next comes from the journal, so that has to be up to date.
        let may_overlap = checkpoint.stores.is_empty();
        let result = match self.journal.save(checkpoint, letters).await {
            Ok(()) if pending => self.confirm(may_overlap).await,
            saved => saved.map_err(SessionError::State),
        };
        match result {
            Ok(()) => {
                self.dirty = None;
                changes.inspect(|it| self.store().committed(it));
            }
            Err(_) => self.abandon().await,
        }
        result
    }

    async fn confirm(&mut self, may_overlap: bool) -> Result<(), SessionError> {
        let committed = guarded(self.plugin.code.commit()).await;
        self.check(committed).await.map_err(SessionError::Sink)?;
        let journal = self.journal.clone();
        let resolve = async move { journal.resolve(true).await };
        if !may_overlap {
            return resolve.await.map_err(SessionError::State);
        }
        self.resolving = Some(AbortOnDropHandle::new(tokio::spawn(resolve)));
        Ok(())
    }

    /// Runs `then` as soon as the journal has the last commit, and never if that fails.
    pub fn once_settled(&mut self, then: impl FnOnce() + Send + 'static) {
        let Some(task) = self.resolving.take() else {
            return then();
        };
        let both = async { joined(task).await.map(|()| then()) };
        self.resolving = Some(AbortOnDropHandle::new(tokio::spawn(both)));
    }

    /// Waits until the journal has the last commit. After an error the sink is closed.
    pub async fn settle(&mut self) -> Result<(), Error> {
        if let Some(task) = self.resolving.take()
            && let Err(error) = joined(task).await
        {
            self.abandon().await;
            return Err(error);
        }
        Ok(())
    }

    /// Undoes the open transaction, if the sink can. If that fails, the next `open` does it.
    pub async fn abort(&mut self) {
        let since = self.next.take().or(self.dirty);
        if !(self.open && since.is_some() && self.is_transactional()) {
            return;
        }
        let aborted = guarded(self.plugin.code.abort()).await;
        match self.check(aborted).await {
            Ok(()) => {
                self.dirty = None;
                self.roll_back((0, 0));
            }

            Err(error) => {
                self.warn("abort", &error);
                self.abandon().await;
            }
        }
    }

    /// Ends cleanly if it can, so that the destination is the user's to move or edit.
    pub async fn close(&mut self) -> Result<(), Error> {
        self.abort().await;
        self.settle().await?;
        if !self.open {
            return Ok(());
        }
        self.abandon().await;
        self.journal.clear_token().await
    }

    /// Like `close`, but if this same sink is opened again, it recovers with its last token.
    pub async fn close_for_retry(&mut self) -> Result<(), Error> {
        self.retrying |= self.open;
        self.close().await
    }

    /// The sink has to be closed.
    pub fn replace(&mut self, plugin: Plugin<dyn Sink>) -> Plugin<dyn Sink> {
        if plugin.identity.name != self.plugin.identity.name {
            self.context.store = self.journal.state_store(&store_name(&plugin));
        }
        self.retrying = false;
        std::mem::replace(&mut self.plugin, plugin)
    }

    pub fn warn(&self, call: &str, error: &Error) {
        tracing::warn!(
            pipeline = self.context.pipeline,
            plugin = self.plugin.identity.name,
            code = error.code,
            "the sink's {call} failed, so it is opened again to recover: {}",
            error.message
        );
    }

    /// Every answer of the sink passes here, so no way of hearing of lost commits is forgotten.
    async fn check<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        match self.store().end_call(result, |_| Ok(self.last)) {
            Err(error) if error.code == code::HISTORY_LOST => {
                self.abandon().await;
                let why = hide_secrets(&error.message);
                self.journal.set_doubt(&why).await?;
                Err(in_doubt(&error.message).with_details(error.details))
            }
            Err(error) if error.ruins_instance() => {
                self.abandon().await;
                Err(error)
            }
            other => other,
        }
    }

    /// Closes the sink as it is. The next `open` recovers.
    pub async fn abandon(&mut self) {
        if std::mem::take(&mut self.open) {
            let _ = caught(self.plugin.code.close()).await;
        }
        // What it stores as it closes has no commit to go with.
        let _ = self
            .store()
            .end_call::<()>(Err(Error::closed("sink")), |_| Ok(self.last));
        if self.is_transactional() {
            self.roll_back((0, 0));
        }
        (self.dirty, self.next) = (None, None);
        self.locks.clear();
    }
}

async fn joined(task: AbortOnDropHandle<Result<(), Error>>) -> Result<(), Error> {
    task.await.map_err(|_| Error::closed("state database"))?
}

fn store_name(plugin: &Plugin<dyn Sink>) -> String {
    format!("sink {}", plugin.identity.name)
}

fn in_doubt(why: &str) -> Error {
    let message = format!(
        "{}. Nothing more is written until you decide: `penstock seek` moves the source to what \
         the destination needs next, and `penstock skip` goes on from the saved position",
        why.trim_end_matches('.')
    );
    Error::fatal(code::HISTORY_LOST, message)
}
