//! The stream of events that a server sends to a replica, file after file.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use mysql_common::misc::split_version;
use mysql_common::packets::ComBinlogDump;
use mysql_common::proto::MySerialize;
use penstock_sdk::{Error, Result, cdc, code};

use super::connection::{Client, ERROR_NUMBER, OK, pairs, text_literal};
use crate::event::{Event, LogFile, kind};
use crate::id::{FileIdentity, Fingerprint, RestartPoint, TOPIC};

/// How often an idle server is to say that it is there, unless `timeout` calls for more.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// The most that servers allow. By default they hang up on a reader that pauses for a minute.
const WRITE_TIMEOUT_SECONDS: u32 = 31_536_000;

/// The server's error for a place in its log where it finds no event.
pub const CANNOT_READ_LOG: &str = "1236";

/// How many events the server passes over in one query. MariaDB holds up commits meanwhile.
const STRIDE: u32 = 10_000;

/// More than the remarks that can lie between two transactions, so a longer stretch has a commit.
const REMARK_BYTES: u32 = 4096;

const REPLACED: &str = "its log was reset or restored, or it is another server";

pub enum Start {
    Earliest,
    Latest,
    Named(String, u32),
    Restart(RestartPoint),
}

pub fn file_number(name: &str) -> Option<u32> {
    name.rsplit_once('.')?.1.parse().ok()
}

pub struct Dump {
    client: Client,
    pub first_position: u32,
    pub file: Rc<LogFile>,
    /// Announced by a rotation, and taken up by the format description that follows it.
    next_file: Option<String>,
    has_checksums: bool,
    /// The server has said that no more will come.
    pub(super) has_ended: bool,
}

impl Dump {
    pub fn start(mut client: Client, start: &Start) -> Result<Self> {
        let (name, position) = locate(&mut client, start)?;
        let dump = Self::open(client, &name, position)?;
        match start {
            Start::Restart(restart) if restart.identity != dump.file.identity => {
                let why = format!("has another {name} than the one that was being read");
                Err(lost(&dump.client, &why, REPLACED))
            }
            _ => Ok(dump),
        }
    }

    /// Fails unless that file still has the event that the fingerprint was made of.
    pub fn require_fingerprint(
        mut client: Client,
        file: u32,
        fingerprint: Fingerprint,
    ) -> Result<()> {
        let name = find_file(&mut client, Some(file), u64::from(fingerprint.position) + 1)?;
        let why = format!("has other changes in {name} than those that were read");
        let gone = lost(&client, &why, REPLACED);
        let first_event = || -> Result<_> {
            let mut dump = Self::open(client, &name, fingerprint.position)?;
            while let Some(event) = dump.next()? {
                if !kind::REMARKS.contains(&event.kind) {
                    return Ok(event.fingerprint());
                }
            }
            Ok(None)
        };
        match first_event() {
            Ok(found) if found == Some(fingerprint) => Ok(()),
            Err(error) if error.detail(ERROR_NUMBER) != Some(CANNOT_READ_LOG) => Err(error),
            _ => Err(gone),
        }
    }

    /// Of the commit next to the end of the log, where this dump began. `None` if its file has none.
    pub fn find_fingerprint(
        &self,
        connect: impl Fn() -> Result<Client>,
    ) -> Result<Option<Fingerprint>> {
        let name = &self.file.name;
        let stretch = last_stretch(connect()?, name, self.first_position);
        let mut dump = Self::open(connect()?, name, stretch.start)?;
        let why = format!("{} stopped short of the log's end", self.client.server());
        let stalled = || Error::transient(code::UNAVAILABLE, &why);
        let found = last_commit(stretch.end, || dump.next()?.ok_or_else(stalled));
        let advice = format!("if {name} is damaged, run FLUSH BINARY LOGS to start a new file");
        found.map_err(|error| error.with_advice(&advice))
    }

    /// `None` if nothing but heartbeats has come for the whole timeout.
    pub(super) fn next(&mut self) -> Result<Option<Event>> {
        let (started, timeout) = (Instant::now(), self.client.server().timeout());
        while started.elapsed() < timeout {
            if let Some(event) = self.poll(timeout, timeout)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn open(mut client: Client, name: &str, position: u32) -> Result<Self> {
        let mut request = Vec::new();
        ComBinlogDump::new(introduce(&mut client)?)
            .with_filename(name.as_bytes())
            .with_pos(position)
            .serialize(&mut request);
        let mut dump = Self::request(client, &request, position)?;
        // Wherever the dump starts, the file's format description comes first.
        while dump.poll(HEARTBEAT, HEARTBEAT)?.is_none() {}
        if dump.file.name != name {
            let why = format!("it did not begin with {name}");
            return Err(dump.client.nonsense(why));
        }
        Ok(dump)
    }

    pub(super) fn request(mut client: Client, request: &[u8], position: u32) -> Result<Self> {
        client.command(request)?;
        Ok(Self {
            client,
            first_position: position,
            file: Rc::default(),
            next_file: None,
            has_checksums: true,
            has_ended: false,
        })
    }

    /// The next event of the log itself, waiting at most `patience` and working at most `most`.
    pub fn poll(&mut self, mut patience: Duration, most: Duration) -> Result<Option<Event>> {
        while let Some(mut packet) = self.client.poll(std::mem::take(&mut patience), most)? {
            if packet.bytes.first() != Some(&OK) {
                self.has_ended = true;
                let message = format!("{} ended the stream of its log", self.client.server());
                return Err(Error::transient(code::UNAVAILABLE, message));
            }
            packet.bytes.remove(0);
            packet.size -= 1;
            let event = Event::new(packet, self.file.clone());
            let mut event = event.map_err(|error| self.client.nonsense(error))?;
            match event.kind {
                kind::HEARTBEAT | kind::HEARTBEAT_V2 => continue,
                kind::FORMAT_DESCRIPTION if self.next_file.is_some() => {
                    self.enter_file(&mut event)?;
                    return Ok(Some(event));
                }
                _ if self.has_checksums => event.verify(),
                _ => {}
            }
            if event.kind != kind::ROTATE || event.is_damaged {
                return Ok(Some(event));
            }
            let name = event.body().get(8..).unwrap_or_default();
            self.next_file = Some(String::from_utf8_lossy(name).into_owned());
        }
        Ok(None)
    }

    fn enter_file(&mut self, description: &mut Event) -> Result<()> {
        let name = self.next_file.take().unwrap_or_default();
        let Some(number) = file_number(&name) else {
            return Err(self.client.nonsense(format!("it names a file {name:?}")));
        };
        if number <= self.file.number {
            let why = format!("went from {} back to {name}", self.file.name);
            return Err(lost(&self.client, &why, REPLACED));
        }
        // It ends with the file's algorithm, and with room for a checksum in any case.
        self.has_checksums = matches!(description.body(), [.., 1, _, _, _, _]);
        let identity = FileIdentity {
            created: description.timestamp,
            server_id: description.server_id,
        };
        self.file = Rc::new(LogFile {
            name,
            number,
            identity,
            version: split_version(description.body().get(2..).unwrap_or_default()),
        });
        description.file = self.file.clone();
        Ok(())
    }
}

fn locate(client: &mut Client, start: &Start) -> Result<(String, u32)> {
    let (number, position) = match start {
        Start::Earliest => return Ok((list_files(client)?.swap_remove(0).0, LogFile::FIRST_EVENT)),
        Start::Latest => return client.log_end(),
        Start::Named(name, position) => (file_number(name), *position),
        Start::Restart(restart) => (Some(restart.file), restart.position),
    };
    Ok((find_file(client, number, position.into())?, position))
}

impl Client {
    pub(super) fn log_end(&mut self) -> Result<(String, u32)> {
        let status = self.log_status()?;
        // A file is over 4 GiB only between a huge transaction and the rotation that follows.
        let end = pairs(&status).find_map(|(name, size)| Some((name.into(), size.parse().ok()?)));
        end.ok_or_else(|| self.nonsense("it does not say where its log ends"))
    }
}

/// Whole events next to `end`, with a commit among them if the file has any. A log cannot be read
/// backwards, so the server strides through it. If it fails to, the stretch is only longer.
fn last_stretch(mut client: Client, name: &str, end: u32) -> Range<u32> {
    let (quoted, mut start) = (text_literal(name), LogFile::FIRST_EVENT);
    loop {
        // A busy server is spared the search, as a later commit identifies the log just as well.
        if let Ok((file, later)) = client.log_end()
            && file == name
            && later.saturating_sub(end) > REMARK_BYTES
        {
            return end..later;
        }
        let sql = format!("SHOW BINLOG EVENTS IN {quoted} FROM {start} LIMIT {STRIDE}, 1");
        let rows = client.query(&sql).unwrap_or_default();
        match pairs(&rows).find_map(|(_, position)| position.parse().ok()) {
            Some(next) if start < next && next < end.saturating_sub(REMARK_BYTES) => start = next,
            _ => return start..end,
        }
    }
}

/// Takes events up to the position `end`, and no further.
fn last_commit(end: u32, mut next: impl FnMut() -> Result<Event>) -> Result<Option<Fingerprint>> {
    let mut last = None;
    loop {
        let event = next()?;
        if kind::ENDINGS.contains(&event.kind) {
            last = event.fingerprint().or(last);
        }
        if event.end >= end {
            return Ok(last);
        }
    }
}

/// The names and sizes of the log's files, of which there is at least one.
fn list_files(client: &mut Client) -> Result<Vec<(String, u64)>> {
    let rows = client.query("SHOW BINARY LOGS")?;
    let files = pairs(&rows).filter_map(|(name, size)| Some((name.into(), size.parse().ok()?)));
    let files = Some(files.collect::<Vec<_>>()).filter(|files| !files.is_empty());
    files.ok_or_else(|| client.nonsense("it lists no binary log"))
}

/// The name of the file with this number, which must reach to `position`.
fn find_file(client: &mut Client, number: Option<u32>, position: u64) -> Result<String> {
    let files = list_files(client)?;
    let oldest = &files[0].0;
    let wanted = format!("file {:06}", number.unwrap_or_default());
    let why = match files.iter().find(|(name, _)| file_number(name) == number) {
        Some((name, size)) if *size >= position => return Ok(name.clone()),
        Some((name, size)) => {
            format!("has only {size} bytes in {name}, which is short of position {position}")
        }
        None if number < file_number(oldest) => {
            let why = format!("no longer has {wanted} of its log, which now starts with {oldest}");
            let cause = "it was purged (`binlog_expire_logs_seconds` says when)";
            return Err(lost(client, &why, cause));
        }
        None => format!("has no {wanted} in its log"),
    };
    Err(lost(client, &why, REPLACED))
}

/// Readies a connection for a dump, and gives the id for it to have as a replica.
pub fn introduce(client: &mut Client) -> Result<u32> {
    let heartbeat = HEARTBEAT.min(client.server().timeout() / 3).as_nanos();
    // The checksum is that of the first rotation. Capability 4 asks MariaDB for its GTID events.
    client.query(&format!(
        "SET @master_heartbeat_period = {heartbeat}, @source_heartbeat_period = {heartbeat}, \
         @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', \
         @mariadb_slave_capability = 4, SESSION net_write_timeout = {WRITE_TIMEOUT_SECONDS}"
    ))?;
    // A server hangs up on a replica when another comes with the same id. Each connection draws
    // its own, from above the ids that people choose, so that no `check` or copy disturbs another.
    Ok(RandomState::new().hash_one(Instant::now()) as u32 | 1 << 31)
}

fn lost(client: &Client, what: &str, cause: &str) -> Error {
    let server = client.server();
    cdc::history_lost(TOPIC, "tables", format!("{server} {what}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Packet;

    /// Takes the type and the end of each event, which all have 20 bytes, the last being `body`.
    fn found_in(log: &[(u8, u32)], end: u32, body: u8) -> Result<Option<Fingerprint>> {
        let mut events = log.iter().map(|&(kind, end)| {
            let parts = [
                &[0, 0, 0, 0, kind][..],
                &[0; 8],
                &end.to_le_bytes(),
                &[0, 0, body],
            ];
            let bytes = parts.concat();
            Event::new(Packet { bytes, size: 20 }, Rc::default()).unwrap()
        });
        let stalled = || Error::transient(code::UNAVAILABLE, "stalled");
        last_commit(end, || events.next().ok_or_else(stalled))
    }

    #[test]
    fn the_end_of_a_log_is_known_by_its_last_commit() {
        let (remark, rows) = (161, 23);
        let log = [
            (remark, 24),
            (kind::QUERY, 44),
            (rows, 0),
            (kind::XID, 84),
            (remark, 104),
            (kind::XID, 124),
        ];
        let position = |end| found_in(&log, end, 0).unwrap().map(|it| it.position);
        assert_eq!(
            [24, 44, 84, 104].map(position),
            [None, Some(24), Some(64), Some(64)]
        );
        assert_ne!(
            found_in(&log, 84, 0).unwrap(),
            found_in(&log, 84, 1).unwrap()
        );
        assert!(found_in(&log, 144, 0).is_err());
    }
}
