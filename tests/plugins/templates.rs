//! Every kind in every language, from `penstock new` to a run.

use serde_json::json;

use crate::author::{feed, lend_tools, records, shell};
use crate::support::*;

/// Each kind, with what its sample pipeline prints and counts.
const KINDS: [(&str, &str, &str); 4] = [
    (
        "source",
        "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n",
        "read 3, written 3",
    ),
    (
        "transform",
        "{\"id\":1,\"email\":\"***\"}\n{\"id\":2,\"email\":\"***\"}\n{\"id\":4}\n",
        "read 4, written 3, filtered 0, skipped 1",
    ),
    (
        "sink",
        "got {\"id\":1,\"email\":\"one@example.com\"}\ngot {\"id\":2,\"email\":\"two@example.com\"}\n\
         got {\"id\":3,\"email\":\ngot {\"id\":4}\n",
        "read 4, written 4",
    ),
    (
        "handler",
        "{\"id\":1,\"email\":\"one@example.com\"}\n{\"id\":2,\"email\":\"two@example.com\"}\n{\"id\":4}\n",
        "read 4, written 3, filtered 0, skipped 1",
    ),
];

#[test]
fn rust() {
    // In release mode it shares the macros that the build has compiled.
    let unit_tests = "cargo test --release --lib";
    let project = check_templates("rust", unit_tests, "test result: ok. 1 passed");
    check_layers(&project);
}

#[test]
fn python() {
    check_templates("python", "python3 -m unittest -v", "... ok");
}

#[test]
fn javascript() {
    check_templates("js", "node --test --test-reporter=tap", "\nok 1 ");
}

/// Naming a feature is all that it takes to use a layer.
fn check_layers(project: &Project) {
    let layers = ["cdc", "codecs", "connection", "http"];
    let manifest = project.read("my-sink/Cargo.toml");
    let manifest = manifest.replace("features = []", &format!("features = {layers:?}"));
    let uses = format!("pub use penstock_sdk::{{{}}};\n", layers.join(", "));
    project.write("my-sink/Cargo.toml", manifest);
    project.append("my-sink/src/lib.rs", uses);
    let built = shell(project, "my-sink/build").exits(0);
    assert!(!built.stderr.contains("warning"), "{}", built.stderr);
}

fn check_templates(language: &str, unit_tests: &str, passed: &str) -> Project {
    let project = Project::new();
    for (kind, printed, counted) in KINDS {
        let name = format!("my-{kind}");
        let new = shell(
            &project,
            &format!("penstock new {kind} {name} --lang {language}"),
        )
        .exits(0);
        lend_tools(&project, "my-source", &name);

        let advised = new
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("  "));
        let [build, run] = advised.collect::<Vec<_>>()[..] else {
            panic!("two more commands are due: {}", new.stderr);
        };
        let built = shell(&project, build).exits(0);
        assert!(!built.stderr.contains("warning"), "{}", built.stderr);
        assert_eq!(
            project
                .path(&name)
                .join("plugins")
                .read_dir()
                .unwrap()
                .count(),
            1
        );
        assert_eq!(shell(&project, run).exits(0).says(counted).stdout, printed);

        let tested = shell(&project, &format!("cd {name}; {unit_tests} 2>&1"));
        assert!(
            tested.code == Some(0) && tested.stdout.contains(passed),
            "{}",
            tested.stdout
        );
    }
    for flags in [
        "my-source --set count=5",
        "my-transform --set field=id",
        "my-sink --allow-stdout",
        "my-handler --set code=malformed-record",
    ] {
        let (name, _) = flags.split_once(' ').unwrap();
        let tried = shell(
            &project,
            &format!("cd {name}; penstock try {flags} --conformance"),
        );
        assert_eq!(tried.code, Some(0), "{}{}", tried.stdout, tried.stderr);
    }
    check_source(&project);
    check_transform(&project);
    check_handler(&project);

    let ungranted = project
        .read("my-sink/pipeline.toml")
        .replace("stdout = true", "");
    project.write("my-sink/pipeline.toml", ungranted);
    shell(&project, "penstock check my-sink/pipeline.toml")
        .exits(2)
        .says("stdout = true");
    project
}

/// It resumes, seeks, and gets through more than one turn's room.
fn check_source(project: &Project) {
    let file = "my-source/pipeline.toml";
    project.write(
        file,
        project.read(file).replace("count = 3", "count = 40000"),
    );
    let numbers = |from| {
        (from..=40000)
            .map(|n| format!("{{\"n\":{n}}}\n"))
            .collect::<String>()
    };
    let run = || {
        shell(project, &format!("penstock run {file}"))
            .exits(0)
            .stdout
    };
    assert!(run() == numbers(4));

    let seek = |to: &str| shell(project, &format!("penstock seek {file} {to}"));
    seek("letters=earliest").exits(1);
    let positions = shell(project, &format!("penstock positions {file} --json")).exits(0);
    let last = positions.json_lines().remove(0);
    assert_eq!(last["position"], "number 40000");
    seek(&format!("numbers=at:{}", last["id"].as_str().unwrap())).exits(0);
    assert_eq!(run(), numbers(40000));

    // The same numbers under another name stand for a replaced input.
    let mut names = ["src/lib.rs", "plugin.py", "plugin.js"]
        .map(|name| format!("my-source/{name}"))
        .into_iter();
    let code = names.find(|name| project.path(name).exists()).unwrap();
    project.write(
        &code,
        project
            .read(&code)
            .replace("the natural numbers", "other numbers"),
    );
    shell(project, "my-source/build").exits(0);
    let stopped = shell(project, &format!("penstock run {file}"));
    stopped
        .exits(1)
        .says("history-lost")
        .says("the natural numbers");
    seek(&format!("numbers=at:{}", last["id"].as_str().unwrap())).exits(0);
    assert_eq!(run(), numbers(40000));
}

/// A record keeps all else when its value changes.
fn check_transform(project: &Project) {
    let rest = transform("my-transform", "field = 'pin'")
        + "[sink]\nplugin = 'topic'\nconfig = { topic = 'out' }\n";
    feed(project, "my-transform", &records(r#"{"pin":1}"#), &rest).exits(0);
    let found = shell(project, "cd my-transform; penstock consume out --json")
        .exits(0)
        .json_lines();
    let expected = records(r#"{"pin":"***"}"#);
    for field in ["key", "value", "headers"] {
        assert_eq!(column(&found, field), column(&expected, field));
    }
    assert_eq!(
        (&found[0]["timestamp"], &found[2]["timestamp"]),
        (&json!(7), &json!(0))
    );
}

/// Failures that are decided in one call fare as they would one by one.
fn check_handler(project: &Project) {
    let values = ["{", r#"{"id":1}"#, "[", "]", "{}", "("];
    let rest = transform("json", "required = ['id']")
        + "[sink]\nplugin = 'stdout-sink'\nallow = { stdout = true }\n"
        + &handler("my-handler", "code = 'malformed-record'");
    let records = values.map(|value| json!({ "value": value }));
    let stopped = feed(project, "my-handler", &records, &rest).exits(1);
    assert_eq!(stopped.says("invalid-record").stdout, "{\"id\":1}\n");
    let letters = shell(project, "penstock dead list my-handler/fed.toml --json").exits(0);
    assert_eq!(column(&letters.json_lines(), "value"), ["{", "[", "]"]);
}
