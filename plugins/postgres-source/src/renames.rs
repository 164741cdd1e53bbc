//! Follows a table's rows from one topic to another, as when it is renamed, or is detached or
//! attached as a partition, so that none is read twice.
//!
//! The state names the topic under which each table is read, by the table's object id.

use std::collections::BTreeMap;

use penstock_sdk::{Error, Queue, code};

use crate::catalog::Table;
use crate::id::Place;

pub struct Renames<'a> {
    prefix: String,
    tables: &'a BTreeMap<String, Table>,
    saved: BTreeMap<u32, String>,
    /// A partition that is also read by itself counts as its parent's.
    current: BTreeMap<u32, &'a str>,
}

impl<'a> Renames<'a> {
    pub fn load(database: &str, tables: &'a BTreeMap<String, Table>, queue: &Queue) -> Self {
        let prefix = format!("topic of/{database}, table ");
        let saved = (queue.state().scan(&prefix).into_iter()).filter_map(|(key, topic)| {
            let oid = key[prefix.len()..].parse().ok();
            oid.zip(String::from_utf8(topic).ok())
        });
        let mut largest_last: Vec<_> = tables.iter().collect();
        largest_last.sort_by_key(|(_, table)| table.members.len());
        let current = (largest_last.into_iter())
            .flat_map(|(topic, table)| table.members.iter().map(move |oid| (*oid, &**topic)));
        Self {
            saved: saved.collect(),
            current: current.collect(),
            prefix,
            tables,
        }
    }

    /// Hands positions on, and gives the error of each topic that would repeat rows.
    pub fn follow(
        &self,
        places: &mut BTreeMap<String, Place>,
        queue: &mut Queue,
    ) -> BTreeMap<String, Error> {
        let mut conflicts = BTreeMap::new();
        for (topic, table) in self.tables {
            let read_as = |oid: &u32| {
                let other = self.saved.get(oid).filter(|other| *other != topic)?;
                let place = places.get(other).filter(|place| !place.is_start())?;
                (self.current[oid] == topic).then_some((other, place))
            };
            let before = read_as(&table.oid);
            let mut others = table.members.iter().filter_map(read_as);
            let is_foreign = |other: &String| {
                before.is_none_or(|(before, _)| before != other) && !self.tables.contains_key(other)
            };
            if let Some((other, _)) = others.find(|(other, _)| is_foreign(other)) {
                let message = format!(
                    "{topic} has a partition whose rows were read as {other}, and one position \
                     cannot tell which those are; say with `penstock seek` where to go on"
                );
                conflicts.insert(topic.clone(), Error::fatal(code::HISTORY_LOST, message));
                continue;
            }
            let inherited = before.map(|(_, place)| place.clone());
            if let Some(place) = inherited.filter(|_| !places.contains_key(topic)) {
                if let Place::After(id) = &place {
                    queue.advance(topic, id);
                }
                places.insert(topic.clone(), place);
            }
            self.claim(topic, queue);
        }
        for oid in (self.saved.keys()).filter(|oid| !self.current.contains_key(oid)) {
            self.save(*oid, None, queue);
        }
        conflicts
    }

    /// After an operator's seek, the topic's position is of its present tables and no others.
    pub fn reset(&self, topic: &str, queue: &mut Queue) {
        for (oid, saved) in &self.saved {
            if saved == topic && self.current.get(oid) != Some(&topic) {
                self.save(*oid, None, queue);
            }
        }
        self.claim(topic, queue);
    }

    /// The table itself goes last, since until then a restart hands the position on again.
    fn claim(&self, topic: &str, queue: &mut Queue) {
        let table = &self.tables[topic];
        let partitions = table.members.iter().filter(|oid| **oid != table.oid);
        for oid in partitions.chain([&table.oid]) {
            if self.current[oid] == topic && self.saved.get(oid).is_none_or(|old| old != topic) {
                self.save(*oid, Some(topic), queue);
            }
        }
    }

    fn save(&self, oid: u32, topic: Option<&str>, queue: &mut Queue) {
        queue.set_state(&format!("{}{oid}", self.prefix), topic.map(str::as_bytes));
    }
}
