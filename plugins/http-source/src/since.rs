//! Goes on from the greatest value of a field, which many records may share.
//!
//! An API's `since` may mean "from" or "after". Until an answer shows that it means "from", it is
//! asked for the value before the greatest, so that all who share the greatest come either way.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::mem;

use jiff::{Timestamp, ToSpan, civil};
use serde::{Deserialize, Serialize};

/// Compared as a number or a time if both sides are one, and otherwise as text.
#[derive(Clone, Serialize, Deserialize)]
pub struct Value(pub String);

/// How many records have each hash.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally(BTreeMap<u64, u32>);

#[derive(Default, Serialize, Deserialize)]
pub struct Since {
    /// What the API is asked for.
    pub asked: Option<Value>,
    /// The greatest value of the earlier rounds, and the records that had it.
    pub mark: Option<Value>,
    delivered: Tally,
    round: Round,
}

/// One pass through the pages, which may come in either order.
#[derive(Default, Serialize, Deserialize)]
struct Round {
    greatest: Option<Value>,
    with_greatest: Tally,
    second: Option<Value>,
    is_inclusive: bool,
    has_news: bool,
}

impl Since {
    /// Notes a record, and says whether it is new.
    pub fn is_new(&mut self, value: &Option<Value>, hash: u64) -> bool {
        let round = &mut self.round;
        round.is_inclusive |= *value <= self.asked;
        if *value > round.greatest {
            round.second = mem::replace(&mut round.greatest, value.clone());
            round.with_greatest = Tally::default();
        }
        if *value == round.greatest {
            round.with_greatest.add(hash, 1);
        } else if *value > round.second {
            round.second.clone_from(value);
        }
        let is_new = *value > self.mark || (*value == self.mark && !self.delivered.take(hash));
        round.has_news |= is_new;
        is_new
    }

    /// Says whether the round got any further.
    pub fn end_round(&mut self) -> bool {
        let round = mem::take(&mut self.round);
        if round.greatest > self.mark {
            (self.mark, self.delivered) = (round.greatest, round.with_greatest);
        } else if round.greatest == self.mark {
            for (hash, count) in round.with_greatest.0 {
                self.delivered.add(hash, count);
            }
        }
        let next = if round.is_inclusive {
            self.mark.clone()
        } else {
            round.second
        };
        let has_moved = next > self.asked;
        if has_moved {
            self.asked = next;
        }
        round.has_news || has_moved
    }

    /// What to ask for to get only records beyond the mark.
    pub fn beyond(&self) -> Option<String> {
        let Value(mark) = self.mark.as_ref()?;
        Some(if self.asked != self.mark {
            mark.clone()
        } else if let Ok(number) = mark.parse::<i128>() {
            number.saturating_add(1).to_string()
        } else if let Ok(number) = mark.parse::<f64>() {
            (number + 1.0).to_string()
        } else {
            later(mark).unwrap_or_else(|| format!("{mark}z"))
        })
    }
}

/// The next day or second, in the same notation.
fn later(time: &str) -> Option<String> {
    if let Ok(date) = civil::Date::strptime("%F", time) {
        return Some(date.tomorrow().ok()?.to_string());
    }
    let (seconds, rest) = time.split_at_checked("2000-01-01T00:00:00".len())?;
    let next = seconds
        .parse::<civil::DateTime>()
        .ok()?
        .checked_add(1.second())
        .ok()?;
    Some(next.to_string().replace('T', seconds.get(10..11)?) + rest)
}

impl Tally {
    pub fn add(&mut self, hash: u64, count: u32) {
        *self.0.entry(hash).or_default() += count;
    }

    /// Takes one away, if there is one.
    pub fn take(&mut self, hash: u64) -> bool {
        let count = self.0.get_mut(&hash).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_some()
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        fn by<T: std::str::FromStr + PartialOrd>(a: &str, b: &str) -> Option<Ordering> {
            a.parse::<T>().ok()?.partial_cmp(&b.parse().ok()?)
        }
        let ways = [by::<i128>, by::<f64>, by::<Timestamp>, by::<String>];
        ways.iter().find_map(|way| way(&self.0, &other.0))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}
