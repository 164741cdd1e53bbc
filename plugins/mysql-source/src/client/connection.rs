//! A connection to the server: packets, queries and the server's errors.

use std::time::{Duration, Instant};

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
    pub(super) fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.command(&[&[COM_QUERY], sql.as_bytes()].concat())?;
        if self.receive()?.first() == Some(&OK) {
            return Ok(Vec::new());
        }
        let is_end = |packet: &[u8]| packet.first() == Some(&END) && packet.len() < 9;
        // These describe the columns.
        while !is_end(&self.receive()?) {}
        let mut rows = Vec::new();
        loop {
            let packet = self.receive()?;
            if is_end(&packet) {
                return Ok(rows);
            }
            let row = Cursor(&packet).list(|row| Ok(String::from_utf8_lossy(row.string()?).into()));
            rows.push(row.map_err(|error| self.nonsense(error))?);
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
                "check `password` and the user in `url`, whether that user requires TLS, and any \
                 `server_public_key`",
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

/// The first two columns of each row.
pub fn pairs(rows: &[Vec<String>]) -> impl Iterator<Item = (&str, &str)> {
    (rows.iter()).filter_map(|row| Some((row.first()?.as_str(), row.get(1)?.as_str())))
}
