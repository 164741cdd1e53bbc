//! Brokers that stop or refuse, and topics that lose what was to be read.

use std::time::Instant;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::*;

#[test]
fn a_broker_that_stops_shows_in_status_and_nothing_is_lost() {
    let (kafka, other) = (Kafka::apart("outage"), Kafka::shared());
    let [input, copy, from_file, loose] = [(); 4].map(|()| kafka.topic(1, &[]));
    let abroad = other.topic(1, &[]);
    let source = |group: &str| kafka.table("source", &input, &format!("group = '{group}'"));
    // A lone broker that times out a transaction while it starts can fail to write the marker,
    // and the aborted records then count as part of that producer's next transaction.
    let patient = "properties.transaction.timeout.ms = 600000";
    let mut pipelines = [
        source("copy") + &kafka.sink(&copy, patient),
        source("abroad") + &other.sink(&abroad, ""),
        file_source("follow = true") + &kafka.sink(&from_file, patient),
        file_source("follow = true") + &kafka.sink(&loose, "transactional = false"),
    ]
    .map(|tables| {
        let project = Project::new();
        // Commits are far apart, so that the broker stops within a transaction.
        let rest = handler("skip", "") + "[commit]\non_idle = false\ninterval = '3s'\n";
        project.write("p.toml", tables + &rest).write("in/a", "");
        (project.start("run p.toml"), project)
    });
    let feed = |pipelines: &[(Running, Project)], range: std::ops::Range<u32>| {
        kafka.produce(&input, &lines(range.clone()), &[]);
        pipelines
            .iter()
            .for_each(|(_, project)| project.append("in/a", lines(range.clone())));
    };
    feed(&pipelines, 0..1000);
    for (running, project) in &mut pipelines {
        wait_for_read(project, running, 1000);
    }
    feed(&pipelines, 1000..2000);
    wait_until("records in flight", || {
        [&copy, &from_file]
            .iter()
            .all(|topic| kafka.size(topic, 1) >= 2000)
    });

    server("stop", &kafka.folder);
    let stopped = Instant::now();
    for (_, project) in &pipelines {
        let status = project.wait_for_state("p.toml", "retrying");
        assert_eq!(status["failure"]["code"], "unavailable", "{status}");
        project.append("in/a", lines(2000..2500));
    }
    println!("every status showed it within {:?}", stopped.elapsed());
    server("start", &kafka.folder);
    kafka.produce(&input, &lines(2000..2500), &[]);
    feed(&pipelines, 2500..3000);
    wait_until("the copy to catch up", || {
        kafka.committed("copy", &input, 1) == 3000
    });
    for (mut running, project) in pipelines {
        wait_for_read(&project, &mut running, 3000);
        assert_eq!(project.wait_for_state("p.toml", "running")["skipped"], 0);
        running.stop().exits(0);
    }
    for values in [
        kafka.values(&copy),
        kafka.values(&from_file),
        other.values(&abroad),
    ] {
        assert_eq!(values, numbers(0..3000));
    }
    let mut values = kafka.values(&loose);
    values.sort_by_key(|value| value.parse::<u32>().unwrap());
    values.dedup();
    assert_eq!(values, numbers(0..3000));
    server("stop", &kafka.folder);
}

#[test]
fn wrong_credentials_fail_the_pipeline_and_cost_no_record() {
    let kafka = Kafka::shared();
    let (secure, topic) = (kafka.secure(), kafka.topic(1, &[]));
    let stranger = kafka
        .login("PLAIN", "sluice-gate")
        .replace("ssl.ca.location", "client.id");
    for login in [
        kafka.login("PLAIN", "wrong"),
        kafka.login("SCRAM-SHA-512", "wrong"),
        stranger,
    ] {
        let properties = format!("properties = {{ {login} }}");
        for tables in [
            secure.source(&topic, &properties) + &file_sink(""),
            file_source("") + &secure.sink(&topic, &properties),
        ] {
            let project = Project::new();
            project
                .write("in/a", "one\n")
                .write("p.toml", tables + &handler("skip", ""));
            project
                .run("run p.toml")
                .exits(1)
                .says("fatal, unauthorized")
                .says("read 0,");
            assert!(project.dead_letters("p.toml").is_empty());
        }
    }
}

#[test]
fn a_deleted_topic_reaches_the_handlers() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    kafka.produce(&topic, "one\n", &[]);
    let fail = handler(
        "rules",
        "rules = [{ code = 'unknown-topic', response = 'fail' }]",
    );
    project.write("p.toml", kafka.source(&topic, "") + &file_sink("") + &fail);
    let mut running = project.start("run p.toml");
    wait_for_read(&project, &mut running, 1);
    kafka.delete(&topic);
    running.finish().exits(1).says("unknown-topic").says(&topic);
    project.run("check p.toml").exits(0).says("has no topic");
}

#[test]
fn records_deleted_unread_stop_the_pipeline_until_someone_decides() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    let tables = kafka.source(&topic, "") + &file_sink("");
    project.write("p.toml", &tables);
    kafka.produce(&topic, &lines(0..2), &[]);
    let mut running = project.start("run p.toml");
    wait_for_read(&project, &mut running, 2);
    signal(&running, Signal::STOP);
    // The first record may answer a fetch that was waiting, so it is not among those that go.
    kafka.produce(&topic, &lines(2..3), &[]);
    kafka.produce(&topic, &lines(3..6), &[]);
    kafka.trim(&topic, 5);
    signal(&running, Signal::CONT);
    running
        .finish()
        .exits(1)
        .says("history-lost")
        .says("to 4 of");
    project.run("run p.toml").exits(1).says("history-lost");

    let read = project.status("p.toml")["read"].as_u64().unwrap();
    project
        .run(&format!("seek p.toml {topic}-0=earliest"))
        .exits(0);
    run_until_read(&project, read + 1);
    kafka.produce(&topic, &lines(6..9), &[]);
    kafka.trim(&topic, 8);
    project.write(
        "p.toml",
        tables
            + &handler(
                "rules",
                "rules = [{ code = 'history-lost', response = 'continue' }]",
            ),
    );
    run_until_read(&project, read + 2).says("offsets 6 to 7 of");
    assert_eq!(project.read("out/lines"), lines(0..read as u32) + "5\n8\n");
}

#[test]
fn a_header_name_that_is_not_text_is_a_bad_record() {
    use std::os::unix::ffi::OsStrExt;
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    kafka.produce(&topic, "0\n", &[]);
    project.write("odd", "odd");
    let mut kcat = kafka.kcat(&topic);
    kcat.args(["-P", "-H"])
        .arg(std::ffi::OsStr::from_bytes(b"\xff=1"))
        .arg(project.path("odd"));
    Running::spawn(kcat).finish().exits(0);
    kafka.produce(&topic, "1\n", &[]);
    project.write(
        "p.toml",
        kafka.source(&topic, "") + &file_sink("") + &handler("skip", ""),
    );
    run_until_read(&project, 3);
    assert_eq!(project.read("out/lines"), lines(0..2));
    assert_eq!(column(&project.dead_letters("p.toml"), "value"), ["odd"]);
}

#[test]
fn a_transaction_that_times_out_is_sent_again_with_no_handler_asked() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    let sink = kafka.sink(&topic, "properties.transaction.timeout.ms = 4000");
    let rest = handler("transaction", "") + "[commit]\non_idle = false\ninterval = '1h'\n";
    project
        .write("in/a", lines(0..3))
        .write("p.toml", file_source("follow = true") + &sink + &rest);
    let running = project.start("run p.toml");
    wait_until("the broker to abort", || kafka.size(&topic, 1) > 3);
    running.stop().exits(0);
    assert_eq!(kafka.values(&topic), numbers(0..3));
}

/// The state is that of a process that died between saving a checkpoint and confirming it.
#[test]
fn recovery_tells_a_commit_from_an_abort_and_never_guesses() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1, &[]);
    let producer: BaseProducer = kafka
        .config()
        .set("transactional.id", &topic)
        .create()
        .unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for commit in [true, false, true, false] {
        producer.begin_transaction().unwrap();
        producer
            .send(BaseRecord::<(), _>::to(&topic).payload("record"))
            .unwrap();
        producer.flush(TIMEOUT).unwrap();
        match commit {
            true => producer.commit_transaction(TIMEOUT).unwrap(),
            false => producer.abort_transaction(TIMEOUT).unwrap(),
        }
    }
    kafka.trim(&topic, 2);
    let ours = producer.client().fetch_cluster_id(TIMEOUT).unwrap();
    for (cluster, offset, exit, read) in [
        (&*ours, 4, 0, 7),
        (&ours, 2, 0, 0),
        (&ours, 6, 0, 0),
        (&ours, 0, 1, 0),
        (&ours, 99, 1, 0),
        ("other", 4, 2, 0),
    ] {
        let project = Project::new();
        project
            .write("in/a", "")
            .write("p.toml", file_source("") + &kafka.sink(&topic, ""));
        project.run("run p.toml").exits(0);
        let token = json!({ "format": "kafka/1", "cluster": cluster, "last": [topic, 0, offset] });
        let counts = json!({ "read": 7, "written": 7, "filtered": 0, "skipped": 0 });
        let pending = json!({ "positions": {}, "counts": counts, "replayed": [], "token": hex::encode(token.to_string()) });
        state(&project)
            .execute("UPDATE pipelines SET pending = ?", [pending.to_string()])
            .unwrap();
        let run = project.run("run p.toml").exits(exit);
        assert_eq!(project.status("p.toml")["read"], read, "offset {offset}");
        if exit != 0 {
            run.says("`transactional = false`");
            project.write(
                "p.toml",
                file_source("") + &kafka.sink(&topic, "transactional = false"),
            );
            project.run("run p.toml").exits(0);
        }
    }
}
