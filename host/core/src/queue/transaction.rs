//! A transaction of the source, which the reader meets only once it has ended. Until then it can
//! be taken back, so a source that fails in the middle of one resumes before it.

use std::collections::BTreeMap;

use tokio::sync::oneshot;

use super::{Entry, Item};
use crate::model::MessageId;

/// A transaction begins or ends once so many records of a batch have been added.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub after: u32,
    pub begins: bool,
}

#[derive(Default)]
pub(super) enum Transaction {
    #[default]
    None,
    Held(Held),
    /// It is too large to hold, so it passes like records that belong to none.
    Oversized,
}

#[derive(Default)]
pub(super) struct Held {
    pub entries: Vec<Entry>,
    pub bytes: usize,
    /// For each topic that it has touched, the last id before it.
    pub ids_before: BTreeMap<String, Option<MessageId>>,
    /// They go behind it, as no commit can answer them earlier.
    pub barriers: Vec<oneshot::Sender<()>>,
}

impl Held {
    /// Lets a commit end behind its last entry.
    pub fn end(&mut self) {
        if let Some(Entry {
            item, boundaries, ..
        }) = self.entries.last_mut()
        {
            let (boundaries, end) = (boundaries.get_or_insert_default(), item.count() as u32);
            if boundaries.last() != Some(&end) {
                boundaries.push(end);
            }
        }
    }
}

/// Whether an item has to wait with an open transaction. An error of the whole source cannot, as
/// it may be why that never ends.
pub(super) fn is_held(item: &Item) -> bool {
    !matches!(item, Item::Error(_, None))
}

/// After how many of `len` records no transaction is open, ascending, and whether one is at the
/// end. `is_open` says whether one is at the start.
pub(super) fn boundaries(len: u32, marks: &[Mark], mut is_open: bool) -> (Vec<u32>, bool) {
    let mut found: Vec<u32> = Vec::with_capacity(marks.len() / 2 + 1);
    let mut from = 0;
    let end = Mark {
        after: len,
        begins: true,
    };
    for (index, mark) in marks.iter().chain([&end]).enumerate() {
        if !is_open {
            let first = found.last().map_or(from, |last| from.max(last + 1));
            found.extend(first..=mark.after);
        }
        if index < marks.len() {
            (from, is_open) = (mark.after, mark.begins);
        }
    }
    (found, is_open)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_lie_between_transactions_and_around_records_of_none() {
        for (was_open, marks, expected, is_open) in [
            (false, &[][..], &[0, 1, 2, 3, 4][..], false),
            (true, &[], &[], true),
            (true, &[(2, false), (2, true)], &[2], true),
            (
                false,
                &[(1, true), (2, true), (3, false)],
                &[0, 1, 3, 4],
                false,
            ),
            (
                true,
                &[(0, false), (0, true), (0, false), (0, true)],
                &[0],
                true,
            ),
        ] {
            let marks = Vec::from_iter(marks.iter().map(|&(after, begins)| Mark { after, begins }));
            assert_eq!(
                boundaries(4, &marks, was_open),
                (expected.to_vec(), is_open)
            );
        }
    }
}
