//! The state database: full disks, damage, and the formats of released versions.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::*;

const DATABASE: &str = ".penstock/state.db";

const VERSION_1: &[u8] = include_bytes!("../fixtures/state-v1/state.db");

/// Runs the pipeline where no file can pass 2 MiB. As on a full disk, a write is cut short and the
/// next one fails, and it needs no privileges.
fn start_on_small_disk(project: &Project) -> Running {
    // Compiled plugins go into the cache beforehand.
    project.run("check p.toml").exits(0);
    let inner = project.command("run p.toml");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"trap '' XFSZ; ulimit -f 4096; exec "$0" "$@""#])
        .arg(inner.get_program())
        .args(inner.get_args())
        .envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .current_dir(project.path(""));
    Running::spawn(shell)
}

/// About 6 MB.
fn large_input() -> String {
    (0..6000)
        .map(|number| format!("{number:01000}\n"))
        .collect()
}

const SMALL_COMMITS: &str = "[commit]\nbytes = '256KiB'\n";

#[test]
fn a_sink_on_a_full_disk_is_retried_and_loses_nothing() {
    for sink in [file_sink(""), topic_sink("topic = 'u'")] {
        let (project, input) = (Project::new(), large_input());
        project
            .write("in/a", &input)
            .write("p.toml", file_source("") + &sink + SMALL_COMMITS);
        let mut running = start_on_small_disk(&project);
        // A topic shares its disk with the state, and either may be the first to find it full.
        wait_until("the trouble", || {
            running.has_ended() || running.log().contains("unavailable")
        });
        running.kill().says("unavailable");
        project.run("run p.toml").exits(0);
        assert!(project.read("out/lines") + &project.run("consume u").stdout == input);
    }
}

#[test]
fn a_dead_letter_that_cannot_be_stored_stops_the_pipeline_short_of_it() {
    let project = Project::new();
    let input = large_input().replace('\n', "\nok\n");
    let pipeline = file_source("") + &file_sink("max_record_bytes = 2") + &handler("skip", "");
    project
        .write("in/a", input)
        .write("p.toml", pipeline + SMALL_COMMITS);
    start_on_small_disk(&project)
        .finish()
        .exits(1)
        .says("state-unavailable")
        .says("free space");
    project.run("run p.toml").exits(0);
    assert!(project.read("out/lines") == "ok\n".repeat(6000));
    assert!(
        column(&project.dead_letters("p.toml"), "value")
            .into_iter()
            .eq(large_input().lines())
    );
}

#[test]
fn a_damaged_or_newer_database_is_refused_and_left_as_it_is() {
    let patched = |offset: usize, bytes: &[u8]| {
        let mut file = VERSION_1.to_vec();
        file[offset..offset + bytes.len()].copy_from_slice(bytes);
        file
    };
    // SQLite's header has the user's version at offset 60, and the application's id at 68.
    for (file, expected) in [
        (Vec::new(), "is damaged: the file has only 0 bytes"),
        (VERSION_1[..1].to_vec(), "is damaged"),
        (VERSION_1[..VERSION_1.len() / 2].to_vec(), "is damaged"),
        (b"not a database\n".repeat(100), "is damaged"),
        (
            patched(VERSION_1.len() - (16 << 10), &[0xff; 64]),
            "is damaged",
        ),
        (patched(68, b"else"), "it is not a Penstock database"),
        (patched(60, &[0; 4]), "there is no schema version 0"),
        (
            patched(60, &[0, 0, 1, 0]),
            "schema version 256, from a newer Penstock",
        ),
    ] {
        let project = Project::new();
        project
            .write("in/a", "1\n")
            .write("p.toml", file_source("") + &file_sink(""))
            .write(DATABASE, &file);
        for command in [
            "run p.toml",
            "status p.toml",
            "dead list p.toml",
            "produce t",
        ] {
            project.run(command).exits(1).says(DATABASE).says(expected);
        }
        assert_eq!(project.read("out/lines"), "");
        assert!(
            fs::read(project.path(DATABASE)).unwrap() == file,
            "{expected}"
        );
    }
    let project = Project::new();
    project
        .write(".penstock/state.db-wal", "log")
        .run("produce t")
        .exits(1)
        .says("the file is missing");
}

#[test]
fn a_backup_made_while_in_use_can_be_restored() {
    let (project, restored) = (Project::new(), Project::new());
    project.run_with_input("produce t", "1\n").exits(0);
    let follower = project.start("consume t --follow");
    project.run_with_input("produce t", "2\n").exits(0);
    let backup = project.path("backup.db");
    project
        .database()
        .execute("VACUUM INTO ?", [backup.to_str()])
        .unwrap();
    drop(follower);

    restored.write(DATABASE, fs::read(backup).unwrap());
    assert_eq!(restored.run("consume t").exits(0).stdout, "1\n2\n");
    assert_eq!(
        restored.query("SELECT journal_mode = 'wal' FROM pragma_journal_mode"),
        Some(1)
    );
}

/// The fixture's README says what it holds. Neither it nor what is expected here may ever change.
#[test]
fn a_database_of_version_1_opens_whole() {
    let project = Project::new();
    project.write(DATABASE, VERSION_1);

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
