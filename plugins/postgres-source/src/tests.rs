//! What needs no server. The rest is in tests/servers/postgres.

use penstock_sdk::cdc::wildcard_matches;

use crate::id::{self, Kind};

fn id_of(values: &[(Kind, &[u8])]) -> Vec<u8> {
    let mut id = id::prefix(values.iter().map(|(kind, _)| ("c", *kind)));
    for (kind, value) in values {
        id::push(&mut id, *kind, value);
    }
    id
}

/// Also with another column behind, which must not decide the order.
#[track_caller]
fn assert_rise(kind: Kind, values: &[impl AsRef<[u8]>]) {
    for pair in values.windows(2) {
        let (low, high) = (pair[0].as_ref(), pair[1].as_ref());
        let low_id = id_of(&[(kind, low), (Kind::Uuid, &[0xff; 16])]);
        let high_id = id_of(&[(kind, high), (Kind::Uuid, &[0; 16])]);
        assert!(low_id < high_id, "{}", id::display(&low_id));
        assert_eq!(id::parse(&low_id).unwrap()[0], (kind, low.to_vec()));
    }
}

#[test]
fn ids_sort_as_their_values_do_and_read_back() {
    let longs = [i64::MIN, -256, -1, 0, 1, 255, 256, i64::MAX].map(i64::to_be_bytes);
    for kind in [Kind::Integer, Kind::Timestamp, Kind::Instant] {
        assert_rise(kind, &longs);
    }
    assert_rise(
        Kind::Date,
        &[i32::MIN, -1, 0, i32::MAX].map(i32::to_be_bytes),
    );
    assert_rise(Kind::Uuid, &[[0; 16], [0x7f; 16], [0x80; 16], [0xff; 16]]);
    assert_rise(Kind::Text, &["", "\u{1}", "B", "a", "a b", "ab", "é", "𝄞"]);
    let numbers = "-Infinity -100 -99.9 -10 -1.01 -1 -0.1 -0.011 -0.01 0 0.001 0.01 0.011 1 1.01 9 \
                   10 11 100 123456789012345678901234567890 Infinity NaN";
    assert_rise(Kind::Numeric, &numbers.split(' ').collect::<Vec<_>>());
}

#[test]
fn decimals_sort_by_value_whatever_their_scale() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut number = || {
        let thousandths = random.i64(-999..999) * 10_i64.pow(random.u32(..5));
        let text = format!("{:.*}", random.usize(3..6), thousandths as f64 / 1000.0);
        (thousandths, id_of(&[(Kind::Numeric, text.as_bytes())]))
    };
    for _ in 0..5000 {
        let (left, right) = (number(), number());
        assert_eq!(left.1.cmp(&right.1), left.0.cmp(&right.0));
    }
}

#[test]
fn the_stored_form_is_fixed() {
    let id = id_of(&[
        (Kind::Integer, &(-2_i64).to_be_bytes()),
        (Kind::Numeric, b"-1.50"),
        (Kind::Text, b"a"),
    ]);
    let expected =
        b"\x01\x47\x45\xa0\xc4\x01\x7f\xff\xff\xff\xff\xff\xff\xfe\x02\x01\x7f\xff\xff\xfe\xce\xca\xff\x07a\0";
    assert_eq!(id, expected);
}

#[test]
fn ids_show_their_values() {
    let day = 86_400_000_000_i64;
    for (kind, value, expected) in [
        (Kind::Integer, &(-7_i64).to_be_bytes()[..], "row -7"),
        (Kind::Numeric, b"0.0250", "row 0.025"),
        (Kind::Date, &(-1_i32).to_be_bytes(), "row 1999-12-31"),
        (Kind::Date, &i32::MAX.to_be_bytes(), "row infinity"),
        (
            Kind::Timestamp,
            &day.to_be_bytes(),
            "row 2000-01-02T00:00:00",
        ),
        (
            Kind::Instant,
            &1_i64.to_be_bytes(),
            "row 2000-01-01T00:00:00.000001Z",
        ),
        (Kind::Instant, &i64::MIN.to_be_bytes(), "row -infinity"),
        (
            Kind::Uuid,
            &[0xab; 16],
            "row abababab-abab-abab-abab-abababababab",
        ),
        (Kind::Text, b"a\nb", r#"row "a\nb""#),
    ] {
        assert_eq!(id::display(&id_of(&[(kind, value)])), expected);
    }
    assert_eq!(id::display(id::START), "the start");
}

#[test]
fn a_damaged_id_is_refused_or_reads_back_as_it_is() {
    let mut random = fastrand::Rng::with_seed(8);
    let sound = id_of(&[
        (Kind::Numeric, b"-10.5"),
        (Kind::Text, b"ab"),
        (Kind::Date, &[0; 4]),
    ]);
    for _ in 0..5000 {
        let mut id = sound.clone();
        id[random.usize(..sound.len())] = random.u8(..);
        id.truncate(random.usize(..2 * sound.len()));
        assert_eq!(id::display(&id).is_empty(), id.is_empty());
        if let Some(values) = id::parse(&id).filter(|_| id != id::START) {
            let mut again = id[..5].to_vec();
            for (kind, value) in values {
                id::push(&mut again, kind, &value);
            }
            assert_eq!(again, id);
        }
    }
}

#[test]
fn a_star_stands_for_any_text() {
    for (text, pattern, expected) in [
        ("orders", "orders", true),
        ("orders", "order", false),
        ("orders", "*", true),
        ("orders", "o*d*r*s", true),
        ("orders", "*d*d*", false),
        ("aba", "ab*ba", false),
        ("abba", "ab**ba", true),
    ] {
        assert_eq!(
            wildcard_matches(pattern, text),
            expected,
            "{text} {pattern}"
        );
    }
}
