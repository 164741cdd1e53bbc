//! `[dead_letters]`, and what can be said of Kafka's settings without a broker.

use serde_json::{Value, json};

use crate::support::*;

fn pipeline(settings: &str, more: &str) -> String {
    let letters = format!(
        "[dead_letters]\nplugin = 'file-sink'\nallow = {{ write = ['dead'] }}\n\
         config = {{ path = 'dead/letters', format = 'envelope', {settings} }}\n{more}\n"
    );
    file_source("") + &file_sink("max_record_bytes = 4") + &letters + &handler("skip", "")
}

fn sent(project: &Project) -> Vec<Value> {
    let text = project.read("dead/letters");
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn has_header(letter: &Value, name: &str, value: &str) -> bool {
    let headers = letter["headers"].as_array().unwrap();
    headers.contains(&json!({ "name": name, "value": value }))
}

#[test]
fn letters_go_to_their_sink_once_and_stay_local_only_on_request() {
    for (more, local) in [
        ("", &[][..]),
        ("keep_local = true", &["first bad", "second bad"]),
    ] {
        let project = Project::new();
        project
            .write("in/a", "one\nfirst bad\n")
            .write("in/b", "second bad\ntwo\n");
        project.write("p.toml", pipeline("", more));
        for _ in 0..2 {
            project.run("run p.toml --instance east").exits(0);
            assert_eq!(
                column(&sent(&project), "value"),
                ["first bad", "second bad"]
            );
            assert_eq!(column(&project.dead_letters("p.toml"), "value"), local);
        }
        assert_eq!(project.read("out/lines"), "one\ntwo\n");
        for (name, value) in [
            ("__connect.errors.topic", "in/a"),
            ("__connect.errors.class.name", "file-sink"),
            ("penstock.errors.position", "line 2"),
            ("penstock.errors.instance", "east"),
        ] {
            assert!(has_header(&sent(&project)[0], name, value), "{name}");
        }
    }
}

#[test]
fn a_letter_that_its_sink_refuses_stays_local_and_a_stub_goes() {
    let project = Project::new();
    project.write("in/a", "far too long for either\nfits there\n");
    project.write("p.toml", pipeline("max_record_bytes = 10", ""));
    project
        .run("run p.toml")
        .exits(0)
        .says("sent without its record");
    let sent = sent(&project);
    assert_eq!(column(&sent, "value"), ["fits there", ""]);
    assert!(has_header(&sent[1], "penstock.errors.omitted", "true"));
    assert_eq!(
        column(&project.dead_letters("p.toml"), "value"),
        ["far too long for either"]
    );
}

#[test]
fn a_sink_for_letters_that_cannot_open_stops_the_pipeline_before_any_record() {
    let project = Project::new();
    project.write("in/a", "one\n");
    project.write(
        "p.toml",
        pipeline("", "").replace("dead/letters", "elsewhere/letters"),
    );
    for command in ["check", "run"] {
        project
            .run(&format!("{command} p.toml"))
            .exits(2)
            .says("elsewhere/letters");
    }
    assert_eq!(project.read("out/lines"), "");
}

#[test]
fn letters_may_not_go_where_the_source_reads() {
    let project = Project::new();
    project.write("in/a", "one\n");
    project.write("p.toml", pipeline("", "").replace("'dead", "'in"));
    project.run("run p.toml").exits(2).says("come round again");
}

#[test]
fn mistakes_in_kafkas_settings_are_refused_before_any_connection() {
    let project = Project::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for (settings, expected) in [
        ("", "set either `topic` or `topics`"),
        (
            "topic = 'a', topics = ['b']",
            "set either `topic` or `topics`",
        ),
        ("topic = 'a b'", "\"a b\" cannot be a topic"),
        (
            "topic = 'a', properties = { 'group.id' = 'g' }",
            "set `group`",
        ),
        (
            "topic = 'a', properties.fetch.max.wait.ms = 5",
            "\"fetch.max.wait.ms\"",
        ),
        (
            "topic = 'a', properties.security.protocol = 'tls'",
            "Invalid value \"tls\"",
        ),
    ] {
        let source = format!(
            "[source]\nplugin = 'kafka'\nconfig = {{ brokers = '{address}', {settings} }}\n"
        );
        project.write("p.toml", source + &file_sink(""));
        project.run("check p.toml").exits(2).says(expected);
    }
    project
        .run("run p.toml --instance a/b")
        .exits(2)
        .says("letters, digits");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
