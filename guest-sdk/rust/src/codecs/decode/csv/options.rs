//! The CSV settings, checked.

use super::cells::{Dialect, Padding};

/// What to do with a row that may be no record.
#[derive(Clone, Copy, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Choice {
    Skip,
    Keep,
}

/// What the user has settled.
#[derive(Clone, Default, PartialEq)]
pub struct Options {
    pub separator: Option<u8>,
    pub header_line: Option<u64>,
    pub columns: Option<Vec<String>>,
    pub trim: Option<bool>,
    pub quoting: Option<bool>,
    pub escapes: bool,
    pub nulls: Vec<String>,
    pub repeats: Option<Choice>,
    pub totals: Option<Choice>,
    /// The text was made of a workbook.
    pub is_typed: bool,
}

impl Options {
    /// The same for the text of a workbook, whose dialect is known.
    pub fn for_sheet(&self) -> Options {
        Options {
            separator: Some(b','),
            quoting: Some(true),
            escapes: true,
            is_typed: true,
            ..self.clone()
        }
    }

    pub fn dialect(&self, separator: u8, padding: Padding) -> Dialect {
        Dialect {
            separator,
            padding,
            quoting: self.quoting != Some(false),
            escapes: self.escapes,
        }
    }
}
