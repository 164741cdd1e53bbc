//! Runs of NULs that nobody wrote.

use super::*;

#[test]
fn a_hole_of_any_size_is_no_part_of_a_line() {
    for size in [1, 2, 3, 4, 5, 255, 509, 513, 70_000, 1_200_000] {
        let hole = "\0".repeat(size);
        let text = format!("{hole}{{\"a\":1}}\n1%\r2%\n{hole}é\0x\n{hole}");
        let mut pipeline = Pipeline::new("a.log", json!({"max_record_bytes": 20}));
        pipeline.write("a.log", text);
        let items = pipeline.run();
        assert_eq!(texts(&items), ["{\"a\":1}", "1%\r2%", "é\0x"], "{size}");
        assert_eq!(items[2].line(), "line 3");
        for (saved, done) in std::mem::take(&mut pipeline.history) {
            pipeline.saved = saved;
            assert_eq!(pipeline.run(), items[done..], "{size}");
        }
        pipeline
            .seek("a.log", Position::At(items[0].id.clone()))
            .unwrap();
        assert_eq!(pipeline.drain(), items);

        let named = json!({"header_line": 0, "columns": ["a", "b"]});
        let rows = [r#"{"a":"1","b":"x"}"#, r#"{"a":"2","b":"y"}"#];
        let text = format!("{hole}1;x\n{hole}\"2\";y\n");
        assert_eq!(texts(&read("a.csv", named, text)), rows, "{size}");
    }
}

#[test]
fn a_hole_is_found_wherever_it_lies_among_plain_lines() {
    for lines in 0..300 {
        let text = format!(
            "{}\0\0\0\0\0\0y\n{}",
            "x\n".repeat(lines),
            "z\n".repeat(300)
        );
        assert_eq!(read("a.log", json!({}), text)[lines].value, b"y");
    }
}

#[test]
fn a_writer_that_does_not_append_is_followed_across_a_truncation() {
    let mut pipeline = Pipeline::new("a.log", json!({"follow": true}));
    let mut writer = File::create(pipeline.path("a.log")).unwrap();
    for letter in ["a", "b", "c"] {
        let line = letter.repeat(3000);
        writer.set_len(0).unwrap();
        writeln!(writer, "{line}").unwrap();
        pipeline.expect(&[&line]);
    }
}
