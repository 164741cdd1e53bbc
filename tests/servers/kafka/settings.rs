//! Settings and properties, and what happens without them.

use super::letters::headers;
use super::*;

/// In 2001, long before a stock topic's retention of seven days.
const LONG_AGO: i64 = 1_000_000_000_000;

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_retention_would_delete_at_once_is_rejected_and_its_letter_is_new() {
    let kafka = Kafka::shared();
    let began = jiff::Timestamp::now().as_millisecond();
    let input = [("old", LONG_AGO), ("ancient", -5), ("new", began)];
    let stamped = [("message.timestamp.type", "LogAppendTime")];
    for (config, settings, written, first_is_kept) in [
        (&[][..], "", &["new"][..], false),
        (&[], "transactional = false", &["new"], false),
        (
            &[],
            "old_timestamps = 'now'",
            &["old", "ancient", "new"],
            false,
        ),
        (&[], "old_timestamps = 'keep'", &["old", "new"], true),
        (&KEEP_FOR_EVER, "", &["old", "new"], true),
        (&stamped, "", &["old", "new"], false),
    ] {
        let (project, topic, dead) = (Project::new(), kafka.topic(1, config), kafka.topic(1, &[]));
        let tables = kafka.sink(&topic, settings) + &kafka.table("dead_letters", &dead, "");
        let host = project.host();
        let sink = host.sink(&Spec::new("topic").set("topic", "in")).await;
        let mut producer = host
            .producer("fill", sink.unwrap(), Vec::new())
            .await
            .unwrap();
        for (value, time) in input {
            let record = penstock::Record {
                timestamp: Some(time),
                ..penstock::Record::new(value)
            };
            producer.send(&record).await.unwrap();
        }
        producer.commit().await.unwrap();
        producer.close().await.unwrap();
        project.write(
            "p.toml",
            topic_source("topic = 'in'") + &tables + &handler("skip", ""),
        );
        run_until_read(&project, 3);
        let (records, letters) = (kafka.records(&topic), kafka.records(&dead));
        assert_eq!(column(&records, "payload"), written, "{settings}");
        assert_eq!(records[0]["ts"] == LONG_AGO, first_is_kept, "{settings}");
        assert_eq!(letters.len(), input.len() - written.len());
        for letter in &letters {
            let headers = headers(letter);
            assert!(letter["ts"].as_i64().unwrap() >= began);
            assert!(headers["penstock.errors.timestamp"].parse::<i64>().unwrap() <= LONG_AGO);
            assert!(headers["__connect.errors.exception.message"].contains("`old_timestamps`"));
        }
    }
}

#[test]
fn a_header_reaches_only_the_topics_that_the_file_allows() {
    let kafka = Kafka::shared();
    let [input, output, payroll, dead] = [(); 4].map(|()| kafka.topic(1, &[]));
    let routed = unique("routed");
    for (value, topic) in [
        ("own", &output),
        ("pay", &payroll),
        ("forged", &dead),
        ("aside", &routed),
    ] {
        kafka.produce(&input, value, &["-H", &format!("penstock.topic={topic}")]);
    }
    let project = Project::new();
    project.write(
        "p.toml",
        kafka.source(&input, "") + &kafka.sink(&output, ""),
    );
    project
        .run("run p.toml")
        .exits(1)
        .says("invalid-record")
        .says("`allowed_topics`");

    let tables = kafka.source(&input, "")
        + &kafka.sink(&output, "allowed_topics = ['routed_*']")
        + &kafka.table("dead_letters", &dead, "");
    project.write("p.toml", tables + &handler("skip", ""));
    run_until_read(&project, 4);
    assert_eq!(kafka.values(&output), ["own"]);
    assert_eq!(kafka.values(&routed), ["aside"]);
    assert_eq!(kafka.size(&payroll, 1), 0);
    let letters = kafka.records(&dead);
    let aims: Vec<_> = (letters.iter())
        .map(|letter| headers(letter)["penstock.errors.routed.to"])
        .collect();
    assert_eq!(aims, [&payroll, &dead]);
    assert!(
        !headers(&letters[0])
            .keys()
            .any(|name| name.starts_with("penstock.route"))
    );

    let sink = kafka.sink(&output, "allowed_topics = ['a/b']");
    project.write("p.toml", kafka.source(&input, "") + &sink);
    project
        .run("check p.toml")
        .exits(2)
        .says("`allowed_topics`");
}

#[test]
fn tls_trusts_the_systems_roots() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    let login = kafka.login("PLAIN", "sluice-gate");
    let login = login.replace("ssl.ca.location", "client.id");
    let properties = format!("properties = {{ {login}, debug = 'security' }}");
    project.write("in/a", "one\n");
    project.write(
        "p.toml",
        file_source("") + &kafka.secure().sink(&topic, &properties),
    );

    // The broker's certificate is not among them, so only the log can show that they are loaded.
    let mut run = project.command("run p.toml --log-level debug");
    run.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
    let refused = Running::spawn(run).finish().exits(1).says("unauthorized");
    refused.says("default CA certificate location for kafka to");

    let mut run = project.command("run p.toml");
    run.env("SSL_CERT_FILE", kafka.folder.join("ca.pem"));
    Running::spawn(run).finish().exits(0);
    assert_eq!(kafka.values(&topic), ["one"]);
}

#[test]
fn a_partition_with_no_offset_stops_if_the_reset_is_error() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    kafka.produce(&topic, &lines(0..3), &[]);
    for property in [
        "auto.offset.reset = 'error'",
        "topic.auto.offset.reset = 'ERROR'",
    ] {
        let source = kafka.source(&topic, &format!("properties.{property}"));
        project.write("p.toml", source + &file_sink(""));
        let run = project.run("run p.toml").exits(1);
        run.says("`auto.offset.reset` is `error`").says("read 0,");
    }
    let seek = format!("seek p.toml {topic}-0=at:0000000000000001");
    project.run(&seek).exits(0);
    run_until_read(&project, 2);
    assert_eq!(project.read("out/lines"), lines(1..3));
}

#[test]
fn uncommitted_records_can_be_read_but_uncommitted_offsets_are_waited_for() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    kafka.produce(&topic, &lines(0..2), &[]);
    let (writer, forerunner) = (kafka.transaction(), kafka.transaction());
    send(&writer, &topic, "2");
    let group: BaseConsumer = kafka.config().set("group.id", &topic).create().unwrap();
    let mut offsets = TopicPartitionList::new();
    (offsets.add_partition_offset(&topic, 0, Offset::Offset(2))).unwrap();
    let proof = group.group_metadata().unwrap();
    (forerunner.send_offsets_to_transaction(&offsets, &proof, TIMEOUT)).unwrap();

    let properties = "properties = { isolation.level = 'read_uncommitted', debug = 'protocol' }";
    project.write("p.toml", kafka.source(&topic, properties) + &file_sink(""));
    let mut running = project.start("run p.toml --log-level debug");
    running.wait_for_log("Received OffsetFetchResponse");
    forerunner.commit_transaction(TIMEOUT).unwrap();
    wait_for_read(&project, &mut running, 1);
    running.stop().exits(0);
    assert_eq!(project.read("out/lines"), "2\n");
}

#[test]
fn a_source_makes_its_topic_only_if_it_is_told_to() {
    let (kafka, project, topic) = (Kafka::shared(), Project::new(), unique("new"));
    let source = kafka.source(&topic, "properties.allow.auto.create.topics = true");
    project.write("p.toml", source + &file_sink(""));
    project.run("check p.toml").exits(0);
    project
        .run("check p.toml --offline")
        .exits(0)
        .says("without opening: source");
    let running = project.start("run p.toml");
    running.wait_for_log(&format!("now reading {topic}-0"));
    running.stop().exits(0);
}
