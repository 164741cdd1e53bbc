//! `dead list`, `dead replay` and `dead purge`.

use serde_json::{Value, json};

use crate::support::*;

/// The sink's limit for a first run, and for a replay.
const TIGHT: &str = "max_record_bytes = 10";
const ROOMY: &str = "max_record_bytes = 100";

fn pipeline(source: &str, required: &str, sink: &str) -> String {
    file_source(&format!("max_record_bytes = 30, {source}"))
        + &transform("json", &format!("required = [{required}]"))
        + &file_sink(sink)
        + &handler("skip", "")
}

/// Letters 1 and 5 are from the sink, 2 from the transform, and 3 and 4 from the source.
fn with_letters() -> Project {
    let project = Project::new();
    let a = b"{\"id\":1}\n{\"id\":\"large\"}\n{\"no\":2}\n{\"id\":\"\xff\"}\n{\"id\":\"far too large for the source\"}\n";
    project
        .write("in/a", a)
        .write("in/b", "{\"id\":\"larger\"}\n");
    project.write("p.toml", pipeline("", "'id'", TIGHT));
    project.run("run p.toml").exits(0).says("skipped 5");
    project
}

fn listed(project: &Project, command: &str, arguments: &str) -> String {
    let lines = project
        .run(&format!("dead {command} p.toml --json {arguments}"))
        .exits(0);
    column(&lines.json_lines(), "letter").concat()
}

fn replay(project: &Project, arguments: &str, exit: i32) -> [u64; 3] {
    let replayed = project
        .run(&format!("dead replay p.toml --json {arguments}"))
        .exits(exit);
    let summary = replayed.json_lines().remove(0);
    ["delivered", "failed", "need_edits"].map(|field| summary[field].as_u64().unwrap())
}

#[test]
fn list_and_purge_take_the_same_filters() {
    let project = with_letters();
    for (filter, letters) in [
        ("", "12345"),
        ("--code record-too-large", "145"),
        ("--code invalid-record --code malformed-record", "23"),
        ("--stage read", "34"),
        ("--stage write --topic in/a", "1"),
        ("--letter 5 --letter 2 --letter 9", "25"),
        ("--since 1h --until 2999-01-01", "12345"),
        ("--since 2999-01-01T00:00:00Z", ""),
        ("--until 1h", ""),
        ("--topic ')OR(1=1)--", ""),
    ] {
        assert_eq!(listed(&project, "list", filter), letters, "{filter}");
        assert_eq!(
            listed(&project, "purge --dry-run", filter),
            letters,
            "{filter}"
        );
    }
    assert_eq!(listed(&project, "list", "--limit 2"), "12");
    let counts = project
        .run("dead list p.toml --count --json --stage read --stage write")
        .json_lines();
    assert_eq!(
        counts,
        [
            json!({ "code": "record-too-large", "count": 3 }),
            json!({ "code": "malformed-record", "count": 1 })
        ]
    );
    project
        .run("dead list p.toml --code other")
        .exits(0)
        .says("no dead letters match");
    project
        .run("dead list p.toml --stage sink")
        .exits(2)
        .says("read, transform, write");

    assert_eq!(
        project
            .run("dead purge p.toml --stage read")
            .exits(0)
            .stdout,
        "deleted 2\n"
    );
    assert_eq!(listed(&project, "list", ""), "125");
    project.run("dead purge p.toml").exits(0);
    // Numbers are never used again, so an old file of edits cannot meet the wrong letter.
    project.write("in/c", "{}\n").run("run p.toml").exits(0);
    assert_eq!(listed(&project, "list", ""), "6");
}

#[test]
fn a_letter_that_fails_again_stays_whatever_the_handlers_say() {
    let project = with_letters();
    for (attempts, response) in [("2", "discard"), ("3", "fail"), ("4", "retry")] {
        let rules = handler("rules", &format!("rules = [{{ response = '{response}' }}]"));
        project.write("p.toml", rules + &pipeline("", "'id'", TIGHT));
        assert_eq!(replay(&project, "", 1), [0, 3, 2]);
        let letters = project.dead_letters("p.toml");
        assert_eq!(
            column(&letters, "attempts"),
            [attempts, attempts, "1", "1", attempts]
        );
        assert_eq!(
            column(&letters, "position"),
            ["line 2", "line 3", "line 4", "line 5", "line 1"]
        );
    }
    assert_eq!(project.read("out/lines"), "{\"id\":1}\n");
}

#[test]
fn each_letter_enters_at_the_stage_where_it_failed() {
    let project = with_letters();
    // The transform would now refuse the letters from the sink, if they met it again.
    project.write("p.toml", pipeline("", "'no'", ROOMY));
    assert_eq!(listed(&project, "replay --dry-run", ""), "125");
    assert_eq!(
        listed(&project, "replay --dry-run", "--limit 1 --topic in/b"),
        "5"
    );
    assert_eq!(project.read("out/lines"), "{\"id\":1}\n");

    assert_eq!(replay(&project, "--limit 1", 0), [1, 0, 0]);
    assert_eq!(replay(&project, "--stage transform", 0), [1, 0, 0]);
    assert_eq!(replay(&project, "", 0), [1, 0, 2]);
    assert_eq!(
        project.read("out/lines"),
        "{\"id\":1}\n{\"id\":\"large\"}\n{\"no\":2}\n{\"id\":\"larger\"}\n"
    );
    assert_eq!(listed(&project, "list", ""), "34");
    project.run("run p.toml").exits(0).says("read 0");
}

#[test]
fn a_running_pipeline_replays_and_goes_on() {
    let project = with_letters();
    project.write("p.toml", pipeline("follow = true", "'id'", ROOMY));
    let running = project.start("run p.toml");
    wait_until("the pipeline", || {
        project.status("p.toml")["pid"] == running.pid()
    });
    project.write(
        "edits",
        json!({ "letter": 3, "value": "{\"id\":3}" }).to_string(),
    );
    assert_eq!(replay(&project, "", 1), [2, 1, 2]);
    assert_eq!(replay(&project, "--from edits", 0), [1, 0, 0]);
    project.append("in/b", "{\"id\":7}\n");
    let expected = "{\"id\":1}\n{\"id\":\"large\"}\n{\"id\":\"larger\"}\n{\"id\":3}\n{\"id\":7}\n";
    wait_until("the output", || project.read("out/lines") == expected);
    running.stop().exits(0);
    assert_eq!(listed(&project, "list", ""), "24");
}

#[test]
fn edited_lines_replay_what_the_source_could_not_read() {
    let project = with_letters();
    let mut letters = project.dead_letters("p.toml");
    let save = |letters: &[Value]| {
        let lines = letters.iter().map(|letter| format!("{letter:#}\r\n"));
        project.write("edits", "\u{feff}".to_owned() + &lines.collect::<String>());
    };
    // What was cut short must not pass for the whole record.
    save(&letters[3..4]);
    assert_eq!(replay(&project, "--from edits", 0), [0, 0, 1]);

    letters[2]["value"] = "{\"no\":3}".into();
    letters[3]["value"] = "{\"id\":4}".into();
    save(&letters[2..4]);
    project
        .run("dead replay p.toml --from edits")
        .exits(2)
        .says("letter 3: it has both");
    letters[2].as_object_mut().unwrap().remove("value_base64");
    save(&letters[2..4]);
    assert_eq!(replay(&project, "--from edits", 1), [1, 1, 0]);
    assert_eq!(project.read("out/lines"), "{\"id\":1}\n{\"id\":4}\n");
    let again = project.dead_letters("p.toml").remove(2);
    assert_eq!(
        [&again["stage"], &again["value"]],
        ["transform", "{\"no\":3}"]
    );

    // Using the file twice delivers nothing twice.
    save(&letters[3..4]);
    project
        .run("dead replay p.toml --from edits")
        .exits(1)
        .says("there is no letter 4");
    for (edits, expected) in [
        ("", "it holds no letters"),
        (r#"{"letter":1}"#, "neither `value` nor"),
        (
            r#"{"letter":1,"value":"1"} {"letter":1,"value":"2"}"#,
            "given twice",
        ),
        (
            "{\"letter\":1,\"value\":\"1\"}\n{\"letter\":2,\"value\":{}}",
            "line 2",
        ),
    ] {
        project
            .write("edits", edits)
            .run("dead replay p.toml --from edits")
            .exits(2)
            .says(expected);
    }
    assert_eq!(project.read("out/lines"), "{\"id\":1}\n{\"id\":4}\n");
}

#[test]
fn null_empty_and_binary_survive_a_letter_and_its_replay() {
    for from in ["", "--from edits"] {
        let project = Project::new();
        project
            .run_with_input("produce t --json", awkward_lines())
            .exits(0);
        let source = topic_source("topic = 't', follow = false");
        let keep = handler("rules", "rules = [{ response = 'continue' }]");
        project.write(
            "p.toml",
            source + &topic_sink("topic = 'u', create = false") + &keep,
        );
        project.run("run p.toml").exits(0);
        assert_eq!(records(project.dead_letters("p.toml")), awkward_records());

        project.write("edits", project.run("dead list p.toml --json").stdout);
        project.run("produce u").exits(0);
        assert_eq!(
            replay(&project, from, 0),
            [awkward_records().len() as u64, 0, 0]
        );
        assert_eq!(
            records(project.run("consume u --json").json_lines()),
            awkward_records()
        );
        assert_eq!(listed(&project, "list", ""), "");
    }
}
