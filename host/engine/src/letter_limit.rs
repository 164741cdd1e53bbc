//! Stops a pipeline before its dead letters fill the disk.

use bytesize::ByteSize;
use penstock_core::{DEAD_LETTERS, Error, Stage};
use penstock_store::letter_size;

use super::writer::{Owner, Writer};
use super::{Halt, Step};

const DEAD_LETTERS_FULL: &str = "dead-letters-full";

impl Writer {
    /// The first source record whose letter the state folder has no room for, and the failure to
    /// report. The transaction's letters have to be in order.
    pub async fn beyond_letter_limit(&mut self) -> Result<Option<(u64, Halt)>, Halt> {
        // A replay's letters take the place of those that it read.
        if matches!(self.owner, Owner::Replay { .. }) || self.open.letters().next().is_none() {
            return Ok(None);
        }
        let journal = &self.journal;
        let mut bytes = journal.letter_bytes().await.map_err(Halt::state)?;
        let post = self.courier.as_ref().map(|courier| &courier.post);
        let first = (self.open.letters())
            .filter(|(key, _)| post.is_none_or(|post| post.stays_local(key)))
            .find(|(_, letter)| {
                bytes += letter_size(letter);
                bytes > journal.max_letter_bytes
            });
        Ok(first.map(|((ordinal, ..), letter)| {
            let message = format!(
                "the dead letters have reached their limit of {}, so there is no room for {} ({}). \
                 Make room with `penstock dead replay` or `penstock dead purge`, or raise \
                 `max_bytes` in [dead_letters]. The next run begins at that record",
                ByteSize(journal.max_letter_bytes),
                letter.place().unwrap_or_default(),
                letter.error.code,
            );
            let step = Step::new(Stage::Write, DEAD_LETTERS, "penstock");
            (
                ordinal,
                Halt::failed(&step, Error::fatal(DEAD_LETTERS_FULL, message)),
            )
        }))
    }
}
