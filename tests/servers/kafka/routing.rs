//! A template chooses each record's topic.

use penstock::{Record, Sent};
use serde_json::json;

use super::*;

fn line(to: &str, number: u32) -> String {
    json!({ "to": to, "n": number }).to_string() + "\n"
}

fn arrived(kafka: &Kafka, topic: &str) -> Vec<u32> {
    let number = |value: &String| serde_json::from_str::<Value>(value).unwrap()["n"].as_u64();
    let values = kafka.values(topic);
    values.iter().map(|it| number(it).unwrap() as u32).collect()
}

#[test]
fn a_value_reaches_no_internal_or_source_topic_and_each_topic_refuses_only_its_own() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let [input, one, aside] = [(); 3].map(|()| kafka.topic(1, &[]));
    let small = kafka.topic(1, &[("max.message.bytes", "1000")]);
    let (missing, dead) = (unique("missing"), unique("dead"));
    let letters = ["unrouted", &missing, &input, &small].map(|it| format!("{dead}.{it}"));
    letters.iter().for_each(|it| kafka.create(it, 1, &[]));
    let mut text = String::from_iter((0..60).map(|n| line([&one, &small][n as usize % 2], n)));
    let long = "x".repeat(300);
    for hostile in ["../a", "a/b", "a\"b", "a\0", "", "..", &long] {
        text += &line(hostile, 0);
    }
    text += &(line(&missing, 60) + &line(&input, 61) + "{}\n");
    text += &format!(
        "{}\n",
        json!({ "to": small, "n": 62, "pad": "x".repeat(1000) })
    );
    // The stock separator of keys would cut JSON.
    kafka.produce(&input, &text, &["-K|"]);
    let header = format!("penstock.topic={aside}");
    kafka.produce(&input, &line(&one, 63), &["-K|", "-H", &header]);
    let settings = format!("allowed_topics = ['{aside}'], {NO_CREATION}");
    let tables = kafka.source(&input, "")
        + &kafka.sink("{{ .to }}", &settings)
        + &kafka.table("dead_letters", &format!("{dead}.{{{{ .to }}}}"), "")
        + &handler(
            "rules",
            "rules = [{ stage = 'write', response = 'continue' }]",
        );
    project.write("p.toml", tables).run("check p.toml").exits(0);
    run_until_read(&project, 72);

    assert_eq!(arrived(&kafka, &one), Vec::from_iter((0..60).step_by(2)));
    assert_eq!(arrived(&kafka, &small), Vec::from_iter((1..60).step_by(2)));
    assert_eq!(arrived(&kafka, &aside), [63]);
    assert_eq!(kafka.size(&input, 1), 72);
    assert_eq!(kafka.values(&letters[0]).len(), 8);
    for (topic, says) in
        letters[1..]
            .iter()
            .zip(["no topic", "come round again", "max.message.bytes"])
    {
        let records = kafka.records(topic);
        assert_eq!(records.len(), 1, "{topic}");
        let headers = letters::headers(&records[0]);
        assert!(headers["__connect.errors.exception.message"].contains(says));
    }

    let project = Project::new();
    project.write("in/a", line("__consumer_offsets", 0));
    for (topic, command, status, says) in [
        ("{{ .to }}", "run", 1, "as internal topics do"),
        ("_{{ .to }}", "check", 2, "as internal topics do"),
        ("a/{{ .to }}", "check", 2, "cannot be a topic"),
        ("a-{to}", "check", 2, "two braces"),
    ] {
        project.write("p.toml", file_source("") + &kafka.sink(topic, ""));
        let run = project.run(&format!("{command} p.toml"));
        run.exits(status).says(says);
    }
}

#[test]
fn records_arrive_once_across_kills_and_a_restored_state_stops() {
    const EACH: u32 = 3000;
    let (kafka, project, name) = (Kafka::shared(), Project::new(), unique("routed"));
    let regions = ["a", "b", "c"];
    let topics = regions.map(|region| format!("{name}.{region}"));
    // The others are made by the sink.
    kafka.create(&topics[0], 1, &[]);
    let pipeline = |topic: &str, settings: &str| {
        let tables = file_source("follow = true") + &kafka.sink(topic, settings);
        project.write("p.toml", tables + "[commit]\nbytes = 10000\n")
    };
    let template = format!("{name}.{{{{ .to }}}}");
    run_until_read(pipeline(&topics[0], "").write("in/a", line("a", 0)), 1);
    pipeline(&template, "");
    for kill in 0..4 {
        let size = kafka.size(&topics[0], 1);
        let numbers = 1 + kill * EACH..=(kill + 1) * EACH;
        let lines = numbers.map(|n| line(regions[n as usize % 3], n));
        project.append("in/a", String::from_iter(lines));
        let _running = project.start("run p.toml");
        let some = fastrand::i64(1..i64::from(EACH) / 3);
        wait_until("records", || kafka.size(&topics[0], 1) >= size + some);
    }
    let total = 4 * EACH + 1;
    run_until_read(&project, total.into());
    for (first, topic) in (0..).zip(&topics) {
        let expected = Vec::from_iter((first..total).step_by(3));
        assert!(arrived(&kafka, topic) == expected, "{topic}");
    }

    // The backup knows nothing of the only topic that is written after it.
    let backup = project.write("backup/state.db", "").path("backup/state.db");
    (project
        .database()
        .execute("VACUUM INTO ?", [backup.to_str()]))
    .unwrap();
    project.append("in/a", line("d", 0));
    run_until_read(&project, u64::from(total) + 1);
    let restored = project.run("run p.toml --state backup").exits(1);
    restored.says("history-lost").says("restored from a backup");

    project.append("in/a", line("e", 0) + &line("f", 1));
    let run = pipeline(&template, "max_destinations = 1").run("run p.toml");
    run.exits(2).says("raise `max_destinations`");
    run_until_read(pipeline(&topics[0], ""), u64::from(total) + 3);
    assert_eq!(arrived(&kafka, &topics[0]).last(), Some(&1));
}

#[test]
fn a_letter_is_superseded_only_by_its_key_in_its_own_compacted_topic() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let settings = [("cleanup.policy", "compact")];
    let [one, other] = [(); 2].map(|()| kafka.topic(1, &settings));
    let log = kafka.topic(1, &[]);
    let record = |to: &str, n: u32| json!({ "to": to, "n": n, "pad": "x".repeat(n as usize) });
    let lines = [
        (&one, 2001),
        (&other, 2002),
        (&log, 2003),
        (&one, 1),
        (&log, 3),
    ];
    let lines = lines.map(|(to, n)| format!("{}\n", record(to, n)));
    let pipeline = |settings| {
        let steps = transform("jq", "program = '.', key = '\"k\"'") + &handler("skip", "");
        project.write(
            "p.toml",
            file_source("") + &kafka.sink("{{ .to }}", settings) + &steps,
        )
    };
    pipeline("properties.message.max.bytes = 1000").write("in/a", lines.concat());
    project.run("run p.toml").exits(0);
    pipeline("").run("dead replay p.toml");
    let arrived = [&one, &other, &log].map(|topic| arrived(&kafka, topic));
    assert_eq!(arrived, [vec![1], vec![2002], vec![3, 2003]]);
}

#[test]
fn the_documented_header_gives_the_source_topic_without_its_partition() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let input = kafka.topic(1, &[]);
    kafka.produce(&input, "1\n", &[]);
    let header = r#"program = '.', headers.source = '$topic | sub("-[0-9]+$"; "")'"#;
    let sink = kafka.sink("copy.{{ $headers.source }}", "transactional = false");
    let pipeline = kafka.source(&input, "") + &transform("jq", header) + &sink;
    run_until_read(project.write("p.toml", pipeline), 1);
    kafka.produce(&input, "2\n", &[]);
    run_until_read(&project, 2);
    assert_eq!(kafka.values(&format!("copy.{input}")), ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn receipts_name_each_records_own_topic() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let (host, topics) = (project.host(), [(); 2].map(|()| kafka.topic(1, &[])));
    let sink = host.sink(&kafka.spec("{{ .to }}")).await.unwrap();
    let mut producer = host.producer("p", sink, Vec::new()).await.unwrap();
    let mut receipts = Vec::new();
    for topic in &topics {
        receipts.push(producer.send(&Record::new(line(topic, 0))).await.unwrap());
    }
    producer.commit().await.unwrap();
    producer.close().await.unwrap();
    for (topic, receipt) in topics.iter().zip(receipts) {
        let place = (
            format!("{topic}-0"),
            penstock::MessageId::from_bytes([0; 8]),
        );
        assert_eq!(receipt.await, Ok(Sent::Written(Some(place))));
    }
}
