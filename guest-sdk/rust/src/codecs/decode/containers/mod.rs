//! Binary files of rows, which are converted to text as they are read: Parquet, Avro and .xlsx.
//!
//! Saved ids are places in that text, so a change to how a value is written makes a half-read file
//! count as edited.

mod avro;
mod block;
mod parquet;
mod xlsx;

use super::codec::{Codec, Expansion, Flaw, Packed};
use super::settings::{Format, Options};

/// JSON repeats the names in every row, where Parquet and Avro have them once.
const NAMES_FACTOR: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Parquet,
    Avro,
    Xlsx,
}

impl Container {
    /// `start` is the first bytes of the input of this name.
    pub fn detect(name: &str, start: &[u8], options: &Options) -> Option<Container> {
        // Text may start with `PAR1`, but not with the first byte of a page's header behind that.
        let kinds: [(_, _, &[u8]); 3] = [
            (Container::Parquet, Format::Parquet, b"PAR1\x15"),
            (Container::Avro, Format::Avro, b"Obj\x01"),
            (Container::Xlsx, Format::Xlsx, b"PK\x03\x04"),
        ];
        let (expected, _) = options.format(name);
        let is_it = |&(_, format, signature): &(_, Format, &[u8])| match format == expected {
            true => signature[..4].iter().zip(start).all(|(a, b)| a == b),
            false => start.starts_with(signature) && !options.takes_any_bytes(),
        };
        kinds
            .into_iter()
            .find(is_it)
            .map(|(container, ..)| container)
    }

    pub fn name(self) -> &'static str {
        match self {
            Container::Parquet => "a Parquet file",
            Container::Avro => "an Avro file",
            Container::Xlsx => "a workbook or a zip archive",
        }
    }

    /// By how much more than `max_expansion` says it may expand.
    pub fn expansion_factor(self) -> u64 {
        match self {
            Container::Xlsx => 1,
            _ => NAMES_FACTOR,
        }
    }

    pub fn open(
        self,
        packed: Packed,
        options: &Options,
        expansion: Expansion,
    ) -> Result<Box<dyn Codec>, Flaw> {
        Ok(match self {
            Container::Parquet => Box::new(parquet::Rows::new(packed)?),
            Container::Avro => Box::new(avro::Rows::new(packed)?),
            Container::Xlsx => Box::new(xlsx::Rows::new(packed, options.sheet.clone(), expansion)),
        })
    }
}
