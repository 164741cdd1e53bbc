//! Lines, CSV and JSON, plain or compressed. The input's first line has a letter for each setting,
//! and the rest is the file. That is read as a stream and at offsets, from its start and after ids,
//! and all must agree.

use std::io::{self, Read};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bzip2::read::{BzEncoder, MultiBzDecoder};
use common::is_json;
use flate2::read::{GzEncoder, MultiGzDecoder};
use penstock_sdk::Error;
use penstock_sdk::codecs::decode::{
    Decoder, Extent, Id, Input, Layout, Options, Output, ReadError, ReadResult, Reader, Settings,
    Status, Unpacked,
};
use serde_json::{Value, json};

const NAME: &str = "input";

/// A small input can unpack to megabytes, which would be slow and show nothing new.
const MAX_TEXT_BYTES: u64 = 16 << 10;

/// The ids to resume after are spread over the file, and move with its length.
const RESUMES: usize = 4;

/// The most that a stream gives at once. It is small and odd, so that rows meet its edge.
const PIECE_BYTES: usize = 61;

fn setting(letter: u8) -> Option<(&'static str, Value)> {
    Some(match letter {
        b'c' => ("format", json!("csv")),
        b'l' => ("format", json!("lines")),
        b'J' => ("format", json!("json")),
        b'p' => ("records", json!("/data")),
        b'x' => ("multiline", json!({"start": "^\\S"})),
        b'm' => ("max_record_bytes", json!(24)),
        b'M' => ("max_record_bytes", json!(200)),
        b'b' => ("encoding", json!("binary")),
        b'j' => ("encoding", json!("shift_jis")),
        b'u' => ("encoding", json!("utf-16le")),
        b'U' => ("encoding", json!("utf-16be")),
        b'w' => ("encoding", json!("windows-1252")),
        b',' | b';' | b'|' | b'\t' => ("separator", json!(char::from(letter))),
        b'0'..=b'3' => ("header_line", json!(letter - b'0')),
        b'n' => ("columns", json!(["a", "b"])),
        b't' | b'T' => ("trim", json!(letter == b't')),
        b'q' | b'Q' => ("quoting", json!(letter == b'q')),
        b'e' => ("escape", json!("\\")),
        b'N' => ("nulls", json!(["\\N", ""])),
        b'r' => ("repeated_header", json!("skip")),
        b'R' => ("repeated_header", json!("keep")),
        b's' => ("totals", json!("skip")),
        b'S' => ("totals", json!("keep")),
        _ => return None,
    })
}

pub fn check(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let letters = parts.next().unwrap_or_default();
    let file = parts.next().unwrap_or_default();
    let settings = letters.iter().copied().filter_map(setting).collect();
    let Ok(options) = serde_json::from_value::<Settings>(settings)
        .unwrap()
        .check()
    else {
        return;
    };
    if unpacks_to_much(file) || options.check_name(NAME).is_err() {
        return;
    }
    let mut encoder: Box<dyn Read> = match letters.iter().find(|it| b"zZB".contains(it)) {
        Some(b'z') => Box::new(GzEncoder::new(file, flate2::Compression::fast())),
        Some(b'Z') => Box::new(zstd::stream::read::Encoder::new(file, 1).unwrap()),
        Some(_) => Box::new(BzEncoder::new(file, bzip2::Compression::fast())),
        None => Box::new(file),
    };
    let mut file = Vec::new();
    encoder.read_to_end(&mut file).unwrap();
    check_file(&file, &options);
}

fn unpacks_to_much(file: &[u8]) -> bool {
    let decoders: [Box<dyn Read>; 3] = [
        Box::new(MultiGzDecoder::new(file)),
        Box::new(zstd::Decoder::new(file).unwrap()),
        Box::new(MultiBzDecoder::new(file)),
    ];
    decoders.into_iter().any(|decoder| {
        let mut text = decoder.take(MAX_TEXT_BYTES);
        _ = io::copy(&mut text, &mut io::sink());
        text.limit() == 0
    })
}

fn check_file(file: &[u8], options: &Options) {
    let at_offsets = read_at_offsets(file, options, Id::start_of(0));
    // With its small chunks it meets this limit long before a stream does.
    if matches!(&at_offsets, Err(ReadError::Failed(it)) if it.message.contains("max_expansion")) {
        return;
    }
    let (all, end) = read_stream(file, options, None);
    assert!(all.is_sorted_by(|a, b| a.id.to_bytes() < b.id.to_bytes()));
    for Row { id, value, error } in &all {
        assert_eq!(Id::parse(&id.to_bytes()), Some(*id));
        assert!(error.is_some() || !options.is_csv(NAME) || is_json(value));
    }
    match (&at_offsets, &end) {
        (Ok(rows), Ok(())) => assert_eq!(*rows, all),
        (Err(_), Err(_)) => {}
        _ => panic!(
            "only one reader fails: {:?}, {end:?}",
            at_offsets.as_ref().err()
        ),
    }
    let step = all.len().div_ceil(RESUMES).max(1);
    for index in (file.len() % step..all.len()).step_by(step) {
        let (id, rest) = (all[index].id, &all[index + 1..]);
        let (resumed, resumed_end) = read_stream(file, options, Some(id));
        assert_eq!(resumed_end.is_ok(), end.is_ok(), "after {id}");
        assert_eq!(resumed, rest, "after {id}");
        if let Ok(rows) = &at_offsets {
            let resumed = read_at_offsets(file, options, id).unwrap();
            assert_eq!(resumed, rows[index + 1..], "after {id}");
        }
    }
}

#[derive(Debug, PartialEq)]
struct Row {
    id: Id,
    value: Vec<u8>,
    /// The code of its error.
    error: Option<String>,
}

#[derive(Default)]
struct Rows(Vec<Row>);

impl Output for Rows {
    fn record(&mut self, &id: &Id, value: &[u8]) {
        let (value, error) = (value.to_vec(), None);
        self.0.push(Row { id, value, error });
    }

    fn failure(&mut self, &id: &Id, error: Error, value: &[u8]) {
        let (value, error) = (value.to_vec(), Some(error.code));
        self.0.push(Row { id, value, error });
    }
}

struct Stream(io::Cursor<Vec<u8>>);

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(PIECE_BYTES);
        self.0.read(&mut buffer[..length])
    }
}

fn read_stream(file: &[u8], options: &Options, after: Option<Id>) -> (Vec<Row>, Result<(), Error>) {
    let (stream, after) = (
        Stream(io::Cursor::new(file.to_vec())),
        after.map(Id::to_bytes),
    );
    let decoder = Decoder::new(NAME, stream, options.clone(), after.as_deref()).unwrap();
    let mut rows = Rows::default();
    let end = decoder.read_to_end(&mut rows);
    (rows.0, end)
}

#[derive(Clone)]
struct File(Rc<[u8]>);

impl Input for File {
    // Small, so that rows meet their edges.
    const CHUNK: u64 = 127;
    const LOOKBACK: u64 = 64;

    fn name(&self) -> &str {
        NAME
    }

    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn extent(&self) -> Extent {
        Extent::Whole
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> ReadResult<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

fn read_at_offsets(file: &[u8], options: &Options, after: Id) -> ReadResult<Vec<Row>> {
    let file = File(file.into());
    let Some(mut text) = Unpacked::new(file.clone(), options)? else {
        return read_input(file, options, after);
    };
    while !text.verify_more()? {}
    read_input(text, options, after)
}

fn read_input(input: impl Input, options: &Options, after: Id) -> ReadResult<Vec<Row>> {
    let mut rows = Rows::default();
    if let Some(layout) = Layout::detect(&input, NAME, options, &after)? {
        let mut reader = Reader::new(input, Rc::new(layout), after, None)?;
        let deadline = || Instant::now() + Duration::from_secs(1);
        while reader.read(&mut rows, deadline())? == Status::Paused {}
    }
    Ok(rows.0)
}
