//! On a store in memory. Other programs read the Parquet files, in the server tests.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Read;
use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::{Error, Record, Result, code, testing};

#[derive(Clone, Default)]
struct World {
    staged: BTreeMap<String, Vec<u8>>,
    published: BTreeMap<String, Vec<u8>>,
    manifests: BTreeMap<String, Vec<u8>>,
    /// How many more times it can be touched before a failure, which comes before or after a change.
    fails_after: Option<usize>,
    held: usize,
    most_held: usize,
}

/// Like an object store, it holds the end of each file in memory.
#[derive(Clone, Default)]
struct Shelf(Rc<RefCell<World>>);

const PART_BYTES: usize = 5 << 20;

impl Shelf {
    fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> Result<T> {
        let world = &mut *self.0.borrow_mut();
        let touch = |world: &mut World| match world.fails_after.take() {
            Some(0) => Err(Error::transient(code::UNAVAILABLE, "it failed")),
            left => {
                world.fails_after = left.map(|left| left - 1);
                Ok(())
            }
        };
        touch(world)?;
        let changed = change(world);
        touch(world).map(|()| changed)
    }

    fn open(&self, path: &str, settings: Value) -> RollingSink<Self> {
        let roller = Roller::new("path", path, &serde_json::from_value(settings).unwrap());
        RollingSink::new(roller.unwrap(), self.clone(), path, &testing::context(&[]))
    }

    fn files(&self) -> Vec<Vec<u8>> {
        self.0.borrow().published.values().cloned().collect()
    }

    fn texts(&self) -> Vec<String> {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        self.files().into_iter().map(text).collect()
    }
}

impl Store for Shelf {
    type File = (String, usize);
    type Staged = ();
    const MAX_FILES: usize = 100;

    fn admit(&self, _: &Name) -> Result<()> {
        Ok(())
    }

    fn create(&mut self, name: &Name) -> Result<Self::File> {
        self.change(|it| it.staged.insert(name.unique.clone(), Vec::new()))?;
        Ok((name.unique.clone(), 0))
    }

    fn append(&mut self, (name, held): &mut Self::File, bytes: &[u8]) -> Result<()> {
        self.change(|it| {
            it.staged.get_mut(name).unwrap().extend_from_slice(bytes);
            it.held -= std::mem::replace(held, (*held + bytes.len()) % PART_BYTES);
            it.held += *held;
            it.most_held = it.most_held.max(it.held);
        })
    }

    fn held(file: &Self::File) -> usize {
        file.1
    }

    fn finish(&mut self, file: Self::File) -> Result<()> {
        self.change(|it| it.held -= file.1)
    }

    fn publish(&mut self, name: &Name, (): &(), _: bool) -> Result<bool> {
        self.change(|it| {
            it.published.extend(it.staged.remove_entry(&name.unique));
            it.published.contains_key(&name.unique)
        })
    }

    fn exists(&mut self, name: &str) -> Result<bool> {
        self.change(|it| it.published.contains_key(name))
    }

    fn discard(&mut self, writer: &str) -> Result<()> {
        self.change(|it| it.staged.retain(|name, _| !Name::is_of(writer, name)))
    }

    fn read_manifest(&mut self, writer: &str) -> Result<Option<Vec<u8>>> {
        self.change(|it| it.manifests.get(writer).cloned())
    }

    fn write_manifest(&mut self, writer: &str, manifest: &[u8]) -> Result<()> {
        self.change(|it| drop(it.manifests.insert(writer.into(), manifest.into())))
    }
}

fn write(sink: &mut RollingSink<Shelf>, value: &str) -> Result<()> {
    sink.write(Record::new("t", b"1", value.as_bytes()))
}

fn commit(sink: &mut RollingSink<Shelf>, values: &[&str]) -> Vec<u8> {
    for value in values {
        write(sink, value).unwrap();
    }
    let token = sink.prepare().unwrap();
    sink.commit().unwrap();
    token
}

fn csv(settings: Value, values: &[&str]) -> Vec<String> {
    let shelf = Shelf::default();
    commit(&mut shelf.open("a.csv", settings), values);
    shelf.texts()
}

const BY_KEY: &str = "{{ .k }}/";
const TWO: [&str; 2] = [r#"{"k":"a"}"#, r#"{"k":"b"}"#];

#[test]
fn a_failure_at_any_step_of_a_commit_and_of_its_recovery_leaves_each_record_once() {
    let mut outcomes = std::collections::BTreeSet::new();
    for (first, second) in (0..30).flat_map(|first| (0..16).map(move |second| (first, second))) {
        let shelf = Shelf::default();
        let mut sink = shelf.open(BY_KEY, json!({}));
        let (mut token, mut is_saved) = (commit(&mut sink, &[r#"{"k":"0"}"#]), false);
        shelf.0.borrow_mut().fails_after = Some(first);
        let written = TWO.iter().try_for_each(|value| write(&mut sink, value));
        if let Ok(prepared) = written.and_then(|()| sink.prepare()) {
            assert_eq!(shelf.files().len(), 1);
            (token, is_saved) = (prepared, true);
            let _ = sink.commit();
        }
        shelf.0.borrow_mut().fails_after = Some(second);
        let answer = shelf.open(BY_KEY, json!({})).recover(&token).ok();
        shelf.0.borrow_mut().fails_after = None;

        let mut sink = shelf.open(BY_KEY, json!({}));
        let took_effect = sink.recover(&token).unwrap();
        assert!(answer.is_none_or(|it| it == took_effect) && (is_saved || took_effect));
        assert!(shelf.0.borrow().staged.is_empty());
        if !(is_saved && took_effect) {
            commit(&mut sink, &TWO);
        }
        assert_eq!(
            shelf.texts().concat(),
            format!("{{\"k\":\"0\"}}\n{}\n", TWO.join("\n"))
        );
        outcomes.insert((is_saved, took_effect));
    }
    assert_eq!(outcomes.len(), 3);
}

#[test]
fn a_state_or_a_destination_that_has_gone_back_is_not_passed_over() {
    let shelf = Shelf::default();
    let open = || shelf.open(BY_KEY, json!({}));
    let first = commit(&mut open(), &TWO);
    let earlier = shelf.0.borrow().manifests.clone();
    let second = commit(&mut open(), &TWO);
    assert_eq!(open().verify(&first).unwrap_err().code, code::HISTORY_LOST);
    assert_eq!(open().recover(&first).unwrap_err().code, code::HISTORY_LOST);
    open().verify(&second).unwrap();

    // The files are there, so to answer that the commit never began would write them again.
    shelf.0.borrow_mut().manifests = earlier;
    assert_eq!(
        open().recover(&second).unwrap_err().code,
        code::HISTORY_LOST
    );
    // After a clean end, the user may empty it.
    *shelf.0.borrow_mut() = World::default();
    open().verify(&second).unwrap();
    let elsewhere = shelf.open("b/", json!({})).recover(&second);
    assert_eq!(elsewhere.unwrap_err().code, code::INVALID_CONFIG);
}

#[test]
fn a_staged_file_that_is_gone_stops_the_commit_until_an_operator_goes_on() {
    let shelf = Shelf::default();
    let open = || shelf.open(BY_KEY, json!({}));
    let mut sink = open();
    TWO.iter()
        .for_each(|value| write(&mut sink, value).unwrap());
    let token = sink.prepare().unwrap();
    shelf.0.borrow_mut().staged.pop_first();
    assert_eq!(sink.commit().unwrap_err().code, code::HISTORY_LOST);
    assert_eq!(open().recover(&token).unwrap_err().code, code::HISTORY_LOST);
    commit(&mut open(), &TWO[..1]);
    assert_eq!(shelf.texts().concat(), TWO.join("\n") + "\n");
}

#[test]
fn a_saved_token_and_manifest_are_still_understood() {
    let commit = r#"{"number":1,"first_file":"a"}"#;
    let manifest = format!(
        r#"{{"commit":{commit},"files":[[{{"unique":"a","id":"1","plain":null}},null]],"memory":{{"files":1,"examples":{{}}}}}}"#
    );
    let token = format!(
        r#"{{"format":"rolled-files/1","destination":"out/","writer":"w","commit":{commit}}}"#
    );
    let shelf = Shelf::default();
    (shelf.0.borrow_mut().manifests).insert("w".into(), manifest.into());
    shelf.0.borrow_mut().staged.insert("a".into(), "1\n".into());
    assert!(
        shelf
            .open("out/", json!({}))
            .recover(token.as_bytes())
            .unwrap()
    );
    assert_eq!(shelf.texts(), ["1\n"]);
}

#[test]
fn lines_roll_at_their_size_and_keep_their_order() {
    let shelf = Shelf::default();
    let mut sink = shelf.open("a.log", json!({ "roll": { "size": 1000 } }));
    let lines = Vec::from_iter((0..1005).map(|number| format!("{number:09}")));
    commit(&mut sink, &Vec::from_iter(lines.iter().map(String::as_str)));
    let texts = shelf.texts();
    assert_eq!(texts.concat(), lines.join("\n") + "\n");
    let is_full = |text: &String| (1000..=1130).contains(&text.len());
    assert!(texts.len() > 8 && texts[..texts.len() - 1].iter().all(is_full));
}

#[test]
fn a_large_file_is_due_once_it_is_full_and_many_files_share_bounded_memory() {
    let line = |key| format!(r#"{{"k":"{key}","pad":"{}"}}"#, "x".repeat(1 << 18));
    let (shelf, size) = (Shelf::default(), 16 << 20);
    let mut sink = shelf.open("one/", json!({ "roll": { "size": size } }));
    while !sink.is_due() {
        write(&mut sink, &line(0)).unwrap();
    }
    commit(&mut sink, &[&line(0)]);
    assert!(matches!(&shelf.files()[..], [only] if (size..size + (1 << 20)).contains(&only.len())));

    let shelf = Shelf::default();
    let mut sink = shelf.open("{{ $key }}/", json!({}));
    let value = line(0);
    for number in 0..400_u32 {
        let key = (number % 40).to_string();
        let record = Record::new("t", b"1", value.as_bytes()).with_key(Some(key.as_bytes()));
        sink.write(record).unwrap();
    }
    commit(&mut sink, &[]);
    let world = shelf.0.borrow();
    assert_eq!(
        world.published.values().map(Vec::len).sum::<usize>(),
        400 * (value.len() + 1)
    );
    assert!(world.most_held < 52 << 20, "{}", world.most_held);
}

#[test]
fn compressed_text_reads_back() {
    let shelf = Shelf::default();
    commit(&mut shelf.open("a.csv.gz", json!({})), &TWO);
    commit(&mut shelf.open("b.log.zst", json!({})), &["one", "two"]);
    let (files, mut text) = (shelf.files(), String::new());
    let gzip = flate2::read::MultiGzDecoder::new(&files[0][..]);
    let zstd = ruzstd::decoding::StreamingDecoder::new(&files[1][..]).unwrap();
    gzip.chain(zstd).read_to_string(&mut text).unwrap();
    assert_eq!(text, "k\na\nb\none\ntwo\n");
}

#[test]
fn a_formula_stays_text_and_a_number_is_left_alone() {
    for (value, cell) in [
        (json!("=1+1"), "'=1+1"),
        (json!("@SUM(A1)"), "'@SUM(A1)"),
        (json!("-2+3"), "'-2+3"),
        (json!("+cmd|x"), "'+cmd|x"),
        (json!("\t=1"), "\"'\t=1\""),
        (json!("=\"a\",b"), r#""'=""a"",b""#),
        (json!(-5), "-5"),
        (json!("-5.10"), "-5.10"),
        (json!("+1e-3"), "+1e-3"),
        (json!("-"), "-"),
        (json!("a=b"), "a=b"),
        (json!(""), "\"\""),
        (json!(null), ""),
        (json!([1, "a"]), r#""[1,""a""]""#),
    ] {
        let record = json!({ "=name": value, "z": 1 }).to_string();
        assert_eq!(
            csv(json!({}), &[&record]),
            [format!("'=name,z\n{cell},1\n")]
        );
    }
    assert_eq!(
        csv(json!({ "escape_formulas": false }), &[r#"{"a":"=1"}"#]),
        ["a\n=1\n"]
    );
}

#[test]
fn a_new_field_starts_a_new_file_once_the_header_is_written_and_later_files_keep_it() {
    let early = csv(json!({}), &[r#"{"a":1}"#, r#"{"b":12.30,"a":2}"#]);
    assert_eq!(early, ["a,b\n1,\n2,12.30\n"]);

    let shelf = Shelf::default();
    let settings = || json!({ "roll": { "size": "4KiB" } });
    let mut values = vec![r#"{"a":1}"#; 300];
    values.push(r#"{"b":2}"#);
    commit(&mut shelf.open("a.csv", settings()), &values);
    commit(&mut shelf.open("a.csv", settings()), &[r#"{"b":3}"#]);
    let texts = shelf.texts();
    assert!(
        texts[0].starts_with("a\n1\n") && texts[1].starts_with("a,b\n"),
        "{texts:?}"
    );
    assert!(texts[1].ends_with("\n,2\n") && texts.concat().matches('1').count() == 300);
    assert_eq!(texts[2..], ["a,b\n,3\n"]);
}

#[test]
fn a_record_that_does_not_fit_is_rejected_and_leaves_no_trace() {
    let types = json!({ "types": { "d": "decimal(5,2)", "t": "timestamp", "s": "int16" } });
    let good = r#"{"n":9007199254740993,"x":0.5,"w":"a","l":[1],"d":"1.50","s":1}"#;
    let (clean, shelf) = (Shelf::default(), Shelf::default());
    commit(&mut clean.open("a.parquet", types.clone()), &[good]);
    commit(&mut clean.open("a.parquet", types.clone()), &[good]);
    commit(&mut shelf.open("a.parquet", types.clone()), &[good]);
    // The types outlast the run that inferred them.
    let mut sink = shelf.open("a.parquet", types);
    for (value, wanted) in [
        (
            r#"{"new":1,"w":1}"#,
            "`w` is a number, but earlier records made its column text",
        ),
        (r#"{"n":"1"}"#, "`n` is a string"),
        (
            r#"{"n":0.5}"#,
            "`n` is a number that no inferred type holds",
        ),
        (
            r#"{"x":0.12345678901234567890123}"#,
            "`x` is a number that no inferred type holds",
        ),
        (r#"{"l":[1,{}]}"#, "`l[]` is an object"),
        (r#"{"d":1.234}"#, "decimal(5,2), cannot hold"),
        (r#"{"d":1000}"#, "decimal(5,2), cannot hold"),
        (r#"{"s":32768}"#, "int16, cannot hold"),
        (r#"{"t":"2024-02-29T10:00:00"}"#, "timestamp, cannot hold"),
        (r#"{"t":"2016-12-31T23:59:60Z"}"#, "timestamp, cannot hold"),
        (r#"{"d":"N/A"}"#, "nulls = ['N/A']"),
        (r#"{"w":"a","w":"b"}"#, "`w` is there twice"),
        (r#"{"w":"\ud800"}"#, "half a surrogate pair"),
        (
            &format!(r#"{{"deep":{}{}}}"#, "[".repeat(40), "]".repeat(40)),
            "over 40 levels",
        ),
        ("[1]", "is not a JSON object"),
        (r#"{"new":"#, "JSON"),
    ] {
        let error = write(&mut sink, value).unwrap_err();
        assert_eq!(error.cause, crate::Cause::BadRecord);
        assert!(error.message.contains(wanted), "{value}: {error}");
    }
    commit(&mut sink, &[good]);
    assert!(shelf.files() == clean.files());
}

#[test]
fn the_path_and_the_settings_give_the_name_or_say_why_not() {
    let name = |path, settings| {
        let roller = Roller::<Shelf>::new("path", path, &serde_json::from_value(settings).unwrap());
        roller.map_or_else(
            |error| error.message,
            |it| {
                let name = it.example("x");
                name.unique.replace(&name.id, "ID")
            },
        )
    };
    for (path, settings, wanted) in [
        ("out/", json!({}), "out/part_ID.jsonl"),
        (
            "",
            json!({ "format": "csv", "compression": "gzip" }),
            "part_ID.csv.gz",
        ),
        (
            "{{ .a }}",
            json!({ "format": "parquet", "compression": "zstd" }),
            "x/part_ID.parquet",
        ),
        (
            "d={{ .a:%Y.%m }}/a.log.gz",
            json!({}),
            "d=2000.01/a_ID.log.gz",
        ),
        (
            "a.parquet.gz",
            json!({}),
            "setting `compression`: readers would take the file for gzip",
        ),
        (
            "a.csv",
            json!({ "compression": "snappy" }),
            "setting `compression`: only Parquet",
        ),
        ("a.csv", json!({ "types": {} }), "setting `types`: only"),
        (
            "a.parquet",
            json!({ "types": { "a": { "b": "money" } } }),
            "setting `types.a.b`:",
        ),
        ("a", json!({ "roll": { "size": 0 } }), "setting `roll`:"),
    ] {
        let name = name(path, settings);
        assert!(name.starts_with(wanted), "{name}");
    }
}
