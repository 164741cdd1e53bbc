//! A connection to the server: packets, queries and the server's errors.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::TableName;
use penstock_sdk::connection::{Channel, Server};
use penstock_sdk::{Error, Result, code};

use super::packet::Assembler;
use crate::cursor::Cursor;
use crate::event::Packet;

pub const OK: u8 = 0x00;
pub const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
const COM_QUERY: u8 = 0x03;

/// The detail that holds the server's number for an error.
pub const ERROR_NUMBER: &str = "mysql.error";

pub struct Client {
    pub(super) channel: Channel,
    assembler: Assembler,
}

impl Client {
    /// A packet over `limit` is cut short.
    pub(super) fn new(server: Server, limit: usize) -> Result<Self> {
        Ok(Self {
            channel: Channel::connect(server)?,
            assembler: Assembler::new(limit),
        })
    }

    pub(super) fn server(&self) -> &Server {
        self.channel.server()
    }

    /// The rows of the result, if there is one, with NULL as empty text.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        if self.start_query(sql)? {
            self.take_rows(|row| {
                let text = |row: &mut Cursor<'_>| Ok(String::from_utf8_lossy(row.string()?).into());
                rows.push(Cursor(&row.bytes).list(text));
                Ok(true)
            })?;
        }
        let rows: std::io::Result<_> = rows.into_iter().collect();
        rows.map_err(|error| self.nonsense(error))
    }

    /// The result of a query that has just one value.
    pub(super) fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.query(sql)?.concat().concat())
    }

    /// Says whether there is a result, whose rows must then be taken.
    pub fn start_query(&mut self, sql: &str) -> Result<bool> {
        self.command(&[&[COM_QUERY], sql.as_bytes()].concat())?;
        if self.receive()?.first() == Some(&OK) {
            return Ok(false);
        }
        // These describe the columns.
        self.take_rows(|_| Ok(true))
    }

    /// Gives rows to `take` while it wants more, and says whether the result has ended.
    pub fn take_rows(&mut self, mut take: impl FnMut(&Packet) -> Result<bool>) -> Result<bool> {
        let (timeout, mut wants_more, mut last) = (self.server().timeout(), Ok(true), None);
        while let (Ok(true), None) = (&wants_more, &last) {
            // All the rows that have arrived are taken in one go.
            let has_come = self.channel.receive(timeout, |bytes| {
                let mut taken = 0;
                while let (Ok(true), None, true) = (&wants_more, &last, taken < bytes.len()) {
                    let (count, packet) = self.assembler.take(&bytes[taken..])?;
                    taken += count;
                    match packet {
                        Some(packet) if ends_result(&packet.bytes) => last = Some(packet.bytes),
                        Some(packet) => {
                            wants_more = take(&packet);
                            self.assembler.reuse(packet);
                        }
                        None => {}
                    }
                }
                Ok(taken)
            })?;
            if !has_come {
                self.channel.require_sign_of_life(timeout)?;
            }
        }
        match last {
            Some(packet) if packet[0] == ERROR => Err(self.refusal(&packet)),
            last => wants_more.map(|_| last.is_some()),
        }
    }

    /// `newer`, or `older` on a server that does not know that form.
    pub(super) fn query_either(&mut self, newer: &str, older: &str) -> Result<Vec<Vec<String>>> {
        match self.query(newer) {
            // A syntax error, or an unknown column.
            Err(error) if matches!(error.detail(ERROR_NUMBER), Some("1064" | "1054")) => {
                self.query(older)
            }
            result => result,
        }
    }

    pub(super) fn command(&mut self, payload: &[u8]) -> Result<()> {
        self.assembler.sequence = 0;
        self.send(payload)
    }

    pub(super) fn send(&mut self, payload: &[u8]) -> Result<()> {
        self.channel.send(&self.assembler.frame(payload))
    }

    pub(super) fn receive(&mut self) -> Result<Vec<u8>> {
        let timeout = self.server().timeout();
        loop {
            if let Some(packet) = self.poll(timeout, timeout)? {
                return Ok(packet.bytes);
            }
        }
    }

    /// The next packet, unless that is an error. Waits for bytes until `patience` has passed, and
    /// takes those that have arrived until `most` has.
    pub(super) fn poll(&mut self, patience: Duration, most: Duration) -> Result<Option<Packet>> {
        let started = Instant::now();
        let mut elapsed = Duration::ZERO;
        while elapsed <= most {
            let mut packet = None;
            let take = |bytes: &[u8]| {
                let count;
                (count, packet) = self.assembler.take(bytes)?;
                Ok(count)
            };
            if !(self.channel).receive(patience.saturating_sub(elapsed), take)? {
                self.channel.require_sign_of_life(self.server().timeout())?;
                break;
            }
            match packet {
                Some(Packet { bytes, .. }) if bytes.first() == Some(&ERROR) => {
                    return Err(self.refusal(&bytes));
                }
                Some(packet) => return Ok(Some(packet)),
                None => elapsed = started.elapsed(),
            }
        }
        Ok(None)
    }

    fn refusal(&self, packet: &[u8]) -> Error {
        let mut packet = Cursor(&packet[1..]);
        let number = packet.little_endian(2).unwrap_or_default();
        // An error that comes in place of the greeting has no SQLSTATE.
        let (state, text) = match packet.0 {
            [b'#', rest @ ..] if rest.len() >= 5 => rest.split_at(5),
            text => (&[][..], text),
        };
        let text = String::from_utf8_lossy(text);
        let said = format!("{} says: {text} (error {number})", self.server());
        let refuse = |advice| Error::fatal(code::UNAUTHORIZED, format!("{said}; {advice}"));
        let error = match number {
            1045 | 1698 => refuse(
                "check `password` and the user in `url`, whether that user requires TLS or a \
                 `client_cert_file`, and any `server_public_key`",
            ),
            1227 => refuse("run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO the user"),
            3159 => refuse("set `tls = true`"),
            // The host is not allowed, the plugin is not loaded, or the account is locked or expired.
            1130 | 1251 | 1524 | 1820 | 1862 | 3118 | 3955 | 4151 => {
                refuse("mend the account there")
            }
            _ => Error::transient(code::UNAVAILABLE, said),
        };
        let error = error.with_detail(ERROR_NUMBER, number);
        match state {
            [] => error,
            _ => error.with_detail("sqlstate", String::from_utf8_lossy(state)),
        }
    }

    /// For a server whose log would lack changes.
    pub(super) fn unfit(&self, why: &str) -> Error {
        Error::fatal(code::UNSUPPORTED, format!("{} {why}", self.server()))
    }

    pub(super) fn nonsense(&self, why: impl std::fmt::Display) -> Error {
        let server = self.server();
        let message = format!("{server} does not answer as MySQL or MariaDB would: {why}");
        Error::transient(code::UNAVAILABLE, message).with_advice("check the port in `url`")
    }
}

/// A row that begins with the same byte as the end has a value of over 16 MiB.
fn ends_result(packet: &[u8]) -> bool {
    matches!(packet, [ERROR, ..]) || (matches!(packet, [END, ..]) && packet.len() < 9)
}

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn qualified(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.database), identifier(&name.table))
}

/// For the name of a file or a set of GTIDs, which have no backslash.
pub fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The first two columns of each row.
pub fn pairs(rows: &[Vec<String>]) -> impl Iterator<Item = (&str, &str)> {
    (rows.iter()).filter_map(|row| Some((row.first()?.as_str(), row.get(1)?.as_str())))
}
