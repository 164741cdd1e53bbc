use std::sync::OnceLock;

use async_trait::async_trait;
use penstock_core::{Context, Error, Failure, Failures, Handler, Response, Verdict};

use super::guest::{Exports, Guest, Open};
use crate::instance::{Function, Instance};
use crate::wire::{FailureColumns, FailureRef, FailuresRef, check, handler};

pub struct HandlerExports {
    open: Open,
    handle: Function<(FailureRef<'static>,), (Option<handler::Verdict>,)>,
    batch: Option<BatchExports>,
    /// What the instance said once it was open.
    is_stateless: OnceLock<bool>,
}

struct BatchExports {
    is_stateless: Function<(), (bool,)>,
    handle_all: Function<(FailuresRef<'static>,), (Vec<Option<handler::Verdict>>,)>,
}

impl Exports for HandlerExports {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("handler.open")?,
            handle: instance.function("handler.handle")?,
            batch: instance.optional("handler-batch", |instance| {
                Ok(BatchExports {
                    is_stateless: instance.function("handler-batch.is-stateless")?,
                    handle_all: instance.function("handler-batch.handle-all")?,
                })
            })?,
            is_stateless: OnceLock::new(),
        })
    }
}

#[async_trait]
impl Handler for Guest<HandlerExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.open_via(context, |exports| exports.open).await?;
        if let Some(batch) = &self.exports()?.batch {
            let (is_stateless,) = self.call(batch.is_stateless, ()).await?;
            self.exports()?.is_stateless.get_or_init(|| is_stateless);
        }
        Ok(())
    }

    fn is_stateless(&self) -> bool {
        self.exports()
            .is_ok_and(|it| it.is_stateless.get() == Some(&true))
    }

    async fn handle_all(&mut self, failures: &Failures<'_>) -> Result<Vec<Option<Verdict>>, Error> {
        let Some(batch) = &self.exports()?.batch else {
            return Ok(Vec::new());
        };
        let columns = FailureColumns::new(failures);
        let (verdicts,) = self.call(batch.handle_all, (columns.borrow(),)).await?;
        Ok(verdicts
            .into_iter()
            .map(|it| it.map(check::verdict))
            .collect())
    }

    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        let (verdict,) = self.call(self.exports()?.handle, (failure.into(),)).await?;
        let mut verdict = verdict.map(check::verdict);
        if let Some(verdict) = verdict.as_mut().filter(|it| it.response == Response::Fail) {
            self.state()?.advice.explain_reason(&mut verdict.reason);
        }
        Ok(verdict)
    }
}
