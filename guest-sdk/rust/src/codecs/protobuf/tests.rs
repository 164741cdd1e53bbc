use super::*;
use crate::json::Tree;
use crate::schema::Type;

const IMPORTS: &str = "syntax = 'proto3'; package shop;
    import 'google/protobuf/timestamp.proto'; import 'google/protobuf/duration.proto';
    import 'google/protobuf/wrappers.proto'; import 'google/protobuf/struct.proto';
    import 'google/type/date.proto'; import 'google/type/timeofday.proto';
    import 'confluent/type/decimal.proto'; import 'confluent/meta.proto';
    enum Size { SMALL = 0; LARGE = 1; }";

fn with_fields(fields: &str) -> (Protobuf, Message) {
    let text = format!("{IMPORTS} message M {{ {fields} }}");
    let protobuf = Protobuf::parse(&[("m.proto", &text)]).unwrap();
    let message = protobuf.message(None).unwrap();
    (protobuf, message)
}

fn decoded(fields: &str, bytes: &[u8]) -> Result<String> {
    let ((mut protobuf, message), mut out) = (with_fields(fields), Vec::new());
    protobuf.decode(message, bytes, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

fn encoded(fields: &str, json: &str) -> Result<Vec<u8>> {
    let ((protobuf, message), mut out) = (with_fields(fields), Vec::new());
    protobuf.encode(message, Tree::default().parse(json.as_bytes())?, &mut out)?;
    Ok(out)
}

const VALUES: [(&str, &[u8], &str); 18] = [
    (
        "int32",
        b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        "-1",
    ),
    ("sint32", b"\x08\x03", "-2"),
    ("sfixed32", b"\x0d\xfe\xff\xff\xff", "-2"),
    (
        "fixed64",
        b"\x09\xff\xff\xff\xff\xff\xff\xff\xff",
        "18446744073709551615",
    ),
    ("float", b"\x0d\xcd\xcc\xcc\x3d", "0.1"),
    ("string", b"", r#""""#),
    ("optional string", b"", "null"),
    ("optional bool", b"\x08\0", "false"),
    ("Size", b"\x08\x07", r#""7""#),
    ("repeated Size", b"\x0a\x02\x01\0", r#"["LARGE","SMALL"]"#),
    (
        "map<int32, bytes>",
        b"\x0a\x05\x08\x05\x12\x01a",
        r#"{"5":"YQ=="}"#,
    ),
    ("google.protobuf.Int32Value", b"\x0a\0", "0"),
    (
        "google.protobuf.Timestamp",
        b"\x0a\x04\x08\x01\x10\x01",
        r#""1970-01-01T00:00:01.000000001Z""#,
    ),
    (
        "google.protobuf.Duration",
        b"\x0a\x02\x08\x3d",
        r#""PT1M1S""#,
    ),
    (
        "google.protobuf.Struct",
        b"\x0a\x09\x0a\x07\x0a\x01b\x12\x02\x08\0",
        r#"{"b":null}"#,
    ),
    (
        "google.type.Date",
        b"\x0a\x07\x08\xe8\x0f\x10\x02\x18\x1d",
        r#""2024-02-29""#,
    ),
    (
        "google.type.TimeOfDay",
        b"\x0a\x04\x08\x17\x18\x07",
        r#""23:00:07""#,
    ),
    (
        "confluent.type.Decimal",
        b"\x0a\x08\x0a\x02\x04\xce\x10\x04\x18\x02",
        "12.30",
    ),
];

#[test]
fn values_go_to_their_json_forms_and_back() {
    for (kind, bytes, json) in VALUES {
        let (field, json) = (format!("{kind} a = 1;"), format!(r#"{{"a":{json}}}"#));
        assert_eq!(decoded(&field, bytes).unwrap(), json);
        assert_eq!(encoded(&field, &json).unwrap(), bytes, "{kind}");
    }
}

#[test]
fn fields_may_repeat_and_come_in_any_order() {
    for (fields, bytes, json) in [
        (
            "int32 a = 1; int32 b = 2;",
            &b"\x10\x01\x08\x02\x18\x09\x10\x03"[..],
            r#"{"a":2,"b":3}"#,
        ),
        (
            "repeated int32 a = 1;",
            b"\x08\x01\x0a\x02\x02\x03",
            r#"{"a":[1,2,3]}"#,
        ),
        (
            "oneof o { int32 a = 1; int32 b = 2; }",
            b"\x10\x01\x08\x02",
            r#"{"a":2,"b":null}"#,
        ),
        (
            "map<bool, int32> a = 1;",
            b"\x0a\x02\x10\x01\x0a\x02\x10\x02",
            r#"{"a":{"false":2}}"#,
        ),
        (
            "message N { int32 x = 1; int32 y = 2; } N a = 1;",
            b"\x0a\x02\x08\x01\x0a\x02\x10\x02",
            r#"{"a":{"x":1,"y":2}}"#,
        ),
        // An unknown group.
        ("int32 a = 1;", b"\x13\x08\x05\x14", r#"{"a":0}"#),
    ] {
        assert_eq!(decoded(fields, bytes).unwrap(), json);
    }
}

#[test]
fn nothing_is_changed_or_dropped_to_make_a_value_fit() {
    for (fields, json, why) in [
        ("int32 a = 1;", r#"{"a":2147483648}"#, "32 bits"),
        ("int32 a = 1;", r#"{"a":null}"#, "mark it `optional`"),
        ("int32 a = 1;", r#"{"b":1}"#, "`b` is not in the schema"),
        ("Size a = 1;", r#"{"a":"HUGE"}"#, "a symbol of its enum"),
        (
            "repeated int32 a = 1;",
            r#"{"a":[1,null]}"#,
            "`a[1]` is null",
        ),
        (
            "oneof o { int32 a = 1; int32 b = 2; }",
            r#"{"a":1,"b":2}"#,
            "`oneof`",
        ),
        ("google.type.Date a = 1;", r#"{"a":"2023-02-29"}"#, "a date"),
    ] {
        let error = encoded(fields, json).unwrap_err();
        assert!(error.message.contains(why), "{error}");
    }
    assert_eq!(encoded("int64 a_b = 1;", r#"{"aB":"5"}"#).unwrap(), [8, 5]);
}

#[test]
fn indexes_pass_over_the_entries_of_maps() {
    let (protobuf, _) = with_fields("map<string, string> a = 1; message N {}");
    let (nested, mut indexes) = (protobuf.message(Some("M.N")).unwrap(), Vec::new());
    protobuf.write_indexes(nested, &mut indexes);
    assert_eq!(indexes, [4, 0, 0]);
    let sent = protobuf.descriptor("m.proto").unwrap();
    let received = Protobuf::parse(&[("other", &sent)]).unwrap();
    assert_eq!(
        received.read_indexes(&mut &indexes[..]),
        received.message(Some("N")).ok()
    );
    assert_eq!(received.read_indexes(&mut &[2, 2][..]), None);
}

#[test]
fn types_are_read_from_what_confluents_converter_writes() {
    let (protobuf, message) = with_fields(
        r#"confluent.type.Decimal a = 1 [(confluent.field_meta) = {
            params: [{value: "9", key: "precision"}, {value: "2", key: "scale"}]
        }];
        M next = 2;
        repeated TagsEntry tags = 3;
        message TagsEntry { option map_entry = true; string key = 1; string value = 2; }"#,
    );
    let kinds = protobuf
        .schema(message)
        .unwrap()
        .fields
        .into_iter()
        .map(|it| it.kind);
    let (precision, scale) = (9, 2);
    let expected = [
        Type::Decimal { precision, scale },
        Type::Json,
        Type::Map(Type::Text.into()),
    ];
    assert_eq!(Vec::from_iter(kinds), expected);
}

#[test]
fn any_bytes_give_valid_json_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for (kind, bytes, _) in VALUES {
        let (mut protobuf, message) = with_fields(&format!("{kind} a = 1;"));
        for _ in 0..300 {
            let (mut bytes, mut out) = ([bytes, bytes, b"\x10\0"].concat(), Vec::new());
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            if protobuf.decode(message, &bytes, &mut out).is_ok() {
                Tree::default().parse(&out).unwrap();
            }
        }
    }
    let endless = decoded("int32 a = 1;", &[0x13; 1000]).unwrap_err();
    assert!(endless.message.contains("over 100 levels"));
}
