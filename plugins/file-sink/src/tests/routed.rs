//! A `path` that is a template. A record's file is named by its key, which is its first letter.

use penstock_sdk::Message;

use super::*;
use crate::routed::GATHER_BYTES;

const BY_KEY: &str = "{{ $key }}";

impl Folder {
    fn routed(&self) -> FileSink {
        self.open_at(BY_KEY, "false").unwrap()
    }

    fn recover_routed(&self, token: &[u8]) -> Result<bool, String> {
        self.routed().recover(token).map_err(|error| error.code)
    }

    fn outputs(&self) -> Vec<String> {
        let names = self.names().into_iter().filter(|it| !it.starts_with('.'));
        names.map(|it| format!("{it}={}", self.read(&it))).collect()
    }

    fn hidden(&self, extension: &str) -> PathBuf {
        let name = self.names().into_iter().find(|it| it.ends_with(extension));
        self.0.path().join(name.unwrap())
    }

    fn put(&self, name: &str, content: &str) {
        fs::write(self.0.path().join(name), content).unwrap();
    }
}

fn keyed(key: &str, line: &str) -> Message {
    let record = Record::new("t", b"1", line.as_bytes());
    record.with_key(Some(key.as_bytes())).to_message()
}

fn prepare(sink: &mut FileSink, lines: &[&str]) -> Vec<u8> {
    let batch: Vec<_> = lines.iter().map(|line| keyed(&line[..1], line)).collect();
    assert_eq!(testing::write(sink, &batch).unwrap(), []);
    sink.prepare().unwrap()
}

fn route(sink: &mut FileSink, lines: &[&str]) -> Vec<u8> {
    let token = prepare(sink, lines);
    sink.commit().unwrap();
    token
}

/// Has the commit fail at the file `z`, after those before it.
fn interrupt(folder: &Folder, sink: &mut FileSink, lines: &[&str]) -> Vec<u8> {
    let token = prepare(sink, &[lines, &["z"]].concat());
    fs::create_dir(folder.0.path().join("z")).unwrap();
    sink.commit().unwrap_err();
    sink.abort().unwrap();
    fs::remove_dir(folder.0.path().join("z")).unwrap();
    token
}

#[test]
fn only_committed_lines_reach_their_files() {
    let folder = Folder::new();
    folder.put("a", "old");
    let mut sink = folder.routed();
    let long = format!("b{}", "x".repeat(GATHER_BYTES));
    let aborted = prepare(&mut sink, &["a0", &long, "c0"]);
    sink.abort().unwrap();
    assert_eq!(folder.recover_routed(&aborted), Ok(false));
    assert_eq!(folder.outputs(), ["a=old"]);
    route(&mut sink, &["a1", "b1", &long, "a2", "b2"]);
    assert!(folder.outputs() == ["a=old\na1\na2\n".into(), format!("b=b1\n{long}\nb2\n")]);
    assert_eq!(fs::read(folder.hidden(".redo")).unwrap(), b"");
}

#[test]
fn a_prepared_transaction_is_committed_only_if_its_token_was_saved() {
    for saved in [false, true] {
        let folder = Folder::new();
        let mut sink = folder.routed();
        let earlier = route(&mut sink, &["a1"]);
        let later = prepare(&mut sink, &["a2", "b2"]);
        for _ in 0..2 {
            let token = if saved { &later } else { &earlier };
            assert_eq!(folder.recover_routed(token), Ok(true));
        }
        route(&mut folder.routed(), &["b3"]);
        let expected = [["a=a1\n", "b=b3\n"], ["a=a1\na2\n", "b=b2\nb3\n"]];
        assert_eq!(folder.outputs(), expected[usize::from(saved)]);
    }
}

#[test]
fn a_commit_that_stopped_at_any_byte_is_finished() {
    for old in ["", "a1\n", "a1"] {
        let whole = format!("{}a1\na1\na22\n", if old.is_empty() { "" } else { "a1\n" });
        for length in old.len()..=whole.len() {
            let folder = Folder::new();
            folder.put("a", old);
            let token = interrupt(&folder, &mut folder.routed(), &["a1", "a1", "a22"]);
            folder.put("a", &whole[..length]);
            assert_eq!(folder.recover_routed(&token), Ok(true));
            assert_eq!(folder.outputs(), [&format!("a={whole}"), "z=z\n"]);
        }
    }
}

#[test]
fn recovery_leaves_other_writers_lines_where_they_are() {
    let long = format!("a{}", "x".repeat(GATHER_BYTES));
    for (found, added) in [
        ("theirs\n".into(), format!("a1\n{long}\na2\n")),
        ("theirs".into(), format!("\na1\n{long}\na2\n")),
        ("x\na1\ntheirs\n".into(), format!("{long}\na2\n")),
        (format!("a1\n{long}\nnot a2\n"), "a2\n".into()),
        (format!("a1\n{long}\nx\na2\ntheirs"), String::new()),
    ] {
        let folder = Folder::new();
        let token = interrupt(&folder, &mut folder.routed(), &["a1", &long, "a2"]);
        folder.put("a", &found);
        assert_eq!(folder.recover_routed(&token), Ok(true));
        assert!(folder.read("a") == found + &added);
    }
}

#[test]
fn a_file_that_changed_during_a_commit_waits_for_an_operator() {
    let folder = Folder::new();
    folder.put("a", "old\n");
    let token = interrupt(&folder, &mut folder.routed(), &["a1"]);
    folder.put("a", "");
    assert_eq!(folder.recover_routed(&token).unwrap_err(), "history-lost");
    route(&mut folder.routed(), &[]);
    assert_eq!(folder.outputs(), ["a=a1\n", "z=z\n"]);
}

#[test]
fn a_restored_state_is_noticed_even_in_the_middle_of_a_commit() {
    let folder = Folder::new();
    let mut sink = folder.routed();
    let restored = [route(&mut sink, &[]), route(&mut sink, &["a1"])];
    let newest = interrupt(&folder, &mut sink, &["a2"]);
    for token in restored {
        assert_eq!(folder.recover_routed(&token).unwrap_err(), "history-lost");
        let verified = folder.routed().verify(&token);
        assert_eq!(verified.unwrap_err().code, "history-lost");
    }
    assert_eq!(folder.routed().verify(&newest), Ok(()));
    assert_eq!(folder.outputs(), ["a=a1\na2\n", "z=z\n"]);
}

#[test]
fn a_restored_folder_is_noticed_and_an_emptied_one_is_its_users() {
    let folder = Folder::new();
    let mut sink = folder.routed();
    route(&mut sink, &["a1"]);
    let backup = fs::read(folder.hidden(".commits")).unwrap();
    let next = route(&mut sink, &["a2"]);
    let newest = route(&mut sink, &["a3"]);
    fs::write(folder.hidden(".commits"), backup).unwrap();
    assert_eq!(folder.recover_routed(&next), Ok(false));
    assert_eq!(folder.recover_routed(&newest).unwrap_err(), "history-lost");
    let verified = folder.routed().verify(&next);
    assert_eq!(verified.unwrap_err().code, "history-lost");

    fs::remove_dir_all(folder.0.path()).unwrap();
    assert_eq!(folder.routed().verify(&newest), Ok(()));
    assert_eq!(folder.recover_routed(&newest).unwrap_err(), "history-lost");
}

#[test]
fn a_renamed_pipeline_finishes_its_commit() {
    let folder = Folder::new();
    let token = prepare(&mut folder.routed(), &["a1"]);
    let mut context = testing::context(&[("allow.write", folder.0.path().to_str().unwrap())]);
    context.pipeline = "renamed".into();
    let settings = json!({ "path": folder.0.path().join(BY_KEY) });
    let mut sink: FileSink = testing::open_sink(settings, &context).unwrap();
    assert_eq!(sink.recover(&token), Ok(true));
    assert_eq!(folder.outputs(), ["a=a1\n"]);
}

#[test]
fn a_path_changes_to_a_template_and_back_only_after_a_clean_stop() {
    let folder = Folder::new();
    let (_, plain) = folder.start();
    let routed = route(&mut folder.routed(), &["a1"]);
    for (mut sink, token) in [(folder.open(), routed), (folder.routed(), plain)] {
        assert_eq!(sink.verify(&token), Ok(()));
        let error = sink.recover(&token).unwrap_err();
        assert!(error.message.contains("set `path` back"), "{error}");
    }
}

#[test]
fn a_plain_sink_does_not_cut_what_a_template_committed_to_its_file() {
    for has_tail in [false, true] {
        let folder = Folder::new();
        let (mut plain, token) = folder.start();
        let mut routed = folder.open_at("{{ $key }}ut", "false").unwrap();
        route(&mut routed, &["o1"]);
        if has_tail {
            write(&mut plain, &["uncommitted"]);
        }
        route(&mut routed, &["o2"]);
        let before = folder.read("out");
        let stops = has_tail.then(|| "history-lost".to_owned());
        assert_eq!(plain.abort().err().map(|error| error.code), stops);
        assert_eq!(folder.recover(&token).err().map(|error| error.code), stops);
        assert_eq!(folder.read("out"), before);
    }
}

#[test]
fn a_name_that_cannot_be_a_file_rejects_its_record_alone() {
    let long = "x".repeat(256);
    for (template, key, why) in [
        (BY_KEY, "folder", "is a folder"),
        ("{{ $key }}/x", "file", "a file in place of a folder"),
        ("new/{{ $key }}/x", &long, "too long"),
        (".{{ $key }}", "penstock-1.redo", "the sink's own"),
    ] {
        let folder = Folder::new();
        fs::create_dir(folder.0.path().join("folder")).unwrap();
        folder.put("file", "");
        let mut sink = folder.open_at(template, "false").unwrap();
        let rejections = testing::write(&mut sink, &[keyed("a", "1"), keyed(key, "2")]).unwrap();
        let [(1, error)] = &rejections[..] else {
            panic!("{template}: {rejections:?}");
        };
        assert!(error.message.contains(why), "{error}");
        route(&mut sink, &[]);
        assert_eq!(folder.read(&template.replace(BY_KEY, "a")), "1\n");
    }
}

#[test]
fn a_check_refuses_a_wrong_template_and_creates_nothing() {
    let folder = Folder::new();
    folder.put("file", "");
    for (template, why) in [
        ("../{{ .a }}", "allow = { write = ["),
        ("{{ .a }}/../../x", "`..`"),
        ("{{ .a }}/", "an empty part"),
        ("file/{{ .a }}", "file"),
        ("{date}.log", "two braces"),
    ] {
        let error = folder.open_at(template, "true").err().unwrap();
        assert_eq!(error.code, "invalid-config", "{error}");
        assert!(error.message.contains(why), "{error}");
    }
    folder.open_at("new/{{ .a }}", "true").unwrap().close();
    assert_eq!(folder.names(), ["file"]);
}
