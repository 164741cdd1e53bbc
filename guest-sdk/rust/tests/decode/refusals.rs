//! Files that are not made of lines.

use super::*;

#[test]
fn binary_formats_are_refused() {
    let tar = [&b"a.log"[..], &[0; 252], b"ustar\x0000"].concat();
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..4000).map(|_| random.u8(..)).collect();
    let cases: [(&[u8], &str); 7] = [
        (b"PAR1\x15\x04\nx\0\0\0PAR1", "Parquet"),
        (b"Obj\x01\x04\x14avro.codec\n", "Avro"),
        (b"ORC\x11\0\0\x12\x06\x10\x04", "ORC"),
        (b"PK\x03\x04\x14\0", "zip"),
        (b"\xfd7zXZ\0\0", "xz"),
        (&tar, "tar"),
        (&noise, "binary data"),
    ];
    for (bytes, what) in cases {
        for name in ["a", "a.csv"] {
            fails(name, bytes, 0, "unsupported", what);
        }
        let obeyed = read("a", json!({"format": "lines"}), bytes);
        assert_eq!(obeyed[0].line(), "line 1", "{what}");
    }
}

#[test]
fn text_that_only_starts_like_something_else_is_read() {
    for (name, text) in [
        ("a.log", "[2024-01-01] up\n[2024-01-02] down\n"),
        ("a.log", "[1][INFO] up\n"),
        ("a.ini", "[main]\na = 1\n"),
        ("a.log", "PAR1 is up\nORC is down\n"),
        (
            "a.log",
            "\x1b[1mup\x0f\x07\n8=FIX\x019=5\x01\x02\x03\nname\0\0\0\0\0x\n",
        ),
        ("a.json", "{\"a\":1}\n{\"a\":2}\n"),
        ("a.json", "[1,2]\n[3,4]\n"),
        ("a.jsonl", "[{\"a\":1}]\n"),
        ("a.jsonl", "{\"a\":1,\n{\"a\":2}\n"),
        ("a.jsonl", "{\"a\":\n{\"a\":2}\n{\"a\":3}\n"),
        ("a.jsonl", "{\"a\":1}{\"a\":2}\n{\"a\":3}\n"),
    ] {
        gives(name, json!({}), text, &text.lines().collect::<Vec<_>>());
    }
}
