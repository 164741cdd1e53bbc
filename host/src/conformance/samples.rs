//! The records that plugins are checked with.

use penstock_core::{Batch, Record};

/// In a sink's sample, this stands where a word that is unique to each record may go.
pub(crate) const MARKER: &str = "MARKER";

pub(super) const TOPIC: &str = "conformance";

pub(crate) fn has_marker(record: &Record) -> bool {
    let value = record.value.as_deref().unwrap_or_default();
    str::from_utf8(value).is_ok_and(|value| value.contains(MARKER))
}

/// The user's samples, or else one that most plugins take.
pub(super) fn or_default(samples: &[Record]) -> Vec<Record> {
    match samples {
        [] => vec![Record::new(format!(r#"{{"id":"{MARKER}"}}"#))],
        _ => samples.to_vec(),
    }
}

/// A copy of `sample` that can be recognised in any destination, and the word to look for.
pub(super) fn marked(sample: &Record) -> (Record, String) {
    // Digits only, so that it never spells a word that a plugin looks for.
    let marker = format!("penstock{:016}", fastrand::u64(..10_u64.pow(16)));
    let fill = |bytes: &Vec<u8>| match str::from_utf8(bytes) {
        Ok(text) => text.replace(MARKER, &marker).into_bytes(),
        Err(_) => bytes.clone(),
    };
    let record = Record {
        key: sample.key.as_ref().map(fill),
        value: sample.value.as_ref().map(fill),
        ..sample.clone()
    };
    (record, marker)
}

/// Records that any plugin may meet, and that its author is likely to have forgotten.
pub(super) fn odd() -> [(&'static str, Record); 5] {
    let full = Record {
        key: Some(vec![0x80]),
        headers: vec![("a".into(), None), ("a".into(), Some(vec![0xff]))],
        timestamp: Some(-1),
        ..Record::new("{}")
    };
    [
        ("a null value", Record::default()),
        ("an empty value", Record::new("")),
        ("a value that is not UTF-8", Record::new(*b"caf\xe9")),
        (
            "a value of two lines that is not JSON",
            Record::new("{\"é\n'"),
        ),
        (
            "a binary key, repeated headers and a time before 1970",
            full,
        ),
    ]
}

/// Makes batches whose ids rise from one to the next.
#[derive(Default)]
pub(super) struct Batches(u64);

impl Batches {
    pub fn of<'a>(&mut self, records: impl IntoIterator<Item = &'a Record>) -> Batch {
        let mut batch = Batch::new(TOPIC);
        for record in records {
            self.0 += 1;
            batch.push(self.0.to_be_bytes(), record);
        }
        batch
    }
}
