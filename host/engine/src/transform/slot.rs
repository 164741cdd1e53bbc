//! One transform's place in a pipeline. Its plugin can be reopened or swapped between two calls.

use penstock_core::{Context, Error, Plugin, Stage, Transform};
use tokio::sync::{Mutex, MutexGuard};

use crate::call::{Step, context, guarded};
use crate::errors::{Attempts, Chain, Evidence, Halt};

pub struct Slot {
    context: Context,
    pub instance: Mutex<Instance>,
    pub evidence: Evidence,
}

pub struct Instance {
    pub plugin: Plugin<dyn Transform>,
    pub open: bool,
}

impl Slot {
    pub fn new(number: usize, plugin: Plugin<dyn Transform>, chain: &Chain) -> Self {
        let step = format!("transform-{number}");
        let open = false;
        Self {
            context: context(&chain.journal, &step, chain.purpose),
            instance: Mutex::new(Instance { plugin, open }),
            evidence: chain.evidence(&step),
        }
    }

    pub fn step(&self) -> &str {
        &self.context.step
    }

    /// The plugin, once it is open.
    pub async fn ready(&self, chain: &Chain) -> Result<(MutexGuard<'_, Instance>, Step), Halt> {
        let mut attempts = Attempts::default();
        loop {
            let mut instance = self.instance.lock().await;
            let name = &instance.plugin.identity.name;
            let step = Step::new(Stage::Transform, &self.context.step, name);
            if !instance.open
                && let Err(error) = guarded(instance.plugin.code.open(&self.context)).await
            {
                drop(instance);
                attempts = attempts.next();
                let mut wait = chain.decide_plugin(&step, error, attempts).await?;
                wait.pass().await?;
            } else {
                instance.open = true;
                return Ok((instance, step));
            }
        }
    }

    /// Opens `plugin`, and then lets it take over.
    pub async fn swap(&self, mut plugin: Plugin<dyn Transform>) -> Result<(), Error> {
        guarded(plugin.code.open(&self.context)).await?;
        *self.instance.lock().await = Instance { plugin, open: true };
        self.evidence.replaced();
        Ok(())
    }
}
