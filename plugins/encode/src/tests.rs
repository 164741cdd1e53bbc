use penstock_sdk::Message;
use penstock_sdk::codecs::connect::Decoder;
use penstock_sdk::codecs::protobuf::Protobuf;
use penstock_sdk::schema::{Field, Schema, Type};
use penstock_sdk::testing::{self, json};
use serde_json::Value;

use super::*;

fn with_file(mut config: Value, schema: &Value) -> Encode {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("schema");
    std::fs::write(&path, schema.to_string()).unwrap();
    config["schema_file"] = json!(path);
    let context = testing::context(&[("allow.read", folder.path().to_str().unwrap())]);
    Encode::open(serde_json::from_value(config).unwrap(), &context).unwrap()
}

fn apply(plugin: &mut Encode, record: Record<'_>) -> Result<Message> {
    let mut outcomes = testing::apply(plugin, &[record.to_message()])?;
    Ok(outcomes.remove(0)?.remove(0))
}

fn record(value: &str) -> Record<'_> {
    Record::new("t", &[1], value.as_bytes())
}

#[test]
fn a_key_is_text_or_json_as_its_schema_asks() {
    for (kind, key, bytes) in [
        ("string", "42", &b"\x0442"[..]),
        ("long", "42", b"\x54"),
        ("string", "{}", b"\x04{}"),
    ] {
        let plugin = &mut with_file(json!({"format": "avro", "part": "key"}), &json!(kind));
        let encoded = apply(plugin, record("as it is").with_key(Some(key.as_bytes()))).unwrap();
        assert_eq!(encoded.key.unwrap(), bytes);
        assert_eq!(encoded.value.unwrap(), b"as it is");
    }
}

#[test]
fn json_is_held_against_its_schema_in_decimal() {
    let schema = json!({"properties": {"total": {"oneOf": [{"type": "null"}, {"type": "number", "multipleOf": 0.01}]}}});
    let plugin = &mut with_file(json!({"format": "json-schema"}), &schema);
    let encoded = apply(plugin, record(r#"{"total": 19.990}"#)).unwrap();
    assert_eq!(encoded.value.unwrap(), br#"{"total":19.990}"#);
    let error = apply(plugin, record(r#"{"total": 19.999}"#)).unwrap_err();
    assert_eq!(error.detail("field"), Some("/total"));
}

#[test]
fn types_survive_connect_s_json_and_a_tombstone_gets_its_row_s_key() {
    let (precision, scale) = (9, 2);
    let columns = [
        (Type::Int16, "7"),
        (Type::Decimal { precision, scale }, "-12.30"),
        (Type::Numeric, "1.500"),
        (Type::Float32, r#""NaN""#),
        (Type::Bytes, r#""AP8=""#),
        (Type::Date, r#""2024-02-29""#),
        (Type::Time, r#""23:59:07.000001""#),
        (Type::DateTime, r#""1969-12-31T23:59:59""#),
        (Type::Timestamp, r#""2024-02-29T23:59:07.120Z""#),
        (Type::Json, r#"{"a":[1.0]}"#),
        (Type::List(Type::Date.into()), r#"[null,"infinity"]"#),
        (Type::Map(Type::Text.into()), "null"),
    ];
    let named = || columns.iter().zip('a'..);
    let schema = Schema::new(
        named()
            .map(|(it, name)| Field::new(name, it.0.clone()))
            .collect(),
    );
    let members = Vec::from_iter(named().map(|(it, name)| format!("\"{name}\":{}", it.1)));
    let (value, id) = (format!("{{{}}}", members.join(",")), schema.register());
    let open =
        || testing::open_transform(json!({"format": "connect-json", "part": "both"})).unwrap();

    let row = record(&value).with_key(Some(br#"{"a":7}"#));
    let encoded = apply(&mut open(), row.with_headers(&[id.header()])).unwrap();
    let mut json = Vec::new();
    let decoded = Decoder::default().decode(&encoded.value.unwrap(), &mut json);
    assert_eq!(decoded.unwrap().unwrap().schema.as_deref(), Some(&schema));
    assert_eq!(String::from_utf8(json).unwrap(), value);

    let tombstone = apply(&mut open(), row.with_value(None)).unwrap();
    assert_eq!((tombstone.key, tombstone.value), (encoded.key, None));
}

#[test]
fn plain_json_is_wrapped_with_the_types_that_it_shows() {
    let plugin = &mut testing::open_transform(json!({"format": "connect-json"})).unwrap();
    for (value, kind) in [
        ("1", "int64"),
        ("1.5", "double"),
        ("\"a\"", "string"),
        ("1", "int64"),
    ] {
        let value = format!(r#"{{"a":{value}}}"#);
        let encoded = apply(plugin, record(&value)).unwrap().value.unwrap();
        let wrapped: Value = serde_json::from_slice(&encoded).unwrap();
        assert_eq!(wrapped["schema"]["fields"][0]["type"], kind);
        assert_eq!(wrapped["payload"].to_string(), value);
    }
}

#[test]
fn an_unchanged_column_gets_a_placeholder_or_is_rejected() {
    let event = r#"{"op":"u","after":{"id":1},"unchanged":["large"]}"#;
    let open = |kind| {
        let row = json!({"type": "record", "name": "Row", "fields": [
            {"name": "id", "type": "int"},
            {"name": "large", "type": ["null", kind], "default": null},
        ]});
        let schema = json!({"type": "record", "name": "Event", "fields": [
            {"name": "op", "type": "string"},
            {"name": "after", "type": ["null", row]},
            {"name": "unchanged", "type": {"type": "array", "items": "string"}},
        ]});
        with_file(json!({"format": "avro"}), &schema)
    };
    for kind in ["string", "bytes"] {
        let encoded = apply(&mut open(json!(kind)), record(event)).unwrap();
        assert_eq!(
            encoded.value.unwrap(),
            b"\x02u\x02\x02\x02\x38__debezium_unavailable_value\x02\x0alarge\x00"
        );
    }
    let flags = json!({"type": "array", "items": "boolean"});
    let error = apply(&mut open(flags), record(event)).unwrap_err();
    assert!(error.message.contains("REPLICA IDENTITY FULL"), "{error}");

    let wrap = |kind| -> Result<Value> {
        let fields = vec![Field::new("id", Type::Int32), Field::new("large", kind)];
        let id = Schema {
            changes: true,
            ..Schema::new(fields)
        }
        .register();
        let plugin = &mut testing::open_transform(json!({"format": "connect-json"})).unwrap();
        let encoded = apply(plugin, record(event).with_headers(&[id.header()]))?;
        Ok(serde_json::from_slice(&encoded.value.unwrap()).unwrap())
    };
    let text = json!("__debezium_unavailable_value");
    let bytes = json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==");
    for (kind, placeholder) in [
        (Type::Text, text.clone()),
        (Type::Json, text.clone()),
        (Type::Bytes, bytes),
        (Type::List(Type::Text.into()), json!([text])),
    ] {
        let payload = &wrap(kind).unwrap()["payload"];
        assert_eq!(payload["after"], json!({"id": 1, "large": placeholder}));
    }
    let error = wrap(Type::List(Type::Boolean.into())).unwrap_err();
    assert!(error.message.contains("REPLICA IDENTITY FULL"), "{error}");
}

#[test]
fn a_proto_file_may_have_any_line_ends() {
    for end in ["\n", "\r\n", "\r"] {
        let text = [
            "// Orders",
            "syntax = 'proto3';",
            "message M { int32 a = 1; }",
        ]
        .join(end);
        let file = Protobuf::parse(&[("m.proto", &text)]).unwrap();
        assert!(file.message(Some("M")).is_ok(), "{end:?}");
    }
}
