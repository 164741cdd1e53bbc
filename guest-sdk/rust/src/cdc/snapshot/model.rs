//! Runs the driver against a database in memory, with random writes, requests and crashes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::*;
use crate::cdc::{Emitter, Event, Offset, Op, Settings, Start, TableName};
use crate::testing::{self, Event as Added};
use crate::{Message, Position, Queue, Result, Resume};

const LOG: &str = "log";
const KEYLESS: &str = "bag";
/// The keys of `long` do not fit in an id.
const TABLES: [&str; 3] = ["short", KEYLESS, "long"];
const KEYS: u64 = 40;

/// By table and key. Each write gives a row a higher `version`, and some also a new `large`.
type Tables = BTreeMap<(String, u64), Json>;

#[derive(Clone)]
struct Change {
    op: Op,
    table: &'static str,
    key: u64,
    row: Json,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    WithoutLarge,
    /// The event has no `after`, and its row is in a member of its own.
    Opaque,
}

impl Offset for u64 {
    fn is_after(&self, other: &Self) -> bool {
        self > other
    }

    fn to_id(&self) -> impl AsRef<[u8]> {
        self.to_be_bytes()
    }
}

/// Each change is a transaction, and its offset is its place in `log`, from 1.
#[derive(Default)]
struct Database {
    log: Vec<Change>,
    /// What reads see, which is the outcome of the first `shown` changes.
    tables: Tables,
    shown: usize,
    /// How many changes the connector has read.
    passed: usize,
    /// A scan's mark, and the rows that are left.
    view: Option<(u64, Vec<Json>)>,
}

impl Database {
    fn write(&mut self, random: &mut Rng, forms: &[Form]) {
        self.show_all();
        let (table, version) = (TABLES[random.usize(..3)], self.log.len() + 1);
        let key = random.u64(..KEYS);
        let mut row = json!({"id": key, "version": version, "large": version});
        let mut form = Form::Whole;
        let op = match (self.tables.get(&(table.into(), key)), random.u8(..100)) {
            (_, 0) => Op::Truncate,
            (None, _) => Op::Create,
            (Some(old), choice) if choice < 20 || table == KEYLESS => {
                row = old.clone();
                Op::Delete
            }
            (Some(old), _) => {
                form = forms[random.usize(..forms.len())];
                if form == Form::WithoutLarge {
                    row["large"] = old["large"].clone();
                }
                Op::Update
            }
        };
        self.log.push(Change {
            op,
            table,
            key,
            row,
            form,
        });
    }

    fn show_all(&mut self) {
        for change in &self.log[self.shown..] {
            let key = (change.table.to_owned(), change.key);
            match change.op {
                Op::Truncate => self.tables.retain(|(table, _), _| table != change.table),
                Op::Delete => _ = self.tables.remove(&key),
                _ => _ = self.tables.insert(key, change.row.clone()),
            }
        }
        self.shown = self.log.len();
    }
}

fn key_of(id: &Json) -> Vec<u8> {
    json!({ "id": id }).to_string().into()
}

impl Reader for Database {
    fn read(&mut self, chunk: &mut Chunk) -> Result<Read> {
        if self.shown < self.passed && !chunk.continues_scan() {
            return Ok(Read::Later(Duration::ZERO));
        }
        let (table, mark) = (chunk.table().table.clone(), self.shown as u64);
        let from = chunk.from().map_or(0, |cursor| cursor[0].into());
        let rows = (self.tables).range((table.clone(), from)..(table.clone(), KEYS));
        let mut rows: Vec<_> = rows.rev().map(|(_, row)| row.clone()).collect();
        let (is_scan, limit) = (table == KEYLESS, chunk.limit());
        let (mark, rows) = match (is_scan, chunk.continues_scan()) {
            (false, _) => (mark, &mut rows),
            (true, continues) => {
                assert_eq!(self.view.is_some(), continues);
                let view = self.view.get_or_insert((mark, rows));
                (view.0, &mut view.1)
            }
        };
        for row in std::iter::from_fn(|| rows.pop()).take(limit) {
            let length = if table == "long" { 1100 } else { 1 };
            chunk.push(Row {
                cursor: &vec![row["id"].as_u64().unwrap() as u8; length],
                key: (!is_scan).then_some(&key_of(&row["id"])[..]),
                after: Some(row.to_string().as_bytes()),
                ..Row::default()
            });
        }
        let is_last = rows.is_empty();
        Ok(match is_scan {
            true => Read::Scan { mark, is_last },
            false => Read::Chunk { mark, is_last },
        })
    }

    fn has_passed(&mut self, mark: u64) -> Result<bool> {
        Ok(self.passed as u64 >= mark)
    }

    fn end_scan(&mut self) {
        self.view = None;
    }
}

/// What the host has committed.
#[derive(Default)]
struct Host {
    positions: Resume,
    state: BTreeMap<String, Option<Vec<u8>>>,
    copy: Tables,
    /// The rows that each snapshot has given.
    given: HashSet<(Vec<u8>, u64)>,
    /// Whether rows may come twice or go back in time, as they may around an opaque change.
    is_lenient: bool,
    /// All that was ever added under each id, committed or not.
    contents: HashMap<Vec<u8>, String>,
}

impl Host {
    /// Commits the first `count` entries of the queue, and loses the rest.
    fn commit(&mut self, queue: &mut Queue, count: impl FnOnce(usize) -> usize) {
        queue.flush();
        let added = queue.recorded.replace(Vec::new()).unwrap();
        let writes = std::mem::take(&mut queue.writes);
        let count = count(added.len() + writes.len());
        let (mut added, mut writes) =
            (added.into_iter().enumerate(), writes.into_iter().peekable());
        let mut taken = 0;
        for _ in 0..count {
            if let Some((_, key, value)) = writes.next_if(|write| write.0 <= taken) {
                self.state.insert(key, value);
                continue;
            }
            taken += 1;
            match added.next().unwrap().1 {
                Added::Record(message) => self.apply(&message),
                Added::Advance(topic, id) => _ = self.positions.insert(topic, id),
                _ => {}
            }
        }
        for (_, event) in added {
            if let Added::Record(message) = event {
                self.note(&message);
            }
        }
    }

    fn note(&mut self, message: &Message) -> (String, Json) {
        let event: Json = serde_json::from_slice(message.value.as_ref().unwrap()).unwrap();
        let (_, table) = message.as_record().headers().iter().nth(1).unwrap();
        let table = String::from_utf8(table.unwrap().to_vec()).unwrap();
        let content = format!("{table} {} {}", event["op"], event["after"]);
        let known = self.contents.entry(message.id.clone());
        assert_eq!(*known.or_insert(content.clone()), content);
        (table, event)
    }

    fn apply(&mut self, message: &Message) {
        let (table, event) = self.note(message);
        let last = (self.positions).insert(message.topic.clone(), message.id.clone());
        assert!(last.is_none_or(|last| last < message.id));
        let row = [&event["after"], &event["before"], &event["row"]];
        let Some(mut row) = row.into_iter().find(|row| !row.is_null()).cloned() else {
            return self.copy.retain(|key, _| key.0 != table);
        };
        let key = (table, row["id"].as_u64().unwrap());
        let (old, is_keyless) = (self.copy.remove(&key), key.0 == KEYLESS);
        if event["op"] == "d" {
            return assert!(!is_keyless || old.is_some(), "{event} came before its row");
        }
        assert!(!is_keyless || old.is_none(), "{event} came twice");
        if event["op"] == "r" && !is_keyless && !self.is_lenient {
            let is_new = self.given.insert((message.id[..5].to_vec(), key.1));
            assert!(is_new, "{event} came twice");
        }
        if let Some(old) = old.as_ref().filter(|_| !self.is_lenient) {
            assert!(old["version"].as_u64() <= row["version"].as_u64());
        }
        match (event.get("unchanged"), old) {
            (Some(_), None) => return,
            (Some(_), Some(old)) => row["large"] = old["large"].clone(),
            (None, _) => {}
        }
        self.copy.insert(key, row);
    }
}

struct Connector {
    emitter: Emitter<u64>,
    queue: Queue,
}

impl Connector {
    fn open(start: Start, tables: &[&str], host: &Host, database: &mut Database) -> Self {
        let context = testing::context(&[]);
        for (key, value) in &host.state {
            context.state().set(key, value.as_deref());
        }
        let saved = host.positions.get(LOG);
        let saved = saved.map(|id| u64::from_be_bytes(id[..].try_into().unwrap()));
        let emitter = Emitter::new(LOG, saved, &Settings::default(), false, &context).unwrap();
        let emitter = emitter.with_snapshots(start, &context, &host.positions);
        let (mut emitter, mut queue) = (emitter.unwrap(), Queue::new(context.state()));
        queue.recorded = Some(Vec::new());
        database.passed = saved.map_or(database.log.len(), |it| it as usize);
        database.view = None;
        emitter.start_after(database.passed as u64);
        let listed = |table: &&str| Listed {
            name: TableName::new("db", *table),
            ..Listed::default()
        };
        (emitter.snapshots()).set_tables(tables.iter().map(listed).collect(), &mut queue);
        Self { emitter, queue }
    }

    fn follow_log(&mut self, database: &mut Database) {
        let change = database.log.get(database.passed);
        let Some(change) = change.filter(|_| !self.emitter.snapshots().is_scanning()) else {
            return;
        };
        database.passed += 1;
        let (offset, table) = (database.passed as u64, TableName::new("db", change.table));
        let (key, mut row) = (key_of(&change.key.into()), change.row.clone());
        let mut event = Event::new(change.op, &table, 0);
        if change.form == Form::WithoutLarge {
            row.as_object_mut().unwrap().remove("large");
            event.unchanged = &["large"];
        }
        let row = row.to_string();
        let extra = [("row", crate::cdc::Value::Json(row.as_bytes()))];
        match change.op {
            Op::Truncate => {}
            Op::Delete => event.before = Some(row.as_bytes()),
            _ if change.form == Form::Opaque => event.extra = &extra,
            _ => event.after = Some(row.as_bytes()),
        }
        event.key = (change.table != KEYLESS && change.op != Op::Truncate).then_some(&key[..]);
        event.is_scanned = database.view.as_ref().is_some_and(|it| offset <= it.0);
        self.emitter.begin_transaction();
        self.emitter.emit(offset, &event, None, &mut self.queue);
        self.emitter.end_transaction(&mut self.queue);
    }

    fn snapshot(&mut self, room: u64, database: &mut Database) {
        self.queue.set_room(room);
        self.emitter.snapshot(database, &mut self.queue).unwrap();
    }

    /// Catches up, and says how many records of snapshots that took.
    fn finish(&mut self, host: &mut Host, database: &mut Database) -> usize {
        database.show_all();
        while self.emitter.snapshots().is_due() || database.passed < database.log.len() {
            self.follow_log(database);
            self.snapshot(u64::MAX, database);
        }
        (self.emitter).advance(database.log.len() as u64, &mut self.queue);
        self.queue.flush();
        let added = self.queue.recorded.iter().flatten();
        let rows = added.filter(|it| matches!(it, Added::Record(it) if it.topic == TOPIC));
        let rows = rows.count();
        host.commit(&mut self.queue, |all| all);
        rows
    }
}

fn filled(random: &mut Rng) -> Database {
    let mut database = Database::default();
    (0..150).for_each(|_| database.write(random, &[Form::Whole]));
    database.show_all();
    database
}

#[test]
fn the_copy_ends_equal_whatever_is_written_and_wherever_it_crashes() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (mut database, mut host) = (filled(&mut random), Host::default());
        host.is_lenient = seed % 3 == 0;
        let forms = [Form::Whole, Form::WithoutLarge, Form::Opaque];
        let forms = &forms[..2 + usize::from(host.is_lenient)];
        let mut connector = Connector::open(Start::Snapshot, &TABLES, &host, &mut database);
        for _ in 0..random.usize(..600) {
            match random.u8(..100) {
                0..25 => database.write(&mut random, forms),
                25..35 => database.show_all(),
                35..65 => connector.follow_log(&mut database),
                65..92 => connector.snapshot(random.u64(..1500), &mut database),
                92..94 => host.commit(&mut connector.queue, |all| all),
                94 => connector.emitter.snapshots().interrupt(),
                95 => {
                    let table = [TABLES[random.usize(..3)].to_owned()];
                    let snapshots = connector.emitter.snapshots();
                    snapshots.run_command(&table, &mut connector.queue).unwrap();
                    host.commit(&mut connector.queue, |all| all);
                    let stray = (table[0].clone(), KEYS);
                    host.copy.insert(stray, Json::Null);
                }
                _ => {
                    host.commit(&mut connector.queue, |all| random.usize(..=all));
                    connector = Connector::open(Start::Snapshot, &TABLES, &host, &mut database);
                }
            }
        }
        connector.finish(&mut host, &mut database);
        assert_eq!(host.copy, database.tables, "seed {seed}");
    }
}

#[test]
fn a_pipeline_with_a_position_reads_only_the_tables_that_are_added_later() {
    let (mut database, mut host) = (filled(&mut Rng::with_seed(1)), Host::default());
    (host.positions).insert(LOG.into(), 150_u64.to_be_bytes().into());
    let mut rows_read = |start, tables: &[&str]| {
        Connector::open(start, tables, &host, &mut database).finish(&mut host, &mut database)
    };
    assert_eq!(rows_read(Start::Snapshot, &["short"]), 0);
    assert_eq!(rows_read(Start::Latest, &["short", KEYLESS]), 0);
    assert!(rows_read(Start::Snapshot, &TABLES) > 0);
    assert_eq!(rows_read(Start::Snapshot, &TABLES), 0);
    database.tables.retain(|key, _| key.0 == "long");
    assert_eq!(host.copy, database.tables);
}

#[test]
fn a_seek_goes_back_to_any_row_and_latest_gives_up() {
    let (mut database, host) = (filled(&mut Rng::with_seed(1)), Host::default());
    let mut connector = Connector::open(Start::Snapshot, &["short"], &host, &mut database);
    let mut ids_from = |position| {
        let Connector { emitter, queue } = &mut connector;
        emitter.snapshots().seek(&position, queue).unwrap();
        (0..100).for_each(|_| connector.snapshot(u64::MAX, &mut database));
        let added = connector.queue.recorded.replace(Vec::new()).unwrap();
        let id = |event| match event {
            Added::Record(message) => Some(message.id),
            _ => None,
        };
        added.into_iter().filter_map(id).collect::<Vec<_>>()
    };
    let all = ids_from(Position::Earliest);
    assert_eq!(ids_from(Position::At(all[5].clone())), all[5..]);
    assert_eq!(ids_from(Position::After(all[5].clone())), all[6..]);
    assert_eq!(ids_from(Position::Earliest), all);
    assert!(ids_from(Position::Latest).is_empty());
    assert_eq!(all[1][..14], *b"S\0\0\0\x01\0\0\0\0\0\0\0\x01\x01");
    assert_eq!(display_id(&all[1]).unwrap(), "snapshot 1, record 2");
}
