//! Plugins that were built against the first release of the contract still load and run.

use std::path::Path;

use sha2::{Digest, Sha256};

use crate::support::*;

const STAGES: &str = "[source]\nplugin = 'frozen-source'\n[[transform]]\nplugin = 'frozen-transform'\n\
                      [[handler]]\nplugin = 'frozen-handler'\n[sink]\n";

/// A project with the fixtures installed, once each is known to be unchanged.
fn project() -> Project {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/plugins");
    let (project, sums) = (
        Project::new(),
        include_str!("../fixtures/plugins/SHA256SUMS"),
    );
    assert_eq!(sums.lines().count(), 5);
    for (hash, file) in sums.lines().map(|line| line.split_once("  ").unwrap()) {
        let wasm = std::fs::read(folder.join(file)).unwrap();
        assert_eq!(
            hex::encode(Sha256::digest(&wasm)),
            hash,
            "{file} must never be rebuilt"
        );
        project.write(&format!("plugins/{file}"), wasm);
    }
    project
}

#[test]
fn they_run_with_a_plain_sink() {
    let project = project();
    project.write(
        "p.toml",
        format!("{STAGES}plugin = 'frozen-sink'\nallow.stdout = true"),
    );
    let run = project.run("run p.toml").exits(0);
    assert_eq!(
        run.says("read 5, written 3, filtered 0, skipped 2").stdout,
        "ONE\nMENDED\nLAST\n"
    );
    let [letter] = &project.dead_letters("p.toml")[..] else {
        panic!("one letter is due")
    };
    let expected = serde_json::json!({
        "position": "word 4", "value": "unread", "timestamp": 7,
        "headers": [{ "name": "from", "value": null }], "details": [["frozen", "true"]],
        "reason": "malformed-record in frozen-source",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&letter[field], value, "{field}");
    }
}

#[test]
fn they_resume_seek_and_recover_with_a_transactional_sink() {
    let project = project();
    let sink = "plugin = 'frozen-transactional-sink'\nallow.write = ['out']";
    project.write("p.toml", format!("{STAGES}{sink}"));
    for _ in 0..2 {
        project.run("run p.toml").exits(0);
        assert_eq!(project.read("out/lines"), "ONE\nTWO\nMENDED\nLAST\n");
    }
    project.run("seek p.toml words=at:05").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "ONE\nTWO\nMENDED\nLAST\nLAST\n");

    let checked =
        project.run("try frozen-transactional-sink --allow-write out --conformance --json");
    let findings = checked.json_lines();
    for rule in ["abort", "recover-committed", "recover-prepared"] {
        let passed =
            |finding: &serde_json::Value| finding["rule"] == rule && finding["result"] == "passed";
        assert!(findings.iter().any(passed), "{rule}\n{}", checked.stdout);
    }
}
