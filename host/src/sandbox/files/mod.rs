//! File streams that move much at a time. WASI's own hand each 64 KiB to another thread and back,
//! which costs more than the I/O. These do so only when the system might make them wait.

mod reader;
mod writer;

use std::fs::File;
use std::sync::Arc;

use tokio::sync::Semaphore;
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView as _};
use wasmtime_wasi::p2::bindings::filesystem::types::{ErrorCode, HostDescriptor};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsResult};

use self::reader::Reader;
use self::writer::Writer;
use super::instance::State;

/// The most that one read or write moves. Past this, larger steps gain nothing.
const STEP_BYTES: usize = 1 << 20;

/// Each of these streams can hold a whole step in the host, so further ones are WASI's own.
const WIDE_WRITERS: usize = 4;

/// What is left of one instance's [`WIDE_WRITERS`].
pub(super) struct Allowance(Arc<Semaphore>);

impl Default for Allowance {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WIDE_WRITERS)))
    }
}

type Opened<T> = wasmtime::Result<(Result<Resource<T>, ErrorCode>,)>;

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
    let share = state.wide_writers.0.clone().try_acquire_owned().ok();
    exchange(state, file, opened, |file| {
        Some(Box::new(Writer::new(file, offset, share?)))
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
        Err(error) => return Ok((Err(error.downcast()?),)),
    };
    if let Descriptor::File(open) = state.table.get(file)?
        && let Some(ours) = ours(open.file.clone())
    {
        *state.table.get_mut(&stream)? = ours;
    }
    Ok((Ok(stream),))
}

fn again(file: &Resource<Descriptor>) -> Resource<Descriptor> {
    Resource::new_borrow(file.rep())
}
