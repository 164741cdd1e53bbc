//! What is a record's fault, and what is not.

use super::*;

fn skipping(decode: String) -> String {
    decode + &handler("skip", "")
}

#[test]
fn a_registry_that_is_down_is_waited_for_and_an_unknown_id_is_a_bad_record() {
    let server = OwnServer::start("registry", "down");
    let registry = Registry::at(&server.folder);
    let good = registry.avro("a-value", &json!("string"), &json!("a"));
    let values = [
        &b"\0\0\0\0\x63\x02a"[..],
        &good,
        &good[..6],
        b"{}",
        b"\0\xff\xff\xff\xff\0",
    ];
    let input: String = values.iter().map(|value| binary(b"k", value)).collect();
    let project = pipeline(
        "t",
        &input,
        &skipping(registry.transform("decode", "format = 'avro'")),
    );

    server.stop();
    let running = project.start("run p.toml");
    running.wait_for_log("the schema registry");
    server.restart();
    running.finish().exits(0);

    assert_eq!(column(&written(&project), "value"), [r#""a""#]);
    let codes = column(&project.dead_letters("p.toml"), "code");
    assert_eq!(
        codes,
        [
            "unknown-schema",
            "malformed-record",
            "malformed-record",
            "unknown-schema"
        ]
    );
}

#[test]
fn a_wrong_address_or_login_stops_and_skips_nothing() {
    let registry = Registry::shared();
    let input = binary(
        b"k",
        &registry.avro(&unique("login"), &json!("string"), &json!("a")),
    );
    let with = |path, password| {
        let settings = format!("format = 'avro', user = 'reader', password = '{password}'");
        pipeline(
            "t",
            &input,
            &skipping(registry.transform_at(path, "decode", &settings)),
        )
    };
    assert_eq!(output(&with("/private/", "se/cr+et")).len(), 1);
    for (path, status, why) in [
        ("/private", 1, "`user` and `password`"),
        ("/other", 2, "the path in `registry`"),
    ] {
        let project = with(path, "not-the-password");
        let run = project.run("run p.toml").exits(status).says(why);
        assert!(!run.stderr.contains("not-the-password"));
        assert!(project.dead_letters("p.toml").is_empty());
    }
}

#[test]
fn a_schema_that_cannot_be_had_stops_and_a_value_that_does_not_fit_is_a_bad_record() {
    let (registry, topic) = (Registry::shared(), unique("refusals"));
    let schema = |kind| record(json!([{"name": "id", "type": kind}]));
    registry.avro(&format!("{topic}-value"), &schema("int"), &json!({"id": 1}));
    let with = |settings: &str| {
        let encode = registry.transform("encode", &format!("format = 'avro', {settings}"));
        let input = envelopes(&[json!({"id": "a"}), json!({"id": 1})]);
        // As a record from Kafka has it, with its partition.
        let project = pipeline(&format!("{topic}-3"), &input, &skipping(encode));
        project.write("schemas/text", schema("string").to_string());
        project
    };
    for (settings, why) in [
        ("schema_file = 'schemas/text'", "compatibility level"),
        (
            "schema_file = 'schemas/text', register = false",
            "register it there",
        ),
        ("subject = 'missing'", "has no subject \"missing\""),
    ] {
        let project = with(settings);
        project.run("run p.toml").exits(2).says(why);
        assert!(project.dead_letters("p.toml").is_empty());
    }
    let project = with("");
    assert_eq!(output(&project).len(), 1);
    assert_eq!(
        column(&project.dead_letters("p.toml"), "code"),
        ["invalid-record"]
    );
}
