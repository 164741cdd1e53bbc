//! Where a partition goes on, and whether its log is still the one that was read.
//!
//! Its origin is the cluster and the topic's id. Within that, the fingerprint of the last record read
//! shows whether the log has gone back. That is saved ahead of its records, so that it is never
//! behind the position, and goes to the group with the offset, for whoever reads next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use penstock_core::{Error, Queue, code};
use serde::{Deserialize, Serialize};

use super::partition::PartitionState;
use super::reader::Reader;
use crate::cluster::{Cluster, Presence, before};
use crate::format::fingerprint::Fingerprint;
use crate::format::id::Partition;
use crate::settings::Start;

/// The client follows a topic that is made again without a word, so records wait for a check of
/// the topic's id unless the last is this recent. The next one then covers them.
const TRUST: Duration = Duration::from_millis(500);

/// One try at the group's offsets, which a dead copy's transaction holds back until it times out.
const OFFSETS_TRY: Duration = Duration::from_secs(2);

/// The metadata of a group's offset that has been read up to. One that was sought has none.
#[derive(Serialize, Deserialize)]
struct OffsetMetadata {
    instance: String,
    #[serde(rename = "mark")]
    last_read: Option<Fingerprint>,
}

fn fingerprint_key(name: &str) -> String {
    format!("mark/{name}")
}

/// Set while the saved position may be behind what other copies have committed.
fn handover_key(name: &str) -> String {
    format!("handed-over/{name}")
}

impl Reader {
    /// Partitions that this copy gains, and the errors for records of theirs that were deleted.
    pub fn resume(
        &self,
        partitions: &[Partition],
    ) -> Result<(Vec<PartitionState>, Vec<Error>), Error> {
        let transactional = self.consumer().is_transactional();
        let committed = self.cluster.committed(partitions, OFFSETS_TRY)?;
        let bounds = self.view()?.bounds(partitions)?;
        let (mut gained, mut unplaced) = (Vec::new(), Vec::new());
        for ((partition, group), bounds) in partitions.iter().zip(committed).zip(&bounds) {
            let mut state = PartitionState::new(partition.clone(), 0);
            state.end = self.end_of(partition);
            let (group, metadata) = group.unzip();
            let metadata =
                metadata.and_then(|text| serde_json::from_str::<OffsetMetadata>(&text).ok());
            let saved = self.checkpoints.get(&state.name).copied();
            // A group that is behind this copy's own commit has lost it. Others may move it back.
            let is_ours =
                (metadata.as_ref()).is_some_and(|it| it.instance == self.context.instance);
            state.inherited = match transactional && !is_ours {
                true => group.or(saved),
                false => group.max(saved),
            };
            state.in_group = group.is_some();
            let theirs = metadata.and_then(|metadata| metadata.last_read);
            let ours = saved.and_then(|_| self.queue.state(&fingerprint_key(&state.name)));
            let ours = ours.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            state.last_read = match state.inherited == saved {
                true => ours.or(theirs.filter(|_| group == saved)),
                false => theirs.or(ours.filter(|_| !transactional)),
            };
            state.unverified = state.last_read;
            state.next = state.inherited.unwrap_or(match self.start {
                Start::Latest => bounds.end,
                Start::Earliest | Start::Error => bounds.start,
            });
            let handed_over = self.queue.state(&handover_key(&state.name)).is_some();
            unplaced.push(match state.inherited {
                None if self.start == Start::Error => Some("`auto.offset.reset` is `error`"),
                _ if group.is_none() && handed_over => Some(
                    "another copy may have read it since this one did. The group's offsets have expired or were deleted",
                ),
                _ => None,
            });
            gained.push(state);
        }
        validate(&self.cluster, &self.queue, &mut gained, |_| true)?;
        let mut gaps = Vec::new();
        for ((state, bounds), unplaced) in gained.iter_mut().zip(&bounds).zip(unplaced) {
            let (name, next) = (&state.name, state.next);
            if let Some(why) = unplaced {
                state.stop(lost(format!(
                    "the group has no offset for {name}, and {why}"
                )));
            } else if self.cluster.is_beyond(&state.partition, next, bounds.end)? {
                let end = bounds.end;
                state.stop(lost(format!(
                    "{name} was read up to offset {next}, but now ends at {end}"
                )));
            } else if next < bounds.start && state.is_read() {
                let message = format!(
                    "offsets {next} to {} of {name} were deleted unread; seek it to `earliest` to go on with what is left",
                    bounds.start - 1
                );
                gaps.push(Error::fatal(code::HISTORY_LOST, message));
                state.next = bounds.start;
            }
        }
        // A position that was sought, or saved by an earlier release, adopts the record before it.
        let unknown = (gained.iter().zip(&bounds))
            .filter(|(state, _)| state.is_read() && state.last_read.is_none())
            .map(|(state, bounds)| (state.partition.clone(), before(state.next, bounds)));
        let found = match self.cluster.uncommitted()?.last_records(unknown.collect()) {
            // The seek may have been to pass a damaged batch.
            Err(error) if error.code == code::MALFORMED_RECORD => BTreeMap::new(),
            found => found?,
        };
        for state in &mut gained {
            state.last_read = state.last_read.or(found.get(&state.partition).copied());
        }
        Ok((gained, gaps))
    }

    /// Before records are queued.
    pub fn validate_records(&mut self) -> Result<(), Error> {
        validate(&self.cluster, &self.queue, &mut self.assigned, |state| {
            let (when, has_read) = state.validated;
            state.is_read() && (state.unverified.is_some() || (has_read && when.elapsed() > TRUST))
        })
    }

    pub fn save_fingerprint(&self, state: &PartitionState) -> Result<(), Error> {
        if let Some(consumer) = &self.consumer {
            let metadata = OffsetMetadata {
                instance: self.context.instance.clone(),
                last_read: state.last_read,
            };
            let json = serde_json::to_string(&metadata).expect("it has only strings and numbers");
            (consumer.link.metadata.lock()).insert(state.partition.clone(), json);
        }
        let record = (state.last_read)
            .map(|record| serde_json::to_vec(&record).expect("it has only numbers"));
        self.queue.set_state(&fingerprint_key(&state.name), record)
    }

    pub fn set_handed_over(&self, name: &str, is: bool) -> Result<(), Error> {
        self.queue.set_state(&handover_key(name), is.then(Vec::new))
    }
}

/// Stops the partitions whose history has changed, in each topic that has one that is `due`.
fn validate(
    cluster: &Cluster,
    queue: &Queue,
    all: &mut [PartitionState],
    due: impl Fn(&PartitionState) -> bool,
) -> Result<(), Error> {
    let due = all.iter().filter(|state| due(state));
    let topics: BTreeSet<_> = due.map(|state| state.partition.topic.clone()).collect();
    for topic in topics {
        let asked = Instant::now();
        let origin = origin(cluster, &topic)?;
        for state in all.iter_mut().filter(|it| it.partition.topic == topic) {
            state.validated = (asked, false);
            if let Err(error) = check_origin(queue, &state.name, &origin) {
                state.stop(error);
            }
        }
    }
    let unverified = all.iter_mut().filter(|state| state.is_read());
    let (unverified, records): (Vec<_>, Vec<_>) = unverified
        .filter_map(|state| {
            let record = (state.partition.clone(), state.unverified?);
            Some((state, record))
        })
        .unzip();
    let presences = cluster.look_for(&records)?;
    for ((state, (_, record)), presence) in unverified.into_iter().zip(records).zip(presences) {
        match presence {
            Presence::Lost => state.stop(lost(format!(
                "{} no longer has the record that was read at offset {} under leader epoch {}. It \
                 has lost its tail, as in an unclean leader election or a restore from a backup",
                state.name, record.offset, record.epoch
            ))),
            Presence::There | Presence::Removed => state.unverified = None,
        }
    }
    Ok(())
}

pub fn origin(cluster: &Cluster, topic: &str) -> Result<String, Error> {
    let id = cluster.topic_id(topic)?;
    let cluster = cluster.id().unwrap_or_else(|| "with no id".into());
    Ok(match id {
        Some(id) => format!("cluster {cluster}, topic id {id}"),
        None => format!("cluster {cluster}"),
    })
}

pub fn check_origin(queue: &Queue, name: &str, origin: &str) -> Result<(), Error> {
    match queue.origin(name) {
        // Topics got their ids when the cluster was upgraded.
        Some(saved) if origin.starts_with(&format!("{saved}, ")) => queue.set_origin(name, origin),
        _ => queue.check_origin(name, origin),
    }
}

fn lost(what: String) -> Error {
    let message = format!("{what}. Choose where to go on with `penstock seek`");
    Error::fatal(code::HISTORY_LOST, message)
}
