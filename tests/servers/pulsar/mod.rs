//! A broker to test against. The other end is Pulsar's own Python client, in `peer.py`.

mod access;
mod bounded;
mod consumer;
mod crashes;
mod damage;
mod history;
mod records;
mod routing;
mod schemas;
mod sink;
mod source;

use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use penstock::Spec;
use serde_json::{Value, json};

use crate::server::*;
use crate::support::*;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/servers/pulsar");

const KEYS: u32 = 50;

/// A second broker would take long to start, so the test that restarts this one waits its turn.
static IN_USE: RwLock<()> = RwLock::new(());

struct Pulsar {
    url: String,
    folder: PathBuf,
    _turn: Option<RwLockReadGuard<'static, ()>>,
}

impl Pulsar {
    fn at(name: &str) -> Self {
        let folder = folder_of(name);
        Self {
            url: fact(&folder, "plain"),
            folder,
            _turn: None,
        }
    }

    fn shared() -> Self {
        Self {
            _turn: Some(IN_USE.read().unwrap_or_else(PoisonError::into_inner)),
            ..Self::at("pulsar")
        }
    }

    /// Runs a test while no other uses the broker.
    fn alone(test: impl FnOnce(&Self)) {
        let _turn = IN_USE.write().unwrap_or_else(PoisonError::into_inner);
        test(&Self::at("pulsar"));
    }

    /// A cluster of the test's own.
    fn start(name: &str) -> Self {
        server("start", &folder_of(name));
        Self::at(name)
    }

    fn server(&self, verb: &str) {
        server(verb, &self.folder);
    }

    /// Calls the admin API, which has to agree.
    #[track_caller]
    fn admin(&self, method: &str, path: &str, body: &str) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "-X", method])
            .args(["-H", "Content-Type: application/json", "--data", body])
            .arg(format!("{}/admin/v2/{path}", fact(&self.folder, "admin")));
        let answer = Running::spawn(curl).finish();
        assert_eq!(answer.code, Some(0), "{path}: {answer:?}");
        serde_json::from_str(&answer.stdout).unwrap_or_default()
    }

    /// `path` begins with a topic of the default namespace.
    #[track_caller]
    fn manage(&self, method: &str, path: &str, body: &str) -> Value {
        self.admin(method, &format!("persistent/public/default/{path}"), body)
    }

    /// A new topic, which with 0 partitions is not partitioned.
    fn topic(&self, partitions: u32) -> String {
        let name = new_name();
        self.create(&name, partitions);
        name
    }

    /// Another application's subscription keeps its messages for the test to look at.
    fn create(&self, name: &str, partitions: u32) {
        match partitions {
            0 => self.manage("PUT", name, ""),
            _ => self.manage(
                "PUT",
                &format!("{name}/partitions"),
                &partitions.to_string(),
            ),
        };
        self.manage("PUT", &format!("{name}/subscription/other"), "");
    }

    /// A new topic with no subscription.
    fn unkept_topic(&self) -> String {
        let name = new_name();
        self.manage("PUT", &name, "");
        name
    }

    /// Has the broker close the topic's ledger and delete it, as it does within hours anyway.
    fn trim(&self, topic: &str) {
        self.manage("PUT", &format!("{topic}/unload"), "");
        wait_until("the ledger to be deleted", || {
            let stats = self.manage("GET", &format!("{topic}/internalStats"), "");
            self.manage("POST", &format!("{topic}/trim"), "");
            stats["numberOfEntries"] == 0
        });
    }

    /// What the broker says of the subscription `s`, for each partition.
    fn subscriptions(&self, topic: &str) -> Vec<Value> {
        let count = self.manage("GET", &format!("{topic}/partitions"), "")["partitions"].clone();
        let stats = match count.as_u64().unwrap() {
            0 => vec![self.manage("GET", &format!("{topic}/stats?getPreciseBacklog=true"), "")],
            _ => {
                let path = format!("{topic}/partitioned-stats?getPreciseBacklog=true");
                let all = self.manage("GET", &path, "");
                Vec::from_iter(all["partitions"].as_object().unwrap().values().cloned())
            }
        };
        let of = |stats: &Value| stats["subscriptions"]["s"].clone();
        stats.iter().map(of).collect()
    }

    /// The entries that `s` has yet to acknowledge, once it exists.
    fn backlog(&self, topic: &str) -> Option<u64> {
        let subscriptions = self.subscriptions(topic);
        subscriptions
            .iter()
            .map(|it| it["msgBacklog"].as_u64())
            .sum()
    }

    #[track_caller]
    fn wait_for_backlog(&self, topic: &str, entries: u64) {
        wait_until(&format!("a backlog of {entries}"), || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            self.backlog(topic) == Some(entries)
        });
    }

    fn peer(&self, verb: &str, topic: &str) -> Command {
        let mut python = Command::new(fact(&self.folder, "python"));
        python.args([&format!("{HERE}/peer.py"), verb, &self.url, topic]);
        python
    }

    fn start_sending(&self, topic: &str, messages: &[Value], options: &Value) -> Running {
        let input = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&input, json_lines(messages)).unwrap();
        let mut peer = self.peer("send", topic);
        peer.arg(options.to_string());
        Running::start(peer, input.reopen().unwrap().into())
    }

    /// `options` are those of the client's `create_producer`.
    fn send(&self, topic: &str, messages: &[Value], options: &Value) {
        (self.start_sending(topic, messages, options).finish()).exits(0);
    }

    /// Each message as an envelope, with its `topic` and `place`.
    fn read(&self, topic: &str) -> Vec<Value> {
        let read = Running::spawn(self.peer("read", topic)).finish();
        read.exits(0).json_lines()
    }

    fn spec(&self, topic: &str) -> Spec {
        (Spec::new("pulsar").set("url", &*self.url)).set("topic", topic)
    }

    fn table(&self, name: &str, settings: &str) -> String {
        let url = &self.url;
        format!("[{name}]\nplugin = 'pulsar'\nconfig = {{ url = '{url}', {settings} }}\n")
    }

    /// A `[source]` on the subscription `s`, of the type `kind`.
    fn source(&self, topic: &str, kind: &str) -> String {
        let settings =
            format!("topic = '{topic}', subscription = 's', subscription_type = '{kind}'");
        self.table("source", &settings)
    }

    fn sink(&self, topic: &str, settings: &str) -> String {
        self.table("sink", &format!("topic = '{topic}', {settings}"))
    }

    /// Runs `p.toml` until the subscription has acknowledged everything.
    #[track_caller]
    fn drain(&self, project: &Project, topic: &str) -> Finished {
        let running = project.start("run p.toml");
        self.wait_for_backlog(topic, 0);
        running.stop().exits(0)
    }
}

fn new_name() -> String {
    format!("t{:012x}", fastrand::u64(..1 << 48))
}

fn batches_of(messages: u32) -> Value {
    json!({ "batching_enabled": true, "batching_max_messages": messages })
}

/// Messages whose values are the numbers, under enough keys to reach every partition.
fn numbered(range: Range<u32>) -> Vec<Value> {
    let message = |n: u32| json!({ "key": format!("key {}", n % KEYS), "value": n.to_string() });
    range.map(message).collect()
}

fn json_lines(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// The numbers in a project's `out/lines`.
fn written(project: &Project) -> Vec<u32> {
    let text = project.read("out/lines");
    let whole_lines = &text[..text.rfind('\n').unwrap_or(0)];
    let parse = |line: &str| line.trim().parse().unwrap();
    whole_lines.lines().map(parse).collect()
}
