use serde_json::{Value, json};

use super::{jq, ledger};
use crate::support::*;

fn pipeline(programs: &[&str], limit: usize) -> String {
    let transforms = String::from_iter(programs.iter().map(|it| jq(it)));
    file_source("")
        + &transforms
        + &file_sink(&format!("max_record_bytes = {limit}"))
        + &handler("skip", "")
}

fn replay(project: &Project, flags: &str) -> Value {
    project
        .run(&format!("dead replay p.toml --json {flags}"))
        .json_lines()
        .remove(0)
}

#[test]
fn counts_are_of_source_records_through_splits_replays_and_purges() {
    let project = Project::new();
    // Delivered in two parts; filtered twice over; delivered in part; and four with letters.
    let input = "[1,2]\n[0,0]\n[0,3]\n[4,100,200]\n[300]\n[400]\n[500]\n";
    project
        .write("in/a", input)
        .write("p.toml", pipeline(&[".[]", "select(. > 0)"], 2));
    project.run("run p.toml").exits(0);
    assert_eq!(ledger(&project), [7, 2, 1, 4, 5, 0, 0]);

    project.write("p.toml", pipeline(&[".[]", "select(. != 400)"], 8));
    for (flags, after) in [
        ("--letter 1", [7, 2, 1, 4, 4, 1, 0]),
        ("--letter 2 --letter 3", [7, 4, 1, 2, 2, 3, 0]),
        ("--letter 4 --from-source", [7, 4, 2, 1, 1, 4, 0]),
    ] {
        replay(&project, flags);
        assert_eq!(ledger(&project), after, "{flags}");
    }
    project.run("dead purge p.toml").exits(0);
    assert_eq!(ledger(&project), [7, 4, 2, 1, 0, 4, 1]);
    assert_eq!(
        project.status("p.toml")["written"],
        project.read("out/lines").lines().count()
    );
}

#[test]
fn a_letter_goes_through_a_corrected_transform_from_its_source_record() {
    let project = Project::new();
    let wrong = r#"{id, name: (.name * 9)}"#;
    project
        .write("in/a", "{\"id\":1,\"name\":\"long\"}\n")
        .write("p.toml", pipeline(&[wrong], 30));
    project.run("run p.toml").exits(0).says("skipped 1");
    // Failing again, with or without the transform, does not lose the source record.
    for flags in ["", "--from-source", ""] {
        assert_eq!(replay(&project, flags)["failed"], 1);
        let letter = project.dead_letters("p.toml").remove(0);
        assert_eq!(letter["source"]["value"], r#"{"id":1,"name":"long"}"#);
        assert!(letter["value"].as_str().unwrap().contains("longlong"));
    }
    project.write("p.toml", pipeline(&["{id, size: (.name | length)}"], 30));
    assert_eq!(replay(&project, "--from-source")["delivered"], 1);
    assert_eq!(project.read("out/lines"), "{\"id\":1,\"size\":4}\n");
}

#[test]
fn a_split_source_record_is_sent_again_once_and_only_if_no_part_was_delivered() {
    let project = Project::new();
    project
        .write("in/a", "[100,200,300]\n[1,400]\n")
        .write("p.toml", pipeline(&[".[]"], 2));
    project.run("run p.toml").exits(0);
    project.write("p.toml", pipeline(&[".[] | if . > 9 then . / 100 end"], 2));
    let done = replay(&project, "--from-source");
    assert_eq!((&done["delivered"], &done["split"]), (&json!(3), &json!(1)));
    assert_eq!(project.read("out/lines"), "1\n1\n2\n3\n");
    assert_eq!(ledger(&project), [2, 1, 0, 1, 1, 3, 0]);
    assert_eq!(replay(&project, "--from-source --force")["delivered"], 1);
    assert_eq!(project.read("out/lines"), "1\n1\n2\n3\n1\n4\n");
}

#[test]
fn a_csv_row_is_mended_as_a_row_even_when_its_file_is_gone() {
    let project = Project::new();
    let input = "id;name;city\n1;Ann;Oslo\n2;Bo\n3;Cy\n4;Di\n5;Ed\n6;Flo;Rome\n";
    project
        .write("in/a.csv", input)
        .write("p.toml", pipeline(&["{id, city}"], 100));
    project.run("run p.toml").exits(0).says("skipped 4");
    std::fs::remove_file(project.path("in/a.csv")).unwrap();
    let mend =
        |flags: &str, row: &str| project.run_with_input(&format!("dead mend p.toml {flags}"), row);

    mend("1", "2;Bo;Bern;more\n")
        .exits(1)
        .says("4 fields")
        .says("nothing was replayed");
    mend("1", "").exits(1).says("is empty");
    let tried = mend("1 --dry-run", "2;Bo;\"Bern; BE\"\n").exits(0);
    assert_eq!(tried.stdout, "{\"id\":\"2\",\"city\":\"Bern; BE\"}\n");
    assert_eq!(project.dead_letters("p.toml").len(), 4);
    mend("1", "2;Bo;Bern\r\n").exits(0);

    // In a file, a row is taken as a row and an object as the record. One left alone stays.
    let mut letters = project.dead_letters("p.toml");
    letters[0]["value"] = "3;Cy;Graz".into();
    letters[1]["value"] = r#"{"id":"4","city":"Linz"}"#.into();
    project.write(
        "edits",
        String::from_iter(letters.iter().map(Value::to_string)),
    );
    let done = replay(&project, "--from edits");
    assert_eq!(
        (&done["delivered"], &done["need_edits"]),
        (&json!(2), &json!(1))
    );
    let cities = Vec::from_iter(
        project
            .read("out/lines")
            .lines()
            .map(|it| serde_json::from_str(it).unwrap()),
    );
    assert_eq!(
        column(&cities, "city"),
        ["Oslo", "Rome", "Bern", "Graz", "Linz"]
    );
    assert_eq!(ledger(&project), [6, 5, 0, 1, 1, 3, 0]);
}

#[test]
fn search_finds_text_in_the_record_its_source_or_the_error() {
    let project = Project::new();
    let input = "{\"a\":\"100%\",\"gone\":\"é\"}\n{\"a\":\"other\"}\nnot json\n";
    project
        .write("in/a", input)
        .write("p.toml", pipeline(&["{a}"], 2));
    project.run("run p.toml").exits(0);
    for (text, letters) in [
        ("%", "1"),
        ("é", "1"),
        ("max_record_bytes", "12"),
        ("in/a", "123"),
        ("_____", ""),
    ] {
        let found = project
            .run(&format!("dead list p.toml --json --search {text}"))
            .exits(0);
        assert_eq!(
            column(&found.json_lines(), "letter").concat(),
            letters,
            "{text}"
        );
    }
}

#[test]
fn a_record_that_was_read_twice_has_two_sets_of_letters() {
    let project = Project::new();
    project
        .write("in/a", "[1,100]\n")
        .write("p.toml", pipeline(&[".[]"], 2));
    for command in ["run p.toml", "seek p.toml in/a=earliest", "run p.toml"] {
        project.run(command).exits(0);
    }
    project.write("p.toml", pipeline(&[".[]"], 8));
    assert_eq!(replay(&project, "--from-source")["split"], 2);
    assert_eq!(replay(&project, "")["delivered"], 2);
    assert_eq!(ledger(&project), [2, 2, 0, 0, 0, 2, 0]);
}

#[test]
fn parts_that_a_replay_made_are_never_sent_twice() {
    let project = Project::new();
    project
        .write("in/a", "[100,200]\n[300,400]\n")
        .write("p.toml", pipeline(&["error"], 2));
    project.run("run p.toml").exits(0);
    replay(project.write("p.toml", pipeline(&[".[]"], 2)), "");
    project.write("p.toml", pipeline(&[".[]"], 8));
    assert_eq!(replay(&project, "--from-source --force")["no_source"], 4);
    replay(&project, "");
    assert_eq!(project.read("out/lines"), "100\n300\n200\n400\n");
    assert_eq!(ledger(&project), [2, 2, 0, 0, 0, 4, 0]);
}

#[test]
fn a_letter_that_comes_to_fail_first_keeps_its_source_record() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write("p.toml", pipeline(&["[.]", "error"], 8));
    project.run("run p.toml").exits(0);
    assert_eq!(
        replay(project.write("p.toml", pipeline(&["error"], 8)), "")["failed"],
        1
    );
    replay(
        project.write("p.toml", pipeline(&["."], 8)),
        "--from-source",
    );
    assert_eq!(project.read("out/lines"), "1\n");
}

#[test]
fn a_source_record_comes_back_from_the_disk_after_a_long_commit() {
    let project = Project::new();
    let row = |id| format!("{{\"id\":{id},\"note\":\"{}\"}}\n", "x".repeat(1000));
    let reshape = jq(r#"{id: (if .id % 1000 == 500 then [.id] else .id end)}"#);
    let sink = file_sink("types = { id = 'int64' }").replace("out/lines", "out/rows.parquet");
    project.write("in/a", String::from_iter((0..3000).map(row)));
    project.write(
        "p.toml",
        file_source("") + &reshape + &sink + &handler("skip", "") + "[commit]\nbytes = '64KiB'\n",
    );
    project.run("run p.toml").exits(0);
    let letters = project.dead_letters("p.toml");
    let sources = letters
        .iter()
        .map(|it| format!("{}\n", it["source"]["value"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(sources), [500, 1500, 2500].map(row));
}
