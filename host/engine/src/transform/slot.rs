//! One transform's place in a pipeline. Its plugin can be reopened or swapped between two calls.

use penstock_core::store::Place;
use penstock_core::{Batch, Context, Error, Plugin, Released, Stage, StateStore, Transform};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::outcome::Checked;
use super::replicas::Replicas;
use super::tick::{self, Note};
use crate::batch::{Records, TrackedBatch};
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
    pub replicas: Replicas,
    /// `None` if it has no ticks.
    pub next_tick: Option<Instant>,
}

impl Instance {
    fn new(plugin: Plugin<dyn Transform>) -> Self {
        Self {
            plugin,
            open: false,
            replicas: Replicas::default(),
            next_tick: None,
        }
    }

    fn opened(&mut self) {
        let interval = self.plugin.code.tick_interval();
        self.open = true;
        self.next_tick = interval.and_then(|it| self.next_tick.or(Some(tick::after(it))));
    }
}

impl Slot {
    pub fn new(
        number: usize,
        plugin: Plugin<dyn Transform>,
        store: StateStore,
        chain: &Chain,
    ) -> Self {
        let step = format!("transform-{number}");
        let mut context = context(&chain.journal, &step, chain.purpose);
        context.store = store;
        Self {
            context,
            instance: Mutex::new(Instance::new(plugin)),
            evidence: chain.evidence(&step),
        }
    }

    pub fn step(&self) -> &str {
        &self.context.step
    }

    pub fn store(&self) -> &StateStore {
        &self.context.store
    }

    /// The plugin, once it is open.
    pub async fn ready(&self, chain: &Chain) -> Result<(MutexGuard<'_, Instance>, Step), Halt> {
        let mut attempts = Attempts::default();
        loop {
            let mut instance = self.instance.lock().await;
            let step = Step::new(
                Stage::Transform,
                &self.context.step,
                &instance.plugin.identity.name,
            );
            if instance.open {
                return Ok((instance, step));
            }
            let opened = guarded(instance.plugin.code.open(&self.context)).await;
            match self.store().end_call(opened, |_| Ok((0, 0))) {
                Ok(()) => instance.opened(),
                Err(error) => {
                    drop(instance);
                    attempts = attempts.next();
                    chain
                        .decide_plugin(&step, error, attempts)
                        .await?
                        .pass()
                        .await?;
                }
            }
        }
    }

    pub async fn apply(
        &self,
        instance: &mut Instance,
        records: &Records,
    ) -> Result<Checked, Error> {
        let (store, code) = (self.store(), &mut *instance.plugin.code);
        if instance.next_tick.is_some() {
            Note::may_hold(store)?;
        }
        let applied = instance
            .replicas
            .call(code, &self.context, &records.batch)
            .await;
        let applied = Checked::settle(applied, store, |index| {
            Some(records.tags.get(index)?.place())
        });
        // One that has a store may remember writes that have just been taken back.
        instance.open = !applied
            .as_ref()
            .is_err_and(|it| it.ruins_instance() || store.is_used());
        applied
    }

    /// Takes back what was stored for the records from this place on, which the plugin must forget.
    pub async fn roll_back(&self, from: Place) {
        if self.store().roll_back(from) {
            self.instance.lock().await.open = false;
        }
    }

    /// Opens `plugin`, and then lets it take over.
    pub async fn swap(&self, mut plugin: Plugin<dyn Transform>) -> Result<(), Error> {
        // The old plugin is still at work on the real store, so the new one is opened again on that.
        let trial = self.context.detached();
        guarded(plugin.code.open(&trial)).await?;
        let mut instance = self.instance.lock().await;
        if plugin.code.tick_interval().is_none() && Note::holds_records(self.store())? {
            return Err(tick::would_be_lost(&plugin.identity.name));
        }
        *instance = Instance::new(plugin);
        instance.opened();
        instance.open = false;
        self.evidence.replaced();
        Ok(())
    }

    /// Gives the batches of one tick, which have to be committed together, and whether more follow.
    pub async fn tick(
        &self,
        chain: &Chain,
        is_end: bool,
    ) -> Result<(Vec<TrackedBatch>, bool), Halt> {
        let mut attempts = Attempts::default();
        loop {
            let (mut instance, step) = self.ready(chain).await?;
            let (code, mut ordinals) = (&mut *instance.plugin.code, 0..0);
            let Some(interval) = code.tick_interval() else {
                return Ok((Vec::new(), false));
            };
            let number = |batches: usize| {
                // With no records, its writes still need a place among them.
                let first = chain.number(batches.max(1));
                ordinals = first..first + batches.max(1) as u64;
                ordinals.end - 1
            };
            match tick::tick(code, &self.context, is_end, number).await {
                Ok(Released { batches, more }) => {
                    instance.next_tick = Some(tick::after(interval));
                    let batches = batches.into_iter().chain([Batch::new("")]);
                    return Ok((ordinals.zip(batches).map(tick::tracked).collect(), more));
                }
                Err(error) => {
                    instance.open = false;
                    drop(instance);
                    attempts = attempts.next();
                    chain
                        .decide_plugin(&step, error, attempts)
                        .await?
                        .pass()
                        .await?;
                }
            }
        }
    }
}
