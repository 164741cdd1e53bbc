//! What a broker delivers. The input is frames without their lengths, parted by lines of `--`. The
//! records that they give are then sent on, and must arrive unchanged.

use common::parts;
use penstock_core::{Batch, Record};

use crate::borrowed::pulsar::chunks::Chunks;
use crate::borrowed::pulsar::compression::Compression;
use crate::borrowed::pulsar::entry::{Outgoing, pack, unpack};
use crate::borrowed::pulsar::frame::{self, Body};
use crate::borrowed::pulsar::id::EntryId;
use crate::borrowed::pulsar::proto::BaseCommand;
use crate::borrowed::pulsar::schema_header::SchemaName;

const COMPRESSIONS: [Compression; 5] = [
    Compression::None,
    Compression::Lz4,
    Compression::Zlib,
    Compression::Zstd,
    Compression::Snappy,
];

/// A small input can unpack to megabytes, which would be slow to pack again.
const MAX_SENT_BYTES: usize = 64 << 10;

pub fn check(input: &[u8]) {
    let (mut chunks, mut place) = (Chunks::default(), EntryId::default());
    let schema = SchemaName("Json:0:0".into());
    for (command, body) in parts(input).filter_map(frame::decode) {
        place = place.next();
        let count = body.as_ref().map(|body| body.count_and_size().0);
        let Some(Body::Sound(payload)) = body else {
            continue;
        };
        let whole = chunks.add(place, *payload).and_then(|it| it.payload.ok());
        if let Some(Ok(records)) = whole.map(|payload| unpack(payload, Some(&schema))) {
            // Acknowledgements and flow control go by the broker's count.
            assert_eq!(Some(records.len() as u32), count);
            let records: Vec<_> = records.into_iter().flatten().collect();
            let size: usize = records.iter().map(Record::byte_size).sum();
            if (1..MAX_SENT_BYTES).contains(&size) {
                let compression = COMPRESSIONS[input.len() % COMPRESSIONS.len()];
                send_on(command, &records, compression);
            }
        }
    }
}

fn send_on(command: BaseCommand, records: &[Record], compression: Compression) {
    let mut batch = Batch::new("topic");
    records.iter().for_each(|record| batch.push([0], record));
    let outgoing = batch.iter().map(|it| Outgoing::new(0, it, true).unwrap());
    let payload = pack(&outgoing.collect::<Vec<_>>(), compression);
    let sent = frame::encode(command, Some(payload));
    let Some((_, Some(Body::Sound(payload)))) = frame::decode(&sent[4..]) else {
        panic!("the frame that was sent cannot be read");
    };
    let arrived = unpack(*payload, None).unwrap_or_else(|bad| panic!("{}", bad.error));
    assert_eq!(arrived.len(), records.len());
    for (arrived, sent) in arrived.into_iter().zip(batch.iter()) {
        let arrived = arrived.unwrap();
        assert_eq!(arrived.key.as_deref(), sent.key());
        assert_eq!(arrived.value.as_deref(), sent.value());
        assert!(sent.timestamp().is_none() || arrived.timestamp == sent.timestamp());
    }
}
