//! How each type is written.

use super::*;

/// A type, a value of it in SQL, and its JSON.
const VALUES: &[(&str, &str, &str)] = &[
    ("bool", "true", "true"),
    ("int2", "-32768", "-32768"),
    ("int8", "9223372036854775807", "9223372036854775807"),
    ("oid", "4294967295", "4294967295"),
    ("float4", "0.1", "0.1"),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    (
        "float8[]",
        "'{1e20,-0,NaN,-Infinity}'",
        r#"[1e+20,-0,"NaN","-Infinity"]"#,
    ),
    ("numeric(12,2)", "12.3", r#""12.30""#),
    ("numeric", "'NaN'", r#""NaN""#),
    ("money", "-1234.5", r#""-1234.50""#),
    ("text", r#"E'é"\n\\'"#, r#""é\"\n\\""#),
    ("char(3)", "'a'", r#""a  ""#),
    ("bytea", r"'\xff00'", r#""/wA=""#),
    ("bytea[]", r"ARRAY['\xff00'::bytea, '']", r#"["/wA=",""]"#),
    ("date", "'2024-02-29'", r#""2024-02-29""#),
    (
        "date[]",
        "'{0044-03-15 BC,0001-01-01 BC,10000-01-01,infinity,-infinity}'",
        r#"["-000043-03-15","0000-01-01","+010000-01-01","infinity","-infinity"]"#,
    ),
    (
        "timestamp",
        "'2024-02-29 23:59:07.12'",
        r#""2024-02-29T23:59:07.120""#,
    ),
    (
        "timestamptz",
        "'2024-03-01 01:59:07.0001+02'",
        r#""2024-02-29T23:59:07.000100Z""#,
    ),
    (
        "timestamptz",
        "'0044-03-15 12:00+00 BC'",
        r#""-000043-03-15T12:00:00Z""#,
    ),
    ("time", "'24:00'", r#""24:00:00""#),
    ("timetz", "'12:00+05:30'", r#""12:00:00+05:30""#),
    ("interval", "'1 year -3 days 6.5 s'", r#""P1Y-3DT6.5S""#),
    ("jsonb", r#"'{"a":[1.10,null]}'"#, r#"{"a": [1.10, null]}"#),
    ("json", r#"E' {"a":\n1}'"#, r#"" {\"a\":\n1}""#),
    (
        "jsonb[]",
        "ARRAY['[1]'::jsonb, 'null', NULL]",
        r#"["[1]","null",null]"#,
    ),
    (
        "text[]",
        r#"'{{"a,b",NULL},{"NULL","\"{"}}'"#,
        r#"[["a,b",null],["NULL","\"{"]]"#,
    ),
    ("int[]", "'{}'", "[]"),
    ("int[]", "'[0:1]={7,8}'", r#""[0:1]={7,8}""#),
    (
        "box[]",
        "'{(1,1),(0,0);(2,2),(1,1)}'",
        r#"["(1,1),(0,0)","(2,2),(1,1)"]"#,
    ),
    ("int2vector", "'1 2'", r#""1 2""#),
    (
        "tstzrange",
        "'[2024-01-01 02:00+02,)'",
        r#""[\"2024-01-01 00:00:00+00\",)""#,
    ),
    ("bit(3)", "'101'", r#""101""#),
    ("regclass", "'t'", r#""public.t""#),
    ("mood", "'calm'", r#""calm""#),
    ("pair", "(1, 'a b')", r#""(1,\"a b\")""#),
    ("positive[]", "'{1}'", "[1]"),
    ("int", "NULL", "null"),
];

pub fn every_type(database: &Database) {
    let each = |write: fn(usize, &(&str, &str, &str)) -> String| {
        Vec::from_iter(VALUES.iter().enumerate().map(|(at, it)| write(at, it))).join(",")
    };
    let (columns, values) = (
        each(|at, it| format!("c{at} {}", it.0)),
        each(|_, it| it.1.into()),
    );
    let row = each(|at, it| format!(r#""c{at}":{}"#, it.2));
    database.sql(&format!(
        "CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b text);
         CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TABLE t (id int PRIMARY KEY, {columns})"
    ));
    database.sql(&format!("INSERT INTO t VALUES (1, {values})"));
    for setting in [
        "DateStyle = 'German'",
        "TimeZone = 'Asia/Kolkata'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -3",
        "bytea_output = escape",
    ] {
        database.sql(&format!("ALTER ROLE CURRENT_USER SET {setting}"));
    }
    let capture = Capture::of(database, "");
    let running = capture.start();
    database.admin(&format!("INSERT INTO t VALUES (2, {values})"));
    capture.expect(&[
        &format!(r#"r t {{"id":1,{row}}}"#),
        &format!(r#"c t {{"id":2,{row}}}"#),
    ]);
    database.sql("UPDATE t SET c22 = 'null' WHERE id = 1");
    assert!(capture.take(1)[0].ends_with(r#""json_nulls":{"before":[],"after":["c22"]}}"#));
    capture.finish(running);
}

#[test]
fn each_type_is_written_as_documented_whatever_the_servers_styles() {
    every_type(&Database::for_cdc(""));
}
