//! Notices a lost tail for a sink without transactions.
//!
//! The host saves no token for such a sink. So its last span in each partition is kept at the
//! cluster, as the metadata of an offset in the sink's own group.

use std::collections::BTreeSet;

use penstock_core::template::Template;
use penstock_core::{Cause, Error, code};
use rdkafka::Offset;

use super::last_writes::{LastWrites, Written, require_present};
use super::outcome::{Outcome, lost, presences};
use crate::cluster::{Cluster, Presence, annotated, list};
use crate::format::id::Partition;
use crate::format::token::Span;

/// It outlasts the sink's clients, since an outage replaces those.
#[derive(Default)]
pub struct Flushes {
    last: LastWrites,
    /// The topics that have been checked since the sink opened.
    checked: BTreeSet<String>,
    /// Without its group the sink knows only what this process wrote.
    has_group: bool,
}

impl Flushes {
    pub fn open(&mut self, cluster: &Cluster, topic: &Template) -> Result<(), Error> {
        self.checked.clear();
        self.last.forget_topic_ids();
        self.has_group = true;
        if let Some(topic) = topic.constant() {
            return self.check_topic(cluster, topic);
        }
        let saved = self.saved_spans(cluster, &cluster.all_partitions(topic.prefix())?)?;
        let written = BTreeSet::from_iter(saved.iter().map(|span| &span.partition.topic));
        (written.into_iter()).try_for_each(|topic| self.check_topic(cluster, topic))
    }

    /// After a flush: makes sure that what was written is there, and follows on from the last.
    pub fn confirm(&mut self, cluster: &Cluster, written: Written) -> Result<(), Error> {
        for Partition { topic, .. } in written.keys() {
            if !self.checked.contains(topic) {
                self.check_topic(cluster, topic)?;
            }
        }
        let (spans, _) = self.last.spans_of(cluster, written)?;
        let earlier = self.last.in_doubt(&spans);
        self.require_kept(cluster, &earlier)?;
        let in_doubt = |span: &&Span| earlier.iter().any(|it| it.partition == span.partition);
        require_present(cluster, spans.iter().filter(in_doubt))?;
        if self.has_group && !spans.is_empty() {
            cluster.set_own_offsets(&annotated(spans.iter().map(|span| {
                let json = serde_json::to_string(span).expect("it has only strings and numbers");
                (&span.partition, span.last.offset + 1, Some(json))
            })));
        }
        self.last.remember(spans);
        Ok(())
    }

    fn check_topic(&mut self, cluster: &Cluster, topic: &str) -> Result<(), Error> {
        let Ok(partitions) = cluster.partitions(topic)? else {
            return Ok(());
        };
        let mut saved = self.saved_spans(cluster, &partitions)?;
        saved.retain(|span| !self.last.spans.contains_key(&span.partition));
        self.last.remember(saved);
        let known = partitions.iter().filter_map(|it| self.last.spans.get(it));
        let (written, spans): (Vec<_>, Vec<_>) =
            known.map(|it| (it.partition.clone(), it.clone())).unzip();
        // The same leader still has all, even if `acks = 1` keeps some from readers for now.
        let moved = (spans.into_iter().zip(cluster.ends(&written)?))
            .filter(|(span, end)| end.epoch < 0 || end.epoch != span.last.epoch);
        self.require_kept(cluster, &Vec::from_iter(moved.map(|(span, _)| span)))?;
        self.checked.insert(topic.to_owned());
        Ok(())
    }

    fn saved_spans(
        &mut self,
        cluster: &Cluster,
        partitions: &[Partition],
    ) -> Result<Vec<Span>, Error> {
        let Some(first) = partitions.first().filter(|_| self.has_group) else {
            return Ok(Vec::new());
        };
        match cluster.own_offsets(partitions) {
            Ok(found) => {
                let parse = |(_, json): (i64, String)| serde_json::from_str(&json).ok();
                Ok(found.into_iter().flatten().filter_map(parse).collect())
            }
            // A cluster with no coordinator is one reason to do without transactions.
            Err(error) => {
                if error.cause == Cause::Transient {
                    cluster.partitions(&first.topic)??;
                }
                tracing::warn!(
                    pipeline = cluster.pipeline(),
                    "{}; the sink will not notice if a partition loses its tail between two runs",
                    error.message
                );
                self.has_group = false;
                Ok(Vec::new())
            }
        }
    }

    /// A login that may only write cannot look.
    fn require_kept(&mut self, cluster: &Cluster, spans: &[Span]) -> Result<(), Error> {
        let found = match presences(cluster, spans) {
            Err(error) if error.code == code::UNAUTHORIZED => return Ok(()),
            found => found?,
        };
        let Some(place) = found.iter().position(|&it| it == Presence::Lost) else {
            return Ok(());
        };
        // The host keeps the error until an operator decides, and does not tell the sink when that
        // is. So the evidence goes now. If some stays, the pipeline only stops once more.
        let last = std::mem::take(&mut self.last).spans;
        if self.has_group {
            let next = |span: &Span| Offset::Offset(span.last.offset.saturating_add(1).max(0));
            let _ = cluster.commit(&list(last.iter().map(|(one, span)| (one, next(span)))));
        }
        Err(lost(&spans[place], Outcome::Lost))
    }
}
