//! How a batch's records are stored: a format byte, a count, then each column as it is in memory.
//! Numbers are little-endian, and each list follows its length. Ids and topic are stored apart.

use penstock_core::{Batch, Body, Column, Headers};

const FORMAT: u8 = 1;

pub(super) fn encode(batch: &Batch) -> Vec<u8> {
    let (body, headers) = (batch.body(), &batch.body().headers);
    let mut out = Vec::with_capacity(batch.byte_size() + 64);
    out.push(FORMAT);
    out.extend((batch.len() as u32).to_le_bytes());
    for column in [&body.keys, &body.values, &headers.names, &headers.values] {
        out.extend((column.data.len() as u32).to_le_bytes());
        out.extend_from_slice(&column.data);
        put_list(&mut out, &column.ends, u32::to_le_bytes);
        put_list(&mut out, &column.nulls, u32::to_le_bytes);
    }
    put_list(&mut out, &headers.ends, u32::to_le_bytes);
    put_list(&mut out, &body.timestamps, i64::to_le_bytes);
    out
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
