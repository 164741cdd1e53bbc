//! The records that a transform rejects in one batch. A flood of them has few different errors,
//! and each of those crosses the sandbox boundary once.

use crate::Error;
use crate::same::same;

/// How many errors are remembered at a time.
const SLOTS: usize = 256;

#[derive(Default)]
pub(crate) struct Rejections {
    pub errors: Vec<Error>,
    /// The indexes of the records, and for each that of its error.
    pub rejected: Vec<u32>,
    pub reasons: Vec<u32>,
    /// The index of the latest error whose message has each hash.
    latest: Vec<u32>,
}

impl Rejections {
    #[cold]
    pub fn push(&mut self, index: u32, error: Error) {
        self.latest.resize(SLOTS, 0);
        let reason = &mut self.latest[usize::from(hash(error.message.as_bytes()))];
        if !(self.errors.get(*reason as usize)).is_some_and(|it| is_equal(it, &error)) {
            *reason = self.errors.len() as u32;
            self.errors.push(error);
        }
        self.rejected.push(index);
        self.reasons.push(*reason);
    }

    /// Each record's index, and its error.
    pub fn each(&self) -> impl Iterator<Item = (usize, Error)> {
        let pairs = self.rejected.iter().zip(&self.reasons);
        pairs.map(|(&index, &reason)| (index as usize, self.errors[reason as usize].clone()))
    }
}

/// Both have the cause `BadRecord`.
fn is_equal(one: &Error, other: &Error) -> bool {
    let text = |a: &str, b: &str| same(a.as_bytes(), b.as_bytes());
    let mut details = one.details.iter().zip(&other.details);
    text(&one.message, &other.message)
        && text(&one.code, &other.code)
        && (one.retry_after, one.details.len()) == (other.retry_after, other.details.len())
        && details.all(|(a, b)| text(&a.0, &b.0) && text(&a.1, &b.1))
}

/// A collision only has an error sent again.
fn hash(text: &[u8]) -> u8 {
    let words = text.as_chunks().0.iter().chain(text.last_chunk());
    let mix = |hash: u64, word: &[u8; 8]| {
        (hash.rotate_left(5) ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    };
    words.fold(text.len() as u64, mix).to_be_bytes()[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_keeps_its_own_error_and_equal_ones_are_given_once() {
        let error = |n: usize| Error::bad_record("a", format!("at {}", n / 2)).with_detail("n", n);
        for (kinds, most) in [(1, 1), (2000, 4000)] {
            let (mut all, due) = (
                Rejections::default(),
                (0..4000).map(|n| (n, error(n % kinds))),
            );
            due.clone()
                .for_each(|(index, error)| all.push(index as u32, error));
            assert!(all.each().eq(due));
            assert!((kinds..=most).contains(&all.errors.len()));
        }
    }
}
