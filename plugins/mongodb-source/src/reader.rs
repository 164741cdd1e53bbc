//! Turns the events of a stream into records, and keeps the position.

use bson::{RawDocument, Timestamp, rawdoc};
use penstock_sdk::cdc::{Event, Keys, Object, Op, Value};
use penstock_sdk::{Error, Queue, Record, Result, code};

use crate::TOPIC;
use crate::aside::Aside;
use crate::change::{Change, Fault, Namespace};
use crate::deployment::Deployment;
use crate::id::{Id, Part};
use crate::json::Writer;
use crate::refusal::{garbled, integer};
use crate::scope::Scope;
use crate::settings::{Images, Settings};

/// The code of a change that lacks an image, with `images = "required"`.
const IMAGE_MISSING: &str = "image-missing";

pub struct Reader {
    /// All up to here is in the queue. It is `None` only before the first stream is opened.
    pub position: Option<Id>,
    pub keys: Keys,
    pub aside: Aside,
    scope: Scope,
    writer: Writer,
    tombstones: bool,
    /// The event before this one in the same stream.
    previous: Option<Id>,
    /// An event of which more fragments are to come.
    partial: Option<(Id, Change)>,
    value: Vec<u8>,
}

impl Reader {
    pub fn new(settings: &Settings, scope: Scope, keys: Keys, position: Option<Id>) -> Self {
        Self {
            position,
            keys,
            aside: Aside::new(),
            scope,
            writer: Writer {
                values: settings.values,
                limit: settings.max_record_bytes.as_usize(),
            },
            tombstones: settings.tombstones,
            previous: None,
            partial: None,
            value: Vec::new(),
        }
    }

    /// The next event is the first of another stream.
    pub fn restart(&mut self) {
        (self.previous, self.partial) = (None, None);
        self.aside.disconnect();
    }

    /// Moves the position to the end of a batch, and says whether that was further on.
    pub fn advance(&mut self, end: Id, queue: &mut Queue) -> bool {
        let moves = self.partial.is_none() && self.is_new(&end);
        if moves {
            queue.advance(TOPIC, end.as_bytes());
            self.position = Some(end);
        }
        moves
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
            if self.is_new(&id.part(Part::First)) {
                self.find_document(&mut change, at)?;
            }
            self.emit(&id, &change, queue);
            self.previous = Some(id);
        }
        Ok(())
    }

    /// The stream has an updated document only if its collection keeps images.
    fn find_document(&mut self, change: &mut Change, at: &Deployment) -> Result<()> {
        let lacks_it = change.kind == "update" && change.after.is_none() && change.fault.is_none();
        let (true, Images::Auto, Some(key)) = (lacks_it, self.scope.images, &change.raw_key) else {
            return Ok(());
        };
        let (time, increment) = change.cluster_time;
        let time = Timestamp { time, increment };
        if let Some(found) = self.aside.find(&change.namespace, key, time, at)? {
            change.absorb(&rawdoc! { "fullDocument": found.document }, self.writer);
            change.is_later = found.is_later;
        }
        Ok(())
    }

    fn id_of(&self, event: &RawDocument, is_split: bool) -> Result<Id> {
        let token = event.get_document("_id").and_then(|id| id.get_str("_data"));
        let id = Id::of_token(token.map_err(garbled)?, is_split).ok_or_else(|| {
            let message = "the server's resume tokens are of a kind that this source does not know";
            Error::fatal(code::UNSUPPORTED, message)
        })?;
        Ok(id.following(self.previous.as_ref()))
    }

    fn is_new(&self, id: &Id) -> bool {
        self.position.as_ref().is_none_or(|position| id > position)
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
            _ => return self.emit_unknown(first, change, queue),
        };
        self.emit_change(first, op, &change.namespace, change, queue);
        if self.tombstones && self.is_new(&second) {
            let Namespace {
                database,
                collection,
            } = &change.namespace;
            let headers = penstock_sdk::cdc::headers(database, collection);
            let event = Event {
                key: (change.key.as_deref()).map(|key| self.keys.of(key, database, collection)),
                headers: &headers,
                ..Event::new(op, change.changed_at())
            };
            if let Some(tombstone) = event.tombstone(TOPIC, second.as_bytes()) {
                queue.consume(tombstone);
                self.position = Some(second);
            }
        }
    }

    /// What was known under either name no longer holds.
    fn emit_rename(&mut self, ids: [Id; 2], change: &Change, queue: &mut Queue) {
        for (id, name) in ids.into_iter().zip([&change.namespace, &change.renamed_to]) {
            if self.scope.covers(&name.database, &name.collection) {
                self.emit_change(id, Op::Truncate, name, change, queue);
            }
        }
    }

    fn emit_unknown(&mut self, id: Id, change: &Change, queue: &mut Queue) {
        if self.is_new(&id) {
            let message = format!(
                "{} had a change of the kind {:?}, which this source does not know",
                change.namespace, change.kind
            );
            let record = Record::new(TOPIC, id.as_bytes(), &change.raw);
            queue.notify_error(Error::bad_record(code::UNSUPPORTED, message), Some(record));
            self.position = Some(id);
        }
    }

    fn emit_change(&mut self, id: Id, op: Op, at: &Namespace, change: &Change, queue: &mut Queue) {
        if !self.is_new(&id) {
            return;
        }
        let source = [
            ("connector", Value::Text("mongodb")),
            ("db", Value::Text(&at.database)),
            ("collection", Value::Text(&at.collection)),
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
        let error = self.fault_in(op, at, change);
        let headers = penstock_sdk::cdc::headers(&at.database, &at.collection);
        let event = Event {
            key: (change.key.as_deref()).map(|key| self.keys.of(key, &at.database, &at.collection)),
            headers: &headers,
            before: change.before.as_deref(),
            after: change.after.as_deref(),
            source: &source,
            extra: &extra,
            ..Event::new(op, change.changed_at())
        };
        let limit = self.writer.limit;
        let record = event.record(TOPIC, id.as_bytes(), &mut self.value);
        let is_too_large = record.value().is_some_and(|value| value.len() > limit);
        if let Some(Fault::Malformed(_)) = change.fault {
            let record = record.with_value(Some(&change.raw));
            queue.notify_error(error.expect("it is at fault"), Some(record));
        } else if is_too_large || change.fault.is_some() {
            let outline = Event {
                before: None,
                after: None,
                extra: &extra[..extra.len().min(1)],
                ..event
            };
            let record = outline.record(TOPIC, id.as_bytes(), &mut self.value);
            queue.notify_error(too_large(at, limit), Some(record));
        } else if let Some(error) = error {
            queue.notify_error(error, Some(record));
        } else {
            queue.consume(record);
        }
        self.position = Some(id);
    }

    fn fault_in(&self, op: Op, at: &Namespace, change: &Change) -> Option<Error> {
        if let Some(Fault::Malformed(why)) = &change.fault {
            let message = format!(
                "a change to {at} cannot be decoded: {why}; the record's value is the event as BSON"
            );
            return Some(Error::bad_record(code::MALFORMED_RECORD, message));
        }
        if change.kind == "rename" && *at == change.renamed_to {
            let message = format!(
                "{} was renamed to {at}, and its documents do not come as changes under that name; \
                 do the same at the destination or copy the collection afresh, and run `penstock skip`",
                change.namespace
            );
            return Some(Error::bad_record(code::UNSUPPORTED, message));
        }
        let lacks_image = match op {
            Op::Update => change.before.is_none() || change.after.is_none(),
            Op::Delete => change.before.is_none(),
            Op::Create | Op::Truncate => false,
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

fn rename(change: &Change) -> Vec<u8> {
    let mut json = Vec::new();
    let mut both = Object::new(&mut json);
    for (member, name) in [("from", &change.namespace), ("to", &change.renamed_to)] {
        Object::new(both.member(member))
            .with("db", Value::Text(&name.database))
            .with("collection", Value::Text(&name.collection))
            .end();
    }
    both.end();
    json
}

fn too_large(at: &Namespace, limit: usize) -> Error {
    let message = format!(
        "a change to {at} is over max_record_bytes = {limit}; raise that, and `limits.memory` to \
         eight times as much"
    );
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("limit", limit)
        .with_detail("truncated", true)
}
