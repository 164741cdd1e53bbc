//! Columns as a guest sends them. The input has a line for the number of records, and then one for
//! each list in `check`. Each byte of a list of numbers is one number, counted from `0`.

use penstock_core::{Batch, Body, Column, Headers, Message, RecordRef};

/// Every slice is taken, which is cubic work.
const MAX_RECORDS: usize = 8;

struct Lines<I>(I);

impl<'a, I: Iterator<Item = &'a [u8]>> Lines<I> {
    fn bytes(&mut self) -> Vec<u8> {
        self.0.next().unwrap_or_default().to_vec()
    }

    /// Those below `0` wrap round to the greatest.
    fn numbers(&mut self) -> Vec<u32> {
        let number = |byte| u32::from(byte).wrapping_sub(b'0'.into());
        self.bytes().into_iter().map(number).collect()
    }

    fn column(&mut self) -> Column {
        Column {
            data: self.bytes(),
            ends: self.numbers(),
            nulls: self.numbers(),
        }
    }
}

pub fn check(input: &[u8]) {
    let mut lines = Lines(input.split(|&byte| byte == b'\n'));
    let len = lines.numbers().first().map_or(0, |&len| len as usize);
    let ids = lines.column();
    let body = Body {
        keys: lines.column(),
        values: lines.column(),
        headers: Headers {
            ends: lines.numbers(),
            names: lines.column(),
            values: lines.column(),
        },
        // `8` is the least time, which stands for none.
        timestamps: (lines.bytes().iter().map(|&byte| i64::from(byte) << 60)).collect(),
    };
    match Batch::from_columns("topic", len, ids, body) {
        Ok(batch) if len <= MAX_RECORDS => check_accessors(&batch),
        _ => {}
    }
}

fn check_accessors(batch: &Batch) {
    let (all, len) = (messages(batch), batch.len());
    assert!(batch.payload_size() <= batch.byte_size());
    let mut pushed = Batch::new(batch.topic());
    for (index, message) in all.iter().enumerate() {
        assert_eq!(batch.get(index).byte_size(), message.record.byte_size());
        assert_eq!(messages(&Batch::single(message)), all[index..=index]);
        match batch.find(message.id.as_bytes()) {
            Some(found) => assert_eq!(all[found].id, message.id),
            None => assert!(!all.is_sorted_by_key(|it| &it.id)),
        }
        pushed.push(&message.id, &message.record);
    }
    assert_eq!(messages(&pushed), all);
    // A transform's batch has no ids, and gets them in this way before it is joined to another.
    let origins: Vec<_> = (0..len as u32).collect();
    let batch = &batch.clone().made_from(batch, &origins);
    assert_eq!(messages(batch), all);

    for range in (0..=len).flat_map(|end| (0..=end).map(move |start| start..end)) {
        let part = &all[range.clone()];
        let mut joined = batch.slice(range.clone());
        assert_eq!(messages(&joined), part);
        joined.reserve(batch);
        joined.extend(&pushed, range.clone());
        joined.extend(batch, range);
        joined.trim();
        assert_eq!(messages(&joined), [part; 3].concat());
    }
}

/// What the host makes of a batch goes on to a guest or a disk, so it must pass the check too.
fn messages(batch: &Batch) -> Vec<Message> {
    let (ids, body) = (Column::clone(batch.ids()), batch.body().clone());
    Batch::from_columns(batch.topic(), batch.len(), ids, body).unwrap();
    batch.iter().map(RecordRef::to_message).collect()
}
