//! Statements on their way to the server, in the extended query protocol.

use std::io;

use bytes::BytesMut;
use penstock_sdk::{Error, Result, code};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend::{self, CopyData};

const TEXT: i16 = 0;
const BINARY: i16 = 1;

/// The server works on one piece of a COPY while the next is under way.
const COPY_PIECE_BYTES: usize = 64 << 10;

/// The statement with no name lasts until the next one.
const UNNAMED: &str = "";

#[derive(Default)]
pub struct Request {
    bytes: BytesMut,
    pub(crate) groups: usize,
    /// The first thing that the protocol cannot carry, such as a NUL in a name.
    flaw: Option<io::Error>,
}

impl Request {
    /// Begins with one statement.
    pub fn new(sql: &str, parameters: &[&str]) -> Self {
        let mut request = Self::default();
        request.run(sql, parameters);
        request
    }

    /// A whole group in the simple query protocol, which has no parameters.
    pub fn simple(sql: &str) -> Self {
        let mut request = Self::default();
        request.add(|bytes| frontend::query(sql, bytes)).groups = 1;
        request
    }

    /// Runs one statement. Its parameters and results are text.
    pub fn run(&mut self, sql: &str, parameters: &[&str]) -> &mut Self {
        self.prepare(UNNAMED, sql);
        self.bind(UNNAMED, parameters.iter().map(Some)).execute()
    }

    /// The same, in the binary format.
    pub fn run_binary(&mut self, sql: &str, parameters: &[Vec<u8>]) -> &mut Self {
        self.prepare(UNNAMED, sql);
        (self.bind_as(BINARY, UNNAMED, parameters.iter().map(Some))).execute()
    }

    /// Holds until the end of the transaction, or outside of one until the end of the group.
    pub fn set_local(&mut self, name: &str, value: &str) -> &mut Self {
        let sql = "SELECT WHERE set_config($1, $2, true) IS NULL";
        self.run(sql, &[name, value])
    }

    /// For a recursive query of the catalog, which the planner takes for a large one and compiles.
    pub fn without_jit(&mut self) -> &mut Self {
        self.set_local("jit", "off")
    }

    /// Replaces any statement of that name. The server infers the types of its parameters.
    pub fn prepare(&mut self, name: &str, sql: &str) -> &mut Self {
        if name != UNNAMED {
            self.add(|bytes| frontend::close(b'S', name, bytes));
        }
        self.add(|bytes| frontend::parse(name, sql, [], bytes))
    }

    /// Gives a prepared statement its parameters, as text, which the server converts at once.
    pub fn bind(
        &mut self,
        name: &str,
        parameters: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>,
    ) -> &mut Self {
        self.bind_as(TEXT, name, parameters)
    }

    /// Runs what was last bound.
    pub fn execute(&mut self) -> &mut Self {
        self.add(|bytes| frontend::execute(UNNAMED, 0, bytes))
    }

    /// Runs a `COPY ... FROM STDIN` on `data`.
    pub fn copy(&mut self, sql: &str, data: &[u8]) -> &mut Self {
        self.run(sql, &[]).add(|bytes| {
            for piece in data.chunks(COPY_PIECE_BYTES) {
                CopyData::new(piece)?.write(bytes);
            }
            frontend::copy_done(bytes);
            Ok(())
        })
    }

    /// Ends a group.
    pub fn sync(&mut self) -> &mut Self {
        frontend::sync(&mut self.bytes);
        self.groups += 1;
        self
    }

    pub fn byte_size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        match &self.flaw {
            None => Ok(&self.bytes),
            Some(flaw) => Err(Error::fatal(
                code::UNSUPPORTED,
                format!("a statement cannot be sent to PostgreSQL: {flaw}"),
            )),
        }
    }

    fn bind_as<T: AsRef<[u8]>>(
        &mut self,
        format: i16,
        name: &str,
        parameters: impl IntoIterator<Item = Option<T>>,
    ) -> &mut Self {
        let write = |parameter: Option<T>, bytes: &mut BytesMut| {
            Ok(parameter.map_or(IsNull::Yes, |value| {
                bytes.extend_from_slice(value.as_ref());
                IsNull::No
            }))
        };
        self.add(|bytes| {
            frontend::bind(UNNAMED, name, [format], parameters, write, [format], bytes)
                .map_err(|_| io::Error::other("its parameters are too large"))
        })
    }

    fn add(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> &mut Self {
        if let Err(flaw) = encode(&mut self.bytes) {
            self.flaw.get_or_insert(flaw);
        }
        self
    }
}
