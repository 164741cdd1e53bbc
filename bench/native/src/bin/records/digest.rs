use std::io::{self, BufRead};

use xxhash_rust::xxh3::xxh3_64;

/// Stands for a run of lines, so that the expected output need not be kept.
#[derive(Default, serde::Serialize)]
pub struct Digest {
    lines: u64,
    bytes: u64,
    /// The same for the same lines in any order.
    content: u64,
    order: u64,
}

impl Digest {
    pub fn of(mut input: impl BufRead) -> io::Result<Self> {
        let (mut digest, mut line) = (Self::default(), Vec::new());
        while input.read_until(b'\n', &mut line)? > 0 {
            digest.add(&line);
            line.clear();
        }
        Ok(digest)
    }

    /// Adds a line, with its line end.
    pub fn add(&mut self, line: &[u8]) {
        let hash = xxh3_64(line);
        self.lines += 1;
        self.bytes += line.len() as u64;
        self.content = self.content.wrapping_add(hash);
        self.order = self.order.wrapping_add(hash.wrapping_mul(self.lines));
    }
}
