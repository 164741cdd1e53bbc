use super::*;

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap().replace('"', "")
}

#[test]
fn decimals_keep_every_digit_through_their_bytes() {
    let long = format!("-{}.5", "9".repeat(60));
    for text in [
        "12.30", "-0.05", "0", "0.000", "127", "128", "-128", "-129", &long,
    ] {
        let (number, mut bytes) = (Decimal::parse(text).unwrap(), Vec::new());
        number.write_bytes(&mut bytes);
        let unscaled: num_bigint::BigInt = text.replace('.', "").parse().unwrap();
        assert_eq!(bytes, unscaled.to_signed_bytes_be());
        let back = Decimal::from_bytes(&bytes, number.scale()).unwrap();
        assert_eq!(written(|out| back.write(out)), text);
    }
}

#[test]
fn a_decimal_changes_its_scale_only_if_nothing_is_rounded() {
    for (text, scale, expected) in [
        ("12.3", 2, Some("12.30")),
        ("1.2E+3", 0, Some("1200")),
        ("1200", -2, Some("1200")),
        ("0E-8", 1, Some("0.0")),
        ("1", 40, Some("1.0000000000000000000000000000000000000000")),
        ("12.301", 2, None),
        ("1e999999999", 0, None),
        ("NaN", 0, None),
    ] {
        let number = Decimal::parse(text).and_then(|number| number.with_scale(scale));
        let found = number.map(|number| written(|out| number.write(out)));
        assert_eq!(found.as_deref(), expected, "{text}");
    }
}

#[test]
fn times_are_written_in_iso_8601() {
    for (count, unit, expected) in [
        (-1, Unit::Millis, "1969-12-31T23:59:59.999Z"),
        (
            951_782_400_000_120,
            Unit::Micros,
            "2000-02-29T00:00:00.000120Z",
        ),
        (1, Unit::Nanos, "1970-01-01T00:00:00.000000001Z"),
        (253_402_300_800, Unit::Seconds, "+010000-01-01T00:00:00Z"),
        (-62_167_219_201, Unit::Seconds, "-000001-12-31T23:59:59Z"),
    ] {
        assert_eq!(
            written(|out| write_date_time(count, unit, true, out)),
            expected
        );
    }
    assert_eq!(
        written(|out| write_time(-3_020_399, Unit::Seconds, out)),
        "-838:59:59"
    );
    assert_eq!(
        written(|out| write_duration(1, 2, -3_600_500, Unit::Millis, out)),
        "P1M2DT-1H-0.500S"
    );
    assert_eq!(parse_date("-5877611-06-21"), Some(-2_147_472_692));
}

#[test]
fn any_time_reads_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let unit = [Unit::Millis, Unit::Micros, Unit::Nanos][random.usize(..3)];
        let count = random.i64(..) >> random.u32(..64);
        let text = written(|out| write_date_time(count.into(), unit, false, out));
        assert_eq!(parse_date_time(&text, unit), Some((count.into(), false)));
        assert_eq!(
            parse_time(&written(|out| write_time(count, unit, out)), unit),
            Some(count)
        );
        let length = i128::from(count >> 12);
        let text = written(|out| write_duration(14, -3, length, unit, out));
        assert_eq!(parse_duration(&text, unit), Some((14, -3, length)));
    }
}

#[test]
fn a_time_is_not_rounded_or_guessed() {
    let parse = |text| parse_date_time(text, Unit::Millis);
    assert_eq!(parse("1970-01-01 01:30:00.500000+01:30"), Some((500, true)));
    for text in [
        "2023-02-29T00:00:00Z",
        "2024-13-01T00:00:00Z",
        "2024-01-01T24:00:00Z",
        "2024-01-01T00:00:00.0001Z",
        "2024-01-01T00:00:00Zulu",
        "2024-01-01",
    ] {
        assert_eq!(parse(text), None, "{text}");
    }
}
