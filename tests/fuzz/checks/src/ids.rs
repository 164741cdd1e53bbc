//! The input is taken as an id and as a token of every connector. What is accepted can be shown,
//! and is written back as it was.

use std::path::Path;

use penstock_core::{MessageId, Position};
use penstock_sdk::cdc::Offset;

use crate::borrowed;

pub fn check(input: &[u8]) {
    let (id, text) = (MessageId::from_bytes(input), String::from_utf8_lossy(input));
    as_text(&id, &text);
    file_source(input);
    file_sink(input);
    kafka(&id, &text);
    mongodb(input, &text);
    mysql::checks::check_id(input);
    postgres_cdc(input);
    postgres_source(input);
    postgres_sink(input);
    pulsar(&id);
    topic(&id);
}

fn as_text(id: &MessageId, text: &str) {
    assert_eq!(id.to_string().parse::<MessageId>().unwrap(), *id);
    if let Ok(id) = text.parse::<MessageId>() {
        assert_eq!(id.to_string(), text.to_ascii_lowercase());
    }
    if let Ok(position) = text.parse::<Position>() {
        assert_eq!(position.to_string().parse::<Position>().unwrap(), position);
    }
}

fn file_source(input: &[u8]) {
    let Some((id, stamp)) = borrowed::file_source::parse_id(input) else {
        return;
    };
    let stamp = stamp
        .iter()
        .flat_map(|it| [it.size, it.modified, it.identity]);
    let mut bytes = id.to_bytes();
    bytes.extend(stamp.flat_map(u64::to_be_bytes));
    assert_eq!(bytes, input, "{id}");
    assert!(id.row_start() <= id.end && !id.to_string().is_empty());
}

fn file_sink(input: &[u8]) {
    let parse = |bytes: &[u8]| borrowed::file_sink::Token::parse(bytes, Path::new("out"));
    if let Ok(bytes) = parse(input).map(|token| token.to_bytes()) {
        assert_eq!(parse(&bytes).unwrap().to_bytes(), bytes);
    }
}

fn kafka(id: &MessageId, text: &str) {
    use borrowed::kafka::id::{Partition, id_of, offset_of};
    use borrowed::kafka::token::Token;

    if let Ok(offset) = offset_of(id) {
        assert!(id_of(offset) == *id && id_of(offset + 1) > *id);
    }
    if let Some(partition) = Partition::parse(text) {
        assert_eq!(Partition::parse(&partition.to_string()), Some(partition));
    }
    let decode = |bytes: &[u8]| Token::decode(bytes, Some("cluster"));
    if let Some(bytes) = decode(id.as_bytes()).map(|token| token.encode()) {
        assert_eq!(decode(&bytes).unwrap().encode(), bytes);
    }
}

fn mongodb(input: &[u8], text: &str) {
    use borrowed::mongodb::{Id, Part};

    if let Some(id) = Id::parse(input) {
        assert_eq!(id.to_id().as_ref(), input);
    }
    let from_server = [true, false].map(|is_fragment| Id::of_token(text, is_fragment));
    for id in from_server.into_iter().chain([Id::parse(input)]).flatten() {
        assert!(Id::of_time(id.time()) <= id && id.previous() <= id);
        assert!(id.to_string().starts_with("operation"));
        let after = id.part(Part::After);
        if let Some(token) = after.resume_token() {
            let next = Id::of_token(&token, false).unwrap().following(Some(&after));
            assert_eq!(next.time(), id.time());
            assert!(next.resume_token().is_none());
            assert_eq!(next.part(Part::After).resume_token(), Some(token));
        }
    }
}

fn postgres_cdc(input: &[u8]) {
    if let Ok(id) = borrowed::postgres_cdc::Id::parse(input) {
        assert_eq!(id.to_id().as_ref(), input);
        assert!(id.just_before() <= id && !id.to_string().is_empty());
    }
}

fn postgres_source(input: &[u8]) {
    use borrowed::postgres_source::{display, parse, push};

    assert_eq!(display(input).is_empty(), input.is_empty());
    if let Some(values) = parse(input) {
        let mut bytes = Vec::new();
        for (kind, value) in values {
            push(&mut bytes, kind, &value);
        }
        // Ahead of the values are the version and a hash of the columns.
        assert_eq!(bytes, input.get(5..).unwrap_or_default());
    }
}

fn postgres_sink(input: &[u8]) {
    use borrowed::postgres_sink::Token;

    if let Some(token) = Token::parse(input) {
        assert!(!token.id.next().precedes(&token.id));
        let bytes = serde_json::to_vec(&token).unwrap();
        let again = Token::parse(&bytes).unwrap();
        assert_eq!(serde_json::to_vec(&again).unwrap(), bytes);
    }
}

fn pulsar(bytes: &MessageId) {
    use borrowed::pulsar::id::Id;

    if let Ok(id) = Id::decode(bytes) {
        assert!(id.encode() == *bytes && !id.to_string().is_empty());
        let previous = Id::decode(&id.previous().encode()).unwrap();
        assert_eq!(previous.next(), (id.place, id.index.unwrap_or(0)));
        assert!(id.next() >= previous.next());
    }
}

fn topic(id: &MessageId) {
    use borrowed::topic::{id_of, number_of};

    if let Some(number) = number_of(id) {
        let topic = u32::from_be_bytes(*id.as_bytes().first_chunk().unwrap());
        assert_eq!(id_of(topic, number), *id);
    }
}
