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
    on_the_spot(state, file, async |state, file| {
        state.filesystem().stat(file).await
    })
    .await
}

pub(in crate::sandbox) async fn metadata_hash(
    state: &mut State,
    file: Resource<Descriptor>,
) -> Answer<MetadataHashValue> {
    on_the_spot(state, file, async |state, file| {
        state.filesystem().metadata_hash(file).await
    })
    .await
}

/// Has WASI answer on this thread if that cannot wait, by lending it a descriptor that may block.
async fn on_the_spot<T>(
    state: &mut State,
    file: Resource<Descriptor>,
    ask: impl AsyncFnOnce(&mut State, Resource<Descriptor>) -> FsResult<T>,
) -> Answer<T> {
    let entry = state.table.get_mut(&file)?;
    if let Descriptor::File(open) = entry
        && on_local_disk(&open.file).is_some()
        && let Ok(copy) = open.file.try_clone()
    {
        let quick = filesystem::File::new(copy, open.perms, open.open_mode, true);
        let usual = std::mem::replace(entry, Descriptor::File(quick));
        let found = ask(state, again(&file)).await;
        *state.table.get_mut(&file)? = usual;
        return answer(found);
    }
    answer(ask(state, file).await)
}
