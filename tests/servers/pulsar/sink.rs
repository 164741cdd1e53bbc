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
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let namespace = format!("public/{}", new_name());
    let policies = json!({ "autoTopicCreationOverride": { "allowAutoTopicCreation": false } });
    pulsar.admin(
        "PUT",
        &format!("namespaces/{namespace}"),
        &policies.to_string(),
    );
    let topic = format!("{namespace}/missing");
    let pipeline = file_source("") + &pulsar.sink(&topic, "");
    let give_up = handler("rules", "rules = [{ response = 'continue' }]");
    project.write("in/a", "1\n2\n");
    project.write("p.toml", pipeline.clone() + &give_up);
    project
        .run("check p.toml")
        .exits(1)
        .says("does not open: unknown-topic");
    project.run("run p.toml").exits(0);
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters, "code"), ["unknown-topic"; 2]);

    project.write("in/b", "3\n").write("p.toml", pipeline);
    let running = project.start("run p.toml");
    running.wait_for_log("unknown-topic");
    pulsar.admin("PUT", &format!("persistent/{topic}/partitions"), "2");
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
        .exits(1)
        .says("does not open: unknown-topic");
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

#[test]
fn output_and_dead_letters_are_kept_in_topics_that_nobody_reads_yet() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (output, dead) = (new_name(), pulsar.unkept_topic());
    let letters = pulsar.table("dead_letters", &format!("topic = '{dead}'"));
    let steps = transform("json", "") + &letters + &handler("skip", "");
    project.write("in/a", "1\nbad\n");
    project.write(
        "p.toml",
        file_source("") + &pulsar.sink(&output, "") + &steps,
    );
    project.run("run p.toml").exits(0);

    let bare = pulsar.unkept_topic();
    let sink = pulsar.sink(&bare, "initial_subscription_name = ''");
    project.write("bare.toml", file_source("") + &sink);
    project.run("run bare.toml").exits(0);
    for topic in [&output, &dead] {
        pulsar.manage("PUT", &format!("{topic}/unload"), "");
        pulsar.manage("GET", &format!("{topic}/stats"), "");
        pulsar.manage("POST", &format!("{topic}/trim"), "");
    }
    pulsar.trim(&bare);
    let values = [&output, &dead, &bare].map(|it| column(&pulsar.read(it), "value").concat());
    assert_eq!(values, ["1", "bad", ""]);
}

#[test]
fn a_sink_that_may_not_make_its_subscription_writes_nothing() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (topic, token) = (pulsar.topic(0), fact(&pulsar.folder, "stranger-token"));
    pulsar.manage(
        "POST",
        &format!("{topic}/permissions/stranger"),
        r#"["produce"]"#,
    );
    let run = |settings: &str| {
        let sink = pulsar.sink(&topic, &format!("token = '{token}', {settings}"));
        project
            .write("p.toml", file_source("") + &sink)
            .run("run p.toml")
    };
    project.write("in/a", "1\n");
    run("").exits(1).says("initial_subscription_name");
    run("initial_subscription_name = ''").exits(0);
    assert_eq!(column(&pulsar.read(&topic), "value"), ["1"]);
}

#[test]
fn a_key_shared_subscription_gives_each_key_to_one_consumer() {
    let pulsar = Pulsar::shared();
    let topic = pulsar.topic(0);
    // Some neighbours have one key, and make a batch.
    let record = |n: u32| json!({ "key": format!("key {}", n / 3 % KEYS), "value": n.to_string() });
    let sent: Vec<_> = (0..900).map(record).collect();
    let mut peer = pulsar.peer("share", &topic);
    peer.arg("900");
    let consumers = Running::spawn(peer);
    consumers.wait_for_log("ready");
    records::write(&sent, &pulsar.sink(&topic, ""));
    let read = pulsar.read(&topic);
    assert_eq!(column(&read, "value"), column(&sent, "value"));
    assert!(read.iter().any(|it| it["place"][2] == 2));

    let shares = consumers.finish().exits(0).json_lines();
    let keys = shares.iter().map(|keys| keys.as_array().unwrap().len());
    assert_eq!(keys.clone().sum::<usize>(), KEYS as usize);
    assert!(keys.filter(|&count| count > 0).count() > 1);
}

#[test]
fn no_header_chooses_the_topic_and_no_old_timestamp_brings_expiry_forward() {
    let pulsar = Pulsar::shared();
    let (topic, other) = (pulsar.unkept_topic(), pulsar.topic(0));
    let headers = json!([{ "name": "penstock.topic", "value": other }]);
    let record = json!({ "value": "1", "timestamp": 1000, "headers": headers });
    records::write(
        &[record],
        &pulsar.sink(&topic, "initial_subscription_name = 's'"),
    );
    assert_eq!(pulsar.backlog(&topic), Some(1));
    assert!(pulsar.read(&other).is_empty());

    // A TTL goes by publish time, and so does this.
    let hour_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() - 3_600_000;
    pulsar.manage(
        "POST",
        &format!("{topic}/subscription/s/resetcursor/{hour_ago}"),
        "",
    );
    assert_eq!(pulsar.backlog(&topic), Some(1));
}
