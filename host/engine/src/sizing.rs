//! Sizes batches and transactions by how long the plugin takes over them.

use std::time::Duration;

/// A stop or a commit waits for the call that is under way, so calls aim at this length.
const CALL_TIME: Duration = Duration::from_secs(1);

/// A commit that takes longer than this is more than a busy disk's hiccup.
const SLOW_COMMIT: Duration = Duration::from_secs(5);

/// The first batch, before anything is known. A fast plugin has full ones from its third call.
const FIRST_BATCH: usize = 64;

/// The most that one quick call lets the next one grow.
const MAX_GROWTH: f64 = 16.0;

/// Smaller batches cannot shorten what a call costs whatever its size, such as a round trip. So a
/// call may take this many times that.
const OVERHEAD_FACTOR: u32 = 4;

/// A timeout is a long wait that says little about what would fit, so the next try is far smaller.
pub const TIMEOUT_DIVISOR: usize = 8;

/// Calls that have to pass before a size that timed out is tried again: at first, and at most.
const PATIENCE: (u32, u32) = (16, 256);

/// How many records to hand over at once.
#[derive(Default)]
pub struct Sizer {
    limit: usize,
    /// While there is no limit, no shorter call sets one.
    tolerance: Duration,
    /// Half of what last timed out.
    ceiling: usize,
    /// Calls that have passed at the ceiling, and how many it takes to raise it.
    passed: u32,
    patience: u32,
    raised: bool,
    last: Option<(usize, Duration)>,
    overhead: Duration,
}

impl Sizer {
    pub fn of_batches() -> Self {
        Self::new(FIRST_BATCH)
    }

    /// The commit policy alone sizes transactions until one times out, or its commit is slow and
    /// outlasts the policy's `interval`.
    pub fn of_transactions(interval: Duration) -> Self {
        Self {
            tolerance: SLOW_COMMIT.max(interval),
            ..Self::new(usize::MAX)
        }
    }

    fn new(limit: usize) -> Self {
        Self {
            limit,
            ceiling: usize::MAX,
            patience: PATIENCE.0,
            ..Self::default()
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The size at least halves or doubles, so that two calls tell overhead from work.
    pub fn took(&mut self, records: usize, time: Duration) {
        if records == 0 || (self.limit == usize::MAX && time <= self.tolerance) {
            return;
        }
        self.learn_overhead((records, time));
        let target = CALL_TIME.max(self.overhead * OVERHEAD_FACTOR);
        let ratio = target.div_duration_f64(time);
        let scaled = |factor: f64| (records as f64 * factor) as usize;
        if ratio < 1.0 {
            self.limit = scaled(ratio.min(0.5)).clamp(1, self.limit);
        } else if records > self.limit / 2 {
            self.passed += u32::from(self.limit == self.ceiling);
            if self.passed == self.patience {
                (self.ceiling, self.passed, self.raised) = (self.ceiling * 2, 0, true);
            }
            self.limit = scaled(ratio.clamp(2.0, MAX_GROWTH)).clamp(self.limit, self.ceiling);
        }
    }

    /// False if there is no smaller size to try.
    pub fn timed_out(&mut self, records: usize) -> bool {
        let records = records.min(self.limit);
        if std::mem::take(&mut self.raised) {
            self.patience = (self.patience * 2).min(PATIENCE.1);
        }
        self.ceiling = (records / 2).max(1);
        self.limit = (records / TIMEOUT_DIVISOR).max(1);
        self.passed = 0;
        records > 1
    }

    fn learn_overhead(&mut self, call: (usize, Duration)) {
        let before = self.last.replace(call).unwrap_or(call);
        let ((few, short), (many, long)) = (before.min(call), before.max(call));
        if many >= 2 * few {
            let work = (long.saturating_sub(short)).mul_f64(few as f64 / (many - few) as f64);
            self.overhead = short.min(long).saturating_sub(work);
        } else if many == 1 {
            // Enough to try two records, which will tell.
            self.overhead = call.1 / 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: usize = 10_000;

    /// The sizes of so many calls to a plugin with these costs, and how many of them timed out.
    fn calls(
        sizer: &mut Sizer,
        count: usize,
        [call, each, limit]: [u64; 3],
    ) -> (Vec<usize>, usize) {
        let mut timeouts = 0;
        let sizes = (0..count).map(|_| {
            let records = sizer.limit().min(FULL);
            match call + each * records as u64 {
                ms if ms > limit => timeouts += usize::from(sizer.timed_out(records)),
                ms => sizer.took(records, Duration::from_millis(ms)),
            }
            records
        });
        (sizes.collect(), timeouts)
    }

    #[test]
    fn a_fast_plugin_soon_has_full_batches() {
        let (sizes, _) = calls(&mut Sizer::of_batches(), 4, [0, 0, 60_000]);
        assert_eq!(sizes, [64, 1024, FULL, FULL]);
    }

    #[test]
    fn calls_to_a_slow_plugin_stay_short() {
        for each in [30, 300, 900] {
            let (sizes, _) = calls(&mut Sizer::of_batches(), 50, [5, each, 60_000]);
            let longest = *sizes[1..].iter().max().unwrap() as u64 * each;
            assert!(longest <= 2000, "{sizes:?}");
        }
    }

    #[test]
    fn a_long_round_trip_does_not_shrink_batches() {
        for call in [900, 1200, 2000, 20_000] {
            let mut sizer = Sizer::of_batches();
            assert_eq!(calls(&mut sizer, 10, [call, 0, 60_000]).0[9], FULL);
            sizer.timed_out(1);
            assert_eq!(calls(&mut sizer, 300, [call, 0, 60_000]).0[299], FULL);
        }
    }

    #[test]
    fn only_slow_commits_limit_a_transaction() {
        let minute = Duration::from_secs(60);
        for (interval, call, each, last) in [
            (CALL_TIME, 3000, 0, FULL..=FULL),
            (minute, 0, 3, FULL..=FULL),
            (CALL_TIME, 0, 3, 100..=700),
        ] {
            let (sizes, _) = calls(
                &mut Sizer::of_transactions(interval),
                5,
                [call, each, 60_000],
            );
            assert!(last.contains(&sizes[4]), "{sizes:?}");
        }
    }

    #[test]
    fn timeouts_become_rare_and_sizes_grow_back() {
        for mut sizer in [Sizer::of_batches(), Sizer::of_transactions(CALL_TIME)] {
            let (_, timeouts) = calls(&mut sizer, 1000, [0, 30, 300]);
            assert!((1..=12).contains(&timeouts), "{timeouts}");
            assert_eq!(calls(&mut sizer, 4000, [0, 0, 300]).0[3999], FULL);
        }
    }
}
