//! A template chooses each record's topic.

use super::*;

fn to(topics: &[&str]) -> Vec<Value> {
    let line = |(number, to)| json!({ "to": to, "n": number });
    topics.iter().enumerate().map(line).collect()
}

fn arrived(pulsar: &Pulsar, topic: &str) -> Vec<u64> {
    let number = |value: &String| serde_json::from_str::<Value>(value).unwrap()["n"].as_u64();
    let values = column(&pulsar.read(topic), "value");
    values.iter().map(|it| number(it).unwrap()).collect()
}

#[test]
fn a_value_reaches_only_ordinary_topics_and_each_is_kept() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (input, parted, new, dead) = (pulsar.topic(0), pulsar.topic(2), new_name(), new_name());
    let (partition, long) = (format!("{parted}-partition-0"), "x".repeat(2000));
    let mut lines = to(&[&new, &parted, &new, &parted]);
    let hostile = [
        "__change_events",
        "a-s__transaction_pending_ack",
        "other/default/a",
        "../a",
        "a\"b",
        "a\0",
        "",
        &long,
        &partition,
    ];
    lines.extend(to(&hostile));
    lines.extend([json!({}), json!({ "to": input, "n": 7 })]);
    let message = |line: &Value| json!({ "key": "k", "value": line.to_string() });
    let messages = Vec::from_iter(lines.iter().map(message));
    pulsar.send(&input, &messages, &batches_of(100));
    let letters = pulsar.table(
        "dead_letters",
        &format!("topic = '{dead}.{{{{ .missing }}}}'"),
    );
    let source = pulsar.source(&input, "failover");
    let tables = source.clone() + &pulsar.sink("{{ .to }}", "") + &letters + &handler("skip", "");
    project.write("p.toml", tables).run("check p.toml").exits(0);
    pulsar.drain(&project, &input);

    let stats = pulsar.manage("GET", &format!("{new}/stats"), "");
    assert!(stats["subscriptions"]["penstock.keep"].is_object());
    assert_eq!(arrived(&pulsar, &new), [0, 2]);
    assert_eq!(arrived(&pulsar, &parted), [1, 3]);
    let letters = pulsar.read(&format!("{dead}.unrouted"));
    assert_eq!(column(&letters, "value"), column(&messages[4..], "value"));

    for (topic, says) in [
        ("public/{{ .to }}/a", "a tenant or a namespace"),
        ("pulsar/system/{{ .to }}", "system topics"),
        ("a-partition-{{ .to }}", "a single partition"),
        ("{{ $topic }}", "come round again"),
        ("a-{to}", "two braces"),
    ] {
        project.write("p.toml", source.clone() + &pulsar.sink(topic, ""));
        project.run("check p.toml").exits(2).says(says);
    }
}

#[test]
fn a_missing_or_terminated_topic_fails_only_its_own_records() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let namespace = format!("public/{}", new_name());
    let policies = json!({ "autoTopicCreationOverride": { "allowAutoTopicCreation": false } });
    let path = format!("namespaces/{namespace}");
    pulsar.admin("PUT", &path, &policies.to_string());
    for topic in ["open", "ended"] {
        pulsar.admin("PUT", &format!("persistent/{namespace}/{topic}"), "");
    }
    pulsar.admin(
        "POST",
        &format!("persistent/{namespace}/ended/terminate"),
        "",
    );
    let pipeline = |settings| {
        let sink = pulsar.sink(&format!("{namespace}/{{{{ .to }}}}"), settings);
        let give_up = handler(
            "rules",
            "rules = [{ code = ['unknown-topic', 'unsupported'], response = 'continue' }]",
        );
        project.write("p.toml", file_source("") + &sink + &give_up)
    };
    let lines = to(&[
        "missing", "open", "ended", "open", "ended", "missing", "missing",
    ]);
    project.write("in/a", json_lines(&lines));
    let limited = pipeline("max_destinations = 2").run("run p.toml");
    limited.exits(2).says("raise `max_destinations`");
    pipeline("").run("run p.toml").exits(0);

    assert_eq!(arrived(&pulsar, &format!("{namespace}/open")), [1, 3]);
    let (missing, ended) = ("unknown-topic", "unsupported");
    let codes = column(&project.dead_letters("p.toml"), "code");
    assert_eq!(codes, [missing, ended, ended, missing, missing]);
}
