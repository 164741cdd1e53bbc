//! What needs no server. The rest is in `tests/servers/mongodb`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::vec::IntoIter;

use bson::{RawArrayBuf, RawDocumentBuf, cstr, rawdoc};
use penstock_sdk::cdc::Offset;
use penstock_sdk::testing::{Event, SourceRunner, context};
use penstock_sdk::{Cause, Error, Result, Resume};
use serde_json::{Value, json};

use crate::id::{Id, Part};
use crate::json::{Fault, Writer};
use crate::key;
use crate::login::{Mechanism, Scram};
use crate::origin::Identity;
use crate::settings::Values;
use crate::source::MongodbSource;

/// Tokens that a server gave, in the order of its stream: a mark of how far it had looked, two
/// events of one transaction, and a later mark.
const TOKENS: [&str; 4] = [
    "826B2E28B8000000042B0429296E1404",
    "826B2E28B8000000042B042C0100296E5A1004115EA84DB0D8459A84944709CD6E17AF463C6F7065726174696F6E54797065003C696E736572740046646F63756D656E744B657900461E5F6964002B12000004",
    "826B2E28B8000000042B042C01002B026E5A1004115EA84DB0D8459A84944709CD6E17AF463C6F7065726174696F6E54797065003C696E736572740046646F63756D656E744B657900461E5F6964002B06000004",
    "826B2E28BB000000012B0429296E1404",
];

fn id(token: &str) -> Id {
    Id::of_token(token, false).unwrap()
}

fn open(config: Value, grant: &str) -> Result<SourceRunner<MongodbSource>> {
    SourceRunner::push(config, &context(&[("allow.net", grant)]), Resume::new())
}

/// A server that gives these replies in turn, over any of its connections, and then hangs up.
fn scripted(replies: Vec<RawDocumentBuf>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let replies = Arc::new(Mutex::new(replies.into_iter()));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let replies = replies.clone();
            std::thread::spawn(move || answer(stream, &replies));
        }
    });
    address
}

fn answer(mut stream: TcpStream, replies: &Mutex<IntoIter<RawDocumentBuf>>) -> Option<()> {
    loop {
        let mut header = [[0; 4]; 4];
        stream.read_exact(header.as_flattened_mut()).ok()?;
        let [length, request, ..] = header.map(u32::from_le_bytes);
        (stream.read_exact(&mut vec![0; length as usize - 16])).ok()?;
        let reply = replies.lock().unwrap().next()?;
        let header = [21 + reply.as_bytes().len() as u32, 0, request, 2013, 0];
        let header = header.map(u32::to_le_bytes);
        let message = [header.as_flattened(), &[0], reply.as_bytes()].concat();
        stream.write_all(&message).ok()?;
    }
}

/// What a router answers until the stream is open with this first batch, and its list is made.
fn opening(events: RawArrayBuf) -> Vec<RawDocumentBuf> {
    let hello = || rawdoc! { "ok": 1, "isWritablePrimary": true, "msg": "isdbgrid" };
    let no_databases = || rawdoc! { "ok": 1, "databases": [] };
    let stream = rawdoc! { "ok": 1, "cursor": {
        "id": 7_i64,
        "ns": "d.c",
        "firstBatch": events,
        "postBatchResumeToken": { "_data": TOKENS[3] },
    } };
    vec![
        hello(),
        no_databases(),
        hello(),
        stream,
        hello(),
        no_databases(),
    ]
}

fn event(token: &str, kind: &str) -> RawDocumentBuf {
    rawdoc! { "_id": { "_data": token }, "operationType": kind, "ns": { "db": "d", "coll": "c" } }
}

fn refusal_by(address: &str) -> Error {
    let config = json!({"url": format!("mongodb://{address}")});
    open(config, address).err().unwrap()
}

#[test]
fn ids_rise_as_the_stream_does() {
    let mut ids = vec![Id::of_time(id(TOKENS[0]).time())];
    for token in TOKENS {
        ids.push(id(token));
        let parts = [Part::First, Part::Second, Part::After];
        ids.extend(parts.map(|part| id(token).part(part)));
    }
    assert!(ids.is_sorted_by(|left, right| left.to_id().as_ref() < right.to_id().as_ref()));
    assert_eq!(ids[1].to_string(), "operation 4 of 2026-12-25T08:26:32Z");
    assert_eq!(
        hex::encode_upper(ids[2].to_id().as_ref()),
        format!("01{}00000001", TOKENS[0])
    );
}

#[test]
fn the_server_gets_a_token_only_if_no_record_of_its_event_is_left() {
    let event = id(TOKENS[1]);
    assert_eq!(event.part(Part::First).resume_token(), None);
    assert_eq!(event.part(Part::After).resume_token().unwrap(), TOKENS[1]);
    let time = Id::of_time(event.time()).part(Part::After);
    assert_eq!(time.resume_token(), None);

    let fragment = format!("{}2904", TOKENS[1].strip_suffix("04").unwrap());
    assert_eq!(Id::of_token(&fragment, true), Some(event));
}

#[test]
fn a_read_waits_for_an_event_but_not_for_a_time_that_may_never_come() {
    let reached = |id: Id| id.reached().map(|time| time.increment);
    assert_eq!(reached(id(TOKENS[0])), Some(3));
    assert_eq!(reached(id(TOKENS[1])), Some(4));
    assert_eq!(reached(Id::of_time(id(TOKENS[1]).time())), None);
}

#[test]
fn long_tokens_are_cut_and_stay_apart() {
    let long = |end| id(&format!("{}{}{end}", TOKENS[1], "61".repeat(5000)));
    let first = long("6104");
    let second = long("6204").following(Some(&first));
    let third = long("6304").following(Some(&second));
    assert!(first.part(Part::After) < second && second.part(Part::After) < third);
    assert!(third.part(Part::After) < id(TOKENS[2]).following(Some(&third)));
    assert!(third.to_id().as_ref().len() <= 1024);
    assert_eq!(third.part(Part::After).resume_token(), None);
}

#[test]
fn other_bytes_are_no_id() {
    let good = id(TOKENS[0]).to_id().as_ref().to_vec();
    for bytes in [&[][..], &good[..13], &good[1..], &good.repeat(50)] {
        assert_eq!(Id::parse(bytes), None);
    }
}

#[test]
fn a_set_stays_the_same_only_through_a_timely_change_of_key() {
    let day = 24 * 3600;
    let keyed = |made: i64| format!(r#"replica set "a, id b", signing key {}"#, made << 32);
    let with_id = |id: &str, made| keyed(made).replace(", signing", &format!(", id {id}, signing"));
    for (saved, met, now, is_same) in [
        (keyed(5), keyed(5), 9, true),
        (keyed(5), keyed(6), 9, false),
        (keyed(5), keyed(6), 91 * day, true),
        (keyed(5), keyed(4), 91 * day, false),
        (keyed(5), with_id("1", 5), 9, true),
        (with_id("1", 5), with_id("1", 6), 9, true),
        (with_id("1", 5), with_id("2", 5), 9, false),
        (keyed(5), keyed(5).replace("id b", "id c"), 9, false),
    ] {
        let (old, new) = (Identity::parse(&saved), Identity::parse(&met));
        assert_eq!(old.to_string(), saved);
        assert_eq!(old.may_become(&new, now), is_same, "{saved}; {met}");
    }
}

#[test]
fn the_login_matches_the_example_of_rfc_7677() {
    let login = Scram {
        user: "user".into(),
        password: "pencil".into(),
        source: "admin".into(),
        mechanism: None,
    };
    let nonce = "rOprNGfwEbeRWgbNEkqO";
    let both = format!("r={nonce}%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    let answer = |challenge: String| login.answer(Mechanism::Sha256, nonce, &challenge);
    assert_eq!(
        answer(format!("{both},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")).unwrap(),
        (
            format!("c=biws,{both},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="),
            "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".to_owned()
        )
    );
    for challenge in [
        format!("{both},s=AA==,i=1"),
        format!("{both},s=AA==,i=4000000000"),
        "r=other,s=AA==,i=4096".to_owned(),
    ] {
        assert_eq!(answer(challenge).unwrap_err().code, "unauthorized");
    }
}

#[test]
fn writing_stops_at_the_limit_and_at_great_depth() {
    let writer = Writer {
        values: Values::Plain,
        limit: 1000,
    };
    let text = |text: String| writer.document(&rawdoc! { "a": text });
    assert_eq!(text("\n".repeat(400)).unwrap().len(), 808);
    assert!(matches!(text("\u{1}".repeat(400)), Err(Fault::TooLarge)));

    let deep = (0..300).fold(rawdoc! {}, |inner, _| rawdoc! { "": inner });
    let outcome = writer.unlimited().document(&deep);
    assert!(matches!(outcome, Err(Fault::Malformed(_))));
}

#[test]
fn bad_settings_are_named_and_no_password_is_shown() {
    let url = |rest: &str| json!({"url": format!("mongodb://u:secret@127.0.0.1:1{rest}")});
    let with = |name: &str, value: Value| {
        let mut config = url("/shop?tls=false");
        config[name] = value;
        config
    };
    for (config, expected) in [
        (json!({"url": "mongodb+srv://u:secret@h"}), "SRV records"),
        (
            json!({"url": "mysql://u:secret@h"}),
            "start with mongodb://",
        ),
        (json!({"url": "mongodb://u@127.0.0.1:1"}), "needs one"),
        (url(","), "`url`"),
        (url(",127.0.0.1:2"), r#"["127.0.0.1:1", "127.0.0.1:2"]"#),
        (url("/?tlsCAFile=secret"), "`ca_file`"),
        (url("/?authMechanism=PLAIN"), "must be SCRAM"),
        (url("/?authMechanism=MONGODB-X509"), "takes none"),
        (url("/?readPreference=secondary"), "must be `primary`"),
        (url("/local"), "can be watched"),
        (with("tls", json!(true)), "contradicts"),
        (with("password", json!("secret")), "only one"),
        (with("database", json!("shop.orders")), "`database`"),
        (with("collections", json!([])), "leave it out"),
        (with("collections", json!(["a\0"])), "cannot be watched"),
        (with("max_record_bytes", json!(0)), "more than zero"),
        (with("colections", json!([])), "colections"),
        (
            json!({"url": "mongodb://127.0.0.1:1/admin", "collections": ["a"]}),
            "needs `database`",
        ),
    ] {
        let error = open(config, "127.0.0.1:1").err().unwrap();
        assert_eq!(error.code, "invalid-config", "{error}");
        assert!(error.message.contains(expected), "{error}");
        assert!(!error.message.contains("secret"), "{error}");
    }
}

#[test]
fn a_server_of_the_wrong_kind_is_explained() {
    let alone = scripted(vec![rawdoc! { "ok": 1.0, "isWritablePrimary": true }]);
    let error = refusal_by(&alone);
    assert_eq!(error.cause, Cause::Fatal);
    assert!(error.message.contains("--replSet"), "{error}");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let web = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        (stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")).unwrap();
        stream
    });
    let error = refusal_by(&address);
    assert!(error.message.contains("as MongoDB does"), "{error}");
    web.join().unwrap();
}

#[test]
fn an_unknown_event_is_a_bad_record_in_its_place() {
    let events = [event(TOKENS[1], "novel"), event(TOKENS[2], "drop")];
    let address = scripted(opening(events.into_iter().collect()));
    let mut runner = open(json!({"url": format!("mongodb://{address}")}), &address).unwrap();
    let events = runner.drain();
    let [
        Event::Error(error, Some(failed)),
        Event::Record(_),
        Event::Advance(_, end),
        ..,
    ] = &events[..]
    else {
        panic!("{events:?}");
    };
    assert_eq!(
        (error.cause, &*error.code),
        (Cause::BadRecord, "unsupported")
    );
    assert_eq!(failed.value, Some(event(TOKENS[1], "novel").into_bytes()));
    assert_eq!(end, id(TOKENS[3]).part(Part::After).to_id().as_ref());
}

#[test]
fn a_transaction_ends_once_the_stream_is_past_its_time() {
    let events = [TOKENS[1], TOKENS[2]].map(|token| {
        let mut insert = event(token, "insert");
        insert.append(cstr!("txnNumber"), 1_i64);
        insert
    });
    let address = scripted(opening(events.into_iter().collect()));
    let mut runner = open(json!({"url": format!("mongodb://{address}")}), &address).unwrap();
    let events = runner.drain();
    use Event::{Advance, Begin, End, Record};
    let is_whole = matches!(
        &events[..],
        [Begin, Record(_), Record(_), Advance(..), End, ..]
    );
    assert!(is_whole, "{events:?}");
}

#[test]
fn a_key_has_the_fields_of_the_shard_key_that_the_document_has() {
    let document = rawdoc! { "_id": 7, "a": { "b": "x", "c": 1 }, "d": 2.5 };
    let key = key::of(&document, &["d", "a.b", "a.z", "d.z", "_id"]).unwrap();
    assert_eq!(key, rawdoc! { "d": 2.5, "a.b": "x", "_id": 7 });
}

#[test]
fn a_released_id_resumes_just_after_its_record_and_adopts_the_set() {
    let saved = "01826B2E28B8000000042B042C0100296E5A1004115EA84DB0D8459A84944709CD6E17AF463C6F7065726174696F6E54797065003C696E736572740046646F63756D656E744B657900461E5F6964002B1200000400000001";
    let event = |token| event(token, "drop");
    let hello = || rawdoc! { "ok": 1, "isWritablePrimary": true, "setName": "rs" };
    let refusal = || rawdoc! { "ok": 0, "code": 13 };
    let address = scripted(vec![
        hello(),
        rawdoc! { "ok": 1, "databases": [] },
        hello(),
        refusal(),
        refusal(),
        rawdoc! { "ok": 1, "cursor": {
            "id": 7_i64, "ns": "d.c", "firstBatch": [event(TOKENS[1]), event(TOKENS[2])],
        } },
        hello(),
        rawdoc! { "ok": 1, "databases": [{ "name": "d" }] },
        rawdoc! { "ok": 1, "cursor": { "id": 0_i64, "firstBatch": [{ "name": "c" }] } },
    ]);
    let context = context(&[("allow.net", &address)]);
    let resume = Resume::from([("oplog".to_owned(), hex::decode(saved).unwrap())]);
    let config = json!({"url": format!("mongodb://{address}")});
    let events = SourceRunner::<MongodbSource>::push(config, &context, resume)
        .unwrap()
        .drain();
    let Some(Event::Record(first)) = events.first() else {
        panic!("{events:?}");
    };
    assert_eq!(first.id, id(TOKENS[2]).part(Part::First).to_id().as_ref());
    assert_eq!(
        context.state().origin("oplog").unwrap(),
        r#"replica set "rs""#
    );
}
