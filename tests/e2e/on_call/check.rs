use std::net::TcpListener;

use super::jq;
use crate::support::*;

#[test]
fn a_missing_topic_fails_the_check_and_nothing_is_created() {
    let project = Project::new();
    let end = |step, topic| {
        format!("[{step}]\nplugin = 'topic'\nconfig = {{ topic = '{topic}', create = false }}\n")
    };
    project.write("p.toml", end("source", "orders") + &end("sink", "copy"));
    project
        .run("check p.toml")
        .exits(1)
        .says(r#"no topic "orders""#)
        .says(r#"no topic "copy""#);
    assert!(!project.path(".penstock").exists());
    for topic in ["orders", "copy"] {
        project
            .run_with_input(&format!("produce {topic}"), "1\n")
            .exits(0);
    }
    let checked = project
        .run("check p.toml --preview")
        .exits(0)
        .says("p.toml is valid");
    assert_eq!(checked.stdout, "1\n");
}

#[test]
fn an_unreachable_server_fails_the_check_unless_it_is_offline() {
    let project = Project::new();
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let sink = format!(
        "[sink]\nplugin = 'http-sink'\nconfig = {{ url = 'http://{closed}/in' }}\nallow = {{ net = ['{closed}'] }}\n"
    );
    project
        .write("in/a", "1\n")
        .write("p.toml", file_source("") + &sink);
    project
        .run("check p.toml")
        .exits(1)
        .says("does not open: unavailable")
        .says("p.toml:");
    project
        .run("check p.toml --offline")
        .exits(0)
        .says("without opening: sink");
    project.write("p.toml", file_source("") + &jq("lenght") + &sink);
    project
        .run("check p.toml --offline")
        .exits(2)
        .says("lenght");
}

#[test]
fn an_edit_is_checked_while_its_pipeline_runs() {
    let project = Project::new();
    let pipeline = file_source("follow = true") + &file_sink("");
    project.write("in/a", "1\n").write("p.toml", &pipeline);
    let _run = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);
    project
        .run("check p.toml")
        .exits(0)
        .says("p.toml is valid\n");
    let missing = "[sink]\nplugin = 'topic'\nconfig = { topic = 't', create = false }\n";
    project.write("p.toml", file_source("follow = true") + missing);
    project.run("check p.toml").exits(1).says("no topic");
    project.append("in/a", "2\n");
    project.wait_for_file("out/lines", "1\n2\n");
}

#[test]
fn a_preview_shows_records_as_the_sink_would_get_them_and_moves_none() {
    let project = Project::new();
    let program = r#"select(.id != "2") | if .id == "4" then error("odd") end | {n: .id, name}"#;
    project
        .write("in/a.csv", "id,name\n1,\u{1b}[2J\n2,b\n3\n4,d\n5,e\n6,f\n")
        .write("p.toml", file_source("") + &jq(program) + &file_sink(""));
    let shown = project.run("check p.toml --preview 4").exits(0);
    let shown = shown
        .says("line 4: fails at source: malformed-record")
        .says("line 5: fails at transform-1");
    assert_eq!(
        shown.stdout,
        "{\"n\":\"1\",\"name\":\"\\u001b[2J\"}\n{\"n\":\"5\",\"name\":\"e\"}\n"
    );
    shown.says("2 shown, 1 filtered, 2 failed");
    assert!(!project.path(".penstock").exists() && !project.path("out/lines").exists());
}

#[test]
fn a_suggestion_is_of_the_kind_that_is_due() {
    let project = Project::new();
    project.write("in/a", "");
    for name in ["file-sourc", "file-source"] {
        project.write(
            "p.toml",
            file_source("") + &file_sink("").replace("file-sink", name),
        );
        project
            .run("check p.toml")
            .exits(2)
            .says(r#"did you mean "file-sink"?"#);
    }
    project.write(
        "p.toml",
        file_source("") + &file_sink("") + &handler("jsn", ""),
    );
    project
        .run("check p.toml")
        .exits(2)
        .says("`penstock plugins` lists");
}
