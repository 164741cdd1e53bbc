//! The documents that are already there.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::*;
use crate::sized;

/// Two collections with `_id`s of several types, and a writer that gives each write a higher `n`.
const LOAD: &str = "
import random, threading
def key(i):
    return [i, str(i), ObjectId(i.to_bytes(12, 'big')), {'i': i}, i + 0.5, Binary(b'%d' % i)][i % 6]
for name in 'ab':
    db[name].insert_many({'_id': key(i), 'i': i, 'n': 0, 'text': 'x' * 200} for i in range(6000))
choose, done = random.Random(1), threading.Event()
def write(n, session=None):
    some, collection = choose.sample(range(7000), 12), db[choose.choice('ab')]
    ids = [key(i) for i in some]
    collection.update_many({'_id': {'$in': ids[2:]}}, {'$set': {'n': n}}, session=session)
    collection.replace_one({'_id': ids[0]}, {'i': some[0], 'n': n}, upsert=True, session=session)
    collection.delete_one({'_id': ids[1]}, session=session)
def load():
    with client.start_session() as session:
        for n in range(2, 10**9, 2):
            session.with_transaction(lambda session: write(n, session))
            write(n + 1)
            if done.wait(0.02): return
from concurrent.futures import ThreadPoolExecutor
writer = ThreadPoolExecutor().submit(load)
";

/// What a destination holds that applies these events in order: each document's `i` and `n`, under
/// the name of its collection.
fn fold(events: &[Value]) -> Value {
    let mut copy = BTreeMap::<_, (BTreeMap<_, _>, BTreeSet<_>)>::new();
    for event in events {
        let name = event["source"]["collection"].as_str().unwrap();
        let (documents, read) = copy.entry(name).or_default();
        let (key, after) = (event["documentKey"].to_string(), &event["after"]);
        match event["op"].as_str().unwrap() {
            "t" => (*documents, *read) = Default::default(),
            "d" => drop(documents.remove(&key)),
            op => {
                assert!(op != "r" || read.insert(key.clone()), "twice: {event}");
                let [i, n] = ["i", "n"].map(|field| after[field].as_u64().unwrap());
                let old = documents.insert(key, (i, n));
                assert!(old <= Some((i, n)), "older than {old:?}: {event}");
            }
        }
    }
    let sorted = (copy.into_iter())
        .map(|(name, (documents, _))| (name, BTreeSet::from_iter(documents.into_values())));
    json!(BTreeMap::from_iter(sorted))
}

#[test]
fn the_events_add_up_to_the_collections_across_kills_under_load() {
    let mongo = Mongo::shared("load");
    mongo.run(LOAD);
    let project = pipeline(&(mongo.watching("database = 'load'") + "[commit]\nbytes = '32KiB'\n"));
    let size = || std::fs::metadata(project.path("out/lines")).map_or(0, |file| file.len());
    let (kills, mut random) = (sized(6, 50), fastrand::Rng::with_seed(1));
    for kill in 0..kills {
        if kill % 6 == 3 {
            project.run("source p.toml snapshot a").exits(0);
        }
        let goal = size() + random.u64(1..400_000);
        let running = project.start("run p.toml");
        wait_until("the file to grow", || size() >= goal);
        assert_eq!(running.kill().code, None, "it had ended by itself");
    }

    let running = project.start("run p.toml");
    let expected = mongo.run(
        "done.set(); writer.result(); db.b.insert_one({'_id': 'last', 'i': 7000, 'n': 0})\n\
         result = {name: sorted([it['i'], it['n']] for it in db[name].find()) for name in 'ab'}",
    );
    wait_until("the last write and the snapshots", || {
        project.status("p.toml")["tasks"] == json!([]) && project.read("out/lines").contains("last")
    });
    wait_until("the copy to be equal", || {
        fold(&lines(&project, 1)) == expected
    });
    running.stop().exits(0);
}

#[test]
fn a_snapshot_goes_on_from_an_id_of_any_type() {
    let mongo = Mongo::shared("mixed");
    let count = mongo.run(
        "import datetime, uuid\n\
         ids = [MinKey(), None, float('nan'), -1, 1.5, Decimal128('2.50'), 2**53 + 1, '', 'a', 'B', 'c', \
         'k' * 3000, {}, {'a': [1]}, b'x', Binary.from_uuid(uuid.UUID(int=1)), ObjectId(), True, \
         datetime.datetime(2024, 1, 1), Timestamp(1, 1), Code('f'), MaxKey()]\n\
         db.create_collection('plain')\n\
         db.create_collection('caseless', collation={'locale': 'en', 'strength': 2})\n\
         db.create_collection('clustered', clusteredIndex={'key': {'_id': 1}, 'unique': True})\n\
         for name in db.list_collection_names(): db[name].insert_many({'_id': id} for id in ids)\n\
         result = 3 * len(ids)",
    );
    let count = count.as_u64().unwrap();
    // Each document fails and is tried again, for which the snapshot goes back to its `_id`.
    let again = "rules = [{ max_attempts = 1, response = 'retry', delay = '1ms' }, { response = 'continue' }]";
    let source = mongo.watching("database = 'mixed', max_record_bytes = 1");
    let project = pipeline(&(source + &handler("rules", again)));
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", count);
    running.stop().exits(0);
    let keys = column(&project.dead_letters("p.toml"), "key");
    assert_eq!(keys.len() as u64, count);
    assert_eq!(BTreeSet::from_iter(keys).len() as u64, count);
}

#[test]
fn status_shows_progress_and_a_restart_goes_on_past_a_bad_document() {
    let mongo = Mongo::shared("progress");
    // More follows the bad one than the queue has room for.
    mongo.run(
        "db.a.insert_many({'_id': id, 'text': 'x' * 50_000} for id in range(300) if id != 5)\n\
         from bson.raw_bson import RawBSONDocument\n\
         bytes = encode({'_id': 5, 'name': 'caf?'}).replace(b'caf?', b'caf\\xe9')\n\
         db.command('insert', 'a', documents=[RawBSONDocument(bytes)])",
    );
    let source = mongo.watching("database = 'progress', collections = ['a']");
    let project = pipeline(&(source.clone() + &live::retry_in_an_hour("rules")));
    let running = project.start("run p.toml");
    running.wait_for_log(r#"at "name", its text is not UTF-8"#);
    let task = wait_for("a task", || {
        project.status("p.toml")["tasks"].get(0).cloned()
    });
    assert_eq!(task["name"], "snapshot of progress.a");
    assert_eq!(task["total"], 300);
    running.stop().exits(0);
    assert_eq!(lines(&project, 5).len(), 5);

    project.write("p.toml", file_sink("") + &source + &handler("skip", ""));
    let _running = project.start("run p.toml");
    project.wait_for_read("p.toml", 300);
    let events = lines(&project, 299);
    let expected = (0..300).filter(|id| *id != 5).map(|id| format!("r a {id}"));
    assert_eq!(outline(&events), Vec::from_iter(expected));
    assert_eq!(events[0]["source"]["snapshot"], "true");
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters, "key"), [r#"{"_id":5}"#]);
    wait_until("the lag alone to show", || {
        let status = project.status("p.toml");
        status["tasks"] == json!([]) && status["lag_ms"].is_u64()
    });
}

#[test]
fn a_collection_is_read_when_it_is_added_requested_or_renamed_into_view() {
    let mongo = Mongo::shared("added");
    mongo.run("for name in 'abc': db[name].insert_one({'_id': name}); db.create_collection('view of ' + name, viewOn=name)");
    let project = Project::new();
    let mut seen = 0;
    let mut expect = |expected: &[&str]| {
        seen += expected.len();
        project.wait_for_read("p.toml", seen as u64);
        assert_eq!(
            outline(&lines(&project, seen)[seen - expected.len()..]),
            expected
        );
    };
    let start = |settings: &str| {
        let source = mongo.watching(&format!(
            "database = 'added', table_in_key = true, {settings}"
        ));
        (project.write("p.toml", file_sink("") + &source)).start("run p.toml")
    };
    let running = start("collections = ['a']");
    expect(&["r a a"]);
    running.stop().exits(0);
    let running = start("collections = ['a', 'b']");
    expect(&["r b b"]);
    running.stop().exits(0);
    let running = start("");
    expect(&["r c c"]);

    // The stream has all of a collection that is made while it is watched.
    mongo.run("db.d.insert_one({'_id': 1})");
    expect(&["c d 1"]);
    running.stop().exits(0);
    mongo.run("db.e.insert_one({'_id': 2})");
    let _running = start("");
    expect(&["c e 2"]);
    mongo.run("db.f.insert_one({'_id': 3})");
    expect(&["c f 3"]);

    project.run("source p.toml snapshot f").exits(0);
    expect(&["t f", "r f 3"]);
    let unknown = project.run("source p.toml snapshot z");
    assert_ne!(unknown.says("reads no table").code, Some(0));
    mongo.run("db.a.rename('b', dropTarget=True)");
    expect(&["t a", "t b", "t b", "r b a"]);
}

#[test]
fn a_position_from_before_snapshots_gets_none() {
    let mongo = Mongo::shared("placed");
    mongo.run("db.a.insert_one({'_id': 1})");
    let project = pipeline(&mongo.watching("database = 'placed'"));
    project.run("seek p.toml oplog=latest").exits(0);
    for id in [2, 3] {
        mongo.run(&format!("db.a.insert_one({{'_id': {id}}})"));
        let running = project.start("run p.toml");
        project.wait_for_read("p.toml", id - 1);
        running.stop().exits(0);
    }
    assert_eq!(outline(&lines(&project, 2)), ["c a 2", "c a 3"]);
}
