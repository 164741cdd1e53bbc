//! The pipeline's sink and the dead-letter sink, which complain of a call that is out of turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::*;
use tokio::time::Instant;

use crate::model::{Flaw, Letter, name_of};
use crate::plugins::{act_out, flawed, identify};
use crate::world::{Dlq, Instance, World};

const COMMIT_WITHIN: Duration = Duration::from_secs(1);

const LONG_COMMIT: Duration = Duration::from_secs(6);

/// More than all the calls to the dead-letter sink in one commit take.
const SLACK: Duration = Duration::from_millis(500);

pub fn plugin(instance: Instance) -> Plugin<dyn Sink> {
    let mut plugin = Plugin::sink("writer", Writer::new(instance.clone()));
    plugin.link = Some(Arc::new(instance));
    plugin
}

struct Writer {
    instance: Instance,
    taken: Vec<Entry>,
    flushed: Vec<Entry>,
    /// After `prepare` or an error, a transaction takes nothing more.
    sealed: bool,
    /// When a transaction that expires has to be committed.
    deadline: Option<Instant>,
    last_call: Instant,
    /// Of the transaction. A long one is spilled from an eighth of the commit size on.
    bytes: u64,
    may_be_spilled: AtomicBool,
}

pub enum Entry {
    Record(String),
    Letter { letter: Letter, is_stub: bool },
}

impl Entry {
    fn new(world: &mut World, topic: &str, record: RecordRef) -> Self {
        let name = identify(world, topic, record);
        match record
            .headers()
            .find(|(it, _)| *it == "penstock.errors.step")
        {
            None => Self::Record(name),
            Some((_, step)) => Self::Letter {
                letter: (name, name_of(step.unwrap())),
                is_stub: record.value() == Some(b""),
            },
        }
    }

    fn flaw(&self, world: &World) -> Option<Flaw> {
        match self {
            Self::Record(name) => world.model.flaw("sink", name),
            Self::Letter { letter, is_stub } => {
                world.model.letter_flaw(letter).filter(|_| !is_stub)
            }
        }
    }

    fn publish(self, world: &mut World) {
        match self {
            Self::Record(name) => world.output.push(name),
            Self::Letter { letter, is_stub } => {
                if is_stub {
                    world.meet("dead_letters: stub");
                }
                world.sent_letters.push((letter, is_stub));
            }
        }
    }
}

fn any_has(entries: &[Entry], flaw: Flaw, world: &World) -> bool {
    entries.iter().any(|entry| entry.flaw(world) == Some(flaw))
}

impl Writer {
    fn new(instance: Instance) -> Self {
        Self {
            instance,
            taken: Vec::new(),
            flushed: Vec::new(),
            sealed: false,
            deadline: None,
            last_call: Instant::now(),
            bytes: 0,
            may_be_spilled: AtomicBool::new(false),
        }
    }

    fn is_main(&self) -> bool {
        self.instance.step == "sink"
    }

    fn end_transaction(&mut self) {
        *self = Self::new(self.instance.clone());
        if self.is_main() {
            let mut world = self.instance.world.lock();
            world.pending_offsets = None;
            if world.ahead.take().is_some_and(|it| !it.is_empty()) {
                world.meet("sink: gave up what was written ahead");
            }
        }
    }

    /// Begins a call: checks that it is not overdue, takes some time, and may fail.
    async fn call(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        if let Some(deadline) = self.deadline.filter(|&deadline| deadline <= now) {
            let mut world = self.instance.enter();
            if now > deadline.max(self.last_call) + SLACK {
                world.complain("a transaction lay idle beyond `commit_within`");
            } else if self.last_call < deadline {
                world.meet("sink: commit_within was due");
            }
        }
        self.instance.work().await;
        self.last_call = Instant::now();
        let mut world = self.instance.enter();
        if world.rng.u8(..80) == 0 {
            world.meet(&format!("{}: resend", self.instance.step));
            world.run.resends += 1;
            return Err(Error::transient("deadlock", "").asking_for_resend());
        }
        world.weather()
    }

    /// A resend of the pipeline's transaction must leave out the letters that are known to be sent.
    fn check_not_repeated(&self, world: &mut World) {
        for entry in &self.flushed {
            if let Entry::Letter { letter, .. } = entry
                && !world.run.sent_letters.insert(letter.clone())
                && world.run.revoked.is_empty()
            {
                world.complain(format!("{letter:?} was sent twice in one run"));
            }
        }
    }
}

#[async_trait]
impl Sink for Writer {
    async fn open(&mut self, _: &Context) -> Result<(), Error> {
        self.end_transaction();
        self.call().await
    }

    fn declare(&self) -> Declaration {
        let (world, mut declaration) = (self.instance.enter(), Declaration::default());
        if self.is_main() {
            declaration.commit_within = world.expires.then_some(COMMIT_WITHIN);
            declaration.long_commits = world.long_commits.map(|_| LONG_COMMIT);
        }
        declaration
    }

    fn is_due(&self) -> bool {
        let mut world = self.instance.enter();
        let is_due = world.long_commits <= Some(self.taken.len() + self.flushed.len());
        if is_due {
            world.meet("sink: long commit was due");
        }
        self.may_be_spilled.store(
            !is_due && Some(self.bytes * 8) > world.run.policy.bytes,
            Relaxed,
        );
        is_due
    }

    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>, Error> {
        if std::mem::replace(&mut self.sealed, true) && self.is_transactional() {
            (self.instance.enter()).complain("a write came where an abort or a commit was due");
        }
        if let (None, Some(time)) = (self.deadline, self.declare().commit_within) {
            self.deadline = Some(Instant::now() + time);
        }
        self.call().await?;
        let world = &mut *self.instance.enter();
        let (mut taken, mut rejections) = (Vec::new(), Vec::new());
        for (index, record) in (0..).zip(batch.iter()) {
            let entry = Entry::new(world, batch.topic(), record);
            match act_out(world, entry.flaw(world), index)? {
                Some(rejection) => rejections.push(rejection),
                None => taken.push(entry),
            }
        }
        self.taken.extend(taken);
        self.bytes += batch.payload_size() as u64;
        self.sealed = false;
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let (taken, transactional) = (std::mem::take(&mut self.taken), self.is_transactional());
        let sealed = std::mem::replace(&mut self.sealed, true);
        self.call().await?;
        let world = &mut *self.instance.enter();
        if any_has(&taken, Flaw::FailsFlush, world) {
            if world.run.failed_at_sink && self.is_main() && !transactional {
                world.meet("sink: held a bad record from beyond a Fail");
            }
            return Err(flawed());
        }
        match transactional {
            true => self.flushed.extend(taken),
            false => taken.into_iter().for_each(|entry| entry.publish(world)),
        }
        self.sealed = sealed;
        Ok(())
    }

    fn is_transactional(&self) -> bool {
        let world = self.instance.enter();
        match self.is_main() {
            true => world.model.transactional,
            false => world.dlq != Dlq::Plain,
        }
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        if std::mem::replace(&mut self.sealed, true) || !self.taken.is_empty() {
            (self.instance.enter()).complain("`prepare` came without a good flush");
        }
        self.call().await?;
        let world = &mut *self.instance.enter();
        if any_has(&self.flushed, Flaw::FailsPrepare, world) {
            return Err(flawed());
        }
        let (prepared, _) = world.tokens.entry(self.instance.step).or_default();
        *prepared += 1;
        Ok(prepared.to_be_bytes().into())
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.instance.work().await;
        let instance = self.instance.clone();
        let mut world = instance.enter();
        let roll = world.rng.usize(..12);
        let failure = ["commit lost", "commit kept"].get(roll);
        if roll != 0 {
            self.check_not_repeated(&mut world);
            for entry in self.flushed.drain(..) {
                entry.publish(&mut world);
            }
            let (prepared, committed) = world.tokens.entry(instance.step).or_default();
            *committed = *prepared;
            let offsets = world.pending_offsets.take_if(|_| self.is_main());
            world.offsets.extend(offsets.unwrap_or_default());
            if world.model.transactional {
                world.check_whole();
            }
        }
        if let Some(case) = failure {
            world.meet(&format!("{}: {case}", instance.step));
            return Err(Error::transient("weather", "the outcome is unknown"));
        }
        let ahead = world.ahead.take_if(|_| self.is_main()).unwrap_or_default();
        if !ahead.is_empty() {
            world.meet("sink: kept what was written ahead");
        }
        drop(world);
        self.end_transaction();
        self.taken = ahead;
        Ok(())
    }

    async fn abort(&mut self) -> Result<(), Error> {
        if self.may_be_spilled.load(Relaxed) {
            (self.instance.enter()).meet("sink: long commit was aborted after a spill");
        }
        if let Err(error) = self.call().await {
            let case = format!("{}: abort failed", self.instance.step);
            self.instance.enter().meet(&case);
            return Err(error);
        }
        self.end_transaction();
        Ok(())
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        self.call().await?;
        let (_, committed) = self.instance.enter().tokens[self.instance.step];
        Ok(token == committed.to_be_bytes())
    }

    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        if !self.recover(token).await? {
            (self.instance.enter()).complain("`verify` was not given the last token");
        }
        Ok(())
    }
}

#[async_trait]
impl Link for Instance {
    fn pair(&self, _: Arc<dyn Link>) {}

    async fn enclose(&self, positions: &BTreeMap<String, Option<MessageId>>) -> Result<(), Error> {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let mut world = self.enter();
        world.weather()?;
        if world.model.transactional {
            let next = |id: &Option<MessageId>| id.as_ref().unwrap().as_bytes()[0] + 1;
            let offsets = positions
                .iter()
                .map(|(topic, id)| (topic.clone(), next(id)));
            world.pending_offsets = Some(offsets.collect());
        }
        Ok(())
    }

    async fn begin_next(&self) -> bool {
        let mut world = self.enter();
        world.ahead = (world.model.transactional && world.rng.u8(..4) > 0).then(Vec::new);
        world.ahead.is_some()
    }

    /// It stops at a record that `write` would not take, and now and then at any.
    async fn write_next(&self, batch: &Batch) -> usize {
        // The commit goes on meanwhile, and may even end in a swap.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let world = &mut *self.world.lock();
        let Some(mut ahead) = world.ahead.take() else {
            return 0;
        };
        let before = ahead.len();
        ahead.extend(batch.iter().map_while(|record| {
            let entry = Entry::new(world, batch.topic(), record);
            let is_refused = matches!(
                entry.flaw(world),
                Some(Flaw::Rejected | Flaw::FailsCall | Flaw::Panics)
            );
            (!is_refused && world.rng.u8(..40) > 0).then_some(entry)
        }));
        world.ahead.insert(ahead).len() - before
    }

    fn route_to(&self, _: &dyn Link) -> Option<(String, Vec<u8>)> {
        (self.enter().dlq == Dlq::Joined).then(|| ("route".into(), "dead".into()))
    }
}
