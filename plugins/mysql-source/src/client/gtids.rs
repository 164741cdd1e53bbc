//! From a place in a server's log to the GTIDs before it, and from GTIDs to a place.

use std::time::{Duration, Instant};

use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump, ComBinlogDumpGtid, Sid};
use mysql_common::proto::MySerialize;
use penstock_sdk::Result;

use super::connection::{Client, ERROR_NUMBER, text_literal};
use super::dump::{CANNOT_READ_LOG, Dump, Start, introduce};
use crate::checkpoint::Progress;
use crate::event::{LogFile, kind};
use crate::gtid::{Gtid, GtidSet};
use crate::id::mark;
use crate::server::ServerInfo;

/// Finds what a server had done at a place in its log. MySQL tells that only for the start of a
/// file, so the file may have to be read up to the place.
pub struct Survey {
    /// `None` if the server cannot tell.
    pub done: Option<GtidSet>,
    rest: Option<(Dump, u32)>,
}

impl Survey {
    pub fn start(mut client: Client, is_mariadb: bool, file: &LogFile, at: u32) -> Result<Self> {
        let name = text_literal(&file.name);
        let known = |text: &str| Self {
            done: GtidSet::parse(text),
            rest: None,
        };
        if is_mariadb {
            let sql = format!("SELECT IFNULL(BINLOG_GTID_POS({name}, {at}), 'unknown')");
            return Ok(known(&client.value(&sql)?));
        }
        // A transaction is logged before it counts as executed, and is owned in between.
        let is_settled = client.value("SELECT @@GLOBAL.gtid_owned")?.is_empty();
        let status = client.log_status()?.concat();
        if let [last, size, _, _, executed] = &status[..]
            && is_settled
            && (executed.is_empty() || (*last == file.name && *size == at.to_string()))
        {
            return Ok(known(executed));
        }
        // The first lacks what the server was loaded with, and the second what is still logged.
        let events = client.query(&format!("SHOW BINLOG EVENTS IN {name} LIMIT 1, 1"))?;
        let previous = events.concat().pop().unwrap_or_default();
        let purged = client.value("SELECT @@GLOBAL.gtid_purged")?;
        let mut survey = known(&format!("{previous},{purged}"));
        if at > LogFile::FIRST_EVENT {
            let start = Start::Named(file.name.clone(), LogFile::FIRST_EVENT);
            survey.rest = Some((Dump::start(client, &start)?, at));
        }
        Ok(survey)
    }

    /// Works for about this long, and says whether it has ended.
    pub fn advance(&mut self, time: Duration) -> Result<bool> {
        let started = Instant::now();
        while let (Some((dump, end)), Some(done)) = (&mut self.rest, &mut self.done) {
            let event = (started.elapsed() < time).then(|| dump.poll(time, time));
            let Some(event) = event.transpose()?.flatten() else {
                return Ok(false);
            };
            if kind::GTIDS.contains(&event.kind)
                && event.end <= *end
                && let Ok(Some(gtid)) = Gtid::of(&event)
            {
                done.insert(&gtid);
            }
            if event.end >= *end && !event.is_damaged {
                break;
            }
        }
        Ok(true)
    }
}

impl Client {
    /// Where this server's log has the first transaction that must be read, with a mark that all of
    /// those that were read come before. Or else why it cannot go on from another server.
    pub fn find_successor(
        mut self,
        server: &ServerInfo,
        progress: &Progress,
    ) -> Result<Result<(Start, u64), String>> {
        let mut read = progress.given.done.clone();
        (progress.given.begun.iter()).for_each(|(gtid, _)| read.insert(gtid));
        let (lacking, applied) = match server.is_mariadb {
            true => self.lacking_in_mariadb(&read)?,
            false => (self.lacking_in_mysql(&read)?, Vec::new()),
        };
        if !lacking.is_empty() {
            return Ok(Err(format!(
                "lacks {lacking}, which was read. If it is a replica that is behind, run again \
                 once it has caught up"
            )));
        }
        let has_more = |applied: &Gtid| !progress.restart.lasts().any(|it| it == *applied);
        if !server.logs_updates && applied.iter().any(has_more) {
            return Ok(Err("has applied changes that it did not log".into()));
        }
        let (name, size) = self.log_end()?;
        let until = self.mark_of(&name, size)?;
        match self.first_after(&progress.restart, server.is_mariadb) {
            Ok(Some(start)) => Ok(Ok((start, until))),
            Ok(None) if applied.iter().all(|gtid| read.contains(gtid)) => {
                Ok(Ok((Start::Named(name, size), until)))
            }
            Ok(None) => Ok(Err("has applied changes that are not in its log".into())),
            Err(error) if error.detail(ERROR_NUMBER) == Some(CANNOT_READ_LOG) => Ok(Err(format!(
                "has no log that goes on from {}: {}",
                progress.restart, error.message
            ))),
            Err(error) => Err(error),
        }
    }

    pub(super) fn mark_of(&self, file: &str, position: u32) -> Result<u64> {
        let number = super::dump::file_number(file);
        let number = number.ok_or_else(|| self.nonsense(format!("it names a file {file:?}")))?;
        Ok(mark(number, position))
    }

    pub(super) fn lacking_in_mysql(&mut self, read: &GtidSet) -> Result<String> {
        let read = text_literal(&read.to_string());
        self.value(&format!(
            "SELECT GTID_SUBTRACT({read}, @@GLOBAL.gtid_executed)"
        ))
    }

    /// Also gives the last transactions that it applied as a replica.
    fn lacking_in_mariadb(&mut self, read: &GtidSet) -> Result<(String, Vec<Gtid>)> {
        let mut list = |name| -> Result<Vec<_>> {
            let text = self.value(&format!("SELECT @@GLOBAL.{name}"))?;
            Ok(text.split(',').filter_map(Gtid::parse).collect())
        };
        // The first has the last of each server in each domain, so it shows a history that forked.
        let (logged, applied) = (list("gtid_binlog_state")?, list("gtid_slave_pos")?);
        let lacks = |gtid: &Gtid| {
            let reaches = |it: &Gtid| it.source == gtid.source && it.number >= gtid.number;
            !logged.iter().chain(&applied).any(reaches)
        };
        let lacking: Vec<_> = (read.lasts().filter(lacks).map(|it| it.to_string())).collect();
        Ok((lacking.join(","), applied))
    }

    /// Asks for the log as a replica with these GTIDs would. The server makes sure that it has all
    /// the others. `None` if there are none.
    fn first_after(mut self, done: &GtidSet, is_mariadb: bool) -> Result<Option<Start>> {
        let (server_id, done) = (introduce(&mut self)?, done.to_string());
        let (flags, mut request) = (BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK, Vec::new());
        if is_mariadb {
            self.query(&format!(
                "SET @slave_connect_state = {}, @slave_gtid_strict_mode = 1",
                text_literal(&done)
            ))?;
            let dump = ComBinlogDump::new(server_id).with_pos(LogFile::FIRST_EVENT);
            dump.with_flags(flags).serialize(&mut request);
        } else {
            let sources = done.split_terminator(',').map(str::parse::<Sid<'_>>);
            let sources: Result<Vec<_>, _> = sources.collect();
            let dump = ComBinlogDumpGtid::new(server_id).with_pos(LogFile::FIRST_EVENT.into());
            let dump = dump.with_sids(sources.map_err(|why| self.nonsense(why))?);
            dump.with_flags(flags).serialize(&mut request);
        }
        let mut dump = Dump::request(self, &request, LogFile::FIRST_EVENT)?;
        loop {
            match dump.next() {
                Ok(Some(event)) if kind::GTIDS.contains(&event.kind) => {
                    let position = event.end.saturating_sub(event.size as u32);
                    return Ok(Some(Start::Named(event.file.name.clone(), position)));
                }
                Ok(_) => {}
                Err(_) if dump.has_ended => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
