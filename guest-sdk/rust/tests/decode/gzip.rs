//! An input that can be read at any offset, with gzip over it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::{
    Extent, Gzip, Input, Layout, Output, ReadError, Reader, Status,
};

use super::*;

struct Object(Vec<u8>);

impl Input for Object {
    /// So small that there are more copies of the decoder than are kept.
    const CHUNK: u64 = 61;

    fn name(&self) -> &str {
        "object"
    }

    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn extent(&self) -> Extent {
        Extent::Whole
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

struct Ids(Vec<Vec<u8>>);

impl Output for Ids {
    fn record(&mut self, id: &Id, _: &[u8]) {
        self.0.push(id.to_bytes());
    }
}

fn verified(text: &str) -> Gzip<Object> {
    let (first, second) = text.split_at(text.len() / 3);
    let mut input = Gzip::new(Object([gzip(first), gzip(second), vec![0; 99]].concat()));
    while !input.verify_more().unwrap() {}
    input
}

fn numbers(random: &mut fastrand::Rng) -> String {
    (0..4000).map(|_| format!("{}\n", random.u64(..))).collect()
}

#[test]
fn any_range_of_an_archive_can_be_read_in_any_order() {
    let random = &mut fastrand::Rng::with_seed(1);
    let text = numbers(random);
    let input = verified(&text);
    assert_eq!(input.size(), text.len() as u64);
    for _ in 0..300 {
        let start = random.usize(..text.len());
        let end = text.len().min(start + random.usize(..900));
        let bytes = input.read(start as u64, end as u64).unwrap();
        assert_eq!(bytes, text.as_bytes()[start..end]);
    }
}

#[test]
fn a_reader_goes_on_from_an_offset_with_the_ids_of_a_stream() {
    let text = numbers(&mut fastrand::Rng::with_seed(2));
    let all = read("a.log", json!({}), &text);
    let (input, position) = (verified(&text), Id::parse(&all[2999].id).unwrap());
    let settings: decode::Settings = serde_json::from_value(json!({})).unwrap();
    let layout = Layout::detect(&input, "a.log", &settings.check().unwrap(), &position);
    let layout = Rc::new(layout.unwrap().unwrap());
    let mut reader = Reader::new(input, layout, position, None).unwrap();
    let (mut ids, deadline) = (Ids(Vec::new()), Instant::now() + Duration::from_secs(600));
    assert_eq!(reader.read(&mut ids, deadline).unwrap(), Status::AtEnd);
    assert!(ids.0.iter().eq(all[3000..].iter().map(|item| &item.id)));
}
