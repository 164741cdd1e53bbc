//! Checks a value's syntax (RFC 8259). serde_json can skip a value, but then sets no limit on its
//! depth, and does not say where its parts are.

use std::ops::Range;

use super::error::{Fault, MAX_DEPTH, SyntaxError, malformed};
use super::runs;
use crate::Error;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Hears of each value twice, as it begins and as it ends. Inline its methods.
pub trait Visitor {
    /// What the visitor keeps about a value while that is scanned.
    type Scope: Copy;

    /// A member of an object begins. Its name is in quotes, and may have escapes.
    fn member(&mut self, object: Self::Scope, name: Range<usize>, escaped: bool) -> Self::Scope;

    /// An element of an array begins.
    fn element(&mut self, array: Self::Scope, index: usize) -> Self::Scope;

    /// A value ends. `escaped` is true of a string that has escapes.
    fn value(&mut self, scope: Self::Scope, span: Range<usize>, escaped: bool);

    /// There is white space between two tokens.
    fn space(&mut self) {}
}

/// The offset after what was scanned.
type Scanned = Result<usize, SyntaxError>;

/// A record's value without its byte order mark, or `None` if it is blank.
#[inline(always)]
pub fn content(value: &[u8]) -> Option<&[u8]> {
    let text = value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(value);
    (!is_blank(text)).then_some(text)
}

/// Scans one value, whose scope is `root`. The error is `malformed-record`, with the column.
#[inline]
pub fn scan<V: Visitor>(text: &[u8], visitor: &mut V, root: V::Scope) -> Result<(), Error> {
    let scanner = Scanner {
        text,
        visitor,
        is_ascii: true,
    };
    scanner.whole(root).map_err(|error| malformed(text, error))
}

/// Scans the value that `text` starts with, and gives its length if it is valid.
#[inline]
pub(super) fn scan_first<V: Visitor>(
    text: &[u8],
    visitor: &mut V,
    root: V::Scope,
) -> Option<usize> {
    let mut scanner = Scanner {
        text,
        visitor,
        is_ascii: true,
    };
    let end = scanner.value(0, root, 0).ok()?;
    (scanner.is_ascii || simdutf8::basic::from_utf8(&text[..end]).is_ok()).then_some(end)
}

/// Looks at the first byte apart, so that most calls enter no loop.
#[inline(always)]
fn is_blank(text: &[u8]) -> bool {
    text.first()
        .is_none_or(|&first| is_space(first) && text.iter().copied().all(is_space))
}

#[inline(always)]
fn is_space(byte: u8) -> bool {
    byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

struct Scanner<'a, V> {
    text: &'a [u8],
    visitor: &'a mut V,
    /// So far. If it stays so, the encoding needs no second pass.
    is_ascii: bool,
}

impl<V: Visitor> Scanner<'_, V> {
    fn whole(mut self, root: V::Scope) -> Result<(), SyntaxError> {
        let start = self.skip_space(0);
        let end = self.value(start, root, 0)?;
        if !is_blank(&self.text[end..]) {
            return fail(self.skip_space(end), Fault::Trailing);
        }
        if !self.is_ascii
            && let Err(error) = simdutf8::compat::from_utf8(self.text)
        {
            return fail(error.valid_up_to(), Fault::Encoding);
        }
        Ok(())
    }

    /// Past the end this is NUL, which is valid nowhere.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn skip_space(&mut self, at: usize) -> usize {
        // The host checks its clock at the top of every loop, so most calls should not enter one.
        if self.byte(at) > b' ' {
            return at;
        }
        self.skip_some_space(at)
    }

    #[inline(never)]
    fn skip_some_space(&mut self, mut at: usize) -> usize {
        self.visitor.space();
        while is_space(self.byte(at)) {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value(&mut self, at: usize, scope: V::Scope, depth: usize) -> Scanned {
        let (end, escaped) = match self.byte(at) {
            b'"' => self.string(at)?,
            b'-' | b'0'..=b'9' => (self.number(at)?, false),
            b'{' | b'[' if depth == MAX_DEPTH => return fail(at, Fault::Depth),
            b'{' => (self.object(at, scope, depth + 1)?, false),
            b'[' => (self.array(at, scope, depth + 1)?, false),
            _ => match self.text[at..] {
                [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => (at + 4, false),
                [b'f', b'a', b'l', b's', b'e', ..] => (at + 5, false),
                _ => return fail(at, Fault::Value),
            },
        };
        self.visitor.value(scope, at..end, escaped);
        Ok(end)
    }

    fn object(&mut self, open: usize, scope: V::Scope, depth: usize) -> Scanned {
        let mut at = self.skip_space(open + 1);
        if self.byte(at) == b'}' {
            return Ok(at + 1);
        }
        loop {
            if self.byte(at) != b'"' {
                return fail(at, Fault::Name);
            }
            let (end, escaped) = self.string(at)?;
            let member = self.visitor.member(scope, at..end, escaped);
            at = self.skip_space(end);
            if self.byte(at) != b':' {
                return fail(at, Fault::Colon);
            }
            at = self.skip_space(at + 1);
            at = self.value(at, member, depth)?;
            at = self.skip_space(at);
            match self.byte(at) {
                b',' => at = self.skip_space(at + 1),
                b'}' => return Ok(at + 1),
                _ => return fail(at, Fault::ObjectEnd),
            }
        }
    }

    fn array(&mut self, open: usize, scope: V::Scope, depth: usize) -> Scanned {
        let mut at = self.skip_space(open + 1);
        if self.byte(at) == b']' {
            return Ok(at + 1);
        }
        let mut index = 0;
        loop {
            let element = self.visitor.element(scope, index);
            at = self.value(at, element, depth)?;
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

#[inline(always)]
fn fail<T>(offset: usize, fault: Fault) -> Result<T, SyntaxError> {
    Err(SyntaxError { offset, fault })
}
