//! `stat` on an open file. WASI hands each half of it to another thread, and a plugin that watches
//! its file for changes asks at every read or write.

use std::fs::File;

use rustix::fs::{AtFlags, FileType, StatxFlags, statx};
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{self, Descriptor, WasiFilesystemView as _};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorStat, HostDescriptor as _, MetadataHashValue,
};

use super::{Answer, again, answer};
use crate::sandbox::instance::State;

/// The two numbers of a device, and that of a file on it.
pub(super) type Inode = (u32, u32, u64);

pub(in crate::sandbox) async fn stat(
    state: &mut State,
    file: Resource<Descriptor>,
) -> Answer<DescriptorStat> {
    let usual = put_on_the_spot(state, &file)?;
    let found = state.filesystem().stat(again(&file)).await;
    conclude(state, &file, usual, found)
}

pub(in crate::sandbox) async fn metadata_hash(
    state: &mut State,
    file: Resource<Descriptor>,
) -> Answer<MetadataHashValue> {
    let usual = put_on_the_spot(state, &file)?;
    let found = state.filesystem().metadata_hash(again(&file)).await;
    conclude(state, &file, usual, found)
}

/// `None` for all but a plain file on a block device. Network and FUSE file systems, which may never
/// answer, have none. This asks only for what the kernel has cached, so it does not wait for them.
pub(super) fn on_block_device(file: &File) -> Option<Inode> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let found = statx(file, "", flags, StatxFlags::TYPE | StatxFlags::INO).ok()?;
    let is_plain = FileType::from_raw_mode(found.stx_mode.into()) == FileType::RegularFile;
    let inode = (found.stx_dev_major, found.stx_dev_minor, found.stx_ino);
    (is_plain && found.stx_dev_major != 0).then_some(inode)
}

/// Has WASI answer on this thread if that cannot wait, and gives the descriptor to put back.
fn put_on_the_spot(
    state: &mut State,
    file: &Resource<Descriptor>,
) -> wasmtime::Result<Option<Descriptor>> {
    let entry = state.table.get_mut(file)?;
    if let Descriptor::File(open) = entry
        && on_block_device(&open.file).is_some()
        && let Ok(copy) = open.file.try_clone()
    {
        let quick = filesystem::File::new(copy, open.perms, open.open_mode, true);
        return Ok(Some(std::mem::replace(entry, Descriptor::File(quick))));
    }
    Ok(None)
}

fn conclude<T>(
    state: &mut State,
    file: &Resource<Descriptor>,
    usual: Option<Descriptor>,
    found: FsResult<T>,
) -> Answer<T> {
    if let Some(usual) = usual {
        *state.table.get_mut(file)? = usual;
    }
    answer(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_pipes_and_files_with_no_device_are_left_to_another_thread() {
        let pipe = std::os::fd::OwnedFd::from(std::io::pipe().unwrap().0);
        assert_eq!(on_block_device(&pipe.into()), None);
        for path in ["/", "/dev/null", "/proc/self/status"] {
            assert_eq!(on_block_device(&File::open(path).unwrap()), None, "{path}");
        }
    }
}
