//! What stateless plugins are spared changes nothing of the outcome.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::*;
use penstock_engine::Pipeline;
use penstock_store::{Filter, StateFolder};

const RECORDS: u16 = 3000;

/// Reports the records that are `bad`.
struct Numbers {
    bad: fn(u16) -> bool,
    /// Each ten are a transaction.
    has_transactions: bool,
}

#[async_trait]
impl Source for Numbers {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        _: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let mut batch = Batch::new("numbers");
        for number in 0..RECORDS {
            if self.has_transactions && number % 10 == 0 {
                let before = std::mem::replace(&mut batch, Batch::new("numbers"));
                let after = before.len() as u32;
                let marks = [false, true].map(|begins| queue::Mark { after, begins });
                queue.consume_marked(before, &marks[usize::from(number == 0)..])?;
            }
            let (id, record) = (number.to_be_bytes(), Record::new(number.to_string()));
            if number % 500 == 0 || (self.bad)(number) {
                queue.consume_now(std::mem::replace(&mut batch, Batch::new("numbers")))?;
            }
            if (self.bad)(number) {
                let (topic, id) = ("numbers".into(), MessageId::from_bytes(id));
                queue.notify_error(error(number), Some(Message { topic, id, record }))?;
            } else {
                batch.push(id, &record);
            }
        }
        queue.consume_now(batch)?;
        queue.finish().map(|()| Abilities::default().with_resume())
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        vec![Ok(()); ids.len()]
    }
}

fn number(value: Option<&[u8]>) -> u16 {
    str::from_utf8(value.unwrap()).unwrap().parse().unwrap()
}

fn error(number: u16) -> Error {
    let code = ["odd", "even"][usize::from(number.is_multiple_of(2))];
    Error::bad_record(code, format!("no. {number} of swordfish"))
        .with_detail("n", format!("swordfish {number}"))
}

fn rejections(batch: &Batch, is_bad: impl Fn(u16) -> bool) -> Vec<Rejection> {
    let numbers = (0..).zip(batch.iter().map(|it| number(it.value())));
    numbers
        .filter(|it| is_bad(it.1))
        .map(|(index, number): (u32, u16)| Rejection {
            index,
            error: error(number),
        })
        .collect()
}

#[derive(Clone, Default)]
struct Part {
    is_stateless: bool,
    /// Whether the sink rejects records, in place of the transform.
    is_at_sink: bool,
    max_skipped: Option<u64>,
    opens: Arc<AtomicUsize>,
    largest_call: Arc<AtomicUsize>,
    written: Arc<Mutex<Vec<u16>>>,
}

/// Slow. It filters out some records, and in some calls rewrites the others.
#[async_trait]
impl Transform for Part {
    async fn open(&mut self, _: &Context) -> Result<(), Error> {
        self.opens.fetch_add(1, SeqCst);
        Ok(())
    }

    async fn apply(&mut self, batch: &Batch) -> Result<Outcome, Error> {
        tokio::time::sleep(Duration::from_millis(batch.len() as u64)).await;
        if batch.iter().any(|it| number(it.value()) == 1001) {
            return Err(Error::bad_record("poison", ""));
        }
        let is_bad = |it| !self.is_at_sink && it % 3 == 1;
        let is_kept = |it| !is_bad(it) && it % 10 > 0;
        let origins = Vec::from_iter(
            (0..batch.len() as u32).filter(|&it| is_kept(number(batch.get(it as usize).value()))),
        );
        let mut records = Batch::new("");
        origins
            .iter()
            .for_each(|&it| records.extend(batch, it as usize..it as usize + 1));
        let output = if fastrand::bool() {
            Output::Keep(origins)
        } else {
            Output::Rewrite { records, origins }
        };
        Ok(Outcome {
            output,
            rejections: rejections(batch, is_bad),
        })
    }

    fn replica(&self) -> Option<Box<dyn Transform>> {
        self.is_stateless.then(|| Box::new(self.clone()) as _)
    }
}

#[async_trait]
impl Sink for Part {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>, Error> {
        let is_bad = |it| self.is_at_sink && it % 3 == 1;
        self.written.lock().extend(
            batch
                .iter()
                .map(|it| number(it.value()))
                .filter(|&it| !is_bad(it)),
        );
        Ok(rejections(batch, is_bad))
    }

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn declare(&self) -> Declaration {
        Declaration::appends()
    }
}

/// With a limit it is a budget. Otherwise it decides, and says what it was shown.
#[async_trait]
impl Handler for Part {
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        let number = number(failure.message.as_ref().unwrap().record.value.as_deref());
        let response = match self.max_skipped {
            Some(most) => {
                return Ok((failure.records_skipped >= most).then(|| Response::Fail.into()));
            }
            None if number.is_multiple_of(301) => {
                Response::Replace(Record::new((number + 1).to_string()))
            }
            None if number.is_multiple_of(7) => Response::Discard,
            None => Response::Continue,
        };
        // Stages count their skips side by side, so those of the sink are exact only if it is alone.
        let skipped = if self.is_at_sink || !number.is_multiple_of(100) {
            0
        } else {
            failure.records_skipped
        };
        let reason = if !number.is_multiple_of(50) {
            String::new()
        } else {
            format!("{} {skipped}", failure.records_read)
        };
        Ok(Some(Verdict { response, reason }))
    }

    fn is_stateless(&self) -> bool {
        self.is_stateless
    }

    async fn handle_all(&mut self, failures: &Failures<'_>) -> Result<Vec<Option<Verdict>>, Error> {
        self.largest_call.fetch_max(failures.cases.len(), SeqCst);
        let mut verdicts = Vec::new();
        for case in failures.cases {
            verdicts.push(self.handle(&failures.failure(case)).await?);
        }
        Ok(verdicts)
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_and_batches_of_failures_give_what_one_by_one_does() {
    text::add_secret("WORD", "swordfish");
    let folder = tempfile::tempdir().unwrap();
    let state = StateFolder::new(folder.path().join("state"));
    let store = state.store().await.unwrap();
    let [none, scattered, in_runs]: [fn(u16) -> bool; 3] =
        [|_| false, |it| it % 5 < 2, |it| it % 100 < 60];
    // Of those that the transform would reject. The few that it gets void what was decided ahead.
    let in_place_of_most: fn(u16) -> bool = |it| it % 3 == 1 && it % 198 != 1;
    let cases = [
        (none, false, true, false, 777),
        (none, false, true, false, u64::MAX),
        (none, false, true, true, u64::MAX),
        (scattered, false, false, false, 777),
        (scattered, false, false, false, u64::MAX),
        (scattered, true, false, false, 777),
        (scattered, true, false, false, u64::MAX),
        (in_runs, false, true, false, 777),
        (in_runs, false, true, false, u64::MAX),
        (in_place_of_most, false, true, false, 777),
        (in_place_of_most, false, true, false, u64::MAX),
    ];
    for (case, (bad, has_transactions, has_transform, is_at_sink, max_skipped)) in
        cases.into_iter().enumerate()
    {
        let mut outcomes = Vec::new();
        for is_stateless in [false, true] {
            let (name, part) = (
                format!("{case} {is_stateless}"),
                Part {
                    is_stateless,
                    is_at_sink,
                    ..Part::default()
                },
            );
            let budget = Part {
                max_skipped: Some(max_skipped),
                ..part.clone()
            };
            let mut pipeline = Pipeline::new(
                state.clone(),
                &name,
                Plugin::source(
                    "numbers",
                    Numbers {
                        bad,
                        has_transactions,
                    },
                ),
                Plugin::sink("sink", part.clone()),
            );
            if has_transform {
                pipeline = pipeline.transform(Plugin::transform("slow", part.clone()));
            }
            let end = pipeline
                .handler(Plugin::handler("budget", budget))
                .handler(Plugin::handler("judge", part.clone()))
                .run()
                .await;
            assert_eq!(end.is_err(), max_skipped == 777);
            assert_eq!(part.largest_call.load(SeqCst) > 16, is_stateless);
            let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
            assert_eq!(
                part.opens.load(SeqCst) > 1,
                is_stateless && has_cores && has_transform
            );
            let letters = store
                .letters(&name, &Filter::default(), 0)
                .await
                .unwrap()
                .into_iter();
            let letters = letters.map(
                |Letter {
                     number,
                     incident: it,
                     ..
                 }| {
                    (
                        number,
                        it.message,
                        it.error,
                        it.position,
                        it.reason,
                        it.handler,
                    )
                },
            );
            let mut written = part.written.lock().clone();
            // A sink without transactions gets a replacement behind later records.
            if is_at_sink {
                written.sort();
            }
            outcomes.push((
                end.err(),
                store.saved(&name).await.unwrap().counts,
                written,
                Vec::from_iter(letters),
            ));
        }
        assert!(outcomes[0].3.len() > 600);
        assert!(!format!("{:?}", outcomes[1].3).contains("swordfish"));
        assert!(outcomes[0] == outcomes[1], "{case}");
    }
}
