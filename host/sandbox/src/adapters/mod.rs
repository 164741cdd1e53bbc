//! The four plugin traits, implemented by calling a guest.

mod handler;
mod sink;
mod source;
mod transform;

use std::sync::Arc;

use penstock_core::{Context, Error, Kind, Rejection, code};
use wasmtime::component::{ComponentNamedList, Lift, Lower};

use super::instance::{Function, Instance, State};
use super::output::Log;
use super::{Component, Setup, wire};
pub(super) use handler::HandlerExports;
pub(super) use sink::SinkExports;
pub(super) use source::{IdNames, SourceExports};
pub(super) use transform::TransformExports;

/// What most exports return.
type Reply<T> = (Result<T, wire::Error>,);

/// The functions that one kind of plugin exports.
pub(super) trait Exports: Sized + Send + Sync + 'static {
    fn find(instance: &mut Instance, transactional: bool) -> Result<Self, String>;
}

pub(super) fn check_types(
    instance: &mut Instance,
    kind: Kind,
    transactional: bool,
) -> Result<(), String> {
    match kind {
        Kind::Source => SourceExports::find(instance, transactional).map(drop),
        Kind::Transform => TransformExports::find(instance, transactional).map(drop),
        Kind::Sink => SinkExports::find(instance, transactional).map(drop),
        Kind::Handler => HandlerExports::find(instance, transactional).map(drop),
    }
}

/// A component with its settings, and the instance of it that is open, if any.
pub(super) struct Guest<E> {
    component: Component,
    setup: Setup,
    log: Option<Arc<Log>>,
    running: Option<Box<Running<E>>>,
    /// Why nothing is running. With neither, the last call was dropped before it returned.
    ended: Option<Error>,
}

struct Running<E> {
    instance: Instance,
    exports: E,
}

impl<E: Exports> Guest<E> {
    pub fn new(component: Component, setup: Setup) -> Self {
        Self {
            component,
            setup,
            log: None,
            running: None,
            ended: Some(not_open()),
        }
    }

    /// Replaces the instance with a fresh one, and gives what to open that with.
    async fn start(&mut self, context: &Context) -> Result<wire::Context, Error> {
        (self.running, self.ended) = (None, None);
        let name = &self.component.identity().name;
        let log = self
            .log
            .get_or_insert_with(|| Log::new(Some(&context.pipeline), name));
        let started = async {
            let writes = self.component.kind() == Kind::Sink;
            let state = State::new(&self.setup, context.check, log, writes)?;
            let mut instance = self.component.start(state).await?;
            let exports = E::find(&mut instance, self.component.is_transactional());
            let exports = exports.map_err(Error::misbehaved)?;
            Ok(Box::new(Running { instance, exports }))
        };
        match started.await {
            Ok(running) => self.running = Some(running),
            Err(error) => return Err(self.end(error)),
        }
        Ok(self.setup.context(context))
    }

    /// Calls the guest, and hands what it returns to `convert`. If the guest traps, breaks a limit
    /// or returns something that `convert` refuses, the instance is gone.
    async fn call<P, R, T>(
        &mut self,
        pick: impl FnOnce(&E) -> &Function<P, R>,
        params: P,
        convert: impl FnOnce(R, &State) -> Result<T, Error>,
    ) -> Result<T, Error>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        // Taken out, so that it is dropped with this future if that is dropped halfway.
        let Some(mut running) = self.running.take() else {
            return Err(self.ended.clone().unwrap_or_else(interrupted));
        };
        let returned = running.instance.call(pick(&running.exports), params).await;
        match returned.and_then(|value| convert(value, running.instance.state())) {
            Ok(value) => {
                self.running = Some(running);
                Ok(value)
            }
            Err(error) => Err(self.end(error)),
        }
    }

    /// [`call`](Self::call) for an export that can return an error, which the instance survives.
    async fn ask<P, R, T>(
        &mut self,
        pick: impl FnOnce(&E) -> &Function<P, Reply<R>>,
        params: P,
        convert: impl FnOnce(R, &State) -> Result<T, Error>,
    ) -> Result<T, Error>
    where
        P: ComponentNamedList + Lower,
        R: Lift + 'static,
    {
        let convert = |(reply,): Reply<R>, state: &State| match reply {
            Ok(value) => convert(value, state).map(Ok),
            Err(error) => Ok(Err(state.error(error))),
        };
        self.call(pick, params, convert).await?
    }

    /// Drops an instance that would not open.
    fn opened<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        outcome.map_err(|error| self.end(error))
    }

    async fn stop(&mut self, close: impl FnOnce(&E) -> &Function<(), ()>) {
        if self.running.is_some()
            && let Err(error) = self.call(close, (), unchanged).await
            && let Some(log) = &self.log
        {
            log.warn_once(&error.message);
        }
        self.end(not_open());
    }

    fn end(&mut self, error: Error) -> Error {
        self.running = None;
        self.ended.insert(error).clone()
    }

    fn state(&mut self) -> Option<&mut State> {
        Some(self.running.as_mut()?.instance.state())
    }
}

fn unchanged<T>(value: T, _: &State) -> Result<T, Error> {
    Ok(value)
}

fn rejections(rejections: Vec<wire::Rejection>, state: &State) -> Vec<Rejection> {
    let convert = |wire::Rejection { index, error }| Rejection {
        index,
        error: state.error(error),
    };
    rejections.into_iter().map(convert).collect()
}

fn not_open() -> Error {
    Error::fatal(code::CLOSED, "the plugin is not open")
}

fn interrupted() -> Error {
    let message = "the host gave up on an earlier call to the plugin";
    Error::transient(code::PLUGIN_TIMED_OUT, message)
}
