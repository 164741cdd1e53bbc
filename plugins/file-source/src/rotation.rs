//! The names that rotation gives to files.

use penstock_sdk::codecs::decode::{is_archive_name, plain_name};

use crate::disk::Stat;

/// What may stand between a name and the number that rotation adds.
pub const JOINTS: [char; 3] = ['.', '-', '_'];

/// A number with more digits is a date or a time, not a count.
const LONGEST_COUNT: usize = 3;

/// What rotation added to a name.
pub struct Rotation<'a> {
    addition: &'a str,
    /// As in `app.log.1`, rather than `app.1.log`, which could be another program's log.
    pub is_appended: bool,
}

impl<'a> Rotation<'a> {
    /// Recognises `app.log.1`, `app.log-20250131`, `app.1.log` and `app-2025-01-31T10.log` as
    /// rotations of `app.log`, each also with `.gz`.
    pub fn of(name: &str, other: &'a str) -> Option<Rotation<'a>> {
        let (stem, other) = (stem(name), plain_name(other));
        let inserted = || other.strip_prefix(stem)?.strip_suffix(&name[stem.len()..]);
        let appended = other.strip_prefix(name);
        let addition = appended.or_else(inserted)?;
        let is_digit = |letter: char| letter.is_ascii_digit();
        let is_number = addition.starts_with(JOINTS)
            && addition.contains(is_digit)
            && (addition.chars()).all(|letter| is_digit(letter) || ".-_:TZ".contains(letter));
        is_number.then_some(Rotation {
            addition,
            is_appended: appended.is_some(),
        })
    }

    /// Which place it has in a row of counted files.
    pub fn count(&self) -> Option<u32> {
        let digits = &self.addition[1..];
        let count = digits.parse().ok()?;
        (digits.len() <= LONGEST_COUNT).then_some(count)
    }
}

/// Rises from the oldest rotation of `name` to the newest. The older ones are compressed first.
/// Where times tie, a higher count is older and a higher date is newer.
pub fn age(name: &str, path: &str, stat: &Stat) -> (bool, u64, u64, i128) {
    let digits = Rotation::of(name, path)
        .map_or("", |rotation| rotation.addition)
        .replace(|letter: char| !letter.is_ascii_digit(), "");
    let number: i128 = digits.parse().unwrap_or(0);
    let is_count = digits.len() <= LONGEST_COUNT;
    let rank = if is_count { -number } else { number };
    let is_plain = !is_archive_name(path);
    (is_plain, born(path, stat), stat.modified, rank)
}

/// When a rotated file came to be. An archive is made later, but keeps the time of its text.
pub fn born(path: &str, stat: &Stat) -> u64 {
    match is_archive_name(path) || stat.created == 0 {
        true => stat.modified,
        false => stat.created,
    }
}

/// Whether two names differ in their numbers and their compression alone.
pub fn same_shape(one: &str, other: &str) -> bool {
    let words = |name| {
        str::split(plain_name(name), |letter: char| letter.is_ascii_digit())
            .filter(|word| !word.is_empty())
    };
    words(one).eq(words(other))
}

/// `app.log` for `app.log.2.gz`.
pub fn uncounted(path: &str) -> &str {
    let path = plain_name(path);
    match path.rsplit_once('.') {
        Some((name, _)) if Rotation::of(name, path).is_some_and(|it| it.count().is_some()) => name,
        _ => path,
    }
}

/// Where editors, `sed -i` and `patch` leave the file that they replace.
pub fn is_backup(path: &str) -> bool {
    ["~", ".bak", ".orig"].iter().any(|end| path.ends_with(end))
}

/// A path without its extension. Every rotation of it starts with this.
pub fn stem(path: &str) -> &str {
    match path.rsplit_once('.') {
        Some((stem, end)) if !end.contains('/') && end.contains(char::is_alphabetic) => stem,
        _ => path,
    }
}

/// Empty, or ending in a slash.
pub fn folder(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}

pub fn file_name(path: &str) -> &str {
    &path[folder(path).len()..]
}
