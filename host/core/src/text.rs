//! Makes text from records, plugins and the environment safe to show.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytesize::ByteSize;
use parking_lot::RwLock;

/// Hiding shorter values would garble ordinary words and numbers, and protect nothing.
const SHORTEST_SECRET: usize = 4;

/// Each secret and what to show instead, longest first, since one may contain another. It is
/// global because the log is.
static SECRETS: RwLock<Vec<(String, String)>> = RwLock::new(Vec::new());

/// From now on, `value` is shown as `${name}`.
pub fn add_secret(name: &str, value: &str) {
    add(value, &format!("${{{name}}}"));
}

/// From now on, `value` is shown as stars.
pub fn add_typed_secret(value: &str) {
    add(value, "***");
}

fn add(value: &str, shown: &str) {
    // Plugins often quote a setting, and quoting changes some characters.
    let json = serde_json::Value::from(value).to_string();
    let quoted = [format!("{value:?}"), json];
    let escaped = quoted.iter().map(|text| &text[1..text.len() - 1]);
    let forms = escaped.chain([value, value.trim()]).chain(value.lines());
    let mut secrets = SECRETS.write();
    for form in forms.filter(|form| form.len() >= SHORTEST_SECRET) {
        if !secrets.iter().any(|(known, _)| known == form) {
            secrets.push((form.to_owned(), shown.to_owned()));
        }
    }
    secrets.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
}

pub fn has_secrets<'a>(mut texts: impl Iterator<Item = &'a str>) -> bool {
    let secrets = SECRETS.read();
    texts.any(|text| secrets.iter().any(|(secret, _)| text.contains(secret)))
}

pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    let secrets = SECRETS.read();
    if !secrets.iter().any(|(secret, _)| text.contains(secret)) {
        return text.into();
    }
    let (mut hidden, mut rest) = (String::new(), text);
    while let Some(first) = rest.chars().next() {
        // A stand-in is passed over whole, so hiding twice changes nothing.
        let found = secrets.iter().find_map(|(secret, shown)| {
            let form = [shown, secret].into_iter().find(|it| rest.starts_with(*it));
            Some((form?.len(), shown.as_str()))
        });
        let (len, shown) = found.unwrap_or((first.len_utf8(), &rest[..first.len_utf8()]));
        hidden.push_str(shown);
        rest = &rest[len..];
    }
    hidden.into()
}

/// One line for a terminal: no secrets, and nothing that moves the cursor or reorders text.
pub fn printable(text: &str) -> String {
    escape_unsafe(&hide_secrets(text), |it| it.escape_default().to_string())
}

/// Like [`printable`], for a message of our own that has several lines.
pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(hide_secrets(text).lines().map(printable)).join("\n")
}

/// JSON on one line that is also safe on a terminal, since JSON itself escapes too little.
pub fn json_line(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("our types have string keys");
    if !json.contains(is_unsafe) {
        return json;
    }
    escape_unsafe(&json, |character| format!("\\u{:04x}", character as u32))
}

fn escape_unsafe(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            line += &escape(character);
        } else {
            line.push(character);
        }
    }
    line
}

/// The start of a record's bytes, for a person.
pub fn excerpt(bytes: Option<&[u8]>, characters: usize) -> String {
    let Some(bytes) = bytes else {
        return "(null)".into();
    };
    // Enough past the cut that a secret which crosses it is still recognised.
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * characters + 4096)]);
    let start = hide_secrets(&start);
    match start.char_indices().nth(characters) {
        Some((cut, _)) => format!("{}… ({} bytes)", printable(&start[..cut]), bytes.len()),
        None => printable(&start),
    }
}

/// What to tell someone who typed `given` where one of `known` is due.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), name);
    let names = known.iter();
    match names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(nearest) => format!("the nearest is `{nearest}`, of: {}", known.join(", ")),
        None => "there are none here".into(),
    }
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Reads a file that a person wrote, and ends every line with LF. An error names the file.
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    let refuse = |why: String| printable(&format!("{}: {why}", path.display()));
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(format!("cannot read it: {error}")))? as u64 > limit {
        let limit = ByteSize(limit);
        let why = format!("it is larger than {limit}, the limit for such a file");
        return Err(refuse(why));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let whole = text.split('\u{fffd}').next().unwrap_or_default();
        let (line, encoding) = (whole.split('\n').count(), encoding.name());
        let why = format!("line {line} is not {encoding}; save the file as UTF-8");
        return Err(refuse(why));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_never_reach_a_terminal() {
        let hostile = "é\u{1b}[2J\r\n\u{9b}\u{202e}";
        assert_eq!(printable(hostile), r"é\u{1b}[2J\r\n\u{9b}\u{202e}");
        let line = json_line(&hostile);
        assert!(!line.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), hostile);
    }

    #[test]
    fn secrets_are_hidden_when_quoted_nested_or_cut() {
        add_secret("WORD", "hun\"ter2");
        add_secret("URL", "db://hun\"ter2@host");
        add_secret("SELF_NAMED", "SELF");
        assert_eq!(
            hide_secrets(r#"got "hun\"ter2" for db://hun"ter2@host"#),
            r#"got "${WORD}" for ${URL}"#
        );
        assert_eq!(hide_secrets(&hide_secrets("SELF")), "${SELF_NAMED}");
        assert_eq!(excerpt(Some(b"ab hun\"ter2"), 6), "ab ${W… (11 bytes)");
    }
}
