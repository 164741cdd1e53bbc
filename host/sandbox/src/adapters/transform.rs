use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::{
    Batch, Context, Error, Limits, Outcome, Output, Released, SharedOutcome, Transform,
};

use super::guest::{Exports, Guest, Open, Reply};
use crate::instance::{Function, Instance};
use crate::limits;
use crate::wire::{self, BatchRef, check, processing, shared_errors, transform};
use crate::workers::release_woken_task;

pub struct TransformExports {
    open: Open,
    apply: Function<(BatchRef<'static>,), Reply<transform::Outcome>>,
    apply_shared: Option<Function<(BatchRef<'static>,), Reply<shared_errors::Outcome>>>,
    processing: Option<Processing>,
    /// What the instance said once it was open.
    declared: OnceLock<processing::Declaration>,
}

struct Processing {
    declare: Function<(), (processing::Declaration,)>,
    tick: Function<(bool,), Reply<processing::Released>>,
}

impl Exports for TransformExports {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("transform.open")?,
            apply: instance.function("transform.apply")?,
            apply_shared: instance
                .optional("shared-errors", |it| it.function("shared-errors.apply"))?,
            processing: instance.optional("processing", |instance| {
                Ok(Processing {
                    declare: instance.function("processing.declare")?,
                    tick: instance.function("processing.tick")?,
                })
            })?,
            declared: OnceLock::new(),
        })
    }
}

#[async_trait]
impl Transform for Guest<TransformExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.open_via(context, |exports| exports.open).await?;
        if let Some(processing) = &self.exports()?.processing {
            let (declared,) = self.call(processing.declare, ()).await?;
            self.exports()?.declared.get_or_init(|| declared);
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        self.exports()
            .ok()?
            .declared
            .get()?
            .tick_ms
            .map(check::milliseconds)
    }

    async fn tick(&mut self, is_end: bool) -> Result<Released, Error> {
        let Some(processing) = &self.exports()?.processing else {
            return Ok(Released::default());
        };
        let processing::Released { batches, more } = self.ask(processing.tick, (is_end,)).await?;
        let batches = self.or_end(batches.into_iter().map(check::released).collect())?;
        Ok(Released { batches, more })
    }

    fn replica(&self) -> Option<Box<dyn Transform>> {
        let is_stateless = self.exports().ok()?.declared.get()?.stateless;
        is_stateless.then(|| Box::new(Self::new(self.code.clone(), self.setup.clone())) as _)
    }

    fn wants_schemas(&self) -> bool {
        self.code.imports_schemas
    }

    async fn apply(&mut self, records: &Batch) -> Result<Outcome, Error> {
        release_woken_task();
        let outcome = self.ask(self.exports()?.apply, (records.into(),)).await?;
        Ok(Outcome {
            output: self.output(outcome.output, records)?,
            rejections: self.rejections(outcome.rejections)?,
        })
    }

    async fn apply_shared(&mut self, records: &Batch) -> Result<SharedOutcome, Error> {
        let Some(apply) = self.exports()?.apply_shared else {
            return self.apply(records).await.map(Into::into);
        };
        release_woken_task();
        let outcome = self.ask(apply, (records.into(),)).await?;
        let advice = &self.state()?.advice;
        let errors = outcome
            .errors
            .into_iter()
            .map(|it| Arc::new(advice.error(it)));
        let rejections =
            check::rejections(&outcome.rejected, &outcome.reasons, &Vec::from_iter(errors));
        Ok(SharedOutcome {
            output: self.output(outcome.output, records)?,
            rejections: self.or_end(rejections)?,
        })
    }
}

impl Guest<TransformExports> {
    fn output(&mut self, output: transform::Output, input: &Batch) -> Result<Output, Error> {
        self.or_end(match output {
            transform::Output::Keep(indexes) => Ok(Output::Keep(indexes)),
            transform::Output::Rewrite(new) => rewritten(new, input, &self.setup.limits),
        })
    }
}

fn rewritten(new: transform::Rewritten, input: &Batch, limits: &Limits) -> Result<Output, Error> {
    let (mut records, origins) = (new.records, new.origins);
    // The host copies an id for each origin, which costs the guest only four bytes.
    let id_bytes = |&origin: &u32| input.ids().bytes(origin as usize).len();
    if origins.iter().map(id_bytes).sum::<usize>() > limits::transfer_limit(limits) {
        return Err(limits::out_of_memory(limits));
    }
    let (data, ends, nulls) = Default::default();
    records.ids = wire::Column { data, ends, nulls };
    let records = check::batch(input.shared_topic().clone(), origins.len(), records)?;
    Ok(Output::Rewrite { records, origins })
}
