use super::ledger;
use crate::support::live::{following, numbers};
use crate::support::*;

#[test]
fn a_pause_holds_through_edits_and_restarts_until_it_is_resumed() {
    let project = Project::new();
    project.write("in/a", "1\n").write("p.toml", following());
    let serve = project.start("serve . --listen 127.0.0.1:0");
    project.wait_for_read("p.toml", 1);
    project.run("pause p.toml").exits(0).says("p is paused");
    project.run("pause p.toml").exits(0).says("paused already");
    project.append("in/a", "2\n");
    project.write("p.toml", following() + "[commit]\ninterval = '2s'\n");
    serve.wait_for_log("has changed");
    assert_eq!(
        serve.metric(r#"state{pipeline="p",state="paused"}"#),
        Some(1.0)
    );
    assert_eq!(serve.http("GET /readyz").0, 200);
    serve.kill();
    assert_eq!(project.status("p.toml")["state"], "paused");

    for command in ["run p.toml", "serve ."] {
        let held = project.start(command);
        held.wait_for_log("paused until");
        project.run("positions p.toml").exits(0);
        held.stop().exits(0);
        assert_eq!(project.read("out/lines"), "1\n");
    }
    let run = project.start("run p.toml");
    run.wait_for_log("paused until");
    project
        .run("resume p.toml")
        .exits(0)
        .says("no longer paused");
    project.wait_for_file("out/lines", "1\n2\n");
    project.wait_for_state("p.toml", "running");
}

#[test]
fn a_stopped_pipeline_is_paused_even_if_its_file_is_broken() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write("p.toml", file_source("") + &file_sink(""));
    project.run("run p.toml").exits(0);
    project.write("p.toml", "[source");
    project.run("pause p.toml").exits(0);
    assert_eq!(project.status("p.toml")["state"], "paused");
    project.run("resume p.toml").exits(0);
    assert_eq!(project.status("p.toml")["state"], "finished");
}

#[test]
fn resume_cuts_short_a_wait_for_a_retry() {
    let project = Project::new();
    let source =
        "[source]\nplugin = 'topic'\nconfig = { topic = 't', follow = true, create = false }\n";
    project.write(
        "p.toml",
        source.to_owned() + &file_sink("") + &live::retry_in_an_hour("rules"),
    );
    let _run = project.start("run p.toml");
    project.wait_for_state("p.toml", "retrying");
    project.run_with_input("produce t", "1\n").exits(0);
    project.run("resume p.toml").exits(0).says("was not paused");
    project.wait_for_file("out/lines", "1\n");
}

#[test]
fn reset_says_what_is_written_again_and_needs_a_yes() {
    let project = Project::new();
    let pipeline = |limit| {
        file_source("") + &file_sink(&format!("max_record_bytes = {limit}")) + &handler("skip", "")
    };
    project
        .write("in/a", "1\nlong\n3\n")
        .write("p.toml", pipeline(2));
    project.run("run p.toml").exits(0);
    project
        .run("reset p.toml")
        .exits(2)
        .says("has read 3 records from file-source (in/a), and written 2 to file-sink")
        .says("1 dead letters stay")
        .says("add --yes");
    assert_eq!(ledger(&project), [3, 2, 0, 1, 1, 0, 0]);

    project.run("reset p.toml --yes").exits(0);
    assert_eq!(ledger(&project), [0, 0, 0, 0, 1, 0, 0]);
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "1\n3\n1\n3\n");
    // The letter from before the reset is none of the records that are counted now.
    project.write("p.toml", pipeline(8));
    project.run("dead replay p.toml --letter 1").exits(0);
    assert_eq!(ledger(&project), [3, 2, 0, 1, 1, 1, 0]);
}

#[test]
fn reset_moves_a_subscription_back_while_its_pipeline_runs() {
    let project = Project::new();
    let source = "[source]\nplugin = 'topic'\nconfig = { topic = 't', follow = true }\n";
    project.write("p.toml", source.to_owned() + &file_sink(""));
    project.run_with_input("produce t", numbers(1..=3)).exits(0);
    let _serve = project.start("serve .");
    project.wait_for_read("p.toml", 3);
    project.run("reset p.toml --yes").exits(0);
    project.wait_for_file("out/lines", &numbers(1..=3).repeat(2));
    project.wait_for_read("p.toml", 3);
}
