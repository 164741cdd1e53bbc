//! The writer's calls to the sink: write, flush, prepare and commit. Failures go to `triage`.

use penstock_store::{Checkpoint, NewLetter};
use tokio::time::Instant;

use super::session::SessionError;
use super::write::State;
use super::writer::{Interrupt, Writer, resend};
use crate::errors::{Call, Halt};

impl Writer {
    /// Takes one step towards sending the transaction, in work that began at `since`. False if
    /// the sink has all of it.
    pub async fn send_next(&mut self, since: Instant) -> Result<bool, Interrupt> {
        self.ready().await?;
        let next = self.open.next_unsent();
        if let Some(error) = self.take_unexplained(next) {
            return resend(self.sink_failed(error).await);
        }
        if let Some(index) = next
            && !self.cut_if_due(index, since).await?
        {
            self.write(index).await?;
        }
        Ok(next.is_some())
    }

    /// Sets aside the write at `index` and all after it, if it is time to commit or stop.
    async fn cut_if_due(&mut self, index: usize, since: Instant) -> Result<bool, Halt> {
        let stops = self.chain.leaves_off(since) && self.may_leave_records();
        let is_due = self.due.is_some_and(|due| due <= Instant::now())
            && self.long_commit().is_none()
            && self.unexplained.is_none()
            && !self.awaits_proof();
        if !(stops || is_due || self.room() == 0) || !self.may_divide() {
            return Ok(false);
        }
        match self.open.boundary(index) {
            Some(ordinal) if stops => self.stop_short(ordinal, Halt::Stopped).await?,
            Some(ordinal) if ordinal > self.open.ordinals().start => self.set_aside(ordinal)?,
            Some(_) => return Ok(false),
            None => {
                // In the middle of a source's transaction, this write is to stop at its end.
                self.open.trim_to_boundary(index).map_err(Halt::state)?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How many more records the transaction may take.
    fn room(&self) -> usize {
        self.transactions.limit().saturating_sub(self.sent)
    }

    async fn write(&mut self, index: usize) -> Result<(), Interrupt> {
        let most = match self.room() {
            0 => self.batches.limit(), // It is finishing what cannot be cut.
            room => self.batches.limit().min(room),
        };
        self.open.trim(index, most).map_err(Halt::state)?;
        let (write, started) = (self.open.write(index), Instant::now());
        let (probe, len) = (write.probe, write.records().len());
        let rejections = match self
            .session
            .write(&write.records().batch, &write.records().tags)
            .await
        {
            Ok(rejections) => rejections,
            Err(error) => return resend(self.call_failed(&[index], Call::Write, error).await),
        };
        write.state = State::Taken;
        self.batches.took(len, started.elapsed());
        self.sent += len - rejections.len();
        if rejections.len() < len {
            self.evidence.passed(Call::Write);
        }
        if rejections.is_empty() {
            write.unload();
        } else {
            self.rejected(index, rejections).await?;
        }
        if probe.is_some() {
            self.flush().await?;
        }
        if probe == Some(Call::Prepare) {
            self.prepare().await?;
            // That was only a trial, and a prepared transaction takes no more writes.
            self.open.mark_prepared();
            let next = self.open.next_unsent();
            let next = next.map_or(0, |next| self.open.write(next).ordinals().start);
            self.rewind().await;
            self.commit_early(next)?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Interrupt> {
        // Records that were set aside or given up come again, and so does what was stored for them.
        if !self.open.is_empty() {
            self.session.roll_back((self.open.ordinals().end, 0));
        }
        let suspects = self.open.find(|write| write.state == State::Taken);
        if let Err(error) = self.session.flush().await {
            return resend(self.call_failed(&suspects, Call::Flush, error).await);
        }
        if !suspects.is_empty() {
            self.evidence.passed(Call::Flush);
        }
        self.open.change_state(State::Taken, State::Flushed);
        Ok(())
    }

    /// Puts the positions into the sink's transaction, and makes sure that they are still ours.
    pub async fn enclose(&mut self, checkpoint: &Checkpoint) -> Result<(), Interrupt> {
        let enclosed = self.session.enclose(checkpoint).await;
        // Only now, since a topic may have gone, and even come back, while the sink was at work.
        if self.has_revocations() {
            self.rewind().await;
            return Err(Interrupt::Resend);
        }
        match enclosed {
            Ok(()) => Ok(()),
            Err(error) => resend(self.transaction_failed(error).await),
        }
    }

    /// Gives the token, if the sink has transactions.
    pub async fn prepare(&mut self) -> Result<Option<Vec<u8>>, Interrupt> {
        match self.session.prepare().await {
            Ok(token) => {
                if self.sent > 0 {
                    self.evidence.passed(Call::Prepare);
                }
                Ok(token)
            }
            Err(error) => {
                let suspects = (self.open).find(|it| it.state != State::Unsent && !it.prepared);
                resend(self.call_failed(&suspects, Call::Prepare, error).await)
            }
        }
    }

    /// If the sink's commit fails, the sink is opened again to tell whether it took effect.
    pub async fn commit(
        &mut self,
        token: Option<Vec<u8>>,
        checkpoint: Checkpoint,
        letters: Vec<NewLetter>,
    ) -> Result<(), Interrupt> {
        let error = match self
            .session
            .commit_at_sink(token, checkpoint, letters)
            .await
        {
            Ok(()) => return Ok(()),
            Err(SessionError::State(error)) => return Err(Halt::state(error).into()),
            Err(SessionError::Sink(error)) => error,
        };
        self.session.warn("commit", &error);
        self.session.took_effect = None;
        self.ready().await?;
        if self.session.took_effect == Some(true) {
            return Ok(());
        }
        // The sink that recovered may be a new one without transactions, which `rewind` would trust.
        self.open.change_state(State::Flushed, State::Unsent);
        resend(self.transaction_failed(error).await)
    }
}
