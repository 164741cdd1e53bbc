use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::live::{following, retry_in_an_hour};
use crate::support::*;

fn rows(project: &Project) -> Vec<Value> {
    project.run("status . --json").exits(0).json_lines()
}

#[test]
fn a_folder_has_a_row_for_each_pipeline_and_names_what_was_refused() {
    let project = Project::new();
    let into = |name: &str| following().replace("out/lines", &format!("out/{name}"));
    let skipping = into("a") + &handler("policy", "");
    project
        .write("in/a", "1\nfar too long\n3\n")
        .install("skip", "policy")
        .write("a.toml", &skipping)
        .write("b\u{1b}[2J.toml", into("b"))
        .write("c.toml", "[source");
    assert_eq!(column(&rows(&project), "state"), ["new"; 3]);
    let serve = project.start("serve . --listen 127.0.0.1:0");
    project.wait_for_read("a.toml", 3);
    wait_until("both to fail", || {
        column(&rows(&project), "state")[1..] == ["failed"; 2]
    });

    project.write("a.toml", skipping.replace("follow", "folow"));
    project.write("plugins/policy.wasm", "no wasm");
    let refused = || {
        project.status("a.toml")["refused"]
            .as_array()
            .unwrap()
            .clone()
    };
    wait_until("both refusals", || refused().len() == 2);
    let table = project.run("status .").exits(0).stdout;
    let lines = Vec::from_iter(table.lines());
    let cells = Vec::from_iter(lines[1].split_whitespace());
    assert_eq!(
        [cells[0], cells[1], cells[6], cells[7]],
        ["a", "running", "1", "-"],
        "{table}"
    );
    assert!(
        lines[2].starts_with(r"b\u{1b}[2J ") && lines[2].contains("ago, record-too-large: "),
        "{table}"
    );
    assert!(lines[3].contains("invalid-config"), "{table}");
    assert!(
        table.contains("a: refused an edit: ") && table.contains("`follow`"),
        "{table}"
    );
    assert!(table.contains("a: refused a new handler-1: "), "{table}");
    assert_eq!(serve.metric(r#"refused_changes{pipeline="a"}"#), Some(2.0));
    assert_eq!(serve.metric(r#"dead_letters{pipeline="a"}"#), Some(1.0));

    project.write("a.toml", &skipping).install("skip", "policy");
    wait_until("the refusals to be withdrawn", || refused().is_empty());
}

#[test]
fn watch_goes_on_printing_and_a_stuck_sink_is_the_bottleneck() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write("p.toml", following() + &retry_in_an_hour("rules"));
    let _run = project.start("run p.toml");
    let watch = project.start("status . --watch --json");
    wait_until("the first record to show", || {
        watch.output().contains(r#""read":1,"#)
    });
    project.append("in/a", "far too long\n");
    wait_until("the sink to be named", || {
        watch.output().contains(r#""bottleneck":"sink""#)
    });
}

#[test]
fn the_alert_rules_use_only_real_metrics_and_labels() {
    let project = Project::new();
    let lagging = "[source]\nplugin = 'topic'\nconfig = { topic = 't', follow = true }\n";
    project
        .run_with_input("produce t", "1\nfar too long\n")
        .exits(0);
    project.write(
        "p.toml",
        lagging.to_owned() + &file_sink("max_record_bytes = 8") + &retry_in_an_hour("rules"),
    );
    let run = project.start("run p.toml --listen 127.0.0.1:0");
    project.wait_for_state("p.toml", "retrying");
    let (_, page) = run.http("GET /metrics");

    let rules = include_str!("../../../examples/alerts.yml");
    let words = |text: &'static str| text.split(|it: char| !it.is_alphanumeric() && it != '_');
    let names: BTreeSet<_> = words(rules)
        .filter(|it| it.starts_with("penstock_"))
        .collect();
    assert!(names.len() >= 6, "{names:?}");
    for name in names {
        assert!(
            page.contains(&format!("# TYPE {name} ")),
            "there is no {name}"
        );
    }
    let selectors = rules.lines().filter(|line| line.contains("expr:"));
    let selectors =
        Vec::from_iter(selectors.filter_map(|it| it.split_once('{')?.1.split_once('}')));
    assert!(!selectors.is_empty());
    for (selector, _) in selectors {
        let (label, values) = selector.split_once('=').unwrap();
        for value in values.trim_matches(['~', '"']).split('|') {
            assert!(
                page.contains(&format!("{label}=\"{value}\"")),
                "there is no {label} {value}"
            );
        }
    }
}

#[test]
fn no_command_takes_a_wrong_state_folder_for_an_empty_one() {
    let project = Project::new();
    let pipeline = file_source("") + &super::jq(".") + &file_sink("");
    project.write("in/a", "1\n2\n").write("p.toml", &pipeline);
    project
        .write(
            "other/q.toml",
            file_source("on_empty = 'ok'") + &file_sink(""),
        )
        .write("other/in/.keep", "");
    project
        .run("run p.toml --state real")
        .exits(0)
        .says("begins as a new pipeline");
    project.run("run other/q.toml --state foreign").exits(0);
    for command in [
        "status p.toml",
        "status .",
        "positions p.toml",
        "seek p.toml in/a=latest",
        "skip p.toml",
        "pause p.toml",
        "resume p.toml",
        "reset p.toml --yes",
        "dead list p.toml",
        "dead replay p.toml",
        "dead purge p.toml",
        "dead mend p.toml 1",
        "try p.toml --dead",
        "source p.toml anything",
        "console . --listen 127.0.0.1:0",
    ] {
        for (state, finding) in [
            ("typo", "there is no state in typo"),
            ("foreign", "foreign has nothing of"),
        ] {
            let refused = project
                .run(&format!("{command} --state {state}"))
                .exits(1)
                .says(finding);
            assert_eq!(refused.stdout, "", "{command}");
        }
    }
    assert!(!project.path("typo").exists());
    project
        .run("status p.toml")
        .exits(0)
        .says("name that folder with --state");

    project
        .run("seek p.toml in/a=latest --state fresh --new")
        .exits(0);
    project.run("positions p.toml --state fresh").exits(0);
    project
        .run("run p.toml --state fresh")
        .exits(0)
        .says("read 0,");
}
