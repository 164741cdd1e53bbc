use std::pin::{Pin, pin};
use std::sync::Arc;

use penstock_core::{Error, Kind, Limits};
use tokio::task::unconstrained;
use tokio::time::timeout;
use wasmtime::Store;
use wasmtime::component::{ComponentExportIndex, ComponentNamedList, Lift, Lower, TypedFunc};

use super::meter::Meter;
use super::{Code, Engine, trap};
use crate::grants::Setup;
use crate::imports::{Log, State, Stdout};
use crate::limits;

/// After an `Err` from a call, an instance must be dropped.
pub struct Instance {
    store: Store<State>,
    instance: wasmtime::component::Instance,
    watch: Watch,
}

impl Instance {
    /// Gives a guest what `setup` grants. With `check`, no folder is created.
    pub async fn start(
        code: &Code,
        setup: &Setup,
        check: bool,
        log: &Arc<Log>,
    ) -> Result<Self, Error> {
        let state = State::new(setup, check, log, code.kind == Kind::Sink)?;
        let watch = Watch {
            engine: code.engine.clone(),
            meter: Meter::default(),
            limits: state.limits,
            stdout: state.stdout.clone(),
        };
        let mut store = Store::new(&code.engine.wasmtime, state);
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(limits::transfer_limit(&watch.limits));
        let meter = watch.meter.clone();
        store.epoch_deadline_callback(move |_| Ok(meter.on_tick()));
        store.set_epoch_deadline(1);

        let starting = code.linked.instantiate_async(&mut store);
        let outcome = watch.run(pin!(starting)).await;
        let instance = conclude(store.data(), "start", outcome)?;
        Ok(Self {
            store,
            instance,
            watch,
        })
    }

    fn interface(&mut self, name: &str) -> Option<ComponentExportIndex> {
        let name = format!("penstock:plugin/{name}@0.1.0");
        self.instance.get_export_index(&mut self.store, None, &name)
    }

    /// Lets `find` look up the functions of an interface, if the component exports that.
    pub fn optional<T>(
        &mut self,
        interface: &str,
        find: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.interface(interface).map(|_| find(self)).transpose()
    }

    /// Finds an exported function by a path such as `sink.write`, and checks its type.
    pub fn function<P, R>(&mut self, path: &'static str) -> Result<Function<P, R>, String>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        let (interface, name) = path.split_once('.').expect("a path has two parts");
        let (parent, store) = (self.interface(interface), &mut self.store);
        let index = parent
            .and_then(|parent| (self.instance).get_export_index(&mut *store, Some(&parent), name))
            .ok_or_else(|| format!("`{path}` is missing"))?;
        let typed = (self.instance.get_typed_func(store, index))
            .map_err(|why| format!("`{path}` has the wrong type: {why:#}"))?;
        Ok((name, typed))
    }

    pub async fn call<P, R>(&mut self, (name, typed): Function<P, R>, params: P) -> Result<R, Error>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        let state = self.store.data_mut();
        state.memory.refused = false;
        state.stderr.forget_recent();
        self.store.set_epoch_deadline(1);
        let outcome = {
            // Once a task has used up tokio's budget, its sockets all claim not to be ready, even
            // just after they have permitted a write. A guest yields at each tick instead.
            let call = pin!(unconstrained(typed.call_async(&mut self.store, params)));
            self.watch.run(call).await
        };
        conclude(self.store.data(), name, outcome)
    }

    pub fn state(&mut self) -> &mut State {
        self.store.data_mut()
    }
}

/// An export of one instance, and its name.
pub type Function<P, R> = (&'static str, TypedFunc<P, R>);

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

fn conclude<T>(state: &State, call: &str, end: Option<wasmtime::Result<T>>) -> Result<T, Error> {
    let error = match end {
        Some(Ok(value)) => return Ok(value),
        Some(Err(trap)) => trap::explain(&trap, call, state),
        None => limits::timed_out(&state.limits, call),
    };
    Err(state.advice.explain(error))
}
