//! The handler plugins, asked in their order.

use std::sync::Arc;

use penstock_core::{
    Context, Error, Failure, Handler, Identity, Incident, Plugin, Purpose, Stage, Verdict,
};
use penstock_store::Journal;

use super::policy::fail;
use crate::call::{Step, context, guarded};

#[derive(Default)]
pub struct Handlers(Vec<OpenHandler>);

struct OpenHandler {
    code: Box<dyn Handler>,
    /// Shared by all the dead letters that it decides.
    identity: Arc<Identity>,
    context: Context,
    broken: bool,
}

impl Handlers {
    pub async fn open(
        journal: &Journal,
        plugins: Vec<Plugin<dyn Handler>>,
        purpose: Purpose,
    ) -> Result<Self, Box<Incident>> {
        let mut handlers = Vec::new();
        for (number, mut plugin) in (1..).zip(plugins) {
            let context = context(journal, &format!("handler-{number}"), purpose);
            if let Err(error) = guarded(plugin.code.open(&context)).await {
                let step = Step::new(Stage::Read, &context.step, &plugin.identity.name);
                return Err(Box::new(step.incident(error)));
            }
            handlers.push(OpenHandler {
                code: plugin.code,
                identity: Arc::new(plugin.identity),
                context,
                broken: false,
            });
        }
        Ok(Self(handlers))
    }

    /// The first verdict, and whose it is.
    pub async fn ask(&mut self, failure: &Failure) -> Option<(Verdict, Option<Arc<Identity>>)> {
        for handler in &mut self.0 {
            let failed = |error| Some(fail(format!("the handler itself failed: {error}")));
            if let Some(verdict) = handler.handle(failure).await.unwrap_or_else(failed) {
                return Some((verdict, Some(handler.identity.clone())));
            }
        }
        None
    }
}

impl OpenHandler {
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        if std::mem::replace(&mut self.broken, true) {
            guarded(self.code.open(&self.context)).await?;
        }
        let verdict = guarded(self.code.handle(failure)).await?;
        self.broken = false;
        Ok(verdict)
    }
}
