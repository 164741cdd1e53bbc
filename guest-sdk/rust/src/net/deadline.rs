use std::time::{Duration, Instant};

/// Not an `Instant`, which a very long timeout would overflow.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    /// As good as for ever, and within WASI's 64 bits of nanoseconds.
    const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

    pub fn after(timeout: Duration) -> Self {
        Self {
            start: Instant::now(),
            timeout: timeout.min(Self::LONGEST),
        }
    }

    pub fn left(self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    pub fn has_passed(self) -> bool {
        self.left().is_zero()
    }
}
