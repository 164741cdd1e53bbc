use async_trait::async_trait;
use penstock_core::{Batch, Context, Error, Outcome, Output, Transform};

use super::{Exports, Guest, Reply, rejections, unchanged};
use crate::instance::{Function, Instance, State};
use crate::wire::{self, BatchRef, transform};
use crate::workers::release_woken_task;
use crate::{convert, limits};

pub(crate) struct TransformExports {
    open: Function<(wire::Context,), Reply<()>>,
    apply: Function<(BatchRef<'static>,), Reply<transform::Outcome>>,
}

impl Exports for TransformExports {
    fn find(instance: &mut Instance, _: bool) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("transform", "open")?,
            apply: instance.function("transform", "apply")?,
        })
    }
}

#[async_trait]
impl Transform for Guest<TransformExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        let context = self.start(context).await?;
        let outcome = self
            .ask(|exports| &exports.open, (context,), unchanged)
            .await;
        self.opened(outcome)
    }

    async fn apply(&mut self, records: &Batch) -> Result<Outcome, Error> {
        release_woken_task();
        let convert = |outcome: transform::Outcome, state: &State| {
            Ok(Outcome {
                output: match outcome.output {
                    transform::Output::Keep(indexes) => Output::Keep(indexes),
                    transform::Output::Rewrite(new) => rewritten(new, records, state)?,
                },
                rejections: rejections(outcome.rejections, state),
            })
        };
        self.ask(|exports| &exports.apply, (records.into(),), convert)
            .await
    }
}

fn rewritten(new: transform::Rewritten, input: &Batch, state: &State) -> Result<Output, Error> {
    let transform::Rewritten {
        mut records,
        origins,
    } = new;
    // The host copies an id for each origin, which costs the guest only four bytes.
    let ids = origins
        .iter()
        .map(|&origin| input.ids().bytes(origin as usize).len());
    if ids.sum::<usize>() > limits::transfer_limit(&state.limits) {
        return Err(limits::out_of_memory(&state.limits));
    }
    records.ids = wire::Column {
        data: Vec::new(),
        ends: Vec::new(),
        nulls: Vec::new(),
    };
    let records = convert::batch(input.shared_topic().clone(), origins.len(), records)?;
    Ok(Output::Rewrite { records, origins })
}
