//! WASI's calls that find and make things by path, with two checks of our own: the host's files
//! stay closed, and a read-only file system is called that. WASI calls it an I/O error.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt as _};
use rustix::fs::{AtFlags, StatVfsMountFlags, StatxFlags, fstatvfs, statx};
use tokio::task::spawn_blocking;
use wasmtime_wasi::p2::FsError;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, ErrorCode, HostDescriptor as _, OpenFlags, PathFlags,
};

use super::view::{Answer, Files, Handle, again, answer};

pub async fn open_at(
    mut files: Files<'_>,
    (folder, follow, path, how, rights): (Handle, PathFlags, String, OpenFlags, DescriptorFlags),
) -> Answer<Handle> {
    // To close any descriptor of the database drops SQLite's locks for the whole process. One that
    // only locates a file does not, so that comes first.
    let (start, private) = (files.get(&folder)?, files.private.clone());
    let (base, name) = (start.clone(), path.clone());
    let look = move || locate(&base, name.as_ref()).map(|found| (private.owner(&found), found));
    let seen = spawn_blocking(look).await?;
    if let Some((Some(owner), found)) = &seen {
        return refuse(&files, &path, owner, found);
    }

    let wasi = &mut files.wasi;
    let opening = wasi.open_at(folder, follow, path.clone(), how, rights);
    let handle = match opening.await {
        Ok(handle) => handle,
        Err(error) => return explain(error, start, path).await,
    };
    let opened = files.get(&handle)?;
    let is_same = |found: &File| inode(found).is_some_and(|found| Some(found) == inode(&opened));
    if seen.is_some_and(|(_, found)| is_same(&found)) {
        return Ok((Ok(handle),));
    }
    // The file is new, or the path has come to lead elsewhere.
    let (private, second) = (files.private.clone(), opened.clone());
    let Some(owner) = spawn_blocking(move || private.owner(&second)).await? else {
        return Ok((Ok(handle),));
    };
    // It can never be closed.
    std::mem::forget(files.wasi.table.delete(handle)?);
    refuse(&files, &path, owner, &opened)
}

pub async fn create_folder(mut files: Files<'_>, (folder, path): (Handle, String)) -> Answer<()> {
    let start = files.get(&folder)?;
    match files.wasi.create_directory_at(folder, path.clone()).await {
        Ok(()) => Ok((Ok(()),)),
        Err(error) => explain(error, start, path).await,
    }
}

/// The text of a symbolic link, also where it is an absolute path, which WASI withholds. A guest
/// still cannot follow such a link, but it can open the target through a grant that covers it.
pub async fn readlink_at(mut files: Files<'_>, (folder, path): (Handle, String)) -> Answer<String> {
    let told = answer(files.wasi.readlink_at(again(&folder), path.clone()).await)?;
    if !matches!(told, (Err(ErrorCode::NotPermitted),)) {
        return Ok(told);
    }
    let folder = files.get(&folder)?;
    // Like WASI, this refuses a path that leaves the folder on its way to the link.
    let read = move || Dir::from_std_file(folder.try_clone()?).read_link_contents(path);
    let target = spawn_blocking(read).await?;
    match target.map(|it| it.into_os_string().into_string()) {
        Ok(Ok(target)) => Ok((Ok(target),)),
        _ => Ok(told),
    }
}

/// A folder looks missing, so that a glob passes over it. A file was asked for by name.
fn refuse<T>(files: &Files, path: &str, owner: &str, found: &File) -> Answer<T> {
    files.advice.refuse_path(path, owner);
    Ok((Err(match found.metadata()?.is_dir() {
        true => ErrorCode::NoEntry,
        false => ErrorCode::NotPermitted,
    }),))
}

async fn explain<T>(error: FsError, start: Arc<File>, path: String) -> Answer<T> {
    let is_read_only = move || {
        let nearest = (Path::new(&path).ancestors()).find_map(|path| locate(&start, path));
        fstatvfs(nearest.as_ref().unwrap_or(&start))
            .is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
    };
    let code = error.downcast()?;
    match code == ErrorCode::Io && spawn_blocking(is_read_only).await? {
        true => Ok((Err(ErrorCode::ReadOnly),)),
        false => Ok((Err(code),)),
    }
}

/// Follows `path` as WASI would, without opening what it leads to.
fn locate(start: &File, path: &Path) -> Option<File> {
    let start = start.metadata().ok()?.is_dir().then(|| start.try_clone())?;
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_PATH);
    let found = Dir::from_std_file(start.ok()?).open_with(path, &options);
    Some(found.ok()?.into_std())
}

/// It never waits for the file system.
fn inode(file: &File) -> Option<(u32, u32, u64)> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let found = statx(file, "", flags, StatxFlags::INO).ok()?;
    Some((found.stx_dev_major, found.stx_dev_minor, found.stx_ino))
}
