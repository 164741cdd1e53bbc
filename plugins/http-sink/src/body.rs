//! Turns a batch into the body of a request.

use penstock_sdk::codecs::lines::Encoder;
use penstock_sdk::{Batch, Error, Record, Result, code};
use serde::de::IgnoredAny;

use crate::settings::{Format, Settings};

const JSON: &str = "application/json";

/// A record, behind its index in the batch.
pub type Indexed<'a> = (usize, Record<'a>);

pub struct Body {
    format: Format,
    envelope: Option<Encoder>,
    max_bytes: usize,
    max_records: usize,
    bytes: Vec<u8>,
}

impl Body {
    pub fn new(settings: &Settings) -> Result<Self> {
        if settings.max_request_bytes.0 == 0 {
            let why = "it must be more than zero";
            return Err(Error::invalid_setting("max_request_bytes", why));
        }
        let max_records = match (settings.format, settings.max_request_records) {
            (Format::Single, Some(most)) if most.get() > 1 => {
                let why = "format = \"single\" sends one record a request";
                return Err(Error::invalid_setting("max_request_records", why));
            }
            (Format::Single, _) => 1,
            (_, most) => most.map_or(usize::MAX, |most| most.get() as usize),
        };
        let envelope = || Encoder::new(penstock_sdk::codecs::lines::Format::Envelope, None);
        Ok(Self {
            format: settings.format,
            envelope: settings.envelope.then(envelope),
            max_bytes: settings.max_request_bytes.as_usize(),
            max_records,
            bytes: Vec::new(),
        })
    }

    /// Rejects the records that cannot be sent, and gives the indexes of the others, which are now
    /// the body. Fails if they need more than one request.
    pub fn fill(&mut self, records: &[Indexed<'_>], batch: &mut Batch<'_>) -> Result<Vec<usize>> {
        // Checking the records is most of the work, and would be done again for each half.
        if !self.may_fit(records) {
            return Err(split());
        }
        self.bytes.clear();
        let (mut held, mut rejections) = (Vec::new(), Vec::new());
        for &(index, record) in records {
            let start = self.bytes.len();
            match self.append(record) {
                Ok(()) => held.push(index),
                Err(error) => {
                    self.bytes.truncate(start);
                    rejections.push((index, error));
                }
            }
            if self.bytes.len() + self.closing().len() > self.max_bytes && held.len() > 1 {
                return Err(split());
            }
        }
        for (index, error) in rejections {
            batch.reject(index, error);
        }
        self.bytes.extend_from_slice(self.closing());
        Ok(held)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn may_fit(&self, records: &[Indexed<'_>]) -> bool {
        let mut bytes = 0;
        (1..).zip(records).all(|(count, (_, record))| {
            bytes += record.value().map_or(0, <[u8]>::len);
            count == 1 || (count <= self.max_records && bytes <= self.max_bytes)
        })
    }

    fn append(&mut self, record: Record<'_>) -> Result<()> {
        let start = self.bytes.len();
        let size = record.value().map_or(0, <[u8]>::len);
        if size > self.max_bytes {
            return Err(self.too_large(size));
        }
        if self.format == Format::JsonArray {
            self.bytes.push(if start == 0 { b'[' } else { b',' });
        }
        match &self.envelope {
            Some(envelope) => {
                envelope.encode(record, &mut self.bytes)?;
                self.bytes.pop();
            }
            None => self.append_value(record.value())?,
        }
        if matches!(self.format, Format::JsonLines | Format::Lines) {
            self.bytes.push(b'\n');
        }
        match self.bytes.len() - start + self.closing().len() {
            size if size > self.max_bytes => Err(self.too_large(size)),
            _ => Ok(()),
        }
    }

    fn append_value(&mut self, value: Option<&[u8]>) -> Result<()> {
        let value = value.ok_or_else(|| needs_envelope("is null"))?;
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value);
        let mut line_ends = memchr::memchr2_iter(b'\n', b'\r', value);
        match self.format {
            Format::Single => {}
            Format::Lines if line_ends.next().is_some() => {
                return Err(needs_envelope("has more than one line"));
            }
            Format::Lines => {}
            // A value that is not JSON could pass for several, or spoil its neighbours.
            Format::JsonLines | Format::JsonArray => {
                check_json(value).map_err(|why| {
                    let message = format!(
                        "the value is not JSON: {why}; to send it anyway, set format to \"lines\" \
                         or \"single\", or set envelope = true"
                    );
                    Error::bad_record(code::MALFORMED_RECORD, message)
                })?;
                // In valid JSON, these can only be space between tokens.
                line_ends.for_each(|at| self.bytes[start + at] = b' ');
            }
        }
        Ok(())
    }

    fn closing(&self) -> &'static [u8] {
        match self.format {
            Format::JsonArray => b"]",
            _ => b"",
        }
    }

    pub fn content_type(&self) -> &'static str {
        match self.format {
            Format::JsonLines => "application/x-ndjson",
            Format::JsonArray => JSON,
            Format::Lines => "text/plain; charset=utf-8",
            Format::Single if check_json(&self.bytes).is_ok() => JSON,
            Format::Single => "application/octet-stream",
        }
    }

    fn too_large(&self, size: usize) -> Error {
        let limit = self.max_bytes;
        let message = format!("the record takes {size} bytes, over max_request_bytes = {limit}");
        Error::bad_record(code::RECORD_TOO_LARGE, message)
            .with_detail("size", size)
            .with_detail("limit", limit)
    }
}

fn check_json(bytes: &[u8]) -> Result<(), String> {
    let text = simdutf8::basic::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
    let parsed = serde_json::from_str::<IgnoredAny>(text);
    parsed.map(drop).map_err(|why| why.to_string())
}

fn needs_envelope(fault: &str) -> Error {
    let message = format!("the value {fault}; to send such records, set envelope = true");
    Error::bad_record(code::INVALID_RECORD, message)
}

/// Only ever about several records, so they are halved and no handler hears of it.
fn split() -> Error {
    let message = "the batch needs more than one request";
    Error::bad_record(code::RECORD_TOO_LARGE, message)
}
