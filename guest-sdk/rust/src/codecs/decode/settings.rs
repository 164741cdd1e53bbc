//! The settings as the user writes them, and their checked form.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::compression::{Compression, plain_name};
use super::csv::{self, Choice};
use super::encoding::Encoding;
use crate::{Error, Result, Size};

/// Holds any sane record, and a few copies of it fit a plugin with 64 MiB of memory.
const DEFAULT_MAX_RECORD: Size = Size(8 << 20);

/// A record is held three times over, and WebAssembly can address 4 GiB.
const GREATEST_MAX_RECORD: Size = Size(512 << 20);

/// `format`, `encoding`, `max_record_bytes` and the settings for CSV. Make this a field of a
/// source's own settings with `#[serde(flatten)]`, after any other flattened field: it takes all
/// the keys that are left, and refuses unknown ones.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(description = "")]
pub struct Settings(#[serde(deserialize_with = "strictly")] Fields);

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct Fields {
    /// By default `csv` for .csv, .tsv and .psv files, and `lines` for all others that are made of
    /// lines. Set `lines` to read any file that way.
    format: Option<Format>,
    /// A longer line or row fails as `record-too-large`.
    #[serde(default = "default_max_record")]
    max_record_bytes: Size,
    /// For files with no byte-order mark: `utf-8` (the default), `windows-1252`, `shift_jis` and
    /// so on, or `binary` to pass lines on unchecked.
    encoding: Option<String>,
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

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Format {
    Lines,
    Csv,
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
        };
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
        } else if is_for_csv && fields.format == Some(Format::Lines) {
            "`separator`, `header_line`, `columns`, `trim`, `quoting`, `escape`, `nulls`, `repeated_header` and `totals` are for CSV, but `format` is \"lines\""
        } else {
            return Ok(Options {
                format: fields.format.or(is_for_csv.then_some(Format::Csv)),
                max_record: fields.max_record_bytes.as_usize(),
                encoding,
                csv,
            });
        };
        Err(Error::invalid_config(fault))
    }
}

impl Options {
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
    pub fn compression(&self, name: &str, start: &[u8]) -> Option<Compression> {
        Compression::detect(name, start, self.is_binary())
    }

    pub(super) fn is_binary(&self) -> bool {
        self.encoding == Some(Encoding::Binary)
    }

    /// The format of an input, and the separator that its extension stands for.
    pub(super) fn format(&self, name: &str) -> (Format, Option<u8>) {
        let (format, separator) = match extension(name).as_str() {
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
