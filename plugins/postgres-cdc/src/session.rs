//! A running stream, with its tables and snapshots. Any error ends it.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::Emitter;
use penstock_sdk::{Progress, Queue, Result, State};
use postgres_client::Client;

use crate::changes::{Change, Changes, Output, Transaction};
use crate::id::{Id, Lsn};
use crate::pgoutput::{self, Message, Relation};
use crate::server::Server;
use crate::settings::Config;
use crate::snapshot::{Reading, Snapshot};
use crate::sql::{unexpected, wait_until_visible};
use crate::startup::Started;
use crate::stream::Stream;
use crate::tables::Tables;
use crate::target::Target;
use crate::types::Types;

/// A turn ends after this long, so that acknowledgements and stops are not kept waiting.
const TURN: Duration = Duration::from_millis(50);

/// How long to wait for the log while a snapshot waits for something.
const SNAPSHOT_STEP: Duration = Duration::from_millis(5);

/// The server sends each message on its own. Letting a few gather saves a read for each.
const GATHER: Duration = Duration::from_millis(1);

/// This far behind, the server's rate counts and delay does not. Much of its time goes into sending,
/// and while we do not read, its system joins the messages into fewer packets.
const FAR_BEHIND_BYTES: u64 = 1 << 20;
const LONG_GATHER: Duration = Duration::from_millis(120);

/// Reading the clock is a call to the host.
const MESSAGES_BETWEEN_LOOKS: usize = 64;

/// What outlasts a session.
pub struct Shared {
    pub config: Config,
    pub client: Client,
    pub emitter: Emitter<Id>,
}

pub struct Session {
    stream: Stream,
    server: Server,
    tables: Tables,
    types: Types,
    changes: Changes,
    snapshot: Snapshot,
    transaction: Option<Transaction>,
    /// Every transaction that committed before this has gone through the emitter.
    passed: Lsn,
    /// How long the next turn waits for the log.
    patience: Duration,
}

impl Session {
    pub fn new(started: Started, state: &State) -> Result<Self> {
        Ok(Self {
            stream: started.stream,
            server: started.server,
            tables: Tables::new(started.catalog, state)?,
            types: Types::default(),
            changes: Changes::default(),
            snapshot: Snapshot::default(),
            transaction: None,
            passed: started.position.commit,
            patience: Duration::ZERO,
        })
    }

    /// How much of the log is unread, in bytes.
    pub fn backlog(&self) -> u64 {
        self.tables.catalog.end.0.saturating_sub(self.passed.0)
    }

    pub fn confirm(&mut self, id: Id) -> Result<()> {
        self.stream.confirm(id.commit, self.passed)
    }

    pub fn turn(&mut self, shared: &mut Shared, queue: &mut Queue) -> Result<Progress> {
        self.stream.keep_alive(self.passed)?;
        if self.tables.is_due() {
            self.refresh(shared, queue)?;
        }
        let scan = self.snapshot.scan.as_ref();
        let is_held =
            scan.is_some_and(|it| it.holds_log) && shared.emitter.snapshots().is_scanning();
        let is_dry = !is_held && self.follow_log(shared, queue)?;
        if self.transaction.is_none() {
            shared.emitter.heartbeat(Id::before(self.passed), queue);
        }
        let is_busy = self.take_snapshots(shared, queue)?;
        let is_caught_up = is_dry && self.transaction.is_none() && self.backlog() == 0;
        shared.emitter.report_lag(is_caught_up, queue);
        let is_due = shared.emitter.snapshots().is_due();
        self.patience = match (is_busy, is_due) {
            (true, _) => Duration::ZERO,
            (false, true) => SNAPSHOT_STEP,
            (false, false) => TURN,
        };
        Ok(match is_dry && !is_due {
            true => Progress::Idle(Duration::ZERO),
            false => Progress::More,
        })
    }

    fn refresh(&mut self, shared: &mut Shared, queue: &mut Queue) -> Result<()> {
        let Shared {
            config,
            client,
            emitter,
        } = shared;
        (self.tables).refresh(
            client,
            config,
            &self.server.facts,
            self.passed,
            emitter.snapshots(),
            queue,
        )?;
        self.snapshot
            .given
            .retain(|xid| !self.tables.catalog.view.sees(*xid));
        Ok(())
    }

    /// Says whether the stream has no more for now.
    fn follow_log(&mut self, shared: &mut Shared, queue: &mut Queue) -> Result<bool> {
        let started = Instant::now();
        let (mut patience, mut count, mut count_at_pause) = (self.patience, 0, 0);
        while queue.has_room() {
            if self.take_message(std::mem::take(&mut patience), shared, queue)? {
                count += 1;
                if count % MESSAGES_BETWEEN_LOOKS == 0 && started.elapsed() >= TURN {
                    break;
                }
            } else if count == count_at_pause || shared.emitter.snapshots().is_due() {
                return Ok(true);
            } else if started.elapsed() >= TURN {
                return Ok(self.backlog() == 0);
            } else {
                count_at_pause = count;
                let is_far_behind = self.backlog() > FAR_BEHIND_BYTES;
                std::thread::sleep(if is_far_behind { LONG_GATHER } else { GATHER });
            }
        }
        Ok(false)
    }

    /// Says whether there was one.
    fn take_message(
        &mut self,
        patience: Duration,
        shared: &mut Shared,
        queue: &mut Queue,
    ) -> Result<bool> {
        let Some((bytes, is_cut)) = self.stream.next(patience)? else {
            return Ok(false);
        };
        let message = pgoutput::parse(bytes).ok_or_else(|| unexpected("the replication stream"))?;
        let mut output = self.transaction.as_mut().map(|transaction| Output {
            transaction,
            emitter: &mut shared.emitter,
            queue,
            client: &mut shared.client,
            catalog: &self.tables.catalog,
            config: &shared.config,
        });
        match (message, &mut output) {
            (Message::Change { lsn, oid, kind }, Some(output)) => {
                self.changes.change(
                    Change {
                        lsn,
                        oid,
                        kind,
                        bytes,
                        is_cut,
                    },
                    output,
                )?;
            }
            (Message::Truncate { lsn, oids }, Some(output)) => {
                self.changes.truncate(lsn, &oids, output)?
            }
            (Message::Relation(relation), Some(output)) => {
                let (xid, commit) = (output.transaction.xid, output.transaction.last.commit);
                self.describe(&relation, xid, commit, shared, queue)?;
            }
            (Message::Begin { commit, at, xid }, None) => {
                if !self.tables.catalog.view.sees(xid) {
                    self.snapshot.given.push(xid);
                }
                let is_scanned = (self.snapshot.scan.as_ref()).is_some_and(|it| it.view.sees(xid));
                let last = Id::before(Lsn(commit));
                self.transaction = Some(Transaction {
                    xid,
                    at,
                    last,
                    is_scanned,
                });
                shared.emitter.begin_transaction();
            }
            (Message::Commit { end }, Some(_)) => {
                shared.emitter.end_transaction(queue);
                (self.transaction, self.passed) = (None, self.passed.max(Lsn(end)));
            }
            (Message::Keepalive { end, wants_reply }, _) => {
                if self.transaction.is_none() {
                    self.passed = self.passed.max(Lsn(end));
                }
                if wants_reply {
                    self.stream.send_status(self.passed)?;
                }
            }
            (Message::Other, _) => {}
            _ => return Err(unexpected("the order of the replication stream")),
        }
        Ok(true)
    }

    /// The server describes a relation before its first change, and after anything may have altered it.
    fn describe(
        &mut self,
        relation: &Relation,
        xid: u32,
        commit: Lsn,
        shared: &mut Shared,
        queue: &mut Queue,
    ) -> Result<()> {
        if !self.tables.catalog.view.sees(xid) {
            wait_until_visible(&mut shared.client, xid)?;
            self.refresh(shared, queue)?;
        }
        let Shared {
            config,
            client,
            emitter,
        } = shared;
        let target = Target::new(
            relation,
            commit,
            &self.tables,
            &mut self.types,
            client,
            config,
        )?;
        let old = self
            .changes
            .targets
            .get(&relation.oid)
            .and_then(Option::as_ref);
        if let Some(target) = &target
            && old.is_none_or(|old| old.layout.schema != target.layout.schema)
        {
            emitter.snapshots().table_changed(&target.name);
        }
        self.changes.targets.insert(relation.oid, target);
        Ok(())
    }

    /// Says whether there is more to do at once.
    fn take_snapshots(&mut self, shared: &mut Shared, queue: &mut Queue) -> Result<bool> {
        let mut reading = Reading {
            snapshot: &mut self.snapshot,
            client: &mut shared.client,
            tables: &mut self.tables,
            types: &mut self.types,
            server: &self.server,
            config: &shared.config,
            passed: self.passed,
        };
        let is_busy = shared.emitter.snapshot(&mut reading, queue)?;
        if !shared.emitter.snapshots().is_due() {
            self.snapshot.close();
        }
        Ok(is_busy)
    }
}
