//! `check-json INPUT GOOD BAD`: the work of the `json` transform with `required = ["id", "user"]`.
//!
//! This is a baseline, so it stays as one would plainly write it.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

use serde::Deserialize;
use serde::de::IgnoredAny;

const BUFFER: usize = 1 << 16;

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields only have to be there")]
struct Required {
    id: IgnoredAny,
    user: IgnoredAny,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [input, good, bad] = &arguments[..] else {
        return Err("usage: check-json INPUT GOOD BAD".into());
    };
    let mut input = BufReader::with_capacity(BUFFER, File::open(input)?);
    let mut good = BufWriter::with_capacity(BUFFER, File::create(good)?);
    let mut bad = BufWriter::with_capacity(BUFFER, File::create(bad)?);

    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        if !line.trim_ascii().is_empty() {
            let output = if is_good(&line) { &mut good } else { &mut bad };
            output.write_all(&line)?;
        }
        line.clear();
    }
    good.into_inner()?.sync_all()?;
    bad.into_inner()?.sync_all()?;
    Ok(())
}

fn is_good(line: &[u8]) -> bool {
    // serde would also fill the struct from an array, and does not check the UTF-8 that it skips.
    line.trim_ascii_start().starts_with(b"{")
        && str::from_utf8(line).is_ok_and(|text| serde_json::from_str::<Required>(text).is_ok())
}

#[test]
fn wants_an_object_with_both_fields() {
    assert!(is_good(b"{\"id\":null,\"more\":[1],\"user\":\"a\"}\n"));
    for line in [
        &br#"{"id":1}"#[..],
        br#"{"id":1,"more":{"user":2}}"#,
        br#"{"id":1,"user":2,"more":[}"#,
        br#"{"id":1,"user":2} 3"#,
        b"{\"id\":1,\"user\":\"\xff\"}",
        b"[1,2]",
    ] {
        assert!(!is_good(line), "{}", line.escape_ascii());
    }
}
