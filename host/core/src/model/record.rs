use super::MessageId;

/// What a record holds. Null and empty are different everywhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// What the record is about, for sinks that partition or upsert.
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// In order. A name may repeat.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: Option<i64>,
}

impl Record {
    /// A record with this value and nothing else.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    #[doc(hidden)]
    pub fn byte_size(&self) -> usize {
        let size = |item: &Option<Vec<u8>>| item.as_ref().map_or(0, Vec::len);
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| name.len() + size(value));
        size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

/// A record, and where it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// One ordered stream within a source: a file, a table, a broker partition.
    pub topic: String,
    /// The record's place in that topic.
    pub id: MessageId,
    /// The record itself.
    pub record: Record,
}
