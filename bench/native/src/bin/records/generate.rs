//! Seeded input. What it must become is worked out here, with none of the contenders' parsers.

use std::io::{self, Write};

use fastrand::Rng;

use crate::digest::Digest;

pub const SEED: u64 = 1;
/// With the line end.
const JSON_BYTES: usize = 100;
const CSV_HEADER: &str = "id,date,user,city,quantity,amount,status,note";
const STATUSES: [&str; 4] = ["new", "paid", "sent", "returned"];
pub const CITIES: [&str; 8] = [
    "Lisbon", "Osaka", "Nairobi", "Toronto", "Köln", "Lima", "Hanoi", "Perth",
];

#[derive(Default, serde::Serialize)]
pub struct Expected {
    pub good: Digest,
    bad: Digest,
    /// How many of the bad lines are not JSON. The others lack a field.
    malformed: u64,
}

/// Lines of `bytes` bytes with the line end, each starting with its number.
pub fn text(file: &mut impl Write, count: u64, bytes: usize) -> io::Result<Expected> {
    let (mut rng, mut expected, mut line) = (Rng::with_seed(SEED), Expected::default(), Vec::new());
    for number in 0..count {
        line.clear();
        write!(line, "{number} ")?;
        fill(&mut line, bytes - 1, &mut rng);
        line.push(b'\n');
        expected.good.add(&line);
        file.write_all(&line)?;
    }
    Ok(expected)
}

/// Objects with `id` and `user`. Half of the bad ones are not closed, and half have no `user`.
pub fn json(file: &mut impl Write, count: u64, percent_bad: u8) -> io::Result<Expected> {
    let (mut rng, mut expected, mut line) = (Rng::with_seed(SEED), Expected::default(), Vec::new());
    for id in 0..count {
        let bad = rng.u8(..100) < percent_bad;
        let malformed = rng.bool() && bad;
        let user = if bad && !malformed { "name" } else { "user" };
        line.clear();
        write!(
            line,
            r#"{{"id":{id},"amount":{}.{:02},"gift":{},"tags":["{}"],"{user}":"u{}","note":""#,
            rng.u32(..1000),
            rng.u32(..100),
            rng.bool(),
            STATUSES[rng.usize(..STATUSES.len())],
            rng.u32(..100_000),
        )?;
        fill(&mut line, JSON_BYTES - 3, &mut rng);
        line.extend(if malformed { b"\",\n" } else { b"\"}\n" });
        if bad {
            expected.bad.add(&line);
            expected.malformed += u64::from(malformed);
        } else {
            expected.good.add(&line);
        }
        file.write_all(&line)?;
    }
    Ok(expected)
}

/// Objects with distinct ids in no order. After every tenth, an earlier id comes again.
pub fn repeats(file: &mut impl Write, count: u64) -> io::Result<Expected> {
    let (mut rng, mut expected, mut line) = (Rng::with_seed(SEED), Expected::default(), Vec::new());
    // An odd factor gives each number an id of its own.
    let id = |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for number in 0..count {
        line.clear();
        writeln!(line, r#"{{"id":"{:016x}","try":1}}"#, id(number))?;
        expected.good.add(&line);
        file.write_all(&line)?;
        if number % 10 == 9 {
            writeln!(
                file,
                r#"{{"id":"{:016x}","try":2}}"#,
                id(rng.u64(..=number))
            )?;
        }
    }
    Ok(expected)
}

/// Rows of about 100 bytes. A tenth of the notes are quoted, and a tenth of those hold quotes.
pub fn csv(file: &mut impl Write, count: u64) -> io::Result<Expected> {
    let (mut rng, mut expected) = (Rng::with_seed(SEED), Expected::default());
    let (mut row, mut object) = (Vec::new(), Vec::new());
    writeln!(file, "{CSV_HEADER}")?;
    for id in 0..count {
        row.clear();
        write!(
            row,
            "{id},2025-{:02}-{:02},u{},{},{},{}.{:02},{},",
            rng.u8(1..=12),
            rng.u8(1..=28),
            rng.u32(..100_000),
            CITIES[rng.usize(..CITIES.len())],
            rng.u8(1..20),
            rng.u32(..1000),
            rng.u32(..100),
            STATUSES[rng.usize(..STATUSES.len())],
        )?;
        let note = row.len();
        fill(&mut row, rng.usize(80..120), &mut rng);

        object.clear();
        object.push(b'{');
        for (name, cell) in CSV_HEADER.split(',').zip(row.split(|&byte| byte == b',')) {
            for part in [b"\"", name.as_bytes(), b"\":\"", cell, b"\","] {
                object.extend_from_slice(part);
            }
        }
        object.truncate(object.len() - 2);
        let (in_csv, in_json) = match rng.u8(..100) {
            0 => (r#" 5"" wide""#, r#" 5\" wide"#),
            1..10 => (", urgent\"", ", urgent"),
            _ => ("", ""),
        };
        if !in_csv.is_empty() {
            row.insert(note, b'"');
        }
        writeln!(row, "{in_csv}")?;
        writeln!(object, "{in_json}\"}}")?;
        expected.good.add(&object);
        file.write_all(&row)?;
    }
    Ok(expected)
}

/// Brings `line` to `length` with random letters.
fn fill(line: &mut Vec<u8>, length: usize, rng: &mut Rng) {
    let start = line.len().min(length);
    line.resize(length, 0);
    rng.fill(&mut line[start..]);
    for byte in &mut line[start..] {
        *byte = b'a' + (*byte & 15);
    }
}
