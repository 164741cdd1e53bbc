//! Avro. The input's parts are a schema, a datum and, if there is a third, a reader's schema.

use common::{is_json, parts};
use penstock_sdk::codecs::avro::Avro;
use penstock_sdk::json::Tree;

pub fn check(input: &[u8]) {
    let mut parts = parts(input);
    let Some(writer) = parts.next().and_then(schema) else {
        return;
    };
    writer.schema();
    let datum = parts.next().unwrap_or_default();
    if let Some(json) = decode(&writer, datum) {
        let mut encoded = Vec::new();
        // Not all that is read can be written, such as a decimal that is over its precision.
        if let Ok(value) = Tree::default().parse(&json) {
            _ = writer.encode(value, &mut encoded);
        }
    }
    if let Some(reader) = parts.next().and_then(schema) {
        decode(&writer.resolved_to(&reader), datum);
    }
}

fn schema(text: &[u8]) -> Option<Avro> {
    Avro::parse(str::from_utf8(text).ok()?, &[]).ok()
}

fn decode(avro: &Avro, datum: &[u8]) -> Option<Vec<u8>> {
    let (mut json, length) = (Vec::new(), avro.length(datum));
    assert!(length.is_none_or(|it| it <= datum.len()));
    let Ok(used) = avro.decode(datum, &mut json) else {
        assert!(json.is_empty());
        return None;
    };
    assert_eq!(length, Some(used));
    assert!(is_json(&json), "{}", json.escape_ascii());
    Some(json)
}
