//! A native source that hands its queue to the test, whose threads then push.

use std::sync::mpsc;
use std::thread;

use penstock::{Abilities, Batch, Context, Plugin, Position, Queue, Source, async_trait};

use super::*;

struct Push(mpsc::Sender<(Queue, BTreeMap<String, MessageId>)>);

#[async_trait]
impl Source for Push {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        self.0.send((queue, resume.clone())).unwrap();
        Ok(Abilities::default()
            .with_resume()
            .with_seek()
            .with_cumulative_ack())
    }

    /// It names no id for its new position, so the host has only the request to go by.
    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        vec![Ok(()); positions.len()]
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        vec![Ok(()); ids.len()]
    }
}

async fn open(project: &Project) -> (Consumer, Queue, BTreeMap<String, MessageId>) {
    let (sender, opened) = mpsc::channel();
    let source = Plugin::source("push", Push(sender));
    let consumer = project.host().consumer("reader", source).await.unwrap();
    let (queue, resume) = opened.recv().unwrap();
    (consumer, queue, resume)
}

fn id(number: u32) -> MessageId {
    MessageId::from_bytes(number.to_be_bytes())
}

/// The large key fills the queue after a few dozen.
fn batch(topic: &str, number: u32) -> Batch {
    let mut batch = Batch::new(topic);
    let key = Some(vec![0; 64 << 10]);
    batch.push(
        id(number),
        &Record {
            key,
            ..Record::new(number.to_string())
        },
    );
    batch
}

#[tokio::test]
async fn threads_push_records_and_errors_in_order_until_the_consumer_closes() {
    let project = Project::new();
    let (consumer, queue, _) = open(&project).await;
    let threads = ["a", "b"].map(|topic| {
        let queue = queue.clone();
        let push = move |number: u32| {
            let batch = batch(topic, number);
            if !number.is_multiple_of(100) {
                return queue.blocking_consume(batch);
            }
            let failed = batch.iter().next().map(|record| record.to_message());
            queue.notify_error(Error::bad_record("round", "too round"), failed)
        };
        thread::spawn(move || (1..u32::MAX).try_for_each(push))
    });
    let mut last = BTreeMap::from([("a".to_owned(), 0), ("b".to_owned(), 0)]);
    while last.values().any(|&last| last < 300) {
        let (message, failed) = match consumer.receive().await.unwrap() {
            Ok(message) => (message, false),
            Err(fault) => (*fault.failed.unwrap(), true),
        };
        let number = number(&message);
        assert_eq!(last.insert(message.topic, number), Some(number - 1));
        assert_eq!(failed, number.is_multiple_of(100));
    }
    consumer.close().await;
    for thread in threads {
        assert_eq!(thread.join().unwrap().unwrap_err().code, "closed");
    }
}

#[tokio::test]
async fn a_full_queue_holds_up_records_but_not_an_error() {
    let project = Project::new();
    let (consumer, queue, _) = open(&project).await;
    let mut count = 0;
    while futures::FutureExt::now_or_never(queue.consume(batch("a", count + 1))).is_some() {
        count += 1;
        assert!(count < 100, "the queue has no bound");
    }
    let error = Error::transient("unavailable", "the feed is down");
    queue.notify_error(error.clone(), None).unwrap();
    let pusher = thread::spawn(move || {
        queue.blocking_consume(batch("a", count + 1))?;
        queue.finish()
    });
    for expected in 1..=count {
        assert_eq!(
            number(&consumer.receive().await.unwrap().unwrap()),
            expected
        );
    }
    assert_eq!(consumer.receive().await, Some(Err(error.into())));
    assert_eq!(numbers(&drain(&consumer).await, "a"), [count + 1]);
    pusher.join().unwrap().unwrap();
}

#[tokio::test]
async fn nothing_from_before_a_seek_moves_the_position_even_if_the_source_names_no_id() {
    let project = Project::new();
    let (consumer, queue, _) = open(&project).await;
    for number in 1..=3 {
        queue.consume_now(batch("a", number)).unwrap();
    }
    consumer.receive().await.unwrap().unwrap();
    assert_eq!(
        codes(consumer.seek([("a", Position::At(id(10)))]).await),
        ["ok"]
    );
    queue.consume_now(batch("a", 10)).unwrap();
    assert_eq!(consumer.receive().await.unwrap().unwrap().id, id(10));
    for (number, code) in [(1, "invalid-id"), (2, "ok")] {
        assert_eq!(
            codes(consumer.acknowledge_cumulative([("a", id(number))]).await),
            [code]
        );
    }
    consumer.close().await;
    assert_eq!(open(&project).await.2, BTreeMap::new());
}

#[tokio::test]
async fn a_seek_to_any_time_can_be_saved() {
    let project = Project::new();
    for time in [i64::MAX, i64::MIN, 0] {
        let (consumer, ..) = open(&project).await;
        assert_eq!(
            codes(consumer.seek([("a", Position::Time(time))]).await),
            ["ok"]
        );
        consumer.close().await;
    }
}

#[tokio::test]
async fn records_whose_ids_begin_anew_after_a_reset_are_received() {
    let project = Project::new();
    let (consumer, queue, _) = open(&project).await;
    for number in [5, 1] {
        queue.consume_now(batch("a", number)).unwrap();
        queue.finish().unwrap();
        assert_eq!(numbers(&drain(&consumer).await, "a"), [number]);
        assert_eq!(
            codes(consumer.acknowledge([("a", id(number))]).await),
            ["ok"]
        );
        queue.reset("a").unwrap();
    }
    consumer.close().await;
    assert_eq!(open(&project).await.2["a"], id(1));
}
