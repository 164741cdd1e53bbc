//! How a value goes into a destination so that it stays one name. No value here is empty.

use std::fmt::Write;

/// Appends a value, or says why it cannot, going on from "it".
pub type Escape = fn(value: &str, out: &mut String) -> Result<(), &'static str>;

/// For a path. What would add a folder, hide the file or trouble a file system is percent-encoded,
/// so different values give different files.
pub fn file_name(value: &str, out: &mut String) -> Result<(), &'static str> {
    percent_encode(value, out, |at, character| {
        character.is_control()
            || r#"/\%:*?"'<>|"#.contains(character)
            || (at, character) == (0, '.')
    });
    Ok(())
}

/// For the path or query of a URL.
pub fn url(value: &str, out: &mut String) -> Result<(), &'static str> {
    // Servers resolve these even when they are encoded.
    if matches!(value, "." | "..") {
        return Err("would lead to another folder");
    }
    percent_encode(value, out, |_, it| {
        !it.is_ascii_alphanumeric() && !"-._~".contains(it)
    });
    Ok(())
}

/// For a broker's topic, whose name has no escapes.
pub fn topic(value: &str, out: &mut String) -> Result<(), &'static str> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
    if !value.chars().all(is_allowed) || matches!(value, "." | "..") {
        return Err("is no name of ASCII letters, digits, `-`, `.` and `_`");
    }
    out.push_str(value);
    Ok(())
}

/// For one line of text, such as the value of an HTTP header.
pub fn line(value: &str, out: &mut String) -> Result<(), &'static str> {
    if value.contains(char::is_control) {
        return Err("has a control character");
    }
    out.push_str(value);
    Ok(())
}

/// For a name that may hold anything, such as a key in Redis.
pub fn verbatim(value: &str, out: &mut String) -> Result<(), &'static str> {
    out.push_str(value);
    Ok(())
}

fn percent_encode(value: &str, out: &mut String, needs_it: impl Fn(usize, char) -> bool) {
    for (at, character) in value.char_indices() {
        if needs_it(at, character) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(out, "%{byte:02X}");
            }
        } else {
            out.push(character);
        }
    }
}
