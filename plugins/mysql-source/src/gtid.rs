//! Global transaction ids (GTIDs), which a transaction keeps on every server that applies it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{fmt, io};

use mysql_common::binlog::events::GtidEvent;
use serde::{Deserialize, Serialize};

use crate::cursor::Cursor;
use crate::event::{Event, kind};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gtid {
    /// In MySQL a server's UUID, with any tag. In MariaDB `domain-server`.
    pub source: String,
    pub number: u64,
}

/// Transactions. MySQL's are listed in ranges. In each of MariaDB's domains they form one sequence,
/// for which the last stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GtidSet(BTreeMap<String, Vec<Range<u64>>>);

impl Gtid {
    /// For one of [`kind::GTIDS`]. `None` if MySQL has them off.
    pub fn of(event: &Event) -> io::Result<Option<Self>> {
        let (source, number) = match event.kind {
            kind::ANONYMOUS_GTID => return Ok(None),
            kind::MARIADB_GTID => {
                let mut body = Cursor(event.body());
                let (number, domain) = (body.little_endian(8)?, body.little_endian(4)?);
                (format!("{domain}-{}", event.server_id), number)
            }
            _ => {
                let gtid: GtidEvent = event.parse()?;
                let server = uuid::Uuid::from_bytes(gtid.sid());
                match gtid.tag() {
                    Some(tag) => (format!("{server}:{tag}"), gtid.gno()),
                    None => (server.to_string(), gtid.gno()),
                }
            }
        };
        Ok(Some(Self { source, number }))
    }

    /// One of MariaDB's, as `0-1-17`.
    pub fn parse(text: &str) -> Option<Self> {
        let (source, number) = text.trim().rsplit_once('-')?;
        let (source, number) = (source.to_owned(), number.parse().ok()?);
        domain(&source).is_some().then_some(Self { source, number })
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = domain(&self.source).map_or(':', |_| '-');
        write!(formatter, "{}{sign}{}", self.source, self.number)
    }
}

impl GtidSet {
    /// Reads a set as either server shows it. What it accepts is safe between quotes in SQL.
    pub fn parse(text: &str) -> Option<Self> {
        let is_plain = |sign: char| sign.is_ascii_alphanumeric() || "-:_".contains(sign);
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            item.chars().all(is_plain).then_some(())?;
            let Some((server, parts)) = item.split_once(':') else {
                set.insert(&Gtid::parse(item)?);
                continue;
            };
            let mut source = uuid::Uuid::try_parse(server).ok()?.to_string();
            for part in parts.split(':') {
                if !part.starts_with(|sign: char| sign.is_ascii_digit()) {
                    source = format!("{server}:{part}");
                    continue;
                }
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                let end = last.parse::<u64>().ok()?.checked_add(1)?;
                set.add(&source, first.parse().ok()?..end);
            }
        }
        Some(set)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        let has_it = |ranges: &Vec<Range<u64>>| ranges.iter().any(|it| it.contains(&gtid.number));
        match domain(&gtid.source) {
            None => self.0.get(&gtid.source).is_some_and(has_it),
            wanted => (self.0.iter()).any(|(source, it)| domain(source) == wanted && has_it(it)),
        }
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        self.add(&gtid.source, gtid.number..gtid.number.saturating_add(1));
    }

    /// In MariaDB these come after all that the set has of their domain, whatever their numbers.
    pub fn add(&mut self, source: &str, mut numbers: Range<u64>) {
        if numbers.is_empty() {
            return;
        }
        if let Some(own) = domain(source) {
            self.0.retain(|other, _| domain(other) != Some(own));
            numbers.start = 0;
        }
        let ranges = self.0.entry(source.to_owned()).or_default();
        let first = ranges.partition_point(|it| it.end < numbers.start);
        let end = ranges.partition_point(|it| it.start <= numbers.end);
        let join = |all: Range<u64>, it: Range<u64>| all.start.min(it.start)..all.end.max(it.end);
        let joined = ranges.drain(first..end).fold(numbers, join);
        ranges.insert(first, joined);
    }

    pub fn add_all(&mut self, other: &Self) {
        for last in other.lasts() {
            if domain(&last.source).is_none() || !self.contains(&last) {
                let ranges = other.0[&last.source].iter().cloned();
                ranges.for_each(|numbers| self.add(&last.source, numbers));
            }
        }
    }

    /// The last transaction of each source.
    pub fn lasts(&self) -> impl Iterator<Item = Gtid> {
        self.0.iter().filter_map(|(source, ranges)| {
            let (source, number) = (source.clone(), ranges.last()?.end - 1);
            Some(Gtid { source, number })
        })
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |last: Gtid| match domain(&last.source) {
            Some(_) => last.to_string(),
            None => (self.0[&last.source].iter()).fold(last.source, |text, numbers| {
                format!("{text}:{}-{}", numbers.start, numbers.end - 1)
            }),
        };
        formatter.write_str(&self.lasts().map(show).collect::<Vec<_>>().join(","))
    }
}

/// `None` for a source of MySQL's, since a UUID has more hyphens.
fn domain(source: &str) -> Option<&str> {
    let (domain, server) = source.split_once('-')?;
    (!server.contains('-')).then_some(domain)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn sets_are_read_as_servers_show_them() {
        let shown = |text: &str| GtidSet::parse(text).map(|set| set.to_string());
        assert_eq!(
            shown(&format!("{A}:1-5:9:etl:3-4,\n{A}:6")).unwrap(),
            format!("{A}:1-6:9-9,{A}:etl:3-4")
        );
        assert_eq!(shown("7-1-3, 0-2-40").unwrap(), "0-2-40,7-1-3");
        assert_eq!(shown("").unwrap(), "");
        for text in ["?", "0-1", "a:1", "0-1'-3", &format!("{A}:1-")] {
            assert_eq!(shown(text), None, "{text}");
        }
    }

    #[test]
    fn a_domain_is_one_sequence_across_servers() {
        let mut set = GtidSet::parse("0-1-5,1-1-9").unwrap();
        set.insert(&Gtid::parse("0-2-6").unwrap());
        set.add_all(&GtidSet::parse("0-1-5,1-3-10,2-1-1").unwrap());
        assert_eq!(set.to_string(), "0-2-6,1-3-10,2-1-1");
        let has = |text| set.contains(&Gtid::parse(text).unwrap());
        assert!(has("0-1-5") && has("0-2-6") && !has("0-1-7") && !has("3-1-1"));
    }

    #[test]
    fn ranges_hold_just_what_was_added_and_are_joined() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut set, mut model) = (GtidSet::default(), BTreeSet::new());
            for _ in 0..8 {
                let first = random.u64(1..30);
                let numbers = first..first + random.u64(1..5);
                model.extend(numbers.clone());
                set.add(A, numbers);
            }
            assert!(set.0[A].iter().cloned().flatten().eq(model));
            assert!(set.0[A].windows(2).all(|it| it[0].end < it[1].start));
        }
    }
}
