//! Works out from an input's first bytes how it is to be read.

use super::csv::{self, Head, Table};
use super::encoding::{Encoding, Unit};
use super::framing::{Framing, LineEnds, Multiline, nuls};
use super::id::{Id, Kind};
use super::input::{Extent, Input, Origin, ReadError::Failed, ReadResult};
use super::json::Pointer;
use super::settings::{self, Format, Options};
use super::sniff::{self, Json};
use crate::schema::SchemaId;
use crate::{Error, code};

/// How much is looked at: first enough for nearly any input, then enough for a header with tens of
/// thousands of columns.
const HEAD_SIZES: [u64; 2] = [64 << 10, 1 << 20];

/// How one input is read: its encoding and line ends, and for CSV its dialect and columns.
pub struct Layout {
    pub(super) framing: Framing,
    /// The length of the byte-order mark.
    pub(super) start: u64,
    /// For CSV.
    pub(super) table: Option<Table>,
    /// The longest value.
    pub(super) limit: usize,
    pub(super) rows: Rows,
    pub(super) schema: Option<SchemaId>,
}

/// What makes a row.
pub enum Rows {
    /// A line, or a row of the table.
    Lines,
    /// The lines of a log entry.
    Entries(Multiline),
    /// A JSON value, or an element of an array.
    Json(Option<Pointer>),
    /// A line that was made of a row of a Parquet or Avro file.
    Converted,
}

impl Layout {
    /// The types of the records, if the input has them.
    pub fn schema(&self) -> Option<&SchemaId> {
        self.schema.as_ref()
    }

    /// Looks at the start of `input`, which has been read up to `position`. The extension of `name`
    /// gives the format, unless the options do.
    ///
    /// Gives `None` if there is too little to tell yet, and so no record either. Fails if the input
    /// is ambiguous, or is of no format that can be read.
    pub fn detect<I: Input>(
        input: &I,
        name: &str,
        options: &Options,
        position: &Id,
    ) -> ReadResult<Option<Layout>> {
        options.check_name(name)?;
        let label = input.name();
        let (format, usual_separator) = options.format(name);
        let (format, encoding, csv) = match input.origin() {
            Origin::Text => (format, options.encoding, &options.csv),
            Origin::Sheet => (Format::Csv, Some(Encoding::Utf8), &options.csv.for_sheet()),
            Origin::Rows(schema) => {
                return Ok(Some(Layout {
                    framing: Framing {
                        encoding: Encoding::Binary,
                        line_ends: LineEnds::Lf,
                    },
                    start: 0,
                    table: None,
                    limit: options.max_record,
                    rows: Rows::Converted,
                    schema: schema.map(|schema| schema.register()),
                }));
            }
        };
        let ambiguous = |why: &str| Failed(Error::invalid_config(format!("{label:?}: {why}")));
        let unsupported = |message| Failed(Error::fatal(code::UNSUPPORTED, message));
        let refused = |fault| unsupported(format!("{label:?} {fault}"));
        let not_text = |(what, advice): (&str, &str)| {
            let skip = I::HOW_TO_SKIP;
            refused(format!("is {what}, not lines of text; {advice}, or {skip}"))
        };
        // An input that was begun goes on as it began.
        let is_new = position.end == 0 && position.kind == Kind::Boundary;
        let may_refuse = is_new && !options.takes_any_bytes() && !csv.is_typed;
        // Lines can do without a sample, and probing an archive is slow.
        let offset = nuls::leading(input, format == Format::Csv)?;
        for size in HEAD_SIZES {
            let extent = match input.extent() {
                _ if input.size() > offset + size => Extent::Part,
                Extent::Part => return Ok(None),
                extent => extent,
            };
            let head = input.read(offset, input.size().min(offset + size))?;
            if may_refuse && let Some(signature) = sniff::signature(&head) {
                return Err(not_text(signature));
            }
            let (encoding, mark) = Encoding::detect(&head, encoding).map_err(refused)?;
            let text = encoding.decode_lossily(&head[mark..]);
            let text = text.trim_start_matches('\0');
            if may_refuse && let Some(container) = format.container() {
                let skip = I::HOW_TO_SKIP;
                return Err(refused(format!(
                    "does not start as {container} does; replace it with a whole copy, set `format` to what it is, or {skip}"
                )));
            }
            let mut is_json = position.depth.is_some() || (is_new && format == Format::Json);
            if may_refuse && options.format.is_none() {
                if encoding.unit() == Unit::Byte && sniff::is_binary(&head) {
                    let advice =
                        "to read it anyway, set format = \"lines\" and encoding = \"binary\"";
                    return Err(not_text(("binary data", advice)));
                }
                match sniff::json(text, &settings::extension(name), extent) {
                    _ if options.multiline.is_some() => {}
                    Json::Lines => {}
                    Json::Undecided => return Ok(None),
                    Json::Values => is_json = true,
                }
            }
            let layout = |line_ends, table, rows| Layout {
                framing: Framing {
                    encoding,
                    line_ends,
                },
                start: if offset == 0 { mark as u64 } else { 0 },
                table,
                limit: options.max_record,
                rows,
                schema: None,
            };
            if is_json && encoding.hides_backslashes() {
                let why = "JSON cannot be read in this `encoding`, in which a bracket can be half of a character; convert the file to UTF-8";
                return Err(ambiguous(why));
            }
            if is_json {
                // The first bytes may yet turn out to be a byte-order mark.
                let is_early = text.trim_start_matches('\u{fffd}').is_empty();
                let layout = layout(LineEnds::Any, None, Rows::Json(options.records.clone()));
                return Ok((!is_early || extent != Extent::Growing).then_some(layout));
            }
            if format != Format::Csv {
                let entries = options.multiline.clone().map(|(it, _)| Rows::Entries(it));
                let line_ends = line_ends(text, encoding, offset > 0);
                return Ok(Some(layout(
                    line_ends,
                    None,
                    entries.unwrap_or(Rows::Lines),
                )));
            }
            let whole_lines = match extent {
                Extent::Whole => text.len(),
                _ => text.rfind(['\r', '\n']).map_or(0, |index| index + 1),
            };
            let head = Head {
                text: &text[..whole_lines],
                complete: extent != Extent::Growing,
                usual_separator,
                read: position.line,
            };
            let table = csv::detect(&head, csv).map_err(|why| ambiguous(&why))?;
            match (extent, csv.header_line) {
                _ if table.is_some() => return Ok(Some(layout(LineEnds::Any, table, Rows::Lines))),
                (Extent::Part, _) => {}
                (Extent::Whole, Some(line @ 2..)) if !text.trim().is_empty() => {
                    let why =
                        format!("header_line = {line}, but the file's text ends before that line");
                    return Err(ambiguous(&why));
                }
                _ => return Ok(None),
            }
        }
        let why = "no header ends within its first 1 MiB; if it is not CSV, set format = \"lines\"";
        Err(ambiguous(why))
    }
}

/// A lone CR ends lines only if the first line ends that way.
fn line_ends(text: &str, encoding: Encoding, is_behind_hole: bool) -> LineEnds {
    let first = text.find(['\r', '\n']).map(|index| &text[index..]);
    let has_lf = |end: &str| end.trim_start_matches('\r').starts_with('\n');
    match encoding {
        Encoding::Binary => LineEnds::Lf,
        _ if first.map_or(is_behind_hole, has_lf) => LineEnds::LfOrCrLf,
        _ => LineEnds::Any,
    }
}
