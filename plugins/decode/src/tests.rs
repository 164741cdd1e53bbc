use penstock_sdk::Message;
use penstock_sdk::schema::{Schemas, Type};
use penstock_sdk::testing::{self, json};
use serde_json::Value;

use super::*;

/// The first of the files is `schema_file`.
fn open(mut config: Value, files: &[(&str, &str)]) -> Result<Decode> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files.iter().rev() {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        config["schema_file"] = json!(path);
    }
    let context = testing::context(&[("allow.read", folder.path().to_str().unwrap())]);
    Decode::open(serde_json::from_value(config).unwrap(), &context)
}

fn apply(plugin: &mut Decode, key: Option<&str>, value: &[u8]) -> Result<Message> {
    let record = Record::new("t", &[1], value).with_key(key.map(str::as_bytes));
    let mut outcomes = testing::apply(plugin, &[record.to_message()])?;
    Ok(outcomes.remove(0)?.remove(0))
}

fn text(plugin: &mut Decode, value: &[u8]) -> String {
    match apply(plugin, None, value) {
        Ok(message) => String::from_utf8(message.value.unwrap()).unwrap(),
        Err(error) => error.message,
    }
}

fn schema_of(message: &Message) -> Option<schema::Schema> {
    let schema = Schemas::default().of(message.as_record()).unwrap();
    schema.as_deref().cloned()
}

#[test]
fn avro_from_a_file_is_read_with_or_without_framing_unless_both_fit() {
    let numbers = [(
        "a.avsc",
        "\u{feff}{\"type\": \"array\", \"items\": \"int\"}\r\n",
    )];
    let plugin = &mut open(json!({"format": "avro"}), &numbers).unwrap();
    assert_eq!(text(plugin, b"\x02\x04\0"), "[2]");
    assert_eq!(text(plugin, b"\0\0\0\0\x07\x02\x04\0"), "[2]");
    assert!(text(plugin, b"\0\0\0\0\x08\x02\x04\0").contains("earlier ones had another"));
    assert!(text(plugin, b"\x02\x04\0\0").contains("1 bytes more"));

    let field = |(name, kind)| json!({"name": name, "type": kind});
    let fields = [
        ("a", "int"),
        ("b", "int"),
        ("c", "int"),
        ("d", "int"),
        ("e", "string"),
    ]
    .map(field);
    let schema = json!({"type": "record", "name": "R", "fields": fields}).to_string();
    let ambiguous = b"\0\0\0\0\x0a\x02\x02\x02\x02\0";
    for (framing, expected) in [
        (None, "set `framing`"),
        (Some("none"), r#"{"a":0"#),
        (Some("confluent"), r#"{"a":1"#),
    ] {
        let config = json!({"format": "avro", "framing": framing});
        assert!(text(&mut open(config, &[("a", &schema)]).unwrap(), ambiguous).contains(expected));
    }
}

#[test]
fn imports_are_found_from_the_root_of_their_project() {
    let files = [
        (
            "shop/v1/order.proto",
            "syntax = 'proto3'; import 'common/id.proto'; message A {} message B { Id id = 1; }",
        ),
        (
            "common/id.proto",
            "syntax = 'proto2'; message Id { required int32 n = 1; }",
        ),
    ];
    let plugin = &mut open(json!({"format": "protobuf"}), &files).unwrap();
    assert_eq!(
        text(plugin, b"\0\0\0\0\x01\x02\x02\x0a\x02\x08\x05"),
        r#"{"id":{"n":5}}"#
    );
    let plugin = &mut open(json!({"format": "protobuf", "message": "B"}), &files).unwrap();
    assert!(text(plugin, b"\x0a\0").ends_with("the field `id.n` is required, but missing"));
    let missing = open(json!({"format": "protobuf"}), &files[..1])
        .err()
        .unwrap();
    assert!(missing.message.contains("common/id.proto"), "{missing}");
}

#[test]
fn json_has_its_schema_s_types_only_if_it_keeps_to_them() {
    let files = [
        (
            "order.json",
            r##"{"properties": {"at": {"$ref": "types.json#/$defs/at"}, "next": {"$ref": "#"}}}"##,
        ),
        (
            "types.json",
            r#"{"$defs": {"at": {"oneOf": [{"type": "null"}, {"type": "string", "format": "date"}]}}}"#,
        ),
    ];
    let plugin = &mut open(json!({"format": "json-schema"}), &files).unwrap();
    let mut kinds = |value: &str| {
        let schema = schema_of(&apply(plugin, None, value.as_bytes()).unwrap())?;
        Some(Vec::from_iter(schema.fields.into_iter().map(|it| it.kind)))
    };
    assert_eq!(
        kinds("\0\0\0\0\x01{\"at\": \"2024-02-29\"}"),
        Some(vec![Type::Date, Type::Json])
    );
    assert_eq!(kinds(r#"{"at": "soon"}"#), None);
    assert_eq!(kinds(r#"{"more": 1}"#), None);
}

#[test]
fn a_wrapped_key_is_unwrapped_and_is_the_primary_key_of_a_change() {
    let id = json!([{"field": "id", "type": "int32"}]);
    let row = |name| json!({"field": name, "type": "struct", "fields": id});
    let wrap = |fields: &Value, payload: &str| {
        format!(r#"{{"schema":{{"type":"struct","fields":{fields}}},"payload":{payload}}}"#)
    };
    let envelope = json!([row("before"), row("after"), {"field": "op", "type": "string"}]);
    let (key, change) = (
        wrap(&id, r#"{"id":1}"#),
        wrap(&envelope, r#"{"after":{"id":1},"op":"c"}"#),
    );
    let plugin = &mut open(json!({"format": "connect-json"}), &[]).unwrap();

    let decoded = apply(plugin, Some(&key), change.as_bytes()).unwrap();
    assert_eq!(decoded.key.as_deref(), Some(&br#"{"id":1}"#[..]));
    assert_eq!(schema_of(&decoded).unwrap().key, ["id"]);
    let plain = apply(plugin, Some(&key), key.as_bytes()).unwrap();
    assert!(schema_of(&plain).unwrap().key.is_empty());

    let tombstone = apply(plugin, Some("{raw"), br#"{"schema":null,"payload":null}"#).unwrap();
    assert_eq!(
        (tombstone.key.unwrap(), tombstone.value),
        (b"{raw".to_vec(), None)
    );
    assert!(text(plugin, br#"{"id":1}"#).contains("schemas.enable=false"));
}

#[test]
fn bad_settings_are_explained() {
    for (config, file, why) in [
        (json!({"format": "avro"}), None, "set it or `schema_file`"),
        (
            json!({"format": "avro", "registry": "r:1"}),
            None,
            "`registry`: it must start with http",
        ),
        (
            json!({"format": "avro", "registry": "http://127.0.0.1:1"}),
            None,
            "net = ",
        ),
        (
            json!({"format": "avro", "part": "both"}),
            Some("\"int\""),
            "part = \"key\"",
        ),
        (
            json!({"format": "avro"}),
            Some("\"Other\""),
            "`Other` is not defined",
        ),
        (
            json!({"format": "protobuf"}),
            Some("\nmessage {"),
            "schema:2:9",
        ),
        (
            json!({"format": "protobuf"}),
            Some("message A { optional B b = 1; }"),
            "'B' is not defined",
        ),
        (
            json!({"format": "protobuf", "message": "B"}),
            Some("message A {}"),
            "no message \"B\", but A",
        ),
    ] {
        let error = open(config, file.map(|text| ("schema", text)).as_slice())
            .err()
            .unwrap();
        assert!(error.message.contains(why), "{error}");
    }
}
