//! Makes sure that the server's log is the one that a position was read from.
//!
//! Each promotion of a standby begins a timeline. A slot may survive that, although the old primary
//! had sent commits that the new one never got.

use penstock_sdk::{Result, State};
use postgres_client::Client;

use crate::id::{Id, Lsn, TOPIC, history_lost};
use crate::sql::{simple, unexpected};

/// A stretch of the server's log.
#[derive(Debug, PartialEq)]
pub struct Timeline {
    /// Two standbys of one primary both take the next number, so it has the start too. It is a
    /// stored format.
    pub name: String,
    pub end: Lsn,
}

/// The server's timelines, with the present one last.
pub struct Lineage {
    database: String,
    timelines: Vec<Timeline>,
    /// How far the log is on disk.
    pub end: Lsn,
}

impl Lineage {
    /// `client` is a replication session.
    pub fn read(client: &mut Client, database: &str) -> Result<Self> {
        let system = simple(client, "IDENTIFY_SYSTEM")?.row();
        let end = Lsn::parse(system.text(2)).ok_or_else(|| unexpected("the end of its log"))?;
        let number: u32 = system.number(1);
        let history = match number {
            1 => Default::default(),
            _ => simple(client, &format!("TIMELINE_HISTORY {number}"))?.row(),
        };
        Ok(Self {
            database: database.to_owned(),
            timelines: parse(history.text(1), number, end),
            end,
        })
    }

    pub fn check(&self, state: &State, position: Id) -> Result<()> {
        let origin = state.origin(TOPIC).unwrap_or_else(|| self.present());
        let mut timelines = self.timelines.iter();
        match timelines.find(|timeline| self.origin(timeline) == origin) {
            Some(timeline) if position <= Id::before(timeline.end) => Ok(()),
            Some(Timeline { end, .. }) => Err(history_lost(format!(
                "the log was read up to {position}, but this server has it only up to {end}, as after \
                 a failover to a standby that was behind, or a restore"
            ))),
            None => Err(history_lost(format!(
                "the position belongs to {origin}, and this is {}",
                self.present()
            ))),
        }
    }

    /// Ties the position to the present timeline.
    pub fn adopt(&self, state: &State) {
        state.set_origin(TOPIC, &self.present());
    }

    fn present(&self) -> String {
        self.timelines
            .last()
            .map(|it| self.origin(it))
            .unwrap_or_default()
    }

    fn origin(&self, timeline: &Timeline) -> String {
        format!("{}, {}", self.database, timeline.name)
    }
}

/// Each line of a history file has an earlier timeline's number, its end, and a reason.
pub fn parse(history: &str, present: u32, end: Lsn) -> Vec<Timeline> {
    let earlier = history.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        Some((words.next()?.parse().ok()?, Lsn::parse(words.next()?)?))
    });
    let mut start = Lsn(0);
    let timeline = |(number, end): (u32, Lsn)| {
        let name = format!(
            "timeline {number} from {}",
            std::mem::replace(&mut start, end)
        );
        Timeline { name, end }
    };
    earlier.chain([(present, end)]).map(timeline).collect()
}
