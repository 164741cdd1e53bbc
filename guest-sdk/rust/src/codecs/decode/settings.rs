//! The settings as the user writes them, and their checked form.

use std::collections::HashSet;
use std::time::Duration;

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::compression::{Compression, is_archive_name, plain_name};
use super::csv::{self, Choice};
use super::encoding::Encoding;
use super::framing::Multiline;
use super::json::Pointer;
use crate::{Error, Period, Result, Size};

/// Holds any sane record, and a few copies of it fit a plugin with 64 MiB of memory.
const DEFAULT_MAX_RECORD: Size = Size(8 << 20);

/// A record is held three times over, and WebAssembly can address 4 GiB.
const GREATEST_MAX_RECORD: Size = Size(512 << 20);

/// Logs shrink by 10 to 50 times, and one line over and over by 300. Zeros reach 1,000 with gzip.
const DEFAULT_MAX_EXPANSION: u64 = 500;

/// A logger writes an entry in one go, so this is ample.
const DEFAULT_ENTRY_TIMEOUT: Duration = Duration::from_secs(2);

/// `format`, `encoding`, the limits, and the settings of each format. Make this a field of a
/// source's own settings with `#[serde(flatten)]`, after any other flattened field: it takes all
/// the keys that are left, and refuses unknown ones.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(description = "")]
pub struct Settings(#[serde(deserialize_with = "strictly")] Fields);

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct Fields {
    /// By default it goes by the file's first bytes and its extension. Set `lines` to read any file
    /// that way.
    format: Option<Format>,
    /// A longer line or row fails as `record-too-large`.
    #[serde(default = "default_max_record")]
    max_record_bytes: Size,
    /// A file is refused once it has unpacked to over 256 MiB, and this many times its size.
    #[serde(default = "default_max_expansion")]
    max_expansion: u64,
    /// For files with no byte-order mark: `utf-8` (the default), `windows-1252`, `shift_jis` and
    /// so on, or `binary` to pass lines on unchecked.
    encoding: Option<String>,
    /// Joins the lines of a log entry, such as a message and its stack trace, into one record.
    multiline: Option<MultilineFields>,
    /// JSON: a JSON Pointer to the array that holds the records, such as `/data/items`.
    records: Option<String>,
    /// Workbooks: the name of the sheet to read. Needed if several have data.
    sheet: Option<String>,
    /// CSV: the character between fields. By default it is detected.
    separator: Option<String>,
    /// CSV: the line that holds the header, or 0 if there is none. By default it is detected.
    header_line: Option<u64>,
    /// CSV: names for the columns, in place of those in the header.
    columns: Option<Vec<String>>,
    /// CSV: whether spaces around fields are dropped. By default they are around column names, and
    /// around values if the header has a space after every separator.
    trim: Option<bool>,
    /// CSV: `false` makes quotes ordinary text, as in many TSV files. `true` confirms that they
    /// enclose fields.
    quoting: Option<bool>,
    /// CSV: `'\'` for a file that writes a quote as `\"`.
    escape: Option<String>,
    /// CSV: the fields that stand for null, as they are written, such as `['\N', "NULL"]`.
    nulls: Option<Vec<String>>,
    /// CSV: what to do with a later row that equals the header. By default it is skipped, or
    /// fails if it could be data.
    repeated_header: Option<Choice>,
    /// CSV: what to do with a row of figures that starts with `Total`. By default it fails if it is
    /// plainly unlike the other rows.
    totals: Option<Choice>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct MultilineFields {
    /// A regular expression that the first line of each entry matches, such as `'^\d{4}-'`.
    start: String,
    /// The last entry is taken as whole once its file has been quiet for this long. By default 2 s.
    timeout: Option<Period>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Format {
    Lines,
    Csv,
    Json,
    Xlsx,
    Parquet,
    Avro,
}

impl Format {
    /// What messages call a file of a format that is not text.
    pub fn container(self) -> Option<&'static str> {
        match self {
            Format::Lines | Format::Csv | Format::Json => None,
            Format::Xlsx => Some("an .xlsx workbook"),
            Format::Parquet => Some("a Parquet file"),
            Format::Avro => Some("an Avro file"),
        }
    }
}

fn default_max_expansion() -> u64 {
    DEFAULT_MAX_EXPANSION
}

fn default_max_record() -> Size {
    DEFAULT_MAX_RECORD
}

/// Flattening alone would let unknown keys pass, and leave the setting's name out of errors.
fn strictly<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
    let rest = serde_json::Value::Object(Deserialize::deserialize(deserializer)?);
    crate::settings::parse(&rest.to_string()).map_err(|error| de::Error::custom(error.message))
}

/// [`Settings`] that have been checked.
#[derive(Clone)]
pub struct Options {
    /// Absent if it is left to each input.
    pub(super) format: Option<Format>,
    pub(super) max_record: usize,
    pub(super) encoding: Option<Encoding>,
    pub(super) csv: csv::Options,
    pub(super) max_expansion: u64,
    pub(super) multiline: Option<(Multiline, Duration)>,
    pub(super) records: Option<Pointer>,
    #[cfg_attr(not(feature = "containers"), allow(dead_code))]
    pub(super) sheet: Option<String>,
}

impl Settings {
    /// Fails with `invalid-config` if a setting is wrong, or contradicts another.
    pub fn check(self) -> Result<Options> {
        let Settings(fields) = self;
        let encoding = fields.encoding.as_deref().and_then(Encoding::named);
        let separator = match fields.separator.as_deref().map(str::as_bytes) {
            Some(b"\\t" | b"tab") => Some(b'\t'),
            Some(&[byte]) if csv::can_separate(byte) => Some(byte),
            _ => None,
        };
        let csv = csv::Options {
            separator,
            header_line: fields.header_line,
            columns: fields.columns,
            trim: fields.trim,
            quoting: fields.quoting,
            escapes: fields.escape.is_some(),
            nulls: fields.nulls.unwrap_or_default(),
            repeats: fields.repeated_header,
            totals: fields.totals,
            is_typed: false,
        };
        let multiline = fields.multiline.map(MultilineFields::check).transpose()?;
        let records = fields.records.as_deref().and_then(Pointer::parse);
        let format = fields.format.or(records.as_ref().map(|_| Format::Json));
        let is_for_csv = csv != csv::Options::default();
        let are_distinct = |names: &Vec<_>| HashSet::<_>::from_iter(names).len() == names.len();
        let fault = if !(Size(1)..=GREATEST_MAX_RECORD).contains(&fields.max_record_bytes) {
            &format!("`max_record_bytes` must be from 1 to {GREATEST_MAX_RECORD}")
        } else if fields.separator.is_some() && separator.is_none() {
            r#"`separator` must be one ASCII sign other than a quote, such as ";" or "\t""#
        } else if csv.columns.is_none() && csv.header_line == Some(0) {
            r#"with header_line = 0 there is no header, so name the columns: columns = ["id", "name"]"#
        } else if (csv.columns.as_ref()).is_some_and(|it| it.is_empty() || !are_distinct(it)) {
            "`columns` must give each column a name of its own"
        } else if let (Some(label), None) = (&fields.encoding, encoding) {
            &format!(
                "unknown `encoding` {label:?}; use a name such as \"utf-8\", \"utf-16le\", \"windows-1252\", \"shift_jis\" or \"binary\""
            )
        } else if fields.escape.is_some_and(|escape| escape != "\\") {
            r"`escape` can only be a backslash, written escape = '\'; doubled quotes need no setting"
        } else if csv.escapes && separator == Some(b'\\') {
            "`escape` and `separator` must differ"
        } else if csv.escapes && encoding.is_some_and(Encoding::hides_backslashes) {
            "`escape` cannot be used with this `encoding`, in which a backslash can be half of a character; convert the file to UTF-8"
        } else if is_for_csv && !matches!(format, None | Some(Format::Csv | Format::Xlsx)) {
            "`separator`, `header_line`, `columns`, `trim`, `quoting`, `escape`, `nulls`, `repeated_header` and `totals` are for CSV and workbooks, but `format` or `records` says otherwise"
        } else if fields.records.is_some() && records.is_none() {
            r#"`records` must be a JSON Pointer of at most 32 names, each behind a slash, such as "/data/items""#
        } else if records.is_some() && format != Some(Format::Json) {
            "`records` is for JSON, but `format` says otherwise"
        } else if multiline.is_some()
            && (is_for_csv || !matches!(format, None | Some(Format::Lines)))
        {
            "`multiline` joins lines, so it cannot be used with another `format` or its settings"
        } else if fields.sheet.is_some() && !matches!(format, None | Some(Format::Xlsx)) {
            "`sheet` is for workbooks, but `format` or `records` says otherwise"
        } else if format == Some(Format::Json) && encoding == Some(Encoding::Binary) {
            "JSON needs a text encoding; with encoding = \"binary\", set format = \"lines\""
        } else if fields.max_expansion == 0 {
            "`max_expansion` must be at least 1"
        } else {
            return Ok(Options {
                format: format.or(is_for_csv.then_some(Format::Csv)),
                max_record: fields.max_record_bytes.as_usize(),
                encoding,
                csv,
                max_expansion: fields.max_expansion,
                multiline,
                records,
                sheet: fields.sheet,
            });
        };
        Err(Error::invalid_config(fault))
    }
}

impl MultilineFields {
    fn check(self) -> Result<(Multiline, Duration)> {
        let start = Regex::new(&self.start).map_err(|why| {
            Error::invalid_config(format!("`multiline.start` is no regular expression: {why}"))
        })?;
        let timeout = self
            .timeout
            .map_or(DEFAULT_ENTRY_TIMEOUT, |period| period.0);
        Ok((Multiline(start), timeout))
    }
}

impl Options {
    /// For [`SourceBase::parse`](crate::SourceBase::parse): makes a record of a mended CSV row.
    pub fn parse_mended(&self, details: &[(String, String)], row: Vec<u8>) -> Result<Vec<u8>> {
        csv::parse_mended(details, row, &self.csv, self.max_record)
    }

    /// With `multiline`, how long an input must be quiet before its last entry is whole.
    pub fn entry_timeout(&self) -> Option<Duration> {
        self.multiline.as_ref().map(|(_, timeout)| *timeout)
    }

    /// Whether an input of this name is likely to be [`Unpacked`](super::Unpacked).
    pub fn is_packed(&self, name: &str) -> bool {
        is_archive_name(name) || self.format(name).0.container().is_some()
    }

    /// Whether an input of this name is read as CSV.
    pub fn is_csv(&self, name: &str) -> bool {
        self.format(name).0 == Format::Csv
    }

    /// Fails with `invalid-config` if these options cannot read an input of this name.
    pub fn check_name(&self, name: &str) -> Result<()> {
        if self.is_binary() && self.is_csv(name) {
            return Err(Error::invalid_config(format!(
                "{name:?} is read as CSV, which needs a text encoding; with encoding = \"binary\", set format = \"lines\""
            )));
        }
        Ok(())
    }

    /// How an input of this name is compressed. `start` is its first
    /// [`SIGNATURE_BYTES`](Compression::SIGNATURE_BYTES), or all of it if it is shorter.
    pub(super) fn compression(&self, name: &str, start: &[u8]) -> Option<Compression> {
        Compression::detect(name, start, self.is_binary())
    }

    /// Whether the user has asked for lines, whatever an input looks like.
    pub(super) fn takes_any_bytes(&self) -> bool {
        self.format == Some(Format::Lines) || self.is_binary()
    }

    pub(super) fn is_binary(&self) -> bool {
        self.encoding == Some(Encoding::Binary)
    }

    /// The format of an input, and the separator that its extension stands for.
    pub(super) fn format(&self, name: &str) -> (Format, Option<u8>) {
        let (format, separator) = match extension(name).as_str() {
            _ if self.multiline.is_some() => (Format::Lines, None),
            "xlsx" | "xlsm" if !self.is_binary() => (Format::Xlsx, None),
            "parquet" if !self.is_binary() => (Format::Parquet, None),
            "avro" if !self.is_binary() => (Format::Avro, None),
            "csv" => (Format::Csv, None),
            "tsv" => (Format::Csv, Some(b'\t')),
            "psv" => (Format::Csv, Some(b'|')),
            _ => (Format::Lines, None),
        };
        (self.format.unwrap_or(format), separator)
    }
}

/// In lower case. Rotation makes `a.csv.1.gz` of `a.csv`.
pub fn extension(name: &str) -> String {
    let name = plain_name(name).to_ascii_lowercase();
    let name =
        name.trim_end_matches(|letter: char| letter.is_ascii_digit() || "._-".contains(letter));
    name.rsplit_once('.').unwrap_or_default().1.to_owned()
}
