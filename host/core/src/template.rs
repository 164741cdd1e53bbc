//! Templated destinations for native sinks, on the SDK's own code, so that both read alike.

#[path = "../../../guest-sdk/rust/src/template/shared/mod.rs"]
mod shared;

pub use self::shared::{Fields, Refusal, Router, Template, escape};
use crate::model::{Error, RecordRef, code};

impl Fields for RecordRef<'_> {
    fn topic(&self) -> &str {
        RecordRef::topic(*self)
    }

    fn key(&self) -> Option<&[u8]> {
        RecordRef::key(*self)
    }

    fn value(&self) -> Option<&[u8]> {
        RecordRef::value(*self)
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|it| it.0 == name).last()?.1
    }

    fn timestamp(&self) -> Option<i64> {
        RecordRef::timestamp(*self)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Setting(message) => Self::fatal(code::INVALID_CONFIG, message),
            Refusal::Record { message, field } => {
                Self::bad_record(code::INVALID_RECORD, message).with_detail("field", field)
            }
        }
    }
}
