//! One running copy of a component, and the calls into it.

use std::pin::{Pin, pin};
use std::sync::Arc;

use penstock_core::{Error, Limits, code};
use tempfile::TempDir;
use tokio::time::timeout;
use wasmtime::Store;
use wasmtime::component::{ComponentNamedList, InstancePre, Lift, Lower, ResourceTable, TypedFunc};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::advice::Advice;
use super::files::Writers;
use super::limits::{self, Memory, Meter};
use super::network::Network;
use super::output::{Log, Output};
use super::private::Private;
use super::queue::Intake;
use super::stdout::Stdout;
use super::{Engine, Setup, convert, trap, wire};

/// Files, sockets, streams and the like. Each can hold a descriptor and a buffer in the host.
pub(super) const MAX_HANDLES: usize = 1024;

/// The most that the host allocates for one handle or request: HTTP fields, a piece of a body,
/// random bytes. It matches the buffers that WASI uses for files and sockets.
pub(super) const MAX_BUFFER_BYTES: usize = 64 << 10;

/// What the host keeps for one instance.
pub(super) struct State {
    pub table: ResourceTable,
    pub network: Network,
    pub intake: Intake,
    pub advice: Arc<Advice>,
    pub memory: Memory,
    pub stderr: Output,
    pub limits: Limits,
    pub writers: Writers,
    pub private: Arc<Private>,
    stdout: Option<Stdout>,
    wasi: WasiCtx,
    http: WasiHttpCtx,
    /// Stands in for the missing write folders during a check.
    _scratch: Option<TempDir>,
}

impl State {
    /// Gives a guest what `setup` grants. With `check`, no folder is created.
    pub fn new(setup: &Setup, check: bool, log: &Arc<Log>, writes: bool) -> Result<Self, Error> {
        let advice = Arc::new(Advice::new(setup, writes, log.clone()));
        let network = Network::new(setup.grants.net.clone(), advice.clone(), MAX_BUFFER_BYTES);
        let stderr = Output::new(log.clone());
        let stdout = setup.grants.stdout.then(Stdout::default);

        let mut wasi = WasiCtx::builder();
        let scratch = setup
            .grant(&mut wasi, check)
            .map_err(|why| Error::fatal(code::INVALID_CONFIG, why))?;
        network.guard(&mut wasi);
        wasi.max_random_size(MAX_BUFFER_BYTES as u64);
        wasi.stderr(stderr.clone());
        match &stdout {
            Some(stdout) => wasi.stdout(stdout.clone()),
            None => wasi.stdout(Output::new(log.clone())),
        };

        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_BUFFER_BYTES);
        Ok(Self {
            table,
            network,
            intake: Intake::new(limits::transfer_limit(&setup.limits)),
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

    /// An error from the guest, with whatever the host knows that explains it.
    pub fn error(&self, error: wire::Error) -> Error {
        let mut error = self.advice.explain(convert::error(error));
        if let Some(why) = self.stdout.as_ref().and_then(Stdout::explain_failure) {
            error.message = format!("{}; {why}", error.message);
        }
        error
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            ctx: &mut self.http,
            table: &mut self.table,
            hooks: &mut self.network,
        }
    }
}

/// After an `Err` from a call, an instance must be dropped.
pub(super) struct Instance {
    store: Store<State>,
    instance: wasmtime::component::Instance,
    watch: Watch,
}

impl Instance {
    pub async fn start(
        engine: &Arc<Engine>,
        code: &InstancePre<State>,
        state: State,
    ) -> Result<Self, Error> {
        let watch = Watch {
            engine: engine.clone(),
            meter: Meter::default(),
            limits: state.limits,
            stdout: state.stdout.clone(),
        };
        let mut store = Store::new(&engine.wasmtime, state);
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(limits::transfer_limit(&watch.limits));
        let meter = watch.meter.clone();
        store.epoch_deadline_callback(move |_| Ok(meter.on_tick()));
        store.set_epoch_deadline(1);

        let outcome = watch.run(pin!(code.instantiate_async(&mut store))).await;
        let instance = conclude(store.data(), "start", outcome)?;
        Ok(Self {
            store,
            instance,
            watch,
        })
    }

    pub fn exports(&mut self, interface: &str) -> bool {
        let exported = format!("penstock:plugin/{interface}@0.1.0");
        let index = (self.instance).get_export_index(&mut self.store, None, &exported);
        index.is_some()
    }

    /// Finds an exported function, and checks its type.
    pub fn function<P, R>(&mut self, interface: &str, name: &str) -> Result<Function<P, R>, String>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        let (instance, store) = (self.instance, &mut self.store);
        let exported = format!("penstock:plugin/{interface}@0.1.0");
        let index = instance
            .get_export_index(&mut *store, None, &exported)
            .and_then(|parent| instance.get_export_index(&mut *store, Some(&parent), name))
            .ok_or_else(|| format!("`{interface}.{name}` is missing"))?;
        let typed = instance
            .get_typed_func(store, index)
            .map_err(|why| format!("`{interface}.{name}` has the wrong type: {why:#}"))?;
        Ok(Function {
            name: name.into(),
            typed,
        })
    }

    pub async fn call<P, R>(&mut self, function: &Function<P, R>, params: P) -> Result<R, Error>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        let state = self.store.data_mut();
        state.memory.refused = false;
        state.stderr.forget_recent();
        self.store.set_epoch_deadline(1);
        let outcome = {
            let call = pin!(function.typed.call_async(&mut self.store, params));
            self.watch.run(call).await
        };
        conclude(self.store.data(), &function.name, outcome)
    }

    pub fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }
}

/// An export of one instance.
pub(super) struct Function<P, R> {
    name: Box<str>,
    typed: TypedFunc<P, R>,
}

/// Holds a call to its limits on time.
struct Watch {
    engine: Arc<Engine>,
    meter: Meter,
    limits: Limits,
    stdout: Option<Stdout>,
}

impl Watch {
    /// Gives `None` if the wall time ran out. `call` is large, so it stays where it was made.
    async fn run<F: Future>(&self, call: Pin<&mut F>) -> Option<F::Output> {
        // Whoever reads our output may pause for as long as they like. Giving up on the guest
        // then would tear a line, and repeat others.
        let excused = || self.stdout.as_ref().map(Stdout::take_time_blocked);
        excused();
        let ticker = &self.engine.ticker;
        let mut call = self.meter.run(ticker, self.limits.cpu, call);
        let mut time = self.limits.call;
        loop {
            match timeout(time, &mut call).await {
                Ok(output) => return Some(output),
                Err(_) => time = excused().filter(|time| !time.is_zero())?,
            }
        }
    }
}

fn conclude<T>(
    state: &State,
    call: &str,
    outcome: Option<wasmtime::Result<T>>,
) -> Result<T, Error> {
    let error = match outcome {
        Some(Ok(value)) => return Ok(value),
        Some(Err(trap)) => trap::explain(&trap, call, state),
        None => limits::timed_out(&state.limits, call),
    };
    Err(state.advice.explain(error))
}
