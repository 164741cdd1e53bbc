//! Quicker streams, `stat` and syncs for files. WASI's own hand each call, and each 64 KiB, to
//! another thread and back, which costs more than the I/O. These do so only when they might wait.
//! Two more calls tell a reader what WASI does not: where a link leads, and that a file is in use.

mod behind;
mod device;
mod in_use;
mod links;
mod reader;
mod status;
mod writer;

use std::fs::File;
use std::sync::Arc;

use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView as _};
use wasmtime_wasi::p2::bindings::filesystem::types::{ErrorCode, HostDescriptor};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsResult};

pub(super) use self::behind::{sync, sync_data};
pub(super) use self::in_use::advise;
pub(super) use self::links::readlink_at;
use self::reader::Reader;
pub(super) use self::status::{metadata_hash, metadata_hash_at, stat, stat_at};
pub(super) use self::writer::Writers;
use super::instance::State;

/// The most that one read or write moves. Past this, larger steps gain nothing.
const STEP_BYTES: usize = 1 << 20;

type Answer<T> = wasmtime::Result<(Result<T, ErrorCode>,)>;

type Opened<T> = Answer<Resource<T>>;

pub(super) fn read_via_stream(
    state: &mut State,
    (file, offset): (Resource<Descriptor>, u64),
) -> Opened<DynInputStream> {
    let opened = state.filesystem().read_via_stream(again(&file), offset);
    exchange(state, &file, opened, |file| {
        Some(Box::new(Reader::new(file, offset)))
    })
}

pub(super) fn write_via_stream(
    state: &mut State,
    (file, offset): (Resource<Descriptor>, u64),
) -> Opened<DynOutputStream> {
    let opened = state.filesystem().write_via_stream(again(&file), offset);
    widen(state, &file, opened, Some(offset))
}

pub(super) fn append_via_stream(
    state: &mut State,
    (file,): (Resource<Descriptor>,),
) -> Opened<DynOutputStream> {
    let opened = state.filesystem().append_via_stream(again(&file));
    widen(state, &file, opened, None)
}

fn widen(
    state: &mut State,
    file: &Resource<Descriptor>,
    opened: FsResult<Resource<DynOutputStream>>,
    offset: Option<u64>,
) -> Opened<DynOutputStream> {
    let writers = state.writers.clone();
    exchange(state, file, opened, |file| {
        Some(Box::new(writers.open(file, offset)?))
    })
}

/// Puts our stream in the place of the one that WASI opened, so WASI decides what is permitted.
fn exchange<T: 'static>(
    state: &mut State,
    file: &Resource<Descriptor>,
    opened: FsResult<Resource<T>>,
    ours: impl FnOnce(Arc<File>) -> Option<T>,
) -> Opened<T> {
    let stream = match opened {
        Ok(stream) => stream,
        failed => return answer(failed),
    };
    if let Descriptor::File(open) = state.table.get(file)?
        && let Some(ours) = ours(open.file.clone())
    {
        *state.table.get_mut(&stream)? = ours;
    }
    Ok((Ok(stream),))
}

/// What is no error code is a trap.
fn answer<T>(result: FsResult<T>) -> Answer<T> {
    Ok((match result {
        Ok(value) => Ok(value),
        Err(error) => Err(error.downcast()?),
    },))
}

fn again(file: &Resource<Descriptor>) -> Resource<Descriptor> {
    Resource::new_borrow(file.rep())
}
