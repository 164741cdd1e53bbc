//! `stat`. WASI hands each half of it to another thread, and a plugin that watches files for changes
//! asks at every read or write, and for every file of a folder.

use std::fs::File;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use wasmtime_wasi::filesystem::{self, Descriptor, WasiFilesystemCtxView};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorStat, HostDescriptor as _, MetadataHashValue, PathFlags,
};

use super::device::on_local_disk;
use super::view::{Answer, Files, Handle, again, answer};

pub async fn stat(files: Files<'_>, (file,): (Handle,)) -> Answer<DescriptorStat> {
    on_the_spot(files, file, None, async |wasi, file| wasi.stat(file).await).await
}

pub async fn metadata_hash(files: Files<'_>, (file,): (Handle,)) -> Answer<MetadataHashValue> {
    on_the_spot(files, file, None, async |wasi, file| {
        wasi.metadata_hash(file).await
    })
    .await
}

pub async fn stat_at(
    files: Files<'_>,
    (folder, flags, path): (Handle, PathFlags, String),
) -> Answer<DescriptorStat> {
    let own = path.clone();
    on_the_spot(files, folder, Some(&path), async move |wasi, folder| {
        wasi.stat_at(folder, flags, own).await
    })
    .await
}

pub async fn metadata_hash_at(
    files: Files<'_>,
    (folder, flags, path): (Handle, PathFlags, String),
) -> Answer<MetadataHashValue> {
    let own = path.clone();
    on_the_spot(files, folder, Some(&path), async move |wasi, folder| {
        wasi.metadata_hash_at(folder, flags, own).await
    })
    .await
}

/// Has WASI answer on this thread if that cannot wait, by lending it a descriptor that may block.
/// With a `path`, the question is about a file in the folder `file`.
async fn on_the_spot<'a, T>(
    Files { mut wasi, .. }: Files<'a>,
    file: Handle,
    path: Option<&str>,
    ask: impl AsyncFnOnce(&mut WasiFilesystemCtxView<'a>, Handle) -> FsResult<T>,
) -> Answer<T> {
    let entry = wasi.table.get_mut(&file)?;
    let quick = match (&*entry, path) {
        (Descriptor::File(open), None) if on_local_disk(&open.file).is_some() => {
            let lend = |copy| filesystem::File::new(copy, open.perms, open.open_mode, true);
            open.file.try_clone().ok().map(lend).map(Descriptor::File)
        }
        (Descriptor::Dir(open), Some(path)) if is_at_hand(&open.dir, path) => {
            let lend = |copy| filesystem::Dir::new(copy, open.perms, open.open_mode, true);
            open.dir.try_clone().ok().map(lend).map(Descriptor::Dir)
        }
        _ => None,
    };
    let Some(quick) = quick else {
        return answer(ask(&mut wasi, file).await);
    };
    let usual = std::mem::replace(entry, quick);
    let found = ask(&mut wasi, again(&file)).await;
    *wasi.table.get_mut(&file)? = usual;
    answer(found)
}

/// Whether the kernel has the whole way to a file on a local disk in memory. The file is only
/// located, not opened, so closing it drops none of this process's locks on it.
fn is_at_hand(folder: &File, path: &str) -> bool {
    let way = ResolveFlags::CACHED
        | ResolveFlags::BENEATH
        | ResolveFlags::NO_XDEV
        | ResolveFlags::NO_SYMLINKS;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = openat2(folder, path, flags, Mode::empty(), way);
    found.is_ok_and(|found| on_local_disk(&found.into()).is_some())
}
