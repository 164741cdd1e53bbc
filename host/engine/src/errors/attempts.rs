use std::time::Duration;

use tokio::time::Instant;

/// Backoff doubles from the first of these to the second, so recovery is never far behind.
pub const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

/// How often, and since when, a record or a plugin has failed.
#[derive(Clone, Copy, Default)]
pub struct Attempts {
    pub count: u32,
    pub since: Option<Instant>,
}

impl Attempts {
    /// With one more failure.
    pub fn next(mut self) -> Self {
        self.start_clock();
        self.count = self.count.saturating_add(1);
        self
    }

    pub fn start_clock(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }

    pub fn backoff(self) -> Duration {
        let factor = 2_u32.saturating_pow(self.count.saturating_sub(1));
        let full = BACKOFF.0.saturating_mul(factor).min(BACKOFF.1);
        // Jitter keeps copies that failed together from returning together.
        full.mul_f64(0.75 + fastrand::f64() / 4.0)
    }
}
