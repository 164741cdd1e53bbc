//! The SDK's parsers of text. The input is taken as JSON, as an HTTP response, and as a line with a
//! template followed by a record's value.

use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use common::is_json;
use penstock_sdk::Record;
use penstock_sdk::json::{self, MAX_DEPTH, Visitor};
use penstock_sdk::template::{Template, escape};

use crate::borrowed::http::Head;

const BODY_LIMIT: u64 = 256;

pub fn check(input: &[u8]) {
    check_scanner(input);
    check_template(input);
    let mut in_pieces = BufReader::with_capacity(1 + input.len() / 4, input);
    assert_eq!(response(&mut &*input), response(&mut in_pieces));
}

/// Its scope is the depth.
#[derive(Default)]
struct Spans {
    deepest: usize,
    found: Vec<(Range<usize>, bool)>,
}

impl Visitor for Spans {
    type Scope = usize;

    fn member(&mut self, depth: usize, name: Range<usize>, escaped: bool) -> usize {
        self.found.push((name, escaped));
        self.element(depth, 0)
    }

    fn element(&mut self, depth: usize, _: usize) -> usize {
        self.deepest = self.deepest.max(depth + 1);
        depth + 1
    }

    fn value(&mut self, _: usize, span: Range<usize>, escaped: bool) {
        self.found.push((span, escaped));
    }
}

fn check_scanner(input: &[u8]) {
    let (text, mut spans) = (json::content(input).unwrap_or(input), Spans::default());
    if let Err(error) = json::scan(text, &mut spans, 0) {
        return assert!(!is_json(text) || spans.deepest == MAX_DEPTH, "{error}");
    }
    assert_eq!(
        &text[spans.found.last().unwrap().0.clone()],
        text.trim_ascii()
    );
    assert!(is_json(text));
    for (span, escaped) in spans.found {
        let part = &text[span];
        assert!(is_json(part) && part.trim_ascii() == part);
        assert_eq!(escaped, part[0] == b'"' && part.contains(&b'\\'));
    }
}

fn check_template(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let value = parts.next().unwrap_or_default();
    let Ok(template) = Template::parse_text("path", &text) else {
        return assert!(Template::parse("path", &text).is_err());
    };
    let (topic, headers) = (String::from_utf8_lossy(value), [("h", Some(value))]);
    let time = value.first_chunk().copied().map(i64::from_le_bytes);
    let record = Record::new(&topic, b"1", value).with_key(Some(value));
    let record = record.with_headers(&headers).with_timestamp(time);
    let slashes = template.example("x").matches('/').count();
    for escape in [escape::file_name, escape::url, escape::topic] {
        let mut path = String::new();
        if template.render(&record, escape, &mut path).is_ok() {
            assert!(path.starts_with(template.prefix()));
            assert_eq!(path.matches('/').count(), slashes, "{path:?}");
        }
    }
}

/// All that the client takes from a response, and what it leaves for the next.
fn response(mut stream: &mut dyn BufRead) -> Option<impl PartialEq + Debug + use<>> {
    let head = Head::read(&mut stream).ok()?;
    // It may depend on the clock, so it is not compared.
    head.retry_after();
    let ((body, end), mut rest) = (head.read_body(&mut stream, BODY_LIMIT), Vec::new());
    assert!(body.len() as u64 <= BODY_LIMIT);
    stream.read_to_end(&mut rest).unwrap();
    Some((head.status, head.keeps_alive(), body, end, rest))
}
