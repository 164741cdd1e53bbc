//! What an event says, gathered from its fragments, with its documents as JSON.

use bson::{RawBsonRef, RawDocument, RawDocumentBuf};
use penstock_sdk::cdc::TableName;

use crate::json::{Fault, Writer};

/// The kinds of event whose members are understood.
const KNOWN: [&str; 6] = ["insert", "update", "replace", "delete", "drop", "rename"];

#[derive(Default)]
pub struct Change {
    pub kind: String,
    pub namespace: TableName,
    pub renamed_to: TableName,
    /// Seconds, and the count within that second.
    pub cluster_time: (u32, u32),
    wall_time: Option<i64>,
    pub is_in_transaction: bool,
    pub key: Option<Vec<u8>>,
    /// The key as BSON, if the document may have to be looked up.
    pub raw_key: Option<RawDocumentBuf>,
    /// Whether `after` may hold later changes.
    pub is_later: bool,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    pub description: Option<Vec<u8>>,
    pub fault: Option<Fault>,
    /// The BSON of an event, or of its fragment, that could not be understood.
    pub raw: Vec<u8>,
}

impl Change {
    /// A member at fault does not keep the others from being read, as they say where it is.
    pub fn absorb(&mut self, event: &RawDocument, writer: Writer) {
        for member in event.iter_elements() {
            let outcome = member.map_err(Fault::from).and_then(|member| {
                let name = member.key().as_str();
                let taken = member.value().map_err(Fault::from);
                (taken.and_then(|value| self.take(name, value, writer)))
                    .map_err(|fault| fault.within(name))
            });
            if let (Err(fault), None) = (outcome, &self.fault) {
                if let Fault::Malformed(_) = fault {
                    self.raw = event.as_bytes().to_vec();
                }
                self.fault = Some(fault);
            }
        }
        if !KNOWN.contains(&self.kind.as_str()) && self.raw.is_empty() {
            self.raw = event.as_bytes().to_vec();
        }
    }

    pub fn changed_at(&self) -> i64 {
        (self.wall_time).unwrap_or(i64::from(self.cluster_time.0) * 1000)
    }

    fn take(&mut self, name: &str, value: RawBsonRef<'_>, writer: Writer) -> Result<(), Fault> {
        use RawBsonRef::{DateTime, Document, String, Timestamp};

        let json = |document| writer.document(document).map(Some);
        match (name, value) {
            ("operationType", String(kind)) => self.kind = kind.to_owned(),
            ("ns", Document(name)) => self.namespace = namespace(name),
            ("to", Document(name)) => self.renamed_to = namespace(name),
            ("clusterTime", Timestamp(at)) => self.cluster_time = (at.time, at.increment),
            ("wallTime", DateTime(at)) => self.wall_time = Some(at.timestamp_millis()),
            ("txnNumber", _) => self.is_in_transaction = true,
            ("documentKey", Document(key)) => {
                // A change that is too large still needs its key.
                self.key = Some(writer.unlimited().document(key)?);
                self.raw_key = matches!(&*self.kind, "" | "update").then(|| key.to_owned());
            }
            ("fullDocumentBeforeChange", Document(image)) => self.before = json(image)?,
            ("fullDocument", Document(image)) => self.after = json(image)?,
            ("updateDescription", Document(delta)) => self.description = json(delta)?,
            _ => {}
        }
        Ok(())
    }
}

fn namespace(name: &RawDocument) -> TableName {
    let part = |part| name.get_str(part).unwrap_or_default();
    TableName::new(part("db"), part("coll"))
}
