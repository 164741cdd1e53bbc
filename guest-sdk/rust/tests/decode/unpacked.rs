//! An input that can be read at any offset, and is compressed.

use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::{
    Extent, Input, Layout, Options, Output, ReadError, Reader, Status, Unpacked,
};

use super::*;

struct Object(Vec<u8>);

impl Input for Object {
    /// So small that little of the text is kept.
    const CHUNK: u64 = 211;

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

fn options(config: Value) -> Options {
    let settings: decode::Settings = serde_json::from_value(config).unwrap();
    settings.check().unwrap()
}

/// The error is a message.
fn verify(packed: Vec<u8>, config: Value) -> Result<Unpacked<Object>, String> {
    let input = Unpacked::new(Object(packed), &options(config));
    let mut input = input.unwrap().unwrap();
    loop {
        match input.verify_more() {
            Ok(false) => {}
            Ok(true) => return Ok(input),
            Err(ReadError::Failed(error) | ReadError::Unfinished(error)) => {
                return Err(error.message);
            }
            Err(ReadError::Changed) => panic!("it cannot change"),
        }
    }
}

fn verified(text: &str, pack: Pack) -> Unpacked<Object> {
    let (first, second) = text.as_bytes().split_at(text.len() / 3);
    verify([pack(first), pack(b""), pack(second)].concat(), json!({})).unwrap()
}

fn numbers(random: &mut fastrand::Rng) -> String {
    (0..4000).map(|_| format!("{}\n", random.u64(..))).collect()
}

#[test]
fn any_range_of_an_archive_can_be_read_in_any_order() {
    let random = &mut fastrand::Rng::with_seed(1);
    let text = numbers(random);
    for (_, pack) in COMPRESSIONS {
        let input = verified(&text, pack);
        assert_eq!(input.size(), text.len() as u64);
        for _ in 0..20 {
            let start = random.usize(..text.len());
            let end = text.len().min(start + random.usize(..9000));
            let bytes = input.read(start as u64, end as u64).unwrap();
            assert_eq!(bytes, text.as_bytes()[start..end]);
        }
    }
}

#[test]
fn no_cut_and_no_flipped_bit_gives_other_text() {
    let text = &numbers(&mut fastrand::Rng::with_seed(3)).into_bytes()[..200];
    for (name, pack) in COMPRESSIONS {
        let packed = pack(text);
        for index in 8..packed.len() {
            let cut = verify(packed[..index].to_vec(), json!({})).err().unwrap();
            assert!(cut.contains("is cut short"), "{name}: {cut}");
            let mut flipped = packed.clone();
            flipped[index] ^= 16;
            if let Ok(input) = verify(flipped, json!({})) {
                assert_eq!(input.read(0, input.size()).unwrap(), text, "{name} {index}");
            }
        }
    }
}

#[test]
fn skippable_zstd_frames_are_passed_over() {
    let note = b"\x50\x2a\x4d\x18\x03\0\0\0abc";
    let packed = [note, &zstd("1\n")[..], note, &zstd("2\n"), note].concat();
    gives("a", json!({}), packed, &["1", "2"]);
}

#[test]
fn a_bomb_is_refused_until_the_limit_is_raised() {
    for (name, pack) in &COMPRESSIONS[1..] {
        let bomb = pack(&vec![b'a'; 300_000]);
        let refusal = verify(bomb.clone(), json!({})).err().unwrap();
        assert!(refusal.contains("`max_expansion`"), "{name}: {refusal}");
        let input = verify(bomb, json!({"max_expansion": 100_000}));
        assert_eq!(input.unwrap().size(), 300_000);
    }
}

#[test]
fn a_reader_goes_on_from_an_offset_with_the_ids_of_a_stream() {
    let text = numbers(&mut fastrand::Rng::with_seed(2));
    let all = read("a.log", json!({}), &text);
    let (input, position) = (
        verified(&text, |it| gzip(it)),
        Id::parse(&all[2999].id).unwrap(),
    );
    let layout = Layout::detect(&input, "a.log", &options(json!({})), &position);
    let layout = Rc::new(layout.unwrap().unwrap());
    let mut reader = Reader::new(input, layout, position, None).unwrap();
    let (mut ids, deadline) = (Ids(Vec::new()), Instant::now() + Duration::from_secs(600));
    assert_eq!(reader.read(&mut ids, deadline).unwrap(), Status::AtEnd);
    assert!(ids.0.iter().eq(all[3000..].iter().map(|item| &item.id)));
}
