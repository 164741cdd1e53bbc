//! Keeps track of the records that await acknowledgement, a batch at a time.

use std::collections::{BTreeMap, VecDeque};

use super::{Position, Resume};

pub(crate) struct AckTracker {
    /// Only topics with records to wait for. The first id of each is never a settled one.
    open: BTreeMap<String, VecDeque<Run>>,
    /// The last id of records that were added before an open or a seek, and may not be settled.
    inherited: Resume,
}

/// The ids of one batch.
struct Run {
    data: Vec<u8>,
    ends: Vec<u32>,
    settled: Vec<bool>,
    first: usize,
}

impl Run {
    fn id(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.data[start as usize..self.ends[index] as usize]
    }

    fn last(&self) -> &[u8] {
        self.id(self.ends.len() - 1)
    }

    /// How many ids, from the start, pass the test.
    fn count_while(&self, test: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (0, self.ends.len());
        while low < high {
            let middle = low.midpoint(high);
            if test(self.id(middle)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

impl AckTracker {
    pub(crate) fn new(resume: &Resume) -> Self {
        Self {
            open: BTreeMap::new(),
            inherited: resume.clone(),
        }
    }

    pub(crate) fn add(&mut self, topic: &str, data: Vec<u8>, ends: Vec<u32>) {
        let run = Run {
            settled: vec![false; ends.len()],
            first: 0,
            data,
            ends,
        };
        self.open
            .entry(topic.to_owned())
            .or_default()
            .push_back(run);
    }

    pub(crate) fn acknowledge(&mut self, topic: &str, id: &[u8], cumulative: bool) {
        if self.inherited(topic).is_some_and(|last| last <= id) {
            self.disinherit(topic);
        }
        let Some(runs) = self.open.get_mut(topic) else {
            return;
        };
        let reached = runs.partition_point(|run| run.last() < id);
        if let Some(run) = runs.get_mut(reached) {
            let count = run.count_while(|other| other <= id);
            if cumulative {
                run.first = run.first.max(count);
            } else if count > 0 && run.id(count - 1) == id {
                run.settled[count - 1] = true;
            }
        }
        if cumulative {
            runs.drain(..reached);
        }
        while let Some(run) = runs.front_mut() {
            run.first += run.settled[run.first..]
                .iter()
                .take_while(|&&settled| settled)
                .count();
            if run.first < run.ends.len() {
                return;
            }
            runs.pop_front();
        }
        self.open.remove(topic);
    }

    /// Records from the new position on are void. Those before it may still be acknowledged.
    pub(crate) fn seek(&mut self, topic: &str, position: &Position) {
        let stands = |id: &[u8]| match position {
            Position::At(next) => id < next.as_slice(),
            Position::After(last) => id <= last.as_slice(),
            Position::Earliest => false,
            Position::Latest | Position::Time(_) => true,
        };
        let runs = self.open.remove(topic).unwrap_or_default();
        let last = runs.iter().rev().find_map(|run| {
            let count = run.count_while(stands);
            (count > run.first).then(|| run.id(count - 1).to_vec())
        });
        let earlier = self.inherited.remove(topic).filter(|id| stands(id));
        if let Some(last) = last.or(earlier) {
            self.inherited.insert(topic.to_owned(), last);
        }
    }

    pub(crate) fn disinherit(&mut self, topic: &str) {
        self.inherited.remove(topic);
    }

    pub(crate) fn inherited(&self, topic: &str) -> Option<&[u8]> {
        self.inherited.get(topic).map(Vec::as_slice)
    }

    /// The id of the topic's newest record, unless all are settled.
    pub(crate) fn newest(&self, topic: &str) -> Option<&[u8]> {
        Some(self.open.get(topic)?.back()?.last())
    }

    pub(crate) fn is_settled_through(&self, topic: &str, id: &[u8]) -> bool {
        let oldest = self.open.get(topic).and_then(VecDeque::front);
        self.inherited(topic).is_none() && oldest.is_none_or(|run| run.id(run.first) > id)
    }
}
