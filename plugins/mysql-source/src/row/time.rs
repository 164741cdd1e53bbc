//! Dates and times. Zero dates, and dates with a zero in them, are kept as they are.

use std::io;

use mysql_common::binlog::misc::my_datetime_packed_from_binary;
use mysql_common::binlog::time::MysqlTime;
use penstock_sdk::cdc::{Date, Time, Value};

use crate::cursor::{Cursor, invalid};

/// Microseconds in one unit of a fraction, by its size in bytes.
const UNITS: [u64; 4] = [0, 10_000, 100, 1];

pub fn date(bits: u64) -> Value<'static> {
    Value::Date(Date {
        year: (bits >> 9) as i64,
        month: (bits >> 5 & 15) as u8,
        day: (bits & 31) as u8,
    })
}

/// With its fraction it is one number, offset so that negative times sort first.
pub fn time(bytes: &[u8]) -> io::Result<Value<'static>> {
    let fraction_size = bytes.len() - 3;
    let stored = Cursor(bytes).big_endian(bytes.len())?;
    let zero = 1 << (8 * bytes.len() - 1);
    let (length, unit) = (stored.abs_diff(zero), 1 << (8 * fraction_size));
    let packed = ((length / unit) << 24) + length % unit * UNITS[fraction_size];
    let time = MysqlTime::from_int64_time_packed(packed as i64);
    Ok(Value::Time(clock(&time), stored < zero))
}

pub fn date_time(bytes: &[u8], digits: usize) -> io::Result<Value<'static>> {
    // The first bit is a sign, which no server clears.
    if bytes[0] & 0x80 == 0 {
        return Err(invalid("it is a negative date"));
    }
    my_datetime_packed_from_binary(bytes, digits as u32).map(unpack)
}

pub fn timestamp(bytes: &[u8]) -> io::Result<Value<'static>> {
    let (mut bytes, fraction_size) = (Cursor(bytes), bytes.len() - 4);
    let seconds = bytes.big_endian(4)?;
    let microseconds = bytes.big_endian(fraction_size)? * UNITS[fraction_size];
    Ok(match (seconds, microseconds) {
        // This is the zero date, and not the start of 1970.
        (0, 0) => unpack(0),
        _ => Value::Instant(seconds as i64, microseconds as u32),
    })
}

fn unpack(packed: i64) -> Value<'static> {
    let time = MysqlTime::from_int64_datetime_packed(packed);
    let date = Date {
        year: time.year.into(),
        month: time.month as u8,
        day: time.day as u8,
    };
    Value::DateTime(date, clock(&time))
}

fn clock(time: &MysqlTime) -> Time {
    Time {
        hour: time.hour,
        minute: time.minute as u8,
        second: time.second as u8,
        microsecond: time.second_part,
    }
}
