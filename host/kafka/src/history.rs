//! Where a partition goes on, and whether its log is still the one that was read.
//!
//! Its origin is the cluster and the topic's id. Within that, the mark of the last record that was
//! read shows whether the log has gone back. The mark is saved ahead of its records, so that it is
//! never behind the position, and goes to the group with the offset, for whoever reads next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use penstock_core::{Error, Queue, code};
use serde::{Deserialize, Serialize};

use super::held::Held;
use super::id::Partition;
use super::mark::{Mark, Presence, before};
use super::probe::Probe;
use super::reader::Reader;
use super::settings::Start;

/// The client follows a topic that is made again without a word, so records wait for a check of
/// the topic's id unless the last is this recent. The next one then covers them.
const TRUST: Duration = Duration::from_millis(500);

/// One try at the group's offsets, which a dead copy's transaction holds back until it times out.
const OFFSETS_TRY: Duration = Duration::from_secs(2);

/// The metadata of a group's offset that has been read up to. One that was sought has none.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub instance: String,
    pub mark: Option<Mark>,
}

fn mark_key(name: &str) -> String {
    format!("mark/{name}")
}

/// Set while the saved position may be behind what other copies have committed.
fn handover_key(name: &str) -> String {
    format!("handed-over/{name}")
}

impl Reader {
    /// Partitions that this copy gains, and the errors for records of theirs that were deleted.
    pub fn resume(&self, partitions: &[Partition]) -> Result<(Vec<Held>, Vec<Error>), Error> {
        let member = self.member.as_ref().expect("a visitor has no turns");
        let committed = self.probe.committed(partitions, OFFSETS_TRY)?;
        let bounds = self.view()?.bounds(partitions)?;
        let (mut gained, mut unplaced) = (Vec::new(), Vec::new());
        for ((partition, group), bounds) in partitions.iter().zip(committed).zip(&bounds) {
            let mut held = Held::new(partition.clone(), 0);
            let (group, metadata) = group.unzip();
            let receipt = metadata.and_then(|text| serde_json::from_str::<Receipt>(&text).ok());
            let saved = self.checkpoints.get(&held.name).copied();
            // A group that is behind this copy's own commit has lost it. Others may move it back.
            let is_ours = (receipt.as_ref()).is_some_and(|it| it.instance == self.instance);
            held.inherited = match member.is_enclosed() && !is_ours {
                true => group.or(saved),
                false => group.max(saved),
            };
            held.in_group = group.is_some();
            let theirs = receipt.and_then(|receipt| receipt.mark);
            let ours = saved.and_then(|_| self.queue.state(&mark_key(&held.name)));
            let ours = ours.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            held.mark = match held.inherited == saved {
                true => ours.or(theirs.filter(|_| group == saved)),
                false => theirs.or(ours.filter(|_| !member.is_enclosed())),
            };
            held.unproven = held.mark;
            held.next = held.inherited.unwrap_or(match self.start {
                Start::Latest => bounds.end,
                Start::Earliest | Start::Error => bounds.start,
            });
            let handed_over = self.queue.state(&handover_key(&held.name)).is_some();
            unplaced.push(match held.inherited {
                None if self.start == Start::Error => Some("`auto.offset.reset` is `error`"),
                _ if group.is_none() && handed_over => Some(
                    "another copy may have read it since this one did. The group's offsets have expired or were deleted",
                ),
                _ => None,
            });
            gained.push(held);
        }
        vet(&self.probe, &self.queue, &mut gained, |_| true)?;
        let mut gaps = Vec::new();
        for ((held, bounds), unplaced) in gained.iter_mut().zip(&bounds).zip(unplaced) {
            let (name, next) = (&held.name, held.next);
            if let Some(why) = unplaced {
                held.stop(lost(format!(
                    "the group has no offset for {name}, and {why}"
                )));
            } else if self.probe.is_beyond(&held.partition, next, bounds.end)? {
                let end = bounds.end;
                held.stop(lost(format!(
                    "{name} was read up to offset {next}, but now ends at {end}"
                )));
            } else if next < bounds.start && held.is_read() {
                let message = format!(
                    "offsets {next} to {} of {name} were deleted unread; seek it to `earliest` to go on with what is left",
                    bounds.start - 1
                );
                gaps.push(Error::fatal(code::HISTORY_LOST, message));
                held.next = bounds.start;
            }
        }
        // A position that was sought, or saved by an earlier release, adopts the record before it.
        let unmarked = (gained.iter().zip(&bounds))
            .filter(|(held, _)| held.is_read() && held.mark.is_none())
            .map(|(held, bounds)| (held.partition.clone(), before(held.next, bounds)));
        let found = match self.probe.uncommitted()?.last_records(unmarked.collect()) {
            // The seek may have been to pass a damaged batch.
            Err(error) if error.code == code::MALFORMED_RECORD => BTreeMap::new(),
            found => found?,
        };
        for held in &mut gained {
            held.mark = held.mark.or(found.get(&held.partition).copied());
        }
        Ok((gained, gaps))
    }

    /// Before records are queued.
    pub fn vet_records(&mut self) -> Result<(), Error> {
        vet(&self.probe, &self.queue, &mut self.held, |held| {
            let (when, has_read) = held.vetted;
            held.is_read() && (held.unproven.is_some() || (has_read && when.elapsed() > TRUST))
        })
    }

    pub fn save_mark(&self, held: &Held) -> Result<(), Error> {
        if let Some(member) = &self.member {
            let receipt = Receipt {
                instance: self.instance.clone(),
                mark: held.mark,
            };
            member.note(&held.partition, &receipt);
        }
        let mark = (held.mark).map(|mark| serde_json::to_vec(&mark).expect("it has only numbers"));
        self.queue.set_state(&mark_key(&held.name), mark)
    }

    pub fn set_handed_over(&self, name: &str, is: bool) -> Result<(), Error> {
        self.queue.set_state(&handover_key(name), is.then(Vec::new))
    }
}

/// Stops the partitions whose history has changed, in each topic that has one that is `due`.
fn vet(
    probe: &Probe,
    queue: &Queue,
    all: &mut [Held],
    due: impl Fn(&Held) -> bool,
) -> Result<(), Error> {
    let due = all.iter().filter(|held| due(held));
    let topics: BTreeSet<_> = due.map(|held| held.partition.topic.clone()).collect();
    for topic in topics {
        let asked = Instant::now();
        let origin = origin(probe, &topic)?;
        for held in all.iter_mut().filter(|held| held.partition.topic == topic) {
            held.vetted = (asked, false);
            if let Err(error) = check_origin(queue, &held.name, &origin) {
                held.stop(error);
            }
        }
    }
    let unproven = all.iter_mut().filter(|held| held.is_read());
    let (unproven, marks): (Vec<_>, Vec<_>) = unproven
        .filter_map(|held| {
            let mark = (held.partition.clone(), held.unproven?);
            Some((held, mark))
        })
        .unzip();
    let presences = probe.look_for(&marks)?;
    for ((held, (_, mark)), presence) in unproven.into_iter().zip(marks).zip(presences) {
        match presence {
            Presence::Lost => held.stop(lost(format!(
                "{} no longer has the record that was read at offset {} under leader epoch {}. It \
                 has lost its tail, as in an unclean leader election or a restore from a backup",
                held.name, mark.offset, mark.epoch
            ))),
            Presence::There | Presence::Removed => held.unproven = None,
        }
    }
    Ok(())
}

pub(super) fn origin(probe: &Probe, topic: &str) -> Result<String, Error> {
    let id = probe.topic_id(topic)?;
    let cluster = probe.cluster().unwrap_or_else(|| "with no id".into());
    Ok(match id {
        Some(id) => format!("cluster {cluster}, topic id {id}"),
        None => format!("cluster {cluster}"),
    })
}

pub(super) fn check_origin(queue: &Queue, name: &str, origin: &str) -> Result<(), Error> {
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
