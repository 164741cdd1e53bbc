//! Statements on their way to the server, in the extended query protocol.

use std::io;

use bytes::BytesMut;
use penstock_sdk::{Error, Result, code};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend::{self, CopyData};

const TEXT: i16 = 0;
const BINARY: i16 = 1;

/// The statement with no name lasts until the next one.
const UNNAMED: &str = "";

#[derive(Default)]
pub struct Request {
    bytes: BytesMut,
    groups: usize,
    /// The first thing that the protocol cannot carry, such as a NUL in a name.
    flaw: Option<io::Error>,
}

impl Request {
    /// Runs one statement. Its parameters and results are text.
    pub fn run(&mut self, sql: &str, parameters: &[&str]) -> &mut Self {
        let parameters = parameters.iter().map(Some);
        self.prepare(UNNAMED, sql)
            .bind(UNNAMED, parameters)
            .execute()
    }

    /// The same, in the binary format.
    pub fn run_binary(&mut self, sql: &str, parameters: &[Vec<u8>]) -> &mut Self {
        let parameters = parameters.iter().map(Some);
        self.prepare(UNNAMED, sql)
            .bind_as(BINARY, UNNAMED, parameters)
            .execute()
    }

    /// Holds until the end of the transaction, or outside of one until the end of the group.
    pub fn set_local(&mut self, name: &str, value: &str) -> &mut Self {
        self.run(
            "SELECT WHERE set_config($1, $2, true) IS NULL",
            &[name, value],
        )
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
            // The server works on one piece while the next is under way.
            for piece in data.chunks(64 << 10) {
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

    pub(crate) fn groups(&self) -> usize {
        self.groups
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

    fn bind_as(
        &mut self,
        format: i16,
        name: &str,
        parameters: impl IntoIterator<Item = Option<impl AsRef<[u8]>>>,
    ) -> &mut Self {
        self.add(|bytes| {
            let bound = frontend::bind(
                UNNAMED,
                name,
                [format],
                parameters,
                |parameter, bytes| {
                    Ok(parameter.map_or(IsNull::Yes, |value| {
                        bytes.extend_from_slice(value.as_ref());
                        IsNull::No
                    }))
                },
                [format],
                bytes,
            );
            bound.map_err(|_| io::Error::other("its parameters are too large"))
        })
    }

    fn add(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> &mut Self {
        if let Err(flaw) = encode(&mut self.bytes) {
            self.flaw.get_or_insert(flaw);
        }
        self
    }
}
