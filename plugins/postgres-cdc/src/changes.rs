//! Makes events of the changes in a transaction.

use std::collections::BTreeMap;

use penstock_sdk::cdc::{Emitter, Event, Fault, JsonNulls, Op, TableName, Value};
use penstock_sdk::{Error, Queue, Result, code};
use postgres_client::Client;

use crate::catalog::Catalog;
use crate::drift;
use crate::id::{Id, Lsn};
use crate::pgoutput::{Cell, Kind, Rows, parse_rows};
use crate::row::release_if_large;
use crate::settings::Config;
use crate::sql::{qualified, unexpected};
use crate::target::Target;
use crate::toast::{self, Fetched};

/// A change of key gives a delete, its tombstone and an insert. Each row has as many ids.
const RECORDS_OF_A_ROW: u32 = 3;

pub struct Transaction {
    pub xid: u32,
    /// When it committed, in milliseconds since the Unix epoch.
    pub at: i64,
    /// The last id that it has used.
    pub last: Id,
    /// An open scan sees it.
    pub is_scanned: bool,
}

/// What making events needs from the session.
pub struct Output<'a> {
    pub transaction: &'a mut Transaction,
    pub emitter: &'a mut Emitter<Id>,
    pub queue: &'a mut Queue,
    pub client: &'a mut Client,
    pub catalog: &'a Catalog,
    pub config: &'a Config,
}

/// One row's message.
pub struct Change<'a> {
    pub lsn: u64,
    pub oid: u32,
    pub kind: Kind,
    pub bytes: &'a [u8],
    pub is_cut: bool,
}

#[derive(Default)]
pub struct Changes {
    /// By the relation's OID. `None` for one that is not read.
    pub targets: BTreeMap<u32, Option<Target>>,
    rows: Rows,
    json: Json,
}

#[derive(Default)]
struct Json {
    key: Vec<u8>,
    before: Vec<u8>,
    after: Vec<u8>,
}

/// One event, before it is JSON.
struct Draft<'a> {
    id: Id,
    op: Op,
    bytes: &'a [u8],
    old: &'a [Cell],
    new: &'a [Cell],
    fault: Option<Fault<'a>>,
}

impl Transaction {
    /// Takes so many ids for a change, and gives the first.
    fn take_ids(&mut self, lsn: u64, count: u32) -> Id {
        if Lsn(lsn) > self.last.change {
            (self.last.change, self.last.number) = (Lsn(lsn), 0);
        }
        let number = self.last.number + 1;
        self.last.number += count;
        Id {
            number,
            ..self.last
        }
    }
}

impl Changes {
    pub fn change(&mut self, change: Change, output: &mut Output) -> Result<()> {
        let Change {
            lsn,
            oid,
            kind,
            bytes,
            is_cut,
        } = change;
        let id = output.transaction.take_ids(lsn, RECORDS_OF_A_ROW);
        let last = output.transaction.last;
        let Some(target) = target(&self.targets, oid)?.filter(|_| output.emitter.is_new(&last))
        else {
            return Ok(());
        };
        if parse_rows(bytes, &mut self.rows).is_none() && !is_cut {
            return Err(unexpected("a change"));
        }
        let (Rows { old, new }, layout) = (&mut self.rows, &target.layout);
        if !target.has_old_rows {
            // These stand for the columns that are not in the key.
            (old.iter_mut().filter(|it| **it == Cell::Null)).for_each(|it| *it = Cell::Absent);
        }
        for (new, old) in new
            .iter_mut()
            .zip(&*old)
            .filter(|(new, _)| **new == Cell::Absent)
        {
            *new = old.clone();
        }
        let mut fault = is_cut.then_some(Fault::TooLarge);
        if kind != Kind::Insert && layout.key.is_empty() && !target.has_old_rows {
            // The table has lost its key since.
            if output.emitter.snapshots().will_replace(&target.name) {
                return Ok(());
            }
            fault = Some(Fault::Incomplete(no_identity(&target.name)));
        }
        let has_keys = layout.has_key(old) && layout.has_key(new);
        let moves = has_keys
            && !layout
                .key_texts(bytes, old)
                .eq(layout.key_texts(bytes, new));
        if moves || kind == Kind::Delete {
            // A row whose message is cut short in its new half still has the old.
            let fault = fault.clone().filter(|_| !moves);
            let draft = Draft {
                id,
                op: Op::Delete,
                bytes,
                old,
                new: &[],
                fault,
            };
            self.json.emit(draft, target, output);
        }
        if kind == Kind::Update && !moves {
            let old = if target.has_old_rows { &old[..] } else { &[] };
            let draft = Draft {
                id,
                op: Op::Update,
                bytes,
                old,
                new,
                fault,
            };
            self.json.emit(draft, target, output);
        } else if kind != Kind::Delete {
            let lacks_values = !is_cut && new.contains(&Cell::Absent) && layout.has_key(new);
            let mut whole = None;
            if lacks_values && let Some(table) = output.catalog.owner(oid) {
                let (xid, limit) = (output.transaction.xid, output.config.max_message_bytes());
                match toast::fetch(output.client, table, layout, xid, bytes, new, limit)? {
                    Fetched::Whole(bytes) => whole = Some(bytes),
                    Fetched::TooLarge => fault = Some(Fault::TooLarge),
                    Fetched::Gone => {}
                }
            }
            let (id, bytes) = (
                if moves { last } else { id },
                whole.as_deref().unwrap_or(bytes),
            );
            let draft = Draft {
                id,
                op: Op::Create,
                bytes,
                old: &[],
                new,
                fault,
            };
            self.json.emit(draft, target, output);
        }
        Ok(())
    }

    /// The log names each partition, so the truncation of a table is that of all of them.
    pub fn truncate(&mut self, lsn: u64, oids: &[u32], output: &mut Output) -> Result<()> {
        let mut done: Vec<&TableName> = Vec::new();
        for &oid in oids {
            let id = output.transaction.take_ids(lsn, 1);
            let Some(target) = target(&self.targets, oid)?.filter(|it| !done.contains(&&it.name))
            else {
                continue;
            };
            done.push(&target.name);
            let table = (output.catalog.tables.get(&target.name)).filter(|_| target.is_partition);
            if table.is_none_or(|it| it.leaves().all(|leaf| oids.contains(&leaf.relation.oid))) {
                let draft = Draft {
                    id,
                    op: Op::Truncate,
                    bytes: &[],
                    old: &[],
                    new: &[],
                    fault: None,
                };
                self.json.emit(draft, target, output);
            } else if output.emitter.is_new(&id) && !output.config.keeps_removed_partitions {
                drift::announce(&target.name, "a partition was truncated");
                output
                    .emitter
                    .snapshots()
                    .request(&target.name, output.queue);
                output.emitter.advance(id, output.queue);
            }
        }
        Ok(())
    }
}

impl Json {
    fn emit(&mut self, draft: Draft, target: &Target, output: &mut Output) {
        let Draft {
            id,
            op,
            bytes,
            old,
            new,
            mut fault,
        } = draft;
        let (layout, transaction) = (&target.layout, &*output.transaction);
        let keyed = [new, old].into_iter().find(|cells| layout.has_key(cells));
        let mut note = |outcome: Result<()>| match outcome {
            Ok(()) => true,
            Err(error) => {
                fault = Some(Fault::Undecodable(error, bytes));
                false
            }
        };
        let has_key =
            keyed.is_some_and(|cells| note(layout.write_key(bytes, cells, &mut self.key)));
        let has_before = !old.is_empty() && note(layout.write_row(bytes, old, &mut self.before));
        let has_after = matches!(op, Op::Create | Op::Update)
            && note(layout.write_row(bytes, new, &mut self.after));
        let size =
            usize::from(has_before) * self.before.len() + usize::from(has_after) * self.after.len();
        // This spares a further copy of the rows.
        let fits = size <= output.config.max_record_bytes;
        let event = Event {
            key: has_key.then_some(&self.key),
            before: (has_before && fits).then_some(&self.before),
            after: (has_after && fits).then_some(&self.after),
            shared_source: &target.source,
            source: &[
                ("txId", Value::UInt(transaction.xid.into())),
                ("lsn", Value::UInt(id.change.0)),
            ],
            schema: Some(&layout.schema),
            unchanged: &layout.absent(new),
            json_nulls: JsonNulls {
                before: &layout.json_nulls(bytes, old),
                after: &layout.json_nulls(bytes, new),
            },
            is_scanned: transaction.is_scanned,
            ..Event::new(op, &target.name, transaction.at)
        };
        let fault = if fits { fault } else { Some(Fault::TooLarge) };
        output.emitter.emit(id, &event, fault, output.queue);
        output.emitter.tombstone(
            Id {
                number: id.number + 1,
                ..id
            },
            &event,
            output.queue,
        );
        release_if_large(&mut self.before);
        release_if_large(&mut self.after);
    }
}

fn target(targets: &BTreeMap<u32, Option<Target>>, oid: u32) -> Result<Option<&Target>> {
    let found = targets.get(&oid).map(Option::as_ref);
    found.ok_or_else(|| unexpected("a change to a table that it has not described"))
}

fn no_identity(table: &TableName) -> Error {
    let why = format!(
        "the log does not say which row of {} this change is of, since the table has no key; give it \
         one, or give it and its partitions REPLICA IDENTITY FULL",
        qualified(table)
    );
    Error::bad_record(code::INVALID_RECORD, why)
}
