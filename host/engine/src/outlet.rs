//! A sink's life: open, recover, abort and commit, each kept in step with the journal.

use std::collections::BTreeMap;

use penstock_core::text::hide_secrets;
use penstock_core::{
    Batch, Context, Declaration, Error, Link, MessageId, Plugin, Purpose, Rejection, Sink, Stage,
    code,
};
use penstock_store::{Checkpoint, Journal, NewLetter, Saved};
use tokio::time::Instant;

use super::call::{caught, in_order};
use super::writer_lock::WriterLock;
use super::{Step, context, guarded};

pub(super) struct Outlet {
    plugin: Plugin<dyn Sink>,
    context: Context,
    journal: Journal,
    open: bool,
    declaration: Declaration,
    locks: Vec<WriterLock>,
    /// Since when the sink may hold writes that are neither committed nor aborted.
    dirty: Option<Instant>,
    /// The last token before the sink was closed for a retry. Its destination may come back without
    /// that commit, as after a failover.
    before_retry: Option<Vec<u8>>,
    /// What became of the first pending checkpoint to be resolved since this was last cleared.
    pub took_effect: Option<bool>,
}

pub(super) enum Trouble {
    /// The sink failed, and the handlers have a say.
    Sink(Error),
    State(Error),
}

impl Outlet {
    pub fn new(plugin: Plugin<dyn Sink>, journal: Journal, step: &str, purpose: Purpose) -> Self {
        Self {
            plugin,
            context: context(&journal, step, purpose),
            journal,
            open: false,
            declaration: Declaration::default(),
            locks: Vec::new(),
            dirty: None,
            before_retry: None,
            took_effect: None,
        }
    }

    pub fn step(&self) -> Step {
        Step::new(Stage::Write, &self.context.step, &self.plugin.identity.name)
    }

    pub fn link(&self) -> Option<&dyn Link> {
        self.plugin.link.as_deref()
    }

    /// When the open transaction has to be committed, if the sink's transactions expire.
    pub fn commit_by(&self) -> Option<Instant> {
        Some(self.dirty? + self.declaration.commit_within?)
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn is_transactional(&self) -> bool {
        self.plugin.code.is_transactional()
    }

    /// As of the last time that the sink opened.
    pub fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    /// Each record's key at the destination. The sink has to be open.
    pub async fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let result = guarded(self.plugin.code.keys(records)).await;
        let result = result.and_then(|keys| match (keys.len(), records.len()) {
            (given, asked) if given == asked => Ok(keys),
            (given, asked) => Err(Error::misbehaved(format!(
                "it gave {given} keys for {asked} records"
            ))),
        });
        self.watch(result).await
    }

    pub fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        self.plugin.code.locate(id)
    }

    /// After this, the journal has nothing pending and the sink holds nothing uncommitted.
    pub async fn open(&mut self) -> Result<(), Trouble> {
        let saved = self.journal.saved().await.map_err(Trouble::State)?;
        if let Some(doubt) = &saved.doubt {
            return Err(Trouble::Sink(in_doubt(doubt)));
        }
        let opened = guarded(self.plugin.code.open(&self.context)).await;
        self.watch(opened).await.map_err(Trouble::Sink)?;
        (self.open, self.dirty) = (true, None);
        self.declaration = self.plugin.code.declare();
        let result = self.take_over(saved).await;
        if result.is_err() {
            self.abandon().await;
        }
        result
    }

    async fn take_over(&mut self, mut saved: Saved) -> Result<(), Trouble> {
        let locks = (self.declaration.exclusive.iter())
            .map(|uri| WriterLock::acquire(uri, self.journal.store().folder()));
        self.locks = locks.collect::<Result<_, _>>().map_err(Trouble::Sink)?;
        if let Some(token) = saved.token.take_if(|_| saved.pending) {
            // If a sink without transactions has taken the place of one, sending again loses nothing.
            let took_effect = self.is_transactional() && self.recover(&token, false).await?;
            let resolved = self.journal.resolve(took_effect).await;
            resolved.map_err(Trouble::State)?;
            self.took_effect.get_or_insert(took_effect);
            if !took_effect {
                // Whatever lost that commit may have lost the one before it too.
                saved = self.journal.saved().await.map_err(Trouble::State)?;
            }
        }
        if self.is_transactional() {
            self.vouch(saved).await?;
        }
        self.before_retry = None;
        if self.is_transactional() {
            // Without a token, nothing could undo the first writes after a crash.
            self.flush().await.map_err(Trouble::Sink)?;
            let token = self.prepare().await.map_err(Trouble::Sink)?;
            self.commit(
                Checkpoint {
                    token,
                    ..Checkpoint::default()
                },
                Vec::new(),
            )
            .await?;
        }
        Ok(())
    }

    /// Has the sink answer for the last commit that it confirmed.
    async fn vouch(&mut self, saved: Saved) -> Result<(), Trouble> {
        let answer = match (saved.token.or(self.before_retry.clone()), saved.last_token) {
            (Some(token), _) if self.recover(&token, true).await? => Ok(()),
            (Some(_), _) => Err(Error::fatal(
                code::HISTORY_LOST,
                "the sink's last confirmed commit is not the last one at its destination, as after \
                 a failover there or a restore of the state folder",
            )),
            (None, Some(token)) => guarded(self.plugin.code.verify(&token)).await,
            (None, None) => Ok(()),
        };
        self.watch(answer).await.map_err(Trouble::Sink)
    }

    async fn recover(&mut self, token: &[u8], confirmed: bool) -> Result<bool, Trouble> {
        let result = match confirmed {
            true => guarded(self.plugin.code.recover_confirmed(token)).await,
            false => guarded(self.plugin.code.recover(token)).await,
        };
        self.watch(result).await.map_err(Trouble::Sink)
    }

    pub async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        self.dirty.get_or_insert_with(Instant::now);
        let result = guarded(self.plugin.code.write(records)).await;
        self.watch(result.and_then(|rejections| in_order(rejections, records.len())))
            .await
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        let result = guarded(self.plugin.code.flush()).await;
        if result.is_err() {
            self.dirty.get_or_insert_with(Instant::now);
        }
        self.watch(result).await
    }

    pub async fn enclose(
        &mut self,
        positions: &BTreeMap<String, Option<MessageId>>,
    ) -> Result<(), Error> {
        let Some(link) = &self.plugin.link else {
            return Ok(());
        };
        self.dirty.get_or_insert_with(Instant::now);
        let result = guarded(link.enclose(positions)).await;
        self.watch(result).await
    }

    /// Gives no token if the sink has no transactions.
    pub async fn prepare(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if !self.is_transactional() {
            return Ok(None);
        }
        self.dirty.get_or_insert_with(Instant::now);
        let result = guarded(self.plugin.code.prepare()).await;
        self.watch(result).await.map(Some)
    }

    /// After trouble the sink is closed, and only opening it can tell whether the commit happened.
    pub async fn commit(
        &mut self,
        checkpoint: Checkpoint,
        letters: Vec<NewLetter>,
    ) -> Result<(), Trouble> {
        let result = async {
            let pending = checkpoint.token.is_some();
            self.journal
                .save(checkpoint, letters)
                .await
                .map_err(Trouble::State)?;
            if pending {
                let committed = guarded(self.plugin.code.commit()).await;
                self.watch(committed).await.map_err(Trouble::Sink)?;
                self.journal.resolve(true).await.map_err(Trouble::State)?;
            }
            Ok(())
        };
        let result = result.await;
        match result {
            Ok(()) => self.dirty = None,
            Err(_) => self.abandon().await,
        }
        result
    }

    /// Undoes the open transaction, if the sink can. If that fails, the next `open` does it.
    pub async fn abort(&mut self) {
        if !(self.open && self.dirty.is_some() && self.is_transactional()) {
            return;
        }
        let aborted = guarded(self.plugin.code.abort()).await;
        match self.watch(aborted).await {
            Ok(()) => self.dirty = None,
            Err(error) => {
                self.warn("abort", &error);
                self.abandon().await;
            }
        }
    }

    /// Ends cleanly if it can, so that the destination is the user's to move or edit.
    pub async fn close(&mut self) -> Result<(), Error> {
        self.abort().await;
        if !self.open {
            return Ok(());
        }
        self.abandon().await;
        self.journal.clear_token().await
    }

    /// Like `close`, but if this same sink is opened again, it has to vouch for its last commit.
    pub async fn close_for_retry(&mut self) -> Result<(), Error> {
        if self.open {
            self.before_retry = self.journal.saved().await?.token;
        }
        self.close().await
    }

    /// The sink has to be closed.
    pub fn replace(&mut self, plugin: Plugin<dyn Sink>) -> Plugin<dyn Sink> {
        self.before_retry = None;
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
    async fn watch<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        match result {
            Err(error) if error.code == code::HISTORY_LOST => {
                self.abandon().await;
                self.before_retry = None;
                self.journal
                    .set_doubt(&hide_secrets(&error.message))
                    .await?;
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
        self.dirty = None;
        self.locks.clear();
    }
}

fn in_doubt(why: &str) -> Error {
    let message = format!(
        "{}. Nothing more is written until you decide: `penstock seek` moves the source to what \
         the destination needs next, and `penstock skip` goes on from the saved position",
        why.trim_end_matches('.')
    );
    Error::fatal(code::HISTORY_LOST, message)
}
