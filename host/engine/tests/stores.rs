//! State stores stay exact under random failures, verdicts and stops: each step numbers the records
//! that it takes, and the numbers have to come out with no gap and no repeat.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::*;
use penstock_engine::Pipeline;
use penstock_store::StateFolder;

const RECORDS: u8 = 60;

#[derive(Default)]
struct World {
    seed: u64,
    is_transactional: bool,
    /// Flaws that a Retry, a Replace or a Fail has ended, by step and record.
    healed: HashSet<(&'static str, u8)>,
    /// At the destination: each record's value, with the sink's number behind it.
    committed: Vec<Vec<u8>>,
    pending: Vec<Vec<u8>>,
}

#[derive(Clone)]
struct Step {
    name: &'static str,
    world: Arc<Mutex<World>>,
    store: StateStore,
    next: u8,
    queue: Option<Queue>,
}

impl World {
    /// How a record fails at a step, and the verdict on that.
    fn flaw(&self, step: &'static str, record: u8) -> Option<(u8, u8)> {
        let mut rng = fastrand::Rng::with_seed(
            (self.seed << 16) + (step.len() << 8) as u64 + u64::from(record),
        );
        (rng.u8(..8) == 0 && !self.healed.contains(&(step, record)))
            .then(|| (rng.u8(..4), rng.u8(..5)))
    }

    fn is_skipped(&self, step: &'static str, record: u8) -> bool {
        self.flaw(step, record)
            .is_some_and(|(_, verdict)| verdict < 2)
    }
}

impl Step {
    /// Gives the value with this step's number behind it, or else fails as its flaw says.
    fn number(&self, index: u32, record: RecordRef) -> Result<Result<Vec<u8>, Rejection>, Error> {
        let value = record.value().unwrap();
        let (flaw, error) = (
            self.world.lock().flaw(self.name, value[0]),
            Error::bad_record("flawed", ""),
        );
        if let Some((0, _)) = flaw {
            return Ok(Err(Rejection { index, error }));
        }
        let number = self.store.get("count")?.map_or(1, |it| it[0] + 1);
        self.store
            .set(Some(index), "count", Some(vec![number]), None)?;
        match flaw {
            None => Ok(Ok([value, &[number]].concat())),
            Some((1, _)) => Ok(Err(Rejection { index, error })),
            Some((2, _)) => Err(error),
            Some(_) => std::panic::resume_unwind(Box::new("flawed")),
        }
    }
}

#[async_trait]
impl Source for Step {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        (self.next, self.queue) = (
            resume.get("t").map_or(0, |id| id.as_bytes()[0] + 1),
            Some(queue),
        );
        Ok(Abilities::default().with_resume())
    }

    async fn pump(&mut self, _: u64) -> Result<Progress, Error> {
        let mut batch = Batch::new("t");
        for number in self.next..RECORDS.min(self.next + fastrand::u8(1..20)) {
            batch.push([number], &Record::new([number]));
            self.next += 1;
        }
        self.queue.as_ref().unwrap().consume_now(batch)?;
        Ok(match self.next {
            RECORDS => Progress::Finished,
            _ => Progress::Idle(Duration::from_millis(fastrand::u64(..100))),
        })
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        vec![Ok(()); ids.len()]
    }
}

#[async_trait]
impl Transform for Step {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.store = context.store.clone();
        Ok(())
    }

    async fn apply(&mut self, batch: &Batch) -> Result<Outcome, Error> {
        let (mut records, mut origins, mut rejections) = (Batch::new(""), Vec::new(), Vec::new());
        for (index, record) in (0..).zip(batch.iter()) {
            match self.number(index, record)? {
                Ok(value) if self.name == "holding" => self.store.set(
                    Some(index),
                    &format!("held {:03}", value[0]),
                    Some(value),
                    None,
                )?,
                Ok(value) => {
                    records.push([], &Record::new(value));
                    origins.push(index);
                }
                Err(rejection) => rejections.push(rejection),
            }
        }
        Ok(Outcome {
            output: Output::Rewrite { records, origins },
            rejections,
        })
    }

    fn tick_interval(&self) -> Option<Duration> {
        (self.name == "holding").then_some(Duration::from_millis(70))
    }

    async fn tick(&mut self, _: bool) -> Result<Released, Error> {
        let (held, mut batches) = (self.store.scan("held", None)?, Vec::new());
        for pair in held.chunks(2).take(3) {
            let batch = batches.push_mut(Batch::new(""));
            for (key, value) in pair {
                batch.push([], &Record::new(value.clone()));
                self.store.set(None, key, None, None)?;
            }
        }
        match fastrand::u8(..10) {
            0 => Err(Error::transient(code::UNAVAILABLE, "")),
            _ => Ok(Released {
                batches,
                more: !held.is_empty(),
            }),
        }
    }
}

#[async_trait]
impl Sink for Step {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.store = context.store.clone();
        self.abort().await
    }

    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>, Error> {
        let mut rejections = Vec::new();
        for (index, record) in (0..).zip(batch.iter()) {
            match self.number(index, record)? {
                Ok(value) => self.world.lock().pending.push(value),
                Err(rejection) => rejections.push(rejection),
            }
        }
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn is_transactional(&self) -> bool {
        self.world.lock().is_transactional
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        let world = self.world.lock();
        Ok(vec![(world.committed.len() + world.pending.len()) as u8])
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let (world, roll) = (&mut *self.world.lock(), fastrand::u8(..10));
        if roll != 0 {
            world.committed.append(&mut world.pending);
        }
        if roll < 2 {
            Err(Error::transient(code::UNAVAILABLE, ""))
        } else {
            Ok(())
        }
    }

    async fn abort(&mut self) -> Result<(), Error> {
        self.world.lock().pending.clear();
        Ok(())
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        Ok(usize::from(token[0]) == self.world.lock().committed.len())
    }
}

const STEPS: [&str; 4] = ["first", "holding", "behind it", "sink"];

#[async_trait]
impl Handler for Step {
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        let Some(Message { record, .. }) = &failure.message else {
            return Ok(Some(Response::Retry(Duration::ZERO).into()));
        };
        let (mut world, number) = (self.world.lock(), record.value.as_ref().unwrap()[0]);
        let step = STEPS.into_iter().find(|it| *it == failure.plugin).unwrap();
        let response = match world
            .flaw(step, number)
            .expect("only a flawed record is blamed")
            .1
        {
            0 => return Ok(Some(Response::Continue.into())),
            1 => return Ok(Some(Response::Discard.into())),
            2 => Response::Retry(Duration::ZERO),
            3 => Response::Replace(record.clone()),
            _ => Response::Fail,
        };
        world.healed.insert((step, number));
        Ok(Some(response.into()))
    }
}

#[tokio::test(start_paused = true)]
async fn each_step_counts_each_of_its_records_once() {
    let folder = tempfile::tempdir().unwrap();
    let state = StateFolder::new(folder.path().join("state"));
    for seed in 0..60 {
        fastrand::seed(seed);
        let (name, is_transactional) = (seed.to_string(), seed % 3 > 0);
        let world = Arc::new(Mutex::new(World {
            seed,
            is_transactional,
            ..World::default()
        }));
        let step = |name| Step {
            name,
            world: world.clone(),
            store: StateStore::default(),
            next: 0,
            queue: None,
        };
        let mut expected = Vec::from_iter((0..RECORDS).map(|it| vec![it]));
        for step in STEPS {
            expected.retain(|value| !world.lock().is_skipped(step, value[0]));
            expected
                .iter_mut()
                .zip(1..)
                .for_each(|(value, number)| value.push(number));
        }
        // The last runs are not stopped, and each gets past at least one Fail.
        let mut has_finished = false;
        for run in 0..60 {
            let (source, sink) = (
                Plugin::source("source", step("source")),
                Plugin::sink("sink", step("sink")),
            );
            let mut pipeline = Pipeline::new(state.clone(), &name, source, sink)
                .handler(Plugin::handler("judge", step("judge")));
            for name in &STEPS[..3] {
                pipeline = pipeline.transform(Plugin::transform(name, step(name)));
            }
            let patience = Duration::from_millis(if run < 4 {
                fastrand::u64(..200)
            } else {
                3_600_000
            });
            match pipeline.run_until(tokio::time::sleep(patience)).await {
                Ok(_) => has_finished = run >= 4,
                Err(fault) => {
                    assert_eq!(fault.error.cause, Cause::BadRecord, "seed {seed}: {fault}")
                }
            }
            if has_finished {
                break;
            }
        }
        assert!(has_finished, "seed {seed}");
        let store = state.store().await.unwrap();
        let counts = store.saved(&name).await.unwrap().counts;
        assert_eq!(
            (counts.read, counts.written),
            (RECORDS.into(), expected.len() as u64),
            "seed {seed}"
        );
        let journal = penstock_store::Journal::open(store, &name).await.unwrap();
        assert_eq!(
            journal.state_store("sink sink").get("count"),
            Ok(Some(vec![expected.len() as u8])),
            "seed {seed}"
        );
        if is_transactional {
            assert_eq!(world.lock().committed, expected, "seed {seed}");
        }
    }
}
