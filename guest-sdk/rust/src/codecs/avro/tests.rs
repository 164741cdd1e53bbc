use super::*;
use crate::json::Tree;
use crate::schema::Type;

fn decoded(schema: &str, bytes: &[u8]) -> Result<String> {
    let (avro, mut out) = (Avro::parse(schema, &[]).unwrap(), Vec::new());
    assert_eq!(avro.decode(bytes, &mut out)?, bytes.len());
    Ok(String::from_utf8(out).unwrap())
}

fn record(fields: &[(&str, &str)]) -> String {
    let field = |(name, kind): &(&str, &str)| format!(r#"{{"name":"{name}","type":{kind}}}"#);
    let fields: Vec<_> = fields.iter().map(field).collect();
    format!(
        r#"{{"type":"record","name":"R","fields":[{}]}}"#,
        fields.join(",")
    )
}

const VARIABLE_DECIMAL: &str = r#"{"type":"record","name":"V","connect.name":
    "io.debezium.data.VariableScaleDecimal","fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}"#;

const VALUES: [(&str, &[u8], &str); 12] = [
    (
        r#""long""#,
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        "-9223372036854775808",
    ),
    (r#""float""#, b"\xcd\xcc\xcc\x3d", "0.1"),
    (r#""double""#, b"\0\0\0\0\0\0\xf0\xff", r#""-Infinity""#),
    (r#""string""#, b"\x04\"\n", r#""\"\n""#),
    (r#"["null","int","string"]"#, b"\x04\x02a", r#""a""#),
    (
        r#"{"type":"map","values":"boolean"}"#,
        b"\x02\x02a\x01\0",
        r#"{"a":true}"#,
    ),
    (
        r#"{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}"#,
        b"\x04\x04\xce",
        "12.30",
    ),
    (
        r#"{"type":"bytes","logicalType":"big-decimal"}"#,
        b"\x06\x02\xfb\x02",
        "-0.5",
    ),
    (
        r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#,
        b"\x01\0\0\0\x02\0\0\0\x03\0\0\0",
        r#""P1M2DT0.003S""#,
    ),
    (
        r#"{"type":"long","logicalType":"unheard-of"}"#,
        b"\x02",
        "1",
    ),
    (
        r#"{"type":"long","connect.name":"io.debezium.time.MicroTimestamp"}"#,
        b"\x02",
        r#""1970-01-01T00:00:00.000001""#,
    ),
    (VARIABLE_DECIMAL, b"\x04\x04\x04\xce", "12.30"),
];

#[test]
fn values_come_out_in_their_json_forms() {
    for (schema, bytes, json) in VALUES {
        assert_eq!(decoded(schema, bytes).unwrap(), json);
    }
    let sized_blocks = b"\x03\x04\x02\x04\x02\x06\0";
    assert_eq!(
        decoded(r#"{"type":"array","items":"int"}"#, sized_blocks).unwrap(),
        "[1,2,3]"
    );
}

#[test]
fn a_few_bytes_cannot_ask_for_endless_work() {
    let nulls = decoded(
        r#"{"type":"array","items":"null"}"#,
        b"\xfe\xff\xff\xff\xff\x7f\0",
    );
    assert!(nulls.unwrap_err().message.contains("over 64 MiB"));
    let endless = decoded(&record(&[("next", r#""R""#)]), b"");
    assert!(endless.unwrap_err().message.contains("over 100 levels"));
}

#[test]
fn bad_content_is_named_and_can_be_passed_over() {
    let avro = Avro::parse(&record(&[("a", r#""string""#), ("b", r#""int""#)]), &[]).unwrap();
    let mut out = b"kept".to_vec();
    let error = avro.decode(b"\x02\xff\x02\x02", &mut out).unwrap_err();
    assert_eq!(
        (&*error.message, &*out),
        ("the field `a` is not UTF-8", &b"kept"[..])
    );
    assert_eq!(avro.length(b"\x02\xff\x02\x02"), Some(3));
    assert_eq!(avro.length(b"\x02\xff"), None);
}

#[test]
fn a_type_that_contains_itself_is_json_from_there_on() {
    let unit = r#"{"type":"enum","name":"a.Unit","symbols":["kg"]}"#;
    let schema = record(&[("unit", r#""a.Unit""#), ("next", r#"["null","R"]"#)]);
    let fields = Avro::parse(&schema, &[unit])
        .unwrap()
        .schema()
        .unwrap()
        .fields;
    let found: Vec<_> = fields
        .into_iter()
        .map(|it| (it.kind, it.required))
        .collect();
    assert_eq!(found, [(Type::Text, true), (Type::Json, false)]);
    let why = Avro::parse(&schema, &[]).unwrap_err();
    assert_eq!(why, "in the field `unit`, the type `a.Unit` is not defined");
}

#[test]
fn any_bytes_give_valid_json_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for (schema, bytes, _) in VALUES {
        let avro = Avro::parse(schema, &[]).unwrap();
        for _ in 0..300 {
            let (mut bytes, mut out) = (bytes.repeat(2), Vec::new());
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            if avro.decode(&bytes, &mut out).is_ok() {
                Tree::default().parse(&out).unwrap();
            }
        }
    }
}

fn encoded(schema: &str, json: &str) -> Result<Vec<u8>> {
    let (avro, mut out) = (Avro::parse(schema, &[]).unwrap(), Vec::new());
    avro.encode(Tree::default().parse(json.as_bytes())?, &mut out)?;
    Ok(out)
}

#[test]
fn json_forms_go_back_to_the_same_bytes() {
    for (schema, bytes, json) in VALUES {
        assert_eq!(encoded(schema, json).unwrap(), bytes, "{schema}");
    }
}

#[test]
fn nothing_is_changed_or_dropped_to_make_a_value_fit() {
    let money = r#"{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}"#;
    let moment = r#"["null",{"type":"long","logicalType":"timestamp-millis"}]"#;
    for (kind, json, why) in [
        (r#""int""#, r#"{"a":2147483648}"#, "32 bits"),
        (r#""int""#, r#"{"a":1.5}"#, "whole number"),
        (r#""int""#, r#"{"a":null}"#, "`a` is null"),
        (r#""int""#, "{}", "`a` is missing"),
        (r#""int""#, r#"{"a":1,"b":2}"#, "`b` is not in the schema"),
        (
            r#""double""#,
            r#"{"a":9007199254740993}"#,
            "without rounding",
        ),
        (money, r#"{"a":1.005}"#, "at most 2 decimal places"),
        (money, r#"{"a":100}"#, "decimal(4,2)"),
        (moment, r#"{"a":"2024-02-29T23:59:07"}"#, "with a zone"),
        (moment, r#"{"a":"2024-02-29T23:59:07.0001Z"}"#, "at most 3"),
    ] {
        let error = encoded(&record(&[("a", kind)]), json).unwrap_err();
        assert!(error.message.contains(why), "{error}");
    }
}

#[test]
fn a_reader_s_schema_adds_drops_renames_and_widens_fields() {
    let written = record(&[
        ("old", r#""int""#),
        ("gone", r#""string""#),
        ("size", r#"{"type":"enum","name":"S","symbols":["S","XL"]}"#),
    ]);
    let datum = encoded(&written, r#"{"old":7,"gone":"x","size":"XL"}"#).unwrap();
    let read_as = |fields: &[(&str, &str)]| {
        let [written, wanted] = [&written, &record(fields)].map(|it| Avro::parse(it, &[]).unwrap());
        let mut out = Vec::new();
        let length = written.resolved_to(&wanted).decode(&datum, &mut out);
        length.map(|_| String::from_utf8(out).unwrap())
    };
    let wanted = [
        ("day", r#"{"type":"int","logicalType":"date"},"default":1"#),
        (
            "size",
            r#"{"type":"enum","name":"S","symbols":["S","?"],"default":"?"}"#,
        ),
        ("new", r#"["null","long"],"aliases":["old"]"#),
    ];
    assert_eq!(
        read_as(&wanted).unwrap(),
        r#"{"day":"1970-01-02","size":"?","new":7}"#
    );
    for field in [("added", r#""int""#), ("gone", r#""int""#)] {
        assert_eq!(
            read_as(&[field]).unwrap_err().detail("field"),
            Some(field.0)
        );
    }
}
