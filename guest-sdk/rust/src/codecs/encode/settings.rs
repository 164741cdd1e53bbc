//! The settings that say what a sink's files are like.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::compression::Compression;
use super::types;
use crate::codecs::lines;
use crate::schema::Field;
use crate::{Error, Period, Result, Size};

/// The size that query engines like to split their work by.
const DEFAULT_SIZE: Size = Size(128 << 20);

/// A trickle makes under 300 files a day.
const DEFAULT_INTERVAL: Period = Period(Duration::from_secs(5 * 60));

/// To be flattened into a sink's settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(description = "")] // Or it would become the description of the sink's settings.
pub struct Settings {
    /// "lines" writes the value alone; "envelope" writes key, value, headers and timestamp as JSON;
    /// "csv" and "parquet" make a row of each JSON object. By default the extension decides.
    pub format: Option<Format>,
    /// By default the extension decides, and Parquet has "snappy".
    pub compression: Option<Compression>,
    /// When to finish a file and start the next.
    #[serde(default, deserialize_with = "roll")]
    pub roll: Option<Roll>,
    /// The types of Parquet columns, such as { total = "decimal(12,2)", at = "timestamp" }. Others
    /// come from the source's schema, or are inferred.
    pub types: Option<serde_json::Map<String, serde_json::Value>>,
    /// In CSV, puts an apostrophe before text that a spreadsheet would run as a formula.
    #[serde(default = "yes")]
    pub escape_formulas: bool,
    /// Rejects a record whose value is longer than this, such as 1024 or "1MiB".
    #[serde(default, deserialize_with = "max_record_bytes")]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub max_record_bytes: Option<Size>,
    /// The most destinations that a template may have in use.
    #[serde(default = "default_destinations")]
    pub max_destinations: NonZeroU32,
}

/// How records are written.
#[allow(missing_docs, reason = "docs on the cases would change the schema")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Format {
    Lines,
    Envelope,
    Csv,
    Parquet,
}

/// When a file is finished.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(inline)]
pub struct Roll {
    /// Once it has this size, after compression.
    pub size: Size,
    /// This long after its first record, at the latest.
    pub interval: Period,
}

impl Default for Roll {
    fn default() -> Self {
        Self {
            size: DEFAULT_SIZE,
            interval: DEFAULT_INTERVAL,
        }
    }
}

/// The settings, checked and with their defaults.
pub struct Encoding {
    pub format: Format,
    pub compression: Compression,
    pub roll: Roll,
    pub types: Vec<Field>,
    pub escape_formulas: bool,
    pub lines: lines::Encoder,
}

impl Settings {
    /// An encoder, if nothing asks for more than plain lines that are appended to `path`.
    ///
    /// A path that ends in `.csv` does not ask for more, as the values may be rows already.
    pub fn plain_lines(&self, path: &str) -> Option<lines::Encoder> {
        let is_lines = match self.format {
            Some(format) => matches!(format, Format::Lines | Format::Envelope),
            None => Format::of_path(path) != Format::Parquet,
        };
        let compression = self.compression.or(Compression::of_path(path));
        let is_plain = compression.is_none_or(|it| it == Compression::None);
        (is_lines && is_plain && self.roll.is_none() && self.types.is_none()).then(|| self.lines())
    }

    pub(super) fn encoding(&self, path: &str) -> Result<Encoding> {
        let refuse = |setting, why: &str| Err(Error::invalid_setting(setting, why));
        let format = self.format.unwrap_or(Format::of_path(path));
        let (is_parquet, named) = (format == Format::Parquet, Compression::of_path(path));
        let compression = self.compression.or(named).unwrap_or(match is_parquet {
            true => Compression::Snappy,
            false => Compression::None,
        });
        let roll = self.roll.unwrap_or_default();
        if let Some(named) = named.filter(|&named| is_parquet || named != compression) {
            let why = format!("readers would take the file for {named:?}").to_lowercase();
            let why = format!("{why}; remove `{}` from its name", named.extension());
            return refuse("compression", &why);
        } else if compression == Compression::Snappy && !is_parquet {
            let why = "only Parquet has \"snappy\"; use \"gzip\" or \"zstd\"";
            return refuse("compression", why);
        } else if self.types.is_some() && !is_parquet {
            return refuse("types", "only format = \"parquet\" has types");
        } else if roll.size.0 == 0 || roll.interval.0.is_zero() {
            return refuse("roll", "its size and interval must be more than zero");
        }
        let types = self.types.as_ref().map(types::parse).transpose()?;
        Ok(Encoding {
            format,
            compression,
            roll,
            types: types.unwrap_or_default(),
            escape_formulas: self.escape_formulas,
            lines: self.lines(),
        })
    }

    fn lines(&self) -> lines::Encoder {
        let format = match self.format {
            Some(Format::Envelope) => lines::Format::Envelope,
            _ => lines::Format::Lines,
        };
        lines::Encoder::new(format, self.max_record_bytes)
    }
}

impl Format {
    fn of_path(path: &str) -> Self {
        let compressed = Compression::of_path(path).map_or(0, |it| it.extension().len());
        let is_it = |it: &Self| path[..path.len() - compressed].ends_with(it.extension());
        let found = [Self::Csv, Self::Parquet].into_iter().find(is_it);
        found.unwrap_or(Self::Lines)
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Lines | Self::Envelope => ".jsonl",
            Self::Csv => ".csv",
            Self::Parquet => ".parquet",
        }
    }
}

/// The error of a flattened field does not otherwise name it.
fn roll<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Roll>, D::Error> {
    Option::deserialize(from).map_err(|why| de::Error::custom(format!("`roll`: {why}")))
}

fn max_record_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Size>, D::Error> {
    Option::deserialize(from).map_err(|why| de::Error::custom(format!("`max_record_bytes`: {why}")))
}

fn yes() -> bool {
    true
}

fn default_destinations() -> NonZeroU32 {
    const { NonZeroU32::new(10_000).unwrap() }
}
