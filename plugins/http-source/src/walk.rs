//! Decides from each answer which records are new, and what to ask for next.

use std::collections::HashSet;
use std::mem;

use penstock_sdk::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::answer::{Answer, Item};
use crate::settings::Settings;
use crate::since::{Since, Tally};

const PAGING_FAILED: &str = "paging-failed";

/// With the newest first, each new record pushes an old one on to a later page. So many are known
/// when they come again.
const REMEMBERED_RECORDS: usize = 1000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Place {
    #[default]
    First,
    Link(String),
    Token(String),
    /// So many pages or records beyond the first.
    Beyond(u64),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    pub place: Place,
    /// The records that this page had when it was last read. The last page is read again as it grows.
    seen: Vec<u64>,
    /// Those of the page before and, with `since`, of earlier ones.
    before: Vec<u64>,
    /// The page before, if a link led here from it.
    back: Option<Place>,
    pub since: Since,
}

/// Where an answer leaves in doubt whether it was cut short, a look beyond it settles that.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stage {
    #[default]
    Read,
    LookBeyond,
    /// There are records beyond, so this page is as full as it gets.
    ReadAgain,
}

#[derive(Default)]
pub struct Walk {
    pub stage: Stage,
    longest: usize,
    was_repeat: bool,
    /// The length of a numbered page that was known to be full.
    full: Option<usize>,
    /// The links and cursors of this round.
    visited: HashSet<u64>,
}

impl Walk {
    /// Leaves the new records in `answer`, and says whether the source has caught up.
    pub fn step(
        &mut self,
        settings: &Settings,
        cursor: &mut Cursor,
        answer: &mut Answer,
    ) -> Result<bool> {
        let stage = mem::take(&mut self.stage);
        if stage == Stage::LookBeyond {
            return Ok(self.look_beyond(settings, cursor, &mem::take(&mut answer.items)));
        }
        // Some APIs answer a number beyond the end with their last page. But with the newest first,
        // a page of new records has that effect too, though not twice in a row.
        let is_repeat =
            settings.counter().is_some() && cursor.before.starts_with(&hashes(&answer.items));
        let was_repeat = mem::replace(&mut self.was_repeat, is_repeat);
        if is_repeat
            && ((was_repeat && stage == Stage::Read) || !may_be_newest_first(&answer.items))
        {
            answer.items.clear();
        }
        let count = answer.items.len();
        let is_one_tie = settings.since.is_some()
            && settings.counter().is_none()
            && cursor.place == Place::First
            && count > 0
            && answer.items.iter().all(|it| it.since == cursor.since.mark);
        cursor.sift(settings, &mut answer.items)?;
        self.longest = self.longest.max(count);

        let next = if settings.offset_param.is_some() {
            (count > 0).then(|| cursor.place.after(count))
        } else if settings.page_param.is_some() {
            if stage == Stage::ReadAgain {
                self.full = self.full.max(Some(count));
            } else if count > 0
                && answer.has_more.is_none()
                && self.full.is_none_or(|it| count < it)
            {
                // It may fill up before the next is read, so it is left only when it is known to be full.
                self.stage = Stage::LookBeyond;
                return Ok(false);
            }
            answer
                .has_more
                .unwrap_or(count > 0)
                .then(|| cursor.place.after(1))
        } else {
            answer.next.take().filter(|next| *next != cursor.place)
        };
        match (next, answer.has_more) {
            (Some(next), None | Some(true)) => {
                return self.go_to(next, settings, cursor).map(|()| false);
            }
            (Some(next @ (Place::Token(_) | Place::Beyond(_))), _) => {
                self.go_to(next, settings, cursor)?
            }
            (None, Some(true)) => {
                return Err(failure(
                    "the API says that more pages follow, but names no next one; check `next`",
                ));
            }
            _ => cursor.step_back(),
        }

        let may_be_cut = count >= self.longest;
        match (
            self.end_round(settings, cursor),
            is_one_tie && may_be_cut,
            stage,
        ) {
            (true, ..) => Ok(!may_be_cut && settings.interval.is_some()),
            (false, false, _) => Ok(true),
            (false, true, Stage::ReadAgain) => Err(failure(&format!(
                "a whole answer of {count} records has one value of `since`, so those behind them \
                 cannot be reached; ask for larger pages in `url`, or set `next`, `page_param` or \
                 `offset_param`"
            ))),
            (false, true, _) => {
                self.stage = Stage::LookBeyond;
                Ok(false)
            }
        }
    }

    fn look_beyond(&mut self, settings: &Settings, cursor: &mut Cursor, items: &[Item]) -> bool {
        let has_more = match settings.page_param {
            None => items.iter().any(|it| it.since > cursor.since.mark),
            Some(_) if hashes(items).starts_with(&cursor.seen) => may_be_newest_first(items),
            Some(_) => !items.is_empty(),
        };
        if has_more {
            self.stage = Stage::ReadAgain;
            return false;
        }
        !self.end_round(settings, cursor) || settings.interval.is_some()
    }

    fn go_to(&mut self, next: Place, settings: &Settings, cursor: &mut Cursor) -> Result<()> {
        if let Place::Link(text) | Place::Token(text) = &next
            && !self.visited.insert(xxh3_64(text.as_bytes()))
        {
            return Err(failure("the pages lead in a circle; check `next`"));
        }
        let has_way_back = matches!(next, Place::Link(_)) && !cursor.seen.is_empty();
        cursor.back = Some(mem::replace(&mut cursor.place, next)).filter(|_| has_way_back);
        if !cursor.seen.is_empty() {
            let earlier = mem::replace(&mut cursor.before, mem::take(&mut cursor.seen));
            let room = REMEMBERED_RECORDS.saturating_sub(cursor.before.len());
            cursor.before.extend(
                earlier
                    .into_iter()
                    .take(room)
                    .filter(|_| settings.since.is_some()),
            );
        }
        Ok(())
    }

    /// Says whether another round by `since` may find more at once.
    fn end_round(&mut self, settings: &Settings, cursor: &mut Cursor) -> bool {
        self.visited.clear();
        if settings.since.is_none() {
            return false;
        }
        *cursor = Cursor {
            since: mem::take(&mut cursor.since),
            ..Cursor::default()
        };
        cursor.since.end_round()
    }
}

impl Place {
    fn after(&self, count: usize) -> Self {
        match self {
            Self::Beyond(passed) => Self::Beyond(passed + count as u64),
            _ => Self::Beyond(count as u64),
        }
    }
}

impl Cursor {
    /// The page before an empty one may not have been full, and is then where new records come.
    fn step_back(&mut self) {
        if let Some(back) = self.back.take().filter(|_| self.seen.is_empty()) {
            (self.place, self.seen) = (back, mem::take(&mut self.before));
        }
    }

    /// Drops the records that were delivered before.
    fn sift(&mut self, settings: &Settings, items: &mut Vec<Item>) -> Result<()> {
        let hashes = hashes(items);
        let shift = hashes
            .iter()
            .position(|hash| self.seen.first() == Some(hash));
        if settings.since.is_none() && self.place != Place::First && shift > Some(0) {
            return Err(failure(
                "the list grows at its start, where reading on from its last page would miss new \
                 records; ask for the oldest first in `url`, or set `since`",
            ));
        }
        let mut seen = Tally::default();
        self.seen.iter().for_each(|&hash| seen.add(hash, 1));
        items.retain(|it| !seen.take(it.hash));
        if settings.since.is_some() {
            let before = HashSet::<_>::from_iter(&self.before);
            items.retain(|it| {
                !(it.has_id && before.contains(&it.hash)) && self.since.is_new(&it.since, it.hash)
            });
        }
        if !hashes.is_empty() {
            let old = mem::replace(&mut self.seen, hashes);
            // With the newest first, those that have left this page will be met on the next.
            if settings.since.is_some() {
                let here = HashSet::<_>::from_iter(&self.seen);
                (self.before).extend(old.into_iter().filter(|it| !here.contains(it)));
            }
        }
        Ok(())
    }
}

fn hashes(items: &[Item]) -> Vec<u64> {
    items.iter().map(|it| it.hash).collect()
}

fn may_be_newest_first(items: &[Item]) -> bool {
    let [first, last] = [items.first(), items.last()].map(|it| it?.since.as_ref());
    first.is_some() && first >= last
}

fn failure(why: &str) -> Error {
    Error::fatal(PAGING_FAILED, why)
}
