//! The names that rotation gives to files.

use crate::disk::Stat;

/// What rotation added to a name.
pub struct Rotation<'a> {
    addition: &'a str,
    /// As in `app.log.1`, rather than `app.1.log`, which could be another program's log.
    pub is_appended: bool,
}

impl<'a> Rotation<'a> {
    /// Recognises `app.log.1`, `app.log-20250131`, `app.1.log` and `app-2025-01-31T10.log` as
    /// rotations of `app.log`.
    pub fn of(name: &str, other: &'a str) -> Option<Rotation<'a>> {
        let stem = stem(name);
        let inserted = || other.strip_prefix(stem)?.strip_suffix(&name[stem.len()..]);
        let appended = other.strip_prefix(name);
        let addition = appended.or_else(inserted)?;
        let is_number = addition.starts_with(['.', '-', '_'])
            && addition.contains(|letter: char| letter.is_ascii_digit())
            && addition
                .chars()
                .all(|letter| letter.is_ascii_digit() || ".-_:TZ".contains(letter));
        is_number.then_some(Rotation {
            addition,
            is_appended: appended.is_some(),
        })
    }

    /// Rises from the oldest file to the newest. Where times tie, a higher count is older and a
    /// higher date is newer.
    pub fn age(rotation: Option<&Rotation>, stat: &Stat) -> (u64, u64, i128) {
        let digits = rotation
            .map_or("", |rotation| rotation.addition)
            .replace(|letter: char| !letter.is_ascii_digit(), "");
        let number: i128 = digits.parse().unwrap_or(0);
        (
            stat.created,
            stat.modified,
            if digits.len() < 4 { -number } else { number },
        )
    }
}

/// Whether two names differ in their numbers alone.
pub fn same_shape(one: &str, other: &str) -> bool {
    let words = |name| {
        str::split(name, |letter: char| letter.is_ascii_digit()).filter(|word| !word.is_empty())
    };
    words(one).eq(words(other))
}

/// A path without its extension. Every rotation of it starts with this.
pub fn stem(path: &str) -> &str {
    let start = folder(path).len();
    path[start..]
        .rfind('.')
        .map_or(path, |dot| &path[..start + dot])
}

/// Empty, or ending in a slash.
pub fn folder(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}
