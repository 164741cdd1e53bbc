//! The settings as the user writes them, and their checked form.

use std::collections::HashSet;
use std::time::Duration;

use penstock_sdk::{Error, Period, Result, Size};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::csv::{Choice, header};
use crate::encoding::Encoding;
use crate::pattern::Pattern;

/// Holds any sane record, and a few copies of it fit a plugin with 64 MiB of memory.
const DEFAULT_MAX_RECORD: Size = Size(8 << 20);

/// A record is held three times over, and WebAssembly can address 4 GiB.
const GREATEST_MAX_RECORD: Size = Size(512 << 20);

/// Outlasts a long weekend on which files were moved away by mistake.
const DEFAULT_REMEMBER: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// A file, or a glob such as `in/*.csv` or `logs/**/*.log`.
    pub path: String,
    /// By default `csv` for .csv, .tsv and .psv files, and `lines` for all others that are made of
    /// lines. Set `lines` to read any file that way.
    format: Option<Format>,
    /// A longer line or row fails as `record-too-large`.
    #[serde(default = "default_max_record")]
    max_record_bytes: Size,
    /// What to do when `path` matches no file. By default `error`, or `ok` with `follow`.
    on_empty: Option<OnEmpty>,
    /// Keep running, and read new lines and new files as they come.
    #[serde(default)]
    follow: bool,
    /// Where the first run begins in the files that are already there. By default `earliest`.
    start: Option<Start>,
    /// Read a file only once it has not changed for this long, such as `"5s"`.
    settle: Option<Period>,
    /// `reread` reads a file from its start whenever what was read of it has changed. By default
    /// an edit, or a replacement that may hide unread lines, stops the pipeline.
    on_change: Option<OnChange>,
    /// How long a file that went away is known again when it comes back. By default 7 days.
    remember: Option<Period>,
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

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum OnEmpty {
    Error,
    Ok,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Start {
    Earliest,
    Latest,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum OnChange {
    Stop,
    Reread,
}

fn default_max_record() -> Size {
    DEFAULT_MAX_RECORD
}

pub struct Config {
    pub pattern: Pattern,
    /// Absent if it is left to each file.
    pub format: Option<Format>,
    pub max_record: usize,
    pub may_be_empty: bool,
    pub follow: bool,
    pub start_at_latest: bool,
    pub settle: Option<Duration>,
    pub rereads: bool,
    pub remember: Duration,
    pub encoding: Option<Encoding>,
    pub csv: header::Options,
}

impl Settings {
    pub fn check(self) -> Result<Config> {
        let invalid = |message: &str| Err(Error::invalid_config(message));
        if !(Size(1)..=GREATEST_MAX_RECORD).contains(&self.max_record_bytes) {
            return invalid(&format!(
                "`max_record_bytes` must be from 1 to {GREATEST_MAX_RECORD}"
            ));
        }
        let encoding = self.encoding.as_deref().map(|label| {
            Encoding::named(label).ok_or_else(|| {
                Error::invalid_config(format!(
                    "unknown `encoding` {label:?}; use a name such as \"utf-8\", \"utf-16le\", \"windows-1252\", \"shift_jis\" or \"binary\""
                ))
            })
        });
        let separator = match self.separator.as_deref().map(str::as_bytes) {
            None => None,
            Some(b"\\t" | b"tab") => Some(b'\t'),
            Some(&[byte]) if header::can_separate(byte) => Some(byte),
            Some(_) => {
                return invalid(
                    r#"`separator` must be one ASCII sign other than a quote, such as ";" or "\t""#,
                );
            }
        };
        match &self.columns {
            None if self.header_line == Some(0) => {
                return invalid(
                    r#"with header_line = 0 there is no header, so name the columns: columns = ["id", "name"]"#,
                );
            }
            Some(names)
                if names.is_empty() || HashSet::<&String>::from_iter(names).len() < names.len() =>
            {
                return invalid("`columns` must give each column a name of its own");
            }
            _ => {}
        }
        let encoding = encoding.transpose()?;
        match self.escape.as_deref() {
            Some("\\") if separator == Some(b'\\') => {
                return invalid("`escape` and `separator` must differ");
            }
            Some("\\") if encoding.is_some_and(Encoding::hides_backslashes) => {
                return invalid(
                    "`escape` cannot be used with this `encoding`, in which a backslash can be half of a character; convert the file to UTF-8",
                );
            }
            None | Some("\\") => {}
            Some(_) => {
                return invalid(
                    r"`escape` can only be a backslash, written escape = '\'; doubled quotes need no setting",
                );
            }
        }
        let csv = header::Options {
            separator,
            header_line: self.header_line,
            columns: self.columns,
            trim: self.trim,
            quoting: self.quoting,
            escapes: self.escape.is_some(),
            nulls: self.nulls.unwrap_or_default(),
            repeats: self.repeated_header,
            totals: self.totals,
        };
        let is_for_csv = csv != header::Options::default();
        if is_for_csv && self.format == Some(Format::Lines) {
            return invalid(
                "`separator`, `header_line`, `columns`, `trim`, `quoting`, `escape`, `nulls`, `repeated_header` and `totals` are for CSV, but `format` is \"lines\"",
            );
        }
        let config = Config {
            pattern: Pattern::new(&self.path)?,
            format: self.format.or(is_for_csv.then_some(Format::Csv)),
            max_record: self.max_record_bytes.as_usize(),
            may_be_empty: self
                .on_empty
                .map_or(self.follow, |choice| choice == OnEmpty::Ok),
            follow: self.follow,
            rereads: self.on_change == Some(OnChange::Reread),
            remember: self.remember.map_or(DEFAULT_REMEMBER, |period| period.0),
            start_at_latest: self.start == Some(Start::Latest),
            settle: self.settle.map(|period| period.0),
            encoding,
            csv,
        };
        config.check_encoding(&self.path)?;
        Ok(config)
    }
}

impl Config {
    /// The format of a topic, and the separator that its extension stands for.
    pub fn format(&self, topic: &str) -> (Format, Option<u8>) {
        let (format, separator) = match extension(topic).as_str() {
            "csv" => (Format::Csv, None),
            "tsv" => (Format::Csv, Some(b'\t')),
            "psv" => (Format::Csv, Some(b'|')),
            _ => (Format::Lines, None),
        };
        (self.format.unwrap_or(format), separator)
    }

    pub fn check_encoding(&self, topic: &str) -> Result<()> {
        if self.encoding == Some(Encoding::Binary) && self.format(topic).0 == Format::Csv {
            return Err(Error::invalid_config(format!(
                "{topic:?} is read as CSV, which needs a text encoding; with encoding = \"binary\", set format = \"lines\""
            )));
        }
        Ok(())
    }
}

/// In lower case. Rotation makes `a.csv.1` of `a.csv`.
pub fn extension(topic: &str) -> String {
    let name = topic.to_ascii_lowercase();
    let name =
        name.trim_end_matches(|letter: char| letter.is_ascii_digit() || "._-".contains(letter));
    name.rsplit_once('.').unwrap_or_default().1.to_owned()
}
