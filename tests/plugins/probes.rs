//! What a Python or JavaScript plugin says and declares reaches the host.

use serde_json::json;

use crate::author::{feed, lend_tools, records, shell, start};
use crate::support::*;

const SINK: &str = "[sink]\nplugin = 'probe'\nallow = { stdout = true }\n";
const LOOP: &str = "the source reads this path too";

#[test]
fn python() {
    let code = [
        include_str!("probes/sink.py"),
        include_str!("probes/source.py"),
    ];
    let crash = [
        "ValueError: no such luck",
        "plugin.py\", line 11, in explode",
    ];
    check("python", "plugin.py", code, crash);
}

#[test]
fn javascript() {
    let code = [
        include_str!("probes/sink.js"),
        include_str!("probes/source.js"),
    ];
    let crash = ["RangeError: no such luck", "explode@.bundle.js:"];
    check("js", "plugin.js", code, crash);
}

fn check(language: &str, file: &str, [sink, source]: [&str; 2], crash: [&str; 2]) {
    let project = &Project::new();
    for (kind, name, code) in [("sink", "probe", sink), ("source", "orders", source)] {
        let new = format!("penstock new {kind} {name} --lang {language}");
        shell(project, &new).exits(0);
        lend_tools(project, "probe", name);
        project.write(&format!("{name}/{file}"), code);
        shell(project, &format!("{name}/build")).exits(0);
    }
    check_sink(project, crash);
    check_sink_declarations(project);
    check_source_declarations(project);

    // A build that fails leaves the last plugin in place, and nothing beside it.
    project.write(&format!("probe/{file}"), "this is not code (");
    shell(project, "probe/build").exits(1).says("SyntaxError");
    assert_eq!(shell(project, "ls -A probe/plugins").stdout, "probe.wasm\n");
}

/// A transactional sink gets whole records, and its errors and exceptions arrive whole.
fn check_sink(project: &Project, crash: [&str; 2]) {
    let found = feed(project, "probe", &records("one"), SINK)
        .exits(0)
        .json_lines();
    assert_eq!(found.len(), 3);
    assert_eq!(found[0], json!(["é", "one", [["a", "1"], ["a", null]], 7]));
    assert_eq!(
        found[1].as_array().unwrap()[..3],
        [json!(null), json!(null), json!([])]
    );
    assert_eq!(found[2], json!(["", "[]", [["b", ""]], 0]));

    let values = ["before", "crash"].map(|value| json!({ "value": value }));
    let failed = feed(project, "probe", &values, SINK).exits(1);
    assert_eq!(failed.stdout.matches("before").count(), 1);
    let (_, report) = failed.stderr.rsplit_once("error: fed stopped").unwrap();
    for wanted in ["plugin-crashed", crash[0], crash[1]] {
        assert!(report.contains(wanted), "no {wanted:?} in:\n{report}");
    }

    let no_retry = SINK.to_owned() + &handler("transaction", "");
    feed(project, "probe", &[json!({ "value": "busy" })], &no_retry)
        .exits(1)
        .says("transient, busy")
        .says("http.status = 503");
}

fn check_sink_declarations(project: &Project) {
    // This handler would stop the pipeline if it heard of the deadlock.
    let no_retry = SINK.to_owned() + &handler("transaction", "");
    let values = ["deadlock", "purpose"].map(|value| json!({ "value": value }));
    let found = feed(project, "probe", &values, &no_retry).exits(0);
    let found: Vec<_> = found
        .json_lines()
        .iter()
        .map(|line| line[1].clone())
        .collect();
    assert_eq!(found, ["deadlock", "pipeline"]);
    // `try` writes through a `Producer`.
    let tried = "echo purpose | penstock try probe/plugins/probe.wasm --allow-stdout 2>&1";
    let tried = shell(project, tried).exits(0).stdout;
    assert!(tried.contains("\"program\""), "{tried}");

    // Only the sink's own limit can bring this commit about.
    let never = "[commit]\ninterval = '1h'\non_idle = false\n";
    project.write("probe/in/a.txt", "soon\n");
    project.write("probe/p.toml", file_source("follow = true") + SINK + never);
    let running = start(project, "run probe/p.toml");
    wait_until("a commit", || running.output().contains("soon"));
    running.stop().exits(0);

    let looped = file_source("") + SINK + "config = { path = 'in/a.txt' }\n";
    project.write("probe/p.toml", looped);
    shell(project, "penstock check probe/p.toml")
        .exits(2)
        .says(LOOP);
}

fn check_source_declarations(project: &Project) {
    let letters = "[dead_letters]\nplugin = 'topic'\nconfig = { topic = 'dead' }\n";
    let pipeline = |config: &str| {
        let source = format!("[source]\nplugin = 'orders'\nconfig = {{ {config} }}\n");
        source + &transform("json", "") + &file_sink("") + letters + &handler("skip", "")
    };
    // Ids that fell would stop a source that is not unordered.
    project.write("orders/p.toml", pipeline(""));
    shell(project, "penstock run orders/p.toml").exits(0);
    let letters = shell(project, "cd orders; penstock consume dead --json").exits(0);
    let letters = letters.json_lines();
    assert_eq!(letters.len(), 2);
    for (letter, offset) in letters.iter().zip(["7", "3"]) {
        let header = json!({ "name": "__connect.errors.offset", "value": offset });
        assert!(
            letter["headers"].as_array().unwrap().contains(&header),
            "{letter}"
        );
    }

    project.write("orders/p.toml", pipeline("path = 'out/*'"));
    shell(project, "penstock check orders/p.toml")
        .exits(2)
        .says(LOOP);
}
