//! Chooses the stored letters that a replay sends, and the record and the step that each begins with.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use penstock_core::{Error, Letter, Lineage, RecordJson, Stage, code};
use penstock_store::{Filter, Store};
use serde::{Deserialize, Serialize};

/// Which letters to replay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    pub filter: Filter,
    pub limit: Option<u64>,
    /// Changes to the records of letters, by number. With any, only those letters are replayed.
    pub edits: BTreeMap<u64, RecordJson>,
    /// Sends each letter's source record through every transform. An edit is to that record.
    pub from_source: bool,
    /// Also sends letters that would, or might, overwrite newer data or repeat a record.
    pub force: bool,
}

/// How many letters a replay did not send, by reason.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    /// They hold only what the source could not read.
    pub need_edits: u64,
    /// A later record has been written under their key.
    pub superseded: u64,
    /// Nobody knows whether one has.
    pub unknown_key: u64,
    /// Their source record was asked for, and they do not have it.
    pub no_source: u64,
    /// It was split, and other parts of it are delivered or gone.
    pub split: u64,
}

/// A letter whose record is the one to send.
pub struct Chosen {
    pub letter: Letter,
    /// The other letters of its source record, if that is sent for them all.
    pub relatives: Vec<u64>,
    is_source: bool,
}

/// Goes through the chosen letters, oldest first. Letters made meanwhile are not among them.
pub struct Selection<'a> {
    replay: &'a Replay,
    store: &'a Store,
    pipeline: &'a str,
    filter: Filter,
    page: std::vec::IntoIter<Letter>,
    numbers: Range<u64>,
    left: u64,
    /// The relatives of the last letter whose source record was looked up. They share its fate.
    settled: BTreeSet<u64>,
    pub kept: Kept,
}

impl Replay {
    pub async fn select<'a>(
        &'a self,
        store: &'a Store,
        pipeline: &'a str,
    ) -> Result<Selection<'a>, Error> {
        let mut filter = self.filter.clone();
        if filter.letters.is_empty() {
            filter.letters = self.edits.keys().copied().collect();
        }
        Ok(Selection {
            replay: self,
            store,
            pipeline,
            filter,
            page: Vec::new().into_iter(),
            numbers: 1..store.next_letter(pipeline).await?,
            left: self.limit.unwrap_or(u64::MAX),
            settled: BTreeSet::new(),
            kept: Kept::default(),
        })
    }
}

impl Selection<'_> {
    /// The next letter that can be replayed, with its edit put in.
    pub async fn next(&mut self) -> Result<Option<Chosen>, Error> {
        while self.left > 0 {
            if self.page.len() == 0 {
                let after = self.numbers.start - 1;
                let page = self.store.letters(self.pipeline, &self.filter, after);
                self.page = page.await?.into_iter();
            }
            let Some(letter) = self.page.next().filter(|it| it.number < self.numbers.end) else {
                break;
            };
            self.numbers.start = letter.number + 1;
            let edits = &self.replay.edits;
            let is_wanted = edits.is_empty() || edits.contains_key(&letter.number);
            if is_wanted
                && !self.settled.contains(&letter.number)
                && let Some(chosen) = self.choose(letter).await?
            {
                self.left -= 1;
                return Ok(Some(chosen));
            }
        }
        Ok(None)
    }

    async fn choose(&mut self, mut letter: Letter) -> Result<Option<Chosen>, Error> {
        let (own, is_source) = (letter.message().record.clone(), is_as_read(&letter));
        if let Some(lineage) = letter.lineage.as_mut().filter(|it| it.parts == 1) {
            lineage.source.get_or_insert(own);
        }
        let mut chosen = Chosen {
            is_source,
            relatives: Vec::new(),
            letter,
        };
        if self.replay.from_source && !chosen.is_source && !self.go_back(&mut chosen).await? {
            return Ok(None);
        }
        let Letter {
            number, incident, ..
        } = &mut chosen.letter;
        // If its line was left as it was listed, a stump or a raw row must not pass for a record.
        let must_change = incident.is_truncated() || incident.is_raw();
        let is_usable = match (self.replay.edits.get(number), &mut incident.message) {
            (Some(edit), Some(message)) => {
                let edited = edit.clone().apply_to(message.record.clone());
                let edited = edited.map_err(|why| {
                    Error::fatal(code::INVALID_RECORD, format!("letter {number}: {why}"))
                })?;
                let before = std::mem::replace(&mut message.record, edited);
                !must_change || before.value != message.record.value
            }
            _ => !must_change && incident.stage != Stage::Read,
        };
        if !is_usable {
            self.kept.need_edits += 1;
        } else if chosen.letter.superseded && !self.replay.force {
            self.kept.superseded += 1 + chosen.relatives.len() as u64;
        } else {
            if chosen.is_source {
                let source = Some(chosen.letter.message().record.clone());
                chosen.letter.lineage = Some(Lineage::of_whole(source));
            }
            return Ok(Some(chosen));
        }
        Ok(None)
    }

    /// Puts the source record in the place of the letter's own. False if the letter is kept.
    async fn go_back(&mut self, chosen: &mut Chosen) -> Result<bool, Error> {
        let letter = &mut chosen.letter;
        let Lineage {
            parts, mut source, ..
        } = letter.lineage.clone().unwrap_or_default();
        let mut count = 1;
        if parts > 1 {
            let family = self.store.family(self.pipeline, letter).await?;
            (source, letter.superseded) = (family.source, family.superseded);
            chosen.relatives = family.numbers;
            chosen.relatives.retain(|&number| number != letter.number);
            self.settled = chosen.relatives.iter().copied().collect();
            count += chosen.relatives.len() as u64;
        }
        match (source, &mut letter.incident.message) {
            (Some(_), _) if count != u64::from(parts) && !self.replay.force => {
                self.kept.split += count
            }
            (Some(source), Some(message)) => (message.record, chosen.is_source) = (source, true),
            _ => self.kept.no_source += count,
        }
        Ok(chosen.is_source)
    }

    /// The last letter was not sent after all, so it does not count towards the limit.
    pub(crate) fn has_unknown_key(&mut self) {
        self.kept.unknown_key += 1;
        self.left += 1;
    }
}

/// Whether no transform had touched the record.
fn is_as_read(letter: &Letter) -> bool {
    let is_first = letter.incident.stage == Stage::Read || letter.incident.step == "transform-1";
    is_first && (letter.lineage.as_ref()).is_none_or(|it| *it == Lineage::of_whole(None))
}

impl Chosen {
    /// The index of the first transform that it goes through, given their plugins' names. The
    /// pipeline file may have changed since: a transform that moved is followed, and one that is
    /// gone gives way to the next.
    pub fn entry_point(&self, replay: &Replay, transforms: &[String]) -> usize {
        let incident = &self.letter.incident;
        let number = incident.step.strip_prefix("transform-");
        let number = number.and_then(|number| number.parse::<usize>().ok());
        let was = number.unwrap_or(1).saturating_sub(1);
        let same_plugin =
            (0..transforms.len()).filter(|&index| transforms[index] == incident.plugin);
        match incident.stage {
            _ if replay.from_source => 0,
            Stage::Read => 0,
            Stage::Transform => same_plugin
                .min_by_key(|index| index.abs_diff(was))
                .unwrap_or(was.min(transforms.len())),
            Stage::Write => transforms.len(),
        }
    }
}
