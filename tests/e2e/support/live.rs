//! For tests that change things under a running process.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;

use sha2::{Digest, Sha256};

use super::{Project, Running, file_sink, file_source, guest, handler, wait_for, wait_until};

/// Follows `in/*` into `out/lines`, which refuses values over 8 bytes.
pub fn following() -> String {
    file_source("follow = true") + &file_sink("max_record_bytes = 8")
}

/// A handler that answers every failure with a wait that no test outlasts.
pub fn retry_in_an_hour(plugin: &str) -> String {
    handler(plugin, "rules = [{ response = 'retry', delay = '1h' }]")
}

/// A guest with other bytes, and so another hash: a custom section is appended.
pub fn version(package: &str, number: u8) -> Vec<u8> {
    [guest(package), vec![0, 3, 1, b'v', number]].concat()
}

pub fn hash(wasm: &[u8]) -> String {
    hex::encode(Sha256::digest(wasm))
}

pub fn numbers(range: RangeInclusive<u64>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

impl Project {
    #[track_caller]
    pub fn wait_for_file(&self, name: &str, content: &str) {
        wait_until(&format!("{name} to hold {content:?}"), || {
            self.read(name) == content
        });
    }

    /// Waits until this many records are committed.
    #[track_caller]
    pub fn wait_for_read(&self, file: &str, count: u64) {
        wait_until(&format!("{file} to commit {count} records"), || {
            self.try_status(file).is_some_and(|it| it["read"] == count)
        });
    }
}

impl Running {
    pub fn count_in_log(&self, wanted: &str) -> usize {
        self.log().matches(wanted).count()
    }

    #[track_caller]
    pub fn wait_for_count(&self, wanted: &str, count: usize) {
        wait_until(&format!("{wanted:?} {count} times in the log"), || {
            self.count_in_log(wanted) >= count
        });
    }

    /// Asks a process that was given `--listen 127.0.0.1:0`. `request` is as in `GET /metrics`.
    pub fn http(&self, request: &str) -> (u16, String) {
        let port: u16 = wait_for("the port in the log", || {
            let log = self.log();
            let (_, rest) = log.split_once("http://127.0.0.1:")?;
            rest.split_once(['\n', '"'])?.0.parse().ok()
        });
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let request = format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    /// The value of one series, which is named with its labels and without `penstock_`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (_, text) = self.http("GET /metrics");
        let start = format!("penstock_{series} ");
        text.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }
}
