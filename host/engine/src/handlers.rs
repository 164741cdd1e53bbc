use std::sync::Arc;

use penstock_core::{
    Context, Error, Failure, Handler, Identity, Incident, Plugin, Purpose, Response, Stage, Verdict,
};
use penstock_store::Journal;

use super::{Step, context, guarded};

/// Handlers that have been opened, in their order.
#[derive(Default)]
pub struct Handlers(Vec<OpenHandler>);

struct OpenHandler {
    plugin: Plugin<dyn Handler>,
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
        for (index, mut plugin) in plugins.into_iter().enumerate() {
            let context = context(journal, &format!("handler-{}", index + 1), purpose);
            if let Err(error) = guarded(plugin.code.open(&context)).await {
                return Err(Box::new(
                    Step::new(Stage::Read, &context.step, &plugin.identity.name).incident(error),
                ));
            }
            handlers.push(OpenHandler {
                identity: Arc::new(plugin.identity.clone()),
                plugin,
                context,
                broken: false,
            });
        }
        Ok(Self(handlers))
    }

    pub(super) async fn ask(
        &mut self,
        failure: &Failure,
    ) -> Option<(Verdict, Option<Arc<Identity>>)> {
        for handler in &mut self.0 {
            let verdict = handler.handle(failure).await.unwrap_or_else(|error| {
                Some(Verdict {
                    response: Response::Fail,
                    reason: format!("the handler itself failed: {error}"),
                })
            });
            if let Some(verdict) = verdict {
                return Some((verdict, Some(handler.identity.clone())));
            }
        }
        None
    }
}

impl OpenHandler {
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        if std::mem::replace(&mut self.broken, true) {
            guarded(self.plugin.code.open(&self.context)).await?;
        }
        let verdict = guarded(self.plugin.code.handle(failure)).await?;
        self.broken = false;
        Ok(verdict)
    }
}
