//! Compares bytes a word at a time. In wasm, `==` calls a `memcmp` that takes them singly.

/// Short texts, such as most names, need no loop, at whose top the host would check its clock.
#[inline(always)]
pub(crate) fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len()
        && match left.len() {
            0..2 => left.first() == right.first(),
            2..4 => by_ends::<2>(left, right),
            4..8 => by_ends::<4>(left, right),
            8..=16 => by_ends::<8>(left, right),
            _ => by_words(left, right),
        }
}

#[inline(always)]
fn by_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
    left.first_chunk::<N>() == right.first_chunk() && left.last_chunk::<N>() == right.last_chunk()
}

fn by_words(left: &[u8], right: &[u8]) -> bool {
    let mut words = left.as_chunks::<16>().0.iter().zip(right.as_chunks().0);
    left.last_chunk::<16>() == right.last_chunk() && words.all(|(a, b)| a == b)
}

#[cfg(test)]
mod tests {
    use super::same;

    #[test]
    fn texts_that_differ_anywhere_are_told_apart() {
        for len in 0..70 {
            let text = vec![b'a'; len];
            assert!(same(&text, &text.clone()));
            assert!(!same(&text, &vec![b'a'; len + 1]));
            for place in 0..len {
                let mut other = text.clone();
                other[place] = b'b';
                assert!(!same(&text, &other), "{place} of {len}");
            }
        }
    }
}
