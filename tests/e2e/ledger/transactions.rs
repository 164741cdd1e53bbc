//! No commit ends within a transaction of the source that fits the commit size.

use super::*;

#[test]
fn commits_end_only_between_transactions() {
    for (each, rest) in [(3, ""), (2500, &*transform("jq", "program = '.'"))] {
        let source = format!("count = 30000, each = {each}, padding = 100");
        let project = project(&source, "", &format!("{rest}{AT_ONCE}"));
        project.run("run p.toml").exits(0);
        let ends = ends(&project, 1..=30000);
        assert!(
            ends.len() > 1 && ends.iter().all(|end| end % each == 0),
            "{ends:?}"
        );
    }
}

#[test]
fn a_pause_or_a_stop_in_a_transaction_commits_none_of_it() {
    let project = project("count = 30, each = 10, until = 25", "", AT_ONCE);
    let running = project.start("run p.toml");
    wait_for_source(&project, 25);
    project.wait_for_read("p.toml", 20);
    running.stop().exits(0);
    ends(&project, 1..=20);
    configure(&project, "count = 30, each = 10", "", "");
    project.run("run p.toml").exits(0);
    ends(&project, 1..=30);
}

#[test]
fn a_transaction_over_the_commit_size_is_committed_in_parts() {
    let source = "count = 50000, each = 50000, until = 40000, padding = 100";
    let project = project(source, "", "[commit]\nbytes = '1MiB'\n");
    let _running = project.start("run p.toml");
    project.wait_for_read("p.toml", 40000);
    assert!(ends(&project, 1..=40000).len() > 1);
}

#[test]
fn a_source_that_crashes_in_a_transaction_resumes_before_it() {
    let retry = handler("rules", "rules = [{ response = 'retry', delay = '0s' }]");
    let project = project(
        "count = 30, each = 10, crashes_at = 15",
        "",
        &(retry + AT_ONCE),
    );
    project.run("run p.toml").exits(0).says("plugin-crashed");
    assert!(ends(&project, 1..=30).iter().all(|end| end % 10 == 0));
}

#[test]
fn fail_stops_short_of_the_transaction_and_skip_passes_each_of_its_bad_records() {
    let program = "program = 'if . == 13 or . == 17 then error else . end'";
    for (sink, rest) in [
        ("rejects = ['13', '17']", ""),
        ("", &*transform("jq", program)),
    ] {
        let project = project("count = 30, each = 10", sink, rest);
        for bad in ["number 13", "number 17"] {
            project.run("run p.toml").exits(1).says(bad);
            ends(&project, 1..=10);
            assert_eq!(project.dead_letters("p.toml").len(), 0);
            project.run("skip p.toml").exits(0);
        }
        project.run("run p.toml").exits(0);
        ends(&project, (1..=30).filter(|it| ![13, 17].contains(it)));
        assert_eq!(
            column(&project.dead_letters("p.toml"), "value"),
            ["13", "17"]
        );
    }
}
