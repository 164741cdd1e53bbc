//! Runs that stop at the end that they saw at the start.

use super::*;

fn bounded(pulsar: &Pulsar, topic: &str, kind: &str) -> String {
    (pulsar.source(topic, kind)).replace("topic =", "follow = false, topic =")
}

fn sorted(project: &Project) -> Vec<u32> {
    let mut numbers = written(project);
    numbers.sort_unstable();
    numbers
}

#[test]
fn what_comes_after_the_start_is_left_to_the_next_run() {
    let pulsar = Pulsar::shared();
    for kind in ["failover", "shared"] {
        let (topic, project) = (pulsar.topic(3), Project::new());
        let first = format!("{topic}-partition-0");
        pulsar.send(&first, &numbered(0..11), &batches_of(4));
        let pipeline = |response: &str| {
            let rules = handler("rules", &format!("rules = [{{ response = {response} }}]"));
            bounded(&pulsar, &topic, kind) + &file_sink("max_record_bytes = 1") + &rules
        };
        project.write("p.toml", pipeline("'retry', delay = '200ms'"));
        let running = project.start("run p.toml");
        running.wait_for_log("retrying");
        pulsar.send(&topic, &numbered(10..30), &json!({}));
        project.write("p.toml", pipeline("'discard'"));
        running.finish().exits(0);
        assert_eq!(project.status("p.toml")["read"], 11, "{kind}");
        assert_eq!(pulsar.backlog(&topic), Some(20), "{kind}");

        project.write("p.toml", bounded(&pulsar, &topic, kind) + &file_sink(""));
        for _ in 0..2 {
            project.run("run p.toml").exits(0);
            assert_eq!(sorted(&project), Vec::from_iter(0..30), "{kind}");
            assert_eq!(pulsar.backlog(&topic), Some(0), "{kind}");
        }
        // The subscription's cursor would outlast a reset of the state alone.
        project.run("reset p.toml --yes").exits(0);
        project.run("run p.toml").exits(0).says("read 31,");
    }
}

#[test]
fn a_run_with_nothing_new_makes_up_for_lost_acknowledgements() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let topic = pulsar.topic(0);
    let pipeline = bounded(&pulsar, &topic, "failover") + &file_sink("");
    project.write("p.toml", pipeline).run("run p.toml").exits(0);
    let large = "1".to_owned() + &" ".repeat(6 << 20);
    let messages = [json!({ "value": "0" }), json!({ "value": large })];
    pulsar.send(&topic, &messages, &json!({ "chunking_enabled": true }));
    project.run("run p.toml").exits(0);
    pulsar.manage("POST", &format!("{topic}/subscription/s/resetcursor/0"), "");
    assert_eq!(pulsar.backlog(&topic), Some(3));
    project.run("run p.toml").exits(0);
    assert_eq!(written(&project), [0, 1]);
    assert_eq!(pulsar.backlog(&topic), Some(0));
}

#[test]
fn a_delayed_message_does_not_hold_up_a_shared_subscription() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (topic, mut messages) = (pulsar.topic(0), numbered(0..3));
    messages[1]["deliver_at"] = json!(4_000_000_000_000_u64);
    pulsar.send(&topic, &messages, &json!({}));
    project.write(
        "p.toml",
        bounded(&pulsar, &topic, "shared") + &file_sink(""),
    );
    project.run("run p.toml").exits(0);
    assert_eq!(sorted(&project), [0, 2]);
    assert_eq!(pulsar.backlog(&topic), Some(1));
}
