//! Splits a row into its cells.

/// Each of several joined files may bring its own.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    pub padding: Padding,
    /// Otherwise a quote is ordinary text.
    pub quoting: bool,
    /// A backslash takes the meaning from the character behind it.
    pub escapes: bool,
}

/// Where spaces and tabs are not part of a cell. Behind a closing quote they never are.
#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Nowhere,
    BeforeQuotes,
    Everywhere,
}

pub struct Cell<'a> {
    /// With its quotes and escapes, but without padding.
    pub written: &'a [u8],
    pub quoted: bool,
    escapes: bool,
}

/// A quote that never closes or that has text behind it, or an escape with nothing behind it.
pub struct BadQuote;

/// A cell, and the rest of its row from the separator on.
type Split<'a> = Result<(Cell<'a>, &'a [u8]), BadQuote>;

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
    #[inline]
    pub fn is_blank(self, row: &[u8]) -> bool {
        row.iter()
            .all(|&byte| byte == self.separator || byte == b' ' || byte == b'\t')
    }

    pub fn is_padding(self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && byte != self.separator
    }

    /// Text seldom holds a tab or a bar, so many programs write such files with no quoting.
    pub fn often_lacks_quoting(self) -> bool {
        matches!(self.separator, b'\t' | b'|')
    }

    pub fn without_quoting(self) -> Dialect {
        Dialect {
            quoting: false,
            ..self
        }
    }

    fn first_cell(self, row: &[u8]) -> Split<'_> {
        let start = match self.padding {
            Padding::Nowhere => row,
            _ => self.skip_padding(row),
        };
        let trims = self.padding == Padding::Everywhere;
        if self.quoting && start.starts_with(b"\"") {
            let split = self.quoted_cell(start);
            // As in `1, "Red" again`, a quote behind a space may be text.
            if split.is_ok() || trims || start.len() == row.len() {
                return split;
            }
        }
        let row = if trims { start } else { row };
        let (text, rest) = row.split_at(self.find(self.separator, row)?);
        let text = if trims { text.trim_ascii_end() } else { text };
        Ok((self.cell(text, false), rest))
    }

    fn quoted_cell(self, row: &[u8]) -> Split<'_> {
        let mut end = 0;
        while row.get(end) == Some(&b'"') {
            end += 1;
            end += self.find(b'"', &row[end..])?;
            if end == row.len() {
                return Err(BadQuote);
            }
            end += 1;
        }
        let rest = self.skip_padding(&row[end..]);
        if rest.first().is_some_and(|&byte| byte != self.separator) {
            return Err(BadQuote);
        }
        Ok((self.cell(&row[..end], true), rest))
    }

    fn cell(self, written: &[u8], quoted: bool) -> Cell<'_> {
        Cell {
            written,
            quoted,
            escapes: self.escapes,
        }
    }

    /// The index of the first `wanted` that is not escaped, or else the length of `text`.
    fn find(self, wanted: u8, text: &[u8]) -> Result<usize, BadQuote> {
        let mut at = 0;
        while let Some(&byte) = text.get(at).filter(|&&byte| byte != wanted) {
            at += 1 + usize::from(self.escapes && byte == b'\\');
        }
        (at <= text.len()).then_some(at).ok_or(BadQuote)
    }

    fn skip_padding(self, text: &[u8]) -> &[u8] {
        let padding = text.iter().take_while(|&&byte| self.is_padding(byte));
        &text[padding.count()..]
    }
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.inside().trim_ascii().is_empty()
    }

    /// Without its outer quotes, but with inner ones still doubled.
    pub fn inside(&self) -> &[u8] {
        let quote = usize::from(self.quoted);
        &self.written[quote..self.written.len() - quote]
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let mut bytes = self.inside().iter().copied().peekable();
        std::iter::from_fn(move || {
            let byte = bytes.next()?;
            match byte {
                b'"' if self.quoted => bytes.next(),
                b'\\' if self.escapes => {
                    let meant = bytes.peek().copied().and_then(unescape);
                    Some(meant.inspect(|_| _ = bytes.next()).unwrap_or(byte))
                }
                _ => Some(byte),
            }
        })
    }
}

/// What a character means behind a backslash, as MySQL and PostgreSQL write them. Before any
/// other letter the backslash stays, since to drop it would garble a path.
fn unescape(byte: u8) -> Option<u8> {
    match byte {
        b'0' => Some(0),
        b'b' => Some(8),
        b't' => Some(b'\t'),
        b'n' => Some(b'\n'),
        b'v' => Some(11),
        b'f' => Some(12),
        b'r' => Some(b'\r'),
        _ => (byte.is_ascii() && !byte.is_ascii_alphanumeric()).then_some(byte),
    }
}

/// Appends a byte of a cell to a JSON string.
#[inline]
pub fn push_escaped(json: &mut Vec<u8>, byte: u8) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    match byte {
        b'"' | b'\\' => json.extend([b'\\', byte]),
        b'\n' => json.extend(b"\\n"),
        b'\r' => json.extend(b"\\r"),
        b'\t' => json.extend(b"\\t"),
        ..b' ' => json.extend([b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        _ => json.push(byte),
    }
}
