//! Text as a cell of a CSV file (RFC 4180).

/// A spreadsheet takes a cell that starts so for a formula. Some do with the full-width forms too.
const FORMULA_STARTS: [&str; 8] = ["=", "+", "-", "@", "＝", "＋", "－", "＠"];

/// Empty text is in quotes, and so differs from a null.
pub fn write(text: &[u8], escape_formulas: bool, out: &mut Vec<u8>) {
    // Some readers split at a semicolon or a tab, or trim spaces.
    let is_special = |byte: &u8| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t');
    let is_quoted = matches!(text, [] | [b' ', ..] | [.., b' ']) || text.iter().any(is_special);
    out.extend(is_quoted.then_some(b'"'));
    out.extend((escape_formulas && is_formula(text)).then_some(b'\''));
    if !is_quoted {
        return out.extend_from_slice(text);
    }
    for piece in text.split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
}

fn is_formula(text: &[u8]) -> bool {
    if text.first().is_none_or(u8::is_ascii_alphanumeric) {
        return false;
    }
    match text.trim_ascii() {
        // Alone, as for a missing value, a sign is text.
        [b'+' | b'-'] => false,
        [b'+' | b'-', rest @ ..] => !is_number(rest),
        text => (FORMULA_STARTS.iter()).any(|start| text.starts_with(start.as_bytes())),
    }
}

/// Such as `5`, `.5`, `1,234.50`, `1.5e-3` and `12%`.
fn is_number(text: &[u8]) -> bool {
    let text = text.strip_suffix(b"%").unwrap_or(text);
    let mut parts = text.splitn(2, |byte| matches!(byte, b'e' | b'E'));
    let digits = parts.next().unwrap_or_default();
    let is_exponent = |text: &[u8]| {
        let ([b'+' | b'-', digits @ ..] | digits) = text;
        !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
    };
    digits.iter().any(u8::is_ascii_digit)
        && (digits.iter()).all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','))
        && parts.next().is_none_or(is_exponent)
}
