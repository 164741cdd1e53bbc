//! Holds a store to its limit.

use bytesize::ByteSize;

use super::{BEYOND_TEXT, Inner, Value, now};
use crate::model::{Error, code};

/// What an entry counts besides its key and value, which is about what it takes on disk.
#[doc(hidden)]
pub const ENTRY_BYTES: usize = 48;

impl Inner {
    /// After a call that has written.
    pub(super) fn check_size(&mut self) -> Result<(), Error> {
        let Some(limit) = self.limit.filter(|_| self.log.staged_bytes > 0) else {
            return Ok(());
        };
        // This overstates it, and costs next to nothing.
        let most = self.committed_size(i64::MIN)? + self.log.bytes as u64;
        if most <= limit || self.size()? <= limit {
            return Ok(());
        }
        let message = format!(
            "its state store would pass the limit of {}; raise `limits.state`, or have its keys \
             expire sooner",
            ByteSize(limit).display().iec()
        );
        Err(Error::fatal(code::STATE_FULL, message))
    }

    fn committed_size(&mut self, time: i64) -> Result<u64, Error> {
        self.committed.as_mut().map_or(Ok(0), |it| it.size(time))
    }

    fn size(&mut self) -> Result<u64, Error> {
        let time = now();
        let size_of = |key: &[u8], value: Option<&Value>| {
            let live = value.filter(|it| it.expires.is_none_or(|end| end > time));
            live.map_or(0, |it| (ENTRY_BYTES + key.len() + it.bytes.len()) as u64)
        };
        let mut size = self.committed_size(time)?;
        for (key, value) in self.log.range(&[], &[BEYOND_TEXT]) {
            let old = self.committed.as_mut().map(|it| it.get(key)).transpose()?;
            size =
                (size + size_of(key, value)).saturating_sub(size_of(key, old.flatten().as_ref()));
        }
        Ok(size)
    }
}
