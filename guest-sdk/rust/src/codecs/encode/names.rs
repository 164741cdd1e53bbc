//! The names of rolled files.

use super::compression::Compression;
use super::settings::{Encoding, Format};
use crate::Result;
use crate::template::Template;

/// What a file is called.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct Name {
    /// Such as `out/orders_00000007-5d1c09e2b7a4-03fa71c8.csv`: a number that rises from file to
    /// file, the writer, and a random part. No other file has had this name.
    pub unique: String,
    /// That part of it alone: `00000007-5d1c09e2b7a4-03fa71c8`.
    pub id: String,
    /// Such as `out/orders.csv`, if that is what the setting says, and `roll` is not set.
    pub plain: Option<String>,
}

impl Name {
    /// Whether `text` holds the [`id`](Self::id) of one of this writer's files.
    pub fn is_of(writer: &str, text: &str) -> bool {
        text.contains(&format!("-{writer}-"))
    }
}

/// A writer's name has this many characters.
pub const WRITER_DIGITS: usize = 12;

pub struct Names {
    /// A template that gives the part before the number.
    stem: String,
    extension: String,
    has_plain: bool,
}

impl Names {
    /// A path with no extension is a folder.
    pub fn new(path: &str, encoding: &Encoding, is_rolled: bool) -> Self {
        let named = Compression::of_path(path).map_or("", Compression::extension);
        let path = &path[..path.len() - named.len()];
        let own = path
            .rfind('.')
            .filter(|&dot| is_extension(&path[dot + 1..]));
        let is_folder = own.is_none() && named.is_empty();
        let (stem, extension) = match own {
            Some(dot) => (path[..dot].to_owned(), &path[dot..]),
            None if !is_folder => (path.to_owned(), ""),
            None if path.is_empty() || path.ends_with('/') => {
                (format!("{path}part"), encoding.format.extension())
            }
            None => (format!("{path}/part"), encoding.format.extension()),
        };
        let compressed = match encoding.format {
            Format::Parquet => "",
            _ => encoding.compression.extension(),
        };
        Self {
            stem,
            extension: format!("{extension}{compressed}"),
            has_plain: !is_folder && !is_rolled,
        }
    }

    pub fn name(&self, stem: &str, number: u64, writer: &str, random: u32) -> Name {
        let id = format!("{number:08}-{writer}-{random:08x}");
        Name {
            unique: format!("{stem}_{id}{}", self.extension),
            id,
            plain: self.has_plain.then(|| format!("{stem}{}", self.extension)),
        }
    }

    pub fn stems(&self, setting: &str) -> Result<Template> {
        Ok(Template::parse(setting, &self.stem)?)
    }

    /// A template that gives the same text for all partitions of one data set. It leaves out times,
    /// and such as `country={{ .country }}`.
    pub fn data_sets(&self, setting: &str) -> Result<Template> {
        let (mut kept, mut rest) = (String::new(), &self.stem[..]);
        while let Some((before, inner, after)) = first_placeholder(rest) {
            let is_time = inner.contains('%');
            kept += before;
            if !(is_time || before.ends_with('=') && inner.trim_start().starts_with('.')) {
                kept.extend(["{{", inner, "}}"]);
            }
            rest = after;
        }
        Ok(Template::parse_text(setting, &(kept + rest))?)
    }
}

fn is_extension(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric())
}

fn first_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("{{")?;
    let (inner, after) = rest.split_once("}}")?;
    Some((before, inner, after))
}
