//! How the sink learns what became of a transaction.
//!
//! Kafka cannot be asked that. But a token names the transaction's last record in each partition,
//! and a reader of committed records either finds that one or passes over it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};

use crate::cluster::{Cluster, Presence};
use crate::format::token::Span;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Committed,
    Aborted,
    /// The transaction has ended, but the partition never got the marker that says how.
    Unmarked,
    /// Another producer's open transaction hides it from readers.
    Hidden,
    /// By retention or compaction, or with its topic.
    Removed,
    /// The partition has gone back to before it.
    Lost,
}

/// What has become of each span's last record, in order. Each is of another partition.
pub fn presences(cluster: &Cluster, spans: &[Span]) -> Result<Vec<Presence>, Error> {
    let (mut ids, mut left) = (BTreeMap::new(), Vec::new());
    for (place, span) in spans.iter().enumerate() {
        let topic = &span.partition.topic;
        if !ids.contains_key(topic) {
            match cluster.topic_id(topic) {
                Err(error) if error.code == code::UNKNOWN_TOPIC => continue,
                id => ids.insert(topic, id?),
            };
        }
        if span.topic_id.is_none() || span.topic_id == ids[topic] {
            left.push(place);
        }
    }
    let mut presences = vec![Presence::Removed; spans.len()];
    let records: Vec<_> = left
        .iter()
        .map(|&place| spans[place].last_record())
        .collect();
    for (place, presence) in left.into_iter().zip(cluster.look_for(&records)?) {
        presences[place] = presence;
    }
    Ok(presences)
}

/// The outcome of each span, in order. Each is of another partition, and of a transaction that the
/// cluster is done with. This waits up to `patience` for those that are hidden.
pub fn outcomes(
    cluster: &Cluster,
    spans: &[Span],
    patience: Duration,
) -> Result<Vec<Outcome>, Error> {
    let outcome = |presence| match presence {
        Presence::There => Outcome::Hidden,
        Presence::Removed => Outcome::Removed,
        Presence::Lost => Outcome::Lost,
    };
    let mut outcomes: Vec<_> = presences(cluster, spans)?
        .into_iter()
        .map(outcome)
        .collect();
    let deadline = Instant::now() + patience;
    loop {
        let mut hidden: Vec<_> = spans.iter().zip(&mut outcomes).collect();
        hidden.retain(|(_, outcome)| **outcome == Outcome::Hidden);
        let partitions: Vec<_> = hidden.iter().map(|it| it.0.partition.clone()).collect();
        let mut stable = BTreeMap::new();
        for ((span, outcome), end) in hidden.iter_mut().zip(cluster.ends(&partitions)?) {
            let last = span.last.offset;
            if end.offset > last {
                **outcome = Outcome::Aborted;
                stable.insert(span.partition.clone(), last..last + 1);
            } else if end.offset == span.first {
                **outcome = Outcome::Unmarked;
            }
        }
        let found = cluster.last_records(stable)?;
        for (span, outcome) in hidden {
            if found.contains_key(&span.partition) {
                *outcome = Outcome::Committed;
            }
        }
        if !outcomes.contains(&Outcome::Hidden) || Instant::now() >= deadline {
            return Ok(outcomes);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn lost(span: &Span, outcome: Outcome) -> Error {
    let why = match outcome {
        Outcome::Lost => {
            "the partition has lost its tail, as in an unclean leader election or a restore from a backup"
        }
        _ => "the cluster dropped the commit's marker while the partition had no leader",
    };
    let message = format!("readers will not get the records that were written at {span}: {why}");
    Error::fatal(code::HISTORY_LOST, message)
}
