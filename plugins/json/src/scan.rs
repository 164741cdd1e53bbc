//! Checks a value's syntax (RFC 8259) and finds the wanted fields, in one pass and without
//! allocating. serde_json can skip a value, but then sets no limit on its depth.

use std::fmt;
use std::ops::Range;

use crate::fields::{Fields, NO_STEPS, ROOT, Step, Steps};
use crate::runs;

/// Deeper than real documents go, and shallow enough for the stacks of the scanner, of the schema
/// check and of most parsers downstream.
pub const MAX_DEPTH: usize = 100;

/// For each node of the [`Fields`], where its value is.
pub type Found = Vec<Option<Range<usize>>>;

pub struct SyntaxError {
    pub offset: usize,
    pub fault: Fault,
}

#[derive(Clone, Copy)]
pub enum Fault {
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

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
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
            Self::Depth => return write!(formatter, "it is nested over {MAX_DEPTH} levels deep"),
        })
    }
}

/// The offset after what was scanned.
type Scanned = Result<usize, SyntaxError>;

pub fn scan(text: &[u8], fields: &Fields, found: &mut Found) -> Result<(), SyntaxError> {
    found.fill(None);
    let mut scanner = Scanner {
        text,
        fields,
        found,
        is_ascii: true,
    };
    let end = scanner.value(scanner.skip_space(0), fields.steps(ROOT), 0)?;
    if !is_blank(&text[end..]) {
        return fail(scanner.skip_space(end), Fault::Trailing);
    }
    if !scanner.is_ascii
        && let Err(error) = simdutf8::compat::from_utf8(text)
    {
        return fail(error.valid_up_to(), Fault::Encoding);
    }
    Ok(())
}

/// Looks at the first byte apart, so that most calls enter no loop.
#[inline(always)]
pub fn is_blank(text: &[u8]) -> bool {
    text.first()
        .is_none_or(|&first| is_space(first) && text.iter().copied().all(is_space))
}

#[inline(always)]
fn is_space(byte: u8) -> bool {
    byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

struct Scanner<'a> {
    text: &'a [u8],
    fields: &'a Fields,
    found: &'a mut Found,
    /// So far. If it stays so, the encoding needs no second pass.
    is_ascii: bool,
}

impl<'a> Scanner<'a> {
    /// Past the end this is NUL, which is valid nowhere.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn skip_space(&self, at: usize) -> usize {
        // The host checks its clock at the top of every loop, so most calls should not enter one.
        if self.byte(at) > b' ' {
            return at;
        }
        self.skip_some_space(at)
    }

    #[inline(never)]
    fn skip_some_space(&self, mut at: usize) -> usize {
        while is_space(self.byte(at)) {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value(&mut self, at: usize, steps: &'a Steps, depth: usize) -> Scanned {
        match self.byte(at) {
            b'"' => Ok(self.string(at)?.0),
            b'-' | b'0'..=b'9' => self.number(at),
            b'{' | b'[' if depth == MAX_DEPTH => fail(at, Fault::Depth),
            b'{' => self.object(at, steps, depth + 1),
            b'[' => self.array(at, steps, depth + 1),
            _ => match self.text[at..] {
                [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Ok(at + 4),
                [b'f', b'a', b'l', b's', b'e', ..] => Ok(at + 5),
                _ => fail(at, Fault::Value),
            },
        }
    }

    /// Scans a member or an element, and notes where it is if a step leads to it.
    #[inline(always)]
    fn child(&mut self, at: usize, step: Option<&Step>, depth: usize) -> Scanned {
        let Some(step) = step else {
            return self.value(at, &NO_STEPS, depth);
        };
        let steps = self.fields.steps(step.node);
        if !steps.list.is_empty() {
            self.forget(steps);
        }
        let end = self.value(at, steps, depth)?;
        self.found[step.node] = Some(at..end);
        Ok(end)
    }

    /// When a name repeats, the last one counts, and what was found under the others does not.
    fn forget(&mut self, steps: &Steps) {
        for step in &steps.list {
            self.found[step.node] = None;
            self.forget(self.fields.steps(step.node));
        }
    }

    fn object(&mut self, open: usize, steps: &'a Steps, depth: usize) -> Scanned {
        let mut at = self.skip_space(open + 1);
        if self.byte(at) == b'}' {
            return Ok(at + 1);
        }
        loop {
            if self.byte(at) != b'"' {
                return fail(at, Fault::Name);
            }
            let (end, escaped) = self.string(at)?;
            let step = match escaped {
                false => steps.named(&self.text[at + 1..end - 1]),
                true => find_escaped(steps, &self.text[at..end]),
            };
            at = self.skip_space(end);
            if self.byte(at) != b':' {
                return fail(at, Fault::Colon);
            }
            at = self.child(self.skip_space(at + 1), step, depth)?;
            at = self.skip_space(at);
            match self.byte(at) {
                b',' => at = self.skip_space(at + 1),
                b'}' => return Ok(at + 1),
                _ => return fail(at, Fault::ObjectEnd),
            }
        }
    }

    fn array(&mut self, open: usize, steps: &'a Steps, depth: usize) -> Scanned {
        let mut at = self.skip_space(open + 1);
        if self.byte(at) == b']' {
            return Ok(at + 1);
        }
        let mut index = 0;
        loop {
            at = self.child(at, steps.at(index), depth)?;
            at = self.skip_space(at);
            match self.byte(at) {
                b',' => at = self.skip_space(at + 1),
                b']' => return Ok(at + 1),
                _ => return fail(at, Fault::ArrayEnd),
            }
            index += 1;
        }
    }

    /// Also says whether the string has an escape.
    #[inline(always)]
    fn string(&mut self, open: usize) -> Result<(usize, bool), SyntaxError> {
        let at = runs::ascii(self.text, open + 1);
        match self.byte(at) {
            b'"' => Ok((at + 1, false)),
            _ => self.rest_of_string(at),
        }
    }

    #[inline(never)]
    fn rest_of_string(&mut self, mut at: usize) -> Result<(usize, bool), SyntaxError> {
        let mut escaped = false;
        loop {
            match self.byte(at) {
                b'"' => return Ok((at + 1, escaped)),
                b'\\' => (at, escaped) = (runs::ascii(self.text, self.escape(at)?), true),
                _ if at == self.text.len() => return fail(at, Fault::Quote),
                ..b' ' => return fail(at, Fault::Control),
                _ => (at, self.is_ascii) = (runs::unescaped(self.text, at), false),
            }
        }
    }

    fn escape(&self, backslash: usize) -> Scanned {
        let is_hex = |digit: usize| self.byte(backslash + digit).is_ascii_hexdigit();
        match self.byte(backslash + 1) {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(backslash + 2),
            b'u' if (2..6).all(is_hex) => Ok(backslash + 6),
            _ => fail(backslash, Fault::Escape),
        }
    }

    #[inline(always)]
    fn number(&self, start: usize) -> Scanned {
        let mut at = start + usize::from(self.byte(start) == b'-');
        at = if self.byte(at) == b'0' {
            at + 1
        } else {
            self.digits(at)?
        };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Scanned {
        let at = runs::digits(self.text, start);
        if at == start {
            fail(at, Fault::Digit)
        } else {
            Ok(at)
        }
    }
}

#[cold]
fn find_escaped<'a>(steps: &'a Steps, quoted: &[u8]) -> Option<&'a Step> {
    steps.list.first()?;
    steps.named(serde_json::from_slice::<String>(quoted).ok()?.as_bytes())
}

#[inline(always)]
fn fail<T>(offset: usize, fault: Fault) -> Result<T, SyntaxError> {
    Err(SyntaxError { offset, fault })
}
