//! Runs that stop at the end that they saw at the start.

use super::*;

const BOUNDED: &str = "follow = false";

fn written(project: &Project) -> Vec<String> {
    let mut numbers = Vec::from_iter(project.read("out/lines").lines().map(str::to_owned));
    numbers.sort_by_key(|number| number.parse::<u32>().unwrap());
    numbers
}

#[test]
fn what_comes_after_the_start_is_left_to_the_next_run() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(3, &[]);
    kafka.produce(&topic, &(lines(0..10) + "too large\n"), &["-p", "0"]);
    let pipeline = |response: &str| {
        let rules = handler("rules", &format!("rules = [{{ response = {response} }}]"));
        kafka.source(&topic, BOUNDED) + &file_sink("max_record_bytes = 8") + &rules
    };
    project.write("p.toml", pipeline("'retry', delay = '200ms'"));
    let running = project.start("run p.toml");
    running.wait_for_log("retrying");
    kafka.produce(&topic, &lines(10..20), &["-p", "0"]);
    kafka.produce(&topic, &lines(20..30), &["-p", "1"]);
    project.write("p.toml", pipeline("'discard'"));
    running.finish().exits(0);
    assert_eq!(written(&project), numbers(0..10));
    assert_eq!(kafka.committed(&topic, &topic, 3), 11);

    for _ in 0..2 {
        project.run("run p.toml").exits(0);
        assert_eq!(written(&project), numbers(0..30));
    }
    assert_eq!(kafka.committed(&topic, &topic, 3), 31);

    // The group's offsets would outlast a reset of the state alone.
    project.run("reset p.toml --yes").exits(0);
    project.run("run p.toml").exits(0).says("read 31,");
}

#[test]
fn it_ends_before_an_open_transaction_and_after_markers() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let (from, to) = (kafka.topic(1, &[]), kafka.topic(1, &[]));
    project.write(
        "p.toml",
        kafka.source(&from, BOUNDED) + &kafka.sink(&to, ""),
    );
    kafka.produce(&from, "0\n", &[]);
    // The marker of the abort lies past the open transaction, so no reader is given it.
    let (aborted, open) = (kafka.transaction(), kafka.transaction());
    send(&aborted, &from, "aborted");
    send(&open, &from, "1");
    aborted.abort_transaction(TIMEOUT).unwrap();
    kafka.produce(&from, "2\n", &[]);
    wait_until("the abort's marker", || kafka.size(&from, 1) == 5);
    project.run("run p.toml").exits(0);
    assert_eq!(kafka.values(&to), numbers(0..1));
    assert_eq!(kafka.committed(&from, &from, 1), 2);

    open.commit_transaction(TIMEOUT).unwrap();
    assert_eq!(kafka.values(&from), numbers(0..3));
    project.run("run p.toml").exits(0);
    assert_eq!(kafka.values(&to), numbers(0..3));
    assert_eq!(kafka.committed(&from, &from, 1), 6);
}

#[test]
fn it_does_not_wait_for_an_empty_topic_or_for_aborted_and_deleted_records() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    project.write("p.toml", kafka.source(&topic, BOUNDED) + &file_sink(""));
    project.run("run p.toml").exits(0);

    kafka.produce(&topic, "0\n", &[]);
    let aborted = kafka.transaction();
    send(&aborted, &topic, "aborted");
    aborted.abort_transaction(TIMEOUT).unwrap();
    assert_eq!(kafka.values(&topic), ["0"]);
    project.run("run p.toml").exits(0);
    assert_eq!(kafka.committed(&topic, &topic, 1), 3);

    kafka.trim(&topic, 3);
    project.run("run p.toml").exits(0);
    assert_eq!(written(&project), ["0"]);
}

#[test]
fn no_copy_ends_until_the_group_has_read_all() {
    let (kafka, projects) = (Kafka::shared(), [Project::new(), Project::new()]);
    let topic = kafka.topic(2, &[]);
    kafka.produce(&topic, &lines(0..11), &["-p", "0"]);
    kafka.produce(&topic, "1000\n", &["-p", "1"]);
    // The first is stuck, so the second has to wait for its share, and then take it over.
    let source = kafka.source(&topic, BOUNDED);
    let stuck = file_sink("max_record_bytes = 1") + &live::retry_in_an_hour("rules");
    let first = (projects[0].write("p.toml", source.clone() + &stuck)).start("run p.toml");
    first.wait_for_log("retrying");
    let mut second = (projects[1].write("p.toml", source + &file_sink(""))).start("run p.toml");
    second.wait_for_log("now reading");
    wait_for_read(&projects[1], &mut second, 1);
    first.stop().exits(0);
    second.finish().exits(0);
    assert_eq!(kafka.committed(&topic, &topic, 2), 12);
    let last = written(&projects[1]);
    assert!(last.ends_with(&["10".into(), "1000".into()]), "{last:?}");
}
