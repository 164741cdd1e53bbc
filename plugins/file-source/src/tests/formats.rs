//! Records that are not lines, in files that are resumed, followed and changed.

use penstock_sdk::schema::{Schemas, Type};

use super::*;

/// Checks that a run goes on exactly from every saved position, and from every seek.
fn resumes_and_seeks(name: &str, config: Value, bytes: &[u8]) -> Vec<Item> {
    let mut pipeline = Pipeline::new(name, config);
    pipeline.write(name, bytes);
    let all = pipeline.run();
    assert_eq!(pipeline.run(), []);
    let ending = pipeline.checkpoint();
    for (positions, done) in std::mem::take(&mut pipeline.history)
        .into_iter()
        .step_by(13)
    {
        for state in [Vec::new(), ending.state.clone()] {
            let positions = positions.clone();
            pipeline.restore(Checkpoint { positions, state });
            assert_eq!(pipeline.run(), all[done..]);
        }
    }
    for index in (0..all.len()).rev().step_by(17) {
        let position = Position::At(all[index].id.clone());
        pipeline.seek(name, position).unwrap();
        assert_eq!(pipeline.finish(), all[index..]);
    }
    all
}

/// A row with a number and a string.
fn avro_row(number: u8, text: &[u8]) -> Vec<u8> {
    [&[2 * number, 2 * text.len() as u8], text].concat()
}

/// A block for each row, of less than 64 bytes.
fn avro(rows: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let schema = br#"{"type":"record","name":"r","fields":[{"name":"n","type":"int"},{"name":"s","type":"string"}]}"#;
    let (length, marker) = ([2 * schema.len() as u8, 1], &[7; 16][..]);
    let header = [
        &b"Obj\x01\x02\x16avro.schema"[..],
        &length,
        schema,
        &[0],
        marker,
    ];
    let block = |row: Vec<u8>| [&[2, 2 * row.len() as u8], &row[..], marker].concat();
    [header.concat(), rows.flat_map(block).collect()].concat()
}

#[test]
fn json_resumes_and_seeks_exactly() {
    let rows: Vec<_> = (0..150)
        .map(|n| json!({"n": n, "s": "x".repeat(n)}))
        .collect();
    let expected: Vec<_> = rows.iter().map(Value::to_string).collect();
    let pretty = serde_json::to_vec_pretty(&rows).unwrap();
    let wrapped = json!({"data": rows, "more": "y".repeat(2000)}).to_string();
    for (config, bytes) in [
        (json!({}), gzip(&pretty)),
        (json!({}), pretty),
        (json!({}), expected.concat().into()),
        (json!({"records": "/data"}), wrapped.into()),
    ] {
        assert_eq!(
            texts(&resumes_and_seeks("a.json", config, &bytes)),
            expected
        );
    }
}

#[test]
fn an_array_that_is_cut_stops_every_run_until_it_is_whole_and_may_then_grow() {
    let mut pipeline = Pipeline::new("a.json", json!({}));
    pipeline.write("a.json", r#"[{"a":1}"#);
    let first = texts(&pipeline.run());
    assert!(
        first.len() == 2 && first[1].contains("is cut short"),
        "{first:?}"
    );
    assert_eq!(texts(&pipeline.run()), first[1..]);
    pipeline.write("a.json", r#"[{"a":1},2]"#);
    assert_eq!(texts(&pipeline.run()), ["2"]);
    pipeline.write("a.json", r#"[{"a":1},2,3]"#);
    assert_eq!(texts(&pipeline.run()), ["3"]);
    assert_eq!(pipeline.run(), []);
}

#[test]
fn a_followed_array_gives_its_elements_as_they_come() {
    let mut pipeline = Pipeline::new("a.json", json!({"follow": true}));
    pipeline.write("a.json", "[\n{\"a\": 1},\n{\"a\":");
    pipeline.expect(&[r#"{"a":1}"#]);
    pipeline.append("a.json", " 2}\n]\n");
    pipeline.expect(&[r#"{"a":2}"#]);
    let backlog = pipeline.topics()["a.json"].backlog;
    assert_eq!(backlog, Some(penstock_sdk::Backlog::Bytes(0)));
}

#[test]
fn a_json_file_that_was_begun_as_lines_goes_on_as_lines() {
    let mut pipeline = Pipeline::new("*.json", json!({"format": "lines"}));
    pipeline.write("a.json", "[\n1,\n");
    pipeline.run();
    pipeline.config["format"] = Value::Null;
    pipeline.append("a.json", "2\n]\n");
    pipeline.write("b.json", "[\n3,\n4\n]\n");
    assert_eq!(texts(&pipeline.run()), ["2", "]", "3", "4"]);
}

#[test]
fn the_last_entry_of_a_followed_log_comes_once_the_file_is_quiet() {
    let multiline = json!({"start": r"^\d", "timeout": "1h"});
    let mut pipeline = Pipeline::new("a.log", json!({"follow": true, "multiline": multiline}));
    pipeline.write("a.log", "1 up\n2 failed\n at a\n");
    pipeline.expect(&["1 up"]);
    pipeline.stop();
    pipeline.append("a.log", " at b\n");
    pipeline.config["multiline"]["timeout"] = json!("10ms");
    let _logger = File::options().append(true).open(pipeline.path("a.log"));
    pipeline.expect(&["2 failed\n at a\n at b"]);
}

#[test]
fn avro_resumes_and_seeks_exactly_and_a_bad_row_fails_alone() {
    let row = |n| avro_row(n, if n == 2 { b"\xff" } else { &[b'x'; 50] });
    let all = resumes_and_seeks("a", json!({}), &avro((0..60).cycle().take(180).map(row)));
    assert_eq!(all.len(), 180);
    assert_eq!(
        all[3].text(),
        format!(r#"{{"n":3,"s":"{}"}}"#, "x".repeat(50))
    );
    assert_eq!(all[2].value, row(2));
    let message = &all[2].error.as_ref().unwrap().message;
    assert_eq!(message, "line 3: the field `s` is not UTF-8");
    // The text that the rows make is in every saved id.
    assert_eq!(
        all[3].id,
        [1, 0, 35, 145, 64, 4, 0, 67, 30, 183, 95, 228, 77, 82, 77]
    );
}

#[test]
fn rows_carry_the_types_of_their_file() {
    let mut pipeline = Pipeline::new("a", json!({}));
    pipeline.write("a", avro([avro_row(1, b"a")].into_iter()));
    let events = pipeline.source().drain();
    let Some(Event::Record(row)) = events.first() else {
        panic!("{events:?}");
    };
    let schema = Schemas::default().of(row.as_record()).unwrap().unwrap();
    let kinds: Vec<_> = schema.fields.iter().map(|it| it.kind.clone()).collect();
    assert_eq!(kinds, [Type::Int32, Type::Text]);
}

#[test]
fn a_cut_avro_file_gives_no_row() {
    let whole = avro([avro_row(1, b"a")].into_iter());
    let header = avro([].into_iter()).len();
    for length in (0..whole.len()).filter(|&length| length != header) {
        let found = texts(&read("a.avro", json!({}), &whole[..length]));
        assert!(
            matches!(&found[..], [only] if only.contains("is cut short")),
            "{found:?}"
        );
    }
}
