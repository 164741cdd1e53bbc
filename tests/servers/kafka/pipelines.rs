//! Pipelines from the command line, while all goes well.

use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

use super::*;

#[test]
fn records_cross_whole_and_aborted_ones_do_not() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let [input, output] = [(); 2].map(|()| kafka.topic(1, &KEEP_FOR_EVER));
    let producer: BaseProducer = kafka
        .config()
        .set("transactional.id", &input)
        .create()
        .unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    let headers = [("a", Some("1")), ("a", Some("")), ("b", None)]
        .into_iter()
        .fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value })
        });
    for commit in [false, true] {
        producer.begin_transaction().unwrap();
        for (key, payload) in [
            (Some("k"), Some("v")),
            (Some("gone"), None),
            (None, Some("")),
            (Some(""), Some("é")),
        ] {
            let record = BaseRecord {
                key,
                payload,
                ..BaseRecord::to(&input)
            };
            producer
                .send(record.timestamp(1_700_000_000_123).headers(headers.clone()))
                .unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
        match commit {
            true => producer.commit_transaction(TIMEOUT).unwrap(),
            false => producer.abort_transaction(TIMEOUT).unwrap(),
        }
    }
    project.write(
        "p.toml",
        kafka.source(&input, "") + &kafka.sink(&output, ""),
    );
    let mut running = project.start("run p.toml");
    wait_for_read(&project, &mut running, 4);
    wait_until("no backlog", || {
        project.status("p.toml")["backlog_records"] == 0
    });
    running.stop().exits(0);
    let format = ["-f", "%K %k %S %s %T %h\n"];
    let written = kafka.committed_text(&output, &format);
    assert_eq!(written, kafka.committed_text(&input, &format));
    assert_eq!(
        written.lines().nth(1),
        Some("4 gone -1  1700000000123 a=1,a=,b=NULL")
    );
}

#[test]
fn every_codec_and_login_works_over_tls() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let secure = kafka.secure();
    let cases = [
        ("gzip", "PLAIN"),
        ("snappy", "SCRAM-SHA-256"),
        ("lz4", "SCRAM-SHA-512"),
        ("zstd", "PLAIN"),
    ];
    for (codec, mechanism) in cases {
        let (input, output) = (
            kafka.topic(1, &[]),
            kafka.topic(1, &[("max.message.bytes", "5000")]),
        );
        // It fits the topic only if it is compressed.
        let value = codec.repeat(10_000);
        kafka.produce(&input, &value, &["-z", codec]);
        let login = kafka.login(mechanism, "sluice-gate");
        let source = secure.source(&input, &format!("properties = {{ {login} }}"));
        let sink = secure.sink(
            &output,
            &format!("properties = {{ {login}, compression.type = '{codec}' }}"),
        );
        project.write("p.toml", source + &sink);
        let read = project.status("p.toml")["read"].as_u64().unwrap();
        run_until_read(&project, read + 1);
        assert_eq!(kafka.values(&output), [value]);
    }
}

#[test]
fn the_later_of_the_group_and_the_checkpoint_rules_unless_offsets_are_in_the_transaction() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic(1, &[]), kafka.topic(1, &[]));
    let rewind_group = |group: &str| {
        let consumer: BaseConsumer = kafka.config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&input, 0, Offset::Offset(1))
            .unwrap();
        consumer
            .commit(&list, rdkafka::consumer::CommitMode::Sync)
            .unwrap();
    };
    let [first, second, joint] = [(); 3].map(|()| Project::new());
    for project in [&first, &second] {
        project.write("p.toml", kafka.source(&input, "") + &file_sink(""));
    }
    kafka.produce(&input, &lines(0..3), &[]);
    run_until_read(&first, 3);
    kafka.produce(&input, &lines(3..5), &[]);
    run_until_read(&second, 2);
    assert_eq!(second.read("out/lines"), lines(3..5));
    kafka.produce(&input, &lines(5..6), &[]);
    run_until_read(&first, 4);
    rewind_group(&input);
    kafka.produce(&input, &lines(6..7), &[]);
    run_until_read(&first, 5);
    assert_eq!(first.read("out/lines"), lines(0..3) + &lines(5..7));

    let source = kafka.table("source", &input, &format!("group = '{output}'"));
    joint.write("p.toml", source + &kafka.sink(&output, ""));
    run_until_read(&joint, 7);
    rewind_group(&output);
    run_until_read(&joint, 13);
    assert_eq!(
        kafka.values(&output),
        [numbers(0..7), numbers(1..7)].concat()
    );
}

#[test]
fn several_topics_can_be_read_from_their_ends_and_written_without_transactions() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let [one, two, output] = [(); 3].map(|()| kafka.topic(1, &[]));
    kafka.produce(&one, "old\n", &[]);
    let brokers = &kafka.address;
    let source = format!(
        "[source]\nplugin = 'kafka'\nconfig = {{ brokers = ['{brokers}'], topics = ['{one}', '{two}'], \
         group = '{one}', properties.auto.offset.reset = 'latest' }}\n"
    );
    project.write(
        "p.toml",
        source + &kafka.sink(&output, "transactional = false"),
    );
    let mut running = project.start("run p.toml");
    wait_until("the start to be saved", || {
        kafka.committed(&one, &one, 1) == 1
    });
    for (read, topic) in [(1, &one), (2, &two)] {
        kafka.produce(topic, topic, &[]);
        wait_for_read(&project, &mut running, read);
    }
    running.stop().exits(0);
    assert_eq!(kafka.values(&output), [one, two]);
    assert_eq!(kafka.size(&output, 1), 2);
}

#[test]
fn a_partition_that_is_added_later_is_read_from_its_start() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    let source = kafka.source(
        &topic,
        "properties.topic.metadata.refresh.interval.ms = 3000",
    );
    project.write("p.toml", source + &file_sink(""));
    let mut running = project.start("run p.toml");
    running.wait_for_log("now reading");
    let more = rdkafka::admin::NewPartitions::new(&topic, 2);
    let added = block_on(kafka.admin.create_partitions([&more], &AdminOptions::new()));
    added.unwrap().remove(0).unwrap();
    kafka.wait_for_leaders(&topic, 2);
    kafka.produce(&topic, "new\n", &["-p", "1"]);
    wait_for_read(&project, &mut running, 1);
    assert!(!running.stop().exits(0).stderr.contains("WARN"));
    assert_eq!(project.read("out/lines"), "new\n");
}

#[test]
fn commands_leave_a_running_copy_alone_and_move_a_stopped_group() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let (input, output) = (kafka.topic(1, &[]), kafka.topic(1, &[]));
    project.write(
        "p.toml",
        kafka.source(&input, "") + &kafka.sink(&output, ""),
    );
    kafka.produce(&input, &lines(0..3), &[]);
    let mut running = project.start(&format!("run p.toml --instance {input}"));
    wait_for_read(&project, &mut running, 3);

    let elsewhere =
        |command: &str| project.run(&format!("{command} --state other --instance {input}"));
    let (partition, seek) = (
        format!("{input}-0"),
        format!("seek p.toml {input}-0=earliest"),
    );
    elsewhere("check p.toml").exits(0);
    project
        .run("check p.toml")
        .exits(0)
        .says("without opening: source\n");
    let positions = elsewhere("positions p.toml --json --new")
        .exits(0)
        .json_lines();
    assert_eq!(column(&positions, "last_position"), ["offset 2"]);
    let refused = elsewhere(&format!("{seek} --json --new"))
        .exits(1)
        .json_lines();
    assert_eq!(column(&refused, "code"), ["not-owned"]);
    kafka.produce(&input, &lines(3..4), &[]);
    wait_for_read(&project, &mut running, 4);
    // Neither a rebalance nor a fenced producer.
    assert_eq!(running.log().matches("now reading").count(), 1);
    assert!(!running.log().contains("WARN"));

    project.run(&seek).exits(0);
    wait_for_read(&project, &mut running, 8);
    running.stop().exits(0);
    let positions = project.run("positions p.toml --json").exits(0).json_lines();
    assert_eq!(
        (&positions[0]["topic"], &positions[0]["position"]),
        (&json!(partition), &json!("offset 3"))
    );
    elsewhere(&format!(
        "seek p.toml {partition}=at:0000000000000002 --new"
    ))
    .exits(0);
    run_until_read(&project, 10);
    assert_eq!(
        kafka.values(&output),
        [numbers(0..4), numbers(0..4), numbers(2..4)].concat()
    );
}

#[test]
fn a_load_with_no_keys_is_spread_over_the_partitions_unless_a_partitioner_is_chosen() {
    let kafka = Kafka::shared();
    let chosen = "properties = { partitioner = 'consistent' }";
    for (settings, used) in [("", 3), (chosen, 1)] {
        let (topic, project) = (kafka.topic(3, &[]), Project::new());
        project.write("in/a", lines(0..20_000));
        project.write("p.toml", file_source("") + &kafka.sink(&topic, settings));
        project.run("run p.toml").exits(0);
        let mut partitions = std::collections::BTreeMap::<_, Vec<u32>>::new();
        for line in kafka.committed_text(&topic, &["-f", "%p %s\n"]).lines() {
            let (partition, value) = line.split_once(' ').unwrap();
            (partitions.entry(partition.to_owned()).or_default()).push(value.parse().unwrap());
        }
        assert_eq!(partitions.len(), used);
        assert!(
            partitions
                .values()
                .all(|it| it.len() > 1000 && it.is_sorted())
        );
        let mut all = Vec::from_iter(partitions.into_values().flatten());
        all.sort();
        assert!(all.into_iter().eq(0..20_000));
    }
}
