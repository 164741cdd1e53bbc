use super::*;
use crate::testing::{self, Event as Added};
use crate::{Queue, code};

const KEY: &[u8] = br#"{"id":1}"#;

impl Offset for u8 {
    fn is_after(&self, other: &Self) -> bool {
        self > other
    }

    fn to_id(&self) -> impl AsRef<[u8]> {
        [*self]
    }
}

/// What an emitter adds that has tombstones on, and resumes after the offset 1.
fn added(act: impl FnOnce(Emitter<u8>, &mut Queue)) -> Vec<Added> {
    let context = testing::context(&[]);
    let settings = Settings {
        tombstones: true,
        table_in_key: None,
    };
    let mut queue = Queue::new(context.state());
    queue.recorded = Some(Vec::new());
    let emitter = Emitter::new("log", Some(1), &settings, true, &context);
    act(emitter.unwrap(), &mut queue);
    queue.flush();
    queue.recorded.unwrap()
}

#[test]
fn an_event_has_the_documented_shape() {
    let table = TableName::new("shop", "orders");
    let event = Event {
        key: Some(KEY),
        before: Some(br#"{"id":1,"n":1}"#),
        after: Some(br#"{"id":1,"n":2}"#),
        source: &[("connector", Value::Text("mysql")), ("gtid", Value::Null)],
        extra: &[("more", Value::Bool(true))],
        ..Event::new(Op::Update, &table, 5)
    };
    let mut out = Vec::new();
    event.write(7, &mut out);
    assert_eq!(
        str::from_utf8(&out).unwrap(),
        concat!(
            r#"{"op":"u","before":{"id":1,"n":1},"after":{"id":1,"n":2},"#,
            r#""source":{"connector":"mysql","gtid":null,"ts_ms":5},"ts_ms":7,"more":true}"#
        )
    );

    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let added = added(|mut emitter, queue| emitter.emit(2, &event, None, queue));
    let [Added::Record(message)] = &added[..] else {
        panic!("{added:?}");
    };
    let record = message.as_record();
    assert_eq!((record.key(), record.timestamp()), (Some(KEY), Some(5)));
    let value: serde_json::Value = serde_json::from_slice(record.value().unwrap()).unwrap();
    assert!(u128::from(value["ts_ms"].as_u64().unwrap()) >= start);
}

#[test]
fn only_a_delete_with_a_key_has_a_tombstone() {
    let table = TableName::default();
    let keyed = |op| Event {
        key: Some(KEY),
        ..Event::new(op, &table, 5)
    };
    let added = added(|mut emitter, queue| {
        emitter.tombstone(2, &keyed(Op::Update), queue);
        emitter.tombstone(3, &Event::new(Op::Delete, &table, 5), queue);
        emitter.tombstone(4, &keyed(Op::Delete), queue);
    });
    let [Added::Record(message)] = &added[..] else {
        panic!("{added:?}");
    };
    let record = message.as_record();
    assert_eq!((record.key(), record.value()), (Some(KEY), None));
}

#[test]
fn only_a_seek_takes_the_position_back() {
    let table = TableName::default();
    let added = added(|mut emitter, queue| {
        emitter.emit(1, &Event::new(Op::Truncate, &table, 5), None, queue);
        assert!(emitter.advance(3, queue) && !emitter.advance(2, queue));
        emitter.seek(0, queue);
    });
    assert_eq!(
        added,
        [3, 0].map(|id| Added::Advance("log".into(), vec![id]))
    );
}

#[test]
fn an_event_over_the_limit_is_a_bad_record_without_its_rows() {
    let (table, row) = (TableName::default(), [b'1'; 200]);
    let event = Event {
        after: Some(&row),
        ..Event::new(Op::Create, &table, 5)
    };
    let added = added(|it, queue| it.with_max_record_bytes(200).emit(2, &event, None, queue));
    let [Added::Error(error, Some(failed))] = &added[..] else {
        panic!("{added:?}");
    };
    assert_eq!(error.code, code::RECORD_TOO_LARGE);
    let value = failed.value.as_ref().unwrap();
    assert!(value.starts_with(br#"{"op":"c","before":null,"after":null"#));
}

#[test]
fn a_wildcard_is_any_run_of_characters() {
    for (pattern, name) in [("*", ""), ("a*b*c", "abxbc"), ("**é", "é"), ("a*a", "aa")] {
        assert!(wildcard_matches(pattern, name), "{pattern} {name}");
    }
    for (pattern, name) in [("", "a"), ("a", "ab"), ("a*a", "a"), ("*b*b*", "ab")] {
        assert!(!wildcard_matches(pattern, name), "{pattern} {name}");
    }
}

#[test]
fn tables_are_selected_as_documented() {
    for (database, tables, exclude, name, expected) in [
        ("", "", "", "shop.orders", true),
        ("", "", "", "mysql.user", false),
        ("", "m*.*", "", "mysql.user", false),
        ("", "mysql.user", "", "mysql.user", true),
        ("shop", "", "", "shop.orders", true),
        ("shop", "", "", "shops.orders", false),
        ("sh*p", "", "", "shop.orders", false),
        ("shop", "orders hr.*", "", "hr.staff", true),
        ("shop", "orders", "", "hr.orders", false),
        ("shop", "orders", "", "shop.Orders", false),
        ("shop", "", "_*_gho", "shop._orders_gho", false),
        ("", "*.a[1]?", "", "shop.a[1]?", true),
        ("", "*.a?", "", "shop.ab", false),
        ("", "shop.a.b", "", "shop.a.b", true),
    ] {
        let list = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        let filter = TableFilter::new(
            (!tables.is_empty()).then_some(&list(tables)[..]),
            &list(exclude),
            (!database.is_empty()).then_some(database),
            &["mysql"],
        );
        let (database, table) = name.split_once('.').unwrap();
        let name = TableName::new(database, table);
        assert_eq!(filter.unwrap().selects(&name), expected, "{tables} {name}");
    }
}
