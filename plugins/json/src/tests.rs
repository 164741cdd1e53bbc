use penstock_sdk::testing::{self, json};
use penstock_sdk::{Error, Message};
use serde_json::Value;

use super::*;

fn run(config: Value, value: impl AsRef<[u8]>) -> Result<Vec<Message>> {
    let mut plugin: Json = testing::open_transform(config).unwrap();
    testing::apply(&mut plugin, &testing::messages([value]))
        .unwrap()
        .remove(0)
}

#[track_caller]
fn rejects(config: Value, value: impl AsRef<[u8]>, code: &str, expected: &str) -> Error {
    let error = run(config, value).unwrap_err();
    assert_eq!(error.code, code, "{error}");
    assert!(error.message.contains(expected), "{error}");
    error
}

#[test]
fn good_values_and_tombstones_pass_unchanged_and_blanks_are_filtered_out() {
    let mut input = testing::messages([
        " { \"id\" : 1.50, \"big\": 1e999, \"é\": \"\\ud800\" }\r",
        r#"{"\u0069d":null}"#,
        "tombstone",
        "",
        " \t\r",
        "{}",
    ]);
    input[2].value = None;
    let mut plugin: Json = testing::open_transform(json!({ "required": ["id"] })).unwrap();
    let outcomes = testing::apply(&mut plugin, &input).unwrap();
    for index in 0..3 {
        assert_eq!(outcomes[index], Ok(vec![input[index].clone()]));
    }
    assert_eq!(outcomes[3..5], [Ok(vec![]), Ok(vec![])]);
    assert_eq!(
        outcomes[5].as_ref().unwrap_err().detail("field"),
        Some("id")
    );
}

#[test]
fn a_byte_order_mark_is_dropped() {
    assert_eq!(
        run(json!({}), "\u{feff}{}").unwrap()[0].value.as_deref(),
        Some(&b"{}"[..])
    );
    assert_eq!(run(json!({}), "\u{feff}"), Ok(vec![]));
}

#[test]
fn syntax_errors_name_the_column() {
    for (value, expected) in [
        (&b"{\"a\":1,}"[..], "column 8: expected a field name"),
        ("{\"é\" 1}".as_bytes(), "column 6: expected `:`"),
        (
            b"{\"a\":\"b",
            "cut off at column 8: expected a closing quote",
        ),
        (
            b"{\n\"a\":NaN}",
            "line 2 of the value, column 5: expected a value",
        ),
        (b"[01]", "column 3: expected `,` or `]`"),
        (b"{} {}", "column 4: there is more"),
        (b"\"a\tb\"", "column 3: a control character"),
        (b"\"\\x\"", "column 2: expected an escape"),
        (b"\"caf\xe9\"", "column 5: the text is not UTF-8"),
    ] {
        rejects(json!({}), value, "malformed-record", expected);
    }
}

#[test]
fn depth_is_limited_with_or_without_a_schema() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for config in [json!({}), json!({ "schema": { "items": { "$ref": "#" } } })] {
        run(config.clone(), nested(json::MAX_DEPTH)).unwrap();
        for depth in [json::MAX_DEPTH + 1, 1_000_000] {
            rejects(
                config.clone(),
                nested(depth),
                "malformed-record",
                "column 101: it is nested",
            );
        }
    }
}

#[test]
fn fields_are_top_level_names_or_pointers() {
    let value = r#"{"a.b":1,"a":{"c":[0,{"d/~":1}]},"e":{"f":1},"e":{}}"#;
    for name in ["a.b", "/a", "/a/c/1/d~1~0", "e"] {
        run(json!({ "required": [name] }), value).unwrap();
    }
    for name in ["c", "/a/b", "/a/c/2", "/a/c/01", "/e/f"] {
        rejects(
            json!({ "required": ["a", name] }),
            value,
            "invalid-record",
            name,
        );
    }
    rejects(
        json!({ "required": ["a.c"] }),
        value,
        "invalid-record",
        "write \"/a/c\"",
    );
    rejects(
        json!({ "required": ["0"] }),
        "[1]",
        "invalid-record",
        "not an object",
    );
}

#[test]
fn the_key_comes_from_a_field() {
    for (field, expected) in [
        ("\"007\"", Some("007")),
        ("\"\"", Some("")),
        (r#""a\"\u00e9""#, Some("a\"é")),
        ("12345678901234567890.10", Some("12345678901234567890.10")),
        ("[1, 2]", Some("[1, 2]")),
        ("null", None),
    ] {
        let value = format!("{{\"id\": {field} }}");
        let made = run(json!({ "key": "id" }), &value).unwrap().remove(0);
        assert_eq!(made.key.as_deref(), expected.map(str::as_bytes));
        assert_eq!(made.value, Some(value.into_bytes()));
    }
    rejects(
        json!({ "key": "id" }),
        "{}",
        "invalid-record",
        "\"id\" is missing",
    );
    rejects(
        json!({ "key": "id" }),
        r#"{"id":"\ud800"}"#,
        "invalid-record",
        "surrogate",
    );
}

#[test]
fn schema_errors_name_the_field() {
    let schema = json!({
        "required": ["user"],
        "properties": { "user": { "$ref": "#/$defs/user" } },
        "$defs": { "user": { "properties": { "age": { "minimum": 0 }, "name": { "pattern": "^a" } } } },
    });
    for config in [
        json!({ "schema": schema }),
        json!({ "schema": schema.to_string() }),
    ] {
        run(config.clone(), r#"{"user":{"age":1}}"#).unwrap();
        let long = json!({ "user": { "name": "é".repeat(9999) } }).to_string();
        for (value, field) in [
            ("{}", "/user"),
            (r#"{"user":{"age":-1}}"#, "/user/age"),
            (&long, "/user/name"),
        ] {
            let error = rejects(config.clone(), value, "invalid-record", field);
            assert_eq!(error.detail("field"), Some(field));
            assert!(error.message.len() < 1000);
        }
    }
}

#[test]
fn multiples_are_decimal() {
    let cents = json!({ "multipleOf": 0.01 });
    for price in [
        cents.clone(),
        json!({ "anyOf": [{ "type": "null" }, cents] }),
    ] {
        let config = json!({ "schema": { "properties": { "a": price, "b": { "minimum": 0 } } } });
        for number in ["19.99", "0.07", "-1234.56", "3"] {
            run(config.clone(), format!(r#"{{"a":{number}}}"#)).unwrap();
        }
        rejects(config.clone(), r#"{"a":19.995}"#, "invalid-record", "/a");
        rejects(config, r#"{"a":19.99,"b":-1}"#, "invalid-record", "/b");
    }
}

#[test]
fn no_number_meets_a_schema_by_being_rounded() {
    let cents = json!({ "multipleOf": 0.01 });
    let (limit, long) = (1_u64 << 53, "0.1000000000000000055511");
    for (schema, number, passes) in [
        (json!({ "maximum": limit }), "9007199254740992", true),
        (json!({ "maximum": limit }), "9007199254740993", false),
        (json!({ "maximum": i64::MAX }), "9223372036854775807", true),
        (json!({ "maximum": i64::MAX }), "9223372036854775808", false),
        (json!({ "multipleOf": 2 }), "100000000000000001", false),
        (
            json!({ "multipleOf": 10 }),
            "1000000000000000000000000000001",
            false,
        ),
        (
            json!({ "minimum": 0 }),
            "1000000000000000000000000000001",
            true,
        ),
        (json!({ "not": cents }), "19.99", false),
        (json!({ "not": cents }), "19.995", true),
        (json!({ "if": cents, "else": false }), "19.99", true),
        (cents.clone(), "12.340000000000000000", true),
        (cents, long, false),
        (json!({ "maximum": 0.1 }), long, false),
        (json!({ "const": 0.1 }), long, false),
        (json!({ "maximum": 1 }), long, true),
        (json!({ "maximum": 0 }), "1e-400", false),
        (
            json!({ "type": "integer" }),
            "1.00000000000000000001",
            false,
        ),
        (
            json!({ "type": "integer" }),
            "100000000000000000000.5",
            false,
        ),
    ] {
        let config = json!({ "schema": { "properties": { "n": schema } } });
        let value = format!(r#"{{"é \" {long}":"\\","t":true,"n":{number}}}"#);
        assert_eq!(run(config, value).is_ok(), passes, "{number} {schema}");
    }
}

#[test]
fn the_framing_of_a_schema_registry_is_named() {
    let expected = "schema registry's five-byte framing";
    let error = rejects(json!({}), b"\0\0\0\x01\x2c{}", "malformed-record", expected);
    assert!(error.message.contains("the `decode` transform"));
    assert_eq!(error.detail("schema_id"), Some("300"));
    rejects(json!({}), b"\0[\x001\0]", "malformed-record", "column 1");
}

#[test]
fn bad_settings_are_explained() {
    let on_disk = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (config, expected) in [
        (
            json!({ "schema": { "$ref": on_disk } }),
            "only point within",
        ),
        (
            json!({ "schema": { "$ref": "other.json" } }),
            "only point within",
        ),
        (json!({ "schema": { "type": "text" } }), "/type"),
        (json!({ "schema": "order.json" }), "the schema itself"),
        (
            json!({ "schema": r#"{"maximum":0.10000000000000000001}"# }),
            "round it",
        ),
        (json!({ "key": "/a~b" }), "not a JSON Pointer"),
    ] {
        let error = testing::open_transform::<Json>(config).err().unwrap();
        assert_eq!(error.code, "invalid-config");
        assert!(error.message.contains(expected), "{error}");
    }
}

#[test]
fn the_scanner_agrees_with_serde_json_on_damaged_documents() {
    let sound = r#"{"a":{"b":[1,-0.5e+3,true]},"long text here":"é \n\u00e9 and on","a":{"b":[null,"x"]},"c":false}"#;
    let alphabet = b"{}[]\",:\\ \t\n01-+.eEuabn\x00\x1f\x7f\x80\xc3\xff";
    let mut fields = Fields::default();
    let field = fields.add("/a/b/1").unwrap();

    let random = &mut fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let mut text = sound.as_bytes().to_vec();
        for _ in 0..random.usize(1..3) {
            let (at, byte) = (
                random.usize(..text.len()),
                alphabet[random.usize(..alphabet.len())],
            );
            match random.u8(..10) {
                0 => text.truncate(at + 2),
                1..4 => drop(text.remove(at)),
                4..7 => text.insert(at, byte),
                _ => text[at] = byte,
            }
        }
        let shown = String::from_utf8_lossy(&text);
        let expected = str::from_utf8(&text)
            .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        match fields.find(&text) {
            Ok(()) => assert!(expected, "{shown}"),
            Err(error) => assert!(!expected, "{shown}: {}", error),
        }
        if let Ok(tree) = serde_json::from_slice::<Value>(&text) {
            accepted += 1;
            let span = fields.span(&field);
            let value = span.map(|span| serde_json::from_slice::<Value>(&text[span]).unwrap());
            assert_eq!(value.as_ref(), tree.pointer("/a/b/1"), "{shown}");
        }
    }
    assert!(accepted > 1000);
}
