//! `stat` on an open file. WASI hands each half of it to another thread, and a plugin that watches
//! its file for changes asks at every read or write.

use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{self, Descriptor, WasiFilesystemView as _};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorStat, HostDescriptor as _, MetadataHashValue,
};

use super::device::on_local_disk;
use super::{Answer, again, answer};
use crate::sandbox::instance::State;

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

/// Has WASI answer on this thread if that cannot wait, and gives the descriptor to put back.
fn put_on_the_spot(
    state: &mut State,
    file: &Resource<Descriptor>,
) -> wasmtime::Result<Option<Descriptor>> {
    let entry = state.table.get_mut(file)?;
    if let Descriptor::File(open) = entry
        && on_local_disk(&open.file).is_some()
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
