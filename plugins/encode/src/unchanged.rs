//! Keeps a column that a change event names in `unchanged` from being written as null.

use std::borrow::Cow;

use penstock_sdk::codecs::connect::UNAVAILABLE;
use penstock_sdk::json::{Kind, Part, write_string};
use penstock_sdk::{Error, code};

/// The columns that an event has no value for.
pub struct Unchanged<'a> {
    event: Part<'a>,
    after: Part<'a>,
    names: Vec<Cow<'a, str>>,
}

impl<'a> Unchanged<'a> {
    /// `None` for a whole row, and for what is no change event.
    pub fn of(event: Part<'a>) -> Option<Self> {
        let names = event.get("unchanged")?;
        let after = event.get("after")?;
        let is_event = names.kind() == Kind::Array
            && after.kind() == Kind::Object
            && event.string_at("op").is_some();
        is_event.then(|| Self {
            event,
            after,
            names: names.children().filter_map(Part::string).collect(),
        })
    }

    /// The event with Debezium's placeholder in them. The encoders give that the column's type.
    pub fn with_placeholders(&self) -> Vec<u8> {
        let mut out = vec![b'{'];
        for member in self.event.children() {
            if member.name().as_deref() != Some("after") {
                copy(member, &mut out);
            }
        }
        out.extend(br#""after":{"#);
        for column in self.after.children() {
            if !column.name().is_some_and(|it| self.names.contains(&it)) {
                copy(column, &mut out);
            }
        }
        for name in &self.names {
            write_string(name, &mut out);
            out.push(b':');
            write_string(UNAVAILABLE, &mut out);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.extend(b"}}");
        out
    }

    /// Names the cause, if it is a placeholder that did not fit.
    pub fn explain(&self, mut error: Error) -> Error {
        let column = error
            .detail("field")
            .and_then(|it| it.strip_prefix("after."));
        if error.code == code::INVALID_RECORD
            && let Some(name) = self.names.iter().find(|it| column == Some(it))
        {
            error.message = format!(
                "the update left the large value in the column {name:?} unchanged, so the event lacks it, and the schema cannot hold a placeholder there; set the table to REPLICA IDENTITY FULL"
            );
        }
        error
    }
}

fn copy(member: Part<'_>, out: &mut Vec<u8>) {
    out.extend(
        [member.quoted_name(), ":", member.text(), ","]
            .map(str::as_bytes)
            .into_iter()
            .flatten(),
    );
}
