use std::sync::Arc;

use penstock_core::{Error, Limits, code};
use tempfile::TempDir;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::filesystem::WasiFilesystemCtxView;
use wasmtime_wasi::sockets::WasiSocketsCtxView;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::advice::Advice;
use super::files::{Files, Private, Watcher, Writers};
use super::log::{Log, LogStream};
use super::network::Network;
use super::queue::GuestQueue;
use super::schemas::GuestSchemas;
use super::stdout::{Stdio, Stdout};
use super::store::GuestStore;
use crate::grants::Setup;
use crate::limits::{self, MAX_BUFFER_BYTES, MAX_HANDLES, Memory};

/// What the host keeps for one instance.
pub struct State {
    pub table: ResourceTable,
    pub queue: GuestQueue,
    pub schemas: GuestSchemas,
    pub store: GuestStore,
    pub watcher: Watcher,
    pub advice: Arc<Advice>,
    pub memory: Memory,
    pub stdout: Option<Stdout>,
    pub stderr: LogStream,
    pub limits: Limits,
    network: Network,
    writers: Writers,
    private: Arc<Private>,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    /// Stands in for the missing write folders during a check.
    _scratch: Option<TempDir>,
}

impl State {
    pub fn new(setup: &Setup, check: bool, log: &Arc<Log>, writes: bool) -> Result<Self, Error> {
        let stdout = setup.grants.stdout.then(Stdout::default);
        let stderr = LogStream::new(log.clone());
        let advice = Arc::new(Advice::new(setup, writes, log.clone(), stdout.clone()));
        let network = Network::new(
            setup.grants.net.clone(),
            setup.grants.listen.clone(),
            advice.clone(),
        );

        let mut wasi = WasiCtx::builder();
        let invalid = |why| Error::fatal(code::INVALID_CONFIG, why);
        let scratch = setup.grant(&mut wasi, check).map_err(invalid)?;
        network.guard(&mut wasi);
        wasi.max_random_size(MAX_BUFFER_BYTES as u64);
        wasi.stderr(Stdio(stderr.clone()));
        match &stdout {
            Some(stdout) => wasi.stdout(Stdio(stdout.clone())),
            None => wasi.stdout(Stdio(LogStream::new(log.clone()))),
        };

        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_BUFFER_BYTES);
        Ok(Self {
            table,
            network,
            queue: GuestQueue::new(limits::transfer_limit(&setup.limits), advice.clone()),
            schemas: GuestSchemas::default(),
            store: GuestStore::new(setup.limits),
            watcher: Watcher::new(setup),
            advice,
            memory: Memory::new(setup.limits.memory),
            stderr,
            limits: setup.limits,
            writers: Writers::default(),
            private: Arc::new(Private::new(&setup.private)),
            stdout,
            wasi: wasi.build(),
            http,
            _scratch: scratch,
        })
    }

    pub fn files(&mut self) -> Files<'_> {
        let (ctx, table) = (self.wasi.filesystem(), &mut self.table);
        Files {
            wasi: WasiFilesystemCtxView { ctx, table },
            writers: &self.writers,
            private: &self.private,
            advice: &self.advice,
        }
    }

    pub fn network(&mut self) -> (&mut Network, WasiSocketsCtxView<'_>) {
        let (ctx, table) = (self.wasi.sockets(), &mut self.table);
        (&mut self.network, WasiSocketsCtxView { ctx, table })
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let (ctx, table) = (&mut self.wasi, &mut self.table);
        WasiCtxView { ctx, table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let (ctx, table, hooks) = (&mut self.http, &mut self.table, &mut self.network);
        WasiHttpCtxView { ctx, table, hooks }
    }
}
