use super::*;
use crate::Cause;

fn render(template: &str, escape: escape::Escape, value: &str) -> Result<String, Error> {
    let headers = [("a.b", Some(&b"first"[..])), ("a.b", Some(b"last"))];
    let record = Record::new("orders", b"1", value.as_bytes()).with_key(Some(b"k"));
    let record = record.with_headers(&headers).with_timestamp(Some(5));
    let mut out = String::new();
    Template::parse("path", template)?.render(&record, escape, &mut out)?;
    Ok(out)
}

#[test]
fn each_part_of_a_record_can_be_named() {
    let value = r#"{"a":{"b c":[true,1.50]},"s":"old","\u0073":"\u00e9","at":"2024-07-01T00:30:00+02:00","day":"2024-07-01","ms":1719792000000,"sec":1719792000}"#;
    for (template, expected) in [
        ("plain}}", "plain}}"),
        (
            "{{$topic}}-{{ $key }}-{{ $headers.a.b }}-{{ $headers[\"a.b\"] }}",
            "orders-k-last-last",
        ),
        (
            "{{ .s }}/{{ .a.\"b c\"[0] }}/{{ .a[\"b c\"].[1] }}",
            "é/true/1.50",
        ),
        ("{{ .at:%Y/%m/%d %H:%M }}.x", "2024/06/30 22:30.x"),
        (
            "{{ .day:%F }} {{ .ms:%F }} {{ .sec : %F }}",
            "2024-07-01 2024-07-01 2024-07-01",
        ),
        ("{{ $timestamp }} {{ $timestamp:%Y }}", "5 1970"),
        ("{{ \"{\" }}date}/{{ $key }}{{ \"{{\" }}", "{date}/k{{"),
    ] {
        assert_eq!(
            render(template, escape::file_name, value).unwrap(),
            expected
        );
    }
    let template = Template::parse("path", "out/{{ .a }}/{{ .t:%Y/%m }}.x").unwrap();
    assert_eq!(
        (template.prefix(), &*template.example("x")),
        ("out/", "out/x/2000/01.x")
    );
}

#[test]
fn a_value_stays_one_name() {
    for (value, file, url, topic) in [
        ("a-b_c.d", Some("a-b_c.d"), Some("a-b_c.d"), true),
        ("../x", Some("%2E.%2Fx"), Some("..%2Fx"), false),
        ("..", Some("%2E."), None, false),
        ("%2F", Some("%252F"), Some("%252F"), false),
        (
            "é '\"\0?#@",
            Some("é %27%22%00%3F#@"),
            Some("%C3%A9%20%27%22%00%3F%23%40"),
            false,
        ),
        ("", None, None, false),
    ] {
        let json = serde_json::json!({ "v": value }).to_string();
        let rendered = |escape| render("{{ .v }}", escape, &json).ok();
        assert_eq!(rendered(escape::file_name).as_deref(), file);
        assert_eq!(rendered(escape::url).as_deref(), url);
        assert_eq!(rendered(escape::topic).is_some(), topic, "{value}");
    }
    assert!(render("{{ .v }}", escape::line, r#"{"v":"a\r\nHost: b"}"#).is_err());
}

#[test]
fn a_record_without_a_usable_field_is_rejected() {
    let long = format!(r#"{{"v":"{}"}}"#, "a".repeat(2000));
    for (template, value, why) in [
        ("{{ .v }}", "{}", "is missing"),
        ("{{ .v.w }}", r#"{"v":1}"#, "is missing"),
        ("{{ .v }}", r#"{"v":null}"#, "is null"),
        ("{{ .v }}", r#"{"v":[]}"#, "an array"),
        ("{{ .v }}", r#"{"v":"a""#, "not JSON"),
        ("{{ .v }}", "text", "not JSON"),
        ("{{ .v }}", &long, "too long"),
        ("{{ .v:%Y }}", r#"{"v":"01/02/2024"}"#, "no time"),
        ("{{ .v:%Y }}", r#"{"v":20240701}"#, "too small"),
        ("{{ .v:%Y }}", r#"{"v":1719792000000000}"#, "no time"),
        ("{{ $headers.v }}", "{}", "is missing"),
    ] {
        let error = render(template, escape::file_name, value).unwrap_err();
        assert_eq!(error.cause, Cause::BadRecord);
        assert!(error.message.contains(why), "{value}: {error}");
        assert!(error.detail("field").unwrap().contains(".v"));
    }
}

#[test]
fn a_wrong_template_says_what_to_write() {
    for (template, hint) in [
        ("out/{date}/a", "two braces"),
        ("{{ .a }}/{.b}", "two braces"),
        ("{{ date }}", "`{{ .field.sub }}`"),
        ("{{ .a | ascii_downcase }}", "with `jq`"),
        ("{{ .a", "no `}}`"),
        ("{{ . }}", "`{{ .field.sub }}`"),
        ("{{ .a:YYYY }}", "`%Y-%m-%d`"),
        ("{{ .a:%! }}", "`path` has"),
    ] {
        let error = Error::from(Template::parse("path", template).unwrap_err());
        assert_eq!(error.code, code::INVALID_CONFIG);
        assert!(error.message.contains(hint), "{error}");
    }
    assert!(Template::parse_text("headers", "{id}").is_ok());
}

#[test]
fn the_number_of_destinations_is_bounded() {
    let mut router = Router::new(
        Template::parse("topic", "{{ $key }}").unwrap(),
        escape::topic,
        2,
    );
    let mut route = |key: &[u8]| {
        router
            .route(&Record::new("t", b"1", b"").with_key(Some(key)))
            .map(str::to_owned)
    };
    for key in ["a", "b", "a"] {
        assert_eq!(route(key.as_bytes()).unwrap(), key);
    }
    assert!(matches!(route(b"c"), Err(Refusal::Setting(why)) if why.contains("max_destinations")));
    assert!(route(b"b").is_ok());
}
