//! The sink's last records in each partition, by which it notices that one has lost its tail.

use std::collections::{BTreeMap, BTreeSet};

use penstock_core::{Error, code};

use crate::cluster::{Cluster, ListedOffset, Presence};
use crate::errors::resend;
use crate::format::fingerprint::Fingerprint;
use crate::format::id::Partition;
use crate::format::token::Span;

/// Each token carries the partitions that are remembered, and records can name any number.
const MAX_REMEMBERED: usize = 1024;

/// For each partition, the first offset and the last record since the last commit.
pub type Written = BTreeMap<Partition, (i64, Fingerprint)>;

#[derive(Default)]
pub struct LastWrites {
    pub spans: BTreeMap<Partition, Span>,
    topic_ids: BTreeMap<String, Option<String>>,
}

impl LastWrites {
    /// Gives each span with its partition's end. This fails while a partition has no leader.
    pub fn spans_of(
        &mut self,
        cluster: &Cluster,
        written: Written,
    ) -> Result<(Vec<Span>, Vec<ListedOffset>), Error> {
        let ends = cluster.ends(&Vec::from_iter(written.keys().cloned()))?;
        let mut spans = Vec::new();
        for ((partition, (first, mut last)), end) in written.into_iter().zip(&ends) {
            last.epoch = end.epoch;
            spans.push(Span::new(partition, first, last));
        }
        if !self.in_doubt(&spans).is_empty() {
            self.forget_topic_ids();
        }
        for span in &mut spans {
            let topic = &span.partition.topic;
            if !self.topic_ids.contains_key(topic) {
                self.topic_ids
                    .insert(topic.clone(), cluster.topic_id(topic)?);
            }
            span.topic_id = self.topic_ids[topic].clone();
        }
        Ok((spans, ends))
    }

    /// The earlier writes that `spans` put in doubt. A new leader may lack what the old one took,
    /// and a cluster that is restored from a backup gives out the same epochs and offsets again.
    pub fn in_doubt(&self, spans: &[Span]) -> Vec<Span> {
        let earlier = spans.iter().filter_map(|span| {
            let earlier = self.spans.get(&span.partition)?;
            let last = earlier.last;
            (last.epoch != span.last.epoch || last.offset >= span.first).then(|| earlier.clone())
        });
        earlier.collect()
    }

    pub fn remember(&mut self, spans: Vec<Span>) {
        let new = BTreeSet::from_iter(spans.iter().map(|span| span.partition.clone()));
        let spans = spans.into_iter().map(|span| (span.partition.clone(), span));
        self.spans.extend(spans);
        let excess = self.spans.len().saturating_sub(MAX_REMEMBERED);
        if excess > 0 {
            // The oldest go first, or a topic for each day would soon never be remembered.
            let age = |it: &Span| {
                (
                    new.contains(&it.partition),
                    it.last.time,
                    it.partition.clone(),
                )
            };
            for (.., partition) in BTreeSet::from_iter(self.spans.values().map(age))
                .iter()
                .take(excess)
            {
                self.spans.remove(partition);
            }
        }
    }

    /// For when a topic may have been made again.
    pub fn forget_topic_ids(&mut self) {
        self.topic_ids.clear();
    }
}

/// For spans that are not committed yet, and so can be sent again.
pub fn require_present<'a>(
    cluster: &Cluster,
    spans: impl Iterator<Item = &'a Span>,
) -> Result<(), Error> {
    match cluster.look_for(&Vec::from_iter(spans.map(Span::last_record))) {
        Ok(found) if found.contains(&Presence::Lost) => Err(resend(
            "a partition has lost records that were just written",
        )),
        Err(error) if error.code != code::UNAUTHORIZED => Err(error),
        _ => Ok(()),
    }
}
