//! Opens our own streams on a file, and syncs what they wrote.

use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::filesystem::types::HostDescriptor as _;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsResult};

use super::device::on_local_disk;
use super::reader::Reader;
use super::view::{Answer, Files, Handle, again, answer};

pub type Output = Resource<DynOutputStream>;

// WASI opens each stream first, and so decides what is permitted. Ours then takes its place.

pub fn read(mut files: Files, (file, offset): (Handle, u64)) -> Answer<Resource<DynInputStream>> {
    let opened = files.wasi.read_via_stream(again(&file), offset);
    if let Ok(stream) = &opened {
        *files.wasi.table.get_mut(stream)? = Box::new(Reader::new(files.get(&file)?, offset));
    }
    answer(opened)
}

pub fn write(mut files: Files, (file, offset): (Handle, u64)) -> Answer<Output> {
    let opened = files.wasi.write_via_stream(again(&file), offset);
    widen(files, &file, opened, Some(offset))
}

pub fn append(mut files: Files, (file,): (Handle,)) -> Answer<Output> {
    let opened = files.wasi.append_via_stream(again(&file));
    widen(files, &file, opened, None)
}

fn widen(files: Files, file: &Handle, opened: FsResult<Output>, at: Option<u64>) -> Answer<Output> {
    if let Ok(stream) = &opened
        && let Some(ours) = files.writers.open(stream.rep(), files.get(file)?, at)
    {
        *files.wasi.table.get_mut(stream)? = Box::new(ours);
    }
    answer(opened)
}

pub async fn sync(mut files: Files<'_>, (file,): (Handle,)) -> Answer<()> {
    let synced = files.wasi.sync(again(&file)).await;
    conclude(files, &file, synced).await
}

pub async fn sync_data(mut files: Files<'_>, (file,): (Handle,)) -> Answer<()> {
    let synced = files.wasi.sync_data(again(&file)).await;
    conclude(files, &file, synced).await
}

async fn conclude(files: Files<'_>, file: &Handle, synced: FsResult<()>) -> Answer<()> {
    let file = files.get(file)?;
    if let Some(inode) = on_local_disk(&file)
        && let Err(error) = files.writers.behind.outcome(inode).await
    {
        return answer(Err(error.into()));
    }
    answer(synced)
}
