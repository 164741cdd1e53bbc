//! Cases that the model test meets seldom or never.

use std::collections::BTreeMap;

use async_trait::async_trait;
use penstock_core::*;
use penstock_engine::Pipeline;
use penstock_store::StateFolder;

const LETTERS: &[u8] = b"abcdefghijklmnopqrst";

const RECORD_BYTES: usize = 8 << 20;

/// Gives one batch, with a record for each letter.
struct Letters;

#[async_trait]
impl Source for Letters {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        _: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let mut batch = Batch::new("letters");
        for &letter in LETTERS {
            batch.push([letter], &Record::new([letter]));
        }
        queue.consume_now(batch)?;
        queue.finish()?;
        Ok(Abilities::default())
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        vec![Ok(()); ids.len()]
    }
}

/// Makes a large record from each, and fails on a batch, as one that ran out of memory would.
struct Inflate;

#[async_trait]
impl Transform for Inflate {
    async fn apply(&mut self, batch: &Batch) -> Result<Outcome, Error> {
        if batch.len() > 1 {
            return Err(Error::bad_record("too-much", ""));
        }
        let mut records = Batch::new("");
        records.push(
            [],
            &Record::new(vec![
                batch.iter().next().unwrap().value().unwrap()[0];
                RECORD_BYTES
            ]),
        );
        Ok(Outcome {
            output: Output::Rewrite {
                records,
                origins: vec![0],
            },
            rejections: Vec::new(),
        })
    }
}

/// Tells the first byte of each record, a batch at a time.
struct Observe(std::sync::mpsc::Sender<Vec<u8>>);

#[async_trait]
impl Sink for Observe {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>, Error> {
        self.0
            .send(
                batch
                    .iter()
                    .map(|record| record.value().unwrap()[0])
                    .collect(),
            )
            .unwrap();
        Ok(Vec::new())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_transform_that_makes_much_from_little_is_passed_on_in_bounded_batches() {
    let (folder, (sender, batches)) = (tempfile::tempdir().unwrap(), std::sync::mpsc::channel());
    let pipeline = Pipeline::new(
        StateFolder::new(folder.path().join("state")),
        "p",
        Plugin::source("letters", Letters),
        Plugin::sink("observe", Observe(sender)),
    );
    let counts = pipeline
        .transform(Plugin::transform("inflate", Inflate))
        .run()
        .await
        .unwrap();
    assert_eq!((counts.read, counts.written), (20, 20));
    let batches: Vec<_> = batches.try_iter().collect();
    assert!(batches.iter().all(|batch| batch.len() <= 8), "{batches:?}");
    assert_eq!(batches.concat(), LETTERS);
}

/// Has no transactions. It rejects `b`, and takes `c` but cannot flush it.
struct Buffer(Vec<u8>);

#[async_trait]
impl Sink for Buffer {
    async fn write(&mut self, batch: &Batch) -> Result<Vec<Rejection>, Error> {
        let mut rejections = Vec::new();
        for (index, record) in (0..).zip(batch.iter()) {
            match record.value().unwrap()[0] {
                b'b' => {
                    let error = Error::bad_record("rejected", "");
                    rejections.push(Rejection { index, error });
                }
                letter => self.0.push(letter),
            }
        }
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        match std::mem::take(&mut self.0).contains(&b'c') {
            true => Err(Error::bad_record("unflushed", "")),
            false => Ok(()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_that_the_sink_holds_from_beyond_a_fail_is_not_laid_on_an_earlier_one() {
    let folder = tempfile::tempdir().unwrap();
    let state = StateFolder::new(folder.path().join("state"));
    let source = Plugin::source("letters", Letters);
    let sink = Plugin::sink("buffer", Buffer(Vec::new()));
    let end = Pipeline::new(state.clone(), "p", source, sink).run().await;
    assert_eq!(end.unwrap_err().failed.unwrap().id.as_bytes(), b"b");
    let saved = state.store().await.unwrap().saved("p").await.unwrap();
    assert_eq!((saved.counts.read, saved.counts.written), (1, 1));
}
