//! A text file that a person wrote, and errors that point into it.

use std::path::PathBuf;

use penstock_core::text::printable;

use super::mask;

/// How much of a line an error shows on each side of the place.
const CONTEXT_CHARACTERS: usize = 100;

/// Bad usage or settings, said in full. It may have several lines.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(pub String);

#[derive(Clone, PartialEq)]
pub(super) struct Document {
    pub path: PathBuf,
    pub text: String,
}

impl Document {
    /// An error that shows the line at the byte `offset`, without anything that may be a secret.
    pub fn error(&self, offset: usize, message: impl AsRef<str>) -> ConfigError {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let number = before.matches('\n').count() + 1;
        let start = before.rfind('\n').map_or(0, |end| end + 1);
        let column = before[start..].chars().count() + 1;
        let line = self.masked_line(start);
        let (before, after) = line.split_at(column - 1);
        let shown = |text: &[char]| printable(&String::from_iter(text).replace('\t', " "));
        let left = shown(&before[before.len().saturating_sub(CONTEXT_CHARACTERS)..]);
        let right = shown(&after[..after.len().min(CONTEXT_CHARACTERS)]);
        let (gutter, indent) = (
            " ".repeat(number.to_string().len()),
            " ".repeat(left.chars().count()),
        );
        ConfigError(format!(
            "{}:{number}:{column}: {}\n {number} | {left}{right}\n {gutter} | {indent}^",
            printable(&self.path.to_string_lossy()),
            printable(message.as_ref()),
        ))
    }

    fn masked_line(&self, start: usize) -> Vec<char> {
        let hidden = mask::hidden(&self.text);
        let show = |(index, character)| {
            let at = start + index;
            match hidden.get(hidden.partition_point(|range| range.end <= at)) {
                Some(range) if range.contains(&at) => '*',
                _ => character,
            }
        };
        let line = self.text[start..].split('\n').next().unwrap_or_default();
        line.char_indices().map(show).collect()
    }
}
