use async_trait::async_trait;

use super::{Exports, Guest, Reply, unchanged};
use crate::model::{Context, Error, Failure, Handler, Verdict};
use crate::sandbox::instance::{Function, Instance};
use crate::sandbox::{convert, wire};

pub(in crate::sandbox) struct HandlerExports {
    open: Function<(wire::Context,), Reply<()>>,
    handle: Function<(wire::handler::Failure,), (Option<wire::handler::Verdict>,)>,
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
        let call = self.call(|exports| &exports.handle, (failure.into(),), unchanged);
        Ok(call.await?.0.map(convert::verdict))
    }
}
