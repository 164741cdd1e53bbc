//! Chooses the stored letters that a replay sends.

use std::collections::BTreeMap;
use std::ops::Range;

use penstock_core::{Error, Letter, RecordJson, Stage, code};
use penstock_store::{Filter, Store};
use serde::{Deserialize, Serialize};

/// Which letters to replay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replay {
    pub filter: Filter,
    pub limit: Option<u64>,
    /// Changes to the records of letters, by number. With any, only those letters are replayed.
    pub edits: BTreeMap<u64, RecordJson>,
    /// Also sends letters that would, or might, overwrite newer data.
    #[serde(default)]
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
            kept: Kept::default(),
        })
    }
}

impl Selection<'_> {
    /// The next letter that can be replayed, with its edit put in.
    pub async fn next(&mut self) -> Result<Option<Letter>, Error> {
        while self.left > 0 {
            if self.page.len() == 0 {
                let after = self.numbers.start - 1;
                let page = self.store.letters(self.pipeline, &self.filter, after);
                self.page = page.await?.into_iter();
            }
            let Some(mut letter) = self.page.next().filter(|it| it.number < self.numbers.end)
            else {
                break;
            };
            let (number, incident) = (letter.number, &mut letter.incident);
            self.numbers.start = number + 1;
            let truncated = incident.is_truncated();
            let is_usable = match (self.replay.edits.get(&number), &mut incident.message) {
                (Some(edit), Some(message)) => {
                    let edited = edit.clone().apply_to(message.record.clone());
                    let edited = edited.map_err(|why| {
                        Error::fatal(code::INVALID_RECORD, format!("letter {number}: {why}"))
                    })?;
                    let before = std::mem::replace(&mut message.record, edited);
                    // If its line was left as it was listed, the stump must not pass for the whole.
                    !truncated || before.value != message.record.value
                }
                _ if !self.replay.edits.is_empty() => continue,
                _ => !truncated && incident.stage != Stage::Read,
            };
            if !is_usable {
                self.kept.need_edits += 1;
            } else if letter.superseded && !self.replay.force {
                self.kept.superseded += 1;
            } else {
                self.left -= 1;
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }

    /// The last letter was not sent after all, so it does not count towards the limit.
    pub(crate) fn has_unknown_key(&mut self) {
        self.kept.unknown_key += 1;
        self.left += 1;
    }
}
