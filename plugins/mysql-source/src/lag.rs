//! How far reading is behind the server, by its transactions in any table.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use penstock_sdk::Queue;

/// A server that has more to send does not pause for this long.
const SILENCE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Lag {
    silent_since: Option<Instant>,
    caught_up_at: Option<SystemTime>,
}

impl Lag {
    /// After each turn. `logged_at` is the last transaction's time, in milliseconds.
    pub fn report(&mut self, is_silent: bool, logged_at: Option<i64>, queue: &Queue) {
        let now = SystemTime::now();
        self.silent_since = is_silent.then(|| self.silent_since.unwrap_or_else(Instant::now));
        if self.silent_since.is_some_and(|it| it.elapsed() >= SILENCE) {
            self.caught_up_at = Some(now);
        }
        let logged_at = logged_at.map(|ms| UNIX_EPOCH + Duration::from_millis(ms.unsigned_abs()));
        if let Some(then) = logged_at.max(self.caught_up_at) {
            queue.report_lag(now.duration_since(then).unwrap_or_default());
        }
    }
}
