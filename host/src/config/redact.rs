//! Keeps what was typed into a pipeline file out of the errors that quote it. Any setting of a
//! plugin may be a secret, so only what is known to be harmless is shown.

use std::ops::Range;

use super::{keys, variables};

/// What stays of a line past the point where it stops making sense.
const PUNCTUATION: &str = " \t=,{}[]\"'#";

/// `text` with a star for each character that is not to be shown. It need not be valid TOML.
pub(super) fn redact(text: &str) -> String {
    let mut scanner = Scanner {
        text,
        at: 0,
        due: Due::Key,
        own_table: true,
        own: false,
        open: Vec::new(),
        hidden: Vec::new(),
    };
    while scanner.at < text.len() {
        scanner.at += scanner.token().unwrap_or_else(|| scanner.rest_of_line());
    }
    let mut hidden = scanner.hidden.iter().peekable();
    let show = |(at, letter)| {
        while hidden.next_if(|range| range.end <= at).is_some() {}
        match hidden.peek() {
            Some(range) if range.contains(&at) && letter != '\n' => '*',
            _ => letter,
        }
    };
    text.char_indices().map(show).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Due {
    Key,
    Value,
    Separator,
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    due: Due,
    /// Whether the path of the last header, and that of the value that is due, are our own.
    own_table: bool,
    own: bool,
    /// What follows a comma in each open list or inline table, and whether its path is our own.
    open: Vec<(Due, bool)>,
    /// In order.
    hidden: Vec<Range<usize>>,
}

impl Scanner<'_> {
    /// Gives the length of the next token, or `None` for a comment or a mistake.
    fn token(&mut self) -> Option<usize> {
        let rest = &self.text[self.at..];
        match (rest.as_bytes()[0], self.due) {
            (b'\n', _) if self.open.is_empty() => self.due = Due::Key,
            (b' ' | b'\t' | b'\n', _) => {}
            (b'#', _) => return None,
            (b',', _) => (self.due, self.own) = *self.open.last()?,
            (b'}' | b']', _) => {
                self.open.pop();
                self.due = Due::Separator;
            }
            (b'{', Due::Value) => {
                self.open.push((Due::Key, self.own));
                self.due = Due::Key;
            }
            (b'[', Due::Value) => self.open.push((Due::Value, self.own)),
            (b'[', _) => {
                let (after, own) = key(rest.trim_start_matches('['))?;
                after.strip_prefix(']')?;
                (self.own_table, self.due) = (own, Due::Separator);
                self.open.clear();
                return Some(rest.len() - after.len());
            }
            (_, Due::Key) => {
                let (after, own) = key(rest)?;
                // With a second one, this is more likely the end of some base64.
                let after = after.strip_prefix('=').filter(|it| !it.starts_with('='))?;
                self.own = own && self.open.last().map_or(self.own_table, |(_, own)| *own);
                self.due = Due::Value;
                return Some(rest.len() - after.len());
            }
            (_, Due::Value) => return self.value(rest),
            (_, Due::Separator) => return None,
        }
        Some(1)
    }

    fn value(&mut self, rest: &str) -> Option<usize> {
        let (inside, length) = string(rest).unwrap_or_else(|| {
            let end = rest.find([' ', '\t', '\n', ',', '}', ']', '#']);
            (0..end.unwrap_or(rest.len()), end.unwrap_or(rest.len()))
        });
        let value = &rest[inside.clone()];
        let is_harmless = ["true", "false"].contains(&value)
            || is_variable(value)
            || (self.own && !value.contains(['@', '=', '?', '\n']));
        if !is_harmless {
            // Text that has lost its quotes may go on past a comma.
            if inside.start == 0 && value.replace('_', "").parse::<f64>().is_err() {
                return None;
            }
            (self.hidden).push(self.at + inside.start..self.at + inside.end);
        }
        self.due = Due::Separator;
        Some(length)
    }

    fn rest_of_line(&mut self) -> usize {
        let line = self.text[self.at..].split('\n').next().unwrap_or_default();
        let words = (line.char_indices()).filter(|(_, letter)| !PUNCTUATION.contains(*letter));
        let at = self.at;
        (self.hidden)
            .extend(words.map(|(index, letter)| at + index..at + index + letter.len_utf8()));
        line.len()
    }
}

/// What follows the dotted key that `rest` begins with, and whether all its parts are our own.
fn key(mut rest: &str) -> Option<(&str, bool)> {
    let mut own = true;
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        let is_bare = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        let bare = rest.len() - rest.trim_start_matches(is_bare).len();
        let (inside, length) = string(rest).unwrap_or((0..bare, bare));
        if length == 0 {
            return None;
        }
        own &= keys::is_own(&rest[inside]);
        rest = rest[length..].trim_start_matches([' ', '\t']);
        match rest.strip_prefix('.') {
            Some(more) => rest = more,
            None => return Some((rest, own)),
        }
    }
}

/// The inside and the whole length of the string that `rest` begins with, closed or not.
fn string(rest: &str) -> Option<(Range<usize>, usize)> {
    let quote = (["\"\"\"", "'''", "\"", "'"].into_iter()).find(|quote| rest.starts_with(quote))?;
    let mut escaped = false;
    for (at, letter) in rest.char_indices().skip(quote.len()) {
        if letter == '\n' && quote.len() == 1 {
            return Some((1..at, at));
        } else if !escaped && rest[at..].starts_with(quote) {
            return Some((quote.len()..at, at + quote.len()));
        }
        escaped = !escaped && letter == '\\' && quote.starts_with('"');
    }
    Some((quote.len()..rest.len(), rest.len()))
}

fn is_variable(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    name.is_some_and(variables::is_variable_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugins_values_become_stars_and_all_else_keeps_its_place() {
        for (text, expected) in [
            (
                r#"c = { p = "a\"é", n = 12 }"#,
                r#"c = { p = "****", n = ** }"#,
            ),
            (r#""a.b"='a\' # was x"#, r#""a.b"='**' # *** *"#),
            ("config.read = ['a', 'b']", "config.read = ['*', '*']"),
            ("[sink.config]\nplugin = 'a'", "[sink.config]\nplugin = '*'"),
            ("k = '''\na=\nb = 1'''", "k = '''\n**\n*****'''"),
            (
                "k = [\n  'a',\n  { b = 'c' },\n]",
                "k = [\n  '*',\n  { b = '*' },\n]",
            ),
            ("k = 'a${B}'", "k = '*****'"),
            ("allow.net = ['u:p@h:1']", "allow.net = ['*******']"),
            // A quote, a comma or a sign is missing.
            ("c = { a = 'x, b = 'y,z=1' }", "c = { a = '*******'*,*=*' }"),
            ("c = { a = 'x' b = 'y' }", "c = { a = '*' * = '*' }"),
            ("c = { a = x,y=1' }", "c = { a = *,*=*' }"),
            ("c = { a: 'x' }", "c = { ** '*' }"),
            ("k = 'Bearer x", "k = '********"),
            ("c2VjcmV0==", "********=="),
        ] {
            assert_eq!(redact(text), expected);
        }
        for text in [
            "[[handler]]\nplugin = skip\nlimits = { cpu = 5, memory = '1MiB' }",
            "[source]\nallow = { read = ['in', 'b'] }\nconfig = { a = true, b = '${PW}' }",
            "token =",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
