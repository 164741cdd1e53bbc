//! Narrows the failure of a whole batch down to single records.

use std::ops::Range;

use crate::sizing::TIMEOUT_DIVISOR;

/// The halves in which to try again the records, or the writes, that have `failed` together.
/// `None` if there is only one, which has then failed alone.
pub fn bisect(failed: Range<usize>) -> Option<Vec<Range<usize>>> {
    divide(failed, 2)
}

/// Like [`bisect`], in smaller parts, since each further try may cost another timeout.
pub(crate) fn bisect_after_timeout(failed: Range<usize>) -> Option<Vec<Range<usize>>> {
    divide(failed, TIMEOUT_DIVISOR)
}

fn divide(failed: Range<usize>, parts: usize) -> Option<Vec<Range<usize>>> {
    let (size, end) = (failed.len().div_ceil(parts), failed.end);
    let part = |start| start..end.min(start + size);
    (failed.len() > 1).then(|| failed.step_by(size).map(part).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_cover_what_failed_in_order_until_one_record_is_left() {
        assert_eq!(bisect(3..8), Some(vec![3..6, 6..8]));
        assert_eq!(bisect_after_timeout(0..3), Some(vec![0..1, 1..2, 2..3]));
        assert_eq!(bisect_after_timeout(0..64).unwrap().len(), 8);
        assert_eq!((bisect(3..4), bisect(3..3)), (None, None));
    }
}
