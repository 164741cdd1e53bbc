//! Shows what transforms make of single records, with no pipeline: nothing is saved or written.

use penstock_core::{
    Batch, Context, Error, Message, Plugin, Purpose, RecordJson, Transform, schema,
};
use penstock_engine::{Checked, guarded};
use serde::{Deserialize, Serialize};

pub(crate) struct DryRun {
    /// Each with its context, and whether it is open.
    transforms: Vec<(Plugin<dyn Transform>, Context, bool)>,
}

/// What became of one record. With neither outputs nor an error, it was filtered out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tried {
    pub outputs: Vec<RecordJson>,
    pub error: Option<Rejected>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rejected {
    pub step: String,
    pub code: String,
    pub message: String,
}

impl Tried {
    pub fn rejected(step: &str, error: Error) -> Self {
        let (step, code, message) = (step.to_owned(), error.code, error.message);
        Self {
            outputs: Vec::new(),
            error: Some(Rejected {
                step,
                code,
                message,
            }),
        }
    }
}

impl DryRun {
    pub fn new(pipeline: &str, transforms: Vec<Plugin<dyn Transform>>) -> Self {
        let context = |number| {
            Context::new(
                pipeline,
                &format!("transform-{number}"),
                "try",
                Purpose::Trial,
            )
        };
        let each = (1..)
            .zip(transforms)
            .map(|(number, it)| (it, context(number), false));
        Self {
            transforms: each.collect(),
        }
    }

    pub fn plugin_names(&self) -> Vec<String> {
        (self
            .transforms
            .iter()
            .map(|(it, ..)| it.identity.name.clone()))
        .collect()
    }

    /// From the transform at the index `from`. It fails if one does not open.
    pub async fn apply(&mut self, from: usize, message: &Message) -> Result<Tried, Error> {
        let mut records = Batch::single(message);
        for (plugin, context, is_open) in self.transforms.iter_mut().skip(from) {
            let step = &context.step;
            if !*is_open {
                context
                    .store
                    .end_call(guarded(plugin.code.open(context)).await, |_| Ok((0, 0)))?;
            }
            let applied = Checked::apply(&mut *plugin.code, &context.store, &records).await;
            *is_open = !applied.as_ref().is_err_and(Error::ruins_instance);
            let checked = match applied {
                Ok(checked) => checked,
                Err(error) => return Ok(Tried::rejected(step, error)),
            };
            if let Some(first) = checked.rejections.first() {
                return Ok(Tried::rejected(step, Error::clone(&first.error)));
            }
            records = checked
                .records
                .unwrap_or_else(|| kept(&records, &checked.origins));
            if records.is_empty() {
                break;
            }
        }
        let records = schema::shown(&records, false);
        let outputs = records.iter().map(|it| it.to_record().into());
        Ok(Tried {
            outputs: outputs.collect(),
            error: None,
        })
    }
}

fn kept(records: &Batch, indexes: &[u32]) -> Batch {
    let mut kept = records.slice(0..0);
    for &index in indexes {
        kept.extend(records, index as usize..index as usize + 1);
    }
    kept
}
