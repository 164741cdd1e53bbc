//! How the sink learns what became of a transaction.
//!
//! Kafka cannot be asked that. But a token names the transaction's last record in each partition,
//! and a reader of committed records either finds that one or passes over it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};
use serde::{Deserialize, Serialize};

use super::id::Partition;
use super::mark::{Mark, Presence};
use super::probe::Probe;

const FORMAT: &str = "kafka/2";

/// It has `last` in place of the spans.
const FIRST_FORMAT: &str = "kafka/1";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Token {
    format: String,
    pub cluster: Option<String>,
    /// Rises with each commit of this instance that has records.
    pub number: u64,
    pub spans: Vec<Span>,
    /// The last that was committed to each partition before.
    pub earlier: Vec<Span>,
    /// Whether the transaction moves a group's offsets.
    pub has_offsets: bool,
    #[serde(skip_serializing)]
    last: Option<(String, i32, i64)>,
}

/// What one transaction wrote to one partition.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Span {
    #[serde(flatten)]
    pub partition: Partition,
    pub topic_id: Option<String>,
    pub first: i64,
    pub last: Mark,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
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

impl Token {
    pub fn new(cluster: Option<String>) -> Self {
        Self {
            format: FORMAT.into(),
            cluster,
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a token has only strings and numbers")
    }

    /// `None` if it is of another sink or cluster.
    pub fn decode(bytes: &[u8], cluster: Option<&str>) -> Option<Self> {
        let mut token = serde_json::from_slice::<Self>(bytes).ok()?;
        let last = token.last.take().map(|(topic, index, offset)| {
            let (epoch, time) = (-1, None);
            Span::new(
                Partition { topic, index },
                offset,
                Mark {
                    offset,
                    epoch,
                    time,
                },
            )
        });
        token.spans.extend(last);
        let is_ours = [FORMAT, FIRST_FORMAT].contains(&&*token.format);
        (is_ours && token.cluster.as_deref() == cluster).then_some(token)
    }
}

impl Span {
    pub fn new(partition: Partition, first: i64, last: Mark) -> Self {
        Self {
            partition,
            topic_id: None,
            first,
            last,
        }
    }

    pub fn mark(&self) -> (Partition, Mark) {
        (self.partition.clone(), self.last)
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (first, last) = (self.first, self.last.offset);
        write!(f, "offsets {first} to {last} of {}", self.partition)
    }
}

/// What has become of each span's last record, in order. Each is of another partition.
pub(super) fn presences(probe: &Probe, spans: &[Span]) -> Result<Vec<Presence>, Error> {
    let (mut ids, mut left) = (BTreeMap::new(), Vec::new());
    for (place, span) in spans.iter().enumerate() {
        let topic = &span.partition.topic;
        if !ids.contains_key(topic) {
            match probe.topic_id(topic) {
                Err(error) if error.code == code::UNKNOWN_TOPIC => continue,
                id => ids.insert(topic, id?),
            };
        }
        if span.topic_id.is_none() || span.topic_id == ids[topic] {
            left.push(place);
        }
    }
    let mut presences = vec![Presence::Removed; spans.len()];
    let marks: Vec<_> = left.iter().map(|&place| spans[place].mark()).collect();
    for (place, presence) in left.into_iter().zip(probe.look_for(&marks)?) {
        presences[place] = presence;
    }
    Ok(presences)
}

/// The fate of each span, in order. Each is of another partition, and of a transaction that the
/// cluster is done with. This waits up to `patience` for those that are hidden.
pub(super) fn fates(probe: &Probe, spans: &[Span], patience: Duration) -> Result<Vec<Fate>, Error> {
    let fate = |presence| match presence {
        Presence::There => Fate::Hidden,
        Presence::Removed => Fate::Removed,
        Presence::Lost => Fate::Lost,
    };
    let mut fates: Vec<_> = presences(probe, spans)?.into_iter().map(fate).collect();
    let deadline = Instant::now() + patience;
    loop {
        let mut hidden: Vec<_> = spans.iter().zip(&mut fates).collect();
        hidden.retain(|(_, fate)| **fate == Fate::Hidden);
        let partitions: Vec<_> = hidden.iter().map(|it| it.0.partition.clone()).collect();
        let mut stable = BTreeMap::new();
        for ((span, fate), end) in hidden.iter_mut().zip(probe.ends(&partitions)?) {
            let last = span.last.offset;
            if end.offset > last {
                **fate = Fate::Aborted;
                stable.insert(span.partition.clone(), last..last + 1);
            } else if end.offset == span.first {
                **fate = Fate::Unmarked;
            }
        }
        let found = probe.last_records(stable)?;
        for (span, fate) in hidden {
            if found.contains_key(&span.partition) {
                *fate = Fate::Committed;
            }
        }
        if !fates.contains(&Fate::Hidden) || Instant::now() >= deadline {
            return Ok(fates);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}
