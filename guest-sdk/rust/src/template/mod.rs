//! Templates, with which a sink's settings choose a destination for each record.
//!
//! ```
//! use penstock_sdk::Record;
//! use penstock_sdk::template::{Router, Template, escape};
//!
//! let template = Template::parse("path", "out/{{ .user.country }}/{{ .at:%Y-%m }}.jsonl")?;
//! let mut router = Router::new(template, escape::file_name, 1000);
//! let value = br#"{"user":{"country":"../fr"},"at":"2024-07-01T00:30:00+02:00"}"#;
//! let path = router.route(&Record::new("orders", b"1", value))?;
//! assert_eq!(path, "out/%2E.%2Ffr/2024-06.jsonl");
//! # Ok::<(), penstock_sdk::Error>(())
//! ```

mod shared;
#[cfg(test)]
mod tests;

pub use self::shared::{Fields, Refusal, Router, Template, escape};
use crate::{Error, Record, code};

impl Fields for Record<'_> {
    fn topic(&self) -> &str {
        self.topic()
    }

    fn key(&self) -> Option<&[u8]> {
        self.key()
    }

    fn value(&self) -> Option<&[u8]> {
        self.value()
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().iter().filter(|it| it.0 == name).last()?.1
    }

    fn timestamp(&self) -> Option<i64> {
        self.timestamp()
    }
}

impl Template {
    /// For a path: the folder of all its files, with the `/` that ends it.
    pub fn folder(&self) -> &str {
        let prefix = self.prefix();
        &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)]
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Setting(message) => Self::invalid_config(message),
            Refusal::Record { message, field } => {
                Self::bad_record(code::INVALID_RECORD, message).with_detail("field", field)
            }
        }
    }
}
