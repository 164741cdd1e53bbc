//! JSON that is not one value a line.

use super::*;

const ONE: &str = r#"{"a":1}"#;
const TWO: &str = r#"{"a":2}"#;

/// The values, with `!` before those that fail.
#[track_caller]
fn values(name: &str, config: Value, bytes: impl AsRef<[u8]>) -> Vec<String> {
    let value = |item: &Item| match &item.error {
        Some(error) if item.id.is_empty() => error.code.to_string(),
        Some(_) => format!("!{}", String::from_utf8_lossy(&item.value)),
        None => item.text(),
    };
    steadily(name, config, bytes).iter().map(value).collect()
}

#[test]
fn arrays_and_values_that_span_or_share_lines_need_no_setting() {
    for (name, text) in [
        ("a.txt", "[\n {\"a\": 1},\n {\"a\": 2}\n]\n"),
        (
            "a.jsonl",
            "\u{feff}{\r\n \"a\": 1\r\n}\r\n\u{feff}{\"a\":2}",
        ),
        ("a.txt", "{\"a\":1}\n{\"a\":\n  2}\n"),
        ("a.txt", r#"[{"a":1},{"a":2}]"#),
        ("a.txt", r#"{"a":1}{"a":2}"#),
        ("a.json", "[\r{\"a\":1},\r{\"a\":2},\r]\r"),
        (
            "a.json",
            "// Made today\n[\n{\"a\":1}\n]\n[]\n[{\"a\":2}]\n",
        ),
    ] {
        assert_eq!(values(name, json!({}), text), [ONE, TWO], "{text:?}");
        let obeyed = read(name, json!({"format": "lines"}), text);
        assert_eq!(obeyed[0].line(), "line 1");
    }
    assert_eq!(values("a.json", json!({}), "[ ]\n"), [""; 0]);
}

#[test]
fn a_value_keeps_all_but_the_space_between_its_tokens() {
    let text = r#"[ 12.30, "a \" ] \\", null , [ 1, [ ] ], {"é ": 1E400, "a": "\u00e9"}, -0]"#;
    let expected = [
        "12.30",
        r#""a \" ] \\""#,
        "null",
        "[1,[]]",
        r#"{"é ":1E400,"a":"\u00e9"}"#,
        "-0",
    ];
    assert_eq!(values("a.json", json!({}), text), expected);
    let wide = utf16(&format!("\u{feff}{text}"), u16::to_le_bytes);
    assert_eq!(values("a.json", json!({}), wide), expected);
    let legacy = json!({"encoding": "windows-1252"});
    assert_eq!(values("a.json", legacy, b"[\"\xe9\xbb\"]"), ["\"é»\""]);
}

#[test]
fn a_bad_element_is_one_failing_record() {
    let nested = json!({"records": "/data"});
    for bad in [
        r#"{"a":tru}"#,
        r#"{"a":NaN,}"#,
        "{'a':1}",
        r#"{"a" 1}"#,
        "oops",
        r#"{"a":1"#,
        r#"{"a":"open}"#,
        r#"{"a":"say "hi" now"}"#,
        "{\"a\":\"two\nlines\"}",
        r#"{"a":[1,2}"#,
        r#"{"a":{"b":1}"#,
        r#"{"a":1,{"b":2},"c":3}"#,
        r#"{"a":"x"y","b":[{"a":3},{"a":4}]}"#,
        r#""a":1,"b":[5,6]}"#,
    ] {
        let failed = &*format!("!{bad}");
        for gap in ["", "\n  "] {
            let array =
                |elements: [&str; 3]| format!("[{gap}{}{gap}]", elements.join(&format!(",{gap}")));
            let (first, middle) = (array([bad, ONE, TWO]), array([ONE, bad, TWO]));
            if bad.starts_with('{') {
                assert_eq!(values("a.json", json!({}), first), [failed, ONE, TWO]);
            }
            assert_eq!(values("a.json", json!({}), &middle), [ONE, failed, TWO]);
            let wrapped = format!(r#"{{"data":{middle},"n":[3]}}"#);
            assert_eq!(values("a", nested.clone(), wrapped), [ONE, failed, TWO]);
        }
        let last = format!("[\n{ONE},\n{bad}\n]\n");
        assert_eq!(values("a.json", json!({}), last), [ONE, failed]);
    }
    let cut = "{\n \"a\": 1\n}\n{\n \"a\": \"cu\n{\n \"a\": 2\n}\n";
    assert_eq!(values("a", json!({}), cut), [ONE, "!{\n \"a\": \"cu", TWO]);
    let items = read("a.json", json!({}), b"[\n1,\n{\"a\" 1},\"\xff\"]");
    let [syntax, encoding] = [1, 2].map(|index| &items[index].error.as_ref().unwrap().message);
    assert!(syntax.starts_with("line 3, byte 5: "), "{syntax}");
    assert!(encoding.contains("not valid UTF-8"), "{encoding}");
}

#[test]
fn an_element_over_the_limit_fails_without_being_held() {
    let text = format!(r#"[{ONE},{{"a":"{}"}},{TWO}]"#, "]\\\"".repeat(30_000));
    let items = steadily("a.json", json!({"max_record_bytes": 10}), text);
    let failure = r#"record-too-large at line 1, byte 9: {"a":"]\"]"#;
    assert_eq!(texts(&items), [ONE, failure, TWO]);
}

#[test]
fn json_that_is_cut_short_stops_behind_its_whole_records() {
    let text = r#"{"n":[0],"data":[{"a":1},22,"b"],"next":"c"}"#;
    for length in 1..text.len() {
        let mut found = values("a", json!({"records": "/data"}), &text[..length]);
        assert_eq!(found.pop().unwrap(), "unsupported", "{length}");
        assert_eq!(found, [ONE, "22", "\"b\""][..found.len()]);
    }
    fails(
        "a.json",
        format!("[{ONE}"),
        1,
        "unsupported",
        "is cut short",
    );
}

#[test]
fn records_points_at_an_array_in_each_document() {
    let page =
        |rows| format!(r#"{{"a/b":0,"x":{{"é":[9]}},"y":"}}","é":[7,{{"a/b":{rows}}}],"z":[8]}}"#);
    let text = [page("[1, 2]"), page("null"), page("[]"), page("[3]")].join("\n");
    let config = json!({"records": "/é/1/a~1b"});
    assert_eq!(values("a.csv", config.clone(), &text), ["1", "2", "3"]);
    let wide = utf16(&format!("\u{feff}{text}"), u16::to_be_bytes);
    assert_eq!(values("a", config, wide), ["1", "2", "3"]);
    for pointer in ["/w", "/y", "/x", "/é/2"] {
        let found = values("a", json!({ "records": pointer }), &text);
        assert_eq!(found, ["invalid-config"], "{pointer}");
    }
    refuses(json!({"records": "data"}), "JSON Pointer");
    refuses(json!({"records": "/a", "format": "csv"}), "is for JSON");
}

#[test]
fn a_growing_array_gives_each_element_once() {
    let text = "\u{feff}[\n {\"a\": 1},\n 123,\n {\"a\": tru},\n {\"a\": 2}\n]\n";
    let all = read("a.json", json!({}), text);
    assert_eq!(all.len(), 4);
    assert_eq!(trickle("a.json", json!({"format": "json"}), text), all);
}

#[test]
fn an_input_that_was_begun_as_lines_goes_on_as_lines() {
    let text = "[\n {\"a\": 1},\n {\"a\": 2}\n]\n";
    let lines = read("a.json", json!({"format": "lines"}), text);
    let rest = resume("a.json", json!({}), text.as_bytes(), Some(&lines[0]));
    assert_eq!(rest, lines[1..]);
}

#[test]
fn no_damage_makes_the_records_depend_on_how_they_are_read() {
    let random = &mut fastrand::Rng::with_seed(1);
    let row = r#"{"a":"x","b":[{"a":1},{"a":2}]}"#;
    for round in 0..150 {
        let rows = [row; 4].join([",", ",\n"][round % 2]);
        let (config, text) = match round % 3 {
            0 => (json!({"format": "json"}), rows),
            1 => (json!({"format": "json"}), format!("[{rows}]")),
            _ => (json!({"records": "/d"}), format!(r#"{{"d":[{rows}]}}"#)),
        };
        let mut bytes = text.into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(2..bytes.len());
            bytes[at] = random.choice(*b"{}[]\",:\\\n 1/").unwrap();
        }
        for item in steadily("a", config, &bytes)
            .iter()
            .filter(|it| it.error.is_none())
        {
            serde_json::from_slice::<Value>(&item.value).unwrap();
        }
    }
}
