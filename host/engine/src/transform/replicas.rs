//! Runs a stateless transform on several cores while it holds the pipeline up.
//!
//! One call's batch is cut into parts, and their outcomes are joined in order. So all that follows,
//! from verdicts to bisecting, is as with one instance.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use penstock_core::{Batch, Context, Error, StateStore, Transform};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::outcome::Checked;
use crate::call::guarded;
use crate::memory;

/// A shorter call would gain less than its parts cost to copy.
const LEAST_CALL: Duration = Duration::from_millis(4);
/// With more parts than instances, one that shares its core does not hold up the rest.
const PARTS_PER_INSTANCE: usize = 4;
const LEAST_PART: Duration = Duration::from_millis(1);
/// About what an interpreter takes.
const INSTANCE_BYTES: usize = 48 << 20;
/// They are dropped after so long with no work.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// Beyond eight, the source and the sink cannot keep up.
static MAX_INSTANCES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get().min(8)));

type Replica = (Box<dyn Transform>, StateStore);
type Parts = Vec<(usize, Result<Checked, Error>)>;

#[derive(Default)]
pub struct Replicas {
    open: Vec<Replica>,
    /// What one instance took for a record in the last call, and when that ended.
    last: Option<(Duration, Instant)>,
    last_used: Option<Instant>,
    /// One did not open, and another would not either.
    has_given_up: bool,
}

impl Replicas {
    /// When they are to be dropped.
    pub fn deadline(&self) -> Option<Instant> {
        self.last_used.map(|time| time + IDLE_TIME)
    }

    pub async fn call(
        &mut self,
        main: &mut dyn Transform,
        context: &Context,
        input: &Batch,
    ) -> Result<Checked, Error> {
        let (each, ended) = self.last.unwrap_or((Duration::ZERO, Instant::now()));
        let expected = each.saturating_mul(input.len() as u32);
        let is_long = expected >= LEAST_CALL && input.len() > 1;
        // Otherwise it has been waiting for the source or the sink.
        if is_long && ended.elapsed() < expected {
            self.add(main, context).await;
        }
        let (started, instances) = (
            Instant::now(),
            if is_long { 1 + self.open.len() } else { 1 },
        );
        let applied = match instances {
            1 => Checked::call(main, input).await,
            _ => {
                let parts = (expected.div_duration_f64(LEAST_PART) as usize)
                    .min(instances * PARTS_PER_INSTANCE);
                self.call_all(main, input, input.len().div_ceil(parts))
                    .await
            }
        };
        let each = started
            .elapsed()
            .mul_f64(instances as f64 / input.len() as f64);
        self.last = applied.is_ok().then(|| (each, Instant::now()));
        applied
    }

    async fn add(&mut self, main: &mut dyn Transform, context: &Context) {
        let count = self.open.len() + 2;
        let may = !self.has_given_up
            && count <= *MAX_INSTANCES
            && memory::has_room_for(count, INSTANCE_BYTES);
        if may
            && !context.store.is_used()
            && main.tick_interval().is_none()
            && let Some(mut replica) = main.replica()
        {
            let context = context.detached();
            match guarded(replica.open(&context)).await {
                Ok(()) => self.open.push((replica, context.store)),
                Err(_) => self.has_given_up = true,
            }
        }
    }

    async fn call_all(
        &mut self,
        main: &mut dyn Transform,
        input: &Batch,
        size: usize,
    ) -> Result<Checked, Error> {
        let next = Arc::new(AtomicUsize::new(0));
        let tasks = Vec::from_iter(self.open.drain(..).map(|mut replica| {
            let (input, next) = (input.clone(), next.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                let parts = take_parts(&mut *replica.0, &input, size, &next).await;
                (replica, parts)
            }))
        }));
        let mut parts = take_parts(main, input, size, &next).await;
        let mut has_state = false;
        for task in tasks {
            let (replica, more) = task.await.map_err(|_| Error::closed("runtime"))?;
            has_state |= replica.1.is_used();
            if more.iter().all(|(_, part)| part.is_ok()) {
                self.open.push(replica);
            }
            parts.extend(more);
        }
        self.last_used = Some(Instant::now());
        if has_state {
            return Err(Error::misbehaved(
                "it declares that it is stateless, but uses its store",
            ));
        }
        // An error that ruins an instance has to be the one that is told, in case that is the main one.
        parts.sort_by_key(|(start, part)| {
            (!part.as_ref().is_err_and(Error::ruins_instance), *start)
        });
        let parts = parts.into_iter().map(|(start, part)| Ok((start, part?)));
        Ok(Checked::join(input, parts.collect::<Result<_, Error>>()?))
    }
}

/// Applies parts of `size` records until none is left. A failure ends the work of all.
async fn take_parts(
    transform: &mut dyn Transform,
    input: &Batch,
    size: usize,
    next: &AtomicUsize,
) -> Parts {
    let mut parts = Vec::new();
    while let start = next.fetch_add(size, Relaxed)
        && start < input.len()
    {
        let part = Checked::call(
            transform,
            &input.slice(start..input.len().min(start + size)),
        )
        .await;
        if part.is_err() {
            next.fetch_add(input.len(), Relaxed);
        }
        parts.push((start, part));
    }
    parts
}
