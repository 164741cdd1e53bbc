//! Dead letters in a Kafka topic.

use std::collections::BTreeMap;

use super::*;

pub fn headers(record: &Value) -> BTreeMap<&str, &str> {
    let flat = record["headers"].as_array().unwrap();
    flat.chunks(2)
        .map(|pair| (pair[0].as_str().unwrap(), pair[1].as_str().unwrap()))
        .collect()
}

fn skip_all() -> String {
    handler(
        "rules",
        "rules = [{ code = ['record-too-large', 'unknown-topic'], stage = 'write', plugin = 'kafka', response = 'continue' }]",
    )
}

#[test]
fn letters_carry_connects_headers_and_one_that_does_not_fit_stays_local() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let (input, output) = (
        kafka.topic(1, &[]),
        kafka.topic(1, &[("max.message.bytes", "1000")]),
    );
    let dead = kafka.topic(1, &[("max.message.bytes", "5000")]);
    let (large, huge) = ("l".repeat(2000), "h".repeat(9000));
    kafka.produce(
        &input,
        &format!("0\nkey:{large}\n1\n{huge}\n"),
        &["-H", "trace=7"],
    );
    kafka.produce(&input, "astray\n", &["-H", "penstock.topic=missing"]);
    let routes = format!("allowed_topics = ['missing', 'late_*'], {NO_CREATION}");
    let tables = kafka.source(&input, "") + &kafka.sink(&output, &routes);
    project.write(
        "p.toml",
        tables + &kafka.table("dead_letters", &dead, "") + &skip_all(),
    );
    run_until_read(&project, 5);

    assert_eq!(kafka.values(&output), numbers(0..2));
    let mut letters = kafka.records(&dead);
    letters.sort_by_key(|letter| headers(letter)["__connect.errors.offset"].to_owned());
    assert_eq!(column(&letters, "payload"), [&*large, "", "astray"]);
    assert_eq!(letters[0]["key"], "key");
    for (letter, name, value) in [
        (0, "trace", "7"),
        (0, "__connect.errors.topic", &input),
        (0, "__connect.errors.partition", "0"),
        (0, "__connect.errors.offset", "1"),
        (0, "__connect.errors.connector.name", "p"),
        (0, "__connect.errors.stage", "TASK_PUT"),
        (
            0,
            "__connect.errors.exception.class.name",
            "record-too-large",
        ),
        (1, "penstock.errors.omitted", "true"),
        (2, "penstock.errors.routed.to", "missing"),
    ] {
        assert_eq!(headers(&letters[letter]).get(name), Some(&value), "{name}");
    }
    assert_eq!(column(&project.dead_letters("p.toml"), "value"), [huge]);
}

#[test]
fn letters_end_with_their_transaction_and_kept_ones_can_be_replayed() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let [input, output, dead] = [(); 3].map(|()| kafka.topic(1, &[]));
    let late = unique("late");
    kafka.produce(&input, "0\n", &[]);
    kafka.produce(
        &input,
        "astray\n",
        &["-H", &format!("penstock.topic={late}")],
    );
    let routes = format!("allowed_topics = ['missing', 'late_*'], {NO_CREATION}");
    let tables = kafka.source(&input, "") + &kafka.sink(&output, &routes);
    project.write(
        "p.toml",
        tables + &kafka.table("dead_letters", &dead, "") + "keep_local = true\n" + &skip_all(),
    );
    project.run("check p.toml").exits(0).says("dead_letters");
    let mut running = project.start(&format!("run p.toml --instance {dead}"));
    wait_for_read(&project, &mut running, 2);
    running.stop().exits(0);
    assert_eq!(kafka.values(&dead), ["astray"]);
    // One producer wrote both, and the letter is in a transaction: a marker follows it.
    assert_eq!(kafka.size(&dead, 1), 2);
    let ids = kafka.read("__transaction_state", "read_uncommitted", &["-f", "%k\n"]);
    let ours = ids.lines().filter(|id| id.ends_with(&dead));
    assert_eq!(ours.collect::<std::collections::BTreeSet<_>>().len(), 1);

    kafka.create(&late, 1, &[]);
    project.run("dead replay p.toml").exits(0);
    assert_eq!(kafka.values(&late), ["astray"]);
    assert!(project.dead_letters("p.toml").is_empty());
    assert_eq!(kafka.committed(&input, &input, 1), 2);
}

#[test]
fn the_position_waits_for_a_letter_that_cannot_be_written_yet() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let dead = unique("dead");
    let tables = file_source("") + &file_sink("max_record_bytes = 4");
    project.write("in/a", "one\ntoo long\ntwo\n");
    project.write(
        "p.toml",
        tables + &kafka.table("dead_letters", &dead, NO_CREATION) + &handler("skip", ""),
    );
    let running = project.start("run p.toml");
    let status = project.wait_for_state("p.toml", "retrying");
    assert_eq!(
        (&status["failure"]["step"], &status["read"]),
        (&"dead_letters".into(), &0.into())
    );
    kafka.create(&dead, 1, &[]);
    running.finish().exits(0);
    assert_eq!(project.read("out/lines"), "one\ntwo\n");
    let letters = kafka.records(&dead);
    assert_eq!(column(&letters, "payload"), ["too long"]);
    assert_eq!(headers(&letters[0])["penstock.errors.position"], "line 2");
}
