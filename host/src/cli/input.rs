//! Lines of input, as the commands that take records read them.

use std::io;

use encoding_rs::{Encoding, UTF_8};
use penstock_core::{Record, RecordJson};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Read at a time.
const BUFFER_BYTES: usize = 4 << 20;

const UTF_16: &str = "is UTF-16; pipe it through `iconv -f UTF-16 -t UTF-8`";

const LONE_CR: &str = r"holds a lone CR; if lines end so, pipe it through `tr '\r' '\n'`";

pub(super) struct Lines {
    input: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    line: Vec<u8>,
    number: u64,
    limit: u64,
    flags: Flags,
}

/// What a command calls the flags that a refusal advises.
#[derive(Clone, Copy)]
pub(super) struct Flags {
    /// Makes each line a whole record in JSON.
    pub json: &'static str,
    /// Raises the limit, if any flag does.
    pub limit: Option<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("line {0} of the input {1}")]
    Line(u64, String),
    #[error("cannot read the input: {0}")]
    Input(io::Error),
}

impl Lines {
    pub fn new(input: impl AsyncRead + Send + Unpin + 'static, limit: u64, flags: Flags) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, Box::new(input)),
            line: Vec::new(),
            number: 0,
            limit,
            flags,
        }
    }

    pub fn refuse(&self, why: impl Into<String>) -> Unreadable {
        Unreadable::Line(self.number, why.into())
    }

    /// Moves to the next line. False at the end of the input.
    pub async fn advance(&mut self) -> Result<bool, Unreadable> {
        self.line.clear();
        // Room for a byte-order mark and a line end, and one byte to tell that it is too long.
        let mut input = (&mut self.input).take(self.limit.saturating_add(6));
        let read = input.read_until(b'\n', &mut self.line).await;
        if read.map_err(Unreadable::Input)? == 0 {
            return Ok(false);
        }
        self.number += 1;
        match Encoding::for_bom(&self.line).filter(|_| self.number == 1) {
            Some((encoding, length)) if encoding == UTF_8 => _ = self.line.drain(..length),
            Some(_) => return Err(self.refuse(UTF_16)),
            None => {}
        }
        self.line.pop_if(|byte| *byte == b'\n');
        self.line.pop_if(|byte| *byte == b'\r');
        if self.line.len() as u64 > self.limit {
            let advice = match self.flags.limit {
                Some(flag) => format!("raise {flag}"),
                None => "give one record on each line".to_owned(),
            };
            return Err(self.refuse(format!("is longer than {} bytes; {advice}", self.limit)));
        }
        Ok(true)
    }

    /// The line as JSON, unless it is blank. The inner error is for the caller to explain.
    pub fn json<T: DeserializeOwned>(&self) -> Result<Option<serde_json::Result<T>>, Unreadable> {
        if self.line.trim_ascii().is_empty() {
            return Ok(None);
        }
        match serde_json::from_slice(&self.line) {
            Err(_) if self.line.contains(&b'\r') => Err(self.refuse(LONE_CR)),
            parsed => Ok(Some(parsed)),
        }
    }

    /// The line as a record's value, or with `json` as a whole record, when a blank line is none.
    pub fn record(&self, json: bool) -> Result<Option<Record>, Unreadable> {
        let flag = self.flags.json;
        if !json {
            if self.line.contains(&b'\r') {
                return Err(self.refuse(format!("{LONE_CR}, and otherwise use {flag}")));
            }
            return Ok(Some(Record::new(&self.line[..])));
        }
        let Some(parsed) = self.json::<RecordJson>()? else {
            return Ok(None);
        };
        let record = parsed
            .map_err(|error| error.to_string())
            .and_then(|record| match record.has_value() {
                true => record.apply_to(Record::default()),
                false => Err("it has no `value`".into()),
            });
        record.map(Some).map_err(|why| {
            self.refuse(format!(
                "is not a record as `consume --json` prints it ({why}); without {flag}, each \
                 line is a value"
            ))
        })
    }

    /// What `read` makes of the lines that have arrived, each with the number of its line. It
    /// waits only for the first.
    pub async fn chunk<T>(
        &mut self,
        read: impl Fn(&Self) -> Result<Option<T>, Unreadable>,
    ) -> Chunk<T> {
        let mut records = Vec::new();
        let more = async {
            while self.advance().await? {
                records.extend(read(self)?.map(|record| (self.number, record)));
                let would_wait = || !self.input.buffer().contains(&b'\n');
                if !records.is_empty() && would_wait() {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        let more = more.await;
        Chunk { records, more }
    }
}

pub(super) struct Chunk<T> {
    pub records: Vec<(u64, T)>,
    /// Whether input may follow these records, or what is wrong with the line after them.
    pub more: Result<bool, Unreadable>,
}
