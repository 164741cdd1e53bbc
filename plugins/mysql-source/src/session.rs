//! A log that is being read, once it has proved to be the one that the position belongs to, or to
//! go on from that one.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::{self, Offset as _, Rising, TableFilter};
use penstock_sdk::{Result, State, code};

use crate::binlog::Decoder;
use crate::checkpoint::{Checkpoint, Handover, Progress};
use crate::client::{Client, Dump, Start, Survey};
use crate::event::Event;
use crate::filter::Filter;
use crate::gtid::GtidSet;
use crate::id::{Id, Offset, Place, TOPIC};
use crate::server::ServerInfo;
use crate::settings::Config;
use crate::snapshot::Tables;

/// How often a server that would not log what it applies is asked whether it has become a replica.
const REPLICATION_INTERVAL: Duration = Duration::from_secs(10);

pub struct Session {
    dump: Dump,
    pub decoder: Decoder,
    /// How many servers came before this one.
    pub epoch: u64,
    /// Where it began, if a person typed that. Saved before the log has borne it out, a wrong place
    /// would outlast its correction.
    pub unverified_start: Option<Place>,
    /// Until the GTIDs before its start are known.
    survey: Option<Survey>,
    /// `None` if there is no need to ask.
    asked_at: Option<Instant>,
    pub tables: Tables,
    /// The mark of the log's end when the tables were listed. Snapshots wait for the log to get
    /// there, since it may show that a table needs none.
    pub listed_at: Option<u64>,
}

/// A server that is fit to be read.
pub struct Candidate<'a> {
    config: &'a Config,
    client: Client,
    filter: Filter,
    pub server: ServerInfo,
}

impl<'a> Candidate<'a> {
    pub fn connect(config: &'a Config) -> Result<Self> {
        let (mut client, mut filter) = (config.connect()?, config.filter.clone());
        let server = client.preflight(&mut filter)?;
        Ok(Self {
            config,
            client,
            filter,
            server,
        })
    }

    /// Its connection, for listing the tables that this filter selects.
    pub fn into_catalog(mut self) -> Result<(Client, TableFilter)> {
        self.client.prepare_for_tables(self.server.is_mariadb)?;
        Ok((self.client, self.filter.tables))
    }

    /// Goes on after a position, on its own server or on one that has taken over.
    pub fn resume(self, mut last: Offset, state: &State) -> Result<Session> {
        let saved = Checkpoint::load(state).and_then(|it| Some((it.offset()?, it)));
        let (mut done, mut handover) = (None, None);
        if let Some((at, saved)) = saved.filter(|(at, _)| at.epoch >= last.epoch) {
            if at.epoch > last.epoch {
                // The failover was saved, and the new server's first position not yet.
                last = at;
            }
            state.set_origin(TOPIC, &saved.origin);
            match saved.progress(&last.offset) {
                Some(progress) if saved.origin == self.server.origin => {
                    done = (!at.is_after(&last)).then_some(progress.restart);
                }
                Some(progress) if !saved.is_anonymous && !progress.given.done.is_empty() => {
                    return self.take_over(&saved.origin, progress, last.epoch + 1, state);
                }
                _ => {}
            }
            handover = saved.handover;
        }
        state.check_origin(TOPIC, &self.server.origin)?;
        let start = Start::Restart(last.offset.restart);
        let mut session = self.open(&start, Some(last.offset), done)?;
        (session.epoch, session.decoder.history.handover) = (last.epoch, handover);
        Ok(session)
    }

    /// The log must have the fingerprint of `last`. `done` is what lies before `start`, if known.
    pub fn open(self, start: &Start, last: Option<Id>, done: Option<GtidSet>) -> Result<Session> {
        let Self { config, server, .. } = self;
        let dump = Dump::start(self.client, start)?;
        let fingerprint = last.and_then(|id| Some((id.place.file, id.fingerprint?)));
        if let Some((file, fingerprint)) = fingerprint {
            Dump::require_fingerprint(config.connect()?, file, fingerprint)?;
        }
        let asked_at = (!server.logs_updates).then(Instant::now);
        let (file, position) = (dump.file.clone(), dump.first_position);
        let survey = || Survey::start(config.connect()?, server.is_mariadb, &file, position);
        let survey = done.is_none().then(survey).transpose()?;
        let fingerprint = match start {
            Start::Latest => dump.find_fingerprint(|| config.connect())?,
            _ => fingerprint.filter(|it| it.0 == file.number).map(|it| it.1),
        };
        let limit = config.max_event_bytes;
        let mut decoder = Decoder::new(self.filter, limit, server, file, position, fingerprint);
        (decoder.history.done, decoder.history.is_anonymous) = (done, !decoder.server.has_gtids);
        Ok(Session {
            unverified_start: matches!(start, Start::Named(..)).then(|| decoder.boundary().place),
            dump,
            decoder,
            epoch: 0,
            survey,
            asked_at,
            tables: Tables::default(),
            listed_at: None,
        })
    }

    fn take_over(
        self,
        from: &str,
        progress: Progress,
        epoch: u64,
        state: &State,
    ) -> Result<Session> {
        let (config, origin) = (self.config, self.server.origin.clone());
        let address = &config.account.server;
        let is_alike = from.split(' ').next() == origin.split(' ').next();
        let found = match is_alike && self.server.has_gtids {
            true => config.connect()?.find_successor(&self.server, &progress)?,
            false => Err("has no GTIDs of that kind".into()),
        };
        let (start, until) = found.map_err(|why| {
            let why = format!("the position belongs to {from}; {address} is {origin}, which {why}");
            cdc::history_lost(TOPIC, "tables", why)
        })?;
        let mut session = self.open(&start, None, Some(progress.restart))?;
        (session.epoch, session.unverified_start) = (epoch, None);
        let given = progress.given;
        eprintln!(
            "{origin} has taken over from {from}; going on after {}",
            given.done
        );
        session.decoder.history.handover = Some(Handover { until, ..given });
        state.set_origin(TOPIC, &origin);
        Ok(session)
    }
}

impl Session {
    /// The place just before the current transaction, or else the next.
    pub fn boundary(&self) -> Offset {
        let (epoch, offset) = (self.epoch, self.decoder.boundary());
        Rising { epoch, offset }
    }

    /// Works for about this long on what must be known before the log is read. Says whether it is.
    pub fn prepare(&mut self, time: Duration) -> Result<bool> {
        if let Some(survey) = &mut self.survey {
            if !survey.advance(time)? {
                return Ok(false);
            }
            self.decoder.history.done = self.survey.take().and_then(|survey| survey.done);
        }
        Ok(true)
    }

    /// The next event for the decoder, waiting at most `patience` and working at most `most`.
    pub fn poll(
        &mut self,
        config: &Config,
        patience: Duration,
        most: Duration,
    ) -> Result<Option<Event>> {
        if let Some(restart) = self.decoder.take_rewind() {
            self.dump = Dump::start(config.connect()?, &Start::Restart(restart))?;
        }
        self.dump.poll(patience, most)
    }

    /// To be called ahead of each of the decoder's steps.
    pub fn fill_catalog(&mut self, config: &Config) -> Result<()> {
        let is_mariadb = self.decoder.server.is_mariadb;
        self.decoder.fill_catalog(|name, filter| match is_mariadb {
            true => config.connect()?.foreign_keys(name),
            // Its log does not show where a cascade may be, so there must be none.
            false => (config.connect()?.require_no_cascade_from(name, filter)).map(|()| None),
        })
    }

    /// To be called after each.
    pub fn require_same_history(&self) -> Result<()> {
        let Some(gtid) = &self.decoder.history.diverged else {
            return Ok(());
        };
        let why = format!(
            "a part of the transaction {gtid} was read from another server, and {} gives other \
             rows for it, or `tables` or `exclude` has changed since",
            self.decoder.server.origin
        );
        Err(cdc::history_lost(TOPIC, "tables", why))
    }

    /// A primary can be made a replica while it runs, and its log then just falls silent.
    pub fn watch_replication(&mut self, config: &Config, state: &State) -> Result<()> {
        if (self.asked_at).is_none_or(|then| then.elapsed() < REPLICATION_INTERVAL) {
            return Ok(());
        }
        let origin = config.connect().and_then(|mut client| client.origin());
        self.asked_at = Some(Instant::now());
        match origin {
            // Whether the server can still be read is for the dump to tell.
            Err(error) if error.code != code::UNSUPPORTED => Ok(()),
            origin => state.check_origin(TOPIC, &origin?),
        }
    }
}
