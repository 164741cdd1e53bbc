//! What needs no server. The rest is in tests/servers/postgres.

use penstock_sdk::testing::json;
use penstock_sdk::{Record, Result};
use postgres_client::Name;
use serde_json::Value;

use crate::encoder::Encoder;
use crate::settings::{Mapping, Settings};
use crate::table::{Column, Table};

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
        is_independent: true,
        acts_as_origin: false,
        is_ordinary: true,
    };
    let settings: Settings = serde_json::from_value(settings).unwrap();
    settings.check()?;
    let session = Default::default();
    Encoder::new(table, &Mapping { settings, session })
}

/// The row as `column=value` pairs, or the SQLSTATE of its rejection.
fn row(settings: &Value, key: Option<&str>, value: Option<&str>) -> String {
    let record = Record::new("t", b"1", b"")
        .with_key(key.map(str::as_bytes))
        .with_value(value.map(str::as_bytes));
    match encoder(settings.clone()).unwrap().row(0, 0, record) {
        Err(error) => error.detail("sqlstate").unwrap().to_owned(),
        Ok(row) => (row.shape.columns.iter().zip(row.values))
            .map(|(at, value)| format!("{}={} ", &"abc"[*at..=*at], value.unwrap_or("NULL".into())))
            .collect::<String>()
            .trim_end()
            .to_owned(),
    }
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
        (&json!({ "ignore": ["x"] }), r#"{"x":3}"#, "42703"),
        (&json!({ "ignore_unknown": true }), r#"{"x":3}"#, "42703"),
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
fn all_records_of_a_row_have_one_key() {
    let encoder = encoder(json!({ "key": ["b", "a"], "rename": { "x": "b" } })).unwrap();
    let key = |key: &str, value: Option<&str>| {
        let record = Record::new("t", b"1", b"").with_key(Some(key.as_bytes()));
        encoder.key(record.with_value(value.map(str::as_bytes)))
    };
    let upsert = key("other", Some(r#"{"a":1,"x":"k","unknown":0}"#));
    assert_eq!(upsert.as_deref(), Some(&br#"{"a":"1","b":"k"}"#[..]));
    assert_eq!(key(r#"{"x":"k","a":"1"}"#, None), upsert);
    assert_eq!(key("", Some(r#"{"a":1}"#)), None);
    assert_eq!(key("", Some(r#"{"a":1,"x":null}"#)), None);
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
