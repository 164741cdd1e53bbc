//! A log that is being read, once it has proved to be the one that the position belongs to.

use std::time::{Duration, Instant};

use penstock_sdk::{Result, State, code};

use crate::binlog::Decoder;
use crate::client::{Client, Dump, Start};
use crate::event::Event;
use crate::id::{Id, Place, TOPIC};
use crate::settings::Config;

/// How often a server that would not log what it applies is asked whether it has become a replica.
const REPLICATION_INTERVAL: Duration = Duration::from_secs(10);

pub struct Session {
    dump: Dump,
    pub decoder: Decoder,
    /// Where it began, if a person typed that. Saved before the log has borne it out, a wrong place
    /// would outlast its correction.
    pub unverified_start: Option<Place>,
    /// `None` if there is no need to ask.
    asked_at: Option<Instant>,
}

impl Session {
    /// The server must be the one that `state` has, and its log must have the fingerprint of `last`.
    pub fn start(
        config: &Config,
        start: &Start,
        last: Option<Id>,
        state: Option<&State>,
    ) -> Result<Self> {
        let (mut client, mut filter) = (connect(config)?, config.filter.clone());
        let server = client.preflight(&mut filter)?;
        state.map_or(Ok(()), |state| state.check_origin(TOPIC, &server.origin))?;
        let dump = Dump::start(client, start)?;
        let fingerprint = last.and_then(|id| Some((id.place.file, id.fingerprint?)));
        if let Some((file, fingerprint)) = fingerprint {
            Dump::require_fingerprint(connect(config)?, file, fingerprint)?;
        }
        let asked_at = (!server.logs_updates).then(Instant::now);
        let (file, position) = (dump.file.clone(), dump.first_position);
        let fingerprint = match start {
            Start::Latest => dump.find_fingerprint(|| connect(config))?,
            _ => fingerprint.filter(|it| it.0 == file.number).map(|it| it.1),
        };
        let limit = config.max_event_bytes;
        let decoder = Decoder::new(filter, limit, server, file, position, fingerprint);
        Ok(Self {
            unverified_start: matches!(start, Start::Named(..)).then(|| decoder.boundary().place),
            dump,
            decoder,
            asked_at,
        })
    }

    /// The next event for the decoder, waiting at most `patience` and working at most `most`.
    pub fn poll(
        &mut self,
        config: &Config,
        patience: Duration,
        most: Duration,
    ) -> Result<Option<Event>> {
        if let Some(restart) = self.decoder.take_rewind() {
            self.dump = Dump::start(connect(config)?, &Start::Restart(restart))?;
        }
        self.dump.poll(patience, most)
    }

    /// To be called ahead of each of the decoder's steps.
    pub fn fill_catalog(&mut self, config: &Config) -> Result<()> {
        let is_mariadb = self.decoder.server.is_mariadb;
        self.decoder.fill_catalog(|name, filter| match is_mariadb {
            true => connect(config)?.foreign_keys(name),
            // Its log does not show where a cascade may be, so there must be none.
            false => (connect(config)?.require_no_cascade_from(name, filter)).map(|()| None),
        })
    }

    /// A primary can be made a replica while it runs, and its log then just falls silent.
    pub fn watch_replication(&mut self, config: &Config, state: &State) -> Result<()> {
        if (self.asked_at).is_none_or(|then| then.elapsed() < REPLICATION_INTERVAL) {
            return Ok(());
        }
        let origin = connect(config).and_then(|mut client| client.origin());
        self.asked_at = Some(Instant::now());
        match origin {
            // Whether the server can still be read is for the dump to tell.
            Err(error) if error.code != code::UNSUPPORTED => Ok(()),
            origin => state.check_origin(TOPIC, &origin?),
        }
    }
}

fn connect(config: &Config) -> Result<Client> {
    // A byte comes ahead of each event.
    Client::connect(&config.account, config.max_event_bytes + 1)
}
