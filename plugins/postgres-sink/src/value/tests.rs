use serde_json::json;

use super::*;

const DATE: Type = Type::Single(Kind::Time(Clock::Date, 6));
const TIMESTAMP: Type = Type::Single(Kind::Time(Clock::Timestamp, 6));
const INSTANT: Type = Type::Single(Kind::Time(Clock::Instant, 6));
const INTEGER: Type = Type::Single(Kind::Integer);
const JSON: Type = Type::Single(Kind::Json);
const TEXT: Type = Type::Single(Kind::Text);

fn array(of: Type) -> Type {
    Type::Array(of.into(), ',')
}

/// The text for the server, or `!` and the reason for the rejection.
fn read(of: &Type, rules: &Rules, json: &str) -> String {
    match of.read(json, rules) {
        Ok(text) => text.unwrap_or("NULL".into()).into(),
        Err(flaw) => format!("!{}", flaw.why),
    }
}

/// Each case is a string, and its text or `!` and a part of the reason.
#[track_caller]
fn assert_reads(of: &Type, rules: &Rules, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let outcome = read(of, rules, &json!(text).to_string());
        match expected.strip_prefix('!') {
            Some(why) => assert!(
                outcome.starts_with('!') && outcome.contains(why),
                "{text}: {outcome}"
            ),
            None => assert_eq!(outcome, *expected, "{text}"),
        }
    }
}

fn rules(change: impl FnOnce(&mut Rules)) -> Rules {
    let mut rules = Rules::default();
    change(&mut rules);
    rules
}

#[test]
fn only_whole_numbers_are_rewritten_for_integers() {
    for (json, expected) in [
        ("3.0", "3"),
        ("-120.00", "-120"),
        ("1e3", "1000"),
        ("1.25E+2", "125"),
        ("1200e-2", "12"),
        ("0.05e2", "5"),
        ("-0.0", "0"),
        ("9007199254740993.0", "9007199254740993"),
        ("1.5", "1.5"),
        ("10e-2", "10e-2"),
        ("1e-9", "1e-9"),
        ("1e999999999", "1e999999999"),
        ("\"3.0\"", "3.0"),
    ] {
        assert_eq!(read(&INTEGER, &Rules::default(), json), expected);
    }
}

#[test]
fn money_and_coarse_intervals_drop_nothing() {
    let amounts = [
        ("1,500.25", "1,500.25"),
        ("1,50", "!comma"),
        ("1.500,25", "!comma"),
    ];
    assert_reads(&Type::Single(Kind::Money(2)), &Rules::default(), &amounts);
    let spans = [
        ("2 days", "2 days"),
        ("2 days 5 hours", "!round"),
        ("1.5 days", "!round"),
    ];
    assert_reads(
        &Type::Single(Kind::Coarse("day")),
        &Rules::default(),
        &spans,
    );
}

#[test]
fn an_empty_string_is_null_where_it_cannot_be_a_value() {
    assert_reads(&TEXT, &Rules::default(), &[("", "")]);
    for of in [INTEGER, DATE, array(TEXT), Type::Single(Kind::NeverEmpty)] {
        assert_reads(&of, &Rules::default(), &[("", "NULL")]);
    }
}

#[test]
fn arrays_become_literals() {
    let boxes = Type::Array(Type::Single(Kind::NeverEmpty).into(), ';');
    for (of, json, expected) in [
        (
            array(TEXT),
            r#"["NULL", null, "\"\\"]"#,
            r#"{"NULL",NULL,"\"\\"}"#,
        ),
        (array(INTEGER), "[[1], [2.0]]", r#"{{"1"},{"2"}}"#),
        (array(INTEGER), r#""[1, 2]""#, r#"{"1","2"}"#),
        (array(JSON), r#"[[1], "a"]"#, r#"{"[1]","\"a\""}"#),
        (array(JSON), r#""[\"1\"]""#, r#"{"\"1\""}"#),
        (boxes, r#"["a", "b"]"#, r#"{"a";"b"}"#),
        (array(TEXT), r#""{a, \"b\" }""#, r#"{a, "b" }"#),
    ] {
        assert_eq!(read(&of, &Rules::default(), json), expected);
    }
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert!(read(&array(INTEGER), &Rules::default(), &deep).starts_with("{{{{{{\"[["));
}

#[test]
fn a_date_is_read_only_if_it_has_one_meaning() {
    let day = "2024-03-25";
    let forms = "2024-03-25|2024/3/25|20240325|25.03.2024|3/25/2024|25-MAR-2024|March 25th, 2024|\
                 Mon, 25 Mar 2024|2024-03-25T00:00:00.000+09:00| 2024-03-25Z";
    let forms: Vec<_> = forms.split('|').map(|form| (form, day)).collect();
    assert_reads(&DATE, &Rules::default(), &forms);
    let cases = [
        ("03/03/2024", "2024-03-03"),
        ("0044-03-15 BC", "0044-03-15 BC"),
        ("+010000-01-01", "10000-01-01"),
        ("-infinity", "-infinity"),
        ("03/04/2024", "!date_order"),
        ("24-03-25", "!date_order"),
        ("25-MAR-24", "!date_order"),
        ("Mar 25, 24", "!two_digit_years_from"),
        ("19783", "!epoch_unit"),
        ("240325", "!epoch_unit"),
        ("2024-03-25 10:00", "!round"),
        ("2023-02-29", "!does not exist"),
        ("0000-00-00", "!does not exist"),
        ("-000001-12-31", "!ISO 8601"),
        ("today", "!ISO 8601"),
    ];
    assert_reads(&DATE, &Rules::default(), &cases);
    let day_first = rules(|rules| {
        (rules.date_order, rules.two_digit_years_from) = (Some(DateOrder::Dmy), Some(1930));
    });
    let cases = [
        ("03/04/2024", "2024-04-03"),
        ("2024-03-04", "2024-03-04"),
        ("1/2/30", "1930-02-01"),
        ("1-Feb-29", "2029-02-01"),
        ("03/25/2024", "!date_order"),
    ];
    assert_reads(&DATE, &day_first, &cases);
}

#[test]
fn an_offset_is_applied_and_never_dropped() {
    let forms = "2024-03-01T01:30:00+02:00|20240301T013000+0200|2024-02-29 11:30 PM|\
                 Thu Feb 29 18:30:00 -0500 2024|01/Mar/2024:05:00:00 +0530|20240229233000|\
                 Fri Mar 01 2024 00:30:00 GMT+0100 (Central European Time)|2024-03-01 01:30 UTC+2|\
                 2024-03-01T00:30+01:00[Europe/Rome]|2024-03-01 00:30:00 +0100 CET";
    let forms: Vec<_> = (forms.split('|').map(|form| (form, "2024-02-29 23:30:00"))).collect();
    assert_reads(&TIMESTAMP, &Rules::default(), &forms);
    let cases = [
        ("2024-03-01 12:05 AM", "2024-03-01 00:05:00"),
        ("2016-12-31 23:59:60", "2017-01-01 00:00:00"),
        ("2024-03-01 10:00:00,25", "2024-03-01 10:00:00.250000000"),
        ("2024-03-01 10:00:00.1234567", "!round"),
        ("2024-03-01 10:00 Europe/Rome", "!would drop"),
        ("10:00", "!ISO 8601"),
    ];
    assert_reads(&TIMESTAMP, &Rules::default(), &cases);
    let cases = [
        ("2024-03-01 10:00Z", "2024-03-01 10:00:00+00"),
        ("2024-03-01 10:00 EST", "2024-03-01 10:00:00 EST"),
        ("2024-03-01 10:00", "!time_zone"),
        ("2024-03-01 10:00 IST", "!time_zone"),
        ("2024-03-01 10:00 XYZ3", "!ISO 8601"),
    ];
    assert_reads(&INSTANT, &Rules::default(), &cases);
    let time = Type::Single(Kind::Time(Clock::Time, 0));
    let cases = [
        ("01:00+02", "23:00:00"),
        ("24:00", "24:00:00"),
        ("1:02:03.5", "!round"),
    ];
    assert_reads(&time, &Rules::default(), &cases);
}

#[test]
fn a_time_that_the_clocks_repeat_or_skip_needs_a_setting() {
    let (repeated, skipped) = ("2024-10-27 02:30", "2024-03-31 02:30");
    let rome = |choice| {
        rules(|rules| {
            (rules.time_zone, rules.ambiguous_time) = (Zone::parse("Europe/Rome"), choice)
        })
    };
    let cases = [
        (repeated, "!ambiguous_time"),
        (skipped, "!ambiguous_time"),
        ("2024-11-03 01:30 america/new_york", "!ambiguous_time"),
        ("2024-10-27 03:00", "2024-10-27 03:00:00 Europe/Rome"),
        ("2024-10-27 02:30 CET", "2024-10-27 02:30:00 CET"),
        ("2024-10-27 02:30+02", "2024-10-27 00:30:00+00"),
    ];
    assert_reads(&INSTANT, &rome(None), &cases);
    assert_reads(&TIMESTAMP, &rome(None), &[(skipped, "2024-03-31 02:30:00")]);
    let session = rules(|rules| rules.server_zone = Some(Zone::Session("CET".into())));
    assert_reads(&INSTANT, &session, &cases[..2]);
    for (choice, time) in [
        (AmbiguousTime::Earlier, "00:30:00+00"),
        (AmbiguousTime::Later, "01:30:00+00"),
    ] {
        let [autumn, spring] = ["2024-10-27", "2024-03-31"].map(|day| format!("{day} {time}"));
        assert_reads(
            &INSTANT,
            &rome(Some(choice)),
            &[(repeated, &autumn), (skipped, &spring)],
        );
    }
}

#[test]
fn an_epoch_takes_its_unit_from_the_settings() {
    let span = Type::Single(Kind::Time(Clock::Interval, 6));
    for (of, unit, json, expected) in [
        (
            &TIMESTAMP,
            EpochUnit::S,
            "1709280000",
            "2024-03-01 08:00:00",
        ),
        (
            &TIMESTAMP,
            EpochUnit::S,
            "-0.5",
            "1969-12-31 23:59:59.500000000",
        ),
        (
            &INSTANT,
            EpochUnit::Ms,
            "1.70928e12",
            "2024-03-01 08:00:00+00",
        ),
        (
            &INSTANT,
            EpochUnit::Ns,
            "1000",
            "1970-01-01 00:00:00.000001000+00",
        ),
        (&DATE, EpochUnit::Days, "19783", "2024-03-01"),
        (&span, EpochUnit::Ms, "-1500", "-1.500000000 seconds"),
    ] {
        assert_reads(of, &Rules::default(), &[(json, "!epoch_unit")]);
        let rules = rules(|rules| rules.epoch_unit = Some(unit));
        assert_eq!(read(of, &rules, json), expected);
    }
    let seconds = rules(|rules| rules.epoch_unit = Some(EpochUnit::S));
    let cases = [("1709280000000", "!epoch_unit"), ("1e999", "!epoch_unit")];
    assert_reads(&TIMESTAMP, &seconds, &cases);
}

#[test]
fn no_digit_is_lost_unless_rounding_is_allowed() {
    for (kind, exact, inexact) in [
        (Kind::Decimal(Some(2)), "1.50000|1e-2|NaN", "1.005|1e-3"),
        (Kind::Decimal(Some(-2)), "1200|0", "1250"),
        (Kind::Money(2), "$1,000.25", "$1.005"),
        (
            Kind::Real,
            "0.1|0.10000000149011612|16777216",
            "16777217|31.95376472",
        ),
        (
            Kind::Double,
            "0.30000000000000004|0.10000000000000001",
            "9007199254740993",
        ),
    ] {
        let of = Type::Single(kind);
        for text in exact.split('|') {
            assert_reads(&of, &Rules::default(), &[(text, text)]);
        }
        for text in inexact.split('|') {
            assert_reads(&of, &Rules::default(), &[(text, "!round")]);
            assert_reads(&of, &rules(|rules| rules.round = true), &[(text, text)]);
        }
    }
}

#[test]
fn bytes_and_documents_say_how_they_are_written() {
    let bytes = Type::Single(Kind::Bytes);
    assert_reads(
        &bytes,
        &Rules::default(),
        &[(r"\xff00", r"\xff00"), ("/wA=", "!binary")],
    );
    for (binary, text, expected) in [
        (Binary::Base64, "/wA=", r"\xff00"),
        (Binary::Base64, "_wA", r"\xff00"),
        (Binary::Base64, "no!", "!base64"),
        (Binary::Hex, "0xff00", r"\xff00"),
        (Binary::Text, r"\x", r"\x5c78"),
    ] {
        assert_reads(
            &bytes,
            &rules(|rules| rules.binary = Some(binary)),
            &[(text, expected)],
        );
    }
    let cases = [
        ("{}", "!json_strings"),
        ("7", "!json_strings"),
        ("", "!json_strings"),
        ("[a]", "\"[a]\""),
    ];
    assert_reads(&JSON, &Rules::default(), &cases);
    let parse = rules(|rules| rules.json_strings = Some(JsonStrings::Parse));
    assert_reads(&JSON, &parse, &[("{}", "{}"), ("", "NULL")]);
    let keep = rules(|rules| rules.json_strings = Some(JsonStrings::Keep));
    assert_reads(&JSON, &keep, &[("{}", "\"{}\"")]);
}

#[test]
fn the_parts_of_a_literal_follow_the_same_rules() {
    let day_first = rules(|rules| rules.date_order = Some(DateOrder::Dmy));
    let row = Type::Composite(vec![TEXT, INTEGER, array(DATE)]);
    for (of, text, expected) in [
        (
            array(DATE),
            "[0:1]={ 1/2/2024 ,null}",
            r#"[0:1]={"2024-02-01",null}"#,
        ),
        (
            Type::Range(DATE.into()),
            r#"["1/2/2024",)"#,
            r#"["2024-02-01",)"#,
        ),
        (
            Type::Range(DATE.into()),
            "{empty, (,1/2/2024]}",
            r#"{empty, (,"2024-02-01"]}"#,
        ),
        (
            row,
            r#"("a"",",,{1/2/2024})"#,
            r#"("a"",",,"{\"2024-02-01\"}")"#,
        ),
    ] {
        assert_reads(&of, &Rules::default(), &[(text, "!date_order")]);
        assert_reads(&of, &day_first, &[(text, expected)]);
    }
}

#[test]
fn no_text_makes_it_panic() {
    let pieces: Vec<_> = "2024|03|1|99999999999|-|+|/|:|.|,| |T|Z|pm|BC|Mar|e|é|\"|\\|{|}|(|)|["
        .split('|')
        .collect();
    let types = [
        INSTANT,
        DATE,
        array(TIMESTAMP),
        Type::Composite(vec![Type::Single(Kind::Real)]),
    ];
    let settled = rules(|rules| (rules.epoch_unit, rules.round) = (Some(EpochUnit::Days), true));
    let mut random = fastrand::Rng::with_seed(8);
    let mut taken = 0;
    for _ in 0..20_000 {
        let text: String = (0..random.usize(1..12))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        for (of, rules) in types
            .iter()
            .zip([&settled, &Rules::default()].into_iter().cycle())
        {
            taken += usize::from(of.read_text(text.as_str().into(), rules).is_ok());
        }
    }
    assert!((1..80_000).contains(&taken));
}

#[test]
fn equal_values_have_one_canonical_form() {
    let zone = rules(|rules| (rules.server_zone, rules.round) = (Some(Zone::Offset(0)), true));
    let uuid = r#""0a000000-0000-0000-0000-000000000000" "{0A000000000000000000000000000000}""#;
    for (kind, equal, other) in [
        (Kind::Integer, r#"1 "1" "+01" 1.0"#, "10"),
        (Kind::Decimal(Some(2)), r#"1.5 "1.50" 15e-1 1.495"#, "-1.5"),
        (Kind::Double, r#"0 "-0.0""#, "1"),
        (Kind::Text, r#"1 "1""#, r#""01""#),
        (Kind::Caseless, r#""Ab" "aB""#, r#""a""#),
        (Kind::Boolean, r#"true "t" "ON" 1"#, r#""off""#),
        (Kind::Json, r#"{"a":1,"b":2} {"b":2,"a":1}"#, "{}"),
        (Kind::Uuid, uuid, r#""0b000000000000000000000000000000""#),
        (
            Kind::Time(Clock::Instant, 6),
            r#""2024-03-01" "2024-03-01T02:00+02""#,
            r#""2024-03-02""#,
        ),
    ] {
        let of = Type::Single(kind);
        let canonical = |json| of.canonical(&read(&of, &zone, json)).unwrap();
        let mut forms: Vec<_> = equal.split(' ').map(canonical).collect();
        forms.dedup();
        assert!(
            forms.len() == 1 && forms[0] != canonical(other),
            "{forms:?}"
        );
    }
}

#[test]
fn a_plain_date_passes_only_if_there_is_such_a_day() {
    for (text, is_plain) in [
        ("2024-02-29", true),
        ("2023-02-29", false),
        ("2024-1a-01", false),
        ("0000-01-01", false),
    ] {
        let outcome = read(&DATE, &Rules::default(), &json!(text).to_string());
        assert_eq!(outcome == text, is_plain, "{text}: {outcome}");
    }
}
