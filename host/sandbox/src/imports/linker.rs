//! Lists the imports that a guest is offered.

use anyhow::ensure;
use futures::FutureExt as _;
use futures::future::BoxFuture;
use wasmtime::StoreContextMut;
use wasmtime::component::{
    ComponentNamedList, HasSelf, Lift, Linker, LinkerInstance, Lower, Resource, WasmList,
};
use wasmtime_wasi::p2::StreamError;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::p2::bindings::io::streams as io;
use wasmtime_wasi::p2::pipe::ClosedOutputStream;
use wasmtime_wasi_http::WasiHttpView as _;
use wasmtime_wasi_http::p2::bindings::http::types as http;

use super::answer::Answer;
use super::files::streams::Output;
use super::files::{Files, Handle, in_use, paths, status, streams};
use super::{State, https, tls};
use crate::limits::MAX_WORD_BYTES;
use crate::wire;
use crate::workers::in_place;

/// The version under which wasmtime-wasi defines its interfaces. Guests may import any 0.2.x.
const WASI_VERSION: &str = "0.2.12";

pub fn linker(engine: &wasmtime::Engine) -> anyhow::Result<Linker<State>> {
    let mut linker = Linker::<State>::new(engine);
    let mut options = wasmtime_wasi::p2::bindings::LinkOptions::default();
    options.network_error_code(true);
    wasmtime_wasi::p2::add_to_linker_with_options_async(&mut linker, &options)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
    let l = &mut linker;
    wire::queue::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.queue)?;
    wire::state::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.queue)?;
    wire::reporting::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.queue)?;
    wire::schemas::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.schemas)?;
    wire::store::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.store)?;
    wire::watching::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.watcher)?;
    tls::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.table)?;
    https::add_to_linker::<_, HasSelf<_>>(l, |state| &mut state.network().0.https)?;

    on_file(l, "symlink-at", symlink)?;
    on_file(l, "read-via-stream", streams::read)?;
    on_file(l, "write-via-stream", streams::write)?;
    on_file(l, "append-via-stream", streams::append)?;
    on_file_async(l, "sync", |f, p| streams::sync(f, p).boxed())?;
    on_file_async(l, "sync-data", |f, p| streams::sync_data(f, p).boxed())?;
    on_file_async(l, "open-at", |f, p| paths::open_at(f, p).boxed())?;
    let create = "create-directory-at";
    on_file_async(l, create, |f, p| paths::create_folder(f, p).boxed())?;
    on_file_async(l, "stat", |f, p| status::stat(f, p).boxed())?;
    on_file_async(l, "stat-at", |f, p| status::stat_at(f, p).boxed())?;
    on_file_async(l, "metadata-hash", |f, p| status::hash(f, p).boxed())?;
    on_file_async(l, "metadata-hash-at", |f, p| status::hash_at(f, p).boxed())?;
    on_file_async(l, "advise", |f, p| in_use::advise(f, p).boxed())?;
    on_file_async(l, "readlink-at", |f, p| paths::readlink_at(f, p).boxed())?;

    let lookup = "sockets/ip-name-lookup";
    replace(l, lookup, "resolve-addresses", |state, params| {
        let (network, wasi) = state.network();
        network.resolve_addresses(wasi, params)
    })?;
    let next = "[method]resolve-address-stream.resolve-next-address";
    replace(l, lookup, next, |state, params| {
        let (network, wasi) = state.network();
        network.resolve_next_address(wasi, params)
    })?;
    let name = "[method]output-stream.write";
    redefine(l, "io/streams", name, |to| to.func_wrap(name, write))?;
    let method = "[method]outgoing-request.set-method";
    replace(l, "http/types", method, set_method)?;
    Ok(linker)
}

/// Puts our own function in the place of one of WASI's.
fn replace<P: ComponentNamedList + Lift + 'static, R: ComponentNamedList + Lower + 'static>(
    linker: &mut Linker<State>,
    interface: &str,
    name: &str,
    ours: impl Fn(&mut State, P) -> wasmtime::Result<R> + Copy + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let call = move |mut store: StoreContextMut<State>, params| ours(store.data_mut(), params);
    redefine(linker, interface, name, |to| to.func_wrap(name, call))
}

/// The same for a method of a file or folder.
fn on_file<P: ComponentNamedList + Lift + 'static, R: ComponentNamedList + Lower + 'static>(
    linker: &mut Linker<State>,
    method: &str,
    ours: fn(Files, P) -> wasmtime::Result<R>,
) -> anyhow::Result<()> {
    let name = format!("[method]descriptor.{method}");
    let call = move |state: &mut State, params| ours(state.files(), params);
    replace(linker, "filesystem/types", &name, call)
}

/// And for one that may wait.
fn on_file_async<P, R>(
    linker: &mut Linker<State>,
    method: &str,
    ours: for<'a> fn(Files<'a>, P) -> BoxFuture<'a, wasmtime::Result<R>>,
) -> anyhow::Result<()>
where
    P: ComponentNamedList + Lift + Send + 'static,
    R: ComponentNamedList + Lower + 'static,
{
    let name = format!("[method]descriptor.{method}");
    redefine(linker, "filesystem/types", &name, |to| {
        to.func_wrap_async(&name, move |mut store, params| {
            Box::new(async move { ours(store.data_mut().files(), params).await })
        })
    })
}

fn redefine(
    linker: &mut Linker<State>,
    interface: &str,
    name: &str,
    add: impl Fn(&mut LinkerInstance<State>) -> wasmtime::Result<()>,
) -> anyhow::Result<()> {
    let interface = format!("wasi:{interface}@{WASI_VERSION}");
    let mut define = |shadow| add(&mut linker.allow_shadowing(shadow).instance(&interface)?);
    // Were the name out of date, guests would silently get the original.
    ensure!(define(false).is_err(), "{interface} has no {name}");
    Ok(define(true)?)
}

/// A guest cannot follow a link out of its grant, but the host would when it opens another grant,
/// and so would whatever reads the guest's output.
fn symlink(_: Files, _: (Handle, String, String)) -> Answer<(), ErrorCode> {
    Ok((Err(ErrorCode::NotPermitted),))
}

/// To a local disk the bytes go straight from the guest's memory. No limit on time can end such a
/// write, so all else gets a copy.
fn write(
    mut store: StoreContextMut<State>,
    (stream, bytes): (Output, WasmList<u8>),
) -> Answer<(), io::StreamError> {
    let permit = store.data_mut().table.get_mut(&stream)?.check_write();
    let local = store.data_mut().files().writers.local(stream.rep());
    let written = permit.and_then(|permit| {
        // File streams take more than they permit, so a guest could park its whole memory in each.
        if bytes.len() > permit {
            return Err(StreamError::trap("a write passed what check-write permits"));
        }
        let bytes = bytes.as_le_slice(&store);
        match local.and_then(|file| in_place(|| file.write(bytes))) {
            Some(Ok(())) => Ok(()),
            Some(Err(error)) => {
                *store.data_mut().table.get_mut(&stream)? = Box::new(ClosedOutputStream);
                Err(StreamError::LastOperationFailed(error.into()))
            }
            None => {
                let copy = bytes.to_vec().into();
                store.data_mut().table.get_mut(&stream)?.write(copy)
            }
        }
    });
    Ok((match written {
        Ok(()) => Ok(()),
        Err(error) => Err(io::Host::convert_stream_error(
            &mut store.data_mut().table,
            error,
        )?),
    },))
}

/// The method is the one part of a request that has no size limit of its own.
fn set_method(
    state: &mut State,
    (request, method): (Resource<http::OutgoingRequest>, http::Method),
) -> Answer<(), ()> {
    if matches!(&method, http::Method::Other(name) if name.len() > MAX_WORD_BYTES) {
        return Ok((Err(()),));
    }
    http::HostOutgoingRequest::set_method(&mut state.http(), request, method).map(|set| (set,))
}
