//! What change sources and sinks of large files need of the host, with a guest of each kind.

mod commands;
mod long_commits;
mod schemas;
mod transactions;

use crate::support::*;

/// So that a commit comes whenever one may.
const AT_ONCE: &str = "[commit]\ninterval = '0s'\n";

/// Has `p.toml`, with these settings for the source and the sink, and then `rest`.
fn project(source: &str, sink: &str, rest: &str) -> Project {
    let project = Project::new();
    project
        .install("ledger-source", "ledger")
        .install("bundle-sink", "bundles");
    configure(&project, source, sink, rest);
    project
}

fn configure(project: &Project, source: &str, sink: &str, rest: &str) {
    let pipeline = format!(
        "[source]\nplugin = 'ledger'\nconfig = {{ {source} }}\n\
         [sink]\nplugin = 'bundles'\nconfig = {{ {sink} }}\nallow = {{ write = ['out'] }}\n{rest}"
    );
    project.write("p.toml", pipeline);
}

/// The text of each commit.
fn files(project: &Project) -> impl Iterator<Item = String> {
    let files = (1..).map(|number| project.read(&format!("out/{number}")));
    files.take_while(|text| !text.is_empty())
}

/// The last number of each commit. Together they must hold `expected`.
#[track_caller]
fn ends(project: &Project, expected: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let parse = |text: String| Vec::from_iter(text.lines().map(|it| it.parse::<u64>().unwrap()));
    let commits = Vec::from_iter(files(project).map(parse));
    let ends = Vec::from_iter(commits.iter().map(|numbers| numbers[numbers.len() - 1]));
    assert!(commits.into_iter().flatten().eq(expected), "{ends:?}");
    ends
}

/// Waits until the source has added all up to `number`, and gives the status that showed it.
#[track_caller]
fn wait_for_source(project: &Project, number: u64) -> serde_json::Value {
    wait_for("the source to get there", || {
        Some(project.status("p.toml")).filter(|status| status["tasks"][0]["done"] == number)
    })
}

#[test]
fn transactions_and_long_commits_pass_the_conformance_check() {
    let project = project("", "", "");
    for (arguments, unchecked) in [
        ("ledger --set count=3000 --set each=7", 4),
        (
            "bundles --set long=1h --set schemas=true --allow-write out",
            0,
        ),
    ] {
        let tried = project.run(&format!("try {arguments} --conformance --json"));
        let results = column(&tried.exits(0).json_lines(), "result");
        let passed = results.iter().filter(|result| *result == "passed").count();
        assert_eq!(results.len() - passed, unchecked, "{results:?}");
        assert!(passed > unchecked);
    }
}
