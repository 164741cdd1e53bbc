//! `run` and `check`, from file to file.

use crate::support::*;

/// Lines 3 and 5 are too large for the sink.
const INPUT: &str = "one\ntwo\nthree is long\nfour\nfive is long\nsix\n";

fn with_limit(handlers: &str) -> String {
    file_source("") + &file_sink("max_record_bytes = 8") + handlers
}

#[test]
fn a_handler_turns_bad_records_into_dead_letters_once() {
    let project = Project::new();
    project
        .write("in/a.txt", INPUT)
        .write("p.toml", with_limit(&handler("transaction", "")));
    for summary in [
        "read 6, written 4, filtered 0, skipped 2",
        "read 0, written 0, filtered 0, skipped 0",
    ] {
        project.run("run p.toml").exits(0).says(summary);
        assert_eq!(project.read("out/lines"), "one\ntwo\nfour\nsix\n");
        assert_eq!(
            column(&project.dead_letters("p.toml"), "position"),
            ["line 3", "line 5"]
        );
    }
    let letter = project.dead_letters("p.toml").remove(0);
    let expected = serde_json::json!({
        "letter": 1, "topic": "in/a.txt", "stage": "write", "plugin": "file-sink", "code": "record-too-large",
        "attempts": 1, "key": null, "headers": [], "timestamp": null, "value": "three is long",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(letter.get(field), Some(value), "{field}");
    }
    assert_eq!(letter["handler"]["name"], "transaction");
}

#[test]
fn with_no_handler_it_stops_short_and_its_advice_works() {
    let project = Project::new();
    project
        .write("in/a.txt", INPUT)
        .write("p.toml", with_limit(""));
    let failed = project
        .run("run p.toml")
        .exits(1)
        .says("at in/a.txt line 3")
        .says("file-sink (sink)");
    let failed = failed
        .says("bad-record, record-too-large")
        .says("read 2, written 2");
    assert_eq!(project.read("out/lines"), "one\ntwo\n");
    // The source had read all of the file, but most of it is still to do.
    assert_eq!(project.status("p.toml")["backlog_bytes"], 24);

    let advice = failed
        .stderr
        .split("\n\n")
        .find(|paragraph| paragraph.starts_with("[[handler]]"))
        .unwrap();
    project.write("p.toml", with_limit(advice));
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "one\ntwo\nfour\nsix\n");
}

#[test]
fn a_failure_names_the_handler_that_decided() {
    let project = Project::new();
    let handlers = handler("budget", "max_skipped = 1") + &handler("skip", "");
    project
        .write("in/a.txt", INPUT)
        .write("p.toml", with_limit(&handlers));
    // The count of skips outlives a restart.
    for _ in 0..2 {
        project
            .run("run p.toml")
            .exits(1)
            .says("line 5")
            .says("the handler budget");
    }
    assert_eq!(project.read("out/lines"), "one\ntwo\nfour\n");
}

#[test]
fn bad_settings_are_refused_with_their_line_before_anything_moves() {
    let (source, sink) = (file_source(""), file_sink(""));
    for (file, expected) in [
        (
            file_source("formt = 'csv'") + &sink,
            "p.toml:3:27: unknown setting `formt` for `file-source`; did you mean `format`?",
        ),
        (
            file_source("format = 'xml'") + &sink,
            "p.toml:3:27: `format` of `file-source` must be one of \"lines\", \"csv\"",
        ),
        (
            source.replace("path = 'in/*',", "") + &sink,
            "needs the setting `path`",
        ),
        (
            source.replace("file-source", "file-sorce") + &sink,
            "file-source",
        ),
        (
            source.replace("'file-source'", "'skip'") + &sink,
            "p.toml:2:1: `skip` is a handler, but a source is due here",
        ),
        (source.replace("in/*", "in/*.csv") + &sink, "on_empty"),
        (
            source.replace("read = ['in']", "") + &sink,
            "read = [\"in\"]",
        ),
        (
            source.clone()
                + &sink
                + &handler("rules", "rules = [{ cod = 'x', response = 'fail' }]"),
            "did you mean `code`?",
        ),
        (
            source.clone() + &sink + &handler("rules", "rules = []"),
            "p.toml:11:1: `rules`: `rules` is empty",
        ),
        (
            source.clone() + &sink + &"#".repeat(1 << 20),
            "larger than 1.0 MiB",
        ),
        (source.clone() + &sink.replace("out/lines", "./in/b.txt").replace("'out'", "'in'"), "p.toml:7:12: the source reads"),
        ("[source]\nplugin = 'topic'\nconfig.topics = ['a', 'b']\n[sink]\nplugin = 'topic'\nconfig.topic = 'b'".into(), "the source reads"),
    ] {
        let project = Project::new();
        project.write("in/a.txt", INPUT).write("p.toml", file);
        project.run("check p.toml").exits(2).says(expected);
        assert!(!project.path("out").exists() && !project.path(".penstock").exists());
        project.run("run p.toml").exits(2).says(expected);
        assert_eq!(project.read("out/lines"), "");
    }
}

#[test]
fn a_pipeline_file_reads_the_same_however_it_was_saved() {
    let text = file_source("") + &file_sink("");
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(unit)
            .collect::<Vec<_>>()
    };
    let forms = [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
    ]
    .map(String::into_bytes);
    for bytes in forms
        .into_iter()
        .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        let project = Project::new();
        project
            .write("données/in/é.txt", INPUT)
            .write("données/p.toml", bytes);
        project.run("run données/p.toml").exits(0);
        assert_eq!(project.read("données/out/lines"), INPUT);
    }
}

#[test]
fn the_example_keeps_its_bad_orders_as_dead_letters() {
    let project = Project::new();
    project.write(
        "orders.toml",
        include_str!("../../examples/orders/orders.toml"),
    );
    project.write(
        "in/orders.csv",
        include_str!("../../examples/orders/in/orders.csv"),
    );
    project
        .run("run orders.toml")
        .exits(0)
        .says("read 10, written 7, filtered 0, skipped 3");
    assert_eq!(
        column(&project.dead_letters("orders.toml"), "code"),
        ["invalid-record", "malformed-record", "record-too-large"]
    );
}

#[test]
fn a_huge_line_is_one_failure_within_a_small_memory_limit() {
    let project = Project::new();
    let source = file_source("") + "limits = { memory = '64MiB' }\n";
    project.write(
        "in/a.txt",
        [b"one\n", &vec![b'x'; 160_000_000][..], b"\nthree\n"].concat(),
    );
    project.write("p.toml", source + &file_sink("") + &handler("skip", ""));
    project
        .run("run p.toml")
        .exits(0)
        .says("line 2")
        .says("record-too-large");
    assert_eq!(project.read("out/lines"), "one\nthree\n");
    assert_eq!(project.dead_letters("p.toml").len(), 1);
}

#[test]
fn a_spreadsheet_export_gives_the_same_objects_as_a_clean_file() {
    let export = "\u{feff}Orders for May;;\r\n\r\nid;név;\r\n007;\"a;\r\nb\";\r\n;;\r\n008;é;";
    let project = Project::new();
    project.write(
        "in/május.csv",
        export
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    project.write(
        "p.toml",
        file_source("") + "[sink]\nplugin = 'stdout-sink'\nallow = { stdout = true }",
    );
    let objects = project.run("run p.toml").exits(0).json_lines();
    assert_eq!(column(&objects, "id"), ["007", "008"]);
    assert_eq!(column(&objects, "név"), ["a;\r\nb", "é"]);
}

#[test]
fn a_handler_can_pass_over_one_file_that_the_settings_do_not_suit() {
    let project = Project::new();
    project
        .write("in/a.csv", "x,x\n1,2\n")
        .write("in/b.csv", "y\n3\n");
    project.write("p.toml", file_source("") + &file_sink(""));
    project.run("run p.toml").exits(2).says("columns");
    project.append(
        "p.toml",
        handler("rules", "rules = [{ response = 'continue' }]"),
    );
    project.run("run p.toml").exits(0).says("in/a.csv");
    assert_eq!(project.read("out/lines"), "{\"y\":\"3\"}\n");
}

#[test]
fn the_advice_to_skip_works_as_printed_and_skips_that_were_taken_back_are_told() {
    let project = Project::new();
    let lenient_json = transform("json", "")
        + &handler(
            "rules",
            "rules = [{ stage = 'transform', response = 'continue' }]",
        );
    project
        .write("in/a.txt", "1\n222222222\n{\n")
        .write("p.toml", with_limit(&lenient_json));
    let failed = project
        .run("run p.toml --state elsewhere")
        .exits(1)
        .says("1 of those skips were not committed");
    let advice = failed
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("To pass over just this record: penstock "));
    project.run(advice.unwrap()).exits(0);
    let finished = project
        .run("run p.toml --state elsewhere --json --log-level error")
        .exits(0);
    let summary: serde_json::Value = serde_json::from_str(&finished.stderr).unwrap();
    assert_eq!(summary["skipped"], 2);
}
