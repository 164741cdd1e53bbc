//! A connection to the server: packets, queries and the server's errors.

mod dump;
mod facts;
mod login;
mod packet;

use std::io::{self, BufRead, ErrorKind, Write};
use std::time::{Duration, Instant};

use penstock_sdk::connection::Server;
use penstock_sdk::net::Stream;
use penstock_sdk::{Error, Period, Result, code};

pub use self::dump::{Dump, LogFile, Start, file_number};
pub use self::facts::{Facts, ForeignKeys};
pub use self::login::ServerKey;
use self::packet::Assembler;
pub use self::packet::{KEPT_BYTES, Packet};
use crate::cursor::Cursor;

const OK: u8 = 0x00;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
const COM_QUERY: u8 = 0x03;

/// The detail that holds the server's number for an error.
const ERROR_NUMBER: &str = "mysql.error";

pub struct Account {
    pub server: Server,
    pub user: String,
    pub password: String,
    pub server_key: ServerKey,
}

pub struct Client {
    server: Server,
    stream: Stream,
    assembler: Assembler,
    heard_at: Instant,
}

impl Client {
    /// A packet over `limit` is cut short.
    pub fn connect(account: &Account, limit: usize) -> Result<Self> {
        let mut client = Self {
            server: account.server.clone(),
            stream: account.server.connect()?,
            assembler: Assembler::new(limit),
            heard_at: Instant::now(),
        };
        client.log_in(account)?;
        Ok(client)
    }

    /// The rows of the result, if there is one, with NULL as empty text.
    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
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
    fn query_either(&mut self, newer: &str, older: &str) -> Result<Vec<Vec<String>>> {
        match self.query(newer) {
            // A syntax error, or an unknown column.
            Err(error) if matches!(error.detail(ERROR_NUMBER), Some("1064" | "1054")) => {
                self.query(older)
            }
            result => result,
        }
    }

    fn command(&mut self, payload: &[u8]) -> Result<()> {
        self.assembler.sequence = 0;
        self.send(payload)
    }

    fn send(&mut self, payload: &[u8]) -> Result<()> {
        let sent = self.stream.write_all(&self.assembler.frame(payload));
        self.heard_at = Instant::now();
        sent.map_err(|error| self.server.error(error))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let timeout = self.server.timeout();
        loop {
            if let Some(packet) = self.poll(timeout, timeout)? {
                return Ok(packet.bytes);
            }
        }
    }

    /// The next packet, unless that is an error. Waits for bytes until `patience` has passed, and
    /// takes those that have arrived until `most` has.
    fn poll(&mut self, patience: Duration, most: Duration) -> Result<Option<Packet>> {
        let packet = self.read(patience, most);
        match packet.map_err(|error| self.server.error(error))? {
            Some(packet) if packet.bytes.first() == Some(&ERROR) => {
                Err(self.refusal(&packet.bytes))
            }
            packet => Ok(packet),
        }
    }

    fn read(&mut self, patience: Duration, most: Duration) -> io::Result<Option<Packet>> {
        let started = Instant::now();
        let mut elapsed = Duration::ZERO;
        while elapsed <= most {
            if !self
                .stream
                .wait_readable(patience.saturating_sub(elapsed))?
            {
                // Nothing is waiting to be read, so the silence is the server's and not our own pause.
                let timeout = self.server.timeout();
                if self.heard_at.elapsed() >= timeout {
                    let why = format!("it has sent nothing for {}", Period(timeout));
                    return Err(io::Error::new(ErrorKind::TimedOut, why));
                }
                break;
            }
            let bytes = self.stream.fill_buf()?;
            if bytes.is_empty() {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let (count, packet) = self.assembler.take(bytes)?;
            self.stream.consume(count);
            self.heard_at = Instant::now();
            if packet.is_some() {
                return Ok(packet);
            }
            elapsed = self.heard_at - started;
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
        let said = format!("{} says: {text} (error {number})", self.server);
        let refuse = |advice| Error::fatal(code::UNAUTHORIZED, format!("{said}; {advice}"));
        let error = match number {
            1045 | 1698 => refuse(
                "check `password` and the user in `url`, whether that user requires TLS, \
                        and any `server_public_key`",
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

    fn nonsense(&self, why: impl std::fmt::Display) -> Error {
        let message = format!(
            "{} does not answer as MySQL or MariaDB would: {why}; check the port in `url`",
            self.server
        );
        Error::transient(code::UNAVAILABLE, message)
    }
}
