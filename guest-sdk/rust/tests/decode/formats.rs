//! Lines and CSV as people save them.

use super::*;

const CLEAN: &str = "id,name,city\n007,Zoë,\"Köln, Süd\"\n8,\"5\"\" disk\",\n";
const OBJECTS: [&str; 2] = [
    r#"{"id":"007","name":"Zoë","city":"Köln, Süd"}"#,
    r#"{"id":"8","name":"5\" disk","city":""}"#,
];

#[test]
fn csv_variants_give_the_same_records() {
    let separated = |by: &str| {
        CLEAN
            .replace(", ", "\0")
            .replace(',', by)
            .replace('\0', ", ")
    };
    let marked = format!("\u{feff}{CLEAN}");
    let variants: Vec<(&str, Vec<u8>)> = vec![
        ("clean", CLEAN.into()),
        ("UTF-8 mark", marked.clone().into()),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        (
            "UTF-16BE",
            utf16(&marked.replace('\n', "\r\n"), u16::to_be_bytes),
        ),
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("CR", CLEAN.replace('\n', "\r").into()),
        ("CR CR LF", CLEAN.replace('\n', "\r\r\n").into()),
        ("mixed", CLEAN.replacen('\n', "\r", 1).into()),
        ("no final newline", CLEAN.trim_end().into()),
        ("semicolons", separated(";").into()),
        ("tabs", separated("\t").into()),
        ("bars", separated("|").into()),
        ("padded", separated(", ").into()),
        ("sep line", format!("sep=;\n{}", separated(";")).into()),
        (
            "quoted sep line",
            format!("\u{feff}\"sep=^\"\r\n{}", separated("^")).into(),
        ),
        (
            "blank rows",
            format!("\n{}", CLEAN.replace('\n', "\n\n  \n,,\n")).into(),
        ),
        ("title", format!("Orders\n{CLEAN}").into()),
        (
            "title with a quote",
            format!("Orders of 5\" disks\n\n{CLEAN}").into(),
        ),
        (
            "title with a comma",
            format!("Orders, March\n\n{CLEAN}").into(),
        ),
        (
            "comma title over semicolons",
            format!("Orders, March\n{}", separated(";")).into(),
        ),
        ("padded title", format!("Orders,,\n,,\n{CLEAN}").into()),
        (
            "comments",
            format!("# Exported: today\n# By: me, myself\n{CLEAN}").into(),
        ),
        ("trailing separators", CLEAN.replace('\n', ",,\n").into()),
        (
            "trailing separator in the header",
            CLEAN.replacen('\n', ",\n", 1).into(),
        ),
        (
            "trailing separator in rows",
            CLEAN.replace('\n', ",\n").replacen(",\n", "\n", 1).into(),
        ),
        (
            "spaces after names",
            CLEAN.replace("id,name,city", "id ,name ,city ").into(),
        ),
        (
            "quoted header",
            CLEAN
                .replace("id,name,city", r#""id","name","city""#)
                .into(),
        ),
    ];
    for (variant, bytes) in variants {
        assert_eq!(
            texts(&read("données.CSV", json!({}), bytes)),
            OBJECTS,
            "{variant}"
        );
    }
}

#[test]
fn csv_rows() {
    let cases: &[(&str, Value, &[&str])] = &[
        (
            "a,b\n\"x\r\ny\",\\\t\u{1}\n",
            json!({}),
            &[r#"{"a":"x\r\ny","b":"\\\t\u0001"}"#],
        ),
        (
            "\"a\nb\",c\n1, 2 \n",
            json!({}),
            &[r#"{"a\nb":"1","c":" 2 "}"#],
        ),
        (
            "a,b\n5\" disk,x\"\n",
            json!({}),
            &[r#"{"a":"5\" disk","b":"x\""}"#],
        ),
        (",a\n0,1\n", json!({}), &[r#"{"":"0","a":"1"}"#]),
        (
            "#,a\n#1,x\n#2,y\n",
            json!({}),
            &[r##"{"#":"#1","a":"x"}"##, r##"{"#":"#2","a":"y"}"##],
        ),
        (
            "a\nx;y\n\"\"\nz\n",
            json!({}),
            &[r#"{"a":"x;y"}"#, r#"{"a":""}"#, r#"{"a":"z"}"#],
        ),
        (
            "a;b, c\n1,5;2,5\n3;4\n",
            json!({}),
            &[r#"{"a":"1,5","b, c":"2,5"}"#, r#"{"a":"3","b, c":"4"}"#],
        ),
        ("a,b\n", json!({}), &[]),
        ("", json!({}), &[]),
        ("\u{feff}", json!({}), &[]),
        (
            "a, b\n1, 2\n",
            json!({"trim": false}),
            &[r#"{"a":"1"," b":" 2"}"#],
        ),
        (
            "a,b\n 1 , \"2,\" \n",
            json!({"trim": true}),
            &[r#"{"a":"1","b":"2,"}"#],
        ),
        (
            "a,a\n1,2\n",
            json!({"columns": ["x", "y"]}),
            &[r#"{"x":"1","y":"2"}"#],
        ),
        (
            "1;2\n",
            json!({"columns": ["x", "y"], "header_line": 0}),
            &[r#"{"x":"1","y":"2"}"#],
        ),
        (
            "x,\"y\nv,w\na,b\n1,2\n",
            json!({"header_line": 3}),
            &[r#"{"a":"1","b":"2"}"#],
        ),
        (
            "a,b;c\n1,2;3\n",
            json!({"separator": ";"}),
            &[r#"{"a,b":"1,2","c":"3"}"#],
        ),
    ];
    for (text, config, expected) in cases {
        assert_eq!(
            texts(&read("a.csv", config.clone(), text)),
            *expected,
            "{text:?}"
        );
    }
}

#[test]
fn a_broken_row_is_one_failure() {
    for broken in [
        "x",
        "x,y,z",
        "x,y,,z",
        "x,\"y",
        "\"x,y",
        "\"x\"y,z",
        "x,\"y\"\"",
        "\"x\ny\",z,z",
    ] {
        for (next, value) in [
            ("3,4", "4"),
            ("3,\"4,5\"", "4,5"),
            ("3,4\"", "4\\\""),
            ("3,\"\"", ""),
        ] {
            // Here the later quote makes one good row of the two, as it does for any CSV reader.
            if broken.starts_with("x,\"") && next == "3,4\"" {
                continue;
            }
            let text = format!("a,b\n1,2\n{broken}\n{next}\n5,6\n");
            let expected = [
                r#"{"a":"1","b":"2"}"#.to_owned(),
                format!("malformed-record at line 3: {broken}"),
                format!(r#"{{"a":"3","b":"{value}"}}"#),
                r#"{"a":"5","b":"6"}"#.to_owned(),
            ];
            let items = read("a.csv", json!({}), &text);
            assert_eq!(texts(&items), expected, "{text:?}");
            assert_eq!(items[3].line(), format!("line {}", text.lines().count()));
        }
    }
}

#[test]
fn a_first_row_is_never_taken_for_the_header_of_broken_rows() {
    let cases: [(&str, &[&str]); 3] = [
        (
            "a,b\nx,y,z\nu,v,w\n",
            &[
                "malformed-record at line 2: x,y,z",
                "malformed-record at line 3: u,v,w",
            ],
        ),
        (
            "sum\n1,5\n2,5\n",
            &[
                "malformed-record at line 2: 1,5",
                "malformed-record at line 3: 2,5",
            ],
        ),
        ("name\nDoe, Jo\n", &["malformed-record at line 2: Doe, Jo"]),
    ];
    for (text, expected) in cases {
        assert_eq!(texts(&read("a.csv", json!({}), text)), expected);
    }
}

#[test]
fn an_unclosed_quote_far_from_the_end_costs_one_row() {
    let text = format!("a,b\n1,\"2\n{}", "3,4\n".repeat(5000));
    let items = read("a.csv", json!({"max_record_bytes": 100}), text);
    assert_eq!(items[0].text(), "malformed-record at line 2: 1,\"2");
    assert_eq!(texts(&items[1..]), vec![r#"{"a":"3","b":"4"}"#; 5000]);
}

#[test]
fn line_variants_give_the_same_records() {
    let clean = "é\n\n 上\u{a0d}\t\n";
    let marked = format!("\u{feff}{clean}");
    for bytes in [
        clean.into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replacen('\n', "\r\n", 1).into(),
        clean.trim_end_matches('\n').into(),
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked.replace('\n', "\r\n"), u16::to_be_bytes),
    ] {
        let items = read("a.log", json!({}), &bytes);
        assert_eq!(texts(&items), ["é", "", " 上\u{a0d}\t"], "{bytes:?}");
        assert_eq!(items[2].line(), "line 3");
    }
    assert_eq!(
        texts(&read("a.log", json!({}), "a\n1%\r2%\n")),
        ["a", "1%\r2%"]
    );
}

#[test]
fn encodings_can_be_named() {
    let cases: [(&str, &str, &[u8], &[u8]); 4] = [
        ("a.log", "latin-1", b"caf\xe9\n", "café".as_bytes()),
        ("a.log", "utf-16le", b"a\0b\0\n\0", b"ab"),
        (
            "a.log",
            "binary",
            b"\xef\xbb\xbf\xff\r\n",
            b"\xef\xbb\xbf\xff\r",
        ),
        (
            "a.psv",
            "shift_jis",
            b"a|b\n\x83\x7c|\x95\x5c\n",
            r#"{"a":"ポ","b":"表"}"#.as_bytes(),
        ),
    ];
    for (name, encoding, bytes, expected) in cases {
        let items = read(name, json!({"encoding": encoding}), bytes);
        assert_eq!(
            items
                .iter()
                .map(|item| (&item.value[..], &item.error))
                .collect::<Vec<_>>(),
            [(expected, &None)]
        );
    }
}

#[test]
fn what_is_ambiguous_names_its_setting() {
    let cases: [(&str, &[u8], &str, &str); 11] = [
        (
            "a.log",
            b"caf\xe9\n",
            "malformed-record",
            "encoding = \"windows-1252\"",
        ),
        (
            "a.csv",
            b"a,b\n1,caf\xe9\n",
            "malformed-record",
            "encoding = \"windows-1252\"",
        ),
        (
            "a.csv",
            b"a,caf\xe9\n1,2\n",
            "invalid-config",
            "encoding = \"windows-1252\"",
        ),
        (
            "a.log",
            b"a\0b\0\n\0",
            "unsupported",
            "encoding = \"utf-16le\"",
        ),
        (
            "a.log",
            b"\xff\xfea\0b",
            "malformed-record",
            "not valid UTF-16LE",
        ),
        ("a.csv", b"a,b,a\n1,2,3\n", "invalid-config", "`columns`"),
        (
            "a.csv",
            b"x,,,y\na,b,c,d\n1,2,3,4\n",
            "invalid-config",
            "`header_line`",
        ),
        ("a.csv", b"a,\"b\n1,2\n", "invalid-config", "unclosed quote"),
        (
            "a.csv",
            b"a,b;c\n1,2;3\n",
            "invalid-config",
            "separator = \";\"",
        ),
        ("a.log", b"\xfd7zXZ\0", "unsupported", "compressed"),
        ("a.csv", b"PK\x03\x04", "unsupported", "a workbook"),
    ];
    for (name, bytes, code, advice) in cases {
        let items = read(name, json!({}), bytes);
        let [
            Item {
                error: Some(error), ..
            },
        ] = &items[..]
        else {
            panic!("{bytes:?} gave {:?}", texts(&items));
        };
        assert!(
            error.code == code && error.message.contains(advice),
            "{error}"
        );
    }
    assert_eq!(read("a.log", json!({}), b"caf\xe9\n")[0].value, b"caf\xe9");
    let beyond = read("a.csv", json!({"header_line": 9}), "a,b\n1,2\n");
    assert!(beyond[0].text().contains("header_line = 9"));
}

#[test]
fn a_record_over_the_limit_is_one_failure_and_is_cut_short() {
    let long = "é".repeat(100_000);
    let limit = json!({"max_record_bytes": 21});
    let text = format!("{}\n{}\n{long}\nz", "a".repeat(21), "b".repeat(22));
    for bytes in [
        text.clone().into(),
        utf16(&format!("\u{feff}{text}"), u16::to_le_bytes),
    ] {
        let items = read("a.log", limit.clone(), bytes);
        let cut = |line, value: String| format!("record-too-large at line {line}: {value}");
        assert_eq!(
            texts(&items),
            [
                "a".repeat(21),
                cut(2, "b".repeat(21)),
                cut(3, "é".repeat(10)),
                "z".into()
            ]
        );
        assert_eq!(
            items[2].error.as_ref().unwrap().detail("truncated"),
            Some("true")
        );
    }

    let items = read(
        "a.csv",
        limit,
        format!("a,b\n1,\"{long}\n3,4\n\"\n123456789,0\n5,6\n"),
    );
    assert_eq!(
        items[0].text(),
        format!("record-too-large at line 2: 1,\"{}", "é".repeat(9))
    );
    // The row itself is within the limit, so it is kept whole.
    assert_eq!(items[1].text(), "record-too-large at line 5: 123456789,0");
    assert_eq!(items[1].error.as_ref().unwrap().detail("truncated"), None);
    assert_eq!(texts(&items[2..]), [r#"{"a":"5","b":"6"}"#]);
}

#[test]
fn bad_settings_are_refused() {
    for (config, word) in [
        (json!({"encoding": "klingon"}), "`encoding`"),
        (json!({"separator": ";;"}), "`separator`"),
        (json!({"separator": ";", "format": "lines"}), "for CSV"),
        (json!({"header_line": 0}), "columns = "),
        (json!({"columns": ["a", "a"]}), "`columns`"),
        (json!({"escape": "^"}), "`escape`"),
        (json!({"escape": "\\", "encoding": "shift_jis"}), "UTF-8"),
        (json!({"nulls": ["NA"], "format": "lines"}), "for CSV"),
        (json!({"max_record_bytes": 0}), "`max_record_bytes`"),
        (json!({"seperator": ";"}), "unknown setting `seperator`"),
        (json!({"trim": "yes"}), "setting `trim`"),
        (json!({"encoding": "binary"}), "format = \"lines\""),
    ] {
        let error = open("a.csv", config, b"", None).err().unwrap();
        assert!(
            error.code == "invalid-config" && error.message.contains(word),
            "{error}"
        );
    }
}

#[test]
fn nuls_that_were_written_stay() {
    let framed = ["\0\0\0\0\x05{\"a\":1}", "\0\0\0\0A{}", "\0\0\0\x01\x2c[]"];
    let text = framed.join("\n") + "\n";
    gives("a.bin", json!({}), &text, &framed);
    assert_eq!(texts(&trickle("a.bin", json!({}), &text)), framed);
    let binary = json!({"encoding": "binary"});
    gives("a.log", binary, "\0\0\0\0\0\0a\n", &["\0\0\0\0\0\0a"]);
}
