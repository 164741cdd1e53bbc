//! A log that is being read, once it has proved to be the one that the position belongs to.

use std::time::{Duration, Instant};

use penstock_sdk::{Result, State, code};

use crate::TOPIC;
use crate::binlog::{Decoder, Event};
use crate::client::{Client, Dump, Start};
use crate::id::{Id, Place};
use crate::settings::Plan;

/// How often a server that would not log what it applies is asked whether it has become a replica.
const REPLICATION_INTERVAL: Duration = Duration::from_secs(10);

pub struct Feed {
    dump: Dump,
    pub decoder: Decoder,
    /// Where it began, if a person typed that. Saved before the log has borne it out, a wrong place
    /// would outlast its correction.
    pub on_trial: Option<Place>,
    origin: String,
    is_mariadb: bool,
    /// `None` if there is no need to ask.
    asked_at: Option<Instant>,
}

impl Feed {
    /// The server must be the one that `state` has, and its log must have the mark of `last`.
    pub fn start(
        plan: &Plan,
        start: &Start,
        last: Option<Id>,
        state: Option<&State>,
    ) -> Result<Self> {
        let (mut client, mut filter) = (connect(plan)?, plan.filter.clone());
        let facts = client.facts(&mut filter)?;
        state.map_or(Ok(()), |state| state.check_origin(TOPIC, &facts.origin))?;
        let dump = Dump::start(client, start)?;
        let mark = last.and_then(|id| Some((id.place.file, id.mark?)));
        if let Some((file, mark)) = mark {
            Dump::require_mark(connect(plan)?, file, mark)?;
        }
        let (origin, asked_at) = (
            facts.origin.clone(),
            (!facts.logs_updates).then(Instant::now),
        );
        let is_mariadb = facts.is_mariadb;
        let (file, position) = (dump.file().clone(), dump.first_position());
        let mark = mark.and_then(|(number, mark)| (number == file.number).then_some(mark));
        let decoder = Decoder::new(filter, plan.max_event_bytes, facts, file, position, mark);
        Ok(Self {
            on_trial: matches!(start, Start::Named(..)).then(|| decoder.boundary().place),
            dump,
            decoder,
            origin,
            is_mariadb,
            asked_at,
        })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The next event for the decoder, waiting at most `patience` and working at most `most`.
    pub fn poll(
        &mut self,
        plan: &Plan,
        patience: Duration,
        most: Duration,
    ) -> Result<Option<Event>> {
        if let Some(origin) = self.decoder.take_rewind() {
            self.dump = Dump::start(connect(plan)?, &Start::Origin(origin))?;
        }
        self.dump.poll(patience, most)
    }

    /// To be called ahead of each of the decoder's steps.
    pub fn fill_catalog(&mut self, plan: &Plan) -> Result<()> {
        let is_mariadb = self.is_mariadb;
        self.decoder.fill_catalog(|name, filter| match is_mariadb {
            true => connect(plan)?.foreign_keys(name),
            // Its log does not show where a cascade may be, so there must be none.
            false => (connect(plan)?.require_no_cascade_from(name, filter)).map(|()| None),
        })
    }

    /// A primary can be made a replica while it runs, and its log then just falls silent.
    pub fn watch_replication(&mut self, plan: &Plan, state: &State) -> Result<()> {
        if self
            .asked_at
            .is_none_or(|then| then.elapsed() < REPLICATION_INTERVAL)
        {
            return Ok(());
        }
        let origin = connect(plan).and_then(|mut client| client.origin());
        self.asked_at = Some(Instant::now());
        match origin {
            // Whether the server can still be read is for the dump to tell.
            Err(error) if error.code != code::UNSUPPORTED => Ok(()),
            origin => state.check_origin(TOPIC, &origin?),
        }
    }
}

fn connect(plan: &Plan) -> Result<Client> {
    // A byte comes ahead of each event.
    Client::connect(&plan.account, plan.max_event_bytes + 1)
}
