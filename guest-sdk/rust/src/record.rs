use std::fmt;

use crate::bindings::types::HeaderColumns;

/// A record whose parts are borrowed, so that making, changing and passing one copies nothing.
///
/// ```
/// use penstock_sdk::Record;
///
/// let id = 17_u64.to_be_bytes();
/// let record = Record::new("orders", &id, b"{}").with_key(Some(b"k"));
/// assert_eq!(record.key(), Some(&b"k"[..]));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub(crate) topic: &'a str,
    pub(crate) id: &'a [u8],
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Headers<'a>,
    pub(crate) timestamp: Option<i64>,
}

impl<'a> Record<'a> {
    /// A record with no key, headers or timestamp.
    ///
    /// The ids of a topic are compared bytewise, must rise strictly, and are at most 1 KiB long.
    /// A big-endian counter will do.
    #[inline]
    pub fn new(topic: &'a str, id: &'a [u8], value: &'a [u8]) -> Self {
        Self {
            topic,
            id,
            key: None,
            value: Some(value),
            headers: Headers(List::Borrowed(&[])),
            timestamp: None,
        }
    }

    /// The ordered stream that the record came from: a file, a table, a partition.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Its position in the topic. Records that a transform made from one record share an id.
    #[inline]
    pub fn id(&self) -> &'a [u8] {
        self.id
    }

    /// The key, which may be null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value. `None` is a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The headers, in order. A name may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        self.headers
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// The same record with another key.
    #[inline]
    #[must_use]
    pub fn with_key(self, key: Option<&'a [u8]>) -> Self {
        Self { key, ..self }
    }

    /// The same record with another value.
    #[inline]
    #[must_use]
    pub fn with_value(self, value: Option<&'a [u8]>) -> Self {
        Self { value, ..self }
    }

    /// The same record with these headers in place of its own.
    #[inline]
    #[must_use]
    pub fn with_headers(self, headers: &'a [(&'a str, Option<&'a [u8]>)]) -> Self {
        Self {
            headers: Headers(List::Borrowed(headers)),
            ..self
        }
    }

    /// The same record with another timestamp.
    #[inline]
    #[must_use]
    pub fn with_timestamp(self, timestamp: Option<i64>) -> Self {
        Self { timestamp, ..self }
    }

    /// A copy that owns its parts.
    pub fn to_message(&self) -> Message {
        Message {
            topic: self.topic.to_owned(),
            id: self.id.to_vec(),
            key: self.key.map(<[u8]>::to_vec),
            value: self.value.map(<[u8]>::to_vec),
            headers: self
                .headers
                .iter()
                .map(|(name, value)| (name.to_owned(), value.map(<[u8]>::to_vec)))
                .collect(),
            timestamp: self.timestamp,
        }
    }
}

/// The headers of a [`Record`].
#[derive(Clone, Copy)]
pub struct Headers<'a>(pub(crate) List<'a>);

#[derive(Clone, Copy)]
pub(crate) enum List<'a> {
    Borrowed(&'a [(&'a str, Option<&'a [u8]>)]),
    Owned(&'a [(String, Option<Vec<u8>>)]),
    Columns {
        columns: &'a HeaderColumns,
        start: u32,
        end: u32,
    },
}

impl<'a> Headers<'a> {
    /// How many there are.
    #[inline]
    pub fn len(&self) -> usize {
        match self.0 {
            List::Borrowed(list) => list.len(),
            List::Owned(list) => list.len(),
            List::Columns { start, end, .. } => (end - start) as usize,
        }
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each name with its value, which may be null.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let list = self.0;
        (0..self.len()).map(move |index| match list {
            List::Borrowed(list) => list[index],
            List::Owned(list) => (list[index].0.as_str(), list[index].1.as_deref()),
            List::Columns { columns, start, .. } => {
                let index = start as usize + index;
                let name = columns.names.get(index).unwrap_or_default();
                let name = str::from_utf8(name).expect("the host checks that names are UTF-8");
                (name, columns.values.get(index))
            }
        })
    }
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// A [`Record`] that owns its parts, for handlers and tests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The ordered stream that it came from.
    pub topic: String,
    /// Its position in the topic.
    pub id: Vec<u8>,
    /// The key, which may be null.
    pub key: Option<Vec<u8>>,
    /// The value. `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    /// The headers, in order. A name may repeat.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: Option<i64>,
}

impl Message {
    /// Borrows it as a record.
    pub fn as_record(&self) -> Record<'_> {
        Record {
            topic: &self.topic,
            id: &self.id,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: Headers(List::Owned(&self.headers)),
            timestamp: self.timestamp,
        }
    }
}
