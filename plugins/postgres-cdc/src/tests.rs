//! What needs no server. The rest is in tests/servers/postgres/cdc.

use penstock_sdk::cdc::Offset;

use crate::id::{Id, Lsn};
use crate::pgoutput::{self, Cell, Kind, Message, Rows};
use crate::settings::slot_name;
use crate::sql::View;
use crate::timeline;
use crate::value::Codec;

fn json(codec: &Codec, text: &str) -> String {
    let mut out = Vec::new();
    codec.write(text, &mut out);
    String::from_utf8(out).unwrap()
}

/// An update of table 7 from the key 1 to the row (2, NULL, unchanged).
fn update() -> Vec<u8> {
    let rows = b"U\0\0\0\x07K\0\x01t\0\0\0\x011N\0\x03t\0\0\0\x012nu";
    [b"w", &9_u64.to_be_bytes()[..], &[0; 16], rows].concat()
}

#[test]
fn ids_keep_their_format_and_sort_by_commit() {
    let id = |commit, change, number| Id {
        commit: Lsn(commit),
        change: Lsn(change),
        number,
    };
    let saved = b"\x01\0\0\0\x01\0\0\0\x20\0\0\0\0\0\0\0\x10\0\0\0\x04";
    assert_eq!(Id::parse(saved), Ok(id(1 << 32 | 32, 16, 4)));
    assert_eq!(
        Id::parse(saved).unwrap().to_string(),
        "1/20, change 0/10 #4"
    );
    assert!(Id::parse(&saved[1..]).is_err());
    let rising = [
        id(50, 0, 0),
        id(50, 40, 1),
        id(50, 40, 256),
        id(50, 41, 1),
        id(256, 7, 1),
    ];
    for pair in rising.windows(2) {
        assert!(pair[1].is_after(&pair[0]));
        assert!(pair[0].to_id().as_ref() < pair[1].to_id().as_ref());
    }
}

#[test]
fn a_slots_name_stays_the_same_and_within_the_limit() {
    assert_eq!(slot_name("Orders-EU", "shop"), "penstock_orders_eu_shop");
    let [first, second] = ["a", "b"].map(|database| slot_name(&"é".repeat(80), database));
    assert_eq!((first.len(), second.len()), (63, 63));
    assert_ne!(first, second);
}

#[test]
fn a_view_knows_transactions_across_the_wraparound() {
    let view = View::parse("4294967290:4294967300:4294967290,4294967297");
    let seen = [4294967289, 4294967290, 4294967295, 1, 3, 4].map(|xid| view.sees(xid));
    assert_eq!(seen, [true, false, true, false, true, false]);
}

#[test]
fn a_timeline_is_named_by_its_number_and_its_start() {
    let history = "1\t0/30\tno recovery target specified\n\n3\t1/0\tbefore 2024\n";
    let timelines = timeline::parse(history, 4, Lsn(u64::MAX));
    let shown = timelines
        .iter()
        .map(|it| format!("{} to {}", it.name, it.end));
    assert!(shown.eq([
        "timeline 1 from 0/0 to 0/30",
        "timeline 3 from 0/30 to 1/0",
        "timeline 4 from 1/0 to FFFFFFFF/FFFFFFFF",
    ]));
}

#[test]
fn money_reads_the_same_in_any_locale() {
    for (text, places, expected) in [
        ("-$1,234.50", 2, r#""-1234.50""#),
        ("1.234,50 €", 2, r#""1234.50""#),
        ("($0.05)", 2, r#""-0.05""#),
        ("￥1,234", 0, r#""1234""#),
    ] {
        assert_eq!(json(&Codec::Money(places), text), expected);
    }
}

#[test]
fn a_change_that_is_cut_short_keeps_its_first_cells() {
    let (bytes, mut rows) = (update(), Rows::default());
    let (lsn, oid, kind) = (9, 7, Kind::Update);
    assert_eq!(
        pgoutput::parse(&bytes),
        Some(Message::Change { lsn, oid, kind })
    );
    assert_eq!(pgoutput::parse_rows(&bytes, &mut rows), Some(()));
    assert_eq!(rows.new, [Cell::Text(47..48), Cell::Null, Cell::Absent]);
    assert_eq!(pgoutput::parse_rows(&bytes[..47], &mut rows), None);
    assert_eq!((rows.old, rows.new), (vec![Cell::Text(38..39)], vec![]));
}

#[test]
fn damaged_input_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let array = |element| Codec::Array(Box::new(element), ',');
    let codecs = [
        Codec::Money(2),
        Codec::Bytes,
        Codec::Moment,
        Codec::Time,
        array(Codec::Moment),
    ];
    let pieces = [
        "{", "}", "\"", "\\", "x", ",", "é", "0044", "-03-15", " BC", " 1:2.", "+00",
    ];
    for _ in 0..20_000 {
        let mut bytes = update();
        bytes[25] = random.choice(*b"BCRIUDT").unwrap();
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        bytes.truncate(random.usize(20..80));
        let mut rows = Rows::default();
        pgoutput::parse(&bytes);
        pgoutput::parse_rows(&bytes, &mut rows);
        pgoutput::parse_data_row(&bytes, &mut rows.old);
        let is_within = |cell: &Cell| !matches!(cell, Cell::Text(at) if at.end > bytes.len());
        assert!(rows.old.iter().chain(&rows.new).all(is_within));
        let text = String::from_iter((0..random.u8(..8)).filter_map(|_| random.choice(pieces)));
        assert!(codecs.iter().all(|codec| !json(codec, &text).is_empty()));
    }
}
