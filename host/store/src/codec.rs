//! How a batch's records are stored: a format byte, a count, then each column as it is in memory.
//! Numbers are little-endian, and each list follows its length. Ids and topic are stored apart.

use penstock_core::{Batch, Body, Column, Headers};

const FORMAT: u8 = 1;

pub(super) fn encode(batch: &Batch) -> Vec<u8> {
    let mut out = Vec::with_capacity(batch.byte_size() + 64);
    put_body(&mut out, batch);
    out
}

/// With the topic and ids, and some numbers besides.
pub(super) fn encode_whole(out: &mut Vec<u8>, batch: &Batch, numbers: &[u64]) {
    put_bytes(out, batch.topic().as_bytes());
    put_column(out, batch.ids());
    put_list(out, numbers, u64::to_le_bytes);
    put_body(out, batch);
}

/// Several of those in a row, each behind its length.
pub(super) fn encode_all<'a>(parts: impl IntoIterator<Item = (&'a Batch, &'a [u64])>) -> Vec<u8> {
    let mut out = Vec::new();
    for (batch, numbers) in parts {
        out.reserve(batch.byte_size() + size_of_val(numbers) + 128);
        out.extend([0; 4]);
        let start = out.len();
        encode_whole(&mut out, batch, numbers);
        let len = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&len.to_le_bytes());
    }
    out
}

pub(super) fn decode_all<const N: usize>(bytes: &[u8]) -> Option<[(Batch, Vec<u64>); N]> {
    let mut input = Input(bytes);
    let parts: Option<Vec<_>> = (0..N).map(|_| decode_whole(input.items(1)?)).collect();
    parts?.try_into().ok()
}

pub(super) fn decode_whole(bytes: &[u8]) -> Option<(Batch, Vec<u64>)> {
    let mut input = Input(bytes);
    let topic = str::from_utf8(input.items(1)?).ok()?;
    let (ids, numbers) = (input.column()?, input.list(u64::from_le_bytes)?);
    Some((decode(topic, input.0, |_| Some(ids)).ok()?, numbers))
}

fn put_body(out: &mut Vec<u8>, batch: &Batch) {
    let (body, headers) = (batch.body(), &batch.body().headers);
    out.push(FORMAT);
    out.extend((batch.len() as u32).to_le_bytes());
    for column in [&body.keys, &body.values, &headers.names, &headers.values] {
        put_column(out, column);
    }
    put_list(out, &headers.ends, u32::to_le_bytes);
    put_list(out, &body.timestamps, i64::to_le_bytes);
}

fn put_column(out: &mut Vec<u8>, column: &Column) {
    put_bytes(out, &column.data);
    put_list(out, &column.ends, u32::to_le_bytes);
    put_list(out, &column.nulls, u32::to_le_bytes);
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn put_list<T: Copy, const N: usize>(out: &mut Vec<u8>, items: &[T], bytes: fn(T) -> [u8; N]) {
    out.extend((items.len() as u32).to_le_bytes());
    out.extend(items.iter().flat_map(|&item| bytes(item)));
}

/// `ids` is given the number of records.
pub(super) fn decode(
    topic: &str,
    bytes: &[u8],
    ids: impl FnOnce(usize) -> Option<Column>,
) -> Result<Batch, String> {
    let unreadable = "stored records cannot be read";
    let (len, body) = Input(bytes).body().ok_or(unreadable)?;
    Batch::from_columns(topic, len, ids(len).ok_or(unreadable)?, body)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn body(&mut self) -> Option<(usize, Body)> {
        if self.0.split_off_first()? != &FORMAT {
            return None;
        }
        let len = self.count()?;
        let body = Body {
            keys: self.column()?,
            values: self.column()?,
            headers: Headers {
                names: self.column()?,
                values: self.column()?,
                ends: self.list(u32::from_le_bytes)?,
            },
            timestamps: self.list(i64::from_le_bytes)?,
        };
        self.0.is_empty().then_some((len, body))
    }

    fn column(&mut self) -> Option<Column> {
        Some(Column {
            data: self.items(1)?.to_vec(),
            ends: self.list(u32::from_le_bytes)?,
            nulls: self.list(u32::from_le_bytes)?,
        })
    }

    fn list<T, const N: usize>(&mut self, item: fn([u8; N]) -> T) -> Option<Vec<T>> {
        let (items, _) = self.items(N)?.as_chunks();
        Some(items.iter().map(|&bytes| item(bytes)).collect())
    }

    fn items(&mut self, size: usize) -> Option<&'a [u8]> {
        let count = self.count()?;
        self.0.split_off(..count * size)
    }

    fn count(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?) as usize)
    }
}
