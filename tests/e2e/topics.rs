//! Embedded topics, and `produce` and `consume`.

use serde_json::json;

use crate::support::*;

fn with_topic(input: &str) -> Project {
    let project = Project::new();
    project.run_with_input("produce t", input).exits(0);
    project
}

fn consume(project: &Project, arguments: &str) -> String {
    project.run(&format!("consume {arguments}")).exits(0).stdout
}

/// Appends a file's lines to the topic `t` in one commit, through a sink with these settings.
fn append(project: &Project, file: &str, lines: &str, settings: &str) -> Finished {
    let pipeline = file_source("") + &topic_sink(&format!("topic = 't', {settings}"));
    project
        .write(&format!("in/{file}"), lines)
        .write("w.toml", pipeline);
    project.run("run w.toml")
}

#[test]
fn each_subscription_keeps_its_own_place_in_several_topics() {
    let project = with_topic("1\n2\n3\n");
    project.run_with_input("produce u", "4\n").exits(0);
    for (arguments, expected) in [
        ("t u --subscription x --limit 2", "1\n2\n"),
        ("t --subscription y", "1\n2\n3\n"),
        ("t u --subscription x", "3\n4\n"),
        ("t u --subscription x", ""),
        ("t u --subscription y", "4\n"),
        ("t t", "1\n2\n3\n"),
        ("t", "1\n2\n3\n"),
    ] {
        assert_eq!(consume(&project, arguments), expected, "{arguments}");
    }
    // A pipeline can take a subscription over, and hand it back.
    project.run_with_input("produce t", "5\n").exits(0);
    let source = topic_source("topics = ['t', 'u'], subscription = 'x', follow = false");
    project
        .write("p.toml", source + &file_sink(""))
        .run("run p.toml")
        .exits(0);
    assert_eq!(project.read("out/lines"), "5\n");
    assert_eq!(consume(&project, "t u --subscription x"), "");
}

#[test]
fn other_processes_read_and_write_while_a_pipeline_runs() {
    let project = with_topic("old\n");
    let source = topic_source("topic = 't', start = 'latest'");
    project.write("p.toml", source + &topic_sink("topic = 'u'"));
    let pipeline = project.start("run p.toml");
    wait_until("the subscription", || {
        project.query("SELECT count(*) FROM subscriptions") == Some(1)
    });
    let follower = project.start("consume u --follow --limit 4");
    let writers = ["a", "b", "c", "d"].map(|name| {
        let input = std::fs::File::open(project.write(name, name).path(name)).unwrap();
        Running::start(project.command("produce t"), input.into())
    });
    for writer in writers {
        writer.finish().exits(0);
    }
    let followed = follower.finish().exits(0).stdout;
    assert_eq!(format!("old\n{followed}"), consume(&project, "t"));
    project
        .run("consume t --subscription p")
        .exits(1)
        .says(&format!("in use by process {}", pipeline.pid()));
    pipeline.stop().exits(0).says("read 4, written 4");
}

#[test]
fn a_position_that_another_source_saved_under_the_same_name_is_not_used() {
    let project = with_topic("1\n2\n");
    let source = topic_source("topic = 't', follow = false");
    project.write("p.toml", source + &file_sink(""));
    project.run("run p.toml").exits(0);
    let replace = "UPDATE plugin_state SET value = CAST('cluster 7' AS BLOB)";
    assert_eq!(project.database().execute(replace, []).unwrap(), 1);
    project.run_with_input("produce t", "3\n").exits(0);
    for _ in 0..2 {
        (project.run("run p.toml").exits(1).says("history-lost")).says("cluster 7");
    }
    project.run("seek p.toml t=earliest").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "1\n2\n1\n2\n3\n");
}

#[test]
fn reading_without_a_subscription_never_waits_for_a_writer() {
    let project = with_topic("1\n");
    let database = project.database();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(consume(&project, "t"), "1\n");
}

#[test]
fn retention_tells_the_writer_and_the_reader_when_it_overtakes_a_subscription() {
    // Size never takes the newest batch. Age may, so it is turned off for the last one.
    for (retention, rest) in [
        ("retention_bytes = 1", "retention_bytes = 1"),
        ("retention_age = '1ms'", ""),
    ] {
        let project = with_topic("1\n2\n3\n");
        let reader = topic_source("topic = 't', follow = false") + &file_sink("");
        for name in ["p", "q"] {
            project.write(&format!("{name}.toml"), &reader);
        }
        for name in ["p", "q", "x"] {
            assert_eq!(
                consume(&project, &format!("t --subscription {name} --limit 1")),
                "1\n"
            );
        }
        let mut log = append(&project, "a", "4\n", retention).exits(0).stderr;
        log += &append(&project, "b", "", retention).exits(0).stderr;
        log += &append(&project, "c", "5\n", rest).exits(0).stderr;
        let warning = r#"overtaken the subscription "x" of the topic "t", and deleted 2 records"#;
        assert_eq!(log.matches(warning).count(), 1, "{log}");
        assert_eq!(log.matches("overtaken").count(), 3, "{log}");
        assert_eq!(consume(&project, "t"), "5\n");

        let lost = "retention has deleted records 2 to 4";
        assert_eq!(
            project
                .run("consume t --subscription x")
                .exits(1)
                .says(lost)
                .stdout,
            "5\n"
        );
        assert_eq!(consume(&project, "t --subscription x"), "");

        for _ in 0..2 {
            project
                .run("run p.toml")
                .exits(1)
                .says("history-lost")
                .says(lost);
        }
        project.run("seek p.toml t=earliest").exits(0);
        project.run("run p.toml").exits(0);
        let accept = handler(
            "rules",
            "rules = [{ code = 'history-lost', response = 'continue' }]",
        );
        project
            .write("q.toml", reader + &accept)
            .run("run q.toml")
            .exits(0)
            .says(lost);
        assert_eq!(project.read("out/lines"), "5\n5\n");
    }
}

#[test]
fn retention_keeps_what_is_within_its_limits() {
    let project = Project::new();
    let line = format!("{}\n", "x".repeat(1023));
    let settings = "retention_bytes = '1MiB', retention_age = '1h'";
    append(&project, "a", &line.repeat(3000), settings).exits(0);
    let kept = consume(&project, "t").len();
    assert!((600 << 10..=1 << 20).contains(&kept), "{kept}");
}

#[test]
fn a_record_over_the_size_limit_fails_alone() {
    let project = Project::new();
    let failed = append(&project, "a", "four\nfive!\nsix\n", "max_record_bytes = 4");
    failed.exits(1).says("line 2").says("record-too-large");
    assert_eq!(consume(&project, "t"), "four\n");
    project.run("skip w.toml").exits(0);
    project.run("run w.toml").exits(0);
    assert_eq!(consume(&project, "t"), "four\nsix\n");
}

#[test]
fn without_create_a_missing_topic_is_waited_for() {
    for (pipeline, output) in [
        (
            file_source("") + &topic_sink("topic = 'late', create = false"),
            "late",
        ),
        (
            topic_source("topic = 'late', create = false, follow = false")
                + &topic_sink("topic = 'u'"),
            "u",
        ),
    ] {
        let project = Project::new();
        project.write("in/a", "1\n").write("p.toml", pipeline);
        let running = project.start("run p.toml");
        running.wait_for_log("unknown-topic");
        let failure = &project.wait_for_state("p.toml", "retrying")["failure"];
        assert_eq!(
            [&failure["cause"], &failure["code"]],
            ["transient", "unknown-topic"]
        );
        project.run_with_input("produce late", "").exits(0);
        running.finish().exits(0);
        assert_eq!(
            consume(&project, output),
            if output == "late" { "1\n" } else { "" }
        );
    }
}

#[test]
fn null_empty_and_binary_survive_produce_and_consume() {
    let project = Project::new();
    project
        .run_with_input("produce t --json", awkward_lines())
        .exits(0);
    let lines = project.run("consume t --json").exits(0).json_lines();
    assert_eq!(column(&lines[..2], "position"), ["record 1", "record 2"]);
    assert_eq!(records(lines), awkward_records());

    project
        .run_with_input("produce u --json", json!({ "value": "x" }).to_string())
        .exits(0);
    project
        .run_with_input("produce u", b"\xef\xbb\xbfa\r\n\n\xff\x00")
        .exits(0);
    let lines = project.run("consume u --json").exits(0).json_lines();
    assert_eq!(column(&lines[..3], "value"), ["x", "a", ""]);
    assert_eq!(lines[3]["value_base64"], "/wA=");
}

#[test]
fn bad_input_is_refused_with_its_place_and_what_came_before_is_kept() {
    for (arguments, input, expected) in [
        (
            "--max-record-bytes 4",
            "kept\ntoo long\nafter\n",
            "raise --max-record-bytes",
        ),
        (
            "--json",
            "{\"value\":\"kept\"}\n{\"id\":1}\n",
            "it has no `value`",
        ),
        (
            "--json",
            "{\"value\":\"kept\"}\n{\"value_base64\":\"!\"}\n",
            "not base64",
        ),
        ("--json", "{\"value\":\"kept\"}\n{}\r{}\r", "lone CR"),
    ] {
        let project = Project::new();
        project
            .run_with_input(&format!("produce t {arguments}"), input)
            .exits(1)
            .says("line 2")
            .says(expected);
        assert_eq!(consume(&project, "t"), "kept\n");
    }
    let project = Project::new();
    project.run("consume orders").exits(1).says("--state");
    project
        .run("produce orders --max-record-bytes 1GiB")
        .exits(2)
        .says("256MiB");
    project
        .run(&format!("produce {}", "x".repeat(250)))
        .exits(2)
        .says("1 to 249 bytes");
    project.run("produce orders").exits(0);
    project
        .run("consume order")
        .exits(1)
        .says("did you mean `orders`?");
}

fn to(topics: &[&str]) -> String {
    (topics.iter().map(|to| format!("{}\n", json!({ "to": to })))).collect()
}

#[test]
fn a_template_gives_each_record_its_topic_or_rejects_it_alone() {
    let long = "x".repeat(300);
    let (good, bad) = (["a", "../b", "a", "\"c\""], ["t", "", "a\0", &long]);
    let refused =
        to(&bad) + "{}\n" + &format!("{}\n", json!({ "to": "big", "pad": long.repeat(2) }));
    let project = with_topic(&(to(&good[..2]) + &refused + &to(&good[2..])));
    let source = topic_source("topic = 't', follow = false");
    let letters = "[dead_letters]\nplugin = 'topic'\nconfig.topic = 'dead-{{ .missing }}'\n";
    let sink = topic_sink("topic = '{{ .to }}', max_record_bytes = 500");
    project.write(
        "p.toml",
        source.clone() + &sink + letters + &handler("skip", ""),
    );
    project.run("run p.toml").exits(0).says("come round again");
    assert_eq!(consume(&project, "a"), to(&["a", "a"]));
    assert_eq!(consume(&project, "../b"), to(&["../b"]));
    assert_eq!(consume(&project, "dead-unrouted"), refused);
    assert_eq!(project.query("SELECT count(*) FROM topics"), Some(5));

    for (topic, says) in [
        ("{{ $topic }}", "come round again"),
        ("a-{to}", "two braces"),
    ] {
        project.write(
            "p.toml",
            source.clone() + &topic_sink(&format!("topic = '{topic}'")),
        );
        project.run("check p.toml").exits(2).says(says);
    }
    project.write(
        "q.toml",
        source + &topic_sink("topic = 'copy-{{ $topic }}'"),
    );
    project.run("run q.toml").exits(0);
    assert_eq!(consume(&project, "copy-t"), consume(&project, "t"));
    project.run_with_input("produce {{.to}}", "1\n").exits(0);
    assert_eq!(consume(&project, "{{.to}}"), "1\n");
}

#[test]
fn a_template_stops_at_its_limit_and_a_missing_topic_fails_only_its_own_records() {
    let project = with_topic("");
    let run = |settings: &str| {
        let sink = topic_sink(&format!("topic = '{{{{ .to }}}}', {settings}"));
        let give_up = handler(
            "rules",
            "rules = [{ code = 'unknown-topic', response = 'continue' }]",
        );
        (project.write("p.toml", file_source("") + &sink + &give_up)).run("run p.toml")
    };
    project.write("in/a", to(&["u", "t", "u", "t"]));
    run("max_destinations = 1")
        .exits(2)
        .says("raise `max_destinations`");
    run("create = false").exits(0);
    assert_eq!(consume(&project, "t"), to(&["t", "t"]));
    assert_eq!(
        column(&project.dead_letters("p.toml"), "code"),
        ["unknown-topic"; 2]
    );
    assert_eq!(project.query("SELECT count(*) FROM topics"), Some(1));
}

#[test]
fn retention_follows_the_topics_of_a_template_and_no_others() {
    let project = with_topic("kept\n");
    let run = |file: &str, topics: &[&str], retention: &str| {
        let sink = topic_sink(&format!("topic = '{{{{ .to }}}}', {retention}"));
        project
            .write(file, to(topics))
            .write("p.toml", file_source("") + &sink);
        project.run("run p.toml").exits(0);
    };
    let held = || project.query("SELECT sum(next - first) FROM topics");
    for file in ["in/a", "in/b"] {
        run(
            file,
            &["a", "b"],
            "retention_bytes = 1, retention_age = '1day'",
        );
    }
    assert_eq!(held(), Some(3));
    // This run writes neither.
    run("in/c", &[], "retention_age = '1ms'");
    assert_eq!(held(), Some(1));
    assert_eq!(consume(&project, "t"), "kept\n");
}

#[test]
fn records_reach_many_topics_once_across_kills() {
    const TOPICS: usize = 50;
    const EACH: usize = 2000;
    let project = with_topic("");
    let line = |n: usize| format!("{}\n", json!({ "to": n % TOPICS, "n": n }));
    let sink = topic_sink("topic = 't{{ .to }}'") + "[commit]\nbytes = 1\n";
    project
        .write("in/a", "")
        .write("p.toml", file_source("") + &sink);
    let held = || {
        project
            .query("SELECT sum(next - first) FROM topics")
            .unwrap()
    };
    for kill in 0..5 {
        project.append(
            "in/a",
            String::from_iter((kill * EACH..(kill + 1) * EACH).map(line)),
        );
        let (wanted, _running) = (held() + fastrand::u64(1..500), project.start("run p.toml"));
        wait_until("records", || held() >= wanted);
    }
    project.run("run p.toml").exits(0);
    assert_eq!(held(), 5 * EACH as u64);
    for topic in [0, 17, TOPICS - 1] {
        let expected = String::from_iter((topic..5 * EACH).step_by(TOPICS).map(line));
        assert!(consume(&project, &format!("t{topic}")) == expected);
    }
}
