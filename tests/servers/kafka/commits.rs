//! What the sink knows of its commits: after a crash, a restore, or a marker that was dropped.

use rdkafka::admin::NewTopic;

use super::*;

/// The state is that of a process that died between saving a checkpoint and confirming it.
#[test]
fn recovery_with_a_token_of_the_first_format_tells_a_commit_from_an_abort_and_never_guesses() {
    let kafka = Kafka::shared();
    let (topic, producer) = (kafka.topic(1, &[]), kafka.transaction());
    for commit in [true, false, true, false] {
        send(&producer, &topic, "record");
        match commit {
            true => producer.commit_transaction(TIMEOUT).unwrap(),
            false => producer.abort_transaction(TIMEOUT).unwrap(),
        }
        producer.begin_transaction().unwrap();
    }
    kafka.trim(&topic, 2);
    let ours = kafka.cluster();
    for (cluster, offset, exit, read, says) in [
        (&*ours, 4, 0, 7, ""),
        (&ours, 2, 0, 0, ""),
        (&ours, 6, 0, 0, ""),
        (&ours, 0, 1, 0, "nothing tells"),
        (&ours, 99, 1, 0, "lost its tail"),
        ("other", 4, 2, 0, "`transactional = false`"),
    ] {
        let project = Project::new();
        project.write("in/a", "");
        project.write("p.toml", file_source("") + &kafka.sink(&topic, ""));
        let token = format!(
            r#"{{"format":"kafka/1","cluster":"{cluster}","last":["{topic}",0,{offset}]}}"#
        );
        let pending = format!(
            r#"{{"positions":{{}},"counts":{{"read":7,"written":7,"filtered":0,"skipped":0}},"replayed":[],"token":"{}"}}"#,
            hex::encode(token)
        );
        let update = "UPDATE pipelines SET pending = ? WHERE name = 'p'";
        first_format(&project).execute(update, [pending]).unwrap();
        project.run("run p.toml").exits(exit).says(says);
        assert_eq!(project.status("p.toml")["read"], read, "offset {offset}");
        if exit == 2 {
            let sink = kafka.sink(&topic, "transactional = false");
            project.write("p.toml", file_source("") + &sink);
            project.run("run p.toml").exits(0);
        }
    }
}

#[test]
fn a_confirmed_commit_may_be_gone_by_retention_or_with_its_topic() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[("message.timestamp.type", "LogAppendTime")]);
    project.write("in/a", lines(0..3));
    project.write(
        "p.toml",
        file_source("follow = true") + &kafka.sink(&topic, ""),
    );
    let mut running = project.start("run p.toml");
    wait_for_read(&project, &mut running, 3);
    running.kill();
    kafka.trim(&topic, kafka.size(&topic, 1));
    for read in [4, 5] {
        project.append("in/a", lines(read - 1..read));
        run_until_read(&project, read.into());
    }
    assert_eq!(kafka.values(&topic), numbers(3..5));

    kafka.delete(&topic);
    kafka.create(&topic, 1, &[]);
    project.append("in/a", lines(5..6));
    run_until_read(&project, 6);
    assert_eq!(kafka.values(&topic), numbers(5..6));
}

#[test]
fn a_state_that_is_older_than_the_output_stops() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    project.write("p.toml", file_source("") + &kafka.sink(&topic, ""));
    let backups = [0, 1].map(|number| {
        project.write(&format!("in/{number}"), lines(number..number + 1));
        project.run("run p.toml").exits(0);
        let backup = project.path(&format!("backup-{number}"));
        std::fs::create_dir(&backup).unwrap();
        let copy = backup.join("state.db");
        (project.database().execute("VACUUM INTO ?", [copy.to_str()])).unwrap();
        backup
    });
    project.write("in/2", "2\n").run("run p.toml").exits(0);
    for backup in backups {
        let run = project.run(&format!("run p.toml --state {}", backup.display()));
        run.exits(1)
            .says("history-lost")
            .says("restored from a backup");
    }
    project.write("in/3", "3\n").run("run p.toml").exits(0);
    assert_eq!(kafka.values(&topic), numbers(0..4));
}

/// The coordinators are on one broker, and the topics on another, which leaves for a while.
#[test]
fn a_dropped_marker_neither_repeats_aborted_records_nor_loses_committed_ones_unseen() {
    let (kafka, second) = (Kafka::apart("markers"), folder_of("kafka.markers-2"));
    let near = kafka.topic(1, &[]);
    let producer = kafka.transaction();
    kafka.committed("any", &near, 1);
    drop(producer);
    server_with("join", &second, &[&kafka.folder]);
    let [aborting, committing, split, ahead] = [[2, 2], [2, 2], [1, 2], [2, 2]].map(|brokers| {
        let replicas = [&brokers[..1], &brokers[1..]];
        let name = unique("far");
        let topic = NewTopic::new(&name, 2, TopicReplication::Variable(&replicas));
        wait_until("the second broker to serve", || {
            let created = block_on(kafka.admin.create_topics([&topic], &AdminOptions::new()));
            created.unwrap().remove(0).is_ok()
        });
        kafka.wait_for_leaders(&name, 2);
        name
    });
    let keyed = |range: std::ops::Range<u32>| -> String {
        range
            .map(|number| format!("{{\"id\":{number}}}\n"))
            .collect()
    };
    let by_id = transform("json", "key = 'id'");
    let start = |topic: &str, rest: &str| {
        let project = Project::new();
        let sink = kafka.sink(topic, "properties.transaction.timeout.ms = 600000");
        let source = file_source("follow = true") + &by_id;
        project.write("in/a", keyed(0..10));
        project.write("p.toml", source + &sink + rest);
        let running = project.start(&format!("run p.toml --instance {topic}"));
        (project, running)
    };
    let (aborts, running) = start(&aborting, "[commit]\non_idle = false\ninterval = '1h'\n");
    aborts.append("in/a", keyed(10..20));
    wait_until("an open transaction", || kafka.size(&aborting, 2) == 20);
    running.kill();
    // As if the sink had died while its second producer was writing.
    let spare = kafka.transaction_as(&format!("penstock.p.{ahead}/2"));
    send(&spare, &ahead, "never committed");
    let committers = [&committing, &split].map(|topic| {
        let (project, mut running) = start(topic, "");
        wait_for_read(&project, &mut running, 10);
        let noted = || kafka.committed(&format!("penstock.p.{topic}"), topic, 1);
        let before = wait_for("the sink's note", || Some(noted()).filter(|&end| end > 0));
        // While its state is locked, a pipeline waits between preparing and committing.
        let database = project.database();
        database.execute_batch("BEGIN IMMEDIATE").unwrap();
        project.append("in/a", keyed(10..20));
        wait_until("the sink to prepare", || noted() > before);
        signal(&running, Signal::STOP);
        (project, running)
    });

    signal_server(&second, Signal::TERM);
    wait_until("the partitions to lose their leader", || {
        let client = Kafka::at(kafka.folder.clone()).admin;
        let metadata = client.inner().fetch_metadata(Some(&aborting), TIMEOUT);
        (metadata.unwrap().topics()[0].partitions().iter()).all(|one| one.leader() < 0)
    });
    server("stop", &second);
    // A successor under the same id aborts the dead copy's transaction.
    kafka.transaction_as(&format!("penstock.p.{aborting}"));
    kafka.transaction_as(&format!("penstock.p.{ahead}/2"));
    let committers = committers.map(|(project, running)| {
        signal(&running, Signal::CONT);
        running.wait_for_log("commit failed");
        running.kill();
        project
    });
    server("start", &second);
    let kafka = Kafka::at(kafka.folder.clone());
    kafka.wait_for_leaders(&split, 2);

    let [commits, splits] = committers;
    let fresh = Project::new();
    fresh.write("in/a", keyed(0..20));
    for (project, topic) in [(aborts, aborting), (commits, committing), (fresh, ahead)] {
        project.write("p.toml", file_source("") + &by_id + &kafka.sink(&topic, ""));
        project
            .run(&format!("run p.toml --instance {topic}"))
            .exits(0);
        let mut keys = column(&kafka.records(&topic), "key");
        keys.sort_by_key(|key| key.parse::<u32>().unwrap());
        assert_eq!(keys, numbers(0..20));
    }
    // Half of this commit has reached its readers, so it can be neither repeated nor kept.
    let run = splits
        .run(&format!("run p.toml --instance {split}"))
        .exits(1);
    run.says("history-lost")
        .says(&format!("of {split}-1"))
        .says("marker");
    server("stop", &second);
    server("stop", &kafka.folder);
}

#[test]
fn another_producers_open_transaction_holds_up_no_commit() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let (topic, other) = (kafka.topic(1, &[]), kafka.transaction());
    send(&other, &topic, "0");
    project.write("p.toml", file_source("") + &kafka.sink(&topic, ""));
    for number in [1, 2] {
        project.write(&format!("in/{number}"), lines(number..number + 1));
        project.run("run p.toml").exits(0);
    }
    other.commit_transaction(TIMEOUT).unwrap();
    assert_eq!(kafka.values(&topic), numbers(0..3));
}

#[test]
fn a_transaction_is_committed_within_its_timeout_whatever_the_interval() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    let commit = "[commit]\non_idle = false\ninterval = '1h'\n";
    project.write("in/a", lines(0..3));
    project.write(
        "p.toml",
        file_source("follow = true") + &kafka.sink(&topic, "") + commit,
    );
    run_until_read(&project, 3);
    assert_eq!(kafka.values(&topic), numbers(0..3));
}

#[test]
fn a_lost_tail_stops_a_sink_without_transactions_within_a_run_and_between_two() {
    let kafka = Kafka::apart("tails");
    let topics = [(); 3].map(|()| kafka.topic(1, &[]));
    let run = |topic: &str| format!("run p.toml --instance {topic}");
    let log = |topic: &str| (kafka.folder).join(format!("data/{topic}-0/00000000000000000000.log"));
    let [stopped, live, intact] = topics.each_ref().map(|topic| {
        let project = Project::new();
        let sink = kafka.sink(topic, "transactional = false");
        project.write("p.toml", file_source("follow = true") + &sink);
        let mut running = project.write("in/a", lines(0..3)).start(&run(topic));
        wait_for_read(&project, &mut running, 3);
        let backup = std::fs::read(log(topic)).unwrap();
        project.append("in/a", lines(3..6));
        wait_for_read(&project, &mut running, 6);
        wait_until("the sink's note", || {
            kafka.committed(&format!("penstock.p.{topic}"), topic, 1) == 6
        });
        (project, running, backup)
    });
    stopped.1.stop().exits(0);
    signal(&live.1, Signal::STOP);
    signal(&intact.1, Signal::STOP);
    server("stop", &kafka.folder);
    std::fs::write(log(&topics[0]), &stopped.2).unwrap();
    std::fs::write(log(&topics[1]), &live.2).unwrap();
    server("start", &kafka.folder);
    let kafka = Kafka::at(kafka.folder);
    for topic in &topics {
        kafka.wait_for_leaders(topic, 1);
        // Another producer's records take the offsets that were lost.
        kafka.produce(topic, &lines(100..110), &[]);
    }

    for (project, running, _) in [&live, &intact] {
        project.append("in/a", lines(6..7));
        signal(running, Signal::CONT);
    }
    let lost = format!("to 5 of {}-0", topics[1]);
    (live.1.finish().exits(1).says("history-lost")).says(&lost);
    let (project, mut running, _) = intact;
    wait_for_read(&project, &mut running, 7);
    running.stop().exits(0);

    let (project, topic) = (stopped.0, &topics[0]);
    for _ in 0..2 {
        let stop = project.run(&run(topic)).exits(1);
        stop.says("history-lost").says("lost its tail");
    }
    project.run("skip p.toml").exits(0);
    project.append("in/a", lines(6..7));
    let mut running = project.start(&run(topic));
    wait_for_read(&project, &mut running, 7);
    running.stop().exits(0);
    let kept = [numbers(0..3), numbers(100..110), numbers(6..7)];
    assert_eq!(kafka.values(topic), kept.concat());
    server("stop", &kafka.folder);
}

#[test]
fn a_topic_that_is_made_again_does_not_stop_a_sink_without_transactions() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    let sink = kafka.sink(&topic, "transactional = false");
    project.write("p.toml", file_source("follow = true") + &sink);
    let mut running = project.write("in/a", lines(0..3)).start("run p.toml");
    wait_for_read(&project, &mut running, 3);
    kafka.delete(&topic);
    kafka.create(&topic, 1, &[]);
    project.append("in/a", lines(3..4));
    wait_for_read(&project, &mut running, 4);
    running.stop().exits(0);
    project.append("in/a", lines(4..5));
    run_until_read(&project, 5);
    let mut values = kafka.values(&topic);
    values.dedup();
    assert_eq!(values, numbers(3..5));
}
