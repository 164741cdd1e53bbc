//! The replication connection: what the server sends, and what it is told.

use std::time::{Duration, Instant};

use penstock_sdk::{Error, Result, code};
use postgres_client::{Client, Raw, Reply, Request, quote};

use crate::id::{Lsn, history_lost};
use crate::pgoutput;
use crate::settings::Config;
use crate::slot::OBJECT_IN_USE;
use crate::sql::has_state;

/// The server hears from us at least this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// The server takes a moment to notice that the last run has gone.
const TAKEOVER_ATTEMPTS: u32 = 30;
const TAKEOVER_STEP: Duration = Duration::from_millis(100);

const UNDEFINED_OBJECT: &str = "42704";

pub struct Stream {
    client: Client,
    max_message_bytes: usize,
    /// What the pipeline has committed. The server may forget all before it.
    confirmed: Lsn,
    status_at: Instant,
    /// Since when nothing has come, although it was looked for.
    quiet_since: Option<Instant>,
    timeout: Duration,
}

impl Stream {
    /// Takes the slot, and asks for the transactions that commit at `from` or later.
    pub fn start(
        mut client: Client,
        config: &Config,
        publications: &[String],
        from: Lsn,
        timeout: Duration,
    ) -> Result<Self> {
        let names = Vec::from_iter(publications.iter().map(|name| quote(name)));
        // A replication command knows no backslash escapes.
        let (slot, names) = (quote(&config.slot), names.join(",").replace('\'', "''"));
        let request = Request::simple(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names '{names}')"
        ));
        for attempt in 1.. {
            client.send(&request)?;
            let Raw::End(reply) = client.raw(usize::MAX, None)? else {
                break;
            };
            match ended(reply) {
                error if !has_state(&error, OBJECT_IN_USE) => return Err(error),
                _ if attempt < TAKEOVER_ATTEMPTS => std::thread::sleep(TAKEOVER_STEP),
                error => {
                    let why = format!("{}; each pipeline needs a `slot` of its own", error.message);
                    return Err(Error::transient(code::IN_USE, why));
                }
            }
        }
        Ok(Self {
            client,
            max_message_bytes: config.max_message_bytes(),
            confirmed: Lsn(0),
            status_at: Instant::now(),
            quiet_since: None,
            timeout,
        })
    }

    /// The next message and whether it is cut short, unless none begins within `patience`.
    pub fn next(&mut self, patience: Duration) -> Result<Option<(&[u8], bool)>> {
        match self.client.raw(self.max_message_bytes, Some(patience))? {
            Raw::Data { bytes, is_cut } => {
                self.quiet_since = None;
                Ok(Some((bytes, is_cut)))
            }
            Raw::End(reply) => Err(ended(reply)),
            Raw::Streaming | Raw::Nothing => {
                if self.quiet_since.get_or_insert_with(Instant::now).elapsed() < self.timeout {
                    return Ok(None);
                }
                let why = "the replication stream is silent; if it is only slow, raise `timeout`";
                Err(Error::transient(code::UNAVAILABLE, why))
            }
        }
    }

    pub fn confirm(&mut self, lsn: Lsn, received: Lsn) -> Result<()> {
        if lsn <= self.confirmed {
            return Ok(());
        }
        self.confirmed = lsn;
        self.send_status(received)
    }

    pub fn keep_alive(&mut self, received: Lsn) -> Result<()> {
        match self.status_at.elapsed() >= STATUS_INTERVAL {
            true => self.send_status(received),
            false => Ok(()),
        }
    }

    pub fn send_status(&mut self, received: Lsn) -> Result<()> {
        self.status_at = Instant::now();
        let wants_reply = (self.quiet_since).is_some_and(|then| then.elapsed() >= STATUS_INTERVAL);
        let status = pgoutput::status(received.0, self.confirmed.0, wants_reply);
        self.client.send_to_stream(&status)
    }
}

fn ended(reply: Reply) -> Error {
    match reply.refusal {
        // The server reads the publication as it was at each change.
        Some(refusal) if refusal.sqlstate == UNDEFINED_OBJECT => history_lost(format!(
            "the slot's next change cannot be read, since at that time {}",
            refusal.message
        )),
        Some(refusal) => refusal.error(),
        None => Error::transient(code::UNAVAILABLE, "the server ended the replication stream"),
    }
}
