//! Lets a row that failed be mended as a row. Its error carries all that parsing it again takes,
//! since its file may be gone or changed by then.

use serde::{Deserialize, Serialize};

use super::cells::Padding;
use super::options::Options;
use super::table::Table;
use crate::codecs::decode::fault::Fault;
use crate::{Error, Result, code};

/// The host cuts a longer detail, so the names of a wide table go in several.
const DETAIL_BYTES: usize = 4000;

/// It also keeps only so many details.
const MAX_NAME_BYTES: usize = 24 * DETAIL_BYTES;

#[derive(Serialize, Deserialize)]
struct Dialect {
    separator: char,
    /// As the setting of this name would have it.
    trim: Option<bool>,
    /// The host hides secrets in details, and a column's name may look like one.
    columns_crc: u32,
}

impl Table {
    pub fn describe_form(&self, mut error: Error) -> Error {
        let columns = serde_json::json!(self.names).to_string();
        if self.is_typed() || columns.len() > MAX_NAME_BYTES {
            return error;
        }
        let dialect = Dialect {
            separator: self.dialect.separator.into(),
            trim: match self.dialect.padding {
                Padding::Nowhere => Some(false),
                Padding::BeforeQuotes => None,
                Padding::Everywhere => Some(true),
            },
            columns_crc: crc32fast::hash(columns.as_bytes()),
        };
        error = error.with_detail("form", "csv");
        let mut rest = columns.as_str();
        while !rest.is_empty() {
            let (piece, behind) = rest.split_at(rest.floor_char_boundary(DETAIL_BYTES));
            (error, rest) = (error.with_detail("columns", piece), behind);
        }
        error.with_detail("dialect", serde_json::json!(dialect))
    }

    fn of_form(details: &[(String, String)], options: &Options) -> Option<Self> {
        let joined = |name: &str| {
            String::from_iter(details.iter().filter(|it| it.0 == name).map(|it| &*it.1))
        };
        let (columns, dialect): (_, Dialect) = (
            joined("columns"),
            serde_json::from_str(&joined("dialect")).ok()?,
        );
        (crc32fast::hash(columns.as_bytes()) == dialect.columns_crc).then_some(())?;
        let padding = match dialect.trim {
            Some(false) => Padding::Nowhere,
            None => Padding::BeforeQuotes,
            Some(true) => Padding::Everywhere,
        };
        let names: Vec<String> = serde_json::from_str(&columns).ok()?;
        let dialect = options.dialect(dialect.separator.try_into().ok()?, padding);
        (!names.is_empty()).then(|| Self::new(dialect, 0, &names, options))
    }
}

/// A JSON object is taken for the record itself.
pub fn parse_mended(
    details: &[(String, String)],
    row: Vec<u8>,
    options: &Options,
    limit: usize,
) -> Result<Vec<u8>> {
    let refuse =
        |why: &str| Error::bad_record(code::MALFORMED_RECORD, format!("the mended row {why}"));
    let text = str::from_utf8(&row).map_err(|_| refuse("is not UTF-8; save it as that"))?;
    if serde_json::from_str::<serde_json::Map<_, _>>(text).is_ok() {
        return Ok(row);
    }
    let table = Table::of_form(details, options).ok_or_else(|| {
        refuse("has lost the names of its columns; give the record as a JSON object")
    })?;
    let mut cells = table.dialect.cells(&row).flatten();
    if cells.any(|cell| !cell.quoted && cell.written.iter().any(|byte| b"\r\n".contains(byte))) {
        return Err(refuse(
            "has several lines; give one row, and quote a field that holds a line end",
        ));
    }
    match table.record(&row, limit, &mut Vec::new()) {
        Ok(Some(object)) => Ok(object.to_vec()),
        Ok(None) => Err(refuse("is blank")),
        Err(Fault::Width(fields)) => Err(refuse(&format!(
            "has {fields} fields separated by {:?}, for {} columns",
            char::from(table.dialect.separator),
            table.width()
        ))),
        Err(Fault::Quote(field)) => Err(refuse(&format!(
            "has a stray or unclosed quote in field {field}"
        ))),
        Err(_) => Err(refuse("is over the limit; raise `max_record_bytes`")),
    }
}
