//! Holds what a source gives after a resume or a seek against what it gave before.

use std::collections::BTreeMap;

use penstock_core::{Message, MessageId};

use crate::conformance::reading::{Reading, Wanted};
use crate::conformance::rule::{Check, NotPassed, require, unchecked};
use crate::source_session::SourceSession;

/// How many records are compared after a resume or a seek.
const COMPARED: usize = 3;

/// The records that were read from one topic: the one that gave the most.
pub(super) struct Baseline<'a> {
    pub topic: &'a str,
    pub records: Vec<&'a Message>,
    pub is_whole: bool,
}

impl<'a> Baseline<'a> {
    pub fn of(reading: &'a Reading, least: usize) -> Check<Self> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for record in &reading.records {
            topics.entry(&*record.topic).or_default().push(record);
        }
        match topics.into_iter().max_by_key(|(_, records)| records.len()) {
            Some((topic, records)) if records.len() >= least => Ok(Self {
                topic,
                records,
                is_whole: reading.is_whole,
            }),
            Some(_) => Err(unchecked("no topic gave two records; give it more input")),
            None => Err(nothing_came(reading)),
        }
    }

    /// The first, a middle one and the last.
    pub fn places(&self) -> Vec<usize> {
        let mut places = vec![0, self.records.len() / 2, self.records.len() - 1];
        places.dedup();
        places
    }

    /// Checks that the session goes on with the record at `next`. A source whose values differ
    /// from one reading to the next is not `steady`, and is held to its ids alone.
    pub async fn goes_on(
        &self,
        session: &mut SourceSession,
        next: usize,
        steady: bool,
        after: &str,
    ) -> Check {
        let due = &self.records[next..self.records.len().min(next + COMPARED)];
        let reading = self.read(session, due.len(), after).await?;
        let Some(first) = reading.records.first() else {
            let ended = format!("{after}, it ended; record {} was due", next + 1);
            return match due.is_empty() || reading.is_whole {
                true => require(due.is_empty(), ended),
                false => Err(nothing_came(&reading)),
            };
        };
        if due.is_empty() {
            let is_new = self.number(&first.id).is_none();
            return require(is_new, format!("{after}, {} came again", self.name(first)));
        }
        for (number, (due, came)) in (next + 1..).zip(due.iter().zip(&reading.records)) {
            let came_name = self.name(came);
            require(
                came.id == due.id,
                format!("{after}, {came_name} came where record {number} was due"),
            )?;
            require(
                !steady || came.record.value == due.record.value,
                format!("{after}, the id of record {number} came with another value"),
            )?;
        }
        Ok(())
    }

    pub async fn read(
        &self,
        session: &mut SourceSession,
        due: usize,
        after: &str,
    ) -> Check<Reading> {
        let wanted = Wanted::next(Some(self.topic), due);
        session.read(wanted).await.map_err(|why| NotPassed {
            detail: format!("{after}, {}", why.detail),
            ..why
        })
    }

    fn number(&self, id: &MessageId) -> Option<usize> {
        let index = self.records.iter().position(|record| record.id == *id);
        index.map(|index| index + 1)
    }

    pub fn name(&self, record: &Message) -> String {
        match self.number(&record.id) {
            Some(number) => format!("record {number}"),
            None => format!("the new id {}", record.id),
        }
    }

    pub fn describe(&self, what: &str, index: usize) -> String {
        format!("{what} record {} of {:?}", index + 1, self.topic)
    }
}

pub(super) fn nothing_came(reading: &Reading) -> NotPassed {
    match &reading.trouble {
        Some(error) => unchecked(format!("no record came, and it reported {error}")),
        None => unchecked("no record came; give it some input"),
    }
}
