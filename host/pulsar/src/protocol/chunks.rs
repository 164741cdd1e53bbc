//! Puts chunked messages together. Chunks of different producers may lie among each other.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::entry::{BadEntry, MAX_ENTRY_BYTES, too_large};
use super::frame::Payload;
use super::id::EntryId;

/// A producer that has sent no chunk for this long has died, and its message was never published.
const ABANDONED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Chunks(HashMap<String, Partial>);

struct Partial {
    places: BTreeSet<EntryId>,
    data: Vec<u8>,
    /// The number of the chunk that comes next.
    next: i32,
    /// When the last chunk was published, and when it was read.
    last: (u64, Instant),
}

/// An entry, or the last chunk of a message with the places of the others.
pub struct Assembled {
    pub payload: Result<Payload, Box<BadEntry>>,
    pub earlier: Vec<EntryId>,
}

impl Chunks {
    /// `None` for a chunk that is not its message's last.
    pub fn add(
        &mut self,
        place: EntryId,
        Payload { metadata, data }: Payload,
    ) -> Option<Assembled> {
        let (number, count) = (metadata.chunk_id(), metadata.num_chunks_from_msg());
        if count <= 1 {
            return Some(Assembled {
                payload: Ok(Payload { metadata, data }),
                earlier: Vec::new(),
            });
        }
        let last = (metadata.publish_time, Instant::now());
        let mut partial = self.0.remove(metadata.uuid()).unwrap_or(Partial {
            places: BTreeSet::new(),
            data: Vec::new(),
            next: 0,
            last,
        });
        // A producer that reconnects sends some chunks again, or all of them.
        if number == 0 {
            (partial.data, partial.next) = (Vec::new(), 0);
        }
        let size = metadata.total_chunk_msg_size().max(0) as usize;
        let size = size.max(partial.data.len());
        if number == partial.next && size <= MAX_ENTRY_BYTES {
            partial.data.extend(&data);
            partial.next += 1;
        }
        if number < count - 1 {
            partial.places.insert(place);
            partial.last = last;
            self.0.insert(metadata.uuid().to_owned(), partial);
            return None;
        }
        let payload = if partial.next == count {
            let data = partial.data;
            Ok(Payload { metadata, data })
        } else {
            let why = format!(
                "it ends a message of {count} chunks, of which number {} is no longer in the subscription",
                partial.next + 1
            );
            let mut bad = BadEntry::malformed(&why, data);
            if size > MAX_ENTRY_BYTES {
                bad.error = too_large(size, MAX_ENTRY_BYTES, "the source's");
            }
            bad.error.details.push(("truncated".into(), "true".into()));
            Err(bad)
        };
        let earlier = partial.places.into_iter().collect();
        Some(Assembled { payload, earlier })
    }

    /// Gives up messages that will never be whole, and gives their chunks. Both clocks have to
    /// agree, since the reader may have been held up, and old entries may be delivered late.
    pub fn abandon(&mut self, publish_time: u64, now: Instant) -> Vec<EntryId> {
        let is_old = |_: &String, partial: &mut Partial| {
            let (published, read) = partial.last;
            let since = Duration::from_millis(publish_time.saturating_sub(published));
            since.min(now.saturating_duration_since(read)) > ABANDONED
        };
        let abandoned = self.0.extract_if(is_old);
        abandoned.flat_map(|(_, partial)| partial.places).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::proto::MessageMetadata;

    /// Each of `sent` is a message's name, the number of one of its three chunks, and the data.
    fn read(chunks: &mut Chunks, sent: &[&str], size: i32) -> Vec<(String, Vec<u64>)> {
        let add = |(entry, chunk): (u64, &&str)| {
            let metadata = MessageMetadata {
                uuid: Some(chunk[..1].into()),
                chunk_id: chunk[1..2].parse().ok(),
                num_chunks_from_msg: Some(3),
                total_chunk_msg_size: Some(size),
                ..Default::default()
            };
            let data = chunk[2..].into();
            let whole = chunks.add(EntryId { ledger: 0, entry }, Payload { metadata, data })?;
            let outcome = match whole.payload {
                Ok(payload) => String::from_utf8(payload.data).unwrap(),
                Err(bad) => {
                    assert!(
                        bad.error
                            .details
                            .contains(&("truncated".into(), "true".into()))
                    );
                    bad.error.code
                }
            };
            Some((outcome, whole.earlier.iter().map(|at| at.entry).collect()))
        };
        (0..).zip(sent).filter_map(add).collect()
    }

    #[test]
    fn a_message_is_whole_or_refused() {
        let check = |sent: &[&str], size, expected: &[(&str, &[u64])]| {
            let owned = |&(text, places): &(&str, &[u64])| (text.to_owned(), places.to_vec());
            let expected: Vec<_> = expected.iter().map(owned).collect();
            assert_eq!(read(&mut Chunks::default(), sent, size), expected);
        };
        let mixed = ["a0A", "b0x", "b1y", "a1B", "b2z", "a2C"];
        check(&mixed, 3, &[("xyz", &[1, 2]), ("ABC", &[0, 3])]);
        check(&["a0A", "a1B", "a1B", "a2C"], 3, &[("ABC", &[0, 1, 2])]);
        check(&["a0x", "a0A", "a1B", "a2C"], 3, &[("ABC", &[0, 1, 2])]);
        check(&["a1B", "a2C"], 3, &[("malformed-record", &[0])]);
        check(&["a0A", "a2C"], 3, &[("malformed-record", &[0])]);
        let all = ["a0A", "a1B", "a2C"];
        check(&all, i32::MAX, &[("record-too-large", &[0, 1])]);
    }

    #[test]
    fn chunks_are_given_up_only_when_both_clocks_have_moved_on() {
        let mut chunks = Chunks::default();
        read(&mut chunks, &["a0A", "a1B"], 3);
        let (now, long) = (Instant::now(), ABANDONED * 2);
        assert_eq!(chunks.abandon(long.as_millis() as u64, now), []);
        assert_eq!(chunks.abandon(0, now + long), []);
        assert_eq!(chunks.abandon(long.as_millis() as u64, now + long).len(), 2);
    }
}
