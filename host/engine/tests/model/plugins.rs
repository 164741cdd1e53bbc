//! The transforms and the handler, which act out the model and complain of a broken contract.

use std::time::Duration;

use async_trait::async_trait;
use penstock_core::*;

use crate::model::{Flaw, Plan, name_of, origin_of};
use crate::world::{Instance, World};

/// So many requests for a resend are met without a word to the handlers.
const MAX_RESENDS: u32 = 7;

pub fn transform(instance: Instance) -> Plugin<dyn Transform> {
    Plugin::transform("mapper", instance)
}

pub fn handler(instance: Instance) -> Plugin<dyn Handler> {
    Plugin::handler("judge", instance)
}

pub fn flawed() -> Error {
    Error::bad_record("flawed", "")
}

/// The record's name. It must still have the topic and id of its source record.
pub fn identify(world: &mut World, topic: &str, record: RecordRef) -> String {
    let name = name_of(record.key().unwrap());
    if origin_of(&name) != format!("{topic}:{}", record.id()[0]) {
        world.complain(format!("{name} has another record's topic or id"));
    }
    name
}

/// Fails as a record with this flaw makes a batch call fail, or else gives its rejection, if any.
pub fn act_out(
    world: &mut World,
    flaw: Option<Flaw>,
    index: u32,
) -> Result<Option<Rejection>, Error> {
    match flaw {
        Some(Flaw::Rejected) => {
            // After a retry or a replacement, the engine treats these two differently.
            let code = [code::INVALID_RECORD, code::RECORD_TOO_LARGE][world.rng.usize(..2)];
            let error = Error::bad_record(code, "");
            Ok(Some(Rejection { index, error }))
        }
        Some(Flaw::FailsCall) => Err(flawed()),
        // Unlike `panic!`, this prints nothing.
        Some(Flaw::Panics) => std::panic::resume_unwind(Box::new("flawed")),
        _ => Ok(None),
    }
}

#[async_trait]
impl Transform for Instance {
    async fn open(&mut self, _: &Context) -> Result<(), Error> {
        self.enter().weather()
    }

    async fn apply(&mut self, batch: &Batch) -> Result<Outcome, Error> {
        self.work().await;
        let (world, step) = (&mut *self.enter(), self.step);
        world.weather()?;
        let (mut records, mut origins, mut rejections) = (Batch::new(""), Vec::new(), Vec::new());
        for (index, record) in (0..).zip(batch.iter()) {
            let name = identify(world, batch.topic(), record);
            if let Some(rejection) = act_out(world, world.model.flaw(step, &name), index)? {
                rejections.push(rejection);
                continue;
            }
            for output in world.model.map(step, &name) {
                records.push([], &world.model.record(&output));
                origins.push(index);
            }
        }
        let output = match step {
            "transform-1" => Output::Rewrite { records, origins },
            _ => Output::Keep(origins),
        };
        Ok(Outcome { output, rejections })
    }
}

#[async_trait]
impl Handler for Instance {
    async fn handle(&mut self, failure: &Failure) -> Result<Option<Verdict>, Error> {
        let world = &mut *self.enter();
        let Some(message) = &failure.message else {
            match failure.error.code.as_str() {
                "weather" | code::UNAVAILABLE => world.meet(&format!("{}: retried", failure.step)),
                "deadlock" if world.run.resends > MAX_RESENDS => {}
                _ => world.complain(format!("unexpected: {failure:?}")),
            }
            return Ok(Some(Response::Retry(Duration::ZERO).into()));
        };
        let name = name_of(message.record.value.as_deref().unwrap());
        let key = (failure.step.clone(), name.clone());
        let plan = world.model.plan(&failure.step, &name);
        let Some(plan) = plan.filter(|_| failure.error.cause == Cause::BadRecord) else {
            world.complain(format!("{name} was blamed wrongly: {:?}", failure.error));
            return Ok(None);
        };
        let response = match plan {
            Plan::Continue => Response::Continue,
            Plan::Discard => Response::Discard,
            Plan::Replace => Response::Replace(world.model.record(&format!("{name}'"))),
            Plan::Retry(_) => {
                *world.model.retries.entry(key).or_default() += 1;
                if failure.stage == Stage::Read {
                    world.run.retrying = Some(message.topic.clone());
                }
                let delay = Duration::from_millis([0, 20][world.rng.usize(..2)]);
                return Ok(Some(Response::Retry(delay).into()));
            }
            Plan::FailOnce => {
                world.meet(&format!("failed at {}", failure.step));
                world.run.failed_at_sink |= failure.stage == Stage::Write;
                Response::Fail
            }
        };
        if !world.run.decided.insert(key) && !world.run.revoked.contains(&message.topic) {
            world.complain(format!("{name} was offered again after its verdict"));
        }
        Ok(Some(response.into()))
    }

    fn is_stateless(&self) -> bool {
        self.enter().decides_in_batches
    }

    /// Only a skip is sure to stand, so it looks no further than those.
    async fn handle_all(&mut self, failures: &Failures<'_>) -> Result<Vec<Option<Verdict>>, Error> {
        let mut verdicts = Vec::new();
        for case in failures.cases {
            let name = name_of(failures.records.get(case.index).value().unwrap());
            let plan = self.enter().model.plan(failures.step, &name);
            if !matches!(plan, Some(Plan::Continue | Plan::Discard)) {
                break;
            }
            verdicts.push(self.handle(&failures.failure(case)).await?);
            // A source's records are asked about before their turn, and again if others are skipped.
            if failures.stage == Stage::Read {
                (self.enter().run.decided).remove(&(failures.step.to_owned(), name));
            }
        }
        if verdicts.len() > 1 {
            self.enter()
                .meet(&format!("batch of skips at {}", failures.stage));
        }
        Ok(verdicts)
    }
}
