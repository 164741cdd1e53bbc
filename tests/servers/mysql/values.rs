//! What the records hold.

use super::*;

/// A column's type, a value in SQL, and that value in the record.
type Case = (&'static str, &'static str, &'static str);

/// Signs and character sets are logged in lists that skip some types, so the order here is a test.
#[rustfmt::skip]
const BOTH: &[Case] = &[
    ("YEAR", "2155", "2155"),
    ("TINYINT", "-128", "-128"),
    ("YEAR", "0", "0"),
    ("TINYINT UNSIGNED", "255", "255"),
    ("BIT(1)", "1", "1"),
    ("SMALLINT", "-32768", "-32768"),
    ("BIT(10)", "513", "513"),
    ("MEDIUMINT UNSIGNED", "16777215", "16777215"),
    ("MEDIUMINT", "-8388608", "-8388608"),
    ("BIT(64)", "0xfffffffffffffffe", "18446744073709551614"),
    ("INT UNSIGNED", "4294967295", "4294967295"),
    ("FLOAT", "0.1", "0.1"),
    ("BIGINT", "-9223372036854775808", "-9223372036854775808"),
    ("DOUBLE", "-1.7976931348623157e308", "-1.7976931348623157e+308"),
    ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
    ("DECIMAL(10,2)", "12.30", r#""12.30""#),
    ("DECIMAL(10,2)", "-0.05", r#""-0.05""#),
    ("DECIMAL(10,2)", "0", r#""0.00""#),
    ("DECIMAL(20,0)", "0", r#""0""#),
    ("DECIMAL(20,0)", "1000000000", r#""1000000000""#),
    ("DECIMAL(9,9)", "0.000000001", r#""0.000000001""#),
    ("DECIMAL(65,30)", "-10000000000000000000000000000000009.000000000100000000000000000010",
        r#""-10000000000000000000000000000000009.000000000100000000000000000010""#),
    ("INT", "NULL", "null"),
    ("INT(9) ZEROFILL", "40", "40"),
    ("DECIMAL(6,2) ZEROFILL", "0.5", r#""0.50""#),
    ("FLOAT", "16777216e0", "16777216.0"),
    ("FLOAT", "1.1754944e-38", "1.1754944e-38"),
    ("FLOAT(7,2)", "1.1", "1.1"),
    ("DOUBLE(20,3)", "1 / 3e0", "0.333"),
    ("DOUBLE", "0.1e0 + 0.2e0", "0.30000000000000004"),
    ("INT INVISIBLE DEFAULT 5", "6", "6"),
    ("INT AS (c1 + 1)", "DEFAULT", "-127"),
    ("ENUM('a') CHARSET binary", "'a'", r#""a""#),
    ("GEOMETRYCOLLECTION", "NULL", "null"),
    ("DATE", "'9999-12-31'", r#""9999-12-31""#),
    ("DATE", "'0000-00-00'", r#""0000-00-00""#),
    ("TIME", "'-838:59:59'", r#""-838:59:59""#),
    ("TIME(1)", "'-00:00:00.1'", r#""-00:00:00.100""#),
    ("TIME(2)", "'-01:02:03.99'", r#""-01:02:03.990""#),
    ("TIME(4)", "'-00:00:01.0001'", r#""-00:00:01.000100""#),
    ("TIME(6)", "'-100:00:00.000001'", r#""-100:00:00.000001""#),
    ("TIME(3)", "'23:59:07.12'", r#""23:59:07.120""#),
    ("DATETIME", "'0000-00-00 00:00:00'", r#""0000-00-00T00:00:00""#),
    ("DATETIME(2)", "'2024-00-00 23:59:07.99'", r#""2024-00-00T23:59:07.990""#),
    ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", r#""9999-12-31T23:59:59.999999""#),
    ("TIMESTAMP NULL", "'0000-00-00 00:00:00'", r#""0000-00-00T00:00:00""#),
    ("TIMESTAMP(3) NULL", "'2024-03-01 01:59:07.12'", r#""2024-02-29T23:59:07.120Z""#),
    ("TIMESTAMP(6) NULL", "'2038-01-19 05:14:07.999999'", r#""2038-01-19T03:14:07.999999Z""#),
    ("CHAR(255)", "'é😀 '", r#""é😀""#),
    ("POINT", "ST_GeomFromText('POINT(1 1)', 4326)", r#"{"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAPA/","srid":4326}"#),
    ("VARCHAR(9) CHARSET latin1", "'€é?'", r#""€é?""#),
    ("ENUM('a','é,ö') CHARSET latin1", "'é,ö'", r#""é,ö""#),
    ("BINARY(4)", "x'ff00'", r#""/wAAAA==""#),
    ("ENUM('a')", "'b'", r#""""#),
    ("VARCHAR(300)", r#"'"\n\0 '"#, r#""\"\n\u0000 ""#),
    ("SET('a','b','c','d','e','f','g','h','ï')", "'ï,a'", r#""a,ï""#),
    ("VARBINARY(9)", "''", r#""""#),
    ("SET('ж') CHARSET ucs2", "'ж'", r#""ж""#),
    ("TINYBLOB", "'a'", r#""YQ==""#),
    ("TEXT CHARSET koi8r", "'жук'", r#""жук""#),
    ("MEDIUMTEXT CHARSET cp850", "'é░'", r#""é░""#),
    ("LONGTEXT CHARSET utf16", "'a😀'", r#""a😀""#),
    ("CHAR(3) CHARSET utf32", "'😀'", r#""😀""#),
    ("CHAR(3) CHARSET utf16le", "'ж'", r#""ж""#),
    ("VARCHAR(9) CHARSET sjis", "'日本'", r#""日本""#),
    ("VARCHAR(9) CHARSET ujis", "'日本'", r#""日本""#),
    ("VARCHAR(9) CHARSET gbk", "'中文'", r#""中文""#),
    ("VARCHAR(9) CHARSET big5", "'中文'", r#""中文""#),
    ("VARCHAR(9) CHARSET sjis", "'ｱ1〜日−'", r#""ｱ1〜日−""#),
    ("VARCHAR(9) CHARSET cp932", "'1～2'", r#""1～2""#),
    ("VARCHAR(9) CHARSET ujis", "'丂ｱ〜£日'", r#""丂ｱ〜£日""#),
    ("VARCHAR(9) CHARSET eucjpms", "'￤～'", r#""￤～""#),
    ("VARCHAR(9) CHARSET gb2312", "'中・文'", r#""中・文""#),
    ("VARCHAR(9) CHARSET big5", "'中あ•'", r#""中あ•""#),
    ("VARCHAR(9) CHARSET euckr", "'한글'", r#""한글""#),
];

#[rustfmt::skip]
const MYSQL: &[Case] = &[
    ("JSON", r#"'{"b": [1, -70000, 2.5, null, true, {}], "é": 18446744073709551615}'"#,
        r#""{\"b\":[1,-70000,2.5,null,true,{}],\"é\":18446744073709551615}""#),
    ("JSON", "JSON_ARRAY(12345678901234567890.10, DATE'2024-02-29', x'ff')",
        r#""[12345678901234567890.10,\"2024-02-29\",\"base64:type15:/w==\"]""#),
    ("JSON", r#"JSON_ARRAY(1e20, 1e15, 1e-7, 3e0, -0e0, 0.00000010, 0.0000001, 'a\n\Z: "é"')"#,
        r#""[1e+20,1000000000000000.0,1e-7,3.0,-0.0,0.00000010,1e-7,\"a\\n\\u001a: \\\"é\\\"\"]""#),
    ("JSON", "JSON_ARRAY(TIME'-01:02:03', TIMESTAMP'2024-02-29 01:02:03.5', CAST(REPEAT('i', 60) AS BINARY))",
        r#""[\"-01:02:03.000000\",\"2024-02-29 01:02:03.500000\",\"base64:type15:aWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlpaWlp\\naWlp\"]""#),
    ("JSON", "'null'", r#""null""#),
    ("VECTOR(2)", "STRING_TO_VECTOR('[0.1, -2]')", "[0.1,-2.0]"),
    ("VARCHAR(9) CHARSET gb18030", "'中😀！'", r#""中😀！""#),
];

#[rustfmt::skip]
const MARIADB: &[Case] = &[
    ("JSON", r#"'{"a": 1.10}'"#, r#""{\"a\": 1.10}""#),
    ("UUID", "'123e4567-e89b-12d3-a456-426655440000'", r#""Ej5FZ+ibEtOkVkJmVUQAAA==""#),
    ("INET6", "'::1'", r#""AAAAAAAAAAAAAAAAAAAAAQ==""#),
    ("INET4", "'10.0.0.0'", r#""CgAAAA==""#),
    ("TEXT UNIQUE", "'hashed'", r#""hashed""#),
    ("VARCHAR(9) COMPRESSED CHARSET latin1", "'é'", r#""é""#),
    ("VARCHAR(255) COMPRESSED CHARSET latin1", "''", r#""""#),
    ("TEXT COMPRESSED", "REPEAT('a', 30)", r#""aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa""#),
    ("VARCHAR(9) COLLATE utf8mb4_uca1400_ai_ci", "'é'", r#""é""#),
];

pub fn every_type_is_exact(sql: &Sql) {
    let cases = [BOTH, sql.either(MYSQL, MARIADB)].concat();
    let list = |item: fn(usize, &Case) -> String| {
        let items = cases
            .iter()
            .enumerate()
            .map(|(index, case)| item(index, case));
        items.collect::<Vec<_>>().join(",")
    };
    let reader = Reader::open(&sql.spec(&["types"]));
    sql.run(format!(
        "SET sql_mode = '', time_zone = '+02:00' {};
         CREATE TABLE types ({}, {});
         INSERT INTO types ({}) VALUES ({})",
        sql.either("", ", column_compression_threshold = 10"),
        list(|index, case| format!("c{index} {}", case.0)),
        sql.either("INDEX ((c1 * 2))", "INDEX (c1)"),
        list(|index, _| format!("c{index}")),
        list(|_, case| case.1.into()),
    ));
    let mut items = Reader::open(&sql.copying_spec(&["types"])).expect(&["r"]);
    sql.run("DELETE FROM types");
    items.extend(reader.expect(&["c", "d"]));
    // Text is compared, since parsing could hide a rounded number.
    let row = list(|index, case| format!(r#""c{index}":{}"#, case.2));
    for (item, image) in items.iter().zip(["after", "after", "before"]) {
        let expected = format!(r#""{image}":{{{row}}}"#);
        assert!(
            item.text().contains(&expected),
            "{}\n{expected}",
            item.text()
        );
        assert_eq!(item.record.headers[2].0, "__schema");
        assert_eq!(item.record.headers, items[0].record.headers);
    }
}

pub fn columns_have_the_names_that_they_had_at_the_time(sql: &Sql) {
    let (file, position) = sql.end();
    let start = format!("{file}:{position}");
    sql.run(
        "CREATE TABLE shifting (a INT, b VARCHAR(9), c INT, PRIMARY KEY (c, b(2)));
         INSERT INTO shifting VALUES (1, 'two', 3);
         ALTER TABLE shifting CHANGE a c INT, CHANGE c a INT;
         UPDATE shifting SET c = 4;
         ALTER TABLE shifting DROP PRIMARY KEY, DROP b, ADD `ä \"` INT AS (a + 1) FIRST;
         DELETE FROM shifting;
         DROP TABLE shifting",
    );
    // The table is gone before reading begins.
    let reader = Reader::open(&sql.spec(&["shifting"]).set("start", start));
    let expected = [
        (
            Some(r#"{"c":3,"b":"two"}"#),
            json!(null),
            json!({"a": 1, "b": "two", "c": 3}),
        ),
        (
            Some(r#"{"a":3,"b":"two"}"#),
            json!({"c": 1, "b": "two", "a": 3}),
            json!({"c": 4, "b": "two", "a": 3}),
        ),
        (None, json!({"ä \"": 4, "c": 4, "a": 3}), json!(null)),
    ];
    for (key, before, after) in expected {
        // The swap of two names, and the generated column, change values.
        if !before.is_null() {
            reader.expect(&["unsupported"]);
        }
        let item = reader.next();
        let event = item.event();
        assert_eq!(item.record.key.as_deref(), key.map(str::as_bytes));
        assert_eq!((&event["before"], &event["after"]), (&before, &after));
        let source = &event["source"];
        let names = ["connector", "db", "table"].map(|name| &source[name]);
        assert_eq!(names, [sql.name(), "shop", "shifting"]);
        assert_eq!(source["ts_ms"].as_i64(), item.record.timestamp);
        // The server's own listing has a transaction there.
        let (file, position) = (source["file"].as_str().unwrap(), &source["pos"]);
        let listed = sql.run(format!(
            "SHOW BINLOG EVENTS IN '{file}' FROM {position} LIMIT 1"
        ));
        assert!(listed.contains("Gtid"), "{listed}");
        assert!(
            listed.contains(source["gtid"].as_str().unwrap()),
            "{listed} {source}"
        );
    }
}
