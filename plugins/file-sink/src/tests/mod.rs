//! Dropping a sink without `close` stands for a kill.

mod rolled;
mod routed;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use penstock_sdk::Cause;
use penstock_sdk::testing::{self, json};

use super::*;
use crate::destination::Destination;
use crate::last_commit::LastCommitFile;
use crate::recovery::FILE_CHANGED;
use crate::token::Token;
use crate::writer::{FileWriter, WRITE_BYTES};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("out")
    }

    fn open_at(&self, name: &str, check: &str) -> Result<FileSink> {
        let grant = self.0.path().to_str().unwrap();
        let context = testing::context(&[("allow.write", grant), ("check", check)]);
        testing::open_sink(json!({ "path": format!("{grant}/{name}") }), &context)
    }

    fn open(&self) -> FileSink {
        self.open_at("out", "false").unwrap()
    }

    /// The sink of another pipeline.
    fn open_other(&self) -> FileSink {
        let mut context = testing::context(&[("allow.write", self.0.path().to_str().unwrap())]);
        (context.pipeline, context.instance) = ("other".into(), "other".into());
        testing::open_sink(json!({ "path": self.path() }), &context).unwrap()
    }

    /// Opens as the host does, with its one empty commit.
    fn start(&self) -> (FileSink, Vec<u8>) {
        let mut sink = self.open();
        let token = commit(&mut sink, &[]);
        (sink, token)
    }

    fn recover(&self, token: &[u8]) -> Result<bool> {
        self.open().recover(token)
    }

    fn append(&self, text: &str) {
        let file = File::options().append(true).create(true).open(self.path());
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn cut(&self, length: u64) {
        File::options()
            .write(true)
            .open(self.path())
            .unwrap()
            .set_len(length)
            .unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    fn set_aside(&self) -> String {
        let names = self
            .names()
            .into_iter()
            .filter(|name| name.contains("set-aside"));
        names.map(|name| self.read(&name)).collect()
    }
}

fn file(sink: &mut FileSink) -> &mut FileWriter {
    match sink {
        FileSink::Single(single, _) => &mut single.file,
        _ => panic!("the path is not a plain one"),
    }
}

fn write(sink: &mut FileSink, lines: &[&str]) {
    assert_eq!(testing::write(sink, &testing::messages(lines)).unwrap(), []);
    sink.flush().unwrap();
}

fn commit(sink: &mut FileSink, lines: &[&str]) -> Vec<u8> {
    write(sink, lines);
    let token = sink.prepare().unwrap();
    sink.commit().unwrap();
    token
}

#[test]
fn a_clean_run_leaves_only_committed_lines() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    commit(&mut sink, &["a"]);
    write(&mut sink, &["aborted", &"x".repeat(3 * WRITE_BYTES)]);
    sink.abort().unwrap();
    commit(&mut sink, &["b"]);
    write(&mut sink, &["never committed"]);
    sink.close();
    assert_eq!(folder.read("out"), "a\nb\n");
    let last_commit = LastCommitFile::new(&Destination::at(folder.path()));
    let hidden = last_commit.path().file_name().unwrap();
    assert_eq!(folder.names(), [hidden.to_str().unwrap(), "out"]);
}

#[test]
fn a_missing_final_newline_is_added_with_the_first_line() {
    let folder = Folder::new();
    folder.append("old");
    let (mut sink, _) = folder.start();
    write(&mut sink, &["a"]);
    sink.abort().unwrap();
    assert_eq!(folder.read("out"), "old");
    commit(&mut sink, &["b"]);
    assert_eq!(folder.read("out"), "old\nb\n");
}

#[test]
fn folders_are_created_but_not_by_a_check() {
    let folder = Folder::new();
    folder.open_at("a/b/out", "true").unwrap().close();
    assert!(folder.names().is_empty());
    commit(&mut folder.open_at("a/b/out", "false").unwrap(), &["é"]);
    assert_eq!(folder.read("a/b/out"), "é\n");
}

#[test]
fn a_path_that_cannot_be_the_file_is_a_bad_setting() {
    let folder = Folder::new();
    fs::create_dir(folder.0.path().join("folder")).unwrap();
    folder.append("");
    for (name, expected) in [
        ("folder", "is a folder"),
        ("new/", "has no file name"),
        ("out/x", "cannot open"),
        ("../x", "allow = { write = ["),
    ] {
        let error = folder.open_at(name, "true").err().unwrap();
        assert_eq!(error.code, "invalid-config", "{error}");
        assert!(error.message.contains(expected), "{error}");
    }
}

#[test]
fn recovery_keeps_a_prepared_transaction_only_if_its_token_was_saved() {
    for saved in [false, true] {
        let folder = Folder::new();
        let (mut sink, _) = folder.start();
        let earlier = commit(&mut sink, &["a"]);
        write(&mut sink, &["b"]);
        let later = sink.prepare().unwrap();
        sink.close();
        for _ in 0..2 {
            assert_eq!(
                folder.recover(if saved { &later } else { &earlier }),
                Ok(true)
            );
            assert_eq!(folder.read("out"), if saved { "a\nb\n" } else { "a\n" });
        }
        assert_eq!(folder.set_aside(), "");
    }
}

#[test]
fn a_token_that_was_aborted_did_not_take_effect() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    let earlier = commit(&mut sink, &["a"]);
    write(&mut sink, &["b"]);
    let aborted = sink.prepare().unwrap();
    sink.abort().unwrap();
    write(&mut sink, &["b"]);
    sink.close();
    assert_eq!(folder.recover(&aborted), Ok(false));
    assert_eq!(folder.recover(&earlier), Ok(true));
    assert_eq!(folder.read("out"), "a\n");
}

#[test]
fn other_peoples_lines_are_set_aside_and_only_those() {
    for killed in [false, true] {
        let folder = Folder::new();
        let (mut sink, token) = folder.start();
        folder.append("before\n");
        write(&mut sink, &["a"]);
        folder.append("between\n");
        write(&mut sink, &["b"]);
        folder.append("after\n");
        if killed {
            assert_eq!(folder.recover(&token), Ok(true));
        } else {
            sink.abort().unwrap();
        }
        assert_eq!(folder.read("out"), "before\n");
        assert_eq!(folder.read("out.set-aside-1"), "between\nafter\n");
    }
}

#[test]
fn without_a_sound_journal_the_whole_tail_is_set_aside() {
    for damage in [&[0xff; 100][..], &[]] {
        let folder = Folder::new();
        fs::write(folder.0.path().join("out.set-aside-1"), "earlier\n").unwrap();
        let (mut sink, _) = folder.start();
        let token = commit(&mut sink, &["a"]);
        write(&mut sink, &["b"]);
        fs::write(file(&mut sink).journal.path(), damage).unwrap();
        assert_eq!(folder.recover(&token), Ok(true));
        assert_eq!(folder.read("out"), "a\n");
        assert_eq!(folder.set_aside(), "earlier\nb\n");
    }
}

#[test]
fn a_token_from_a_restored_state_cuts_no_commit() {
    for later in [&["b"][..], &["b", "c"]] {
        for (is_clean, has_tail) in [(false, false), (false, true), (true, false)] {
            let folder = Folder::new();
            let (mut sink, _) = folder.start();
            let restored = commit(&mut sink, &["a"]);
            let mut newest = Vec::new();
            for line in later {
                newest = commit(&mut sink, &[line]);
            }
            if has_tail {
                write(&mut sink, &["uncommitted"]);
            }
            if is_clean {
                sink.close();
            }
            assert_eq!(folder.recover(&restored).unwrap_err().code, "history-lost");
            let verified = folder.open().verify(&restored);
            assert_eq!(verified.unwrap_err().code, "history-lost");
            assert_eq!(folder.read("out"), format!("a\n{}\n", later.join("\n")));
            assert_eq!(folder.open().verify(&newest), Ok(()));

            // An operator goes on all the same.
            let (mut sink, _) = folder.start();
            let token = commit(&mut sink, &["d"]);
            assert_eq!(folder.recover(&token), Ok(true));
            assert_eq!(folder.recover(&newest).unwrap_err().code, "history-lost");
        }
    }
}

#[test]
fn a_commit_that_only_the_host_saw_counts_once_it_is_recovered() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    let restored = commit(&mut sink, &["a"]);
    write(&mut sink, &["b"]);
    let saved = sink.prepare().unwrap();
    assert_eq!(folder.recover(&saved), Ok(true));
    assert_eq!(folder.recover(&restored).unwrap_err().code, "history-lost");
    assert_eq!(folder.read("out"), "a\nb\n");
}

#[test]
fn without_a_journal_nothing_is_cut() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    let token = commit(&mut sink, &["a"]);
    write(&mut sink, &["b"]);
    fs::remove_file(file(&mut sink).journal.path()).unwrap();
    assert_eq!(folder.recover(&token).unwrap_err().code, "history-lost");
    assert_eq!(folder.read("out"), "a\nb\n");
}

#[test]
fn what_another_pipeline_committed_after_a_crash_stays() {
    for has_tail in [false, true] {
        let folder = Folder::new();
        let (mut sink, _) = folder.start();
        let token = commit(&mut sink, &["a"]);
        if has_tail {
            write(&mut sink, &["uncommitted"]);
        }
        let mut other = folder.open_other();
        commit(&mut other, &[]);
        commit(&mut other, &["x"]);
        commit(&mut other, &["y"]);
        other.close();
        let before = folder.read("out");
        let recovered = folder.recover(&token).map_err(|error| error.code);
        let stops = Err("history-lost".to_owned());
        assert_eq!(recovered, if has_tail { stops } else { Ok(true) });
        assert_eq!(folder.read("out"), before);
    }
}

#[test]
fn after_a_clean_stop_the_file_is_its_users() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    let token = commit(&mut sink, &["a"]);
    sink.close();
    for content in ["a\nmine\n", ""] {
        fs::write(folder.path(), content).unwrap();
        assert_eq!(folder.open().verify(&token), Ok(()));
    }
    assert_eq!(folder.open().verify(b"of another sink"), Ok(()));
}

#[test]
fn a_changed_file_is_refused_until_the_advice_is_followed() {
    for content in ["", "a\n", "x\ny\nand more\n"] {
        let folder = Folder::new();
        let (mut sink, _) = folder.start();
        let token = commit(&mut sink, &["a", "b"]);
        fs::write(folder.path(), content).unwrap();
        for _ in 0..2 {
            let mut next = folder.open();
            let error = next.recover(&token).unwrap_err();
            next.close();
            assert_eq!(
                (error.cause, error.code.as_str()),
                (Cause::Fatal, FILE_CHANGED)
            );
            assert!(
                error
                    .message
                    .contains(&format!("delete {:?}", file(&mut sink).journal.path()))
            );
        }
        fs::remove_file(file(&mut sink).journal.path()).unwrap();
        assert_eq!(folder.recover(&token), Ok(true));
        assert_eq!(folder.read("out"), content);
    }
}

#[test]
fn tokens_of_other_destinations_are_refused() {
    let folder = Folder::new();
    folder.append("kept\n");
    let other = commit(&mut folder.open_at("other", "false").unwrap(), &[]);
    for (token, expected) in [
        (&other[..], "set `path` back"),
        (b"\x01\x02", "another sink"),
    ] {
        let error = folder.recover(token).unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
    assert_eq!(folder.read("out"), "kept\n");
}

#[test]
fn a_token_of_the_first_format_is_understood() {
    let folder = Folder::new();
    folder.start();
    folder.append("tail\n");
    let end = json!({ "length": 0, "hash": 0x2d06_8005_38d3_94c2_u64 });
    let token = json!({ "format": "file-sink/1", "path": folder.path(), "id": 7, "end": end });
    assert_eq!(folder.recover(token.to_string().as_bytes()), Ok(true));
    assert_eq!(folder.set_aside(), "tail\n");
}

#[test]
fn rotation_between_transactions_starts_a_new_file() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    let token = commit(&mut sink, &["a"]);
    fs::rename(folder.path(), folder.0.path().join("out.1")).unwrap();
    write(&mut sink, &["b"]);
    assert_eq!(folder.read("out"), "b\n");
    assert_eq!(folder.recover(&token), Ok(true));
    assert_eq!(
        (folder.read("out.1"), folder.read("out")),
        ("a\n".into(), String::new())
    );
}

#[test]
fn a_file_cut_during_a_transaction_gets_its_lines_again() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    commit(&mut sink, &["a"]);
    write(&mut sink, &["b"]);
    folder.cut(0);
    assert_eq!(sink.prepare().unwrap_err().cause, Cause::Transient);
    sink.abort().unwrap();
    commit(&mut sink, &["b"]);
    assert_eq!(folder.read("out"), "b\n");
}

#[test]
fn a_write_that_fails_midway_is_undone() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    commit(&mut sink, &["a"]);
    write(&mut sink, &["b"]);
    let transaction = file(&mut sink).uncommitted.as_mut().unwrap();
    let writable = std::mem::replace(&mut transaction.file, File::open(folder.path()).unwrap());
    testing::write(&mut sink, &testing::messages(["half a line"])).unwrap();
    assert_ne!(sink.flush().unwrap_err().cause, Cause::BadRecord);
    folder.append("half a");
    file(&mut sink).uncommitted.as_mut().unwrap().file = writable;
    sink.prepare().unwrap_err();
    sink.abort().unwrap();
    commit(&mut sink, &["c"]);
    assert_eq!(
        (folder.read("out"), folder.set_aside()),
        ("a\nc\n".into(), String::new())
    );
}

#[test]
fn a_kill_between_two_writes_or_pages_leaves_nothing_to_set_aside() {
    let line = "x".repeat(99);
    let first_write = WRITE_BYTES.next_multiple_of(100);
    for length in [first_write, 2 * first_write, 5 * 4096] {
        let folder = Folder::new();
        let (mut sink, token) = folder.start();
        write(&mut sink, &vec![line.as_str(); 3 * first_write / 100]);
        folder.cut(length as u64);
        assert_eq!(folder.recover(&token), Ok(true));
        assert_eq!(folder.read("out") + &folder.set_aside(), "");
    }
}

#[test]
fn files_that_are_moved_between_two_commits_are_left_alone() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    commit(&mut sink, &["a"]);
    let names = folder.names();
    for name in &names {
        let path = folder.0.path().join(name);
        fs::rename(&path, path.with_added_extension("old")).unwrap();
    }
    let token = commit(&mut sink, &["b"]);
    write(&mut sink, &["uncommitted"]);
    assert_eq!(folder.names().len(), 2 * names.len());
    assert_eq!(folder.recover(&token), Ok(true));
    assert_eq!(
        [
            folder.read("out.old"),
            folder.read("out"),
            folder.set_aside()
        ],
        ["a\n", "b\n", ""]
    );
}

#[test]
fn the_pieces_of_an_aborted_transaction_vouch_for_nothing() {
    let folder = Folder::new();
    let (mut sink, token) = folder.start();
    write(&mut sink, &["a"]);
    write(&mut sink, &["b"]);
    sink.abort().unwrap();
    write(&mut sink, &["c"]);
    folder.append("b\n");
    assert_eq!(folder.recover(&token), Ok(true));
    assert_eq!([folder.read("out"), folder.set_aside()], ["", "b\n"]);
}

#[test]
fn small_batches_take_a_small_buffer() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    let batch = testing::messages(["x".repeat(16 << 10).as_str()]);
    for _ in 0..100 {
        testing::write(&mut sink, &batch).unwrap();
    }
    assert!(file(&mut sink).lines.capacity() < WRITE_BYTES / 4);
}

#[test]
fn a_token_covers_lines_that_another_writer_pushed_further_on() {
    let folder = Folder::new();
    let (mut sink, _) = folder.start();
    write(&mut sink, &["a"]);
    fs::write(folder.path(), "slipped in\na\n").unwrap();
    let token = sink.prepare().unwrap();
    assert_eq!(folder.recover(&token), Ok(true));
    assert_eq!(folder.read("out"), "slipped in\na\n");
}

#[test]
fn random_kills_leave_exactly_the_saved_transactions() {
    for seed in 0..20 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let folder = Folder::new();
        let (mut sink, mut token) = folder.start();
        let mut expected = String::new();
        for round in 0..10 {
            let line = format!("{round}{}", "x".repeat(random.usize(..20_000)));
            write(&mut sink, &[&line]);
            let fate = random.u8(..5);
            match fate {
                0 => sink.abort().unwrap(),
                1 => {
                    let start = expected.len() as u64;
                    folder.cut(random.u64(start..=start + line.len() as u64));
                    folder.append("someone else\n");
                }
                2 => drop(sink.prepare().unwrap()),
                _ => {
                    token = sink.prepare().unwrap();
                    expected += &format!("{line}\n");
                }
            }
            if fate == 4 {
                sink.commit().unwrap();
            }
            if (1..4).contains(&fate) || random.bool() {
                let before = folder.set_aside().matches("someone else\n").count();
                sink = folder.open();
                assert_eq!(sink.recover(&token), Ok(true), "seed {seed}");
                token = commit(&mut sink, &[]);
                let after = folder.set_aside().matches("someone else\n").count();
                assert_eq!(after - before, usize::from(fate == 1), "seed {seed}");
            }
            assert!(folder.read("out") == expected, "seed {seed}, round {round}");
        }
    }
}

#[test]
fn a_token_keeps_its_layout() {
    let json = r#"{"format":"file-sink/1","path":"out","id":18446744073709551615,"end":{"length":2,"hash":18446744073709551614},"commits":3}"#;
    let parse = |json: &str| Token::parse(json.as_bytes(), "out".as_ref()).unwrap();
    assert_eq!(parse(json).to_bytes(), json.as_bytes());
    let first_release = json.replace(r#","commits":3"#, "");
    assert_eq!(parse(&first_release).checkpoint.commits, 0);
}
