//! The compiler, and the imports that a guest is offered.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::{Resource as Rlimit, getrlimit, setrlimit};
use wasmtime::component::{
    ComponentNamedList, HasSelf, Lift, Linker, LinkerInstance, Lower, Resource,
};
use wasmtime::{Config, StoreContextMut, WasmBacktraceDetails};
use wasmtime_wasi::p2::bindings::filesystem::types as filesystem;
use wasmtime_wasi::p2::bindings::io::streams;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup;
use wasmtime_wasi::p2::{DynOutputStream, StreamError};
use wasmtime_wasi_http::WasiHttpView as _;
use wasmtime_wasi_http::p2::bindings::http::types as http;

use super::files::{self, append_via_stream, read_via_stream, write_via_stream};
use super::instance::State;
use super::limits::Ticker;
use super::{convert, paths, wire};

/// Twice wasmtime's default, since interpreters recurse deeply. It must fit in the 2 MiB fiber.
const MAX_STACK_BYTES: usize = 1 << 20;

/// A Rust panic spends about a dozen frames before it reaches the plugin's own.
pub(super) const MAX_FRAMES: NonZeroUsize = NonZeroUsize::new(40).unwrap();

/// The version under which wasmtime-wasi defines its interfaces. Guests may import any 0.2.x.
const WASI_VERSION: &str = "0.2.12";

/// Shared by every component in the process, as it owns a thread.
pub struct Engine {
    pub(super) wasmtime: wasmtime::Engine,
    pub(super) linker: Linker<State>,
    pub(super) ticker: Ticker,
}

impl Engine {
    pub fn shared() -> anyhow::Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Engine>>> = Mutex::new(None);
        let mut shared = SHARED.lock();
        match &*shared {
            Some(engine) => Ok(engine.clone()),
            None => {
                let engine = Self::new().context("cannot set up the WebAssembly runtime")?;
                Ok(shared.insert(Arc::new(engine)).clone())
            }
        }
    }

    fn new() -> anyhow::Result<Self> {
        raise_open_file_limit();
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(MAX_STACK_BYTES)
            .wasm_backtrace_max_frames(Some(MAX_FRAMES))
            .wasm_backtrace_details(WasmBacktraceDetails::Disable);
        let wasmtime = wasmtime::Engine::new(&config)?;
        Ok(Self {
            linker: linker(&wasmtime)?,
            ticker: Ticker::start(wasmtime.clone())?,
            wasmtime,
        })
    }
}

/// The usual soft limit is no more than one guest may hold, so one could starve all the others.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Rlimit::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Rlimit::Nofile, limit) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

fn linker(engine: &wasmtime::Engine) -> anyhow::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    let mut options = wasmtime_wasi::p2::bindings::LinkOptions::default();
    options.network_error_code(true);
    wasmtime_wasi::p2::add_to_linker_with_options_async(&mut linker, &options)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    wire::queue::add_to_linker::<_, HasSelf<State>>(&mut linker, |state| state)?;
    wire::state::add_to_linker::<_, HasSelf<State>>(&mut linker, |state| state)?;
    wire::tls::add_to_linker::<_, HasSelf<State>>(&mut linker, |state| state)?;

    let l = &mut linker;
    let files = "filesystem/types";
    replace(l, files, "descriptor.symlink-at", symlink)?;
    replace(l, files, "descriptor.read-via-stream", read_via_stream)?;
    replace(l, files, "descriptor.write-via-stream", write_via_stream)?;
    replace(l, files, "descriptor.append-via-stream", append_via_stream)?;
    replace_waiting(l, "open-at", |s, p| Box::pin(paths::open_at(s, p)))?;
    replace_waiting(l, "create-directory-at", |s, p| {
        Box::pin(paths::create_directory_at(s, p))
    })?;
    replace_on_file(l, "stat", |s, f| Box::pin(files::stat(s, f)))?;
    replace_on_file(l, "metadata-hash", |s, f| {
        Box::pin(files::metadata_hash(s, f))
    })?;
    replace_on_file(l, "sync", |s, f| Box::pin(files::sync(s, f)))?;
    replace_on_file(l, "sync-data", |s, f| Box::pin(files::sync_data(s, f)))?;
    replace_waiting(l, "advise", |s, p| Box::pin(files::advise(s, p)))?;
    replace_waiting(l, "readlink-at", |s, p| Box::pin(files::readlink_at(s, p)))?;
    replace_waiting(l, "stat-at", |s, p| Box::pin(files::stat_at(s, p)))?;
    replace_waiting(l, "metadata-hash-at", |s, p| {
        Box::pin(files::metadata_hash_at(s, p))
    })?;
    replace(l, "io/streams", "output-stream.write", write)?;
    replace(l, "http/types", "outgoing-request.set-method", set_method)?;
    l.allow_shadowing(true);
    ip_name_lookup::add_to_linker::<_, HasSelf<State>>(l, |state| state)?;
    Ok(linker)
}

/// Puts our own function in the place of one of WASI's methods.
fn replace<P, R>(
    linker: &mut Linker<State>,
    interface: &str,
    method: &str,
    ours: fn(&mut State, P) -> wasmtime::Result<R>,
) -> anyhow::Result<()>
where
    P: ComponentNamedList + Lift + 'static,
    R: ComponentNamedList + Lower + 'static,
{
    redefine(linker, interface, method, |to, name| {
        let call = move |mut store: StoreContextMut<State>, p| ours(store.data_mut(), p);
        to.func_wrap(name, call)
    })
}

/// The same for a method of a descriptor that takes nothing else, and may wait.
fn replace_on_file<R: ComponentNamedList + Lower + 'static>(
    linker: &mut Linker<State>,
    method: &str,
    ours: fn(&mut State, Resource<filesystem::Descriptor>) -> BoxFuture<'_, wasmtime::Result<R>>,
) -> anyhow::Result<()> {
    let method = format!("descriptor.{method}");
    redefine(linker, "filesystem/types", &method, |to, name| {
        to.func_wrap_async(name, move |mut store, (file,)| {
            Box::new(async move { ours(store.data_mut(), file).await })
        })
    })
}

/// And for one that takes more.
fn replace_waiting<P, R>(
    linker: &mut Linker<State>,
    method: &str,
    ours: fn(&mut State, P) -> BoxFuture<'_, wasmtime::Result<R>>,
) -> anyhow::Result<()>
where
    P: ComponentNamedList + Lift + Send + 'static,
    R: ComponentNamedList + Lower + 'static,
{
    let method = format!("descriptor.{method}");
    redefine(linker, "filesystem/types", &method, |to, name| {
        to.func_wrap_async(name, move |mut store, params| {
            Box::new(async move { ours(store.data_mut(), params).await })
        })
    })
}

fn redefine(
    linker: &mut Linker<State>,
    interface: &str,
    method: &str,
    add: impl Fn(&mut LinkerInstance<State>, &str) -> wasmtime::Result<()>,
) -> anyhow::Result<()> {
    let interface = format!("wasi:{interface}@{WASI_VERSION}");
    let name = format!("[method]{method}");
    let mut define = |shadow| {
        let mut instance = linker.allow_shadowing(shadow).instance(&interface)?;
        add(&mut instance, &name)
    };
    // Were the name out of date, guests would silently get the original.
    ensure!(define(false).is_err(), "{interface} has no {method}");
    Ok(define(true)?)
}

/// A guest cannot follow a link out of its grant, but the host would when it opens another grant,
/// and so would whatever reads the guest's output.
fn symlink(
    _: &mut State,
    _: (Resource<filesystem::Descriptor>, String, String),
) -> wasmtime::Result<(Result<(), filesystem::ErrorCode>,)> {
    Ok((Err(filesystem::ErrorCode::NotPermitted),))
}

/// File streams take more than they permit, so a guest could park its whole memory in each.
fn write(
    state: &mut State,
    (stream, bytes): (Resource<DynOutputStream>, Vec<u8>),
) -> wasmtime::Result<(Result<(), streams::StreamError>,)> {
    let stream = state.table.get_mut(&stream)?;
    let written = stream.check_write().and_then(|permit| {
        if bytes.len() > permit {
            return Err(StreamError::trap("a write passed what check-write permits"));
        }
        stream.write(bytes.into())
    });
    Ok((match written {
        Ok(()) => Ok(()),
        Err(error) => Err(streams::Host::convert_stream_error(
            &mut state.table,
            error,
        )?),
    },))
}

/// The method is the one part of a request that has no size limit of its own.
fn set_method(
    state: &mut State,
    (request, method): (Resource<http::OutgoingRequest>, http::Method),
) -> wasmtime::Result<(Result<(), ()>,)> {
    if matches!(&method, http::Method::Other(name) if name.len() > convert::MAX_WORD_BYTES) {
        return Ok((Err(()),));
    }
    http::HostOutgoingRequest::set_method(&mut state.http(), request, method).map(|set| (set,))
}
