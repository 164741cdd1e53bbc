//! A broker to test against. What Penstock wrote is read back by kcat, a separate program.

mod bounded;
mod commits;
mod consumer;
mod faults;
mod lake;
mod letters;
mod network;
mod origins;
mod pipelines;
mod producer;
mod routing;
mod scale;
mod settings;
mod turns;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::executor::block_on;
use penstock::Spec;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use rustix::process::Signal;
use serde_json::Value;

use crate::server::*;
use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(60);

/// For a sink that is to find a topic missing. A stock broker would make it.
const NO_CREATION: &str = "properties.allow.auto.create.topics = false";

/// For a topic that is to take records with old timestamps.
const KEEP_FOR_EVER: [(&str, &str); 1] = [("retention.ms", "-1")];

struct Kafka {
    folder: PathBuf,
    address: String,
    admin: AdminClient<DefaultClientContext>,
}

impl Kafka {
    /// The broker that all tests share.
    fn shared() -> Self {
        Self::at(folder_of("kafka"))
    }

    /// A cluster of the test's own, which it stops when it is done.
    fn apart(name: &str) -> Self {
        let folder = folder_of(&format!("kafka.{name}"));
        server("start", &folder);
        Self::at(folder)
    }

    fn at(folder: PathBuf) -> Self {
        let address = fact(&folder, "plain");
        let admin = ClientConfig::new()
            .set("bootstrap.servers", &address)
            .set("isolation.level", "read_uncommitted")
            .set("allow.auto.create.topics", "false")
            .create();
        Self {
            folder,
            address,
            admin: admin.unwrap(),
        }
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        config
    }

    /// For making tables that name the listener with TLS and SASL.
    fn secure(&self) -> Self {
        Self {
            address: fact(&self.folder, "secure"),
            ..Self::at(self.folder.clone())
        }
    }

    /// The properties for that listener.
    fn login(&self, mechanism: &str, password: &str) -> String {
        format!(
            "security.protocol = 'sasl_ssl', ssl.ca.location = '{}/ca.pem', sasl.mechanism = '{mechanism}', \
             sasl.username = 'penstock', sasl.password = '{password}'",
            self.folder.display()
        )
    }

    /// A new topic.
    fn topic(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let name = unique("topic");
        self.create(&name, partitions, settings);
        name
    }

    fn create(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        let created = block_on(self.admin.create_topics([&topic], &AdminOptions::new()));
        created.unwrap().remove(0).unwrap();
        self.wait_for_leaders(name, partitions);
    }

    fn wait_for_leaders(&self, name: &str, partitions: i32) {
        wait_until("the topic to have leaders", || {
            let client = self.admin.inner();
            // Otherwise the client goes by what it has heard before.
            client.fetch_metadata(Some(name), TIMEOUT).unwrap();
            (0..partitions).all(|index| client.fetch_watermarks(name, index, TIMEOUT).is_ok())
        });
    }

    fn delete(&self, topic: &str) {
        let deleted = block_on(self.admin.delete_topics(&[topic], &AdminOptions::new()));
        deleted.unwrap().remove(0).unwrap();
        wait_until("the topic to go", || {
            let metadata = self.admin.inner().fetch_metadata(Some(topic), TIMEOUT);
            metadata.unwrap().topics()[0].error().is_some()
        });
    }

    /// As if its offsets had expired.
    fn delete_group(&self, group: &str) {
        wait_until("the group to be deleted", || {
            let deleted = block_on(self.admin.delete_groups(&[group], &AdminOptions::new()));
            deleted.unwrap().remove(0).is_ok()
        });
    }

    fn cluster(&self) -> String {
        self.admin.inner().fetch_cluster_id(TIMEOUT).unwrap()
    }

    /// A producer with transactions, and one of them begun.
    fn transaction(&self) -> BaseProducer {
        self.transaction_as(&unique("other"))
    }

    /// This aborts any that is open under the same id.
    fn transaction_as(&self, id: &str) -> BaseProducer {
        let mut config = self.config();
        let producer: BaseProducer = config.set("transactional.id", id).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        producer.begin_transaction().unwrap();
        producer
    }

    /// Deletes the records of partition 0 before `offset`, as retention would.
    fn trim(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset))
            .unwrap();
        block_on(self.admin.delete_records(&list, &AdminOptions::new())).unwrap();
    }

    /// The offsets used so far, by records committed or not and by the markers of transactions.
    fn size(&self, topic: &str, partitions: i32) -> i64 {
        let end = |index| {
            self.admin
                .inner()
                .fetch_watermarks(topic, index, TIMEOUT)
                .unwrap()
                .1
        };
        (0..partitions).map(end).sum()
    }

    /// The sum of a group's offsets.
    fn committed(&self, group: &str, topic: &str, partitions: i32) -> i64 {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, partitions - 1);
        // A broker that has just started, or had no group before, is not its coordinator yet.
        let offsets = wait_for("the group's offsets", || {
            consumer.committed_offsets(list.clone(), TIMEOUT).ok()
        });
        offsets
            .to_topic_map()
            .values()
            .map(|offset| offset.to_raw().unwrap().max(0))
            .sum()
    }

    fn kcat(&self, topic: &str) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-q", "-b", &self.address, "-t", topic]);
        kcat
    }

    /// Each line is a value, or `KEY:VALUE`. `options` are kcat's.
    fn produce(&self, topic: &str, lines: &str, options: &[&str]) {
        let mut kcat = self.kcat(topic);
        kcat.args([
            "-P",
            "-K:",
            "-X",
            "partitioner=murmur2_random",
            "-X",
            "enable.idempotence=true",
        ]);
        let mut kcat = kcat.args(options).stdin(Stdio::piped()).spawn().unwrap();
        std::io::Write::write_all(&mut kcat.stdin.take().unwrap(), lines.as_bytes()).unwrap();
        assert!(kcat.wait().unwrap().success());
    }

    fn read(&self, topic: &str, isolation: &str, format: &[&str]) -> String {
        let mut kcat = self.kcat(topic);
        kcat.args([
            "-C",
            "-e",
            "-o",
            "beginning",
            "-X",
            "fetch.wait.max.ms=20",
            "-X",
        ]);
        kcat.arg(format!("isolation.level={isolation}"))
            .args(format);
        Running::spawn(kcat).finish().exits(0).stdout
    }

    /// What a reader of committed records sees, once no transaction is open.
    fn committed_text(&self, topic: &str, format: &[&str]) -> String {
        let consumer: BaseConsumer = self.config().create().unwrap();
        let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap();
        let partitions = metadata.topics()[0].partitions().len() as i32;
        wait_until("transactions to end", || {
            let stable = |index| consumer.fetch_watermarks(topic, index, TIMEOUT).unwrap().1;
            (0..partitions).map(stable).sum::<i64>() == self.size(topic, partitions)
        });
        self.read(topic, "read_committed", format)
    }

    fn values(&self, topic: &str) -> Vec<String> {
        self.committed_text(topic, &[])
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// With `partition`, `offset`, `ts`, `key`, `payload` and `headers`.
    fn records(&self, topic: &str) -> Vec<Value> {
        let text = self.committed_text(topic, &["-J"]);
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn spec(&self, topic: &str) -> Spec {
        Spec::new("kafka")
            .set("brokers", &*self.address)
            .set("topic", topic)
    }

    /// The table `name` of a pipeline file. `settings` are more of its config.
    fn table(&self, name: &str, topic: &str, settings: &str) -> String {
        let brokers = &self.address;
        format!(
            "[{name}]\nplugin = 'kafka'\nconfig = {{ brokers = '{brokers}', topic = '{topic}', {settings} }}\n"
        )
    }

    /// A `[source]` in a group that is named as its topic.
    fn source(&self, topic: &str, settings: &str) -> String {
        self.table("source", topic, &format!("group = '{topic}', {settings}"))
    }

    fn sink(&self, topic: &str, settings: &str) -> String {
        self.table("sink", topic, settings)
    }
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn lines(range: std::ops::Range<u32>) -> String {
    numbers(range).join("\n") + "\n"
}

/// Waits until the pipeline `p.toml` has committed so many records, over all its runs.
#[track_caller]
fn wait_for_read(project: &Project, running: &mut Running, read: u64) {
    wait_until(&format!("{read} records to be read"), || {
        assert!(!running.has_ended(), "the pipeline has ended");
        std::thread::sleep(Duration::from_millis(100));
        project.status("p.toml")["read"].as_u64().unwrap() >= read
    });
}

/// Runs `p.toml` until then, and stops it.
#[track_caller]
fn run_until_read(project: &Project, read: u64) -> Finished {
    let mut running = project.start("run p.toml");
    wait_for_read(project, &mut running, read);
    running.stop().exits(0)
}

/// Sends a value, and waits for it to arrive.
fn send(producer: &BaseProducer, topic: &str, value: &str) {
    let record = BaseRecord::<(), _>::to(topic).payload(value);
    producer.send(record).unwrap();
    producer.flush(TIMEOUT).unwrap();
}

/// Gives the project a state folder of format 1, in which `p.toml` has run before.
fn first_format(project: &Project) -> Database {
    let fixture = include_bytes!("../../fixtures/state-v1/state.db");
    let database = project.write(".penstock/state.db", fixture).database();
    let insert = "INSERT INTO pipelines (id, name, instance) VALUES (100, 'p', ?)";
    database.execute(insert, [unique("copy")]).unwrap();
    database
}
