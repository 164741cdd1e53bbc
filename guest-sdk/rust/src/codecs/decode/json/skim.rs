//! Finds the end of a value by its brackets and quotes alone, in as many pieces as it comes.

/// The state within one value.
#[derive(Default)]
pub struct Skim {
    depth: u64,
    /// A bit for each open bracket, set for an object. The innermost is the lowest.
    objects: u128,
    /// It began inside brackets whose kinds it does not know.
    is_blind: bool,
    in_string: bool,
    is_escaped: bool,
    /// The last byte outside a string that is no white space, or 0 at the start.
    last: u8,
    /// How many bytes came before this piece, before the last string, and up to its end.
    length: u64,
    string: u64,
    closed: u64,
}

pub enum Skimmed {
    /// The value takes this much of the piece.
    Ended(usize),
    /// Its brackets and quotes cannot be trusted beyond this many bytes from its start.
    Broken(u64),
    NeedMore,
}

impl Skim {
    /// For the rest of this many open arrays and objects.
    pub fn inside(depth: usize) -> Skim {
        Skim {
            depth: depth as u64,
            is_blind: true,
            last: b',',
            ..Skim::default()
        }
    }

    /// Whether the end of the input would end the value, as it does a number.
    pub fn may_end(&self) -> bool {
        self.depth == 0 && !self.in_string
    }

    pub fn run(&mut self, piece: &[u8]) -> Skimmed {
        let mut index = 0;
        while let Some(&byte) = piece.get(index) {
            if !self.in_string {
                let is_scalar = self.depth == 0 && self.last != 0;
                if is_scalar && matches!(byte, b',' | b']' | b'}' | b'\r' | b'\n') {
                    return Skimmed::Ended(index);
                }
                if byte > b' '
                    && let Some(skimmed) = self.token(byte, index)
                {
                    return skimmed;
                }
            } else if !std::mem::take(&mut self.is_escaped) {
                let Some(plain) = memchr::memchr3(b'"', b'\\', b'\n', &piece[index..]) else {
                    break;
                };
                index += plain;
                match piece[index] {
                    b'"' => (self.in_string, self.closed) = (false, self.length + index as u64 + 1),
                    b'\\' => self.is_escaped = true,
                    _ => return Skimmed::Broken(self.string),
                }
            }
            index += 1;
        }
        self.length += piece.len() as u64;
        Skimmed::NeedMore
    }

    fn token(&mut self, byte: u8, index: usize) -> Option<Skimmed> {
        let (last, here) = (self.last, self.length + index as u64);
        let in_object = self.objects & 1 == 1;
        self.last = byte;
        match byte {
            b'"' => (self.in_string, self.string) = (true, here),
            // The last quote may have opened a string, and not closed one.
            _ if here == self.closed && last == b'"' && !b",:]}".contains(&byte) => {
                return Some(Skimmed::Broken(self.string));
            }
            b'{' | b'[' if (in_object && last != b':') || (self.depth == 0 && last != 0) => {
                return Some(Skimmed::Broken(here));
            }
            b'{' | b'[' => {
                self.objects = self.objects << 1 | u128::from(byte == b'{');
                self.depth += 1;
            }
            b'}' | b']' if self.depth > 0 => {
                if in_object != (byte == b'}') && !self.is_blind {
                    return Some(Skimmed::Broken(here));
                }
                (self.objects, self.depth) = (self.objects >> 1, self.depth - 1);
                return (self.depth == 0).then_some(Skimmed::Ended(index + 1));
            }
            b':' if self.depth == 0 => return Some(Skimmed::Broken(here)),
            _ => {}
        }
        None
    }
}
