//! The writer's part in a pipeline whose copies share a source: it lets go of topics that have
//! passed to another copy, and sends positions and dead letters out ahead of a commit.

use penstock_core::{Error, Incident};
use penstock_store::Checkpoint;

use super::Halt;
use super::courier::{Courier, Key};
use super::outlet::Trouble;
use super::writer::{Owner, Writer};

/// With backoff this is about ten seconds, which outlasts a rebalance. Then the handlers are asked.
const MAX_RESENDS: u32 = 7;

impl Writer {
    /// Whether the source has given up any topic since `drop_revoked` last looked.
    fn has_revocations(&self) -> bool {
        matches!(&self.owner, Owner::Pipeline(driver) if driver.queue.revocations() != self.revocations)
    }

    /// Takes out of the transaction what is now another copy's to read.
    pub async fn drop_revoked(&mut self) {
        let (Owner::Pipeline(driver), true) = (&self.owner, self.has_revocations()) else {
            return;
        };
        let queue = driver.queue.clone();
        self.revocations = queue.revocations();
        let mut any = false;
        for transaction in [&mut self.open, &mut self.later] {
            let before = transaction.counts().read;
            if let Some(fates) = transaction.remove(|input| input.is_revoked(&queue)) {
                self.chain.revoke(&fates);
                self.chain
                    .monitor
                    .dropped(before - transaction.counts().read);
                any = true;
            }
        }
        if any {
            self.shed().await;
            self.rewind().await;
        }
    }

    /// False if the transaction is to be sent again.
    pub async fn enclose(&mut self, checkpoint: &Checkpoint) -> Result<bool, Halt> {
        let enclosed = self.outlet.enclose(&checkpoint.positions).await;
        // Only now, since a topic may have gone, and even come back, while the sink was at work.
        let (revoked, sent) = (self.has_revocations(), self.sent);
        if revoked || enclosed.is_err() {
            self.rewind().await;
        }
        match enclosed {
            _ if revoked => Ok(false),
            Ok(()) => Ok(true),
            Err(error) if self.shrink(&error, 0, sent) => Ok(false),
            Err(error) => self.sink_failed(error).await.map(|()| false),
        }
    }

    /// Waits, if the error says that sending again is all that it takes. No handler hears of that.
    pub async fn may_resend(&mut self, error: &Error) -> bool {
        if !error.asks_for_resend() || self.resends.count >= MAX_RESENDS {
            return false;
        }
        self.resends = self.resends.next();
        let pipeline = self.chain.monitor.pipeline();
        tracing::debug!(pipeline, "sending the transaction again: {error}");
        tokio::time::sleep(self.resends.backoff()).await;
        true
    }

    fn route_of_letters(&self) -> Option<(String, Vec<u8>)> {
        let letters = self.courier.as_ref()?.outlet.link()?;
        self.outlet.link()?.route_to(letters)
    }

    /// So that bad settings show at the start, and not at the first dead letter.
    pub async fn open_courier(&mut self, courier: Courier) -> Result<(), Halt> {
        self.courier = Some(courier);
        while self.route_of_letters().is_none()
            && let Some(courier) = &mut self.courier
            && let Err(trouble) = courier.open().await
        {
            self.courier_failed(trouble).await?;
        }
        Ok(())
    }

    /// Sends the letters if they go `within` the sink's transaction, or else if they go apart from
    /// it. False if the transaction is to be sent again.
    pub async fn post(&mut self, within: bool) -> Result<bool, Halt> {
        let route = self.route_of_letters();
        let Some(courier) = self.courier.as_mut().filter(|_| route.is_some() == within) else {
            return Ok(true);
        };
        let letters: Vec<(Key, &Incident)> = self.open.letters().collect();
        let posted = match &route {
            _ if letters.is_empty() => Ok(true),
            Some(route) => (courier.post)
                .write(&mut self.outlet, &letters, Some(route))
                .await
                .map_err(Trouble::Sink),
            None => courier.deliver(&letters).await,
        };
        if !matches!(posted, Ok(true)) {
            self.rewind().await;
        }
        match posted {
            Ok(posted) => Ok(posted),
            Err(trouble) => self.courier_failed(trouble).await.map(|()| false),
        }
    }

    /// Of a checkpoint's letters, leaves those that the state folder keeps.
    pub fn keep_local<T>(&self, letters: &mut Vec<T>) {
        if let Some(courier) = &self.courier {
            let mut keys = self.open.letters().map(|(key, _)| key);
            letters.retain(|_| keys.next().is_none_or(|key| courier.post.stays_local(&key)));
        }
    }

    async fn courier_failed(&mut self, trouble: Trouble) -> Result<(), Halt> {
        let error = match trouble {
            Trouble::Sink(error) => error,
            Trouble::State(error) => return Err(Halt::state(error)),
        };
        if self.may_resend(&error).await {
            return Ok(());
        }
        let courier = self.courier.as_mut().expect("it has just failed");
        let step = courier.step();
        // Even a stub was refused, and no verdict can make a letter of a letter.
        if error.may_be_one_record() {
            return Err(Halt::failed(&step, error));
        }
        self.attempts = self.attempts.next();
        let decided = self.chain.decide_plugin(&step, error, self.attempts);
        let (mut wait, reopen) = decided.await?;
        if reopen {
            courier.outlet.abandon().await;
        }
        wait.pass().await
    }
}
