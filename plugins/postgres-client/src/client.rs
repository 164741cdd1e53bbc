//! Sends requests and reads their replies.

use std::io::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use penstock_sdk::{Context, Error, Result, code, connection};
use postgres_protocol::message::backend::{COPY_DATA_TAG, DATA_ROW_TAG, DataRowBody, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::types::int8_from_sql;

use crate::login::Login;
use crate::wire::Wire;
use crate::{Request, ServerError};

/// Of CopyBothResponse, which the protocol's crate does not know.
const COPY_BOTH_TAG: u8 = b'W';

/// A session that can reconnect. After an `Err` from `send` or `answer` it is disconnected.
pub struct Client {
    login: Login,
    wire: Option<Wire>,
    /// The replies that are still to come, and the first of them so far.
    awaited: usize,
    reply: Reply,
    /// Counts its connections.
    session: u64,
    pub(crate) hides_wal: bool,
}

pub enum Answer {
    Row(Row),
    /// The group has ended. Its rows are not repeated here.
    End(Reply),
}

/// An answer that is lent and not copied, for rows in bulk and for a replication stream.
pub enum Raw<'a> {
    /// The body of a row, or of a piece of the stream.
    Data {
        bytes: &'a [u8],
        /// It was too long, and these are only its first bytes.
        is_cut: bool,
    },
    /// The server has begun to stream.
    Streaming,
    End(Reply),
    /// Nothing came in time.
    Nothing,
}

/// What became of one group of statements.
#[derive(Default)]
pub struct Reply {
    /// Of all its statements, in order.
    pub rows: Vec<Row>,
    /// How many statements took their parameters.
    pub bound: usize,
    /// For each statement that ran to its end, how many rows it wrote or gave.
    pub counts: Vec<u64>,
    /// What the last of those reported, such as `UPDATE 1`.
    pub tag: String,
    /// Why the next one failed. None after it ran.
    pub refusal: Option<Box<ServerError>>,
}

/// A field that it lacks reads as NULL.
#[derive(Default)]
pub struct Row(Vec<Option<Bytes>>);

impl Client {
    pub fn connect(
        url: &str,
        password: Option<&str>,
        settings: &connection::Settings,
        context: &Context,
    ) -> Result<Self> {
        Self::log_in(Login::new(url, password, settings.clone(), context)?)
    }

    /// Another session at the same address.
    pub fn sibling(&self) -> Result<Self> {
        Self::log_in(self.login.clone())
    }

    /// The same, for logical replication. It takes only [simple](Request::simple) requests.
    pub fn replication_sibling(&self) -> Result<Self> {
        Self::log_in(self.login.clone().for_replication())
    }

    fn log_in(login: Login) -> Result<Self> {
        Ok(Self {
            wire: Some(login.connect()?),
            login,
            awaited: 0,
            reply: Reply::default(),
            session: 0,
            hides_wal: false,
        })
    }

    /// Changes with each new connection, which may have reached another server.
    pub fn session(&self) -> u64 {
        self.session
    }

    /// How long to wait for another transaction: a little less than for the server itself.
    pub fn lock_timeout(&self) -> Duration {
        self.login.server.timeout().mul_f64(0.8)
    }

    /// Whether it is connected, as far as is known, and awaits no reply.
    pub fn is_ready(&self) -> bool {
        self.wire.is_some() && self.awaited == 0
    }

    /// Says whether it had to. Only for use between transactions.
    pub fn reconnect_if_lost(&mut self) -> Result<bool> {
        // All that a server says unasked is goodbye.
        let is_quiet = |wire: &mut Wire| {
            wire.inbox.is_empty() && matches!(wire.stream.wait_readable(Duration::ZERO), Ok(false))
        };
        if self.is_ready() && self.wire.as_mut().is_some_and(is_quiet) {
            return Ok(false);
        }
        self.disconnect();
        self.wire = Some(self.login.connect()?);
        (self.session, self.hides_wal) = (self.session + 1, false);
        Ok(true)
    }

    /// The server then rolls back any open transaction.
    pub fn disconnect(&mut self) {
        if let Some(mut wire) = self.wire.take().filter(|_| self.awaited == 0) {
            let mut goodbye = BytesMut::new();
            frontend::terminate(&mut goodbye);
            wire.stream.set_write_timeout(Duration::ZERO);
            let _ = wire.stream.write(&goodbye);
        }
        (self.awaited, self.reply) = Default::default();
    }

    /// A request in which the server gives up on a lock just before we would give up on the server,
    /// so that the error names the cause.
    pub fn request(&self) -> Request {
        self.with_lock_timeout(Request::default())
    }

    /// The same for the whole of the transaction that `sql` begins.
    pub fn begin(&self, sql: &str) -> Request {
        self.with_lock_timeout(Request::new(sql, &[]))
    }

    /// Runs one statement, whose parameters and results are text.
    pub fn query(&mut self, sql: &str, parameters: &[&str]) -> Result<Reply> {
        self.execute(&mut Request::new(sql, parameters))
    }

    /// Runs `request` as one group, and gives the server's refusal as an error.
    pub fn execute(&mut self, request: &mut Request) -> Result<Reply> {
        self.try_execute(request)?.into_result()
    }

    /// Runs `request` as one group, which the server may refuse.
    pub fn try_execute(&mut self, request: &mut Request) -> Result<Reply> {
        self.send(request.sync())?;
        self.reply()
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        let bytes = request.bytes()?;
        self.awaited += request.groups;
        self.with_wire(|wire| wire.send(bytes))
    }

    /// The next group's reply, with its rows.
    pub fn reply(&mut self) -> Result<Reply> {
        let mut rows = Vec::new();
        loop {
            match self.answer()? {
                Answer::Row(row) => rows.push(row),
                Answer::End(reply) => return Ok(Reply { rows, ..reply }),
            }
        }
    }

    /// The next row, or the end of its group.
    pub fn answer(&mut self) -> Result<Answer> {
        loop {
            if let Some(answer) = self.receive()? {
                return Ok(answer);
            }
        }
    }

    /// The same with no copy. `patience` bounds the wait for a message to begin, in place of the
    /// timeout. Of one that is over `max_bytes`, only the first mebibyte is kept.
    pub fn raw(&mut self, max_bytes: usize, patience: Option<Duration>) -> Result<Raw<'_>> {
        loop {
            let Some(header) = self.with_wire(|wire| wire.peek(patience))? else {
                return Ok(Raw::Nothing);
            };
            if let DATA_ROW_TAG | COPY_DATA_TAG | COPY_BOTH_TAG = header.tag() {
                let is_cut = self.with_wire(|wire| wire.lend(header, max_bytes))?;
                let bytes = self.wire.as_ref().map_or(&[][..], Wire::lent);
                return Ok(match header.tag() {
                    COPY_BOTH_TAG => Raw::Streaming,
                    _ => Raw::Data { bytes, is_cut },
                });
            }
            if let Some(Answer::End(reply)) = self.receive()? {
                return Ok(Raw::End(reply));
            }
        }
    }

    /// Sends a short message to a server that streams, whatever it has sent meanwhile.
    pub fn send_to_stream(&mut self, message: &[u8]) -> Result<()> {
        self.with_wire(|wire| {
            let mut bytes = BytesMut::new();
            frontend::CopyData::new(message)?.write(&mut bytes);
            wire.stream.write_all(&bytes)
        })
    }

    /// Takes one message.
    fn receive(&mut self) -> Result<Option<Answer>> {
        match self.with_wire(|wire| wire.receive(usize::MAX))? {
            Message::DataRow(body) => {
                return Ok(Some(Answer::Row(self.with_wire(|_| Row::new(&body))?)));
            }
            Message::BindComplete => self.reply.bound += 1,
            Message::CommandComplete(body) => {
                let tag = body.tag().unwrap_or_default();
                let count = tag.rsplit(' ').next().and_then(|word| word.parse().ok());
                self.reply.counts.push(count.unwrap_or_default());
                tag.clone_into(&mut self.reply.tag);
            }
            Message::ErrorResponse(body) => {
                let refusal = ServerError::new(&body);
                if refusal.ends_session {
                    self.disconnect();
                    return Err(refusal.error());
                }
                self.reply.refusal = Some(Box::new(refusal));
            }
            Message::ReadyForQuery(_) => {
                self.awaited = self.awaited.saturating_sub(1);
                return Ok(Some(Answer::End(std::mem::take(&mut self.reply))));
            }
            _ => {}
        }
        Ok(None)
    }

    fn with_lock_timeout(&self, mut request: Request) -> Request {
        let limit = self.lock_timeout().as_millis().clamp(1, i32::MAX as u128);
        request.set_local("lock_timeout", &limit.to_string());
        request
    }

    fn with_wire<T>(&mut self, work: impl FnOnce(&mut Wire) -> io::Result<T>) -> Result<T> {
        let Some(wire) = &mut self.wire else {
            let message = format!("lost the connection to {}", self.login.server);
            return Err(Error::transient(code::UNAVAILABLE, message));
        };
        work(wire).map_err(|error| {
            self.disconnect();
            self.login.server.error(error)
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl Reply {
    pub fn into_result(self) -> Result<Self> {
        match self.refusal {
            Some(refusal) => Err(refusal.error()),
            None => Ok(self),
        }
    }

    /// Its last row, or else one of NULLs.
    pub fn row(mut self) -> Row {
        self.rows.pop().unwrap_or_default()
    }
}

impl Row {
    fn new(body: &DataRowBody) -> io::Result<Self> {
        let cut = |range| body.buffer_bytes().slice(range);
        let fields = body.ranges().map(|range| Ok(range.map(cut)));
        fields.collect().map(Self)
    }

    /// `None` is NULL.
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.0.get(index)?.as_deref()
    }

    /// Empty for NULL. The server sends only UTF-8, as the login asks it to.
    pub fn text(&self, index: usize) -> &str {
        str::from_utf8(self.bytes(index).unwrap_or_default()).unwrap_or_default()
    }

    /// Zero for NULL.
    pub fn number<T: FromStr + Default>(&self, index: usize) -> T {
        self.text(index).parse().unwrap_or_default()
    }

    /// The same in the binary format.
    pub fn int8(&self, index: usize) -> i64 {
        (self.bytes(index)).map_or(0, |bytes| int8_from_sql(bytes).unwrap_or_default())
    }

    pub fn is_true(&self, index: usize) -> bool {
        self.text(index) == "t"
    }
}
