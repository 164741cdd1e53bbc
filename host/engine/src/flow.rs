//! How fast records pass each step, and how much of its time that takes.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Long enough to span several commits, and short enough to look live.
const WINDOW: Duration = Duration::from_secs(5);

/// What happens within this time counts as one moment.
const TICK: Duration = Duration::from_millis(100);

/// A step that is busy for this share of its time holds up those before it.
const SATURATED: f64 = 0.8;

/// One step over the last few seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    pub step: String,
    /// The records that it took in, each second.
    pub rate: f64,
    /// From 0 to 1. Handlers and waits for a retry count towards the step that failed.
    pub busy: f64,
}

impl Flow {
    /// The step at which backpressure begins, if there is any.
    pub fn bottleneck(flows: &[Self]) -> Option<&Self> {
        let sink = flows.iter().find(|it| it.step == "sink");
        // Transforms take turns on one task, so they are saturated together.
        let transforms = || flows.iter().filter(|it| it.step.starts_with("transform"));
        let busiest = transforms().max_by(|a, b| a.busy.total_cmp(&b.busy));
        (sink.filter(|it| it.busy >= SATURATED))
            .or(busiest.filter(|_| transforms().map(|it| it.busy).sum::<f64>() >= SATURATED))
    }
}

pub struct Meter {
    started: Instant,
    /// The records and the spells of work that ended in each tick, oldest first.
    ticks: VecDeque<(Instant, u64, Duration)>,
    working_since: Option<Instant>,
}

impl Meter {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            ticks: VecDeque::new(),
            working_since: None,
        }
    }

    pub fn begin(&mut self) {
        self.working_since = Some(Instant::now());
    }

    pub fn end(&mut self) {
        let spell = self.working_since.take().map(|since| since.elapsed());
        self.add(0, spell.unwrap_or_default());
    }

    pub fn add(&mut self, records: u64, work: Duration) {
        let now = Instant::now();
        match self.ticks.back_mut() {
            Some(last) if now - last.0 < TICK => {
                (last.1, last.2) = (last.1 + records, last.2 + work)
            }
            _ => self.ticks.push_back((now, records, work)),
        }
        while (self.ticks.pop_front_if(|(at, ..)| now - *at > WINDOW)).is_some() {}
    }

    pub fn read(&self, step: &str) -> Flow {
        let period = self.started.elapsed().clamp(TICK, WINDOW);
        let mut work = (self.working_since).map_or(Duration::ZERO, |since| since.elapsed());
        let mut records = 0;
        for (at, count, spells) in &self.ticks {
            // A long spell began before the window did.
            if let Some(within) = WINDOW.checked_sub(at.elapsed()) {
                (records, work) = (records + count, work + (within + TICK).min(*spells));
            }
        }
        Flow {
            step: step.to_owned(),
            rate: records as f64 / period.as_secs_f64(),
            busy: work.div_duration_f64(period).min(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_meter_shows_the_last_seconds_and_work_that_has_not_ended() {
        let mut meter = Meter::new();
        for _ in 0..40 {
            meter.add(50, Duration::ZERO);
            meter.begin();
            advance(Duration::from_millis(125)).await;
            meter.end();
            advance(Duration::from_millis(375)).await;
        }
        let Flow { rate, busy, .. } = meter.read("sink");
        assert_eq!((rate, busy), (100.0, 0.25));

        meter.begin();
        advance(2 * WINDOW).await;
        let stuck = [meter.read("sink")];
        assert_eq!((stuck[0].rate, stuck[0].busy), (0.0, 1.0));
        assert!(Flow::bottleneck(&stuck).is_some());

        meter.end();
        advance(2 * WINDOW).await;
        assert!(Flow::bottleneck(&[meter.read("sink")]).is_none());
    }
}
