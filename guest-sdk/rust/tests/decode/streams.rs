//! What a stream needs beyond its format: resuming, waiting, and going back.

use super::*;

/// Longer than the head from which the layout is detected, with every kind of row.
fn orders() -> String {
    let mut text = String::from("id,note\n");
    for id in 0..1500 {
        text += &match id % 100 {
            7 => format!("{id},\"two\r\nlines, \"\"quoted\"\"\"\r\n"),
            8 => format!("{id},one,too many\n"),
            9 => format!("{id},\"never closed\n{id},\"closed\"\n"),
            10 => format!("{id},\"like\n1,rows\n2,rows\nbut quoted\"\r"),
            _ => format!("{id},{}\n", "é".repeat(id % 70)),
        };
    }
    text
}

#[test]
fn records_and_ids_do_not_depend_on_the_reads_or_the_compression() {
    let text = orders();
    let all = read("a.csv", json!({"piece": 1 << 20}), &text);
    assert_eq!(all.len(), 1515);
    assert_eq!(all.iter().filter(|item| item.error.is_some()).count(), 30);
    let (first, second) = text.as_bytes().split_at(50_001);
    for piece in [7, 4099] {
        assert_eq!(read("a.csv", json!({ "piece": piece }), &text), all);
        let packed = [gzip(first), gzip(second)].concat();
        assert_eq!(read("a.csv.gz", json!({ "piece": piece }), packed), all);
    }
}

#[test]
fn it_resumes_after_any_record() {
    let (packed, config) = (gzip(orders()), json!({"piece": 500}));
    for name in ["a.csv", "a.log"] {
        let all = read(name, config.clone(), &packed);
        for done in (0..all.len()).step_by(101).chain([all.len() - 1]) {
            let rest = resume(name, config.clone(), &packed, Some(&all[done]));
            assert_eq!(rest, all[done + 1..], "{name} {done}");
        }
    }
}

#[test]
fn it_does_not_resume_in_other_bytes() {
    let all = read("a.log", json!({}), "one\ntwo\n");
    for other in ["uno\ntwo\nthree\n", "one\n", ""] {
        let rest = texts(&resume("a.log", json!({}), other.as_bytes(), all.last()));
        assert!(matches!(&rest[..], [only] if only.starts_with("history-lost")));
    }
    let foreign = Item {
        id: vec![9],
        ..all[0].clone()
    };
    let error = open("a.log", json!({}), b"", Some(&foreign)).err().unwrap();
    assert_eq!(error.code, "invalid-id");
}

#[test]
fn a_slow_stream_is_waited_for_and_a_full_queue_loses_nothing() {
    let text = "\u{feff}one\n1%\r2%\nlast";
    let padded = [gzip(&text[..5]), gzip(&text[5..]), vec![0; 3]].concat();
    for bytes in [text.into(), gzip(text), padded, zstd(text), bzip2(text)] {
        let config = json!({"is_slow": true, "piece": 1});
        let mut source = open("a.log", config, &bytes, None).unwrap();
        while source.pump(1).unwrap() != Progress::Finished {}
        let items: Vec<_> = source.take_events().into_iter().map(Item::new).collect();
        assert_eq!(texts(&items), ["one", "1%\r2%", "last"]);
    }
}

#[test]
fn a_cut_or_damaged_archive_never_looks_like_a_short_one() {
    let packed = gzip("one\ntwo");
    let mut damaged = packed.clone();
    damaged[packed.len() - 5] ^= 1;
    let cuts = (0..packed.len()).map(|length| packed[..length].to_vec());
    for bytes in cuts.chain([damaged]) {
        let mut source = open("a.gz", json!({}), &bytes, None).unwrap();
        let last = source.drain().pop();
        assert!(matches!(last, Some(Event::Error(_, None))), "{bytes:?}");
        source.pump(1).unwrap_err();
    }
}

#[test]
fn an_unclosed_quote_too_far_back_to_return_to_asks_for_the_stream_again() {
    let row = format!("3,{}\n", "x".repeat(60_000));
    let packed = gzip(format!("a,b\n0,x\n1,\"2\n{}", row.repeat(40)));
    let config = json!({"max_record_bytes": 61_000, "piece": 1 << 20});
    let first = read("a.csv", config.clone(), &packed);
    assert_eq!(first[1].text(), "malformed-record at line 3: 1,\"2");
    assert!(first.len() == 3 && first[2].text().starts_with("unavailable"));
    let rest = resume("a.csv", config, &packed, Some(&first[1]));
    assert!(rest.len() == 40 && rest.iter().all(|item| item.error.is_none()));
}

#[test]
fn the_schema_lists_the_settings_beside_the_source_s_own() {
    let schema = schemars::schema_for!(Settings).to_value();
    assert_eq!(schema.get("description"), None);
    assert_eq!(schema["properties"]["name"]["type"], "string");
    assert_eq!(schema["properties"]["max_record_bytes"]["default"], "8MiB");
}
