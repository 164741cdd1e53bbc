use async_trait::async_trait;
use penstock_core::{Context, Error, Failure, Handler, Response, Verdict};

use super::guest::{Exports, Guest, Open};
use crate::instance::{Function, Instance};
use crate::wire::{FailureRef, check, handler};

pub struct HandlerExports {
    open: Open,
    handle: Function<(FailureRef<'static>,), (Option<handler::Verdict>,)>,
}

impl Exports for HandlerExports {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("handler.open")?,
            handle: instance.function("handler.handle")?,
        })
    }
}

#[async_trait]
impl Handler for Guest<HandlerExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.open_via(context, |exports| exports.open).await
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
