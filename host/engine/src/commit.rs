//! Two-phase commit: joins the sink's transaction, the checkpoint and the dead letters.

use penstock_store::Checkpoint;
use tokio::time::Instant;

use crate::batch::Dropped;
use crate::channel::Receiver;
use crate::dead_letters::{
    KeyIndex, LetterWriter, PendingLetter, first_beyond_limit, pending_letters,
};
use crate::errors::Halt;
use crate::memory;
use crate::sink::{Ahead, Interrupt, Writer, resend};

/// How far to take the records that the writer has been given.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Written,
    Flushed,
    Committed,
}

pub struct Committer {
    pub writer: Writer,
    pub letter_writer: Option<LetterWriter>,
    keys: KeyIndex,
    /// With no source, the records that the last commit left out.
    pub dropped: Vec<Dropped>,
    /// The letters of a replay that have been committed, by whether they failed again.
    pub recovered: u64,
    pub failed_again: u64,
}

impl Committer {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            letter_writer: None,
            keys: KeyIndex::default(),
            dropped: Vec::new(),
            recovered: 0,
            failed_again: 0,
        }
    }

    /// After an `Err` the transaction is empty: what could not be committed was aborted.
    pub async fn reach(&mut self, goal: Goal) -> Result<(), Halt> {
        self.reach_with(goal, None).await
    }

    /// Commits while more records are coming, of which up to `bytes` may be written meanwhile.
    pub async fn commit_and_go_on(
        &mut self,
        events: &mut Receiver,
        bytes: usize,
    ) -> Result<(), Halt> {
        let mut ahead = Ahead::new(events, bytes);
        self.reach_with(Goal::Committed, Some(&mut ahead)).await?;
        match ahead.hand_over(&mut self.writer).await {
            true => self.reach(Goal::Written).await,
            false => Ok(()),
        }
    }

    /// With `ahead` it ends once the sink has committed, when the journal may be one sync behind.
    async fn reach_with(
        &mut self,
        goal: Goal,
        mut ahead: Option<&mut Ahead<'_>>,
    ) -> Result<(), Halt> {
        let (mut reached, since) = (Ok(false), Instant::now());
        let chain = self.writer.chain.clone();
        let _working = chain.stats.working("sink");
        while let Ok(false) | Err(Interrupt::Resend) = reached {
            self.writer.update_deadline();
            reached = self.advance(goal, since, ahead.as_deref_mut()).await;
            tokio::task::coop::consume_budget().await;
        }
        self.writer.update_deadline();
        self.writer.forget_failures();
        if let Err(Interrupt::Halt(halt)) = reached {
            self.writer.note(halt);
        }
        let waits = goal != Goal::Written && ahead.is_none();
        if (waits || self.writer.halt.is_some())
            && let Err(error) = self.writer.session.settle().await
        {
            self.writer.note(Halt::state(error));
        }
        let Some(halt) = self.writer.halt.take() else {
            return Ok(());
        };
        self.writer.abort().await;
        Err(halt)
    }

    /// Closes the sink and the dead letters' sink.
    pub async fn close(&mut self) -> Result<(), Halt> {
        let closed = self.writer.close().await;
        match self.letter_writer.take() {
            Some(mut letters) => closed.and(letters.session.close().await.map_err(Halt::state)),
            None => closed,
        }
    }

    /// Takes one step, and says whether the goal is reached.
    async fn advance(
        &mut self,
        goal: Goal,
        since: Instant,
        ahead: Option<&mut Ahead<'_>>,
    ) -> Result<bool, Interrupt> {
        let writer = &mut self.writer;
        writer.drop_revoked().await?;
        let commits = goal == Goal::Committed || writer.halt.is_some() || !writer.later.is_empty();
        if commits && writer.open.is_empty() {
            writer.open = std::mem::take(&mut writer.later);
            return Ok(writer.open.is_empty());
        }
        if writer.send_next(since).await? {
            return Ok(false);
        }
        if commits {
            let waits = ahead.is_none();
            self.commit(ahead).await?;
            if waits {
                self.writer.session.settle().await.map_err(Halt::state)?;
            }
        } else if goal == Goal::Flushed {
            writer.flush().await?;
        }
        Ok(!commits)
    }

    async fn commit(&mut self, ahead: Option<&mut Ahead<'_>>) -> Result<(), Interrupt> {
        let (writer, letter_writer) = (&mut self.writer, &mut self.letter_writer);
        let (chain, started) = (writer.chain.clone(), Instant::now());
        writer.session.settle().await.map_err(Halt::state)?;
        writer.flush().await?;
        let mut checkpoint = writer.open.checkpoint(writer.resumes());
        let mut letters = pending_letters(&writer.open).map_err(Halt::state)?;
        // A replay's letters take the place of those that it read.
        let needs_room = |letter: &&_| {
            !chain.is_replay() && (letter_writer.as_ref()).is_none_or(|it| it.stays_local(letter))
        };
        let local: Vec<_> = letters.iter().filter(needs_room).collect();
        if let Some((ordinal, halt)) = first_beyond_limit(&chain, &local).await? {
            writer.rewind().await;
            return resend(writer.stop_short(ordinal, halt).await);
        }
        checkpoint.superseded = self.keys.mark(writer, &mut letters).await?;
        if let Some(letter_writer) = letter_writer {
            letter_writer.send(writer, &letters, true).await?;
        }
        if let Some(ahead) = ahead
            && let Some(next) = ahead.begin(writer).await
        {
            let ended = ahead
                .during(next, self.finish(checkpoint, letters, started))
                .await;
            if ended.is_err() {
                // What is sent again has to come before what was written ahead.
                self.writer.rewind().await;
            }
            return ended;
        }
        self.finish(checkpoint, letters, started).await
    }

    /// The rest of a commit, once all of its records have reached the sink.
    async fn finish(
        &mut self,
        mut checkpoint: Checkpoint,
        mut letters: Vec<PendingLetter>,
        started: Instant,
    ) -> Result<(), Interrupt> {
        let (writer, letter_writer) = (&mut self.writer, &mut self.letter_writer);
        let chain = writer.chain.clone();
        writer.enclose(&checkpoint).await?;
        let token = writer.prepare().await?;

        let stopping = chain.stop.is_cancelled() && writer.may_leave_records();
        let end = writer.open.ordinals().end;
        if let Err((ordinal, halt)) = chain.release_suspects(end, stopping).await {
            writer.rewind().await;
            return resend(writer.stop_short(ordinal, halt).await);
        }
        // As late as can be, since letters that go apart from the transaction cannot be taken back.
        if let Some(letter_writer) = letter_writer {
            letter_writer.send(writer, &letters, false).await?;
            letters.retain(|letter| letter_writer.stays_local(letter));
        }
        let letters: Vec<_> = letters.into_iter().map(|letter| letter.new).collect();
        self.keys.add(&chain.journal, &letters).await?;
        let (counts, recovered) = (checkpoint.counts, checkpoint.recovered.len());
        let skips = writer.open.dropped.iter().filter(|it| it.is_skip()).count() as u64;
        let failed_again = checkpoint.replayed.len() - recovered;
        let changes = Vec::from_iter(
            chain
                .stores()
                .filter_map(|(name, store)| Some((name, store, store.changes_before(end)?))),
        );
        checkpoint.stores = Vec::from_iter(
            changes
                .iter()
                .map(|(name, _, it)| (name.to_string(), it.entries.clone())),
        );
        writer.commit(token, checkpoint, letters).await?;
        changes
            .into_iter()
            .for_each(|(_, store, changes)| store.committed(&changes));

        self.recovered += recovered as u64;
        self.failed_again += failed_again as u64;
        self.keys.committed();
        if let Some(letter_writer) = letter_writer {
            letter_writer.committed(end);
        }
        let done = writer.committed(started.elapsed());
        let (bytes, source) = (done.payload_size(), writer.source.clone());
        memory::note_freed(done.byte_size());
        if source.is_none() {
            self.dropped = done.dropped;
        }
        writer.session.once_settled(move || {
            (chain.stats).committed(counts, skips, bytes, started.elapsed());
            source.inspect(|it| it.acknowledge_inputs(done.inputs));
        });
        Ok(())
    }
}
