//! An open file, as the input of a reader.

use std::fs::File;
use std::rc::Rc;

use penstock_sdk::codecs::decode::{
    Extent, Input, Options, Origin, ReadError, ReadResult, Unpacked,
};

use crate::deadline::Deadline;
use crate::disk::{self, Stat};

/// A file up to this size is read once, where it would otherwise take five calls to the host.
const SNAPSHOT: u64 = if cfg!(test) { 16 } else { 8 << 10 };

/// An open file, as it was when scanned.
#[derive(Clone)]
pub struct OpenFile {
    path: String,
    pub file: Rc<File>,
    /// For an archive, which is any file that has to be unpacked, the size is that of its text, which is all that reading shows of it.
    pub stat: Stat,
    /// What a look at the file showed.
    pub on_disk: Stat,
    /// The file when it was last read. It may have grown since the scan.
    latest: Stat,
    /// It will not grow, so a last row needs no line end.
    pub is_whole: bool,
    archive: Option<Rc<Unpacked<OpenFile>>>,
    /// All the bytes of a small file.
    snapshot: Option<Rc<[u8]>>,
}

impl OpenFile {
    /// Takes over `held` if that is the same file.
    pub async fn new(
        path: &str,
        stat: Stat,
        held: Option<&OpenFile>,
        options: &Options,
        deadline: &Deadline,
    ) -> ReadResult<OpenFile> {
        let failed = |error| disk::read_error(path, error);
        let held = held.filter(|held| held.stat.identity == stat.identity);
        let file = match held {
            Some(held) => held.file.clone(),
            None => Rc::new(File::open(path).map_err(failed)?),
        };
        if held.is_none() && disk::stat(&file).map_err(failed)?.identity != stat.identity {
            return Err(ReadError::Changed);
        }
        let mut opened = OpenFile {
            path: path.to_owned(),
            file,
            stat,
            on_disk: stat,
            latest: stat,
            is_whole: false,
            archive: None,
            snapshot: None,
        };
        if stat.size <= SNAPSHOT {
            opened.snapshot = Some(opened.read(0, stat.size)?.into());
        }
        match held.filter(|held| held.on_disk == stat) {
            Some(held) => opened.archive = held.archive.clone(),
            None => opened.unpack(options, deadline).await?,
        }
        if let Some(archive) = &opened.archive {
            (opened.stat.size, opened.snapshot) = (archive.size(), None);
            opened.latest = opened.stat;
        }
        Ok(opened)
    }

    /// If the file is an archive, turns to its text, once all of that is verified.
    async fn unpack(&mut self, options: &Options, deadline: &Deadline) -> ReadResult<()> {
        let Some(mut archive) = Unpacked::new(self.clone(), options)? else {
            return Ok(());
        };
        while !archive.verify_more()? {
            deadline.pause().await;
        }
        self.archive = Some(Rc::new(archive));
        Ok(())
    }

    pub fn is_archive(&self) -> bool {
        self.archive.is_some()
    }

    pub fn has_grown(&self) -> bool {
        self.latest != self.stat
    }

    pub fn stat_now(&self) -> ReadResult<Stat> {
        let now = disk::stat(&self.file).map_err(|error| disk::read_error(&self.path, error))?;
        match &self.archive {
            None => Ok(now),
            Some(_) if self.on_disk == now => Ok(self.stat),
            Some(_) => Err(ReadError::Changed),
        }
    }

    /// Checks that it is still the file that was scanned, or with `may_grow` a longer one.
    pub fn refresh(&mut self, may_grow: bool) -> ReadResult<()> {
        self.latest = self.stat_now()?;
        if self.has_grown() && !(may_grow && self.latest.grew_from(&self.stat)) {
            return Err(ReadError::Changed);
        }
        Ok(())
    }

    /// Gets ready to read at `offset`, or the guard before it. In an archive that takes time.
    pub async fn reach(&self, offset: u64, deadline: &Deadline) -> ReadResult<()> {
        while !self.approach(offset.saturating_sub(2 * Self::LOOKBACK))? {
            deadline.pause().await;
        }
        Ok(())
    }

    /// The same as [`Input::checksum`], for a range of any length.
    pub async fn sum(&self, mut start: u64, end: u64, deadline: &Deadline) -> ReadResult<u64> {
        let mut total = 0_u64;
        // The guest's memory never shrinks, and a plain file is read as fast in small steps.
        let step = if self.is_archive() {
            Self::CHUNK
        } else {
            Self::CHUNK / 4
        };
        self.reach(start, deadline).await?;
        while start < end {
            // On a boundary, so that an archive does not have to go back for a word's first bytes.
            let stop = end.min((start + 1).next_multiple_of(step));
            total = total.wrapping_add(self.checksum(start, stop)?);
            start = stop;
            if start < end {
                deadline.pause().await;
            }
        }
        Ok(total)
    }
}

impl Input for OpenFile {
    // Tests use small sizes, and an odd one, so that every kind of row meets the edge.
    #[cfg(test)]
    const CHUNK: u64 = 509;
    #[cfg(test)]
    const LOOKBACK: u64 = 64;

    const HOW_TO_SKIP: &str = "narrow `path` to leave it out";

    fn name(&self) -> &str {
        &self.path
    }

    #[inline]
    fn size(&self) -> u64 {
        self.stat.size
    }

    fn extent(&self) -> Extent {
        match self.is_whole && !self.has_grown() {
            true => Extent::Whole,
            false => Extent::Growing,
        }
    }

    fn origin(&self) -> Origin {
        (self.archive.as_ref()).map_or(Origin::Text, |archive| archive.origin())
    }

    fn approach(&self, offset: u64) -> ReadResult<bool> {
        (self.archive.as_ref()).map_or(Ok(true), |archive| archive.approach(offset))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> ReadResult<()> {
        if let Some(snapshot) = &self.snapshot {
            let bytes = snapshot.get(offset as usize..offset as usize + buffer.len());
            buffer.copy_from_slice(bytes.ok_or(ReadError::Changed)?);
            return Ok(());
        }
        match &self.archive {
            Some(archive) => archive.read_at(offset, buffer),
            None => disk::read_at(&self.file, offset, buffer)
                .map_err(|error| disk::read_error(&self.path, error)),
        }
    }

    /// Had the file been truncated and written again, the chunk would be another file's bytes.
    fn check_unchanged(&mut self, offset: u64, guard: Option<u64>) -> ReadResult<()> {
        let now = self.stat_now()?;
        let is_longer = now.size > self.latest.size;
        if now != self.latest && !(is_longer && Some(self.guard(offset)?) == guard) {
            return Err(ReadError::Changed);
        }
        self.latest = now;
        Ok(())
    }
}
