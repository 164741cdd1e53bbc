//! Reads chunks and scans, on a connection of their own.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::cdc::snapshot::{Chunk, Read, Reader, Row};
use penstock_sdk::cdc::{Fault, TableName, Value};
use penstock_sdk::{Error, Result, Size, code};

use super::definition::Definition;
use crate::binlog::Decoder;
use crate::client::{Client, Trouble};
use crate::cursor::Cursor;
use crate::event::Packet;
use crate::filter::quoted;
use crate::row::Image;
use crate::schema::Schema;
use crate::settings::Config;

/// How long to leave a table whose last changes the server does not show yet.
const RETRY: Duration = Duration::from_millis(250);

/// How long to leave one that is locked. Others may wait behind each attempt, for up to a second.
const LOCKED_RETRY: Duration = Duration::from_secs(5);

/// How often MySQL is tried for a moment at which a table with no key is not being written to.
const QUIET_ATTEMPTS: usize = 20;

/// A server may close a connection that is idle for longer.
const MAX_IDLE: Duration = Duration::from_secs(5);

/// What lasts from one read to the next.
#[derive(Default)]
pub struct Tables {
    /// With the time of its last use.
    client: Option<(Client, Instant)>,
    /// Of the table that is being read, until the log shows that it has changed.
    definition: Option<Rc<Definition>>,
    /// Whether the log has reached a place at which that definition held.
    is_confirmed: bool,
    scan: Option<Scan>,
}

/// A table with no key, whose rows are on their way.
struct Scan {
    /// `None` after the last row.
    client: Option<Client>,
    definition: Rc<Definition>,
    mark: u64,
}

/// The tables, at the place that the log has reached.
pub struct Reading<'a> {
    pub tables: &'a mut Tables,
    pub config: &'a Config,
    pub decoder: &'a Decoder,
}

impl Tables {
    /// The table that is being scanned, and the mark of the first change that the scan lacks.
    pub fn scan(&self) -> Option<(&TableName, u64)> {
        (self.scan.as_ref()).map(|scan| (&scan.definition.name, scan.mark))
    }

    /// The log shows that a table was redefined. Gives its name as it is stored, if it is being read.
    pub fn forget(&mut self, name: &TableName) -> Option<TableName> {
        let is_it = |it: &mut Rc<Definition>| it.name.to_lowercase() == name.to_lowercase();
        self.is_confirmed = false;
        self.definition.take_if(is_it).map(|it| it.name.clone())
    }

    /// The table that is being read and its columns, if the log has just borne those out.
    pub fn take_confirmed(&mut self) -> Option<(TableName, Schema)> {
        let is_confirmed = std::mem::take(&mut self.is_confirmed);
        let definition = self.definition.as_ref().filter(|_| is_confirmed)?;
        Some((definition.name.clone(), definition.layout.schema()))
    }
}

impl Reader for Reading<'_> {
    fn read(&mut self, chunk: &mut Chunk) -> Result<Read> {
        if chunk.continues_scan() {
            return self.continue_scan(chunk);
        }
        let error = match self.begin(chunk) {
            Ok(read) => return Ok(read),
            Err(error) => error,
        };
        match Trouble::of(&error) {
            Some(Trouble::Denied) => Err(self.connect()?.lacks("SELECT", chunk.table())),
            Some(Trouble::Missing) => Ok(Read::Gone),
            Some(Trouble::Busy) => {
                self.tables.definition = None;
                Ok(Read::Later(LOCKED_RETRY))
            }
            None => Err(error),
        }
    }

    fn has_passed(&mut self, mark: u64) -> Result<bool> {
        let has_passed = self.decoder.boundary().place.mark() >= mark;
        self.tables.is_confirmed |= has_passed;
        Ok(has_passed)
    }

    fn end_scan(&mut self) {
        self.tables.scan = None;
    }
}

impl Reading<'_> {
    /// A connection to the server whose log is being read.
    pub fn connect(&self) -> Result<Client> {
        let (mut client, server) = (self.config.connect()?, &self.decoder.server);
        let origin = client.origin()?;
        if origin != server.origin {
            let message = format!(
                "{} is now {origin}, while the log is being read from {}",
                self.config.account.server, server.origin
            );
            return Err(Error::transient(code::UNAVAILABLE, message));
        }
        client
            .prepare_for_tables(server.is_mariadb)
            .map(|()| client)
    }

    fn begin(&mut self, chunk: &mut Chunk) -> Result<Read> {
        let mut client = match self.tables.client.take() {
            Some((client, used_at)) if used_at.elapsed() < MAX_IDLE => client,
            _ => self.connect()?,
        };
        let (decoder, name) = (self.decoder, chunk.table().clone());
        let gtids = (decoder.history.done.as_ref()).filter(|_| !decoder.history.is_anonymous);
        if !client.shows(decoder.server.is_mariadb, decoder.place(), gtids)? {
            return Ok(Read::Later(RETRY));
        }
        let definition = match self.tables.definition.clone() {
            Some(known) if known.name == name => Some(known),
            _ => self.define(&mut client, &name)?,
        };
        let Some(definition) = definition else {
            return Ok(Read::Gone);
        };
        if !definition.query.has_key() {
            return self.open_scan(client, &definition, chunk);
        }
        let Some(sql) = definition.query.chunk(chunk.from(), chunk.limit()) else {
            return Ok(Read::Restart);
        };
        client.start_query(&sql)?;
        let (count, has_ended) = self.fill(&mut client, &definition, chunk, usize::MAX)?;
        if !has_ended {
            // The server stops only for a reader that hangs up.
            client = self.connect()?;
        }
        let (mark, is_last) = (client.end_mark()?, has_ended && count < chunk.limit());
        self.tables.client = Some((client, Instant::now()));
        Ok(Read::Chunk { mark, is_last })
    }

    fn define(&mut self, client: &mut Client, name: &TableName) -> Result<Option<Rc<Definition>>> {
        let (server, filter) = (&self.decoder.server, self.decoder.filter());
        let description = client.describe(name)?;
        let definition = description.map(|it| Definition::new(name, &it, server, filter));
        let definition = definition
            .transpose()
            .map_err(|why| unreadable(name, why))?;
        (self.tables.definition, self.tables.is_confirmed) = (definition.map(Rc::new), false);
        Ok(self.tables.definition.clone())
    }

    fn open_scan(
        &mut self,
        mut client: Client,
        old: &Definition,
        chunk: &mut Chunk,
    ) -> Result<Read> {
        let (is_mariadb, name) = (self.decoder.server.is_mariadb, &old.name);
        let attempts = if old.is_transactional {
            QUIET_ATTEMPTS
        } else {
            0
        };
        let mut views = (0..attempts).map(|_| client.open_view_of(is_mariadb, name));
        // The lock lasts for as long as its connection.
        let (mark, lock) = match views.find_map(Result::transpose).transpose()? {
            Some(mark) => (mark, None),
            None => {
                let mut lock = self.connect()?;
                lock.lock(name, old.is_transactional)?;
                client.open_view()?;
                (lock.end_mark()?, Some(lock))
            }
        };
        // Only now can it no longer be altered.
        let is_as_it_was = |new: &Rc<Definition>| {
            !new.query.has_key() && new.is_transactional == old.is_transactional
        };
        let Some(definition) = self.define(&mut client, name)?.filter(is_as_it_was) else {
            return Ok(Read::Later(RETRY));
        };
        client.start_query(definition.query.scan())?;
        self.tables.scan = Some(Scan {
            client: Some(client),
            definition,
            mark,
        });
        drop(lock);
        (self.continue_scan(chunk)).inspect_err(|_| self.tables.scan = None)
    }

    fn continue_scan(&mut self, chunk: &mut Chunk) -> Result<Read> {
        let Some(scan) = &mut self.tables.scan else {
            return Ok(Read::Restart);
        };
        let (client, definition, mark) = (scan.client.take(), scan.definition.clone(), scan.mark);
        let mut is_last = true;
        if let Some(mut client) = client {
            (_, is_last) = self.fill(&mut client, &definition, chunk, chunk.limit())?;
            if let (false, Some(scan)) = (is_last, &mut self.tables.scan) {
                scan.client = Some(client);
            }
        }
        Ok(Read::Scan { mark, is_last })
    }

    /// Takes up to `most` rows of a result. Gives their number, and whether the result has ended.
    fn fill(
        &self,
        client: &mut Client,
        definition: &Definition,
        chunk: &mut Chunk,
        most: usize,
    ) -> Result<(usize, bool)> {
        let Definition { name, layout, .. } = definition;
        let source = [
            ("connector", Value::Text(self.decoder.server.connector())),
            ("db", Value::Text(&name.database)),
            ("table", Value::Text(&name.table)),
        ];
        chunk.describe(&source, Some(&definition.schema));
        let (mut image, mut cursor, mut count) = (Image::default(), Vec::new(), 0);
        let mut push = |packet: &Packet| -> io::Result<bool> {
            let mut values = Cursor(&packet.bytes);
            definition.query.take_cursor(&mut values, &mut cursor)?;
            let mut row = Row {
                cursor: &cursor,
                ..Row::default()
            };
            if packet.size > packet.bytes.len() as u64 {
                row.fault = Some(Fault::Incomplete(self.too_large(name, packet.size)));
            } else {
                image.read_text(&layout.columns, &mut values)?;
                image.make_key(&layout.columns, &layout.key);
                (row.key, row.after) = (image.key(), Some(image.json()));
                row.fault = (layout.flaw(name, [None, Some(&image)], 0)).map(Fault::Incomplete);
            }
            chunk.push(row);
            count += 1;
            Ok(count < most && !chunk.is_full())
        };
        let has_ended = client.take_rows(|row| push(row).map_err(|why| unreadable(name, why)))?;
        Ok((count, has_ended))
    }

    fn too_large(&self, name: &TableName, size: u64) -> Error {
        let message = format!(
            "a row of {} has {size} bytes, and `max_event_bytes` is {}; raise that, and \
             `limits.memory` with it",
            quoted(name),
            Size(self.config.max_event_bytes as u64)
        );
        Error::bad_record(code::RECORD_TOO_LARGE, message).with_detail("truncated", true)
    }
}

fn unreadable(name: &TableName, why: io::Error) -> Error {
    let name = quoted(name);
    let message = format!("cannot take a snapshot of {name}: {why}; add it to `exclude`");
    Error::fatal(code::UNSUPPORTED, message)
}
