use std::time::Duration;

use tokio::time::Instant;

/// Backoff doubles from the first of these to the second, so recovery is never far behind.
pub(super) const BACKOFF: (Duration, Duration) =
    (Duration::from_millis(100), Duration::from_secs(10));

/// How often, and since when, a record or a plugin has failed.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    pub count: u32,
    pub since: Option<Instant>,
}

impl Attempts {
    /// With one more failure.
    pub fn next(self) -> Self {
        Self {
            count: self.count.saturating_add(1),
            since: self.since.or_else(|| Some(Instant::now())),
        }
    }

    /// With one failure fewer, but the clock still running.
    pub fn before(self) -> Self {
        Self {
            count: self.count.saturating_sub(1),
            ..self
        }
    }

    pub fn backoff(self) -> Duration {
        let full = BACKOFF
            .0
            .saturating_mul(1 << self.count.saturating_sub(1).min(16))
            .min(BACKOFF.1);
        // Jitter keeps copies that failed together from returning together.
        full.mul_f64(0.75 + fastrand::f64() / 4.0)
    }
}
