//! `positions` and `seek`.

use serde_json::json;

use crate::support::*;

fn last_id(project: &Project, index: usize) -> String {
    let lines = project.run("positions p.toml --json").exits(0).json_lines();
    column(&lines, "id").remove(index)
}

#[test]
fn a_stopped_pipeline_applies_the_seeks_that_it_can() {
    let project = Project::new();
    project.write("p.toml", file_source("") + &file_sink(""));
    for name in ["a", "b", "c", "d=e"] {
        project.write(&format!("in/{name}"), format!("{name}1\n"));
    }
    project.run("run p.toml").exits(0);
    let first = last_id(&project, 0);
    project.append("in/a", "a2\n");
    let line = project
        .run("positions p.toml --json")
        .exits(0)
        .json_lines()
        .remove(0);
    assert_eq!(
        [&line["topic"], &line["position"], &line["last_position"]],
        ["in/a", "line 1", "line 2"]
    );

    let seeks =
        format!("in/a=at:{first} in/b=after:00 in/c=at:xyz nowhere=earliest in/d=e=earliest");
    let lines = project
        .run(&format!("seek p.toml --json {seeks}"))
        .exits(1)
        .json_lines();
    assert_eq!(
        column(&lines, "code"),
        ["null", "invalid-id", "invalid-id", "not-owned", "null"]
    );
    assert_eq!(
        column(&lines, "ok"),
        ["true", "false", "false", "false", "true"]
    );
    project.write("out/lines", "").run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "a1\na2\nd=e1\n");

    // `latest` is the end at the time of the seek, not at the next start.
    project.append("in/a", "a3\n");
    assert_eq!(
        project.run("seek p.toml in/a=latest").exits(0).stdout,
        "in/a: ok\n"
    );
    project.append("in/a", "a4\n");
    project.write("out/lines", "").run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "a4\n");

    for usage in ["in/a", "in/a=soon", "in/a=latest in/a=earliest"] {
        project
            .run(&format!("seek p.toml {usage}"))
            .exits(2)
            .says("in/a");
    }
}

#[test]
fn a_running_pipeline_goes_on_from_the_new_position() {
    let project = Project::new();
    let records = [1, 2, 3].map(|n| {
        format!(
            "{}\n",
            json!({ "value": n.to_string(), "timestamp": n * 1000 })
        )
    });
    project
        .run_with_input("produce t --json", records.concat())
        .exits(0);
    let ids = column(&project.run("consume t --json").json_lines(), "id");
    project.write("p.toml", topic_source("topic = 't'") + &file_sink(""));
    let running = project.start("run p.toml");
    let mut expected = "1\n2\n3\n".to_owned();
    for (position, again) in [
        ("earliest".to_owned(), "1\n2\n3\n"),
        (format!("at:{}", ids[1]), "2\n3\n"),
        (format!("after:{}", ids[1]), "3\n"),
        ("1970-01-01T00:00:01.5Z".to_owned(), "2\n3\n"),
        ("latest".to_owned(), ""),
    ] {
        wait_until("the output", || project.read("out/lines") == expected);
        wait_until("the position", || last_id(&project, 0) == ids[2]);
        let sought = project
            .run(&format!("seek p.toml t={position} u=earliest"))
            .exits(1);
        assert!(
            sought.stdout.starts_with("t: ok\nu: not-owned"),
            "{}",
            sought.stdout
        );
        expected += again;
    }
    project.run_with_input("produce t", "4\n").exits(0);
    expected += "4\n";
    wait_until("the output", || project.read("out/lines") == expected);
    running.stop().exits(0);
}

#[test]
fn a_saved_seek_that_the_source_refuses_can_be_replaced() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write("p.toml", file_source("") + &file_sink(""));
    project.run("run p.toml").exits(0);
    project
        .database()
        .execute_batch("UPDATE positions SET position = 'at:00'")
        .unwrap();
    project.run("run p.toml").exits(1).says("invalid-id");
    project.run("seek p.toml in/a=earliest").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "1\n1\n");
}
