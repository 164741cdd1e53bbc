use async_trait::async_trait;
use penstock_core::{Batch, Context, Error, Limits, Outcome, Output, Transform};

use super::guest::{Exports, Guest, Open, Reply};
use crate::instance::{Function, Instance};
use crate::limits;
use crate::wire::{self, BatchRef, check, transform};
use crate::workers::release_woken_task;

pub struct TransformExports {
    open: Open,
    apply: Function<(BatchRef<'static>,), Reply<transform::Outcome>>,
}

impl Exports for TransformExports {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("transform.open")?,
            apply: instance.function("transform.apply")?,
        })
    }
}

#[async_trait]
impl Transform for Guest<TransformExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.open_via(context, |exports| exports.open).await
    }

    fn wants_schemas(&self) -> bool {
        self.code.imports_schemas
    }

    async fn apply(&mut self, records: &Batch) -> Result<Outcome, Error> {
        release_woken_task();
        let outcome = self.ask(self.exports()?.apply, (records.into(),)).await?;
        let output = match outcome.output {
            transform::Output::Keep(indexes) => Ok(Output::Keep(indexes)),
            transform::Output::Rewrite(new) => rewritten(new, records, &self.setup.limits),
        };
        Ok(Outcome {
            output: self.or_end(output)?,
            rejections: self.rejections(outcome.rejections)?,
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
