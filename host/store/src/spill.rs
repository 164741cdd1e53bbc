//! A file for the records of a long transaction, in case they have to be sent again.
//!
//! It has no name and is never synced, so the system frees it when its last extent is dropped, or
//! the process dies.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use penstock_core::{Batch, Error, code};

use crate::{codec, disk};

/// Left free for the commit that ends the transaction, and for whatever else shares the disk.
const LEAST_FREE_BYTES: u64 = 256 << 20;

pub struct Spill {
    file: Arc<File>,
    end: u64,
    buffer: Vec<u8>,
}

/// Where one batch lies.
#[derive(Clone)]
pub struct Extent {
    file: Arc<File>,
    start: u64,
    len: usize,
}

impl Spill {
    /// Gives the one in `slot`, which is made if there is none, unless the disk is nearly full.
    pub fn ready<'a>(slot: &'a mut Option<Self>, folder: &Path) -> io::Result<&'a mut Self> {
        if disk::free_bytes(folder) < LEAST_FREE_BYTES {
            return Err(io::Error::other("its disk is nearly full"));
        }
        let spill = match slot.take() {
            Some(spill) => spill,
            None => Self {
                file: Arc::new(tempfile::tempfile_in(folder)?),
                end: 0,
                buffer: Vec::new(),
            },
        };
        Ok(slot.insert(spill))
    }

    pub fn put(&mut self, batch: &Batch, numbers: &[u64]) -> io::Result<Extent> {
        self.buffer.clear();
        codec::encode_whole(&mut self.buffer, batch, numbers);
        let (file, start, len) = (self.file.clone(), self.end, self.buffer.len());
        file.write_all_at(&self.buffer, start)?;
        self.end += len as u64;
        Ok(Extent { file, start, len })
    }
}

impl Extent {
    pub fn read(&self) -> Result<(Batch, Vec<u64>), Error> {
        let mut bytes = vec![0; self.len];
        let read = self.file.read_exact_at(&mut bytes, self.start);
        read.and_then(|()| codec::decode_whole(&bytes).ok_or(io::ErrorKind::InvalidData.into()))
            .map_err(|why| {
                let message =
                    format!("cannot read uncommitted records from the state folder: {why}");
                Error::transient(code::STATE_UNAVAILABLE, message)
            })
    }
}
