//! Works out from a file's first bytes how it is to be read.

use penstock_sdk::{Error, code};

use super::window::Opened;
use crate::csv::Table;
use crate::csv::header::{self, Head};
use crate::encoding::Encoding;
use crate::settings::{Config, Format};
use crate::trouble::Trouble;

/// How much is looked at: first enough for nearly any file, then enough for a header with tens of
/// thousands of columns.
const HEAD_SIZES: [u64; 2] = [64 << 10, 1 << 20];

pub struct Layout {
    pub encoding: Encoding,
    /// The length of the byte-order mark.
    pub start: u64,
    pub line_ends: LineEnds,
    /// For CSV.
    pub table: Option<Table>,
    /// Lines that were taken for titles lie above the header.
    pub titled: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineEnds {
    /// LF.
    Lf,
    /// LF or CRLF. A lone CR, as a progress bar writes it, is part of its line.
    LfOrCrLf,
    /// LF, CRLF or CR.
    Any,
}

impl Layout {
    /// Gives `None` if the file has too little in it to tell, and so no record either.
    pub fn detect(
        opened: &Opened,
        topic: &str,
        config: &Config,
        is_whole: bool,
    ) -> Result<Option<Layout>, Trouble> {
        config.check_encoding(topic)?;
        let path = &opened.path;
        let (format, usual_separator) = config.format(topic);
        let ambiguous = |message: String| Error::invalid_config(format!("{path:?}: {message}"));
        for size in HEAD_SIZES {
            let has_all = opened.stat.size <= size;
            let head = opened.read(0, opened.stat.size.min(size))?;
            let (encoding, start) = Encoding::detect(&head, config.encoding)
                .map_err(|fault| Error::fatal(code::UNSUPPORTED, format!("{path:?} {fault}")))?;
            let text = encoding.decode_lossily(&head[start..]);
            let mut layout = Layout {
                encoding,
                start: start as u64,
                line_ends: LineEnds::Any,
                table: None,
                titled: false,
            };
            if format == Format::Lines {
                let first = text.find(['\r', '\n']).map(|index| &text[index..]);
                if encoding == Encoding::Binary {
                    layout.line_ends = LineEnds::Lf;
                } else if first.is_some_and(|end| end.trim_start_matches('\r').starts_with('\n')) {
                    layout.line_ends = LineEnds::LfOrCrLf;
                }
                return Ok(Some(layout));
            }
            let whole_lines = match has_all && is_whole {
                true => text.len(),
                false => text.rfind(['\r', '\n']).map_or(0, |index| index + 1),
            };
            let head = Head {
                text: &text[..whole_lines],
                complete: is_whole || !has_all,
                usual_separator,
            };
            if let Some(found) = header::find(&head, &config.csv).map_err(ambiguous)? {
                (layout.table, layout.titled) = (Some(found.table), found.titled);
                return Ok(Some(layout));
            }
            if has_all {
                return match config.csv.header_line {
                    Some(line @ 2..) if is_whole && !text.trim().is_empty() => Err(ambiguous(
                        format!("header_line = {line}, but the file's text ends before that line"),
                    )
                    .into()),
                    _ => Ok(None),
                };
            }
        }
        Err(ambiguous(
            "no header ends within its first 1 MiB; if it is not CSV, set format = \"lines\""
                .into(),
        )
        .into())
    }
}
