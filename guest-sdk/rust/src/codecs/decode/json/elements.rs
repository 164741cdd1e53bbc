//! Makes records of the values that the parser finds in the window.

use std::ops::Range;

use super::parser::{Parser, Stop, Text, Value};
use super::pointer::Pointer;
use crate::codecs::decode::encoding::Encoding;
use crate::codecs::decode::fault::Fault;
use crate::codecs::decode::framing::Window;
use crate::codecs::decode::id::{Id, Kind};
use crate::codecs::decode::input::{ReadError, ReadResult};
use crate::json::{check, compact};
use crate::{Error, code};

const BYTE_ORDER_MARK: u16 = 0xfeff;

/// The records of one input, from a position on.
pub struct Elements {
    parser: Parser,
    pointer: Option<Pointer>,
    encoding: Encoding,
    /// The longest value.
    limit: usize,
    /// Unless the input is UTF-8, the window with a byte for each code unit, and where that ends.
    narrowed: (Vec<u8>, u64),
    /// The beginning of a record that is too long to be held.
    beginning: Vec<u8>,
    text: Vec<u8>,
    json: Vec<u8>,
}

/// What [`Elements::next`] came to.
pub enum Progress<'a> {
    Record(Id, &'a [u8]),
    /// It is not valid JSON. With its text.
    Invalid(Id, Error, &'a [u8]),
    /// With its bytes, or the beginning of those.
    Failed(Id, Fault, &'a [u8]),
    NeedMore,
}

impl Elements {
    /// `start` is the length of the byte-order mark. No row over `longest` bytes is held.
    pub fn new(
        position: &Id,
        start: u64,
        pointer: Option<Pointer>,
        encoding: Encoding,
        (limit, longest): (usize, u64),
    ) -> Elements {
        let size = encoding.unit().size();
        let (at, depth) = (position.end.max(start) / size, position.depth.unwrap_or(0));
        let line = position.next_line() - u64::from(position.kind != Kind::Boundary);
        Elements {
            parser: Parser::new(at, line, depth.into(), longest / size),
            pointer,
            encoding,
            limit,
            narrowed: (Vec::new(), 0),
            beginning: Vec::new(),
            text: Vec::new(),
            json: Vec::new(),
        }
    }

    /// The offset from which the window is still needed.
    #[inline]
    pub fn held(&self) -> u64 {
        self.parser.held() * self.encoding.unit().size()
    }

    /// Whether the input may end here.
    pub fn is_outside(&self) -> bool {
        self.parser.is_outside()
    }

    /// Before the window slides, saves `length` bytes of a record that will not be held.
    pub fn keep_beginning(&mut self, window: &Window, length: usize) {
        let size = self.encoding.unit().size();
        if let Some(start) = self.parser.pending().map(|start| start * size)
            && start < self.held()
            && self.beginning.is_empty()
        {
            self.beginning = window.from(start).iter().copied().take(length).collect();
        }
    }

    /// The next record of this generation. With `is_last`, nothing will ever follow the window.
    #[inline]
    pub fn next<'a>(
        &'a mut self,
        window: &'a mut Window,
        generation: u64,
        is_last: bool,
        name: &str,
    ) -> ReadResult<Progress<'a>> {
        if self.parser.pending().is_none() {
            self.beginning.clear();
        }
        let value = match self.find(window, is_last) {
            Ok(value) => value,
            Err(stop) => return self.explain(stop, name).map_or(Ok(Progress::NeedMore), Err),
        };
        let size = self.encoding.unit().size();
        let (start, end) = (value.span.start * size, value.span.end * size);
        let id = Id {
            generation,
            end,
            kind: Kind::Record,
            length: end - start,
            line: value.line,
            breaks: value.breaks,
            is_open: false,
            depth: Some(value.depth as u8),
            checksum: window.checksum_at(end),
        };
        if !self.beginning.is_empty() {
            return Ok(Progress::Failed(id, Fault::TooLarge, &self.beginning));
        }
        let raw = window.bytes(start, end);
        let text = match self.encoding {
            Encoding::Utf8 if value.has_space.is_some() && raw.len() <= self.limit => raw,
            encoding => match encoding.decode(raw, self.limit, &mut self.text) {
                Ok(text) => text,
                Err(fault) => return Ok(Progress::Failed(id, fault, raw)),
            },
        };
        Ok(match value.has_space.map_or_else(|| check(text), Ok) {
            Ok(false) => Progress::Record(id, text.trim_ascii_end()),
            Ok(true) => {
                self.json.clear();
                compact(text, &mut self.json);
                Progress::Record(id, &self.json)
            }
            Err(mut error) => {
                error.message = format!("{id}: {}", error.message);
                Progress::Invalid(id, error, text)
            }
        })
    }

    #[inline]
    fn find(&mut self, window: &Window, is_last: bool) -> Result<Value, Stop> {
        let (encoding, held) = (self.encoding, self.held());
        let (unit, size) = (encoding.unit(), encoding.unit().size());
        if held > window.end() {
            return Err(Stop::NeedMore);
        }
        let mut bytes = window.from(held);
        if encoding != Encoding::Utf8 {
            let ((narrowed, end), count) = (&mut self.narrowed, bytes.len() / size as usize);
            if *end != window.end() || narrowed.len() < count {
                let units = bytes.chunks_exact(size as usize);
                narrowed.clear();
                narrowed.extend(units.filter_map(|it| unit.first(it)).map(narrow));
                *end = window.end();
            }
            bytes = &narrowed[narrowed.len() - count..];
        }
        let decode = |span: Range<u64>| {
            encoding.decode_lossily(window.bytes(span.start * size, span.end * size))
        };
        self.parser.next(&Text {
            start: held / size,
            bytes,
            is_last,
            pointer: self.pointer.as_ref(),
            decode: &decode,
        })
    }

    #[cold]
    fn explain(&self, stop: Stop, name: &str) -> Option<ReadError> {
        let unsupported = |message| Error::fatal(code::UNSUPPORTED, message);
        Some(match stop {
            Stop::NeedMore => return None,
            Stop::Cut(line) => ReadError::Unfinished(unsupported(format!(
                "{name:?} is cut short: it ends on line {line}, inside a JSON array, object or string; replace it with a whole copy, which is read on from the last record"
            ))),
            Stop::Broken(line) => ReadError::Failed(unsupported(format!(
                "{name:?} has a broken bracket or quote on line {line} or below, and nothing shows where its next record starts; mend the JSON, which is then read on from the last record"
            ))),
            Stop::NoArray(line) => ReadError::Failed(Error::invalid_config(format!(
                "{name:?} has no array at records = {:?}, up to line {line}; `records` is a JSON Pointer, such as \"/data/items\"",
                self.pointer.as_ref().map_or("", |pointer| &pointer.text)
            ))),
        })
    }
}

/// A byte that means the same to the parser.
fn narrow(unit: u16) -> u8 {
    match unit {
        ..0x80 => unit as u8,
        BYTE_ORDER_MARK => b' ',
        _ => b'x',
    }
}
