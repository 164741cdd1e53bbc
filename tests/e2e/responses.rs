//! What each response does at each stage, with real components throughout.

use crate::support::*;

const STYLES: [&str; 3] = ["script-pull", "script-push", "script-batch"];

/// The source plays `items`, `json` checks their syntax, and the sink takes up to 8 bytes.
fn project(style: &str, items: &[&str], handlers: &str) -> Project {
    let source = format!("[source]\nplugin = 'script'\nconfig = {{ items = {items:?} }}\n");
    let project = Project::new();
    project.install(style, "script").install("repair", "repair");
    project.write(
        "p.toml",
        source + &transform("json", "") + &file_sink("max_record_bytes = 8") + handlers,
    );
    project
}

fn rules(rules: &str) -> String {
    handler("rules", &format!("rules = [{rules}]"))
}

#[test]
fn an_error_is_met_after_the_records_before_it_and_only_continue_goes_past() {
    for style in STYLES {
        for error in ["!lost", "?unreadable"] {
            let items = ["1", "2", error, "3"];
            let failing = project(style, &items, &rules("{ response = 'fail' }"));
            failing.run("run p.toml").exits(1).says(&error[1..]);
            assert_eq!(failing.read("out/lines"), "1\n2\n", "{style} {error}");

            let going_on = project(style, &items, &rules("{ response = 'continue' }"));
            going_on.run("run p.toml").exits(0).says(&error[1..]);
            assert_eq!(going_on.read("out/lines"), "1\n2\n3\n", "{style} {error}");
            assert_eq!(
                going_on.dead_letters("p.toml").len(),
                usize::from(error.starts_with('?'))
            );
        }
    }
}

#[test]
fn every_response_works_at_every_stage() {
    let retry_twice =
        rules("{ max_attempts = 2, response = 'retry', delay = '1ms' }, { response = 'continue' }");
    for (stage, item) in [("read", "?2"), ("transform", "{"), ("write", "222222222")] {
        for (handlers, exit, output, counts, attempts) in [
            (
                rules("{ response = 'continue' }"),
                0,
                "1\n3\n",
                "read 3, written 2, filtered 0, skipped 1",
                &["1"][..],
            ),
            (
                rules("{ response = 'fail' }"),
                1,
                "1\n",
                "read 1, written 1, filtered 0, skipped 0",
                &[],
            ),
            (
                retry_twice.clone(),
                0,
                "1\n3\n",
                "read 3, written 2, filtered 0, skipped 1",
                &["3"],
            ),
            (
                handler("repair", "value = '7'"),
                0,
                "1\n7\n3\n",
                "read 3, written 3, filtered 0, skipped 0",
                &[],
            ),
            (
                rules("{ response = 'discard' }"),
                0,
                "1\n3\n",
                "read 3, written 2, filtered 0, skipped 1",
                &[],
            ),
        ] {
            let project = project("script-push", &["1", item, "3"], &handlers);
            project.run("run p.toml").exits(exit).says(counts);
            assert_eq!(project.read("out/lines"), output, "{stage} {handlers}");
            let letters = project.dead_letters("p.toml");
            assert_eq!(column(&letters, "attempts"), attempts, "{stage} {handlers}");
            for letter in letters {
                assert_eq!(
                    [&letter["stage"], &letter["position"], &letter["value"]],
                    [stage, "item 2", item.trim_start_matches('?')]
                );
            }
        }
    }
}

#[test]
fn letters_of_one_commit_each_keep_their_own_context_whether_or_not_they_are_logged() {
    let kinds = [
        ("?2", "read", "script", "unreadable"),
        ("{", "transform", "json", ""),
        ("222222222", "write", "file-sink", ""),
    ];
    let kinds: Vec<_> = [0, 0, 1, 1, 2, 2]
        .repeat(5)
        .iter()
        .map(|&n| kinds[n])
        .collect();
    let items: Vec<_> = kinds.iter().map(|kind| kind.0).collect();
    let handlers = rules("{ stage = 'read', response = 'continue', reason = 'unreadable' }")
        + &handler("skip", "");
    let project = project("script-push", &items, &handlers);
    project.run("run p.toml").exits(0).says("5 more like that");
    let letters = project.dead_letters("p.toml");
    assert_eq!(letters.len(), items.len());
    for ((number, letter), (item, stage, plugin, reason)) in (1..).zip(letters).zip(kinds) {
        assert_eq!(letter["position"], format!("item {number}"));
        assert_eq!(
            [&letter["stage"], &letter["plugin"], &letter["value"]],
            [stage, plugin, item.trim_start_matches('?')]
        );
        assert_eq!(letter["reason"].as_str().unwrap_or_default(), reason);
    }
}

#[test]
fn a_repair_that_never_works_fails_after_eight_tries_at_the_original_record() {
    for (item, repair) in [("{", "["), ("222222222", "333333333")] {
        let project = project(
            "script-pull",
            &["1", item],
            &handler("repair", &format!("value = '{repair}'")),
        );
        project
            .run("run p.toml")
            .exits(1)
            .says("at script item 2")
            .says("after 8 replacements")
            .says("at attempt 9");
        assert_eq!(project.status("p.toml")["failure"]["value"], item);
        assert_eq!(project.read("out/lines"), "1\n");
    }
}

#[test]
fn a_handler_breaks_out_of_an_endless_transient_error() {
    let give_up = rules(
        "{ min_attempts = 4, response = 'fail', reason = 'enough' }, { response = 'retry', delay = '1ms' }",
    );
    for style in STYLES {
        let project = project(style, &["1", "2", "*unknown-topic"], &give_up);
        project
            .run("run p.toml")
            .exits(1)
            .says("unknown-topic, at attempt 4")
            .says("enough");
        // Each retry reopened the source, after the last record that it had added.
        assert_eq!(project.read("out/lines"), "1\n2\n", "{style}");
    }
}

#[test]
fn with_no_verdict_a_transient_error_is_retried_until_a_signal_commits_and_stops() {
    let project = project("script-push", &["1", "*unavailable"], "");
    let running = project.start("run p.toml");
    wait_until("a second attempt", || {
        project.status("p.toml")["failure"]["attempts"].as_u64() > Some(1)
    });
    running.stop().exits(0).says("stopped: read 1, written 1");
}

#[test]
fn a_task_is_done_only_once_its_records_are_acknowledged() {
    let items = ["1", "222222222"];
    let failed = project("script-batch", &items, "")
        .run("run p.toml")
        .exits(1);
    assert!(
        !failed.stderr.contains("the task is done"),
        "{}",
        failed.stderr
    );
    project("script-batch", &items, &handler("skip", ""))
        .run("run p.toml")
        .exits(0)
        .says("the task is done");
}

#[test]
fn a_batch_full_of_repairs_keeps_its_order() {
    let project = Project::new();
    let lines = |long: &str| {
        (0..20_000)
            .map(|n| format!("{n}\n{long}\n"))
            .collect::<String>()
    };
    project
        .install("repair", "repair")
        .write("in/a.txt", lines("much too long"));
    project.write(
        "p.toml",
        file_source("")
            + &file_sink("max_record_bytes = 8")
            + &handler("repair", "value = 'short'"),
    );
    project.run("run p.toml").exits(0).says("written 40000");
    assert!(project.read("out/lines") == lines("short"));
}
