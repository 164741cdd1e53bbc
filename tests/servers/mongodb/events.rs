//! What the records hold.

use serde_json::json;

use super::*;

const EVERY_TYPE: &str = r#"
import datetime, uuid
document = {
    '_id': ObjectId('0123456789abcdef01234567'), 'int': -7, 'long': Int64(2**63 - 1),
    'decimals': [Decimal128(text) for text in ['1234567890123456789012345678.901200', '1E+40', 'NaN']],
    'doubles': [0.1, -0.0, 1e300, float('nan'), float('-inf')],
    'dates': [datetime.datetime(2024, 2, 29, 23, 59, 7, 120000), DatetimeMS(-1), DatetimeMS(2**63 - 1)],
    'binary': b'\xff\x00', 'uuid': Binary.from_uuid(uuid.UUID(int=17)), 'text': 'é"\n\x00😀',
    'nested': {'a.b': [None, True, {}, []]},
    'rare': [Timestamp(5, 6), Regex('^a', 'i'), MinKey(), MaxKey(), Code('f'), Code('g', {'x': 1})],
}
db.all.insert_one(document)
"#;

#[test]
fn every_type_is_exact() {
    let mongo = Mongo::shared("types");
    let [plain, extended] = ["plain", "extended"]
        .map(|values| format!("database = 'types', values = '{values}'"))
        .map(|settings| pipeline(&mongo.watching(&settings)));
    let _running = [watch(&plain), watch(&extended)];
    mongo.run(EVERY_TYPE);

    let event = lines(&plain, 1).remove(0);
    let expected = json!({
        "_id": "0123456789abcdef01234567", "int": -7, "long": i64::MAX,
        "decimals": ["1234567890123456789012345678.901200", "1E+40", "NaN"],
        "doubles": [0.1, -0.0, 1e300, "NaN", "-Infinity"],
        "dates": ["2024-02-29T23:59:07.120Z", "1969-12-31T23:59:59.999Z", "+292278994-08-17T07:12:55.807Z"],
        "binary": "/wA=", "uuid": "00000000-0000-0000-0000-000000000011", "text": "é\"\n\0😀",
        "nested": {"a.b": [null, true, {}, []]},
        "rare": [
            {"$timestamp": {"t": 5, "i": 6}}, {"$regularExpression": {"pattern": "^a", "options": "i"}},
            {"$minKey": 1}, {"$maxKey": 1}, {"$code": "f"}, {"$code": "g", "$scope": {"x": 1}},
        ],
    });
    assert_eq!(event["after"], expected);
    let source = &event["source"];
    assert_eq!(source["connector"], "mongodb");
    assert_eq!(source["db"], "types");
    assert!(source["ts_ms"].as_i64().unwrap() <= event["ts_ms"].as_i64().unwrap());

    // The driver reads the extended form back to the very bytes that it wrote.
    lines(&extended, 1);
    let both = mongo.run(&format!(
        "from bson import json_util\n\
         options = json_util.CANONICAL_JSON_OPTIONS.with_options(datetime_conversion=DatetimeConversion.DATETIME_MS)\n\
         event = json_util.loads(open({:?}, 'rb').read(), json_options=options)\n\
         result = [encode(event['after']).hex(), encode(document).hex()]",
        extended.path("out/lines")
    ));
    assert_eq!(both[0], both[1]);
}

#[test]
fn updates_hold_the_images_that_were_asked_for() {
    let mongo = Mongo::shared("images");
    mongo.run(&format!(
        "db.create_collection('kept', {WITH_IMAGES}); db.create_collection('bare')"
    ));
    let projects = ["available", "lookup", "required"].map(|images| {
        let settings =
            format!("database = 'images', collections = ['kept', 'bare'], images = '{images}'");
        let project = pipeline(&(mongo.streaming(&settings) + &handler("skip", "")));
        let log = watch(&project).stop().exits(0).stderr;
        let warned = log.contains(r#""images.bare" keeps no images"#);
        assert_eq!(warned, images != "lookup", "{log}");
        project
    });
    mongo.run(
        "for name in ['kept', 'other', 'bare']:\n\
         \tdb[name].insert_one({'_id': 1, 'n': 1, 'old': 0})\n\
         \tdb[name].update_one({}, {'$inc': {'n': 1}, '$unset': {'old': 1}})\n\
         \tdb[name].replace_one({}, {'n': 3})",
    );
    let _running = (projects.each_ref()).map(|project| project.start("run p.toml"));
    let [available, lookup, required] = &projects;
    let images = |events: &[Value]| -> Value {
        let pair = |event: &Value| json!([event["op"], event["before"]["n"], event["after"]["n"]]);
        events.iter().map(pair).collect()
    };

    let events = lines(available, 6);
    let kept = json!([["c", null, 1], ["u", 1, 2], ["u", 2, 3]]);
    assert_eq!(images(&events[..3]), kept);
    let bare = json!([["c", null, 1], ["u", null, null], ["u", null, 3]]);
    assert_eq!(images(&events[3..]), bare);
    assert_eq!(events[4]["documentKey"], json!({"_id": 1}));
    assert_eq!(
        events[4]["updateDescription"],
        json!({"updatedFields": {"n": 2}, "removedFields": ["old"], "truncatedArrays": []})
    );

    // A lookup finds the document as it is by then.
    let late = json!([["c", null, 1], ["u", null, 3], ["u", null, 3]]);
    assert_eq!(images(&lines(lookup, 6)[3..]), late);

    required.wait_for_read("p.toml", 6);
    assert_eq!(images(&lines(required, 4)[..3]), kept);
    let letters = required.dead_letters("p.toml");
    assert_eq!(column(&letters, "code"), ["image-missing"; 2]);
}

#[test]
fn an_update_holds_its_document_without_images() {
    let mongo = Mongo::shared("bare");
    let project = pipeline(&mongo.watching("database = 'bare'"));
    watch(&project).stop().exits(0);
    mongo.run(
        "db.a.insert_many([{'_id': 1, 'n': 0, 'kept': True}, {'_id': {'x': 2}, 'n': 10}])\n\
         db.a.update_many({}, {'$inc': {'n': 1}}); db.a.update_one({'_id': 1}, {'$inc': {'n': 1}})\n\
         db.a.delete_one({'_id': 1})",
    );
    // Each is as its update left it, though it has changed or gone since.
    let _running = project.start("run p.toml");
    let events = lines(&project, 6);
    let documents: Vec<_> = events[2..5]
        .iter()
        .map(|event| event["after"].clone())
        .collect();
    let expected = [
        json!({"_id": 1, "n": 1, "kept": true}),
        json!({"_id": {"x": 2}, "n": 11}),
        json!({"_id": 1, "n": 2, "kept": true}),
    ];
    assert_eq!(documents, expected);
    assert!(
        events
            .iter()
            .all(|event| event.get("afterIsLater").is_none())
    );
}

#[test]
fn what_has_no_change_stream_is_refused_and_a_forgotten_document_is_marked() {
    // Other tests watch every database of the server that they share.
    let server = OwnServer::start(Mongo::SERVER, "series");
    let mongo = Mongo::at(server.folder.clone());
    let project = pipeline(&mongo.watching("database = 'shop'"));
    let running = watch(&project);
    mongo.run(
        "db = client.shop; db.create_collection('v', viewOn='a')\n\
         db.create_collection('series', timeseries={'timeField': 'at'})",
    );
    let series = r#""shop.series" is a time series"#;
    running.finish().exits(1).says(series);
    for (settings, why) in [
        ("", series),
        ("database = 'shop'", "`ignore_time_series = true`"),
        ("database = 'shop', collections = ['series']", series),
        (
            "database = 'shop', collections = ['a', 'series'], ignore_time_series = true",
            series,
        ),
        (
            "database = 'shop', collections = ['a', 'v']",
            r#""shop.v" is a view"#,
        ),
    ] {
        let checked = pipeline(&mongo.watching(settings)).run("check p.toml");
        assert_ne!(checked.says(why).code, Some(0));
    }

    mongo.run(
        "db.a.insert_one({'_id': 1, 'n': 0})\n\
         for _ in range(2): db.a.update_one({}, {'$inc': {'n': 1}})\n\
         then = client.admin.command('hello')['operationTime']\n\
         client.admin.command('setParameter', 1, minSnapshotHistoryWindowInSeconds=0)",
    );
    wait_until("the server to forget the past", || {
        mongo.run(
            "client.other.a.insert_one({}); from pymongo.errors import OperationFailure\n\
             try: db.command('find', 'a', readConcern={'level': 'snapshot', 'atClusterTime': then})\n\
             except OperationFailure as error: result = error.details['codeName']",
        ) == "SnapshotTooOld"
    });
    let source = mongo.watching("database = 'shop', ignore_time_series = true");
    let _running = project
        .write("p.toml", source + &file_sink(""))
        .start("run p.toml");
    let update = lines(&project, 3).remove(1);
    assert_eq!(update["after"], json!({"_id": 1, "n": 2}));
    assert_eq!(update["afterIsLater"], true);
}

#[test]
fn drops_and_renames_are_told_and_the_stream_goes_on() {
    let mongo = Mongo::shared("drops");
    let one = pipeline(&mongo.streaming("database = 'drops', collections = ['a']"));
    let whole = pipeline(&(mongo.streaming("database = 'drops'") + &handler("skip", "")));
    // This one sees the other tests' changes too.
    let all = pipeline(&(mongo.streaming("max_record_bytes = 1000") + &handler("skip", "")));
    let running = [watch(&one), watch(&whole), watch(&all)];
    running[0].wait_for_log(r#""drops.a" does not exist yet"#);
    mongo.run(
        "db.a.insert_one({'_id': 1}); db.b.insert_one({'_id': 2})\n\
         db.b.rename('a', dropTarget=True); db.a.insert_one({'_id': 3})\n\
         db.a.drop(); db.a.insert_one({'_id': 4})\n\
         client.drop_database(db); db.a.insert_one({'_id': 5})",
    );
    let expected = [
        "c a 1", "c b 2", "t b", "c a 3", "t a", "c a 4", "t a", "c a 5",
    ];
    let events = lines(&whole, 8);
    assert_eq!(outline(&events), expected);
    let name = |collection| json!({"db": "drops", "collection": collection});
    assert_eq!(
        events[2]["rename"],
        json!({"from": name("b"), "to": name("a")})
    );
    whole.wait_for_read("p.toml", 9);
    assert_eq!(
        column(&whole.dead_letters("p.toml"), "code"),
        ["unsupported"]
    );

    // The documents that a rename brings are unknown, so without snapshots a person has to decide.
    let [stopped, _whole, _all] = running;
    stopped
        .finish()
        .exits(1)
        .says(r#""drops.b" was renamed to "drops.a""#);
    assert_eq!(outline(&lines(&one, 1)), expected[..1]);
    one.run("skip p.toml").exits(0);
    let _running = one.start("run p.toml");
    let of_a: Vec<_> = (expected.into_iter().filter(|line| line.contains('a'))).collect();
    assert_eq!(outline(&lines(&one, 6)), of_a);

    let events = wait_for("the changes among all others", || {
        let mut events = lines(&all, 1);
        events.retain(|event| event["source"]["db"] == "drops");
        (events.len() >= 8).then_some(events)
    });
    assert_eq!(outline(&events), expected);
}

#[test]
fn changes_that_are_too_large_or_malformed_are_bad_records_in_their_place() {
    let mongo = Mongo::shared("bad");
    mongo.run(&format!("db.create_collection('a', {WITH_IMAGES})"));
    let strict = pipeline(&mongo.streaming("database = 'bad', collections = ['a']"));
    let roomy = pipeline(&mongo.streaming("database = 'bad', max_record_bytes = '20MiB'"));
    watch(&strict).stop().exits(0);
    watch(&roomy).stop().exits(0);
    // The update's event holds 6 MB three times, so the server has to split it.
    mongo.run(
        "db.a.insert_one({'_id': 1, 'text': 'x' * 6_000_000})\n\
         db.a.update_one({'_id': 1}, {'$set': {'text': 'y' * 6_000_000}})\n\
         db.a.insert_one({'_id': 2})\n\
         from bson.raw_bson import RawBSONDocument\n\
         bytes = encode({'_id': 3, 'list': [{'name': 'caf?'}]}).replace(b'caf?', b'caf\\xe9')\n\
         db.command('insert', 'a', documents=[RawBSONDocument(bytes)])\n\
         db.a.insert_one({'_id': 4})",
    );

    let malformed = r#"at "fullDocument.list.0.name", its text is not UTF-8"#;
    roomy.run("run p.toml").exits(1).says(malformed);
    let events = lines(&roomy, 3);
    assert_eq!(outline(&events), ["c a 1", "u a 1", "c a 2"]);
    assert!(events[1]["before"]["text"] == "x".repeat(6_000_000));
    assert!(events[1]["after"]["text"] == "y".repeat(6_000_000));

    for (written, why) in [(1, "over max_record_bytes"), (2, malformed)] {
        strict.run("run p.toml").exits(1).says(why);
        assert_eq!(lines(&strict, written).len(), written);
        strict.run("skip p.toml").exits(0);
    }
    let _running = strict.start("run p.toml");
    strict.wait_for_read("p.toml", 5);
    assert_eq!(outline(&lines(&strict, 3)), ["c a 1", "c a 2", "c a 4"]);
    let letters = strict.dead_letters("p.toml");
    let codes = ["record-too-large", "malformed-record"];
    assert_eq!(column(&letters, "code"), codes);
    assert_eq!(column(&letters, "key"), [r#"{"_id":1}"#, r#"{"_id":3}"#]);
    assert!(letters[1]["value_base64"].is_string());
}

#[test]
fn a_transaction_is_committed_whole_or_not_at_all() {
    let mongo = Mongo::shared("whole");
    let project = pipeline(&mongo.watching("database = 'whole', max_record_bytes = 1000"));
    let running = watch(&project);
    mongo.run(
        "def insert(*documents):\n\
         \twith client.start_session() as session:\n\
         \t\tsession.with_transaction(lambda session: db.a.insert_many(documents, session=session))\n\
         insert({'_id': 1}, {'_id': 2})",
    );
    // No later change is needed to show that it has ended.
    project.wait_for_read("p.toml", 2);
    mongo.run("insert({'_id': 3}, {'_id': 4, 'text': 'x' * 1000})");
    running.finish().exits(1).says("over max_record_bytes");
    assert_eq!(outline(&lines(&project, 2)), ["c a 1", "c a 2"]);
}
