//! Splits a row into its cells.

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    /// Spaces around a cell are not part of it.
    pub trim: bool,
}

pub struct Cell<'a> {
    /// Without its outer quotes, but with inner ones still doubled.
    text: &'a [u8],
    quoted: bool,
}

/// A quote that never closes, or that has text behind it.
pub struct BadQuote;

impl Dialect {
    /// The cells of a row, up to and including the first bad one.
    pub fn cells(self, row: &[u8]) -> impl Iterator<Item = Result<Cell<'_>, BadQuote>> {
        let mut rest = Some(row);
        std::iter::from_fn(move || {
            let cell = self.first_cell(rest.take()?);
            Some(cell.map(|(cell, behind)| {
                rest = behind.get(1..);
                cell
            }))
        })
    }

    /// Whether a row holds nothing but separators and white space.
    pub fn is_blank(self, row: &[u8]) -> bool {
        row.iter()
            .all(|&byte| byte == self.separator || byte == b' ' || byte == b'\t')
    }

    /// The first cell of `row`, and the rest from the separator on.
    fn first_cell(self, row: &[u8]) -> Result<(Cell<'_>, &[u8]), BadQuote> {
        let row = if self.trim {
            self.skip_spaces(row)
        } else {
            row
        };
        let Some(inside) = row.strip_prefix(b"\"") else {
            let end = row.iter().position(|&byte| byte == self.separator);
            let (text, rest) = row.split_at(end.unwrap_or(row.len()));
            let text = if self.trim {
                text.trim_ascii_end()
            } else {
                text
            };
            return Ok((
                Cell {
                    text,
                    quoted: false,
                },
                rest,
            ));
        };
        let mut end = 0;
        loop {
            end += memchr::memchr(b'"', &inside[end..]).ok_or(BadQuote)?;
            if inside.get(end + 1) != Some(&b'"') {
                break;
            }
            end += 2;
        }
        let (text, rest) = (&inside[..end], self.skip_spaces(&inside[end + 1..]));
        if rest.first().is_some_and(|&byte| byte != self.separator) {
            return Err(BadQuote);
        }
        Ok((Cell { text, quoted: true }, rest))
    }

    fn skip_spaces(self, text: &[u8]) -> &[u8] {
        let is_padding = |&&byte: &&u8| byte == b' ' && byte != self.separator;
        &text[text.iter().take_while(is_padding).count()..]
    }
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let mut bytes = self.text.iter().copied();
        std::iter::from_fn(move || {
            let byte = bytes.next()?;
            if self.quoted && byte == b'"' {
                bytes.next();
            }
            Some(byte)
        })
    }
}
