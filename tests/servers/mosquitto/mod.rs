//! `mqtt-source` against Mosquitto, with its stock limits. mosquitto_pub publishes.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::server::*;
use crate::support::live::{numbers, retry_in_an_hour};
use crate::support::*;

/// A broker, and the first level of one test's topics there.
struct Topics {
    folder: PathBuf,
    root: String,
    project: Project,
}

impl Topics {
    fn new() -> Self {
        Self::at(folder_of("mosquitto"))
    }

    fn at(folder: PathBuf) -> Self {
        let (root, project) = (unique("topics"), Project::new());
        Self {
            folder,
            root,
            project,
        }
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", fact(&self.folder, "port"))
    }

    /// At QoS 1. `options` are split at spaces, and say what to make of `input`.
    fn publish(&self, topic: &str, options: &str, input: &str) {
        self.project.write(".published", input);
        let mut command = Command::new("mosquitto_pub");
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &fact(&self.folder, "port"),
            "-q",
            "1",
        ]);
        command
            .args(["-t", &format!("{}/{topic}", self.root)])
            .args(options.split(' '));
        let input = std::fs::File::open(self.project.path(".published")).unwrap();
        Running::start(command, input.into()).finish().exits(0);
    }

    fn count(&self, range: RangeInclusive<u64>) {
        self.publish("n", "-l", &numbers(range));
    }

    fn source(&self, filter: &str, settings: &str) -> String {
        format!(
            "[source]\nplugin = 'mqtt-source'\nallow = {{ net = ['{0}'] }}\n\
             config = {{ url = 'mqtt://{0}', topics = ['{1}/{filter}'], {settings} }}\n",
            self.address(),
            self.root
        )
    }

    /// Starts `p.toml` for the first time, and waits until it has written the retained message `0`.
    fn subscribe(&self, pipeline: String) -> Running {
        self.publish("n", "-r -s", "0");
        self.project.write("p.toml", pipeline);
        let running = self.project.start("run p.toml");
        self.project.wait_for_read("p.toml", 1);
        running
    }

    #[track_caller]
    fn wait_for(&self, last: u64) {
        let line = format!("\n{last}\n");
        wait_until("the last message", || {
            self.project.read("out/lines").contains(&line)
        });
    }
}

#[test]
fn the_source_conforms() {
    let topics = Topics::new();
    (1..=3).for_each(|n| topics.publish(&n.to_string(), "-r -s", "x"));
    let (address, root) = (topics.address(), &topics.root);
    let arguments = format!(
        "mqtt-source --allow-net {address} --set url=mqtt://{address} --set topics=[\"{root}/#\"]"
    );
    let applicable = "reads ids-rise lists-topics respects-room acknowledges not-owned invalid-id";
    assert_eq!(passed_rules(&arguments, &[]).join(" "), applicable);
}

#[test]
fn records_have_their_topic_and_properties_and_a_large_one_fails_alone() {
    let topics = Topics::new();
    let source = topics.source("+", "max_record_bytes = 8");
    let running = topics.subscribe(source + &topic_sink("topic = 'out'") + &handler("skip", ""));
    topics.publish("too/deep", "-s", "other");
    topics.publish("a", "-s", &"x".repeat(1 << 20));
    topics.publish("a", "-s", "123456789");
    topics.publish("b", "-V 5 -D publish user-property unit K -s", "12345678");
    topics.project.wait_for_read("p.toml", 4);
    topics.publish("c", "-q 0 -n", "");
    topics.project.wait_for_read("p.toml", 5);
    running.stop().exits(0);

    let records = topics.project.run("consume out --json").json_lines();
    assert_eq!(column(&records, "value"), ["0", "12345678", ""]);
    assert_eq!(
        records[0]["headers"][1],
        json!({ "name": "mqtt.retained", "value": "true" })
    );
    let topic = json!({ "name": "mqtt.topic", "value": format!("{}/b", topics.root) });
    assert_eq!(
        records[1]["headers"],
        json!([{ "name": "unit", "value": "K" }, topic])
    );
    let letters = topics.project.dead_letters("p.toml");
    assert_eq!(column(&letters, "code"), ["record-too-large"; 2]);
}

#[test]
fn a_restart_repeats_nothing_and_follows_the_filters() {
    let topics = Topics::new();
    let pipeline = |filter| topics.source(filter, "") + &file_sink("");
    topics.subscribe(pipeline("n")).stop().exits(0);
    topics.count(1..=500);
    topics.project.run("check p.toml").exits(0);
    topics.publish("m", "-r -s", "501");
    topics.project.write("p.toml", pipeline("m"));
    let running = topics.project.start("run p.toml");
    topics.wait_for(501);
    topics.count(900..=900);
    topics.publish("m", "-s", "502");
    topics.wait_for(502);
    running.stop().exits(0);
    assert_eq!(topics.project.read("out/lines"), numbers(0..=502));
}

#[test]
fn random_kills_lose_nothing() {
    const BURST: u64 = 400;
    for version in ["5", "3.1.1"] {
        let topics = Topics::new();
        let source = topics.source("#", &format!("version = '{version}'"));
        topics.subscribe(source + &file_sink("")).kill();
        let written =
            || BTreeSet::from_iter(topics.project.read("out/lines").lines().map(str::to_owned));
        let mut last = 0;
        for _ in 0..kills() {
            // Each round ends caught up, as the broker queues only 1,000 messages.
            let running = topics.project.start("run p.toml");
            topics.count(last + 1..=last + BURST / 2);
            topics.wait_for(last + BURST / 2);
            topics.count(last + BURST / 2 + 1..=last + BURST);
            std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..5000)));
            assert_eq!(running.kill().code, None);
            last += BURST;
        }
        let running = topics.project.start("run p.toml");
        topics.count(last + 1..=last + 1);
        topics.wait_for(last + 1);
        running.stop().exits(0);
        assert_eq!(written().len() as u64, last + 2);
    }
}

#[test]
fn a_burst_far_beyond_the_stock_queue_waits_for_a_reader_that_is_frozen() {
    let topics = Topics::new();
    let running = topics.subscribe(topics.source("#", "keep_alive = '10m'") + &file_sink(""));
    signal(&running, Signal::STOP);
    topics.count(1..=5000);
    signal(&running, Signal::CONT);
    topics.wait_for(5000);
    running.stop().exits(0);
    assert_eq!(topics.project.read("out/lines"), numbers(0..=5000));
}

#[test]
fn nothing_is_acknowledged_under_backpressure_and_the_connection_is_kept_alive() {
    let own = OwnServer::start("mosquitto", "held");
    let topics = Topics::at(own.folder.clone());
    let settings = fact(&own.folder, "mosquitto.conf") + "log_type all\n";
    own.stop();
    std::fs::write(own.folder.join("mosquitto.conf"), settings).unwrap();
    own.restart();
    let source = topics.source("#", "keep_alive = '6s', client_id = 'held'");
    let stuck = source.clone() + &file_sink("max_record_bytes = 8") + &retry_in_an_hour("rules");
    let running = topics.subscribe(stuck);
    let large = "x".repeat(1 << 20) + "\n";
    topics.publish("n", "-l", &large.repeat(24));
    let seen = |what| {
        fact(&own.folder, "log")
            .matches(&format!("Received {what} from held"))
            .count()
    };
    let before = seen("PINGREQ");
    wait_until("two more pings", || seen("PINGREQ") >= before + 2);
    assert_eq!(seen("PUBACK"), 1);
    running.kill();

    topics.project.write("p.toml", source + &file_sink(""));
    let running = topics.project.start("run p.toml");
    wait_until("all acknowledgements", || seen("PUBACK") >= 25);
    running.stop().exits(0);
    assert!(topics.project.read("out/lines") == "0\n".to_owned() + &large.repeat(24));
}

#[test]
fn skip_knows_a_message_that_is_delivered_again() {
    let topics = Topics::new();
    let running = topics.subscribe(topics.source("#", "") + &file_sink("max_record_bytes = 8"));
    topics.publish("n", "-l", "1\nfar too long\n2\n");
    running.finish().exits(1).says("record-too-large");
    topics.project.run("skip p.toml").exits(0);
    let running = topics.project.start("run p.toml");
    topics.wait_for(2);
    running.stop().exits(0);
    assert_eq!(topics.project.read("out/lines"), numbers(0..=2));
}

/// Every start stops, until the loss is accepted.
#[track_caller]
fn accept_loss(project: &Project, says: &str) -> Running {
    for _ in 0..2 {
        project
            .run("run p.toml")
            .exits(1)
            .says("history-lost")
            .says(says);
    }
    project.run("source p.toml accept-loss").exits(0);
    project.start("run p.toml")
}

#[test]
fn a_queue_that_overflowed_is_noticed() {
    let topics = Topics::new();
    topics
        .subscribe(topics.source("#", "") + &file_sink(""))
        .stop()
        .exits(0);
    topics.count(1..=1200);
    let running = topics.project.start("run p.toml");
    topics.wait_for(1000);
    topics.count(2000..=2000);
    running.finish().exits(1).says("max_queued_messages");
    let running = accept_loss(&topics.project, "between the packets 1001 and 1202");
    topics.wait_for(2000);
    running.stop().exits(0);
    assert_eq!(
        topics.project.read("out/lines"),
        numbers(0..=1000) + "2000\n"
    );
}

#[test]
fn a_lost_session_is_noticed() {
    let own = OwnServer::start("mosquitto", "forgets");
    let topics = Topics::at(own.folder.clone());
    let running = topics.subscribe(topics.source("#", "") + &file_sink(""));
    topics.count(1..=1);
    topics.wait_for(1);
    own.stop();
    own.restart();
    running.finish().exits(1).says("history-lost");
    topics.count(2..=2);
    let running = accept_loss(&topics.project, "lost this client's session");
    topics.wait_for(2);
    running.stop().exits(0);
}

#[test]
fn logins_tls_and_filters_are_checked() {
    let topics = Topics::new();
    let address = format!("127.0.0.1:{}", fact(&topics.folder, "tls_port"));
    let pipeline = |filter, settings: &str| {
        let source = topics
            .source(filter, settings)
            .replace(&topics.address(), &address);
        source.replace("mqtt://", "mqtts://penstock@") + &file_sink("")
    };
    let ca = format!("ca = '''{}''',", fact(&topics.folder, "server.pem"));
    for (filter, settings, says) in [
        ("#", "password = 'sluice-gate'".into(), "TLS with"),
        ("#", format!("{ca} password = 'wrong'"), "not authorized"),
        ("#/a", ca.clone(), "no topic filter"),
    ] {
        topics.project.write("p.toml", pipeline(filter, &settings));
        assert_ne!(topics.project.run("check p.toml").says(says).code, Some(0));
    }
    let running = topics.subscribe(pipeline("#", &format!("{ca} password = 'sluice-gate'")));
    running.stop().exits(0);
    assert_eq!(topics.project.read("out/lines"), "0\n");
}
