//! Each side reads what the other writes.

use super::*;

/// Decodes what Confluent's serializer writes, and has its deserializer read what each of the
/// `encoders` makes of that. They are settings, in which `NEW` stands for a new subject.
fn both_ways(format: &str, expected: [&str; 2], encoders: &[&str], files: &[(&str, &str)]) {
    let (registry, topic) = (Registry::shared(), unique("orders"));
    let theirs = registry.peer("write", format, &topic, "");
    let decode = registry.transform("decode", &format!("format = '{format}'"));
    let decoded = output(&pipeline(&topic, &theirs, &decode));
    assert_eq!(column(&decoded, "value"), expected);
    assert!(decoded.iter().all(|it| it["headers"] == json!([])));

    for settings in encoders {
        let settings = settings.replace("NEW", &unique("a/new subject"));
        let encode = registry.transform("encode", &format!("format = '{format}', {settings}"));
        let project = pipeline(&topic, &theirs, &(decode.clone() + &encode));
        for (name, text) in files {
            project.write(&format!("schemas/{name}"), text);
        }
        project.run("run p.toml").exits(0);
        registry.peer("read", format, &topic, &project.read("out/lines"));
    }
}

#[test]
fn avro() {
    let expected = [
        r#"{"id":9007199254740993,"total":-1234567890123456789012.30,"at":"1969-12-31T23:59:59.999999Z","day":"2024-02-29","opens":"09:30:00","token":"00000000-0000-0000-0000-000000000001","customer":{"name":"Zoë","photo":"AP8="},"tags":{"a":1,"b":"1","c":null}}"#,
        r#"{"id":0,"total":null,"at":null,"day":null,"opens":null,"token":null,"customer":null,"tags":{}}"#,
    ];
    let order = r#"{"type": "record", "name": "Order", "namespace": "files", "fields": [
        {"name": "tags", "type": {"type": "map", "values": ["string", "null", "int"]}},
        {"name": "id", "type": "long"},
        {"name": "total", "type": [{"type": "fixed", "name": "Total", "size": 16, "logicalType": "decimal", "precision": 30, "scale": 2}, "null"]},
        {"name": "at", "type": ["null", {"type": "long", "logicalType": "timestamp-micros"}]},
        {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}]},
        {"name": "opens", "type": ["null", {"type": "long", "logicalType": "time-micros"}]},
        {"name": "token", "type": ["null", {"type": "string", "logicalType": "uuid"}]},
        {"name": "customer", "type": ["null", "Customer"]}]}"#;
    let customer = r#"{"type": "record", "name": "files.Customer", "fields": [
        {"name": "name", "type": "string"}, {"name": "photo", "type": "bytes"}]}"#;
    let from_file =
        "subject = 'NEW', schema_file = 'schemas/order', references = ['schemas/customer']";
    both_ways(
        "avro",
        expected,
        &["", from_file],
        &[("order", order), ("customer", customer)],
    );
}

#[test]
fn protobuf() {
    let expected = [
        r#"{"id":-9007199254740993,"total":12.30,"at":"1969-12-31T23:59:59.999999Z","customer":{"name":"Zoë"},"sizes":[-1,300]}"#,
        r#"{"id":0,"total":null,"at":null,"customer":null,"sizes":[]}"#,
    ];
    let order = "syntax = 'proto3'; package shop;
        import 'buyer.proto'; import 'confluent/type/decimal.proto'; import 'google/protobuf/timestamp.proto';
        message Order {
            sint64 id = 1; confluent.type.Decimal total = 2; google.protobuf.Timestamp at = 3;
            Customer customer = 4; repeated int32 sizes = 5; map<string, string> notes = 6;
        }";
    let buyer = "syntax = 'proto3'; package shop; message Customer { string name = 1; }";
    let encoders = [
        "message = 'Order'",
        "subject = 'NEW', schema_file = 'schemas/order.proto'",
    ];
    both_ways(
        "protobuf",
        expected,
        &encoders,
        &[("order.proto", order), ("buyer.proto", buyer)],
    );
}

#[test]
fn json_schema() {
    let expected = [
        r#"{"id":9007199254740993,"customer":{"name":"Zoë"}}"#,
        r#"{"id":0,"customer":null}"#,
    ];
    let files = [
        (
            "order.json",
            r#"{"title": "Order", "properties": {"customer": {"$ref": "buyer.json"}}}"#,
        ),
        ("buyer.json", r#"{"required": ["name"]}"#),
    ];
    let encoders = ["", "subject = 'NEW', schema_file = 'schemas/order.json'"];
    both_ways("json-schema", expected, &encoders, &files);
}

#[test]
fn a_record_s_own_types_become_versions_of_a_new_subject() {
    let (registry, topic) = (Registry::shared(), unique("changes"));
    let id = json!({"field": "id", "type": "int32", "optional": false});
    let total = json!({"field": "unit price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2", "connect.decimal.precision": "9"}});
    let at =
        json!({"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"});
    let line = |fields: Value, row: Value| {
        let side = |name| json!({"field": name, "type": "struct", "fields": fields});
        let fields = json!([side("before"), side("after"), {"field": "op", "type": "string"}]);
        let value = json!({"schema": {"type": "struct", "fields": fields}, "payload": {"after": row, "op": "c"}});
        format!(
            "{}\n",
            json!({"key": r#"{"id":1}"#, "value": value.to_string()})
        )
    };
    let tombstone = format!("{}\n", json!({"key": r#"{"id":1}"#, "value": null}));
    let input = line(json!([id, total]), json!({"id": 1, "unit price": "BM4="}))
        + &line(
            json!([id, total, at]),
            json!({"id": 1, "unit price": null, "at": 1}),
        );
    let steps = transform("decode", "format = 'connect-json'")
        + &registry.transform("encode", "format = 'avro', part = 'both'");
    let project = pipeline(&topic, &input, &steps);
    output(&project);
    // After a restart, its key still gets the bytes of its row's.
    (project.run_with_input(&format!("produce {topic} --json"), tombstone)).exits(0);
    let encoded = output(&project);
    assert_eq!(bytes(&encoded[2], "key"), bytes(&encoded[0], "key"));

    let shown = registry.peer("show", "avro", &topic, &project.read("out/lines"));
    let expected = [
        "{'id': 1} {'before': None, 'after': {'id': 1, 'unit_price': Decimal('12.30')}, 'source': None, 'op': 'c'}",
        "{'id': 1} {'before': None, 'after': {'id': 1, 'unit_price': None, 'at': datetime.datetime(1970, 1, 1, 0, 0, 0, 1000, tzinfo=datetime.timezone.utc)}, 'source': None, 'op': 'c'}",
        "{'id': 1} None",
    ];
    assert_eq!(Vec::from_iter(shown.lines()), expected);

    let decode = registry.transform("decode", "format = 'avro'");
    let decoded = output(&pipeline(&topic, &project.read("out/lines"), &decode));
    assert_eq!(column(&decoded, "key"), [r#"{"id":1}"#; 3]);
    assert!(column(&decoded[..1], "value")[0].contains(r#""unit price":12.30"#));
}

#[test]
fn each_version_is_read_by_its_own_schema_or_by_the_reader_s() {
    let (registry, subject) = (Registry::shared(), unique("versions"));
    let old = record(json!([{"name": "id", "type": "int"}]));
    let new = record(
        json!([{"name": "id", "type": "long"}, {"name": "note", "type": "string", "default": "-"}]),
    );
    let first = registry.avro(&subject, &old, &json!({"id": 1}));
    let second = registry.avro(&subject, &new, &json!({"id": 2, "note": "a"}));
    let input = binary(b"", &first) + &binary(b"", &second);
    for (settings, expected) in [
        ("", r#"{"id":1}"#),
        ("schema_file = 'schemas/new'", r#"{"id":1,"note":"-"}"#),
    ] {
        let decode = registry.transform("decode", &format!("format = 'avro', {settings}"));
        let project = pipeline("t", &input, &decode);
        project.write("schemas/new", new.to_string());
        assert_eq!(
            column(&output(&project), "value"),
            [expected, r#"{"id":2,"note":"a"}"#]
        );
    }
}

#[test]
fn only_keys_that_are_framed_are_decoded() {
    let (registry, topic) = (Registry::shared(), unique("keys"));
    let value = registry.avro(
        &format!("{topic}-value"),
        &json!({"type": "int", "doc": topic}),
        &json!(9000),
    );
    let key = registry.avro(
        &format!("{topic}-key"),
        &json!({"type": "string", "doc": topic}),
        &json!("ab"),
    );
    // Each is as long as a number. The last could even be read by the value's schema.
    let plain = [
        b"customer",
        &7_i64.to_be_bytes(),
        &(1_i64 << 50).to_be_bytes(),
        &value[..],
    ];
    let input: String = plain
        .iter()
        .chain([&&key[..]])
        .map(|key| binary(key, &value))
        .collect();
    let decode = registry.transform("decode", "format = 'avro'");
    let keys = output(&pipeline(&topic, &input, &decode))
        .into_iter()
        .map(|it| bytes(&it, "key"));
    assert_eq!(Vec::from_iter(keys), [&plain[..], &[b"ab"]].concat());

    let elsewhere = pipeline("other", &binary(&key, &value), &decode);
    elsewhere
        .run("run p.toml")
        .exits(1)
        .says("set part = \"both\"");
}
