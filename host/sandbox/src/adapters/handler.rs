use async_trait::async_trait;
use penstock_core::{Context, Error, Failure, Handler, Response, Verdict};

use super::{Exports, Guest, Reply, unchanged};
use crate::instance::{Function, Instance, State};
use crate::{convert, wire};

pub(crate) struct HandlerExports {
    open: Function<(wire::Context,), Reply<()>>,
    handle: Function<(wire::FailureRef<'static>,), (Option<wire::handler::Verdict>,)>,
}

impl Exports for HandlerExports {
    fn find(instance: &mut Instance, _: bool) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("handler", "open")?,
            handle: instance.function("handler", "handle")?,
        })
    }
}

#[async_trait]
impl Handler for Guest<HandlerExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        let context = self.start(context).await?;
        let outcome = self
            .ask(|exports| &exports.open, (context,), unchanged)
            .await;
        self.opened(outcome)
    }

    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        let convert = |(verdict,): (Option<_>,), state: &State| {
            let mut verdict = verdict.map(convert::verdict);
            if let Some(Verdict {
                response: Response::Fail,
                reason,
            }) = &mut verdict
            {
                state.advice.explain_reason(reason);
            }
            Ok(verdict)
        };
        self.call(|exports| &exports.handle, (failure.into(),), convert)
            .await
    }
}
