use serde_json::{Value, json};

use super::*;
use crate::schema::Type;

fn wrap(schema: &Value, payload: &str) -> String {
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
}

fn row(mut column: Value) -> Value {
    column["field"] = "a".into();
    json!({"type": "struct", "fields": [column]})
}

fn debezium(kind: &str, name: &str) -> Value {
    json!({"type": kind, "name": format!("io.debezium.{name}")})
}

fn decimal() -> Value {
    let parameters = json!({"scale": "2", "connect.decimal.precision": "9"});
    json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters})
}

fn decoded(decoder: &mut Decoder, value: &str) -> Result<(String, Option<Rc<Schema>>)> {
    let mut out = Vec::new();
    let schema = decoder.decode(value.as_bytes(), &mut out)?.unwrap().schema;
    Ok((String::from_utf8(out).unwrap(), schema))
}

#[test]
fn logical_types_come_out_in_their_json_forms() {
    let (precision, scale) = (9, 2);
    let mut bits = debezium("bytes", "data.Bits");
    bits["parameters"] = json!({"length": "10"});
    let mut variable = debezium("struct", "data.VariableScaleDecimal");
    variable["fields"] =
        json!([{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}]);
    let mut decoder = Decoder::default();
    for (column, payload, expected, kind) in [
        (
            decimal(),
            r#""BM4=""#,
            "12.30",
            Type::Decimal { precision, scale },
        ),
        (
            decimal(),
            "1.23E+1",
            "12.30",
            Type::Decimal { precision, scale },
        ),
        (
            variable,
            r#"{"scale":3,"value":"+w=="}"#,
            "-0.005",
            Type::Numeric,
        ),
        (
            debezium("int32", "time.Date"),
            "19782",
            r#""2024-02-29""#,
            Type::Date,
        ),
        (
            debezium("int32", "time.Date"),
            "-2147472692",
            r#""infinity""#,
            Type::Date,
        ),
        (
            debezium("int64", "time.MicroTime"),
            "86400000000",
            r#""24:00:00""#,
            Type::Time,
        ),
        (
            debezium("int64", "time.NanoTimestamp"),
            "-1",
            r#""1969-12-31T23:59:59.999999999""#,
            Type::DateTime,
        ),
        (
            debezium("int64", "time.MicroTimestamp"),
            "-9223372036832400000",
            r#""-infinity""#,
            Type::DateTime,
        ),
        (
            debezium("int64", "time.MicroDuration"),
            "90061000001",
            r#""PT25H1M1.000001S""#,
            Type::Text,
        ),
        (
            debezium("string", "data.Json"),
            r#""{\"b\": [1.50,\n2]}""#,
            r#"{"b":[1.50,2]}"#,
            Type::Json,
        ),
        (debezium("int32", "time.Year"), "2024", "2024", Type::Int32),
        (bits, r#""BQE=""#, r#""0100000101""#, Type::Text),
    ] {
        let value = wrap(&row(column), &format!(r#"{{"a": {payload}}}"#));
        // The second time, the schema is known.
        for _ in 0..2 {
            let (json, schema) = decoded(&mut decoder, &value).unwrap();
            assert_eq!(json, format!(r#"{{"a":{expected}}}"#));
            assert_eq!(schema.unwrap().fields[0].kind, kind);
        }
    }
}

#[test]
fn the_placeholder_is_recognised_in_any_type() {
    let array = |items| json!({"type": "array", "items": items});
    let base64 = json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==");
    let text = json!({"type": "string"});
    for (column, payload) in [
        (json!({"type": "bytes"}), base64.clone()),
        (decimal(), base64.clone()),
        (array(json!({"type": "bytes"})), json!([base64])),
        (array(text.clone()), json!([UNAVAILABLE])),
        (
            array(json!({"type": "int64"})),
            json!(UNAVAILABLE.as_bytes()),
        ),
        (
            array(debezium("string", "data.Uuid")),
            json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        ),
        (debezium("string", "data.Json"), json!(UNAVAILABLE)),
        (
            json!({"type": "map", "keys": text, "values": text}),
            json!({UNAVAILABLE: UNAVAILABLE}),
        ),
    ] {
        let value = wrap(&row(column), &json!({"a": payload}).to_string());
        let (json, _) = decoded(&mut Decoder::default(), &value).unwrap();
        assert_eq!(json, json!({"a": UNAVAILABLE}).to_string(), "{value}");
    }
}

#[test]
fn an_envelope_has_the_types_of_its_row() {
    let parameters = json!({"__debezium.source.column.type": "VARCHAR", "__debezium.source.column.length": "20"});
    let side = |name: &str| {
        let mut side = row(json!({"type": "string", "optional": false, "parameters": parameters}));
        side["field"] = name.into();
        side
    };
    let source = json!({"field": "source", "type": "struct", "fields": [], "name": "io.debezium.connector.postgresql.Source"});
    let fields = json!([side("before"), side("after"), source, {"field": "op", "type": "string"}]);
    let payload = r#"{"before":null,"after":{"a":"x"},"source":{"extra":1},"op":"c"}"#;
    let value = wrap(&json!({"type": "struct", "fields": fields}), payload);
    let (json, schema) = decoded(&mut Decoder::default(), &value).unwrap();
    assert_eq!(json, payload);
    let native = json!({"system": "postgresql", "name": "varchar(20)"});
    let field = json!({"name": "a", "type": "text", "required": true, "native": native});
    assert_eq!(
        json!(*schema.unwrap()),
        json!({"fields": [field], "changes": true})
    );
}

#[test]
fn only_a_schema_with_a_payload_is_unwrapped() {
    let (mut decoder, schema) = (Decoder::default(), row(json!({"type": "int32"})));
    let error = decoded(&mut decoder, &wrap(&schema, r#"{"a":"1"}"#)).unwrap_err();
    assert_eq!(error.detail("field"), Some("a"));
    let tombstone = decoded(&mut decoder, r#"{"payload": null, "schema": null}"#);
    assert_eq!(tombstone.unwrap(), ("null".to_owned(), None));
    for value in [
        &wrap(&schema, r#"{"a":1},"more":2"#),
        r#"{"schema":"public","payload":1}"#,
        "7",
    ] {
        assert!(
            decoder
                .decode(value.as_bytes(), &mut Vec::new())
                .unwrap()
                .is_none()
        );
    }
}
