//! Tells whether a text needs no escapes, in JSON or in a COPY. Most are short, and the host checks
//! its clock at the top of every loop, so it takes a word at a time.

const ONES: u64 = u64::MAX / 0xff;

/// Whether it has no backslash and no control character.
#[inline(always)]
pub fn is_bare(text: &str) -> bool {
    let bytes = text.as_bytes();
    if let Some(last) = bytes.last_chunk() {
        return is_bare_word(*last) && bytes.as_chunks().0.iter().all(|it| is_bare_word(*it));
    }
    is_bare_word(match *bytes {
        [a, b, c, d, ..] => {
            let [e, f, g, h] = *bytes.last_chunk().expect("it has four");
            [a, b, c, d, e, f, g, h]
        }
        [a, b, c] => [a, b, c, a, a, a, a, a],
        [a, b] => [a, b, a, a, a, a, a, a],
        [a] => [a; 8],
        [] => return true,
    })
}

#[inline(always)]
fn is_bare_word(bytes: [u8; 8]) -> bool {
    let has_less = |word: u64, than: u8| word.wrapping_sub(ONES * u64::from(than)) & !word;
    let word = u64::from_le_bytes(bytes);
    (has_less(word, b' ') | has_less(word ^ (ONES * u64::from(b'\\')), 1)) & (ONES * 0x80) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_character_is_found_at_any_place_and_no_other_is() {
        for length in 0..26 {
            for place in 0..=length {
                for character in '\0'..='\u{150}' {
                    let mut text = " ".repeat(length);
                    text.insert(place, character);
                    let is_odd = character < ' ' || character == '\\';
                    assert_eq!(is_bare(&text), !is_odd, "{text:?}");
                }
            }
        }
    }
}
