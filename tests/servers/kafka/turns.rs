//! The sink's two producers, which take turns while records keep coming.

use super::*;

const SMALL_COMMITS: &str = "[commit]\nbytes = '256KB'\ninterval = '1h'\n";

fn padded(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| format!("{number:0100}")).collect()
}

#[test]
fn the_next_transaction_is_sent_during_a_commit_and_a_crash_then_repeats_nothing() {
    let (kafka, values) = (Kafka::shared(), padded(0..30_000));
    for trouble in ["none", "crash", "neighbour"] {
        let (project, topic) = (Project::new(), kafka.topic(1, &[]));
        // Only fencing can end a dead producer's transaction within the test.
        let sink = kafka.sink(&topic, "properties.transaction.timeout.ms = 600000");
        let run = format!("run p.toml --instance {topic}");
        project.write(
            "p.toml",
            file_source("follow = true") + &sink + SMALL_COMMITS,
        );
        project.write("rest", values[1..].join("\n") + "\n");
        let mut running = project
            .write("in/a", format!("{}\n", values[0]))
            .start(&run);
        wait_for_read(&project, &mut running, 1);
        // It is one past the marker of the last transaction that was prepared.
        let noted = || kafka.committed(&format!("penstock.p.{topic}"), &topic, 1);
        let before = wait_for("the sink's note", || Some(noted()).filter(|&end| end > 0));

        let neighbour = (trouble == "neighbour").then(|| kafka.transaction());
        neighbour
            .iter()
            .for_each(|it| send(it, &topic, "hides the markers"));

        // While its state is locked, a pipeline waits between preparing and committing.
        let database = project.database();
        database.execute_batch("BEGIN IMMEDIATE").unwrap();
        std::fs::rename(project.path("rest"), project.path("in/b")).unwrap();
        let prepared = wait_for("the sink to prepare", || {
            Some(noted()).filter(|&end| end > before)
        });
        wait_until("later records", || kafka.size(&topic, 1) > prepared);
        assert_eq!(kafka.read(&topic, "read_committed", &["-f", "."]), ".");
        if trouble == "crash" {
            running.kill();
            drop(database);
            running = project.start(&run);
        } else {
            drop(database);
        }
        wait_for_read(&project, &mut running, values.len() as u64);
        running.stop().exits(0);
        neighbour
            .iter()
            .for_each(|it| it.abort_transaction(TIMEOUT).unwrap());
        assert!(
            kafka.values(&topic) == values,
            "the topic differs from the files"
        );
        let sent = kafka.read(&topic, "read_uncommitted", &["-f", "."]).len();
        // What follows a commit whose markers cannot be seen is not committed by the other producer.
        assert_eq!(sent > values.len() + 1, trouble != "none");
    }
}

#[test]
fn records_that_are_refused_during_a_commit_are_decided_in_their_turn() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[("max.message.bytes", "10000")]);
    let mut values = padded(0..60_000);
    for value in values.iter_mut().skip(500).step_by(1000) {
        *value += &"x".repeat(10_000);
    }
    let tables = file_source("") + &kafka.sink(&topic, "") + &handler("skip", "");
    project.write("in/a", values.join("\n") + "\n");
    project.write("p.toml", tables + SMALL_COMMITS);
    project.run("run p.toml").exits(0);
    let (large, small): (Vec<_>, Vec<_>) = values.into_iter().partition(|it| it.len() > 100);
    assert!(
        kafka.values(&topic) == small,
        "the topic differs from the file"
    );
    assert!(column(&project.dead_letters("p.toml"), "value") == large);
    let sent = kafka.read(&topic, "read_uncommitted", &["-f", "."]).len();
    assert_eq!(sent, small.len(), "a transaction was aborted");
}
