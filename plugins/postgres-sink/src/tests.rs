//! What needs no server. The rest is in tests/servers/postgres.

use penstock_sdk::testing::json;
use penstock_sdk::{Record, Result};
use postgres_client::Name;
use serde_json::Value;

use crate::row::Encoder;
use crate::settings::Mapping;
use crate::table::{Column, Table};
use crate::value::{Kind, Type};

fn text(kind: Kind, array_delimiter: Option<char>, json: &str) -> Option<String> {
    let of = Type {
        kind,
        array_delimiter,
    };
    let text = of.text(serde_json::from_str(json).unwrap()).unwrap();
    text.map(String::from)
}

/// For a table with the text columns `a`, `b` and `c`.
fn encoder(mut settings: Value) -> Result<Encoder> {
    (settings["url"], settings["table"]) = (json!(""), json!(""));
    let column = |name: &str| Column {
        name: name.to_owned(),
        ..Column::default()
    };
    let table = Table {
        name: Name::qualified("public", "t"),
        columns: ["a", "b", "c"].map(column).into(),
        is_plain: true,
        is_unlogged: false,
    };
    Encoder::new(
        &table,
        &Mapping::new(&serde_json::from_value(settings).unwrap())?,
    )
}

/// The row as `column=value` pairs, or the SQLSTATE of its rejection.
fn row(settings: &Value, key: Option<&str>, value: Option<&str>) -> String {
    let record = Record::new("t", b"1", b"")
        .with_key(key.map(str::as_bytes))
        .with_value(value.map(str::as_bytes));
    match encoder(settings.clone()).unwrap().row(0, record) {
        Err(error) => error.detail("sqlstate").unwrap().to_owned(),
        Ok(row) => (row.shape.columns.iter().zip(row.values))
            .map(|(at, value)| format!("{}={} ", &"abc"[*at..=*at], value.unwrap_or("NULL".into())))
            .collect::<String>()
            .trim_end()
            .to_owned(),
    }
}

#[test]
fn only_whole_numbers_are_rewritten_for_integers() {
    for (json, expected) in [
        ("3.0", "3"),
        ("-120.00", "-120"),
        ("1e3", "1000"),
        ("1.25E+2", "125"),
        ("1200e-2", "12"),
        ("0.05e2", "005"),
        ("-0.0", "0"),
        ("9007199254740993.0", "9007199254740993"),
        ("1.5", "1.5"),
        ("10e-2", "10e-2"),
        ("1e-9", "1e-9"),
        ("1e999999999", "1e999999999"),
        ("\"3.0\"", "3.0"),
    ] {
        assert_eq!(text(Kind::Integer, None, json).unwrap(), expected);
    }
}

#[test]
fn an_empty_string_is_null_where_it_cannot_be_a_value() {
    assert_eq!(text(Kind::Text, None, r#""""#).unwrap(), "");
    assert_eq!(text(Kind::Json, None, r#""""#).unwrap(), r#""""#);
    assert_eq!(text(Kind::Integer, None, r#""""#), None);
    assert_eq!(text(Kind::NeverEmpty, None, r#""""#), None);
    assert_eq!(text(Kind::Text, Some(','), r#""""#), None);
}

#[test]
fn arrays_become_literals() {
    for (kind, delimiter, json, expected) in [
        (
            Kind::Text,
            ',',
            r#"["NULL", null, "\"\\"]"#,
            r#"{"NULL",NULL,"\"\\"}"#,
        ),
        (Kind::Integer, ',', "[[1], [2.0]]", r#"{{"1"},{"2"}}"#),
        (Kind::Json, ',', r#"[[1], "a"]"#, r#"{"[1]","\"a\""}"#),
        (Kind::NeverEmpty, ';', r#"["a", "b"]"#, r#"{"a";"b"}"#),
        (Kind::Text, ',', r#""{a,b}""#, "{a,b}"),
    ] {
        assert_eq!(text(kind, Some(delimiter), json).unwrap(), expected);
    }
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let literal = text(Kind::Integer, Some(','), &deep).unwrap();
    assert!(literal.starts_with("{{{{{{\"[["));
}

#[test]
fn no_field_is_dropped_unless_the_settings_say_so() {
    let renamed = json!({ "rename": { "x": "a", "c": "b" } });
    for (settings, value, expected) in [
        (&json!({}), r#"{"c":null,"a":1,"a":2}"#, "a=2 c=NULL"),
        (&json!({}), "\u{feff}{\"\\u0061\":1}\r", "a=1"),
        (&json!({}), r#"{"A":1}"#, "42703"),
        (&json!({}), r#"{"a":"\ud800"}"#, "22032"),
        (&json!({}), "[1]", "22032"),
        (&json!({}), "{} {}", "22032"),
        (
            &json!({ "ignore": ["a", "x"] }),
            r#"{"a":1,"b":2,"x":3}"#,
            "b=2",
        ),
        (
            &json!({ "ignore_unknown": true }),
            r#"{"a":1,"x":3}"#,
            "a=1",
        ),
        (&renamed, r#"{"x":1,"c":2}"#, "a=1 b=2"),
        (&renamed, r#"{"a":1}"#, "42703"),
        (&json!({ "key": ["a"] }), r#"{"b":1}"#, "23502"),
        (&json!({ "key": ["a"] }), r#"{"a":null}"#, "23502"),
    ] {
        assert_eq!(row(settings, None, Some(value)), expected, "{value}");
    }
}

#[test]
fn a_tombstone_names_its_row_by_its_key() {
    let one = json!({ "key": ["a"] });
    let two = json!({ "key": ["b", "a"], "rename": { "x": "b" } });
    for (settings, key, expected) in [
        (&one, Some("17"), "a=17"),
        (&one, Some(r#"{"a":"17","other":1}"#), "a=17"),
        (&one, Some(r#"{"payload":{"a":17}}"#), "23502"),
        (&one, None, "22004"),
        (&two, Some(r#"{"x":1,"a":2}"#), "a=2 b=1"),
        (&two, Some(r#"{"a":2}"#), "23502"),
        (&two, Some("17"), "22P02"),
        (&json!({}), Some("17"), "22004"),
    ] {
        assert_eq!(row(settings, key, None), expected, "{key:?}");
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    for (settings, expected) in [
        (json!({ "key": ["x"] }), "no column \"x\""),
        (json!({ "key": ["a", "a"] }), "twice"),
        (json!({ "key": ["a"], "ignore": ["a"] }), "leaves no field"),
        (json!({ "rename": { "a": "x" } }), "no column \"x\""),
        (json!({ "rename": { "x": "a", "y": "a" } }), "both"),
        (json!({ "rename": { "x": "a" }, "ignore": ["x"] }), "too"),
    ] {
        let error = encoder(settings).err().unwrap();
        assert_eq!(error.code, "invalid-config");
        assert!(error.message.contains(expected), "{error}");
    }
}
