//! Recognises a row of totals, which as a record would double every sum downstream.

use super::cells::{Cell, Dialect};
use super::options::Choice;
use crate::codecs::decode::fault::Fault;

const LABELS: [&str; 5] = ["total", "totals", "subtotal", "sum", "grand total"];

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub choice: Option<Choice>,
    /// The first column holds ids or dates, so a label is no value of it.
    pub is_label_odd: bool,
}

impl Totals {
    /// Whether a well-formed row is to be passed over. Fails if it is plainly no record, and the
    /// user has not chosen.
    #[inline]
    pub fn skips(self, row: &[u8], dialect: Dialect, width: usize) -> Result<bool, Fault> {
        // Most rows are turned away by their first letters.
        let start = row.strip_prefix(b"\"").unwrap_or(row).first_chunk();
        let start = start.map(|start: &[u8; 3]| start.map(|letter| letter | 0x20));
        match start.as_ref() {
            Some(b"tot" | b"sub" | b"sum" | b"gra") => self.judge(row, dialect, width),
            _ => Ok(false),
        }
    }

    #[cold]
    fn judge(self, row: &[u8], dialect: Dialect, width: usize) -> Result<bool, Fault> {
        let mut cells = dialect.cells(row).flatten().take(width);
        let is_labelled = cells.next().is_some_and(|cell| {
            let label = cell.inside().trim_ascii();
            let label = label.strip_suffix(b":").unwrap_or(label);
            (LABELS.iter()).any(|known| known.as_bytes().eq_ignore_ascii_case(label))
        });
        if !is_labelled {
            return Ok(false);
        }
        let (blanks, figures): (Vec<_>, Vec<_>) = cells.partition(|cell| cell.is_blank());
        let is_figure = |cell: &Cell| cell.inside().iter().any(u8::is_ascii_digit);
        match self.choice {
            _ if figures.is_empty() || !figures.iter().all(is_figure) => Ok(false),
            Some(choice) => Ok(choice == Choice::Skip),
            None if self.is_label_odd || !blanks.is_empty() => Err(Fault::Totals),
            None => Ok(false),
        }
    }
}
