//! What the adapters share: opening an instance, calling it, and dropping one that has failed.

use std::sync::Arc;

use penstock_core::{Context, Error, Rejection, code};
use wasmtime::component::{ComponentNamedList, Lift, Lower};

use crate::grants::Setup;
use crate::imports::{Log, State};
use crate::instance::{Code, Function, Instance};
use crate::wire;

/// What most exports return.
pub type Reply<T> = (Result<T, wire::Error>,);

/// The `open` of all but a source.
pub type Open = Function<(wire::Context,), Reply<()>>;

/// The functions that one kind of plugin exports.
pub trait Exports: Sized + Send + Sync + 'static {
    fn find(instance: &mut Instance) -> Result<Self, String>;
}

/// A component with its settings, and the instance of it that is open, if any.
pub struct Guest<E> {
    pub code: Arc<Code>,
    pub setup: Setup,
    log: Option<Arc<Log>>,
    running: Option<Box<(Instance, E)>>,
    /// Why nothing is running. With neither, the last call was dropped before it returned.
    ended: Option<Error>,
}

impl<E: Exports> Guest<E> {
    pub fn new(code: Arc<Code>, setup: Setup) -> Self {
        Self {
            code,
            setup,
            log: None,
            running: None,
            ended: Some(not_open()),
        }
    }

    /// Replaces the instance with a fresh one. One that only answers questions has no context.
    pub async fn start(&mut self, context: Option<&Context>) -> Result<(), Error> {
        (self.running, self.ended) = (None, None);
        let pipeline = context.map(|context| context.pipeline.as_str());
        let log = (self.log).get_or_insert_with(|| Log::new(pipeline, &self.code.name));
        let check = context.is_some_and(|context| context.check);
        let started = Instance::start(&self.code, &self.setup, check, log).await;
        let mut instance = self.or_end(started)?;
        if let Some(Context { store, .. }) = context {
            store.set_limit(self.setup.limits.state);
            instance.state().store.store = store.clone();
        }
        let exports = self.or_end(E::find(&mut instance).map_err(Error::misbehaved))?;
        self.running = Some(Box::new((instance, exports)));
        Ok(())
    }

    pub fn context(&self, context: &Context) -> wire::Context {
        wire::Context {
            config: self.setup.config.to_string(),
            pipeline: context.pipeline.clone(),
            step: context.step.clone(),
            instance: context.instance.clone(),
            details: self.setup.details(context),
        }
    }

    /// Starts an instance and opens it. One that will not open is dropped.
    pub async fn open_via(&mut self, context: &Context, open: fn(&E) -> Open) -> Result<(), Error> {
        self.start(Some(context)).await?;
        let (open, context) = (open(self.exports()?), self.context(context));
        let opened = self.ask(open, (context,)).await;
        self.or_end(opened)
    }

    /// Those of the running instance, or why there is none.
    pub fn exports(&self) -> Result<&E, Error> {
        Ok(&self.running.as_ref().ok_or_else(|| why(&self.ended))?.1)
    }

    pub fn state(&mut self) -> Result<&mut State, Error> {
        let running = self.running.as_mut().ok_or_else(|| why(&self.ended))?;
        Ok(running.0.state())
    }

    /// Calls the guest. If it traps or breaks a limit, the instance is gone.
    pub async fn call<P, R>(&mut self, function: Function<P, R>, params: P) -> Result<R, Error>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        // Taken out, so that it is dropped with this future if that is dropped halfway.
        let mut running = self.running.take().ok_or_else(|| why(&self.ended))?;
        let returned = running.0.call(function, params).await;
        self.running = Some(running);
        self.or_end(returned)
    }

    /// [`call`](Self::call) for an export that can return an error, which the instance survives.
    pub async fn ask<P, R>(&mut self, export: Function<P, Reply<R>>, params: P) -> Result<R, Error>
    where
        P: ComponentNamedList + Lower,
        R: Lift + 'static,
    {
        match self.call(export, params).await? {
            (Ok(value),) => Ok(value),
            (Err(error),) => Err(self.state()?.advice.error(error)),
        }
    }

    /// Drops the instance if `result` is an error, as when what it returned breaks the contract.
    pub fn or_end<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        result.inspect_err(|error| (self.running, self.ended) = (None, Some(error.clone())))
    }

    pub async fn stop(&mut self, close: fn(&E) -> Function<(), ()>) {
        if let Ok(close) = self.exports().map(close)
            && let Err(error) = self.call(close, ()).await
        {
            self.warn_once(&error);
        }
        (self.running, self.ended) = (None, Some(not_open()));
    }

    pub fn warn_once(&self, error: &Error) {
        if let Some(log) = &self.log {
            log.warn_once(&error.message);
        }
    }

    pub fn rejections(&mut self, list: Vec<wire::Rejection>) -> Result<Vec<Rejection>, Error> {
        let advice = &self.state()?.advice;
        let convert = |wire::Rejection { index, error }| Rejection {
            index,
            error: advice.error(error),
        };
        Ok(list.into_iter().map(convert).collect())
    }
}

fn not_open() -> Error {
    Error::fatal(code::CLOSED, "the plugin is not open")
}

fn why(ended: &Option<Error>) -> Error {
    let message = "the host gave up on an earlier call to the plugin";
    (ended.clone()).unwrap_or_else(|| Error::transient(code::PLUGIN_TIMED_OUT, message))
}
