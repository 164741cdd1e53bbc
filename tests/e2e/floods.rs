//! Many dead letters at once, which share their errors, and whose positions are named late.

use serde_json::{Value, json};

use crate::support::*;

const LINES: usize = 600;
const UNNAMED: &str = "SELECT count(*) + ifnull(sum(more), 0) FROM letters WHERE position = ''";
const COPIES: &str = "SELECT count(*) FROM sources";

/// A line, and the message and details of its error. Some fail at the source.
fn bad_line(number: usize) -> (Vec<u8>, String, Value) {
    let column = 2 + number % 7;
    match number % 3 {
        0 => (
            b"{}".into(),
            "\"id\" is missing".into(),
            json!([["field", "id"]]),
        ),
        1 if number.is_multiple_of(5) => (b"\xff".into(), "UTF-8".into(), Value::Null),
        _ => (
            format!("{:<1$}", "[", column - 1).into(),
            format!("cut off at column {column}"),
            json!([["column", column.to_string()]]),
        ),
    }
}

fn flooded(project: &Project, more: &str) -> String {
    let lines = (1..=LINES).flat_map(|number| [bad_line(number).0, b"\n".into()].concat());
    let rest =
        transform("json", "required = ['id']") + &file_sink("") + &handler("skip", "") + more;
    project.write("in/a", Vec::from_iter(lines));
    project.write("p.toml", file_source("format = 'lines'") + &rest);
    let run = project.run("run p.toml").exits(0);
    run.says("in/a line 1: ").says("in/a line 10: ");
    rest
}

fn check(project: &Project, numbers: impl Iterator<Item = usize>) {
    let (letters, numbers) = (project.dead_letters("p.toml"), Vec::from_iter(numbers));
    assert_eq!(letters.len(), numbers.len());
    for (letter, number) in letters.iter().zip(numbers) {
        let (_, message, details) = bad_line(number);
        assert_eq!(letter["position"], format!("line {number}"));
        assert!(
            letter["message"].as_str().unwrap().contains(&message),
            "{letter}"
        );
        assert!(
            details.is_null() || letter["details"] == details,
            "{letter}"
        );
    }
}

#[test]
fn a_standard_source_names_its_letters_when_they_are_shown_whatever_has_taken_its_place() {
    let project = Project::new();
    let rest = flooded(&project, "");
    assert!(project.query(UNNAMED).unwrap() > 580);
    check(&project, 1..=LINES);

    // Each of these stores a group's letters anew.
    project.run("dead purge p.toml --letter 300").exits(0);
    project
        .run("dead replay p.toml --letter 200")
        .exits(1)
        .says("in/a line 200");
    project
        .install("script-pull", "file-source")
        .write("p.toml", topic_source("topic = 't'") + &rest);
    check(&project, (1..=LINES).filter(|&number| number != 300));
}

#[test]
fn a_large_source_from_the_plugin_folder_names_a_few_letters_before_it_can_be_removed() {
    let project = Project::new();
    project.install("file-source", "file-source");
    flooded(&project, "");
    assert_eq!([UNNAMED, COPIES].map(|it| project.query(it)), [Some(0); 2]);
    project.install("script-pull", "file-source");
    check(&project, 1..=LINES);
}

#[test]
fn in_a_flood_it_is_kept_with_its_letters_to_name_them_and_goes_when_they_have() {
    let (project, count) = (Project::new(), guest("ledger-source").len() as u64 / 32);
    let source = format!("[source]\nplugin = 'ledger'\nconfig = {{ count = {count}, each = 1 }}\n");
    let rest = transform("json", "required = ['id']") + &file_sink("") + &handler("skip", "");
    project
        .install("ledger-source", "ledger")
        .write("p.toml", source + &rest);
    project.run("run p.toml").exits(0);
    assert!(project.query(UNNAMED).unwrap() > count / 4);
    project.run("run p.toml").exits(0);
    project.run("backup copy").exits(0);

    project.install("script-pull", "ledger");
    let positions = || {
        let list = format!("dead list p.toml --state copy --json --letter 1 --letter {count}");
        let run = project.run(&list).exits(0);
        (column(&run.json_lines(), "position"), run)
    };
    assert_eq!(
        positions().0,
        ["number 1".into(), format!("number {count}")]
    );
    let copy = rusqlite::Connection::open(project.path("copy/state.db")).unwrap();
    copy.execute("UPDATE sources SET wasm = x'00'", []).unwrap();
    let (shown, run) = positions();
    assert_eq!(shown, ["number 1".into(), format!("{count:016x}")]);
    run.says("ids show in the place of positions")
        .says("fails its checksum");

    project.install("ledger-source", "ledger");
    project.run("dead purge p.toml").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(project.query(COPIES), Some(0));
}

#[test]
fn each_letter_that_goes_to_a_sink_has_its_position() {
    let project = Project::new();
    flooded(
        &project,
        "[dead_letters]\nplugin = 'topic'\nconfig = { topic = 'dead' }\n",
    );
    let sent = project.run("consume dead --json").exits(0).json_lines();
    assert_eq!(sent.len(), LINES);
    for (number, record) in (1..).zip(sent) {
        let header =
            json!({ "name": "penstock.errors.position", "value": format!("line {number}") });
        assert!(
            record["headers"].as_array().unwrap().contains(&header),
            "{record}"
        );
    }
}

#[test]
fn a_secret_is_hidden_in_an_error_that_many_letters_share() {
    let project = Project::new();
    let pipeline = file_source("") + &transform("json", "required = ['${API_TOKEN}']");
    project
        .write("in/a", "{}\n".repeat(LINES))
        .write("p.toml", pipeline + &file_sink("") + &handler("skip", ""));
    let mut command = project.command("run p.toml");
    command.env("API_TOKEN", "sluice-gate-key");
    Running::spawn(command).finish().exits(0);
    let letters = project.dead_letters("p.toml");
    assert_eq!(letters.len(), LINES);
    for letter in letters {
        assert_eq!(letter["details"], json!([["field", "${API_TOKEN}"]]));
        assert!(!letter.to_string().contains("sluice"), "{letter}");
    }
}
