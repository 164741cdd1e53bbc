//! Resuming, seeking and reporting.

use penstock_sdk::Backlog;

use super::*;

#[test]
fn a_second_run_reads_what_is_new() {
    let cases: [(&str, &str, &[&str]); 13] = [
        ("a\nb\n", "a\nb\n", &[]),
        ("a\nb\n", "a\nb\nc\n", &["c"]),
        ("a\nb\n", "a\nx\n", &["a", "x"]),
        ("a\nb\n", "x\nb\nc\n", &["x", "b", "c"]),
        ("a\nb\n", "a\n", &["a"]),
        ("a\nb\n", "a\nbc\n", &["a", "bc"]),
        ("a\nb", "a\nb", &[]),
        ("a\nb", "a\nb\nc\n", &["c"]),
        ("a\nb", "a\nb\r\n\r\n", &[""]),
        ("a\nb", "a\nbc\nd", &["bc", "d"]),
        ("a\r", "a\r\nb\r\n", &["b"]),
        ("\n", "\n\n", &[""]),
        ("", "a", &["a"]),
    ];
    for (first, second, expected) in cases {
        for is_renamed_into_place in [false, true] {
            let mut pipeline = Pipeline::new("a.log", json!({"on_change": "reread"}));
            pipeline.write("a.log", first);
            pipeline.run();
            pipeline.write(
                if is_renamed_into_place {
                    "new"
                } else {
                    "a.log"
                },
                second,
            );
            if is_renamed_into_place {
                pipeline.rename("new", "a.log");
            }
            assert_eq!(
                texts(&pipeline.run()),
                expected,
                "{first:?} then {second:?}"
            );
            assert_eq!(pipeline.run(), []);
        }
    }
}

#[test]
fn a_row_that_grew_keeps_its_line() {
    let mut pipeline = Pipeline::new("a.csv", json!({}));
    let long = "x\n".repeat(1000);
    pipeline.write("a.csv", format!("a,b\n\"{long}\",1"));
    pipeline.run();
    pipeline.append("a.csv", "2\n3,4\n");
    let items = pipeline.run();
    assert_eq!(items[0].text(), json!({"a": long, "b": "12"}).to_string());
    assert_eq!(
        items.iter().map(Item::line).collect::<Vec<_>>(),
        ["line 2", "line 1003"]
    );
}

#[test]
fn one_changed_byte_in_a_large_file_is_noticed() {
    let mut text = format!("{}\n", "x".repeat(99_999)).repeat(50).into_bytes();
    let mut pipeline = Pipeline::new("a.log", json!({}));
    pipeline.write("a.log", &text);
    pipeline.age("a.log");
    assert_eq!(pipeline.run().len(), 50);
    assert_eq!(pipeline.run().len(), 0);
    pipeline.append("a.log", "y\n");
    assert_eq!(texts(&pipeline.run()), ["y"]);
    text[2_500_001] = b'z';
    pipeline.tick();
    pipeline.write("a.log", [&text[..], b"y\n"].concat());
    assert!(pipeline.fails("history-lost").contains("edited"));
}

#[test]
fn a_file_that_is_replaced_while_it_is_read_is_a_loss_and_is_then_begun_again() {
    let mut pipeline = Pipeline::new("a.log", json!({}));
    pipeline.write("a.log", "old\n".repeat(1000));
    pipeline.room = 1;
    assert_eq!(texts(&pipeline.next()), ["old"]);
    pipeline.write("a.log", "newer\n".repeat(1000));
    let mut found = texts(&pipeline.finish());
    found.retain(|line| line != "old");
    assert!(found.remove(0).starts_with("history-lost"));
    assert_eq!(found, vec!["newer"; 1000]);
}

#[test]
fn a_deleted_file_is_forgotten_and_can_still_be_acknowledged() {
    let mut pipeline = Pipeline::new("*", json!({}));
    pipeline.write("a", "1\n");
    pipeline.write("b", "2\n");
    let items = pipeline.run();
    pipeline.remove("a");
    assert_eq!(pipeline.drain(), []);
    assert_eq!(
        pipeline.saved.keys().collect::<Vec<_>>(),
        [&pipeline.path("b")]
    );
    let topic = pipeline.path("a");
    pipeline
        .source()
        .acknowledge_cumulative(&topic, &items[0].id)
        .unwrap();
}

#[test]
fn each_key_gets_its_own_outcome() {
    let mut pipeline = Pipeline::new("*.log", json!({}));
    pipeline.write("a.log", "1\n2\n");
    pipeline.write("b.log", "3\n4\n");
    pipeline.write("c.txt", "5\n");
    let items = pipeline.run();
    for (name, position, code) in [
        ("c.txt", Position::Earliest, "not-owned"),
        ("z.log", Position::Earliest, "not-owned"),
        ("a.log", Position::At(b"garbage".into()), "invalid-id"),
        ("a.log", Position::After(items[2].id.clone()), "invalid-id"),
        ("a.log", Position::Time(0), "unsupported"),
    ] {
        assert_eq!(pipeline.seek(name, position).unwrap_err().code, code);
    }
    let topic = pipeline.path("a.log");
    pipeline.source().acknowledge(&topic, &items[0].id).unwrap();
    assert_eq!(
        pipeline
            .source()
            .acknowledge(&topic, b"x")
            .unwrap_err()
            .code,
        "invalid-id"
    );
    assert_eq!(pipeline.drain(), []);
    pipeline.seek("b.log", Position::Earliest).unwrap();
    assert_eq!(pipeline.drain(), items[2..]);
}

#[test]
fn a_seek_to_latest_is_saved_at_once() {
    let mut pipeline = Pipeline::new("a.csv", json!({}));
    pipeline.write("a.csv", "a,b\n1,2\n");
    pipeline.seek("a.csv", Position::Latest).unwrap();
    pipeline.stop();
    pipeline.append("a.csv", "3,4\n");
    let items = pipeline.run();
    assert_eq!(texts(&items), [r#"{"a":"3","b":"4"}"#]);
    assert_eq!(items[0].line(), "line 3");
}

#[test]
fn a_position_of_another_plugin_is_refused() {
    let mut pipeline = Pipeline::new("a", json!({}));
    pipeline.write("a", "1\n");
    pipeline.saved.insert(pipeline.path("a"), vec![9, 9]);
    assert_eq!(pipeline.try_open().unwrap_err().code, "invalid-id");
}

#[test]
fn topics_give_the_backlog_and_the_last_id() {
    let text = "a,b\r\n1,2\r\n3,4\r\n\r\n";
    let last = read("a.csv", json!({}), text)[1].id.clone();
    let mut pipeline = Pipeline::new("a.csv", json!({}));
    pipeline.write("a.csv", text);
    let check = |pipeline: &mut Pipeline, unread| {
        let topic = &pipeline.topics()["a.csv"];
        assert_eq!(
            (topic.backlog, topic.last_id.as_ref()),
            (Some(Backlog::Bytes(unread)), Some(&last))
        );
    };
    check(&mut pipeline, 17);
    pipeline.drain();
    check(&mut pipeline, 0);
    pipeline.stop();
    check(&mut pipeline, 0);
}

#[test]
fn a_turn_keeps_to_its_room() {
    let mut pipeline = Pipeline::new("a", json!({}));
    pipeline.write("a", "x\n".repeat(100));
    for (room, records) in [(0, 0), (1, 0), (1, 1)] {
        pipeline.room = room;
        let (items, progress) = pipeline.turn();
        assert_eq!((items.len(), progress), (records, Progress::More));
    }
}

#[test]
fn positions_of_version_0_1_0_resume_exactly() {
    // After `two`, and the same with the stamp of a file that is no more.
    let id = b"\x01\x00\x1d\x03\x02\x00\xf1\xdd\xe7\xed\x2f\xb4\x83\x75";
    let stamp = b"\x00\x00\x00\x00\x00\x00\x00\x08\x18\xf6\x45\x75\xd2\x26\x3f\xb6\xaf\x98\x57\xc1\x64\x80\xad\xde";
    for (follows, saved) in [(false, id.to_vec()), (true, [&id[..], stamp].concat())] {
        for is_rotated in [false, true] {
            let mut pipeline = Pipeline::new("a.log", json!({"follow": follows}));
            pipeline.saved.insert(pipeline.path("a.log"), saved.clone());
            pipeline.write("a.log", "one\ntwo\nthree\n");
            if is_rotated {
                pipeline.rename("a.log", "a.log.1");
                pipeline.compress("a.log.1");
            }
            pipeline.append("a.log", "four\n");
            pipeline.expect(&["three", "four"]);
            assert_eq!(pipeline.run(), []);
        }
    }
}

/// Each id is that of a record in the first release, which read these files.
#[test]
fn a_file_that_was_begun_goes_on() {
    let cases: [(&str, &str, &[u8], &[&str]); 4] = [
        (
            "a.json",
            "[\n1,\n2\n]\n",
            b"\x01\x00\x05\x01\x01\x00\x8e\x0b\xdf\x88\xd5\x87\xc9\xb6",
            &["1,", "2", "]"],
        ),
        (
            "a",
            "SEQ\x06\nx\n",
            b"\x01\x00\x11\x04\x01\x00\x44\x71\xa2\x6d\x2c\x30\x99\x18",
            &["x"],
        ),
        (
            "a.csv",
            "7,x\n8,y\n9,z\n",
            b"\x01\x00\x1d\x03\x02\x00\xe5\x92\x31\x20\x93\x7f\xcd\x20",
            &[r#"{"7":"9","x":"z"}"#],
        ),
        (
            "a.log",
            "\0\0\0\0\0\0a\nb\n",
            b"\x01\x00\x1d\x07\x01\x00\x28\x1b\xb9\xfb\xcb\x1e\xa3\x54",
            &["b"],
        ),
    ];
    for (name, text, id, rest) in cases {
        let mut pipeline = Pipeline::new(name, json!({}));
        pipeline.write(name, text);
        pipeline.saved.insert(pipeline.path(name), id.to_vec());
        assert_eq!(texts(&pipeline.run()), rest);
    }
}

#[test]
fn a_position_of_the_first_release_may_carry_a_stamp() {
    let id = b"\x01\x00\x05\x01\x01\x00\x8e\x0b\xdf\x88\xd5\x87\xc9\xb6";
    let stamp = [7_u64, 8, 9].map(u64::to_be_bytes);
    let stamped = [&id[..], stamp.as_flattened()].concat();
    let (parsed, stat) = crate::registry::parse_id(&stamped).unwrap();
    let stat = stat.unwrap();
    assert_eq!(parsed.to_bytes(), id);
    assert_eq!((stat.size, stat.modified, stat.identity), (7, 8, 9));
    assert!(crate::registry::parse_id(&stamped[..stamped.len() - 1]).is_none());
}
