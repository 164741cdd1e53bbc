use penstock_sdk::testing::{self, json};
use penstock_sdk::{Message, Transform};
use serde_json::Value;

use crate::compile::Program;
use crate::transform::Jq;
use crate::value::{Document, Val};

fn apply(config: Value, input: &[Message]) -> Vec<penstock_sdk::Result<Vec<Message>>> {
    let mut plugin: Jq = testing::open_transform(config).unwrap();
    testing::apply(&mut plugin, input).unwrap()
}

/// The outputs with a space between them, or else the error's message.
fn run(config: Value, value: impl AsRef<[u8]>) -> Result<String, String> {
    let outputs = apply(config, &testing::messages([value])).remove(0);
    let outputs = outputs.map_err(|error| error.message)?.into_iter();
    let text = |it: Message| {
        it.value
            .map_or("(tombstone)".into(), |it| String::from_utf8(it).unwrap())
    };
    Ok(outputs.map(text).collect::<Vec<_>>().join(" "))
}

fn jq(program: &str, value: &str) -> Result<String, String> {
    run(json!({ "program": program }), value)
}

/// Each case is a program, an input and the outputs, on a line each. `error` stands for any.
fn check_cases(cases: &str) {
    let mut wrong = Vec::new();
    let cases = cases.split("\n\n").filter(|case| !case.starts_with('#'));
    for case in cases {
        let [program, input, expected] = case.lines().collect::<Vec<_>>()[..] else {
            panic!("{case}");
        };
        let compiled = match Program::compile("it", program, &[]) {
            Ok(compiled) => compiled,
            Err(why) => {
                wrong.push(format!("{program}: {why}"));
                continue;
            }
        };
        let value = Val::Node(Document::parse(input.as_bytes()).unwrap());
        let mut outputs = Vec::new();
        let direct = compiled.run(&value, &[], &mut outputs).map(|()| outputs);
        for outputs in [
            direct.map_err(|it| it.error),
            compiled.run_traced(&value, &[]),
        ] {
            match outputs.map(|outputs| Val::from(outputs).to_string()) {
                Ok(json) if json == format!("[{expected}]") => {}
                Err(_) if expected == "error" => {}
                Ok(got) => wrong.push(format!("{input} | {program} gave {got}, not {expected}")),
                Err(why) => wrong.push(format!("{input} | {program} failed: {why}")),
            }
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The server tests hold the same cases against jq itself.
#[test]
fn programs_mean_what_they_do_in_jq() {
    check_cases(include_str!("../cases/as-in-jq.txt"));
}

#[test]
fn what_jq_lacks_works() {
    check_cases(include_str!("../cases/additions.txt"));
}

#[test]
fn untouched_values_come_out_as_they_went_in() {
    let kept = r#""z":12345678901234567890123,"price":12.30,"e":1E+2,"s":"\u00e9\ud800\/","n":[-0,{"b":1,"a":2}]"#;
    let input = format!(r#"{{{kept},"x":1}}"#);
    for program in [
        "del(.x)",
        "{z, price, e, s, n}",
        "with_entries(select(.key != \"x\"))",
        "del(.x) | walk(.) | tojson | fromjson",
    ] {
        assert_eq!(
            jq(program, &input).unwrap(),
            format!("{{{kept}}}"),
            "{program}"
        );
    }
    assert_eq!(
        jq(".x += 1", &input).unwrap(),
        format!(r#"{{{kept},"x":2}}"#)
    );
    // A record stays as it is, unless it has a byte order mark or several lines.
    assert_eq!(
        jq("select(.a)", r#"{"a": 1.0 }"#).unwrap(),
        r#"{"a": 1.0 }"#
    );
    assert_eq!(
        jq(".", "\u{feff}{\"a b\": [1.0, {}],\r\n\"c\": 2}").unwrap(),
        r#"{"a b":[1.0,{}],"c":2}"#
    );
    assert_eq!(jq(".", " ").unwrap(), "");
}

#[test]
fn an_error_names_the_place_in_the_program_and_the_value() {
    let input = r#"{"user":{"name":null},"items":[{"n":1},{"n":"two"}],"qty":0,"a b":true}"#;
    for (program, text, path, place) in [
        (
            "{a: 1,\n b: (.user.name | ascii_upcase)}",
            "null (null) is not a string",
            ".user.name",
            "line 2, column 19",
        ),
        (
            ".items | map(.n * 2.5 - 1)",
            "cannot be subtracted",
            "",
            "line 1, column 14",
        ),
        (
            ".items[] | 10 / .n",
            "cannot be divided",
            ".items[1].n",
            "line 1, column 12",
        ),
        (
            ".items[0].n / .qty",
            "the divisor is zero",
            ".qty",
            "line 1, column 1",
        ),
        (
            ".user.mail.host | test(\"x\")",
            "cannot be matched",
            ".user.mail.host",
            "line 1, column 19",
        ),
        (
            ".user.age |= floor",
            "is not a number",
            ".user.age",
            "line 1, column 14",
        ),
        (
            ".[\"a b\"].c",
            "Cannot index boolean",
            ".\"a b\"",
            "line 1, column 3",
        ),
        (
            "(try .qty.x catch 1) | error(\"no \\(.)\")",
            "no 1",
            "",
            "line 1, column 24",
        ),
        (
            "def f: .qty[]; f",
            "Cannot iterate",
            ".qty",
            "line 1, column 8",
        ),
    ] {
        let message = jq(program, input).unwrap_err();
        let path = if path.is_empty() {
            String::new()
        } else {
            format!("for the value at {path}, ")
        };
        let end = format!("{path}at {place} of `program`");
        assert!(
            message.contains(text) && message.contains(&end),
            "{program}: {message}"
        );
    }
}

#[test]
fn a_record_that_fails_gives_none_of_its_outputs_and_spares_the_others() {
    let input = testing::messages(["[1]", "[2,0,3]", "{", "[4]"]);
    let outcomes = apply(json!({ "program": "4 / .[]" }), &input);
    let shown =
        |it: &penstock_sdk::Result<Vec<_>>| it.as_ref().map(Vec::len).map_err(|it| it.code.clone());
    let refused = |code: &str| Err(code.to_owned());
    let expected = [
        Ok(1),
        refused("invalid-record"),
        refused("malformed-record"),
        Ok(1),
    ];
    assert_eq!(outcomes.iter().map(shown).collect::<Vec<_>>(), expected);
}

#[test]
fn output_is_always_json() {
    for program in [
        "nan",
        "[infinite]",
        "{a: (1e308 * 10)}",
        "-1 | sqrt",
        "{a: tombstone}",
    ] {
        assert!(jq(program, "1").is_err(), "{program}");
    }
    assert!(jq("{(1): 2}", "1").unwrap_err().contains("as object key"));
    assert!(run(json!({ "key": "nan" }), "1").is_err());
}

#[test]
fn a_mistake_in_the_program_is_pointed_at() {
    for (program, expected) in [
        (
            "{a: .b,\n c: .d | }",
            "expected a filter, at line 2, column 10",
        ),
        (".a | lenght", "no function `lenght/0`, at line 1, column 6"),
        (
            "if . then 1",
            "expected else or end, at line 1, column 12 of `program` (its end)",
        ),
        ("\"a", "closing quote"),
        ("$topik", "those given are $topic"),
        (". | test(\"(\")", "not a valid regex"),
        ("todate(\"Paris\")", "time zone"),
        ("[inputs]", "once for each record"),
        ("import \"a\" as a; .", "no modules"),
    ] {
        let error = testing::open_transform::<Jq>(json!({ "program": program }))
            .err()
            .unwrap();
        assert_eq!(error.code, "invalid-config");
        assert!(error.message.contains(expected), "{program}: {error}");
    }
    for config in [
        json!({}),
        json!({ "program": ".", "file": "a.jq" }),
        json!({ "program": ".", "vars": { "key": 1 } }),
    ] {
        assert!(testing::open_transform::<Jq>(config).is_err());
    }
}

#[test]
fn keys_and_headers_are_read_and_set_on_each_output_and_follow_a_tombstone() {
    let mut input = testing::messages([r#"{"type":"t","rows":[{"id":1},{"id":"b"}]}"#, ""]);
    let header = |name: &str, value: &[u8]| (name.to_owned(), Some(value.to_vec()));
    for message in &mut input {
        (message.key, message.timestamp) = (Some(b"k".into()), Some(5));
        message.headers = vec![
            header("kind", b"old"),
            header("gone", b"\xff"),
            header("kept", b"1"),
        ];
    }
    input[1].value = None;
    let config = json!({
        "program": ".rows[] + {$key, $timestamp, $limit, seen: $headers.gone}",
        "key": ".id",
        "headers": { "kind": "$input.type // $topic", "gone": "null" },
        "vars": { "limit": [2] },
    });
    let outputs: Vec<_> = apply(config, &input)
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();
    let keys: Vec<_> = outputs
        .iter()
        .map(|it| it.key.as_deref().unwrap())
        .collect();
    assert_eq!(keys, [b"1", b"b", b"k"]);
    let first = br#"{"id":1,"key":"k","timestamp":5,"limit":[2],"seen":{"base64":"/w=="}}"#;
    assert_eq!(outputs[0].value.as_deref(), Some(&first[..]));
    assert_eq!(
        outputs[1].headers,
        [header("kept", b"1"), header("kind", b"t")]
    );
    assert_eq!(outputs[2].value, None);
    assert_eq!(
        outputs[2].headers[1],
        header("kind", input[1].topic.as_bytes())
    );
    assert!(
        run(json!({ "key": ".[]" }), "[1,2]")
            .unwrap_err()
            .contains("gave 2 values")
    );

    for (tombstones, expected) in [
        ("keep", vec![None]),
        ("drop", vec![]),
        ("run", vec![Some(b"[null]".to_vec())]),
    ] {
        let outputs = apply(
            json!({ "program": "[.]", "tombstones": tombstones }),
            &input[1..],
        )
        .remove(0);
        assert_eq!(
            Vec::from_iter(outputs.unwrap().into_iter().map(|it| it.value)),
            expected
        );
    }
    assert_eq!(jq("null, tombstone", "1").unwrap(), "null (tombstone)");
}

#[test]
fn text_goes_in_and_out_bare() {
    let config = json!({ "program": "split(\",\")[], length", "input": "text", "output": "text" });
    assert_eq!(run(config.clone(), "a \"b,é").unwrap(), "a \"b é 6");
    assert!(run(config, b"\xff").unwrap_err().contains("not UTF-8"));
    assert_eq!(
        run(json!({ "program": ".", "output": "text" }), r#""a\tb""#).unwrap(),
        "a\tb"
    );
}

#[test]
fn a_large_object_finds_its_members_after_every_change() {
    let program = r#"[range(200) | {key: "k\(.)", value: .}] | from_entries | del(.k3) | .k3 = "new" | .k7 += 1
        | with_entries(select(.value != 100)) | [length, .k3, .k7, .k100, .k199, keys_unsorted[-1]]"#;
    assert_eq!(jq(program, "0").unwrap(), r#"[199,"new",8,null,199,"k3"]"#);
}

#[test]
fn a_table_is_looked_up_from_csv_or_json_and_a_bad_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let look_up = |name: &str, content: &str, key: Option<&str>| {
        let file = folder.path().join(name);
        std::fs::write(&file, content).unwrap();
        let lookup = json!({ "t": { "file": file, "key": key } });
        let settings = json!({ "program": "[$t[.[]].name]", "lookup": lookup });
        let context = testing::context(&[("allow.read", folder.path().to_str().unwrap())]);
        let mut plugin = Jq::open(serde_json::from_value(settings).unwrap(), &context)
            .map_err(|it| it.message)?;
        let mut outputs =
            testing::apply(&mut plugin, &testing::messages([r#"["7","8"]"#])).unwrap();
        Ok::<_, String>(
            String::from_utf8(outputs.remove(0).unwrap().remove(0).value.unwrap()).unwrap(),
        )
    };
    for (name, content, key) in [
        ("a.csv", "\u{feff}id;name\r\n7;é\r\n", Some("id")),
        ("a.csv", "name,id\né,7", Some("id")),
        ("a.jsonl", "{\"id\":7,\"name\":\"é\"}\n\n", Some("id")),
        ("a.json", "[\n{\"name\":\"é\",\"id\":7}]", Some("id")),
        ("a.json", "{\"7\":{\"name\":\"é\"}}", None),
    ] {
        assert_eq!(
            look_up(name, content, key).unwrap(),
            r#"["é",null]"#,
            "{content}"
        );
    }
    for (name, content, key, why) in [
        (
            "a.csv",
            "id,name\n7,a\n7,b\n",
            Some("id"),
            "line 3: an earlier row",
        ),
        ("a.csv", "id,name\n7,a\n8,b,c\n", Some("id"), "line 3"),
        (
            "a.csv",
            "id,name\n7,a\n",
            Some("code"),
            r#"its fields are ["id", "name"]"#,
        ),
        ("a.json", "[{\"id\":1},2]", Some("id"), "row 2"),
        ("a.csv", "id,name\n7,a\n", None, "set `key`"),
        ("a.csv", "", Some("id"), "no rows"),
        ("a.json", "{", Some("id"), "cut off"),
    ] {
        let message = look_up(name, content, key).unwrap_err();
        assert!(message.contains(why), "{message}");
    }
}
