//! Which transactions lie before a position, so that another server can go on from there.
//!
//! A set of GTIDs can be too large for an id, so it is in the source's state. It is saved only when
//! a transaction does not follow the one before in number. Each id has its transaction's number,
//! which gives the rest.

use penstock_sdk::{Queue, State};
use serde::{Deserialize, Serialize};

use crate::gtid::{Gtid, GtidSet};
use crate::id::{Id, Offset, Tally, parse};
use crate::schema::MAX_SAVED_BYTES;

/// In the source's state. The value is a [`Checkpoint`] as JSON.
const KEY: &str = "gtids";

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub origin: String,
    /// The id of the place between two transactions at which it was made, in hexadecimal.
    pub id: String,
    pub done: GtidSet,
    /// What was done at the id's restart point, if an XA transaction holds that back.
    pub restart: Option<GtidSet>,
    /// The first of the transactions that follow, whose numbers count up from there.
    pub run: Option<Gtid>,
    /// MySQL has GTIDs off, so `done` is not all that was read.
    pub is_anonymous: bool,
    pub handover: Option<Handover>,
}

/// What earlier servers gave. The present one may have logged it in another order, so some of it
/// can lie behind the place where reading began.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Handover {
    pub done: GtidSet,
    /// Transactions that were given up to some record.
    pub begun: Vec<(Gtid, Tally)>,
    /// A [mark](crate::id::Place::mark) that all of it comes before.
    pub until: u64,
}

/// What has been read, at a position.
pub struct Progress {
    /// What need not be read again.
    pub restart: GtidSet,
    /// What must not be given again.
    pub given: Handover,
}

impl Checkpoint {
    pub fn load(state: &State) -> Option<Self> {
        serde_json::from_slice(&state.get(KEY)?).ok()
    }

    /// Without one, another server is refused, and this one is asked again.
    pub fn save(checkpoint: Option<&Self>, queue: &mut Queue) {
        let json = checkpoint.and_then(|it| serde_json::to_vec(it).ok());
        let json = json.filter(|json| json.len() <= MAX_SAVED_BYTES);
        queue.set_state(KEY, json.as_deref());
    }

    pub fn offset(&self) -> Option<Offset> {
        parse(&hex::decode(&self.id).ok()?)
    }

    /// For the saved position, in this checkpoint's epoch. If the checkpoint is further on, there
    /// was no record in between, and it counts. `None` if the id does not tell its transaction.
    pub fn progress(&self, id: &Id) -> Option<Progress> {
        let (mut done, mut begun) = (self.done.clone(), Vec::new());
        if id.place > self.offset()?.offset.place && !self.is_anonymous {
            match (&self.run, id.sequence) {
                (Some(run), Some(sequence)) => {
                    let (source, number) = (run.source.clone(), sequence.number);
                    done.add(&source, run.number..number);
                    if id.place.event > 0 {
                        begun.push((Gtid { source, number }, sequence.tally));
                    }
                }
                (None, None) if id.place.event == 0 => {}
                _ => return None,
            }
        }
        let restart = self.restart.clone().unwrap_or_else(|| done.clone());
        if let Some(earlier) = &self.handover {
            done.add_all(&earlier.done);
            // The first entry of a transaction counts, and the id's is the later one.
            begun.extend(earlier.begun.iter().cloned());
        }
        begun.retain(|(gtid, _)| !done.contains(gtid));
        let until = 0;
        let given = Handover { done, begun, until };
        Some(Progress { restart, given })
    }
}
