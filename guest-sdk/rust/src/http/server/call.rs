//! Reads a request out of bytes that come in any pieces.
//!
//! Framing that could be read in two ways is refused, since a proxy in front may choose the other.

use httparse::Status;

use super::Reply;
use crate::Size;

/// Four times what most servers and proxies allow. It holds for a chunked body's trailers too.
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 128;

/// A chunk's size, with its extensions.
const MAX_CHUNK_LINE_BYTES: usize = 256;

/// A request that a [`Server`](super::Server) has received. It may hold secrets, so it has no `Debug`.
#[derive(Default)]
#[non_exhaustive]
pub struct Call {
    /// Such as `POST`.
    pub method: String,
    /// As it was written, without the query.
    pub path: String,
    /// As it was written, without its `?`.
    pub query: String,
    /// In their order, with names in lower case.
    pub headers: Vec<(String, Vec<u8>)>,
    /// Without the framing of chunks.
    pub body: Vec<u8>,
}

impl Call {
    /// The first value of a header, if that is text. `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.values(name).next()?).ok()
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.headers.iter().filter(move |(key, _)| key == name);
        named.map(|(_, value)| &value[..])
    }

    fn lists(&self, name: &str, word: &str) -> bool {
        let mut words = self
            .values(name)
            .flat_map(|it| it.split(|&byte| byte == b','));
        words.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
    }
}

/// A request whose head has arrived.
pub(super) struct Arriving {
    pub call: Call,
    pub keeps_alive: bool,
    pub expects_continue: bool,
    due: Due,
    max_bytes: usize,
}

#[derive(Clone, Copy)]
enum Due {
    Bytes(usize),
    ChunkSize,
    Chunk(usize),
    /// With how many bytes they may still take.
    Trailers(usize),
}

impl Arriving {
    /// Takes a head from the start of `input`, if all of it is there.
    pub fn begin(input: &mut &[u8], max_bytes: usize) -> Result<Option<Self>, Reply> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let length = match head.parse(&input[..input.len().min(MAX_HEAD_BYTES)]) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if input.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return Err(Reply::new(431, "the headers are too many or too long"));
            }
            Err(why) => {
                return Err(Reply::new(
                    400,
                    &format!("this is not plain HTTP/1.1: {why}"),
                ));
            }
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = head.headers.iter();
        let call = Call {
            method: head.method.unwrap_or_default().to_owned(),
            path: path.to_owned(),
            query: query.to_owned(),
            headers: (headers.map(|it| (it.name.to_ascii_lowercase(), it.value.to_vec())))
                .collect(),
            body: Vec::new(),
        };
        let is_1_1 = head.version == Some(1);
        *input = &input[length..];
        Ok(Some(Self {
            due: framing(&call, max_bytes)?,
            keeps_alive: !call.lists("connection", "close")
                && (is_1_1 || call.lists("connection", "keep-alive")),
            expects_continue: is_1_1 && call.lists("expect", "100-continue"),
            call,
            max_bytes,
        }))
    }

    /// Takes what `input` has of the body, and says whether that is now whole.
    pub fn take_body(&mut self, input: &mut &[u8]) -> Result<bool, Reply> {
        let malformed = || Reply::new(400, "the chunks of the body are malformed");
        loop {
            self.due = match self.due {
                Due::Bytes(0) => return Ok(true),
                _ if input.is_empty() => return Ok(false),
                Due::Bytes(left) => Due::Bytes(self.take(input, left)),
                Due::Chunk(0) => match *input {
                    [b'\r'] => return Ok(false),
                    [b'\r', b'\n', rest @ ..] => {
                        *input = rest;
                        Due::ChunkSize
                    }
                    _ => return Err(malformed()),
                },
                Due::Chunk(left) => Due::Chunk(self.take(input, left)),
                Due::ChunkSize => {
                    let Some(line) = line(input, MAX_CHUNK_LINE_BYTES).ok_or_else(malformed)?
                    else {
                        return Ok(false);
                    };
                    let room = (self.max_bytes - self.call.body.len()) as u64;
                    match httparse::parse_chunk_size(line) {
                        _ if !line[0].is_ascii_hexdigit() => return Err(malformed()),
                        Ok(Status::Complete((_, 0))) => Due::Trailers(MAX_HEAD_BYTES),
                        Ok(Status::Complete((_, size))) if size <= room => {
                            Due::Chunk(size as usize)
                        }
                        Ok(Status::Complete(_)) => return Err(too_large(self.max_bytes)),
                        _ => return Err(malformed()),
                    }
                }
                Due::Trailers(left) => match line(input, left).ok_or_else(malformed)? {
                    None => return Ok(false),
                    Some(b"\r\n") => Due::Bytes(0),
                    Some(line) => Due::Trailers(left - line.len()),
                },
            };
        }
    }

    /// Gives how many bytes are still due.
    fn take(&mut self, input: &mut &[u8], due: usize) -> usize {
        let bytes;
        (bytes, *input) = input.split_at(due.min(input.len()));
        self.call.body.extend_from_slice(bytes);
        due - bytes.len()
    }
}

fn framing(call: &Call, max_bytes: usize) -> Result<Due, Reply> {
    let [lengths, codings] =
        ["content-length", "transfer-encoding"].map(|name| Vec::from_iter(call.values(name)));
    match (&lengths[..], &codings[..]) {
        ([], []) => Ok(Due::Bytes(0)),
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Due::ChunkSize),
        ([], _) => Err(Reply::new(501, "the only Transfer-Encoding is chunked")),
        ([digits @ [_, ..]], []) if digits.iter().all(u8::is_ascii_digit) => {
            let length = String::from_utf8_lossy(digits).parse().ok();
            let length = length.filter(|&length| length <= max_bytes);
            length.map(Due::Bytes).ok_or_else(|| too_large(max_bytes))
        }
        _ => Err(Reply::new(
            400,
            "give one Content-Length or a Transfer-Encoding",
        )),
    }
}

/// Takes a line with its CRLF, if all of it is there. `None` if it is too long or ends otherwise.
fn line<'a>(input: &mut &'a [u8], max_bytes: usize) -> Option<Option<&'a [u8]>> {
    let Some(end) = input.iter().take(max_bytes).position(|&byte| byte == b'\n') else {
        return (input.len() < max_bytes).then_some(None);
    };
    let line;
    (line, *input) = input.split_at(end + 1);
    line.ends_with(b"\r\n").then_some(Some(line))
}

fn too_large(max_bytes: usize) -> Reply {
    Reply::new(
        413,
        &format!("a body has at most {}", Size(max_bytes as u64)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the body and what follows it, or the status of the refusal.
    fn read(request: &str, piece: usize) -> Result<(String, String), u16> {
        let (mut buffer, mut arriving) = (Vec::new(), None);
        let mut pieces = request.as_bytes().chunks(piece);
        while let Some(bytes) = pieces.next() {
            buffer.extend(bytes);
            let mut input = &buffer[..];
            if arriving.is_none() {
                arriving = Arriving::begin(&mut input, 10).map_err(|it| it.status)?;
            }
            if let Some(it) = &mut arriving
                && it.take_body(&mut input).map_err(|it| it.status)?
            {
                let rest = input
                    .iter()
                    .chain(pieces.flatten())
                    .map(|&it| char::from(it));
                return Ok((
                    String::from_utf8_lossy(&it.call.body).into(),
                    rest.collect(),
                ));
            }
            buffer = input.to_vec();
        }
        panic!("{request:?} is unfinished");
    }

    #[test]
    fn a_request_is_the_same_in_any_pieces() {
        let chunked = |body: &str| format!("Transfer-Encoding: Chunked\r\n\r\n{body}");
        for (rest, expected) in [
            ("\r\n".to_owned(), Ok("")),
            (
                "Content-Length: 10\r\n\r\n0123456789".into(),
                Ok("0123456789"),
            ),
            (
                chunked("2;x=y\r\nab\r\n8\r\n\r\n234567\r\n0\r\nA: b\r\n\r\n"),
                Ok("ab\r\n234567"),
            ),
            ("Content-Length: 11\r\n\r\n".into(), Err(413)),
            (
                "Content-Length: 99999999999999999999999\r\n\r\n".into(),
                Err(413),
            ),
            (chunked("2\r\nab\r\n9\r\n"), Err(413)),
            (chunked("2\r\nabc\r\n"), Err(400)),
            (chunked("\r\n\r\n"), Err(400)),
            (chunked("2;\nab\r\n"), Err(400)),
            (chunked(&"0".repeat(300)), Err(400)),
            (
                chunked(&format!("0\r\n{}", "A: b\r\n".repeat(6000))),
                Err(400),
            ),
            ("Content-Length: +1\r\n\r\n".into(), Err(400)),
            (
                "Content-Length: 1\r\nContent-Length: 2\r\n\r\n".into(),
                Err(400),
            ),
            (format!("Content-Length: 1\r\n{}", chunked("")), Err(400)),
            ("Transfer-Encoding: gzip, chunked\r\n\r\n".into(), Err(501)),
            ("A: b\r\n".repeat(200), Err(431)),
        ] {
            for piece in [1, 2, 7, 1 << 20] {
                let found = read(&format!("POST / HTTP/1.1\r\n{rest}NEXT"), piece);
                let expected = expected.map(|body| (body.to_owned(), "NEXT".to_owned()));
                assert_eq!(found, expected, "{rest:.80} in pieces of {piece}");
            }
        }
    }
}
