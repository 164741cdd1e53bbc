//! Makes the benchmark's input, and digests its output. Each command prints one JSON object.

mod digest;
mod generate;
mod quakes;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter};

use crate::digest::Digest;

const USAGE: &str = "usage: records text FILE COUNT BYTES | json FILE COUNT PERCENT_BAD \
                     | csv|repeats|pick|rewrite FILE COUNT | digest <LINES | letters <DEAD_LIST";
const BUFFER: usize = 1 << 18;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let input = BufReader::with_capacity(BUFFER, io::stdin());
    let answer = match arguments[..] {
        ["digest"] => serde_json::to_string(&Digest::of(input)?),
        ["letters"] => serde_json::to_string(&letters(input)?),
        [kind, path, count, ref rest @ ..] => {
            let mut file = BufWriter::with_capacity(BUFFER, File::create(path)?);
            let count = count.parse()?;
            let expected = match (kind, rest) {
                ("text", [bytes]) => generate::text(&mut file, count, bytes.parse()?)?,
                ("json", [percent]) => generate::json(&mut file, count, percent.parse()?)?,
                ("csv", []) => generate::csv(&mut file, count)?,
                ("repeats", []) => generate::repeats(&mut file, count)?,
                ("pick", []) => quakes::features(&mut file, count, quakes::pick)?,
                ("rewrite", []) => quakes::features(&mut file, count, quakes::rewrite)?,
                _ => return Err(USAGE.into()),
            };
            file.into_inner()?;
            serde_json::to_string(&expected)
        }
        _ => return Err(USAGE.into()),
    };
    println!("{}", answer?);
    Ok(())
}

/// The digest of the values in the output of `penstock dead list --json`.
fn letters(input: impl BufRead) -> Result<Digest> {
    #[derive(serde::Deserialize)]
    struct Letter {
        value: String,
    }
    let mut digest = Digest::default();
    for line in input.lines() {
        let Letter { value } = serde_json::from_str(&line?)?;
        digest.add((value + "\n").as_bytes());
    }
    Ok(digest)
}
