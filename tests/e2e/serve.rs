//! `serve`: files that come, change and go, and pipelines that fail and restart.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::live::*;
use crate::support::*;

const BAD_SECOND: &str = "1\nfar too long\n2\n";

const SERVE: &str = "serve . --listen 127.0.0.1:0";

/// Like `following`, into `out/NAME`.
fn writing_to(name: &str) -> String {
    following().replace("out/lines", &format!("out/{name}"))
}

#[test]
fn files_are_added_edited_broken_and_removed() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write(".draft.toml", "not a pipeline");
    let process = project.start(SERVE);
    process.wait_for_log("waiting for a .toml file");
    project
        .write("a.toml", writing_to("a"))
        .write("b.toml", writing_to("b"));
    project.wait_for_read("a.toml", 1);
    project.wait_for_read("b.toml", 1);

    project.write("a.toml", writing_to("a2"));
    process.wait_for_log("a.toml has changed; restarting");
    wait_until("the new sink to open", || project.path("out/a2").exists());
    let edits = [
        ("[source".to_owned(), "this is not valid TOML"),
        (
            writing_to("a3").replace("follow", "folow"),
            "did you mean `follow`?",
        ),
        (
            writing_to("a3").replace("out/a3", "elsewhere/a3"),
            "file-sink (sink) does not open",
        ),
        (
            writing_to("a3") + &transform("pass", "act = 'panic', in_open = true"),
            "lost its temper",
        ),
    ];
    project.install("rogue-transform", "pass");
    for (number, (text, why)) in (2..).zip(edits) {
        project.write("a.toml", text);
        process.wait_for_count("a: refused the edit", number as usize - 1);
        assert!(process.log().contains(why), "{why}");
        project.append("in/a", numbers(number..=number));
        project.wait_for_file("out/a2", &numbers(2..=number));
    }

    // A refused edit is not tried again for a change that is none of its business.
    project.write("plugins/file-source.wasm", version("file-source", 0));
    process.wait_for_log("a: swapped source");
    assert_eq!(process.count_in_log("a: refused the edit"), 4);
    project.write("a.toml", writing_to("a3"));
    wait_until("the new sink to open", || project.path("out/a3").exists());

    project.wait_for_read("b.toml", 5);
    fs::remove_file(project.path("b.toml")).unwrap();
    process.wait_for_log("b: stopped: read 5");
    assert!(!process.http("GET /metrics").1.contains("pipeline=\"b\""));
    project.append("in/a", "6\n");
    project.wait_for_file("out/a3", "6\n");
    assert_eq!(project.read("out/b"), numbers(1..=5));
    project.write("b.toml", writing_to("b"));
    project.wait_for_file("out/b", &numbers(1..=6));
    assert!(!process.stop().exits(0).stderr.contains("draft"));
}

#[test]
fn a_lenient_handler_resumes_a_failed_pipeline_and_its_neighbour_never_notices() {
    let project = Project::new();
    let neighbour = file_source("follow = true") + &file_sink("").replace("out/lines", "out/all");
    project
        .install("transaction", "policy")
        .write("in/a", b"1\n\xff\n2\n")
        .write("p.toml", following() + &handler("policy", ""))
        .write("other.toml", neighbour + &handler("skip", ""))
        .write("broken.toml", "[source");
    let process = project.start(SERVE);
    process.wait_for_log("restarting in 1s");
    process.wait_for_log("restarting in 2s");
    let status = project.wait_for_state("p.toml", "failed");
    assert_eq!(status["failure"]["position"], "line 2");
    assert_eq!(project.read("out/lines"), "1\n");
    project.wait_for_file("out/all", "1\n2\n");
    assert_eq!(
        project.status("broken.toml")["failure"]["code"],
        "invalid-config"
    );

    fs::write(project.path("plugins/policy.wasm"), guest("skip")).unwrap();
    project.wait_for_read("p.toml", 3);
    assert_eq!(project.read("out/lines"), "1\n2\n");
    assert_eq!(
        column(&project.dead_letters("p.toml"), "position"),
        ["line 2"]
    );
    assert_eq!(
        project.wait_for_state("p.toml", "running")["pid"],
        process.pid()
    );
    assert_eq!(
        process.metric("restarts_total{pipeline=\"other\"}"),
        Some(0.0)
    );
    assert!(process.metric("restarts_total{pipeline=\"p\"}") >= Some(1.0));

    project.write("broken.toml", writing_to("mended") + &handler("skip", ""));
    project.wait_for_file("out/mended", "1\n2\n");
}

/// The delay only ever shrinks when something has restarted the pipeline ahead of it.
#[test]
fn a_change_restarts_a_failed_pipeline_ahead_of_its_delay() {
    let project = Project::new();
    project
        .write("in/a", BAD_SECOND)
        .write("p.toml", following());
    let process = project.start("serve .");
    let changes = [
        ("p.toml", following().into_bytes()),
        ("plugins/file-sink.wasm", version("file-sink", 0)),
    ];
    for (round, (name, content)) in (1..).zip(changes) {
        process.wait_for_count("restarting in 2s", round);
        project.write(name, content);
        process.wait_for_count("restarting in 1s", round + 1);
    }
}

#[test]
fn a_fix_that_arrives_while_the_pipeline_is_failing_restarts_it_at_once() {
    let project = Project::new();
    // The handler hangs until it is cut off, which counts as Fail. The fix comes meanwhile.
    let hanging = handler("policy", "act = 'sleep'") + "limits = { call = '5s' }\n";
    project
        .install("rogue-handler", "policy")
        .write("in/a", "1\n")
        .write("p.toml", following() + &hanging);
    let process = project.start("serve . --listen 127.0.0.1:0");
    project.wait_for_read("p.toml", 1);
    project.append("in/a", "far too long\n2\n");
    wait_until("the bad record to be read", || {
        process.metric("bytes_total{pipeline=\"p\",direction=\"read\"}") > Some(1.0)
    });
    project.write("p.toml", following() + &handler("skip", ""));
    project.wait_for_read("p.toml", 3);
    assert_eq!(project.read("out/lines"), "1\n2\n");
    assert_eq!(process.count_in_log("restarting in"), 0);
}

#[test]
fn a_plugin_that_does_not_open_is_taken_back_from_a_failed_pipeline() {
    let project = Project::new();
    project
        .write("in/a", BAD_SECOND)
        .write("p.toml", following());
    let process = project.start("serve .");
    project.wait_for_state("p.toml", "failed");
    project.install("rogue-sink", "file-sink");
    process.wait_for_log("refused a new sink");
    project.write("p.toml", following() + &handler("skip", ""));
    project.wait_for_file("out/lines", "1\n2\n");
    assert_eq!(process.count_in_log("refused"), 1);
}

#[test]
fn one_flipped_link_brings_a_good_plugin_along_with_a_bad_edit() {
    let project = Project::new();
    let flip = |folder: &str, pipeline: String, number: u8| {
        project
            .write(
                &format!("conf/{folder}/p.toml"),
                pipeline.replace("'in", "'../in").replace("'out", "'../out"),
            )
            .write(
                &format!("conf/{folder}/file-source.wasm"),
                version("file-source", number),
            );
        symlink(folder, project.path("conf/..new")).unwrap();
        fs::rename(project.path("conf/..new"), project.path("conf/..data")).unwrap();
    };
    project.write("in/a", "1\n");
    flip("..1", following(), 0);
    for name in ["p.toml", "file-source.wasm"] {
        symlink(
            format!("..data/{name}"),
            project.path(&format!("conf/{name}")),
        )
        .unwrap();
    }
    let process = project.start("serve conf --plugins conf --state state");
    project.wait_for_read("conf/p.toml --state state", 1);

    flip("..2", following().replace("out/lines", "elsewhere"), 1);
    process.wait_for_log("refused the edit");
    process.wait_for_count("swapped source", 2);
    project.append("in/a", "2\n");
    project.wait_for_file("out/lines", "1\n2\n");
    let status = project.status("conf/p.toml --state state");
    assert_eq!(
        status["plugins"][0]["hash"],
        hash(&version("file-source", 1))
    );
    assert_eq!(process.count_in_log("refused"), 1);
}

#[test]
fn a_finished_pipeline_runs_again_when_it_is_edited() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write("p.toml", file_source("") + &file_sink(""));
    let process = project.start(SERVE);
    project.wait_for_state("p.toml", "finished");
    assert_eq!(process.http("GET /readyz").0, 200);
    project.append("in/a", "2\n");
    project.write("p.toml", following());
    project.wait_for_file("out/lines", "1\n2\n");
}

#[test]
fn a_second_process_is_refused_with_the_pid_of_the_first() {
    let project = Project::new();
    project.write("in/a", "1\n").write("p.toml", following());
    let first = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);
    let holder = format!("in use by process {}", first.pid());
    project.run("run p.toml").exits(1).says(&holder);

    let serving = project.start("serve .");
    serving.wait_for_log(&holder);
    project
        .run("serve .")
        .exits(1)
        .says(&format!("in use by process {}", serving.pid()));
    first.stop().exits(0);
    project.append("in/a", "2\n");
    project.wait_for_file("out/lines", "1\n2\n");
}

#[test]
fn no_pipeline_runs_with_a_grant_to_write_the_file_of_another() {
    let project = Project::new();
    project.write("in/a", "1\n").write("p.toml", following());
    let process = project.start("serve .");
    project.wait_for_read("p.toml", 1);

    project.write("out/linked.toml", following().replace("'out", "'other"));
    symlink("out/linked.toml", project.path("linked.toml")).unwrap();
    process.wait_for_log("covers another pipeline's file");
    project.wait_for_state("p.toml", "failed");
    project.run("check p.toml").exits(2).says("linked.toml");

    fs::remove_file(project.path("linked.toml")).unwrap();
    project.append("in/a", "2\n");
    project.wait_for_file("out/lines", "1\n2\n");
}

#[test]
fn a_tight_memory_budget_makes_commits_smaller_and_changes_no_record() {
    let lines = numbers(1..=100_000);
    let commits = ["8GiB", "1MiB"].map(|budget| {
        let project = Project::new();
        let pipeline = following() + "[commit]\ninterval = '1h'\n";
        project.write("in/a", &lines).write("p.toml", pipeline);
        let serving = project.start(&format!("serve . --memory {budget} --listen 127.0.0.1:0"));
        project.wait_for_read("p.toml", 100_000);
        assert!(project.read("out/lines") == lines);
        serving
            .metric(r#"commit_seconds_count{pipeline="p"}"#)
            .unwrap()
    });
    assert!(commits[1] > 10.0 && commits[0] < 10.0, "{commits:?}");
    let refused = Project::new().run("serve . --memory much");
    refused.exits(2).says("is not a size");
}
