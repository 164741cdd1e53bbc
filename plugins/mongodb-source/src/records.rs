//! Turns the events of a stream into records.

use bson::{RawDocument, Timestamp, rawdoc};
use penstock_sdk::cdc::{self, Emitter, Event, Object, Op, TableName, Value};
use penstock_sdk::{Error, Queue, Result, code};

use crate::change::Change;
use crate::collections;
use crate::deployment::Deployment;
use crate::errors::{garbled, integer};
use crate::id::{Id, Part};
use crate::json::{Fault, Writer};
use crate::scope::Scope;
use crate::settings::{Images, Settings};
use crate::side_connection::SideConnection;
use crate::snapshot::{Documents, mark};

/// The code of a change that lacks an image, with `images = "required"`.
const IMAGE_MISSING: &str = "image-missing";

pub struct Records {
    pub emitter: Emitter<Id>,
    pub side: SideConnection,
    scope: Scope,
    writer: Writer,
    /// The event before this one in the same stream.
    previous: Option<Id>,
    /// An event of which more fragments are to come.
    partial: Option<(Id, Change)>,
    /// The mark of the open transaction. All its changes have the cluster time of its commit.
    transaction: Option<u64>,
    /// This stream has given every change up to this mark.
    passed: u64,
    /// A transaction has kept the snapshots from their step. Under load every batch may end in one.
    owes_step: bool,
    takes_snapshots: bool,
}

impl Records {
    pub fn new(settings: &Settings, scope: Scope, emitter: Emitter<Id>) -> Self {
        let (values, limit) = (settings.values, settings.max_record_bytes.as_usize());
        Self {
            emitter: emitter.with_max_record_bytes(limit),
            side: SideConnection::new(),
            scope,
            writer: Writer { values, limit },
            previous: None,
            partial: None,
            transaction: None,
            passed: 0,
            owes_step: false,
            takes_snapshots: settings.start == cdc::Start::Snapshot,
        }
    }

    /// The next event is the first of another stream.
    pub fn restart(&mut self) {
        (self.previous, self.partial, self.passed) = (None, None, 0);
        self.side.disconnect();
        self.emitter.snapshots().interrupt();
    }

    /// Moves the position to the end of a batch, and says whether that was further on. Unless the
    /// batch `was_empty`, more may follow at the same cluster time.
    pub fn advance(&mut self, end: Id, was_empty: bool, queue: &mut Queue) -> bool {
        if self.partial.is_some() {
            return false;
        }
        let passed = mark(end.time()).saturating_sub((!was_empty).into());
        let has_moved = self.emitter.advance(end, queue);
        self.pass(passed, queue);
        has_moved
    }

    /// Whether anything waits for the stream to pass a mark.
    pub fn is_waiting(&mut self) -> bool {
        self.transaction.is_some() || self.emitter.snapshots().is_due()
    }

    /// With `is_first`, no earlier stream has led to the position.
    pub fn list(&mut self, is_first: bool, at: &Deployment, queue: &mut Queue) -> Result<()> {
        let so_far = collections::watched_so_far(&queue.state()).filter(|_| !is_first);
        let snapshots = self.emitter.snapshots();
        self.side.with(at, |connection| {
            collections::list(&self.scope, so_far.as_ref(), snapshots, connection, queue)
        })
    }

    /// Takes the snapshots a step on, and says whether they can do more at once.
    pub fn snapshot(&mut self, at: &Deployment, queue: &mut Queue) -> Result<bool> {
        self.owes_step = self.transaction.is_some();
        let mut documents = Documents {
            side: &mut self.side,
            at,
            writer: self.writer,
            position: self.emitter.position().and_then(Id::reached),
            passed: self.passed,
        };
        self.emitter.snapshot(&mut documents, queue)
    }

    fn pass(&mut self, mark: u64, queue: &mut Queue) {
        self.passed = self.passed.max(mark);
        if self.transaction.take_if(|open| *open <= mark).is_some() {
            self.emitter.end_transaction(queue);
        }
    }

    /// Takes an event, or a fragment of one that was over 16 MiB.
    pub fn read(&mut self, event: &RawDocument, at: &Deployment, queue: &mut Queue) -> Result<()> {
        let split = event.get_document("splitEvent").ok();
        let count = |name| split.and_then(|split| integer(split, name)).unwrap_or(1);
        let (id, mut change) = match (self.partial.take(), count("fragment")) {
            (None, 1) => (self.id_of(event, split.is_some())?, Change::default()),
            (Some(partial), 2..) => partial,
            // The rest of the event that the stream resumed after, which now splits in more.
            (None, 2..) if self.previous.is_none() => return Ok(()),
            _ => return Err(garbled("the fragments of an event are out of order")),
        };
        change.absorb(event, self.writer);
        if count("fragment") < count("of") {
            self.partial = Some((id, change));
        } else {
            if self.emitter.is_new(&id.part(Part::First)) {
                self.find_document(&mut change, at)?;
            }
            let now = mark(id.time());
            self.pass(now.saturating_sub(1), queue);
            if self.owes_step && self.transaction.is_none() {
                self.snapshot(at, queue)?;
            }
            if change.is_in_transaction {
                self.transaction = Some(now);
                self.emitter.begin_transaction();
            }
            self.emit(&id, &change, queue);
            self.previous = Some(id);
        }
        Ok(())
    }

    /// The stream has an updated document only if its collection keeps images.
    fn find_document(&mut self, change: &mut Change, at: &Deployment) -> Result<()> {
        let lacks_it = change.kind == "update" && change.after.is_none() && change.fault.is_none();
        // If a lookup finds nothing, the document's delete is still to come.
        change.is_later = lacks_it && matches!(self.scope.images, Images::Auto | Images::Lookup);
        let (true, Images::Auto, Some(key)) = (lacks_it, self.scope.images, &change.raw_key) else {
            return Ok(());
        };
        let (time, increment) = change.cluster_time;
        let time = Timestamp { time, increment };
        if let Some(found) = self.side.find(&change.namespace, key, time, at)? {
            change.absorb(&rawdoc! { "fullDocument": found.document }, self.writer);
            change.is_later = found.is_later;
        }
        Ok(())
    }

    fn id_of(&self, event: &RawDocument, is_split: bool) -> Result<Id> {
        let token = event.get_document("_id").and_then(|id| id.get_str("_data"));
        let unknown = "the server's resume tokens are of a kind that this source does not know";
        let id = Id::of_token(token.map_err(garbled)?, is_split)
            .ok_or_else(|| Error::fatal(code::UNSUPPORTED, unknown))?;
        Ok(id.following(self.previous.as_ref()))
    }

    fn emit(&mut self, id: &Id, change: &Change, queue: &mut Queue) {
        let (first, second) = (id.part(Part::First), id.part(Part::Second));
        let op = match change.kind.as_str() {
            "insert" => Op::Create,
            "update" | "replace" => Op::Update,
            "delete" => Op::Delete,
            "drop" => Op::Truncate,
            "rename" => return self.emit_rename([first, second], change, queue),
            // Each collection's drop has come first, and the stream is opened again after these.
            "dropDatabase" | "invalidate" => return,
            _ => return (self.emitter).reject(first, unknown(change), &change.raw, None, queue),
        };
        self.emit_change(first, op, &change.namespace, change, queue);
        (self.emitter).tombstone(second, &event(op, &change.namespace, change), queue);
    }

    /// What was known under either name no longer holds, and the stream has no more to say of the
    /// documents that have moved.
    fn emit_rename(&mut self, ids: [Id; 2], change: &Change, queue: &mut Queue) {
        for (id, name) in ids.into_iter().zip([&change.namespace, &change.renamed_to]) {
            if self.scope.watched.covers(&name.database, &name.table) {
                if self.takes_snapshots && *name == change.renamed_to && self.emitter.is_new(&id) {
                    self.emitter.snapshots().request(name, queue);
                }
                self.emit_change(id, Op::Truncate, name, change, queue);
            }
        }
    }

    fn emit_change(&mut self, id: Id, op: Op, at: &TableName, change: &Change, queue: &mut Queue) {
        let source = [
            ("connector", Value::Text("mongodb")),
            ("db", Value::Text(&at.database)),
            ("collection", Value::Text(&at.table)),
            ("ord", Value::UInt(change.cluster_time.1.into())),
        ];
        let rename = (change.kind == "rename").then(|| rename(change));
        let is_later = change.is_later.then(|| b"true".to_vec());
        let extra = [
            ("documentKey", &change.key),
            ("afterIsLater", &is_later),
            ("rename", &rename),
            ("updateDescription", &change.description),
        ];
        let extra: Vec<_> = (extra.iter())
            .filter_map(|(name, json)| Some((*name, Value::Json(json.as_deref()?))))
            .collect();
        let event = Event {
            source: &source,
            extra: &extra,
            ..event(op, at, change)
        };
        let fault = match &change.fault {
            Some(Fault::Malformed(why)) => {
                let message = format!(
                    "a change to {at} cannot be decoded: {why}; the record's value is the event as BSON"
                );
                let error = Error::bad_record(code::MALFORMED_RECORD, message);
                Some(cdc::Fault::Undecodable(error, &change.raw))
            }
            Some(Fault::TooLarge) => Some(cdc::Fault::TooLarge),
            None => self.gap_in(op, at, change).map(cdc::Fault::Incomplete),
        };
        self.emitter.emit(id, &event, fault, queue);
    }

    /// What the server has left out of a change.
    fn gap_in(&self, op: Op, at: &TableName, change: &Change) -> Option<Error> {
        if change.kind == "rename" && *at == change.renamed_to && !self.takes_snapshots {
            let message = format!(
                "{} was renamed to {at}, and its documents do not come as changes under that name; \
                 run `penstock skip`, and do the same at the destination or read the collection with \
                 `penstock source FILE snapshot COLLECTION`",
                change.namespace
            );
            return Some(Error::bad_record(code::UNSUPPORTED, message));
        }
        let lacks_image = match op {
            Op::Update => change.before.is_none() || change.after.is_none(),
            Op::Delete => change.before.is_none(),
            Op::Create | Op::Truncate | Op::Read => false,
        };
        (lacks_image && self.scope.images == Images::Required).then(|| {
            let message = format!(
                "the server has no image for a change to {at}; the collection's \
                 `changeStreamPreAndPostImages` was off at the time, or the image has expired"
            );
            Error::bad_record(IMAGE_MISSING, message)
        })
    }
}

fn event<'a>(op: Op, at: &'a TableName, change: &'a Change) -> Event<'a> {
    Event {
        key: change.key.as_deref(),
        before: change.before.as_deref(),
        after: change.after.as_deref(),
        ..Event::new(op, at, change.changed_at())
    }
}

fn rename(change: &Change) -> Vec<u8> {
    let mut json = Vec::new();
    let mut both = Object::new(&mut json);
    for (member, name) in [("from", &change.namespace), ("to", &change.renamed_to)] {
        Object::new(both.member(member))
            .with("db", Value::Text(&name.database))
            .with("collection", Value::Text(&name.table))
            .end();
    }
    both.end();
    json
}

fn unknown(change: &Change) -> Error {
    let message = format!(
        "{} had a change of the kind {:?}, which this source does not know",
        change.namespace, change.kind
    );
    Error::bad_record(code::UNSUPPORTED, message)
}
