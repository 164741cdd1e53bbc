//! Reads an HTTP/1.1 response out of any bytes.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read};
use std::time::{Duration, SystemTime};

use httparse::Status;

/// Eight times what most servers and proxies allow.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;

/// The status line and the headers.
pub struct Head {
    pub status: u16,
    headers: Vec<(String, String)>,
    is_http_1_1: bool,
}

/// Why there is no more of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyEnd {
    /// All of it arrived.
    Whole,
    /// The connection ended, its framing broke or the time ran out.
    CutOff,
    /// It is over the limit.
    TooLong,
}

/// The answer is not one of HTTP/1.
#[derive(Debug)]
pub struct NotHttp(String);

impl Head {
    pub fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut head = Vec::new();
        loop {
            let (known, arrived) = (head.len(), stream.fill_buf()?);
            if arrived.is_empty() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            head.extend_from_slice(&arrived[..arrived.len().min(MAX_HEAD_BYTES - known)]);
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut response = httparse::Response::new(&mut headers);
            match response.parse(&head).map_err(not_http)? {
                Status::Complete(length) => {
                    stream.consume(length - known);
                    return Ok(Self::new(&response));
                }
                Status::Partial if head.len() == MAX_HEAD_BYTES => {
                    return Err(not_http("more than 64 KiB of headers"));
                }
                Status::Partial => stream.consume(head.len() - known),
            }
        }
    }

    fn new(response: &httparse::Response<'_, '_>) -> Self {
        let headers = response.headers.iter().map(|header| {
            let value = String::from_utf8_lossy(header.value);
            (header.name.to_owned(), value.trim().to_owned())
        });
        Self {
            status: response.code.unwrap_or_default(),
            headers: headers.collect(),
            is_http_1_1: response.version == Some(1),
        }
    }

    /// Reads what it can of the body, within `limit` bytes of the stream.
    pub fn read_body(&self, stream: impl BufRead, limit: u64) -> (Vec<u8>, BodyEnd) {
        let (mut stream, mut body) = (stream.take(limit), Vec::new());
        let is_whole = if matches!(self.status, 101 | 204 | 304) {
            true
        } else if self.is_chunked() {
            read_chunks(&mut stream, &mut body).is_some()
        } else if let Some(length) = self.length() {
            read_exactly(&mut stream, length, &mut body).is_some()
        } else {
            stream.read_to_end(&mut body).is_ok() && stream.limit() > 0
        };
        match (is_whole, stream.limit()) {
            (true, _) => (body, BodyEnd::Whole),
            (false, 0) => (body, BodyEnd::TooLong),
            (false, _) => (body, BodyEnd::CutOff),
        }
    }

    /// Whether the connection can carry another request, once the whole body is read.
    pub fn keeps_alive(&self) -> bool {
        let ends = self.is_delimited() || matches!(self.status, 204 | 304);
        ends && self.status != 101 && self.is_http_1_1 && !self.lists("connection", "close")
    }

    pub fn is_delimited(&self) -> bool {
        self.is_chunked() || self.length().is_some()
    }

    fn is_chunked(&self) -> bool {
        self.lists("transfer-encoding", "chunked")
    }

    fn length(&self) -> Option<u64> {
        self.values("content-length").next()?.parse().ok()
    }

    pub fn is_interim(&self) -> bool {
        matches!(self.status, 100 | 102..=199)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.values("retry-after").next()?;
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
        }
        let date = |text| httpdate::parse_http_date(text).ok();
        // The server's clock may differ from ours.
        let now = self.values("date").next().and_then(date);
        let wait = date(text)?.duration_since(now.unwrap_or_else(SystemTime::now));
        Some(wait.unwrap_or_default())
    }

    fn lists(&self, name: &str, word: &str) -> bool {
        let mut words = self.values(name).flat_map(|value| value.split(','));
        words.any(|listed| listed.trim().eq_ignore_ascii_case(word))
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = (self.headers.iter()).filter(|(key, _)| key.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str())
    }
}

fn read_exactly(stream: &mut impl Read, length: u64, body: &mut Vec<u8>) -> Option<()> {
    let count = stream.take(length).read_to_end(body).ok()?;
    (count as u64 == length).then_some(())
}

fn read_chunks(stream: &mut impl BufRead, body: &mut Vec<u8>) -> Option<()> {
    loop {
        match httparse::parse_chunk_size(&read_line(stream)?).ok()? {
            Status::Complete((_, 0)) => break,
            Status::Complete((_, length)) => read_exactly(stream, length, body)?,
            Status::Partial => return None,
        }
        (read_line(stream)? == b"\r\n").then_some(())?;
    }
    // Trailers, up to an empty line.
    while read_line(stream)? != b"\r\n" {}
    Some(())
}

fn read_line(stream: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).ok()?;
    line.ends_with(b"\n").then_some(line)
}

fn not_http(why: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, NotHttp(why.to_string()))
}

impl fmt::Display for NotHttp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "does not answer in HTTP/1.1 ({})", self.0)
    }
}

impl std::error::Error for NotHttp {}
