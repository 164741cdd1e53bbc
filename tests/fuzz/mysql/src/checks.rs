//! A binary log. The input's first part has a letter for each option, and each other part is an
//! event: its type, a letter for how it arrives, and its body. Every record must be JSON.

use std::rc::Rc;

use common::{is_json, parts};
use penstock_sdk::cdc::{Emitter, Offset, TableFilter};
use penstock_sdk::testing::{self, SourceRunner, json};
use penstock_sdk::{
    Context, NoSettings, Progress, PushSource, Queue, Result, Resume, SourceBase, Topic,
};

use crate::binlog::Decoder;
use crate::charset::Charsets;
use crate::event::{Event, KEPT_BYTES, LogFile, Packet};
use crate::filter::Filter;
use crate::id::{self, Id, TOPIC};
use crate::records::Records;
use crate::server::ServerInfo;
use crate::sql::Statement;

/// Types that no event has. The body of one is a value of a JSON column, and of the other SQL.
const BINARY_JSON: u8 = b'J';
const STATEMENT: u8 = b'S';

const HEADER_BYTES: usize = 19;

/// Small, since a short input can unpack to this many rows.
const MAX_EVENT_BYTES: usize = 2 * KEPT_BYTES;

const COLLATIONS: [(usize, &str, u64); 8] = [
    (8, "latin1", 1),
    (19, "euckr", 2),
    (28, "gbk", 2),
    (45, "utf8mb4", 4),
    (54, "utf16", 4),
    (60, "utf32", 4),
    (63, "binary", 1),
    (95, "cp932", 2),
];

pub fn check(input: &[u8]) {
    for part in parts(input) {
        match part {
            [BINARY_JSON, _, body @ ..] => {
                let text = crate::json::text(body);
                assert!(text.iter().all(|it| is_json(it.as_bytes())), "{text:?}");
            }
            [STATEMENT, how, body @ ..] => {
                Statement::parse(&String::from_utf8_lossy(body), "d", *how == b'm');
            }
            _ => {}
        }
    }
    let runner = SourceRunner::<Replay>::push(json!({}), &testing::context(&[]), Resume::new());
    let mut runner = runner.unwrap();
    runner.source().0 = input.to_vec();
    let mut last = Vec::new();
    for event in runner.drain() {
        let id = match event {
            testing::Event::Record(record) => {
                for text in [record.key, record.value].into_iter().flatten() {
                    assert!(is_json(&text), "{}", text.escape_ascii());
                }
                record.id
            }
            testing::Event::Error(error, record) => record.expect(&error.message).id,
            _ => continue,
        };
        assert!(Id::parse(&id).is_some() && id > last);
        last = id;
    }
}

pub fn check_id(input: &[u8]) {
    if let Some(id) = id::parse(input) {
        assert_eq!(id.to_id().as_ref(), input);
        let id = id.offset;
        assert!(!id.just_before().is_after(&id) && !id.to_string().is_empty());
    }
}

/// Only a source has a queue.
struct Replay(Vec<u8>);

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
        let mut parts = parts(&self.0);
        let options = parts.next().unwrap_or_default();
        let (mut file, mut end) = (log_file(1, options), LogFile::FIRST_EVENT);
        let mut decoder = decoder(options, file.clone())?;
        let settings = serde_json::from_value(json!({"tombstones": true})).unwrap();
        let emitter = Emitter::new(TOPIC, None, &settings, false, &testing::context(&[]))?;
        let mut records = Records::new(emitter);
        for part in parts {
            let [kind, how, body @ ..] = part else {
                continue;
            };
            if *how == b'f' {
                (file, end) = (log_file(file.number + 1, options), LogFile::FIRST_EVENT);
            }
            end += (HEADER_BYTES + body.len()) as u32;
            decoder.accept(event(*kind, *how, body, end, file.clone()));
            while !decoder.wants_event() {
                decoder.fill_catalog(|_, _| Result::<_>::Ok(None))?;
                decoder.step(|pending, transaction| records.step(pending, transaction, queue));
            }
        }
        Ok(Progress::Finished)
    }
}

fn log_file(number: u32, options: &[u8]) -> Rc<LogFile> {
    let is_early = options.contains(&b'e');
    Rc::new(LogFile {
        number,
        version: if is_early { (8, 0, 20) } else { (9, 0, 0) },
        ..LogFile::default()
    })
}

fn decoder(options: &[u8], file: Rc<LogFile>) -> Result<Decoder> {
    let latin1: String = (0..=u8::MAX).map(char::from).collect();
    let server = ServerInfo {
        is_mariadb: options.contains(&b'm'),
        hides_cascades: options.contains(&b'c'),
        name_folding: options.contains(&b'l').into(),
        charsets: Charsets::new(COLLATIONS.into_iter(), [("latin1", &*latin1)].into_iter()),
        origin: String::new(),
        logs_updates: true,
        has_gtids: true,
    };
    let filter = Filter {
        tables: TableFilter::new(None, &[], None, &[])?,
        period_ends: Vec::new(),
        ignores_cascades: false,
    };
    let start = LogFile::FIRST_EVENT;
    Ok(Decoder::new(
        filter,
        MAX_EVENT_BYTES,
        server,
        file,
        start,
        None,
    ))
}

fn event(kind: u8, how: u8, body: &[u8], end: u32, file: Rc<LogFile>) -> Event {
    let end = match how {
        b'0' => 0,
        b'w' => !end,
        _ => end,
    };
    let flags = [if how == b'i' { 0x80 } else { 0 }, 0];
    let bytes = [
        &[0; 4][..],
        &[kind],
        &[0; 8],
        &end.to_le_bytes(),
        &flags,
        body,
    ]
    .concat();
    let size = (bytes.len() + if how == b'c' { MAX_EVENT_BYTES } else { 0 }) as u64;
    let mut event = Event::new(Packet { bytes, size }, file).unwrap();
    if how == b'v' {
        event.verify();
    }
    event
}
