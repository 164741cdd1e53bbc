//! Checks a value's syntax (RFC 8259) and finds the wanted fields, in one pass and without
//! allocating. serde_json can skip a value, but then sets no limit on its depth.

use std::fmt;
use std::ops::Range;

use crate::fields::{Fields, ROOT, Step};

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
        high_bits: 0,
    };
    let end = scanner.value(scanner.skip_space(0), fields.steps(ROOT), 0)?;
    let end = scanner.skip_space(end);
    if end < text.len() {
        return fail(end, Fault::Trailing);
    }
    if scanner.high_bits & each(0x80) != 0
        && let Err(error) = simdutf8::compat::from_utf8(text)
    {
        return fail(error.valid_up_to(), Fault::Encoding);
    }
    Ok(())
}

#[inline(always)]
pub fn is_space(byte: u8) -> bool {
    byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

struct Scanner<'a> {
    text: &'a [u8],
    fields: &'a Fields,
    found: &'a mut Found,
    /// The bytes of all strings, or-ed together, so that ASCII needs no second pass.
    high_bits: u64,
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
    fn value(&mut self, at: usize, steps: &'a [Step], depth: usize) -> Scanned {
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
        let steps = step.map_or(&[][..], |step| self.fields.steps(step.node));
        if !steps.is_empty() {
            self.forget(steps);
        }
        let end = self.value(at, steps, depth)?;
        if let Some(step) = step {
            self.found[step.node] = Some(at..end);
        }
        Ok(end)
    }

    /// When a name repeats, the last one counts, and what was found under the others does not.
    fn forget(&mut self, steps: &[Step]) {
        for step in steps {
            self.found[step.node] = None;
            self.forget(self.fields.steps(step.node));
        }
    }

    fn object(&mut self, open: usize, steps: &'a [Step], depth: usize) -> Scanned {
        let mut at = self.skip_space(open + 1);
        if self.byte(at) == b'}' {
            return Ok(at + 1);
        }
        loop {
            if self.byte(at) != b'"' {
                return fail(at, Fault::Name);
            }
            let (end, escaped) = self.string(at)?;
            let step = match (steps, escaped) {
                ([], _) => None,
                (_, false) => find(steps, &self.text[at + 1..end - 1]),
                (_, true) => find_escaped(steps, &self.text[at..end]),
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

    fn array(&mut self, open: usize, steps: &'a [Step], depth: usize) -> Scanned {
        let mut at = self.skip_space(open + 1);
        if self.byte(at) == b']' {
            return Ok(at + 1);
        }
        let mut index = 0;
        loop {
            at = self.child(
                at,
                steps.iter().find(|step| step.index == Some(index)),
                depth,
            )?;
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
        let mut at = open + 1;
        let mut escaped = false;
        loop {
            while let Some(&chunk) = self.text[at..].first_chunk() {
                let word = u64::from_le_bytes(chunk);
                self.high_bits |= word;
                let stops =
                    below(word, b' ') | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1);
                if stops != 0 {
                    at += stops.trailing_zeros() as usize / 8;
                    break;
                }
                at += 8;
            }
            match self.byte(at) {
                b'"' => return Ok((at + 1, escaped)),
                b'\\' => (at, escaped) = (self.escape(at)?, true),
                _ if at == self.text.len() => return fail(at, Fault::Quote),
                ..b' ' => return fail(at, Fault::Control),
                byte => {
                    self.high_bits |= u64::from(byte);
                    at += 1;
                }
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
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at == start {
            fail(at, Fault::Digit)
        } else {
            Ok(at)
        }
    }
}

#[inline(always)]
fn find<'a>(steps: &'a [Step], name: &[u8]) -> Option<&'a Step> {
    // Names are short, so comparing in place beats a call to `memcmp`.
    let same =
        |wanted: &[u8]| wanted.len() == name.len() && wanted.iter().zip(name).all(|(a, b)| a == b);
    steps.iter().find(|step| same(step.name.as_bytes()))
}

#[cold]
fn find_escaped<'a>(steps: &'a [Step], quoted: &[u8]) -> Option<&'a Step> {
    find(
        steps,
        serde_json::from_slice::<String>(quoted).ok()?.as_bytes(),
    )
}

#[inline(always)]
fn fail<T>(offset: usize, fault: Fault) -> Result<T, SyntaxError> {
    Err(SyntaxError { offset, fault })
}

const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The lowest bit set is the top bit of the first byte under `limit`. Higher ones mean nothing.
#[inline(always)]
fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(each(limit)) & !word & each(0x80)
}
