//! State folders of released formats. Each fixture's README says what it holds. Neither they nor
//! what is expected of them may ever change.

use std::fs;

use serde_json::json;

use super::{DATABASE, VERSION_1, VERSION_2};
use crate::support::*;

fn version(project: &Project) -> Option<u64> {
    project.query("SELECT user_version FROM pragma_user_version")
}

/// What the released program left when it was killed.
fn crashed() -> Project {
    let project = Project::new();
    project
        .write(
            DATABASE,
            include_bytes!("../../fixtures/state-v1-crash/state.db"),
        )
        .write(
            ".penstock/state.db-wal",
            include_bytes!("../../fixtures/state-v1-crash/state.db-wal"),
        );
    for name in ["before", "after"] {
        let source = topic_source("topic = 'in', follow = false");
        let sink = topic_sink(&format!("topic = '{name}', max_record_bytes = 5"));
        project.write(
            &format!("{name}.toml"),
            source + &sink + &handler("skip", ""),
        );
    }
    project
}

fn resumes_exactly(project: &Project) {
    for (name, summary) in [("before", "read 3,"), ("after", "read 0,")] {
        let file = format!("{name}.toml");
        assert_eq!(
            column(&project.dead_letters(&file), "value"),
            ["first letter"]
        );
        project.run(&format!("run {file}")).exits(0).says(summary);
        let output = project.run(&format!("consume {name}")).exits(0).stdout;
        assert_eq!(output, "one\ntwo\nthree\nfour\n");
        let letters = project.dead_letters(&file);
        assert_eq!(column(&letters, "value"), ["first letter", "second letter"]);
        assert_eq!(column(&letters, "letter"), ["1", "2"]);
        assert_eq!(project.status(&file)["read"], 6);
    }
    assert_eq!(version(project), Some(5));
}

#[test]
fn a_crash_of_the_released_program_resumes_exactly() {
    resumes_exactly(&crashed());
}

#[test]
fn an_upgrade_waits_for_older_processes_and_a_backup_or_check_does_not_upgrade() {
    let project = crashed();
    // An older Penstock is one more connection to the file, whether or not it holds a pipeline.
    let older = project.database();
    older
        .query_row("SELECT 1 FROM topics", [], |_| Ok(()))
        .unwrap();
    project
        .run("run before.toml")
        .exits(1)
        .says("an older Penstock");
    project.run("check before.toml").exits(0);
    project.run("backup copy").exits(0);
    assert_eq!(version(&project), Some(1));
    drop(older);

    // Any number may try at once.
    let all = [(); 4].map(|()| project.start("consume in"));
    for one in all {
        assert_eq!(one.finish().exits(0).stdout.lines().count(), 6);
    }
    resumes_exactly(&project);
    project.write(DATABASE, fs::read(project.path("copy/state.db")).unwrap());
    assert_eq!(version(&project), Some(1));
    resumes_exactly(&project);
}

#[test]
fn an_upgrade_that_fails_at_its_end_changes_nothing() {
    let project = crashed();
    let schema = "SELECT sum(length(sql)) FROM sqlite_schema";
    let before = project.query(schema);
    let refuse =
        "CREATE TRIGGER refuse BEFORE UPDATE ON batches BEGIN SELECT raise(FAIL, 'no'); END";
    project.database().execute_batch(refuse).unwrap();
    project.run("run before.toml").exits(1);
    project
        .database()
        .execute_batch("DROP TRIGGER refuse")
        .unwrap();
    assert_eq!(
        (version(&project), project.query(schema)),
        (Some(1), before)
    );
    resumes_exactly(&project);
}

#[test]
fn a_database_of_version_1_opens_whole() {
    opens_whole(VERSION_1);
}

#[test]
fn a_database_of_version_2_opens_whole() {
    opens_whole(VERSION_2);
}

#[test]
fn the_stores_and_the_groups_of_letters_of_version_3_open_whole() {
    let project = Project::new();
    let pipeline = file_source("")
        + &file_sink("")
        + &transform("dedupe", "key = 'id', window = '100years'")
        + &handler("skip", "");
    project
        .write(DATABASE, include_bytes!("../../fixtures/state-v3/state.db"))
        .write("p.toml", pipeline);
    let letters = project.dead_letters("p.toml");
    assert_eq!(letters.len(), 40);
    for (number, letter) in (1..).zip(&letters) {
        let expected = json!([
            number,
            format!("line {}", number + 1),
            format!("{{\"n\":{number}}}"),
            [["field", "id"]]
        ]);
        assert_eq!(
            json!([
                letter["letter"],
                letter["position"],
                letter["value"],
                letter["details"]
            ]),
            expected
        );
    }
    project
        .write("in/b", "{\"id\":\"seen\"}\n{\"id\":\"new\"}\n")
        .run("run p.toml")
        .exits(0);
    assert_eq!(project.read("out/lines"), "{\"id\":\"new\"}\n");
}

#[test]
fn the_letters_of_version_4_get_their_positions_and_errors() {
    let project = Project::new();
    project
        .write(DATABASE, include_bytes!("../../fixtures/state-v4/state.db"))
        .write("p.toml", file_source("") + &file_sink(""));
    let letters = project.dead_letters("p.toml");
    assert_eq!(letters.len(), 100);
    for (number, letter) in (1..).zip(&letters) {
        let (value, hint) = match number % 4 {
            0 => (format!("[{number}]"), ": the value is not an object"),
            _ => (format!("{{\"n\":{number}}}"), ""),
        };
        let message = format!("the required field \"id\" is missing{hint}");
        assert_eq!(
            json!([letter["position"], letter["value"], letter["message"]]),
            json!([format!("line {number}"), value, message])
        );
    }
}

#[test]
fn the_letters_of_version_5_are_named_by_the_copy_of_their_source() {
    let project = Project::new();
    project
        .write(DATABASE, include_bytes!("../../fixtures/state-v5/state.db"))
        .write("p.toml", file_source("") + &file_sink(""));
    assert_eq!(
        column(&project.dead_letters("p.toml"), "position"),
        ["word 5"; 3]
    );
}

fn opens_whole(database: &[u8]) {
    let project = Project::new();
    project.write(DATABASE, database);

    // Topics, and a subscription.
    assert_eq!(
        records(project.run("consume awkward --json").exits(0).json_lines()),
        awkward_records()
    );
    let rest = project
        .run("consume awkward --subscription audit --json")
        .exits(0)
        .json_lines();
    assert_eq!(column(&rest, "position"), ["record 3", "record 4"]);

    // A report, counts, letters, and an answer from `skip`.
    let files = file_source("") + &file_sink("max_record_bytes = 5");
    project
        .write("in/a", "one\ntoo long\ntwo\nlong again\nthree\n")
        .write("files.toml", files);
    let status = project.status("files.toml");
    assert_eq!(
        [
            &status["state"],
            &status["failure"]["value"],
            &status["plugins"][0]["name"]
        ],
        ["failed", "long again", "file-source"]
    );
    assert_eq!(
        [&status["read"], &status["written"], &status["dead_letters"]],
        [3, 2, 1]
    );
    let letter = project.dead_letters("files.toml").remove(0);
    let expected = json!({
        "letter": 1, "topic": "in/a", "position": "line 2", "part": 0, "stage": "write", "step": "sink",
        "plugin": "file-sink", "cause": "bad-record", "code": "record-too-large", "attempts": 1,
        "details": [["size", "8"], ["limit", "5"]], "value": "too long",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&letter[field], value, "{field}");
    }
    assert_eq!(letter["handler"]["name"], "skip");
    project
        .run("run files.toml")
        .exits(0)
        .says("read 2, written 1, filtered 0, skipped 1");
    assert_eq!(project.read("out/lines"), "three\n");

    // A seek that has yet to reach a record.
    project.write(
        "sought.toml",
        topic_source("topic = 'awkward', follow = false") + &topic_sink("topic = 'late'"),
    );
    let position = project
        .run("positions sought.toml --json")
        .exits(0)
        .json_lines()
        .remove(0);
    assert_eq!(position["seek"], "2023-11-14T22:13:20Z");
}

#[test]
fn a_pending_checkpoint_of_version_1_is_confirmed_or_undone() {
    let sink =
        "[sink]\nplugin = 'sink'\nconfig = { path = 'out/lines' }\nallow = { write = ['out'] }\n";
    for (output, summary) in [("one\nthree\n", "read 0"), ("", "read 3")] {
        let project = Project::new();
        project
            .install("rogue-sink", "sink")
            .write(DATABASE, VERSION_1);
        project
            .write("in/a", b"one\n\xff\nthree\n")
            .write("out/lines", output);
        project.write(
            "pending.toml",
            file_source("") + sink + &handler("skip", ""),
        );
        assert!(project.dead_letters("pending.toml").is_empty());
        project.run("run pending.toml").exits(0).says(summary);
        assert_eq!(project.read("out/lines"), "one\nthree\n");
        assert_eq!(
            column(&project.dead_letters("pending.toml"), "value_base64"),
            ["/w=="]
        );
        assert_eq!(project.status("pending.toml")["read"], 3);
    }
}
