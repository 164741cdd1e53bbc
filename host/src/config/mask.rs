//! Keeps credentials that were typed into a pipeline file out of the errors that quote it.

use std::ops::Range;

/// The ends of keys whose values are credentials, such as `sasl.password`.
const SECRET_KEYS: [&str; 4] = ["password", "token", "secret", "authorization"];

/// The characters of a line, with stars for those of a credential. The line need not be valid.
pub(super) fn masked(line: &str) -> Vec<char> {
    let lower = line.to_ascii_lowercase();
    let after = |word| (lower.match_indices(word)).map(|(start, word)| start + word.len());
    let values = SECRET_KEYS.into_iter().flat_map(after);
    let hidden: Vec<_> = (values.filter_map(|end| value_after(line, end)))
        .chain(after("://").filter_map(|start| url_password(line, start)))
        .filter(|range| !line[range.clone()].contains("${"))
        .collect();
    let show = |(at, character)| match hidden.iter().any(|range| range.contains(&at)) {
        true => '*',
        false => character,
    };
    line.char_indices().map(show).collect()
}

fn value_after(line: &str, key_end: usize) -> Option<Range<usize>> {
    let rest = line[key_end..].trim_start_matches(['"', '\'', ' ', '\t']);
    let value = rest.strip_prefix('=')?.trim_start();
    let (value, ends) = match value.split_at_checked(1) {
        Some((quote @ ("\"" | "'"), inside)) => (inside, quote),
        _ => (value, " ,}"),
    };
    let mut escaped = false;
    let length = value.find(|character| {
        let was_escaped = escaped;
        escaped = !was_escaped && character == '\\' && ends == "\"";
        !was_escaped && ends.contains(character)
    });
    let start = line.len() - value.len();
    Some(start..start + length.unwrap_or(value.len()))
}

fn url_password(line: &str, start: usize) -> Option<Range<usize>> {
    let url = line[start..].split(['"', '\'', ' ']).next()?;
    let login = &url[..url.rfind('@')?];
    Some(start + login.find(':')? + 1..start + login.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_become_stars_and_all_else_keeps_its_place() {
        for (line, expected) in [
            (
                r#"{ password = "a\"é", b = 1 }"#,
                r#"{ password = "****", b = 1 }"#,
            ),
            (
                r#""sasl.password"='a\', c = 'd'"#,
                r#""sasl.password"='**', c = 'd'"#,
            ),
            ("Authorization = 'Bearer x", "Authorization = '********"),
            ("{ token = oops, a = 1 }", "{ token = ****, a = 1 }"),
            ("url = 'db://u:p@/w@h:1/d'", "url = 'db://u:****@h:1/d'"),
        ] {
            assert_eq!(String::from_iter(masked(line)), expected);
        }
        for line in [
            "password = '${PW}'",
            "token_file = 'a'",
            "'db://u@h:1'",
            "token =",
        ] {
            assert_eq!(String::from_iter(masked(line)), line);
        }
    }
}
