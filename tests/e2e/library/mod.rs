//! The public library, as a program that embeds it would use it.

mod commits;
mod consumer;
mod producer;
mod properties;
mod push;

use std::collections::BTreeMap;

use penstock::{Consumer, Error, Host, Message, MessageId, Record, Sent, Spec};

use crate::support::*;

/// Two topics, each of which holds records with the values 1 to some count.
struct Bench {
    project: Project,
    host: Host,
    spec: Spec,
    a: &'static str,
    b: &'static str,
}

impl Bench {
    /// One on a wasm source, and one on embedded topics.
    async fn both(count: u32) -> [Self; 2] {
        [Self::files(count), Self::topics(count).await]
    }

    fn files(count: u32) -> Self {
        let project = Project::new();
        let lines: String = (1..=count).map(|number| format!("{number}\n")).collect();
        project.write("in/a", &lines).write("in/b", &lines);
        Self {
            host: project.host(),
            project,
            spec: Spec::new("file-source")
                .set("path", "in/*")
                .allow_read("in"),
            a: "in/a",
            b: "in/b",
        }
    }

    async fn topics(count: u32) -> Self {
        let project = Project::new();
        let host = project.host();
        for topic in ["a", "b"] {
            produce(&host, topic, 1..=count).await;
        }
        Self {
            project,
            host,
            spec: Spec::new("topic")
                .set("topics", ["a", "b"])
                .set("follow", false),
            a: "a",
            b: "b",
        }
    }

    async fn open(&self, name: &str) -> Consumer {
        let source = self.host.source(&self.spec).await.unwrap();
        self.host.consumer(name, source).await.unwrap()
    }

    /// The ids of the first topic, as another consumer sees them.
    async fn ids(&self) -> Vec<MessageId> {
        let messages = self.rest("ids").await.into_iter();
        let ours = messages.filter(|message| message.topic == self.a);
        ours.map(|message| message.id).collect()
    }

    /// All that a consumer of this name has yet to acknowledge.
    async fn rest(&self, name: &str) -> Vec<Message> {
        let consumer = self.open(name).await;
        let messages = drain(&consumer).await;
        consumer.close().await;
        messages
    }
}

async fn produce(host: &Host, topic: &str, numbers: impl Iterator<Item = u32>) -> Vec<MessageId> {
    let sink = host
        .sink(&Spec::new("topic").set("topic", topic))
        .await
        .unwrap();
    let mut producer = host.producer("filler", sink, Vec::new()).await.unwrap();
    let mut receipts = Vec::new();
    for number in numbers {
        receipts.push(
            producer
                .send(&Record::new(number.to_string()))
                .await
                .unwrap(),
        );
    }
    producer.commit().await.unwrap();
    producer.close().await.unwrap();
    let sent = futures::future::join_all(receipts).await;
    let id = |sent| match sent {
        Ok(Sent::Written(Some((written_to, id)))) if written_to == topic => id,
        other => panic!("{other:?}"),
    };
    sent.into_iter().map(id).collect()
}

async fn drain(consumer: &Consumer) -> Vec<Message> {
    let mut messages = Vec::new();
    while let Some(message) = consumer.receive().await {
        messages.push(message.unwrap());
    }
    messages
}

fn number(message: &Message) -> u32 {
    let value = message.record.value.as_deref().unwrap();
    str::from_utf8(value).unwrap().parse().unwrap()
}

fn numbers(messages: &[Message], topic: &str) -> Vec<u32> {
    let ours = messages.iter().filter(|message| message.topic == topic);
    ours.map(number).collect()
}

/// `ok` or the error's code, in the order of the topics' names.
fn codes(results: BTreeMap<String, Result<(), Error>>) -> Vec<String> {
    let code = |result: Result<(), Error>| result.map_or_else(|error| error.code, |()| "ok".into());
    results.into_values().map(code).collect()
}

/// A program must be able to spawn every future, and share every handle.
#[tokio::test]
async fn the_whole_interface_can_move_between_threads() {
    let bench = std::sync::Arc::new(Bench::topics(2).await);
    let task = tokio::spawn(async move {
        let Bench { host, spec, .. } = &*bench;
        let copy = Spec::new("topic").set("topic", "copy");
        let (source, sink) = (host.source(spec).await?, host.sink(&copy).await?);
        let pipeline = host.pipeline("copier", source, sink);
        let pipeline = pipeline.handler(host.handler(&Spec::new("skip")).await?);
        let counts = pipeline.run().await?;

        let sink = host.sink(&copy).await?;
        let mut producer = host.producer("shop", sink, Vec::new()).await?;
        let receipt = producer.send(&Record::new("1")).await?;
        producer.abort().await?;
        producer.close().await?;
        assert_eq!(receipt.await.unwrap_err().code, "aborted");

        let consumer = bench.open("reader").await;
        let last = consumer.last_message_ids().await?;
        assert_eq!(
            codes(consumer.acknowledge_cumulative(last).await),
            ["ok", "ok"]
        );
        assert!(consumer.receive().await.is_none());
        consumer.close().await;
        Ok::<_, anyhow::Error>(counts.written)
    });
    assert_eq!(task.await.unwrap().unwrap(), 4);
}
