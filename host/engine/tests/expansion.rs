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
