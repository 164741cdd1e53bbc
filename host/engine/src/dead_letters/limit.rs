//! Stops a pipeline before its dead letters fill the disk.

use bytesize::ByteSize;
use penstock_core::{DEAD_LETTERS, Error, Stage};
use penstock_store::{Journal, letter_size};

use super::letter::PendingLetter;
use crate::call::Step;
use crate::errors::Halt;

const DEAD_LETTERS_FULL: &str = "dead-letters-full";

/// The first source record whose letter the state folder has no room for, and the failure to report.
pub async fn first_beyond_limit(
    journal: &Journal,
    letters: &[&PendingLetter],
) -> Result<Option<(u64, Halt)>, Halt> {
    if letters.is_empty() {
        return Ok(None);
    }
    let mut bytes = journal.letter_bytes().await.map_err(Halt::state)?;
    let first = letters.iter().find(|letter| {
        bytes += letter_size(&letter.new.incident);
        bytes > journal.max_letter_bytes
    });
    Ok(first.map(|PendingLetter { ordinal, new }| {
        let message = format!(
            "the dead letters have reached their limit of {}, so there is no room for {} ({}). \
             Make room with `penstock dead replay` or `penstock dead purge`, or raise \
             `max_bytes` in [dead_letters]. The next run begins at that record",
            ByteSize(journal.max_letter_bytes),
            new.incident.place().unwrap_or_default(),
            new.incident.error.code,
        );
        let step = Step::new(Stage::Write, DEAD_LETTERS, "penstock");
        let halt = Halt::failed(&step, Error::fatal(DEAD_LETTERS_FULL, message));
        (*ordinal, halt)
    }))
}
