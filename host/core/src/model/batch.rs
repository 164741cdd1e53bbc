use std::ops::Range;
use std::sync::Arc;

use super::column::{NO_TIMESTAMP, in_column};
use super::{Body, Column, Headers, Message, MessageId, Record};

/// Consecutive records of one topic. They are held in columns, and clones share them.
///
/// ```
/// # use penstock_core as penstock;
/// use penstock::{Batch, Record};
///
/// let mut batch = Batch::new("sensors");
/// batch.push(1u64.to_be_bytes(), &Record::new("21.5"));
/// assert_eq!(batch.iter().next().unwrap().value(), Some(&b"21.5"[..]));
/// ```
#[derive(Clone, Debug)]
pub struct Batch {
    topic: Arc<str>,
    len: usize,
    ids: Arc<Column>,
    body: Arc<Body>,
}

impl Batch {
    /// An empty batch.
    pub fn new(topic: impl Into<Arc<str>>) -> Self {
        Self {
            topic: topic.into(),
            len: 0,
            ids: Arc::default(),
            body: Arc::default(),
        }
    }

    /// The topic of every record in the batch.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that the records take, which is what counts against a source's `room`.
    pub fn byte_size(&self) -> usize {
        self.ids.byte_size() + self.body.byte_size()
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = RecordRef<'_>> {
        (0..self.len).map(|index| RecordRef { batch: self, index })
    }

    /// Adds a record.
    ///
    /// # Panics
    ///
    /// If a column would pass 4 GiB.
    pub fn push(&mut self, id: impl AsRef<[u8]>, record: &Record) {
        let headers = record.headers.iter();
        let headers = headers.map(|(name, value)| (name.as_str(), value.as_deref()));
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        self.push_parts(id.as_ref(), key, value, headers, record.timestamp);
    }
}

#[doc(hidden)]
impl Batch {
    /// Hidden, since it panics where a `get` is expected to give `None`.
    #[inline]
    pub fn get(&self, index: usize) -> RecordRef<'_> {
        let len = self.len;
        assert!(index < len, "no record {index} in a batch of {len}");
        RecordRef { batch: self, index }
    }

    /// A copy of records from any batches, with their ids, and with no room to spare for values.
    pub fn gather<'a>(
        topic: impl Into<Arc<str>>,
        records: impl ExactSizeIterator<Item = RecordRef<'a>> + Clone,
    ) -> Self {
        let (len, mut ids, mut body) = (records.len(), Column::default(), Body::default());
        ids.reserve_for(records.clone().map(RecordRef::id));
        (body.values).reserve_for(records.clone().map(|it| it.value().unwrap_or_default()));
        for (index, it) in records.enumerate() {
            ids.push(index, Some(it.id()));
            body.push(index, it.key(), it.value(), it.headers(), it.timestamp());
        }
        Self {
            topic: topic.into(),
            len,
            ids: Arc::new(ids),
            body: Arc::new(body),
        }
    }

    pub fn push_parts<'a>(
        &mut self,
        id: &[u8],
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
        timestamp: Option<i64>,
    ) {
        Arc::make_mut(&mut self.ids).push(self.len, Some(id));
        Arc::make_mut(&mut self.body).push(self.len, key, value, headers, timestamp);
        self.len += 1;
    }

    /// The one check of columns that came from outside, as from a guest or a disk. Each record of a
    /// batch that passes can be read. `ids` may be null throughout, as a transform's are.
    pub fn from_columns(
        topic: impl Into<Arc<str>>,
        len: usize,
        ids: Column,
        body: Body,
    ) -> Result<Self, String> {
        ids.validate(len).map_err(in_column("ids"))?;
        body.keys.validate(len).map_err(in_column("keys"))?;
        body.values.validate(len).map_err(in_column("values"))?;
        if !ids.nulls.is_empty() {
            return Err("`ids` has a null".into());
        }
        body.headers.validate(len).map_err(in_column("headers"))?;
        let count = body.timestamps.len();
        if count != 0 && count != len {
            return Err(format!(
                "`timestamps` has {count} items where {len} are due"
            ));
        }
        Ok(Self {
            topic: topic.into(),
            len,
            ids: Arc::new(ids),
            body: Arc::new(body),
        })
    }

    pub fn single(message: &Message) -> Self {
        let mut batch = Self::new(message.topic.as_str());
        batch.push(&message.id, &message.record);
        batch
    }

    /// The bytes of keys and values, as metrics count them.
    #[inline]
    pub fn payload_size(&self) -> usize {
        self.body.keys.data.len() + self.body.values.data.len()
    }

    /// The index of the record with this id, if ids rise.
    pub fn find(&self, id: &[u8]) -> Option<usize> {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            match self.ids.bytes(middle).cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }

    #[inline]
    pub fn shared_topic(&self) -> &Arc<str> {
        &self.topic
    }

    #[inline]
    pub fn ids(&self) -> &Arc<Column> {
        &self.ids
    }

    #[inline]
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// Gives each record the topic and id of the record of `input` that it was made from.
    pub fn made_from(self, input: &Self, origins: &[u32]) -> Self {
        let is_one_each = origins.len() == input.len && origins.is_sorted_by(|a, b| a < b);
        if is_one_each && !input.ids.ends.is_empty() {
            return Self {
                topic: input.topic.clone(),
                ids: input.ids.clone(),
                ..self
            };
        }
        let mut ids = Column::default();
        for (len, &origin) in origins.iter().enumerate() {
            ids.push(len, Some(input.ids.bytes(origin as usize)));
        }
        self.placed(input.topic.clone(), ids)
    }

    /// The same records under another topic and other ids.
    pub fn placed(self, topic: Arc<str>, ids: Column) -> Self {
        Self {
            topic,
            ids: Arc::new(ids),
            ..self
        }
    }

    /// With these, if there are any, in place of its own. They are for as many records as it has.
    pub(crate) fn with_headers(mut self, headers: Option<Headers>) -> Self {
        if let Some(headers) = headers {
            Arc::make_mut(&mut self.body).headers = headers;
        }
        self
    }

    /// Appends a run of another batch's records. The first whole batch is shared, not copied.
    pub fn extend(&mut self, other: &Self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        if self.is_empty() && range.len() == other.len {
            (self.len, self.ids, self.body) = (other.len, other.ids.clone(), other.body.clone());
            return;
        }
        let len = self.len;
        self.len += range.len();
        Arc::make_mut(&mut self.ids).extend(len, &other.ids, range.clone());
        let body = Arc::make_mut(&mut self.body);
        body.keys.extend(len, &other.body.keys, range.clone());
        body.values.extend(len, &other.body.values, range.clone());
        body.headers.extend(len, &other.body.headers, range.clone());
        if let Some(timestamps) = other.body.timestamps.get(range) {
            body.timestamps.resize(len, NO_TIMESTAMP);
            body.timestamps.extend_from_slice(timestamps);
        } else if !body.timestamps.is_empty() {
            body.timestamps.resize(self.len, NO_TIMESTAMP);
        }
    }

    /// Makes room for the ids, keys and values of `other`.
    pub fn reserve(&mut self, other: &Self) {
        Arc::make_mut(&mut self.ids).reserve(&other.ids);
        let body = Arc::make_mut(&mut self.body);
        body.keys.reserve(&other.body.keys);
        body.values.reserve(&other.body.values);
    }

    /// Gives back the room that is left of that, which [`byte_size`](Self::byte_size) does not count.
    pub fn trim(&mut self) {
        if let (Some(ids), Some(body)) = (Arc::get_mut(&mut self.ids), Arc::get_mut(&mut self.body))
        {
            for column in [ids, &mut body.keys, &mut body.values] {
                trim(&mut column.data);
                trim(&mut column.ends);
            }
        }
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let mut slice = Self::new(self.topic.clone());
        slice.extend(self, range);
        slice
    }
}

/// Frees spare room, unless it is so little that it would only leave a splinter in the heap.
pub fn trim<T>(items: &mut Vec<T>) {
    if items.capacity() - items.len() > items.len() / 8 {
        items.shrink_to_fit();
    }
}

/// One record of a [`Batch`], borrowed.
#[derive(Clone, Copy, Debug)]
pub struct RecordRef<'a> {
    batch: &'a Batch,
    index: usize,
}

impl<'a> RecordRef<'a> {
    /// The topic of its batch.
    pub fn topic(self) -> &'a str {
        self.batch.topic()
    }

    /// The bytes of its [`MessageId`].
    #[inline]
    pub fn id(self) -> &'a [u8] {
        self.batch.ids.bytes(self.index)
    }

    /// See [`Record::key`].
    #[inline]
    pub fn key(self) -> Option<&'a [u8]> {
        self.batch.body.keys.get(self.index)
    }

    /// See [`Record::value`].
    #[inline]
    pub fn value(self) -> Option<&'a [u8]> {
        self.batch.body.values.get(self.index)
    }

    /// See [`Record::headers`].
    #[inline]
    pub fn headers(self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        self.batch.body.headers.get(self.index)
    }

    /// See [`Record::timestamp`].
    #[inline]
    pub fn timestamp(self) -> Option<i64> {
        let time = *self.batch.body.timestamps.get(self.index)?;
        (time != NO_TIMESTAMP).then_some(time)
    }

    /// The bytes of its key, value and headers.
    #[doc(hidden)]
    #[inline]
    pub fn byte_size(self) -> usize {
        let size = |item: Option<&[u8]>| item.map_or(0, <[u8]>::len);
        size(self.key()) + size(self.value()) + self.batch.body.headers.size_of(self.index)
    }

    /// An owned copy, with its topic and id.
    pub fn to_message(self) -> Message {
        Message {
            topic: self.batch.topic.to_string(),
            id: MessageId::from_bytes(self.id()),
            record: self.to_record(),
        }
    }

    #[doc(hidden)]
    pub fn to_record(self) -> Record {
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        let header = |(name, value): (&str, _)| (name.to_owned(), owned(value));
        Record {
            key: owned(self.key()),
            value: owned(self.value()),
            headers: self.headers().map(header).collect(),
            timestamp: self.timestamp(),
        }
    }

    /// Whether the two hold the same, whatever their topics and ids.
    #[doc(hidden)]
    pub fn holds_the_same(self, other: RecordRef) -> bool {
        (self.key(), self.value(), self.timestamp())
            == (other.key(), other.value(), other.timestamp())
            && self.headers().eq(other.headers())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_records(rng: &mut fastrand::Rng) -> Vec<Record> {
        // Some batches leave whole columns null, which is stored differently.
        let sparse = rng.bool();
        let item = |rng: &mut fastrand::Rng| {
            (!sparse && rng.bool()).then(|| vec![rng.u8(..); rng.usize(..3)])
        };
        (0..rng.usize(..6))
            .map(|_| Record {
                key: item(rng),
                value: item(rng),
                headers: (0..if sparse { 0 } else { rng.usize(..3) })
                    .map(|n| ("h".repeat(n), item(rng)))
                    .collect(),
                timestamp: item(rng).map(|_| rng.i64(0..9)),
            })
            .collect()
    }

    #[test]
    fn any_mix_of_pushes_and_slices_keeps_the_records_and_stays_well_formed() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut joined, mut expected) = (Batch::new("t"), Vec::new());
            for _ in 0..3 {
                let records = random_records(&mut rng);
                let mut batch = Batch::new("t");
                records.iter().for_each(|record| batch.push([1], record));
                let start = rng.usize(..=records.len());
                let range = start..rng.usize(start..=records.len());
                if rng.bool() {
                    joined.extend(&batch, range.clone());
                } else {
                    records[range.clone()]
                        .iter()
                        .for_each(|record| joined.push([1], record));
                }
                expected.extend_from_slice(&records[range]);
            }
            let (ids, body) = (Column::clone(joined.ids()), joined.body().clone());
            let checked = Batch::from_columns("t", joined.len(), ids, body).unwrap();
            let records: Vec<_> = checked.iter().map(|r| r.to_record()).collect();
            assert_eq!(records, expected);
            let sizes = checked.iter().map(RecordRef::byte_size);
            assert!(sizes.eq(records.iter().map(Record::byte_size)));
        }
    }
}
