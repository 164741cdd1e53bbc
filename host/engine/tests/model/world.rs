//! All that lies outside the engine: the destinations, the source's group, and passing trouble.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use penstock_core::{Counts, Error, Message};
use penstock_engine::CommitPolicy;
use tokio_util::sync::CancellationToken;

use crate::model::{Letter, Model, origin_of};
use crate::sink::Entry;

/// A run that makes more calls is going round in circles.
const MAX_CALLS: u32 = 100_000;

pub type Shared = Arc<Mutex<World>>;

pub struct World {
    pub model: Model,
    pub rng: fastrand::Rng,
    pub seeks: bool,
    pub cumulative: bool,
    /// The source shares its topics with other copies, as in a consumer group.
    shared: bool,
    /// The sink declares that its transactions expire.
    pub expires: bool,
    /// It declares long commits, and is due at so many records.
    pub long_commits: Option<usize>,
    /// In every run, each transaction of the source fits the commit size.
    fits: bool,
    pub dlq: Dlq,
    pub keep_local: bool,
    /// The handler declares that it is stateless.
    pub decides_in_batches: bool,
    /// What a reader of the sink sees.
    pub output: Vec<String>,
    /// What a reader of the dead-letter sink sees, each with whether it is a stub.
    pub sent_letters: Vec<(Letter, bool)>,
    /// By step: the token that was last prepared, and the one that was last committed.
    pub tokens: BTreeMap<&'static str, (u64, u64)>,
    /// For each topic, the number at which the group goes on.
    pub offsets: BTreeMap<String, u8>,
    /// Offsets in the sink's open transaction. The group assigns no topic while there are any.
    pub pending_offsets: Option<BTreeMap<String, u8>>,
    /// The sink's next transaction, while it takes records during a commit.
    pub ahead: Option<Vec<Entry>>,
    pub ever_revoked: bool,
    pub run: Run,
    /// A panic in a plugin would be caught by the engine, so broken rules are noted here.
    pub complaints: Vec<String>,
    pub met: BTreeSet<String>,
}

/// The dead-letter sink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dlq {
    None,
    Plain,
    Transactional,
    /// Letters go within the transaction of the pipeline's own sink.
    Joined,
}

/// What begins anew with each run.
#[derive(Default)]
pub struct Run {
    pub policy: CommitPolicy,
    calls: u32,
    /// The call at which the run is told to stop.
    stop_at: Option<u32>,
    stop: CancellationToken,
    swaps_left: u8,
    pub revocations_left: u8,
    /// Topics that have been revoked, and those of them that have yet to come back.
    pub revoked: BTreeSet<String>,
    pub away: BTreeSet<String>,
    /// The topic of a record that is waiting to be read again.
    pub retrying: Option<String>,
    /// By step and name.
    pub decided: BTreeSet<(String, String)>,
    pub failed_at_sink: bool,
    pub resends: u32,
    /// Committed at the dead-letter sink, with the engine's knowledge.
    pub sent_letters: BTreeSet<Letter>,
}

/// One plugin in its step. Clones are the same plugin.
#[derive(Clone)]
pub struct Instance {
    pub world: Shared,
    pub step: &'static str,
    retired: Arc<AtomicBool>,
}

impl Instance {
    pub fn new(world: &Shared, step: &'static str) -> Self {
        let (world, retired) = (world.clone(), Arc::default());
        Self {
            world,
            step,
            retired,
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// Begins a call that takes no time.
    pub fn enter(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        if self.retired.load(Relaxed) {
            world.complain(format!("{} was called after its swap", self.step));
        }
        world
    }

    /// Lets a call take a while, in which the other stages go on.
    pub async fn work(&self) {
        let millis = match self.world.lock().rng.u64(..100) {
            // Long enough to shrink batches, and for a stop to leave records behind.
            0 if self.step != "dead_letters" => 2500,
            roll => roll % 4,
        };
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
    }
}

impl World {
    pub fn generate(seed: u64) -> Shared {
        let mut rng = fastrand::Rng::with_seed(seed);
        let model = Model::generate(seed, &mut rng);
        let dlqs = [Dlq::None, Dlq::Plain, Dlq::Transactional, Dlq::Joined];
        Arc::new(Mutex::new(Self {
            seeks: rng.bool(),
            cumulative: rng.bool(),
            shared: rng.u8(..4) > 0 && model.transactions.is_empty(),
            expires: rng.bool() && model.transactional,
            long_commits: (rng.u8(..3) == 0).then(|| rng.usize(5..60)),
            fits: rng.u8(..4) > 0 && !model.transactions.is_empty(),
            dlq: dlqs[rng.usize(..3 + usize::from(model.transactional))],
            keep_local: rng.bool(),
            decides_in_batches: seed.is_multiple_of(2),
            model,
            rng,
            output: Vec::new(),
            sent_letters: Vec::new(),
            tokens: BTreeMap::new(),
            offsets: BTreeMap::new(),
            pending_offsets: None,
            ahead: None,
            ever_revoked: false,
            run: Run::default(),
            complaints: Vec::new(),
            met: BTreeSet::new(),
        }))
    }

    pub fn begin_run(&mut self) -> CancellationToken {
        let rng = &mut self.rng;
        let interval = Duration::from_millis([0, 5, 60_000][rng.usize(..3)]);
        let is_set = self.long_commits.is_none() || rng.u8(..4) == 0;
        self.run = Run {
            policy: CommitPolicy {
                bytes: Some(1 << rng.u32(if self.fits { 19..26 } else { 8..26 })),
                interval: is_set.then_some(interval),
                on_idle: is_set.then(|| rng.bool()),
            },
            stop_at: (self.rng.u8(..3) == 0).then(|| self.rng.u32(1..60)),
            swaps_left: [0, 6][self.rng.usize(..2)],
            revocations_left: u8::from(self.shared) * self.rng.u8(..4),
            ..Run::default()
        };
        self.run.stop.clone()
    }

    /// How long until the next swap, and which of so many steps it is for.
    pub fn next_swap(&mut self, steps: usize) -> Option<(Duration, usize)> {
        self.run.swaps_left = self.run.swaps_left.checked_sub(1)?;
        let pause = Duration::from_millis(self.rng.u64(..20));
        Some((pause, self.rng.usize(..steps)))
    }

    /// Every call to a plugin may meet passing trouble, or be the one at which the run is stopped.
    pub fn weather(&mut self) -> Result<(), Error> {
        self.run.calls += 1;
        if self.run.calls == MAX_CALLS {
            self.complain("the pipeline makes no progress");
        }
        if Some(self.run.calls) == self.run.stop_at {
            self.run.stop.cancel();
        }
        match self.rng.u8(..60) {
            0 => Err(Error::transient("weather", "")),
            1 => Err(Error::transient("weather", "").with_detail("timed-out", "true")),
            _ => Ok(()),
        }
    }

    pub fn meet(&mut self, case: &str) {
        self.met.insert(case.to_owned());
    }

    pub fn complain(&mut self, complaint: impl Into<String>) {
        self.complaints.push(complaint.into());
        self.run.stop.cancel();
    }

    pub fn records_are_flowing(&self) -> bool {
        let all = self.model.expect(&self.model.records).written;
        !self.output.is_empty() && self.output.len() < all.len()
    }

    /// Whatever was made from a record that is acknowledged has to be where it belongs.
    pub fn check_acknowledged(&mut self, name: String) {
        let expected = self.model.expect(std::slice::from_ref(&name));
        let is_sent = |letter| self.sent_letters.iter().any(|(sent, _)| sent == letter);
        let written = expected.written.iter().all(|it| self.output.contains(it));
        if !(written && (self.dlq == Dlq::None || expected.letters.iter().all(is_sent))) {
            self.complain(format!("{name} was acknowledged before it was delivered"));
        }
    }

    /// A reader of the sink sees all of a source's transaction, or none.
    pub fn check_whole(&mut self) {
        for Range { start, end } in self.model.transactions.clone() {
            let all = self
                .model
                .expect(&self.model.records[start.into()..end.into()])
                .written;
            let seen = all.iter().filter(|it| self.output.contains(it)).count();
            match 0 < seen && seen < all.len() {
                true if self.fits => self.complain(format!("only part of {all:?} is committed")),
                true => self.meet("transaction: over the commit size"),
                false => {}
            }
        }
    }

    /// In its topic, all before the record's transaction at the source is in the sink. If the sink
    /// has transactions nothing else is, but for the start of one that is over the commit size.
    pub fn check_stopped_short_of(&mut self, failed: &Message) {
        let (model, run, number) = (&self.model, &self.run, failed.id.as_bytes()[0]);
        let name = format!("{}:{number}", failed.topic);
        let first = model.transaction_of(number).map_or(number, |it| it.start);
        let (before, within) = model.records[..number.into()].split_at(first.into());
        // A stop may have come first, while earlier records were waiting for a retry.
        if !run.stop.is_cancelled() && !run.revoked.contains(&failed.topic) {
            let is_of = |all: &[String], output: &str| all.iter().any(|it| it == origin_of(output));
            self.check_output(&model.expect(before).written, |output| {
                let is_known = model.transactional && (self.fits || !is_of(within, output));
                output.starts_with(&failed.topic) && (is_known || is_of(before, output))
            });
        }
        if first < number && self.fits {
            self.meet("transaction: failed in the middle");
        }
        let is_first = self.model.forgiven.insert(name);
        assert!(is_first, "it failed twice at one record");
    }

    /// `local` are the letters in the state folder.
    pub fn check_end(&mut self, counts: Counts, local: Vec<Letter>) {
        let expected = self.model.expect(&self.model.records);
        self.check_output(&expected.written, |_| true);
        let kept: BTreeSet<_> = local.iter().cloned().collect();
        self.check_letters(&expected.letters, &kept);
        // Without transactions, the group may hand out again what was committed.
        if self.model.transactional || !self.ever_revoked {
            let read = self.model.records.len();
            let wanted = [
                read,
                expected.written.len(),
                expected.filtered,
                expected.skipped,
            ];
            let found = [counts.read, counts.written, counts.filtered, counts.skipped];
            assert_eq!(found.map(|count| count as usize), wanted);
            assert_eq!(local.len(), kept.len(), "a letter is stored twice");
        }
    }

    fn check_letters(&mut self, expected: &BTreeSet<Letter>, local: &BTreeSet<Letter>) {
        let [whole, stubs] = [false, true].map(|stub| -> BTreeSet<_> {
            let letters = self.sent_letters.iter().filter(|(_, is)| *is == stub);
            letters.map(|(letter, _)| letter.clone()).collect()
        });
        if self.dlq == Dlq::None || self.keep_local {
            assert_eq!(local, expected);
        } else {
            assert_eq!(&(local | &whole), expected, "a letter's record is lost");
            assert!(local.is_subset(&stubs), "only refused letters stay local");
        }
        if self.dlq != Dlq::None && !expected.is_empty() {
            assert_eq!(&(&whole | &stubs), expected);
            self.meet(&format!(
                "letters: {:?}, keep_local {}",
                self.dlq, self.keep_local
            ));
        }
        if self.dlq == Dlq::Joined {
            assert_eq!(
                self.sent_letters.len(),
                expected.len(),
                "a letter was repeated"
            );
        }
    }

    fn check_output(&self, expected: &[String], chosen: impl Fn(&str) -> bool) {
        let [actual, expected] = [&self.output[..], expected].map(|names| {
            let mut names: Vec<_> = names.iter().filter(|name| chosen(name)).collect();
            if self.model.transactional {
                names.sort_by_key(|name| &name[..1]); // Order holds within a topic.
            } else {
                names.sort();
                names.dedup(); // Delivery is at least once.
            }
            names
        });
        assert_eq!(actual, expected);
    }
}
