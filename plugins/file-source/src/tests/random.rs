//! Seeded files of every kind, read against what they were made from.

use fastrand::Rng;

use super::*;

struct Sample {
    name: &'static str,
    config: Value,
    bytes: Vec<u8>,
    /// Each record's line, and its value unless it fails.
    expected: Vec<(usize, Option<String>)>,
}

fn word(random: &mut Rng, letters: &[&str]) -> String {
    let length = if random.u8(..12) == 0 {
        random.usize(..900)
    } else {
        random.usize(..20)
    };
    (0..length)
        .map(|_| {
            if random.u8(..5) == 0 {
                letters[random.usize(..letters.len())]
            } else {
                "x"
            }
        })
        .collect()
}

fn sample(seed: u64) -> Sample {
    let random = &mut Rng::with_seed(seed);
    let line_end = ["\n", "\r\n", "\r"][random.usize(..3)];
    let (is_csv, encoding) = (random.bool(), random.u8(..5));
    let limit = [150, 1 << 20][random.usize(..2)];
    let wide = if encoding == 4 {
        "€"
    } else {
        "上\u{2200}\u{a0d}🙂"
    };
    let mut rows = Vec::from_iter(is_csv.then(|| "a;b;c".to_owned()));
    let mut expected = Vec::new();
    let mut line = 1 + rows.len();
    for _ in 0..random.usize(1..30) {
        let (row, value) = match random.u8(..10) {
            _ if !is_csv => {
                let text = word(random, &["é", wide, "\"", " "]);
                (text.clone(), Some(Some(text)))
            }
            0 => (String::new(), None),
            1 if rows.len() > 4 => ("x;y".to_owned(), Some(None)),
            _ => {
                // Quoted lines that look like rows would pass for an unclosed quote while they grow.
                let letters = match random.u8(..3) {
                    0 => vec!["é", wide],
                    1 => vec!["\"", ";", "\\", " "],
                    _ => vec!["\"", line_end],
                };
                let [a, b, c] = [0; 3].map(|_| format!("v{}", word(random, &letters)));
                let cells = [&a, &b, &c].map(|cell| {
                    match cell.contains(['"', ';', '\r', '\n']) || random.bool() {
                        true => format!("\"{}\"", cell.replace('"', "\"\"")),
                        false => cell.clone(),
                    }
                });
                (
                    cells.join(";"),
                    Some(Some(json!({"a": a, "b": b, "c": c}).to_string())),
                )
            }
        };
        expected.extend(value.map(|value| (line, value.filter(|value| value.len() <= limit))));
        line += 1 + row.matches(line_end).count();
        rows.push(row);
    }
    let is_ended = random.bool() || rows.last().is_some_and(String::is_empty);
    let text = rows.join(line_end) + if is_ended { line_end } else { "" };
    let marked = format!("\u{feff}{text}");
    let mut config = json!({"max_record_bytes": limit});
    let bytes = match encoding {
        0 => text.into(),
        1 => marked.into(),
        2 => utf16(&marked, u16::to_le_bytes),
        3 => utf16(&marked, u16::to_be_bytes),
        _ => {
            config["encoding"] = json!("windows-1252");
            encoding_rs::WINDOWS_1252.encode(&text).0.into()
        }
    };
    let name = if is_csv { "a.csv" } else { "a.log" };
    Sample {
        name,
        config,
        bytes,
        expected,
    }
}

#[test]
fn files_read_as_what_they_were_made_from() {
    for seed in 0..600 {
        let sample = sample(seed);
        let outcome = |item: Item| (item.line(), item.error.is_none().then(|| item.text()));
        let found: Vec<_> = read(sample.name, sample.config, sample.bytes)
            .into_iter()
            .map(outcome)
            .collect();
        let expected: Vec<_> = sample
            .expected
            .into_iter()
            .map(|(line, value)| (format!("line {line}"), value))
            .collect();
        assert_eq!(found, expected, "seed {seed}");
    }
}

#[test]
fn resuming_and_seeking_from_every_id_give_exactly_the_rest() {
    for seed in 0..60 {
        let Sample {
            name,
            config,
            mut bytes,
            ..
        } = sample(seed);
        // Whatever damage does to the rows, it must do the same from any starting point.
        let random = &mut Rng::with_seed(seed);
        for _ in 0..random.usize(..4) * usize::from(bytes.len() > 40) {
            let index = random.usize(20..bytes.len());
            bytes[index] = b"\"\"\n\r\xff"[random.usize(..5)];
        }
        let mut pipeline = Pipeline::new(name, config);
        pipeline.write(name, bytes);
        let all = pipeline.run();
        pipeline.room = [1, 300, 1 << 20][seed as usize % 3];
        for (saved, done) in std::mem::take(&mut pipeline.history) {
            pipeline.saved = saved;
            assert_eq!(
                pipeline.run(),
                all[done..],
                "seed {seed}, resumed after {done}"
            );
        }
        for (index, item) in all.iter().enumerate() {
            for (position, rest) in [
                (Position::At(item.id.clone()), index),
                (Position::After(item.id.clone()), index + 1),
            ] {
                pipeline.seek(name, position).unwrap();
                if random.bool() {
                    pipeline.stop();
                }
                assert_eq!(
                    pipeline.drain(),
                    all[rest..],
                    "seed {seed}, sought to {rest}"
                );
            }
        }
        pipeline.seek(name, Position::Earliest).unwrap();
        assert_eq!(pipeline.drain(), all, "seed {seed}");
    }
}

#[test]
fn a_file_that_is_written_in_pieces_is_followed_as_it_would_be_read() {
    for seed in 0..200 {
        let Sample {
            name,
            mut config,
            bytes,
            ..
        } = sample(seed);
        let whole = read(name, config.clone(), &bytes);
        config["follow"] = json!(true);
        let mut pipeline = Pipeline::new(name, config);
        let random = &mut Rng::with_seed(seed);
        let (mut rest, mut found) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let most = [3, 40, 400][random.usize(..3)];
            pipeline.append(
                name,
                rest.split_off(..random.usize(1..=most).min(rest.len()))
                    .unwrap(),
            );
            found.extend(pipeline.drain());
            if random.u8(..4) == 0 {
                pipeline.stop();
            }
        }
        pipeline.config["follow"] = json!(false);
        found.extend(pipeline.run());
        assert_eq!(texts(&found), texts(&whole), "seed {seed}");
        assert_eq!(found, whole, "seed {seed}");
    }
}
