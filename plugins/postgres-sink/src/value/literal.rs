//! Applies a column's rules to each part of an array, range or composite in PostgreSQL's own syntax.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

use super::flaw::Outcome;

pub enum Syntax {
    /// With the delimiter of its elements.
    Array(char),
    Range,
    Composite,
}

/// `read` gets each part that is not NULL, behind its index in a composite or else zero. The
/// punctuation is copied as it is, so that the server still refuses a malformed literal.
pub fn rewrite(
    syntax: Syntax,
    text: &str,
    read: impl Fn(usize, &str) -> Outcome<Cow<'_, str>>,
) -> Outcome<Option<String>> {
    let text = text.trim_ascii();
    let (start, marks) = match (&syntax, text.as_bytes()) {
        // Its bounds may come first, as in `[0:1]={a,b}`.
        (Syntax::Array(comma), [b'{' | b'[', ..]) => (text.find('{'), vec!['{', '}', *comma]),
        (Syntax::Range, [b'[' | b'(' | b'{', ..]) => (Some(0), "{[(,)]}".chars().collect()),
        (Syntax::Composite, [b'(', ..]) => (Some(1), vec![',', ')']),
        _ => (None, Vec::new()),
    };
    let Some(start) = start else {
        return Ok(None);
    };
    let is_array = matches!(syntax, Syntax::Array(_));
    let (mut literal, mut rest) = (text[..start].to_owned(), text[start..].chars().peekable());
    for index in 0.. {
        let mut raw = String::new();
        let Some(part) = part(&mut rest, &marks, is_array, &mut raw) else {
            return Ok(None);
        };
        let is = |word: &str| raw.trim_ascii().eq_ignore_ascii_case(word);
        let member = match syntax {
            Syntax::Array(_) => (!is("") && !is("null")).then_some(0),
            Syntax::Range => (!is("") && !is("empty")).then_some(0),
            Syntax::Composite => (!raw.is_empty()).then_some(index),
        };
        match member.map(|member| read(member, &part)).transpose()? {
            Some(text) if text != part => quote(&text, &mut literal),
            _ => literal += &raw,
        }
        match rest.next() {
            Some(mark) => literal.push(mark),
            None => break,
        }
    }
    Ok(Some(literal))
}

pub fn quote(text: &str, literal: &mut String) {
    literal.push('"');
    literal.push_str(&text.replace('\\', r"\\").replace('"', "\\\""));
    literal.push('"');
}

/// The text up to the next mark, without its quoting. `None` if the literal ends within that.
fn part(
    rest: &mut Peekable<Chars<'_>>,
    marks: &[char],
    is_array: bool,
    raw: &mut String,
) -> Option<String> {
    let (mut part, mut is_quoted) = (String::new(), false);
    // An array drops the bare spaces around an element.
    let mut kept = 0;
    while let Some(sign) = rest.next_if(|sign| is_quoted || !marks.contains(sign)) {
        raw.push(sign);
        let is_doubled = sign == '"' && is_quoted && !is_array && rest.peek() == Some(&'"');
        if sign == '\\' || is_doubled {
            let escaped = rest.next()?;
            raw.push(escaped);
            part.push(escaped);
        } else if sign == '"' {
            is_quoted = !is_quoted;
        } else if is_array && !is_quoted && sign.is_ascii_whitespace() {
            part.extend((kept > 0).then_some(sign));
            continue;
        } else {
            part.push(sign);
        }
        kept = part.len();
    }
    part.truncate(kept);
    (!is_quoted).then_some(part)
}
