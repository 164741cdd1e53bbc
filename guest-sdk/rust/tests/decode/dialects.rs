//! Quotes, escapes and null markers.

use super::*;

#[test]
fn quotes_that_may_be_text_never_join_rows() {
    let expected = [
        r#"{"a":"1","b":"\"Open","c":"x"}"#,
        r#"{"a":"2","b":"Disk 5\"","c":"y"}"#,
    ];
    for (name, separator) in [("a.tsv", "\t"), ("a.psv", "|"), ("a.csv", "\t")] {
        let rows = "1,\"Open,x\n2,Disk 5\",y\n".replace(',', separator);
        let [header, plain] = ["a,b,c\n", "0,z,z\n"].map(|row| row.replace(',', separator));
        for before in [0, 20_000] {
            let text = format!("{header}{}{rows}", plain.repeat(before));
            fails(name, text, before, "malformed-record", "quoting = false");
        }
        let text = header + &rows;
        gives(name, json!({"quoting": false}), &text, &expected);
        assert_eq!(read(name, json!({"quoting": true}), &text).len(), 1);
    }
    let text = "a\tb\n1\t\"Heroes\"\n2\t\"Low\" again\n";
    fails("a.tsv", text, 0, "invalid-config", "quoting = false");
    let items = read("a.tsv", json!({"quoting": false}), text);
    assert_eq!(items[0].text(), r#"{"a":"1","b":"\"Heroes\""}"#);
}

#[test]
fn a_spreadsheet_s_tsv_keeps_its_quoting() {
    let text = "a\tb\n1\t\"x\ny\"\n\"p\tq\"\t\"5\"\" disk\"\n\"u\nv\"\t\"w\"\n";
    let expected = [
        r#"{"a":"1","b":"x\ny"}"#,
        r#"{"a":"p\tq","b":"5\" disk"}"#,
        r#"{"a":"u\nv","b":"w"}"#,
    ];
    gives("a.tsv", json!({}), text, &expected);
}

#[test]
fn a_space_before_a_quote_is_padding() {
    let text = "a,b\n \"1\",  \"x, \ny\"\n2, \"Low\" again\n3, z\n";
    let expected = [
        r#"{"a":"1","b":"x, \ny"}"#,
        r#"{"a":"2","b":" \"Low\" again"}"#,
        r#"{"a":"3","b":" z"}"#,
    ];
    gives("a.csv", json!({}), text, &expected);
    let kept = r#"{"a":"1","b":" \"x\""}"#;
    gives("a.csv", json!({"trim": false}), "a,b\n1, \"x\"\n", &[kept]);
    fails("a.csv", "a,b\n1, \"x\n2,y\n", 0, "malformed-record", "trim");
}

#[test]
fn null_markers_match_a_field_as_it_is_written() {
    let text = "a,b,c\n\\N,NULL,\n\"NULL\",null,\\N\n\"-\",\"\",NULLS\n";
    let expected = [
        r#"{"a":null,"b":null,"c":null}"#,
        r#"{"a":"NULL","b":"null","c":null}"#,
        r#"{"a":null,"b":"","c":"NULLS"}"#,
    ];
    let config = json!({"nulls": ["\\N", "NULL", "", "\"-\""]});
    gives("a.csv", config, text, &expected);
}

#[test]
fn backslash_escapes_are_named_and_then_read() {
    let text = concat!(
        "a,b\n",
        "1,\"x \\\"y\\\", z\"\n",
        "2,\"c:\\\\\"\n",
        "3,p\\,\"q\\\nr\\ts\n",
        "4,\"u\\\"\nv\"\n",
        "\\\\N,\\N\n",
    );
    fails("a.csv", text, 0, "malformed-record", r"escape = '\'");
    let expected = [
        r#"{"a":"1","b":"x \"y\", z"}"#,
        r#"{"a":"2","b":"c:\\"}"#,
        r#"{"a":"3","b":"p,\"q\nr\ts"}"#,
        r#"{"a":"4","b":"u\"\nv"}"#,
        r#"{"a":"\\N","b":null}"#,
    ];
    let config = json!({"escape": "\\", "nulls": ["\\N"]});
    let wide = utf16(&format!("\u{feff}{text}"), u16::to_be_bytes);
    for bytes in [text.into(), wide] {
        let items = read("a.csv", config.clone(), &bytes);
        assert_eq!(texts(&items), expected);
        assert_eq!(items[4].line(), "line 8");
        assert_eq!(trickle("a.csv", config.clone(), &bytes), items);
    }
}
