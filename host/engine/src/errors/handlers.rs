//! The handler plugins, asked in their order.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::{
    Context, Error, Failure, Failures, Handler, Identity, Incident, Plugin, Purpose, Stage, Verdict,
};
use penstock_store::Journal;

use tokio::time::Instant;

use super::policy::fail;
use crate::call::{Step, context, guarded};

/// Up to 1,024 failures go in one call, past which nothing is gained.
const MAX_DOUBLINGS: u32 = 9;
/// A call that took longer is not doubled, which keeps a slow handler far from its limits.
const QUICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Handlers {
    all: Vec<OpenHandler>,
    /// How often the number of failures in one call has been doubled.
    doublings: u32,
}

/// A verdict, and whose it is.
pub type Answer = (Verdict, Arc<Identity>);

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
        Ok(Self {
            all: handlers,
            doublings: 0,
        })
    }

    /// How many failures to ask about at once. Any handler with a memory has to see each in its turn.
    pub fn window(&self) -> usize {
        let is_fit = |it: &OpenHandler| !it.broken && it.code.is_stateless();
        match !self.all.is_empty() && self.all.iter().all(is_fit) {
            true => 2 << self.doublings,
            false => 0,
        }
    }

    /// The answers for as many of the first failures as are skipped.
    pub async fn skips(&mut self, failures: &Failures<'_>) -> Vec<Answer> {
        let (mut answers, started) = (vec![None; failures.cases.len()], Instant::now());
        for handler in &mut self.all {
            let open = Vec::from_iter((0..answers.len()).filter(|&it| answers[it].is_none()));
            if open.is_empty() {
                break;
            }
            let cases = &Vec::from_iter(open.iter().map(|&it| failures.cases[it]));
            let verdicts = guarded(handler.code.handle_all(&Failures { cases, ..*failures })).await;
            // Asked singly, it fails again at the record that is to blame.
            handler.broken = verdicts.is_err();
            let mut verdicts = verdicts.unwrap_or_default().into_iter();
            for index in open {
                match verdicts.next() {
                    Some(None) => {}
                    Some(Some(it)) if it.response.skips() => {
                        answers[index] = Some((it, handler.identity.clone()))
                    }
                    _ => {
                        answers.truncate(index);
                        break;
                    }
                }
            }
        }
        let skips = Vec::from_iter(answers.into_iter().map_while(|it| it));
        if skips.len() < failures.cases.len() {
            self.doublings = 0;
        } else if skips.len() == self.window() && started.elapsed() < QUICK {
            self.doublings = MAX_DOUBLINGS.min(self.doublings + 1);
        }
        skips
    }

    /// The first verdict, and whose it is.
    pub async fn ask(&mut self, failure: &Failure) -> Option<(Verdict, Option<Arc<Identity>>)> {
        for handler in &mut self.all {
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
