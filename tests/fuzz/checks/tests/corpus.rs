//! Replays the seed corpus, which also has each input that once made a check fail.

use std::fs;
use std::path::Path;

fn replay(target: &str, check: fn(&[u8])) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus");
    let files: Vec<_> = fs::read_dir(corpus.join(target)).unwrap().collect();
    assert!(!files.is_empty());
    for file in files {
        let path = file.unwrap().path();
        // A test that fails shows this, and so the input.
        println!("{}", path.display());
        check(&fs::read(path).unwrap());
    }
}

#[test]
fn avro() {
    replay("avro", checks::avro::check);
}

#[test]
fn batch() {
    replay("batch", checks::batch::check);
}

#[test]
fn binlog() {
    replay("binlog", checks::binlog::check);
}

#[test]
fn decode() {
    replay("decode", checks::decode::check);
}

#[test]
fn ids() {
    replay("ids", checks::ids::check);
}

#[test]
fn json() {
    replay("json", checks::json::check);
}

#[test]
fn pgoutput() {
    replay("pgoutput", checks::pgoutput::check);
}

#[test]
fn pulsar() {
    replay("pulsar", checks::pulsar::check);
}
