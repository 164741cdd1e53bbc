//! `stat`. WASI hands each half of it to another thread, and a plugin that watches files for changes
//! asks at every read or write, and for every file of a folder.

use std::fs::File;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use wasmtime::Result;
use wasmtime_wasi::filesystem::{self, Descriptor};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorStat, HostDescriptor as _, MetadataHashValue, PathFlags,
};

use super::device::on_local_disk;
use super::view::{Answer, Files, Handle, again, answer};

/// A path within a folder.
type At = (Handle, PathFlags, String);

pub async fn stat(mut files: Files<'_>, (file,): (Handle,)) -> Answer<DescriptorStat> {
    let usual = lend(&mut files, &file, None)?;
    let found = files.wasi.stat(again(&file)).await;
    take_back(files, &file, usual).and(answer(found))
}

pub async fn hash(mut files: Files<'_>, (file,): (Handle,)) -> Answer<MetadataHashValue> {
    let usual = lend(&mut files, &file, None)?;
    let found = files.wasi.metadata_hash(again(&file)).await;
    take_back(files, &file, usual).and(answer(found))
}

pub async fn stat_at(mut files: Files<'_>, (folder, flags, path): At) -> Answer<DescriptorStat> {
    let usual = lend(&mut files, &folder, Some(&path))?;
    let found = files.wasi.stat_at(again(&folder), flags, path).await;
    take_back(files, &folder, usual).and(answer(found))
}

pub async fn hash_at(mut files: Files<'_>, (folder, flags, path): At) -> Answer<MetadataHashValue> {
    let usual = lend(&mut files, &folder, Some(&path))?;
    let found = files.wasi.metadata_hash_at(again(&folder), flags, path);
    let found = found.await;
    take_back(files, &folder, usual).and(answer(found))
}

/// Has WASI answer on this thread if that cannot wait, by lending it a descriptor that may block,
/// and gives the one that was there. With a `path`, the question is about a file in the folder `file`.
fn lend(files: &mut Files, file: &Handle, path: Option<&str>) -> Result<Option<Descriptor>> {
    let entry = files.wasi.table.get_mut(file)?;
    let quick = match (&*entry, path) {
        (Descriptor::File(open), None) if on_local_disk(&open.file).is_some() => {
            let loan = |copy| filesystem::File::new(copy, open.perms, open.open_mode, true);
            open.file.try_clone().ok().map(loan).map(Descriptor::File)
        }
        (Descriptor::Dir(open), Some(path)) if is_at_hand(&open.dir, path) => {
            let loan = |copy| filesystem::Dir::new(copy, open.perms, open.open_mode, true);
            open.dir.try_clone().ok().map(loan).map(Descriptor::Dir)
        }
        _ => None,
    };
    Ok(quick.map(|quick| std::mem::replace(entry, quick)))
}

fn take_back(files: Files, file: &Handle, usual: Option<Descriptor>) -> Result<()> {
    if let Some(usual) = usual {
        *files.wasi.table.get_mut(file)? = usual;
    }
    Ok(())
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
