//! What is wrong with a value's syntax, and where.

use std::borrow::Cow;

use crate::{Error, code};

/// Deeper than real documents go, and shallow enough for the stacks of the scanner, of a schema
/// check and of most parsers downstream.
pub const MAX_DEPTH: usize = 100;

pub(super) struct SyntaxError {
    pub offset: usize,
    pub fault: Fault,
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    Value,
    Name,
    Colon,
    ObjectEnd,
    ArrayEnd,
    Quote,
    Digit,
    Escape,
    Control,
    Trailing,
    Encoding,
    Depth,
}

impl Fault {
    fn text(self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::Value => "expected a value",
            Self::Name => "expected a field name in double quotes",
            Self::Colon => "expected `:`",
            Self::ObjectEnd => "expected `,` or `}`",
            Self::ArrayEnd => "expected `,` or `]`",
            Self::Quote => "expected a closing quote",
            Self::Digit => "expected a digit",
            Self::Escape => "expected an escape such as \\n or \\u00e9",
            Self::Control => "a control character in a string must be escaped",
            Self::Trailing => "there is more after the end of the value",
            Self::Encoding => "the text is not UTF-8",
            Self::Depth => return format!("it is nested over {MAX_DEPTH} levels deep").into(),
        })
    }
}

#[cold]
pub(super) fn malformed(text: &[u8], error: SyntaxError) -> Error {
    // UTF-16 starts with a NUL too, but has another as its third byte and none as its second.
    if let [0, a, b, c, d, _, ..] = *text
        && (a == 0 || b != 0)
    {
        let id = u32::from_be_bytes([a, b, c, d]);
        let message = format!(
            "the value has a schema registry's five-byte framing (a zero byte, then schema id {id}), so it is not plain JSON; put the `decode` transform before this one"
        );
        return Error::bad_record(code::MALFORMED_RECORD, message)
            .with_detail("column", 1)
            .with_detail("schema_id", id);
    }
    let what = match error.offset == text.len() {
        true => "the JSON is cut off",
        false => "the value is not valid JSON",
    };
    let ((line, column), fault) = (place_after(&text[..error.offset]), error.fault.text());
    let column = column.to_string();
    let message = match line {
        // In a flood of bad records, `format!` would take about as long as the scan.
        1 => [what, " at column ", &column, ": ", &fault].concat(),
        _ => format!("{what} at line {line} of the value, column {column}: {fault}"),
    };
    Error {
        details: vec![("column".into(), column)],
        ..Error::bad_record(code::MALFORMED_RECORD, message)
    }
}

/// A line and a column, each from 1.
fn place_after(text: &[u8]) -> (usize, usize) {
    if text.is_ascii() && !text.contains(&b'\n') {
        return (1, 1 + text.len());
    }
    let mut lines = text.split(|&byte| byte == b'\n');
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let last = lines.next_back().unwrap_or_default();
    let column = 1 + last.len() - last.iter().filter(is_continuation).count();
    (1 + lines.count(), column)
}
