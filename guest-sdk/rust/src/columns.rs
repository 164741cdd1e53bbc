//! Reads records out of the contract's columns, and appends records to them.

use crate::bindings::types::{Batch, Column, HeaderColumns};
use crate::record::{Headers, List, Record};

/// Stands for no timestamp in a batch in which other records have one.
const NO_TIMESTAMP: i64 = i64::MIN;

/// Appends records to a batch. A column stays empty for as long as it is null throughout.
pub(crate) struct Builder {
    pub(crate) batch: Batch,
    len: usize,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let batch = Batch {
            topic: String::new(),
            ids: Column::new(),
            keys: Column::new(),
            values: Column::new(),
            headers: HeaderColumns {
                ends: Vec::new(),
                names: Column::new(),
                values: Column::new(),
            },
            timestamps: Vec::new(),
        };
        Self { batch, len: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Appends a record with its id, and returns roughly the bytes that it takes.
    #[inline(always)]
    pub(crate) fn push(&mut self, record: Record<'_>) -> usize {
        self.batch.ids.push(record.id);
        record.id.len() + self.push_content(record)
    }

    /// Appends all but the id.
    #[inline(always)]
    pub(crate) fn push_content(&mut self, record: Record<'_>) -> usize {
        let batch = &mut self.batch;
        let mut size = 2 * size_of::<u32>();
        size += batch.keys.push_nullable(self.len, record.key);
        size += batch.values.push_nullable(self.len, record.value);
        if !record.headers.is_empty() || !batch.headers.ends.is_empty() {
            size += batch.headers.push(self.len, record.headers);
        }
        if record.timestamp.is_some() || !batch.timestamps.is_empty() {
            batch.timestamps.resize(self.len, NO_TIMESTAMP);
            batch
                .timestamps
                .push(record.timestamp.unwrap_or(NO_TIMESTAMP));
            size += size_of::<i64>();
        }
        self.len += 1;
        size
    }

    /// Keeps the first `len` records, and all the capacity.
    pub(crate) fn truncate(&mut self, len: usize) {
        let batch = &mut self.batch;
        batch.ids.truncate(len);
        batch.keys.truncate(len);
        batch.values.truncate(len);
        batch.timestamps.truncate(len);
        batch.headers.ends.truncate(len);
        let headers = batch.headers.ends.last().map_or(0, |&end| end as usize);
        batch.headers.names.truncate(headers);
        batch.headers.values.truncate(headers);
        self.len = self.len.min(len);
    }
}

impl Batch {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ids.ends.len()
    }

    #[inline(always)]
    pub(crate) fn record(&self, index: usize) -> Record<'_> {
        Record {
            topic: &self.topic,
            id: self.ids.get(index).unwrap_or_default(),
            key: self.keys.get(index),
            value: self.values.get(index),
            headers: self.headers.of(index),
            timestamp: self
                .timestamps
                .get(index)
                .copied()
                .filter(|&time| time != NO_TIMESTAMP),
        }
    }
}

impl HeaderColumns {
    #[inline(always)]
    pub(crate) fn of(&self, index: usize) -> Headers<'_> {
        let (start, end) = span(&self.ends, index).unwrap_or_default();
        Headers(List::Columns {
            columns: self,
            start,
            end,
        })
    }

    fn push(&mut self, index: usize, headers: Headers<'_>) -> usize {
        self.ends.resize(index, 0);
        let mut size = size_of::<u32>();
        for (name, value) in headers.iter() {
            size += 2 * size_of::<u32>() + name.len();
            size += self.values.push_nullable(self.names.ends.len(), value);
            self.names.push(name.as_bytes());
        }
        self.ends.push(self.names.ends.len() as u32);
        size
    }
}

impl Column {
    pub(crate) fn new() -> Self {
        Self {
            data: Vec::new(),
            ends: Vec::new(),
            nulls: Vec::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&[u8]> {
        let (start, end) = span(&self.ends, index)?;
        if start == end && self.nulls.binary_search(&(index as u32)).is_ok() {
            return None;
        }
        self.data.get(start as usize..end as usize)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: &[u8]) {
        append(&mut self.data, item);
        self.ends.push(self.data.len() as u32);
    }

    #[inline(always)]
    fn push_nullable(&mut self, index: usize, item: Option<&[u8]>) -> usize {
        match item {
            Some(item) => {
                if self.ends.len() < index {
                    self.spell_out_nulls(index);
                }
                self.push(item);
                item.len()
            }
            None if self.ends.is_empty() => 0,
            None => {
                self.nulls.push(index as u32);
                self.ends.push(self.data.len() as u32);
                0
            }
        }
    }

    #[cold]
    fn spell_out_nulls(&mut self, len: usize) {
        self.ends.resize(len, 0);
        self.nulls.extend(0..len as u32);
    }

    fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.data
            .truncate(self.ends.last().map_or(0, |&end| end as usize));
        self.nulls
            .truncate(self.nulls.partition_point(|&null| (null as usize) < len));
    }
}

/// A copy whose length is not a constant is a call out of the sandbox, so short ones are made of
/// two that are.
#[inline(always)]
fn append(data: &mut Vec<u8>, item: &[u8]) {
    match item.len() {
        8..16 => append_ends::<8>(data, item),
        16..32 => append_ends::<16>(data, item),
        32..64 => append_ends::<32>(data, item),
        64..=128 => append_ends::<64>(data, item),
        _ => data.extend_from_slice(item),
    }
}

/// For an item of `N` to twice `N` bytes.
#[inline(always)]
fn append_ends<const N: usize>(data: &mut Vec<u8>, item: &[u8]) {
    let (start, rest) = (data.len(), item.len() - N);
    data.extend_from_slice(&item[..N]);
    data.truncate(start + rest);
    data.extend_from_slice(&item[rest..][..N]);
}

#[inline(always)]
pub(crate) fn span(ends: &[u32], index: usize) -> Option<(u32, u32)> {
    let end = *ends.get(index)?;
    Some((if index == 0 { 0 } else { ends[index - 1] }, end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Message;

    fn bytes(random: &mut fastrand::Rng) -> Option<Vec<u8>> {
        (random.u8(..3) == 0).then(|| (0..random.usize(..3)).map(|_| random.u8(..)).collect())
    }

    #[test]
    fn an_item_of_any_length_is_appended_whole() {
        let bytes: Vec<u8> = (0..=255).collect();
        for length in 0..bytes.len() {
            let mut data = vec![7];
            append(&mut data, &bytes[..length]);
            assert_eq!(data, [&[7], &bytes[..length]].concat());
        }
    }

    #[test]
    fn records_survive_any_run_of_appends_and_truncations() {
        for seed in 0..500 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut builder = Builder::new();
            let mut expected = Vec::new();
            for _ in 0..12 {
                if random.u8(..5) == 0 {
                    expected.truncate(random.usize(..=expected.len()));
                    builder.truncate(expected.len());
                } else {
                    let headers = random.usize(..5).saturating_sub(2);
                    let message = Message {
                        topic: String::new(),
                        id: vec![random.u8(..)],
                        key: bytes(random),
                        value: bytes(random),
                        headers: (0..headers)
                            .map(|n| ("é".repeat(n), bytes(random)))
                            .collect(),
                        timestamp: (random.u8(..4) == 0).then(|| random.i64(-9..9)),
                    };
                    builder.push(message.as_record());
                    expected.push(message);
                }
                let batch = &builder.batch;
                let found: Vec<_> = (0..batch.len())
                    .map(|n| batch.record(n).to_message())
                    .collect();
                assert_eq!(found, expected, "seed {seed}");
                let (keys, values) = (&batch.keys.ends, &batch.values.ends);
                for len in [
                    keys.len(),
                    values.len(),
                    batch.headers.ends.len(),
                    batch.timestamps.len(),
                ] {
                    assert!(len == 0 || len == expected.len(), "seed {seed}");
                }
            }
        }
    }
}
