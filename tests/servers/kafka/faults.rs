//! Brokers that stop or refuse, and topics that lose what was to be read.

use std::time::Instant;

use super::*;

#[test]
fn a_broker_that_stops_shows_in_status_and_nothing_is_lost() {
    let (kafka, other) = (Kafka::apart("outage"), Kafka::shared());
    let [input, copy, from_file, loose] = [(); 4].map(|()| kafka.topic(1, &[]));
    let abroad = other.topic(1, &[]);
    let source = |group: &str| kafka.table("source", &input, &format!("group = '{group}'"));
    let mut pipelines = [
        source("copy") + &kafka.sink(&copy, ""),
        source("abroad") + &other.sink(&abroad, ""),
        file_source("follow = true") + &kafka.sink(&from_file, ""),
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
    project.run("check p.toml").exits(1).says("has no topic");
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
    let sink = kafka.sink(&topic, "properties.transaction.timeout.ms = 9000");
    let rest = handler("transaction", "") + "[commit]\non_idle = false\ninterval = '1h'\n";
    project.write("in/a", "");
    project.write("p.toml", file_source("follow = true") + &sink + &rest);
    let mut running = project.start("run p.toml");
    let mut lines_so_far = 0;
    // The sink commits after a third of the timeout, and a busy machine may miss that time.
    wait_until("a transaction to expire", || {
        let size = kafka.size(&topic, 1);
        project.append("in/a", lines(lines_so_far..lines_so_far + 1));
        lines_so_far += 1;
        wait_until("the record", || kafka.size(&topic, 1) > size);
        signal(&running, Signal::STOP);
        let expired = kafka.values(&topic).len() < lines_so_far as usize;
        signal(&running, Signal::CONT);
        expired
    });
    wait_for_read(&project, &mut running, lines_so_far.into());
    running.stop().exits(0);
    assert_eq!(kafka.values(&topic), numbers(0..lines_so_far));
}
