//! What a source tells its operator, and `penstock source`.

use super::*;

const SOURCE: &str = "count = 100, each = 5, until = 10";

#[test]
fn status_and_the_metrics_show_lag_and_tasks_while_the_source_is_open() {
    let project = project(SOURCE, "", "");
    let running = project.start("run p.toml --listen 127.0.0.1:0");
    let status = wait_for_source(&project, 10);
    assert_eq!(
        [&status["lag_ms"], &status["tasks"][0]["total"]],
        [90_000, 100]
    );
    let text = project.run("status p.toml").exits(0).stdout;
    for line in [
        "lag          1m 30s",
        "task         snapshot of \"ledger\": 10 of about 100 records (10%)",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let task = r#"task_records{pipeline="p",task="snapshot of \"ledger\"",count="done"}"#;
    let series = [
        r#"lag_seconds{pipeline="p"}"#,
        r#"tasks{pipeline="p"}"#,
        task,
    ];
    assert_eq!(
        series.map(|it| running.metric(it)),
        [90.0, 1.0, 10.0].map(Some)
    );

    running.stop().exits(0);
    let status = project.status("p.toml");
    assert!(
        status["lag_ms"].is_null() && status["tasks"] == serde_json::json!([]),
        "{status}"
    );
}

#[test]
fn commands_are_listed_and_a_wrong_one_gets_advice() {
    let project = project(SOURCE, "", "");
    let listed = project.run("source p.toml").exits(0).stdout;
    assert_eq!(
        listed,
        "until NUMBER  Read up to this number\nwipe          Forget what was read (destructive)\n"
    );
    project
        .run("source p.toml untill 3")
        .exits(2)
        .says("`until`");
    project
        .run("source p.toml until soon")
        .exits(2)
        .says("give a number");
    project
        .write("in/a", "")
        .write("p.toml", file_source("") + &file_sink(""));
    project.run("source p.toml").exits(0).says("no commands");
}

#[test]
fn what_a_command_writes_is_saved_whether_or_not_the_pipeline_runs() {
    let project = project(SOURCE, "long = '1h'", "");
    let command = |until: u64| {
        project
            .run(&format!("source p.toml until {until}"))
            .exits(0)
            .stdout
    };
    assert_eq!(command(20), "reading from 0 to 20\n");
    let running = project.start("run p.toml");
    wait_for_source(&project, 20);
    assert_eq!(command(40), "reading from 20 to 40\n");
    running.kill();

    let running = project.start("run p.toml");
    wait_for_source(&project, 40);
    command(100);
    running.finish().exits(0);
    ends(&project, 1..=100);
}

#[test]
fn a_command_builds_on_a_commit_that_was_left_pending() {
    let project = project("count = 5, each = 5", "loses_answer = true", "");
    project.run("run p.toml").says("it cannot tell");
    project.run("source p.toml until 7").says("it cannot tell");
    configure(&project, SOURCE, "", "");
    assert_eq!(project.status("p.toml")["read"], 0);
    let output = project.run("source p.toml until 7").exits(0).stdout;
    assert_eq!(output, "reading from 5 to 7\n");
}

#[test]
fn a_destructive_command_needs_a_stopped_pipeline_and_a_yes() {
    let project = project(SOURCE, "", "");
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 10);
    for command in ["source p.toml wipe", "source p.toml wipe --yes"] {
        project
            .run(command)
            .exits(1)
            .says("stop the pipeline first");
    }
    running.stop().exits(0);
    project.run("source p.toml wipe").exits(2).says("add --yes");
    for output in ["wiped at 10\n", "wiped at 0\n"] {
        assert_eq!(
            project.run("source p.toml wipe --yes").exits(0).stdout,
            output
        );
    }
}
