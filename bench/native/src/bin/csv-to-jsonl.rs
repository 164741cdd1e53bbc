//! `csv-to-jsonl INPUT OUTPUT`: each row as a JSON object of strings, as `file-source` gives it.
//!
//! This is a baseline, so it stays as one would plainly write it.

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};

use serde::Serializer as _;

const BUFFER: usize = 1 << 16;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [input, output] = &arguments[..] else {
        return Err("usage: csv-to-jsonl INPUT OUTPUT".into());
    };
    let mut input = csv::ReaderBuilder::new()
        .buffer_capacity(BUFFER)
        .from_path(input)?;
    let mut output = BufWriter::with_capacity(BUFFER, File::create(output)?);

    let names = input.headers()?.clone();
    let mut row = csv::StringRecord::new();
    while input.read_record(&mut row)? {
        serde_json::Serializer::new(&mut output).collect_map(names.iter().zip(&row))?;
        output.write_all(b"\n")?;
    }
    output.into_inner()?.sync_all()?;
    Ok(())
}
