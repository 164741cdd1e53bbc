//! Logs that the test servers cannot be made to write.

use std::rc::Rc;

use penstock_sdk::cdc::{Emitter, TableFilter};
use penstock_sdk::testing::{self, SourceRunner};
use penstock_sdk::{
    Context, NoSettings, Progress, PushSource, Queue, Result, Resume, SourceBase, Topic,
};

use crate::binlog::Decoder;
use crate::charset::Charsets;
use crate::event::{Event, LogFile, Packet, kind};
use crate::filter::Filter;
use crate::id::{FileIdentity, Id, Place, TOPIC};
use crate::records::Records;
use crate::server::ServerInfo;

/// An event's type, its end in the file, and its body.
type Written = (u8, u32, Vec<u8>);

/// Only a source has a queue.
struct Replay(Vec<Written>);

impl SourceBase for Replay {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context, _: Resume) -> Result<Self> {
        Ok(Self(Vec::new()))
    }

    fn owns(&self, _: &str) -> bool {
        true
    }

    fn is_valid_id(&self, _: &str, _: &[u8]) -> bool {
        true
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(Vec::new())
    }
}

impl PushSource for Replay {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        let file = Rc::new(LogFile {
            name: "binlog.000001".into(),
            number: 1,
            version: (8, 0, 20),
            identity: FileIdentity {
                created: 1,
                server_id: 1,
            },
        });
        let server = ServerInfo {
            is_mariadb: true,
            hides_cascades: true,
            name_folding: 0,
            charsets: Charsets::new([(45, "utf8mb4", 4)].into_iter(), std::iter::empty()),
            origin: String::new(),
            logs_updates: true,
            has_gtids: true,
        };
        let filter = Filter {
            tables: TableFilter::new(None, &[], None, &[])?,
            period_ends: Vec::new(),
            ignores_cascades: false,
        };
        let mut decoder = Decoder::new(filter, 1 << 20, server, file.clone(), 4, None);
        let emitter = Emitter::new(
            TOPIC,
            None,
            &Default::default(),
            true,
            &testing::context(&[]),
        );
        let mut records = Records::new(emitter?);
        for (kind, end, body) in &self.0 {
            let bytes = [
                &[0, 0, 0, 0, *kind][..],
                &[0; 8],
                &end.to_le_bytes(),
                &[0; 2],
                body,
            ]
            .concat();
            let size = bytes.len() as u64;
            decoder.accept(Event::new(Packet { bytes, size }, file.clone()).unwrap());
            while !decoder.wants_event() {
                decoder.step(|pending, transaction| records.step(pending, transaction, queue));
            }
        }
        Ok(Progress::Finished)
    }
}

/// Each record's place, with its key or its error's code.
fn read(log: Vec<Written>) -> Vec<(Place, String)> {
    let runner =
        SourceRunner::<Replay>::push(serde_json::json!({}), &testing::context(&[]), Resume::new());
    let mut runner = runner.unwrap();
    runner.source().0 = log;
    let outline = |event| {
        let (id, what) = match event {
            testing::Event::Begin => return None,
            testing::Event::Record(record) => {
                serde_json::from_slice::<serde_json::Value>(&record.value.unwrap()).unwrap();
                (
                    record.id,
                    String::from_utf8(record.key.unwrap_or_default()).unwrap(),
                )
            }
            testing::Event::Error(error, Some(record)) => (record.id, error.code),
            other => panic!("{other:?}"),
        };
        Some((Id::parse(&id).unwrap().place, what))
    };
    runner.drain().into_iter().filter_map(outline).collect()
}

/// Inserts a row into `d.t (k TINYINT PRIMARY KEY, v VARCHAR(2))`. As from MariaDB 11.4 on, the
/// events inside it have no positions.
fn transaction(start: u32, key: u8) -> Vec<Written> {
    let map = b"\x07\0\0\0\0\0\0\0\x01d\0\x01t\0\x02\x01\x0f\x02\x08\0\x02\
                \x01\x01\0\x02\x01\x2d\x04\x04\x01k\x01v\x08\x01\0";
    let rows = [&b"\x07\0\0\0\0\0\0\0\x02\x03\0"[..], &[key], b"\x02hi"].concat();
    vec![
        (kind::MARIADB_GTID, start + 32, vec![0; 13]),
        (kind::TABLE_MAP, 0, map.to_vec()),
        (23, 0, rows),
        (kind::XID, start + 200, vec![0; 8]),
    ]
}

#[test]
fn events_of_unknown_types_and_incidents_are_reported_in_their_place() {
    let strange = vec![(200, 230, Vec::new()), (kind::INCIDENT, 260, vec![1, 0, 0])];
    let found = read([transaction(4, 1), strange, transaction(260, 2)].concat());
    let found: Vec<_> = found
        .iter()
        .map(|(place, what)| (place.position, &**what))
        .collect();
    let expected = [
        (4, r#"{"k":1}"#),
        (204, "malformed-record"),
        (230, "history-lost"),
        (260, r#"{"k":2}"#),
    ];
    assert_eq!(found, expected);
}

#[test]
fn ids_go_on_rising_when_positions_wrap_round() {
    let last = u32::MAX - 250;
    let mut crossing = transaction(last, 2);
    crossing[3].1 = 60;
    let found = read([transaction(last - 200, 1), crossing, transaction(60, 3)].concat());
    let places: Vec<_> = found
        .iter()
        .map(|(place, _)| (place.position, place.event))
        .collect();
    assert_eq!(places, [(last - 200, 3), (last, 3), (last, 7)]);
}

#[test]
fn a_sign_that_an_early_server_leaves_in_doubt_is_not_guessed() {
    let insert = |types: &[u8], key: u8| {
        let mut log = transaction(4, 0);
        let (start, middle) = (
            b"\x07\0\0\0\0\0\0\0\x01d\0\x01t\0\x02",
            b"\0\0\x01\x01\x80\x04\x04\x01a\x01b\x08\x01",
        );
        log[1].2 = [start, types, middle, &[key]].concat();
        log[2].2 = b"\x07\0\0\0\0\0\0\0\x02\x03\0\xff\xff".to_vec();
        read(log).remove(0).1
    };
    let (tiny, year) = (1, 13);
    assert_eq!(insert(&[tiny, year], 0), r#"{"a":255}"#);
    assert_eq!(insert(&[year, tiny], 1), "malformed-record");
}

/// With checksums off, damage reaches the decoder.
#[test]
fn damage_never_crashes_it_or_costs_the_next_transaction() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut damaged = transaction(4, 1);
        let (_, _, body) = &mut damaged[random.usize(..3)];
        for _ in 0..random.usize(1..4) {
            let index = random.usize(..body.len());
            body[index] = random.u8(..) >> random.u8(..8);
        }
        if random.u8(..8) == 0 {
            body.truncate(random.usize(..body.len()));
        }
        let found = read([damaged, transaction(204, 2)].concat());
        assert_eq!(found.last().unwrap().1, r#"{"k":2}"#);
    }
}
