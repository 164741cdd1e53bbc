//! What the sink refuses, and where it puts the rest.

use super::*;

#[test]
fn one_oversized_record_among_a_thousand_is_one_dead_letter() {
    let pulsar = Pulsar::shared();
    for (topic_limit, size, says) in [
        (None, 6 << 20, "the broker's limit is 5242880"),
        (Some("2000"), 3000, "over the `maxMessageSize`"),
    ] {
        let (topic, project) = (pulsar.topic(0), Project::new());
        if let Some(limit) = topic_limit {
            let path = format!("{topic}/maxMessageSize");
            pulsar.manage("POST", &path, limit);
            wait_until("the limit", || pulsar.manage("GET", &path, "").is_number());
            // A topic is sure to know its policies once it has been loaded anew.
            pulsar.manage("PUT", &format!("{topic}/unload"), "");
        }
        let mut values: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
        values[400] = "x".repeat(size);
        project.write("in/a", values.join("\n") + "\n");
        let source = file_source("max_record_bytes = 10000000");
        project.write(
            "p.toml",
            source + &pulsar.sink(&topic, "") + &handler("skip", ""),
        );
        project.run("run p.toml").exits(0);

        let letters = project.dead_letters("p.toml");
        assert_eq!(column(&letters, "code"), ["record-too-large"]);
        assert_eq!(column(&letters, "position"), ["line 401"]);
        assert!(column(&letters, "message")[0].contains(says));
        values.remove(400);
        assert_eq!(column(&pulsar.read(&topic), "value"), values);
    }
}

#[test]
fn a_missing_topic_fails_each_record_until_it_is_there() {
    let (pulsar, project, topic) = (Pulsar::shared(), Project::new(), new_name());
    let pipeline = file_source("") + &pulsar.sink(&topic, "");
    let give_up = handler("rules", "rules = [{ response = 'continue' }]");
    project.write("in/a", "1\n2\n");
    project.write("p.toml", pipeline.clone() + &give_up);
    project
        .run("check p.toml")
        .says("cannot open at present: unknown-topic");
    project.run("run p.toml").exits(0);
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters, "code"), ["unknown-topic"; 2]);

    project.write("in/b", "3\n").write("p.toml", pipeline);
    let running = project.start("run p.toml");
    running.wait_for_log("unknown-topic");
    pulsar.manage("PUT", &format!("{topic}/partitions"), "2");
    running.finish().exits(0);
    assert_eq!(column(&pulsar.read(&topic), "value"), ["3"]);
}

#[test]
fn only_a_write_creates_a_topic_where_the_broker_allows_it() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let namespace = format!("public/{}", new_name());
    pulsar.admin("PUT", &format!("namespaces/{namespace}"), "{}");
    let policy = json!({ "allowAutoTopicCreation": true, "topicType": "partitioned", "defaultNumPartitions": 2 });
    let path = format!("namespaces/{namespace}/autoTopicCreation");
    pulsar.admin("POST", &path, &policy.to_string());
    let topics = || pulsar.admin("GET", &format!("persistent/{namespace}/partitioned"), "");
    let topic = format!("persistent://{namespace}/new");

    let stop = handler("rules", "rules = [{ response = 'fail' }]");
    project.write(
        "p.toml",
        pulsar.source(&topic, "shared") + &file_sink("") + &stop,
    );
    project.run("run p.toml").exits(1).says("unknown-topic");
    project.write("in/a", "1\n");
    project.write("p.toml", file_source("") + &pulsar.sink(&topic, ""));
    project
        .run("check p.toml")
        .says("cannot open at present: unknown-topic");
    assert_eq!(topics(), json!([]));
    project.run("run p.toml").exits(0);
    assert_eq!(topics(), json!([topic]));
}

#[test]
fn from_pulsar_to_pulsar_keys_keep_their_order_and_a_loop_is_refused() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (from, to) = (pulsar.topic(2), pulsar.topic(3));
    let source = pulsar.source(&from, "failover");
    let same = format!("persistent://public/default/{from}");
    project.write("p.toml", source.clone() + &pulsar.sink(&same, ""));
    project.run("run p.toml").exits(2).says("come round again");

    pulsar.send(&from, &numbered(0..5000), &batches_of(100));
    pulsar.drain(
        project.write("p.toml", source + &pulsar.sink(&to, "")),
        &from,
    );
    let read = pulsar.read(&to);
    // In Java, "key 0".hashCode() is 101942959, which leaves 1 when divided by 3.
    for key in 0..10 {
        let has_key = |it: &&Value| it["key"] == format!("key {key}");
        let found: Vec<_> = read.iter().filter(has_key).cloned().collect();
        let sent = (key..5000)
            .step_by(KEYS as usize)
            .map(|number| number.to_string());
        assert_eq!(column(&found, "value"), Vec::from_iter(sent));
        let partition = format!("{to}-partition-{}", (1 + key) % 3);
        assert!(found.iter().all(|it| it["topic"] == partition));
    }
    assert_eq!(read.len(), 5000);
}
