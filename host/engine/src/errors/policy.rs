//! The host's own verdicts: where no handler gives one, and where a handler's cannot be carried out.

use std::time::Duration;

use penstock_core::{Cause, Failure, Response, Verdict, code};
use tokio::time::Instant;

/// Backoff doubles from the first of these to the second, so recovery is never far behind.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

/// Outlasts a broker restart or a database failover, and still ends a typo's retries.
const DEFAULT_RETRY_WINDOW: Duration = Duration::from_secs(300);

/// A handler whose repairs keep failing would otherwise loop for ever.
const MAX_REPLACEMENTS: u32 = 8;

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
}

/// How long to wait after so many failures in a row.
pub fn backoff(failures: u32) -> Duration {
    let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
    let full = BACKOFF.0.saturating_mul(factor).min(BACKOFF.1);
    // Jitter keeps copies that failed together from returning together.
    full.mul_f64(0.75 + fastrand::f64() / 4.0)
}

pub fn default_verdict(failure: &Failure) -> Verdict {
    match failure.error.cause {
        Cause::Transient if failure.elapsed < DEFAULT_RETRY_WINDOW => {
            let asked = failure.error.retry_after.unwrap_or_default();
            Response::Retry(backoff(failure.attempt).max(asked)).into()
        }
        Cause::Transient => fail("five minutes of retries did not help"),
        Cause::BadRecord | Cause::Fatal => Response::Fail.into(),
    }
}

/// The verdict that stands, for a record that has been replaced so many times already.
pub fn enforce(verdict: Verdict, failure: &Failure, replacements: u32) -> Verdict {
    match verdict.response {
        Response::Replace(_) if failure.message.is_none() => {
            fail("it answered REPLACE, but there is no record")
        }
        Response::Replace(_) if replacements >= MAX_REPLACEMENTS => fail(format!(
            "the record still fails after {MAX_REPLACEMENTS} replacements"
        )),
        Response::Retry(_) if failure.error.code == code::ALL_RECORDS_FAILED => {
            fail("it answered RETRY, but only a new run can read the records again")
        }
        _ => verdict,
    }
}

pub fn fail(reason: impl Into<String>) -> Verdict {
    let (response, reason) = (Response::Fail, reason.into());
    Verdict { response, reason }
}

pub fn keep_as_letter(reason: &str) -> Verdict {
    let (response, reason) = (Response::Continue, reason.into());
    Verdict { response, reason }
}

#[cfg(test)]
mod tests {
    use super::*;
    use penstock_core::{Error, Stage};

    fn verdict(error: Error, count: u32, seconds: u64) -> Response {
        let mut failure = Failure::new(Stage::Write, "sink", "s", error);
        failure.elapsed = Duration::from_secs(seconds);
        failure.attempt = count;
        default_verdict(&failure).response
    }

    #[test]
    fn with_no_verdict_only_transient_errors_are_retried_and_for_five_minutes() {
        let transient = || Error::transient("x", "");
        assert!(matches!(verdict(transient(), 1, 0), Response::Retry(delay) if delay <= BACKOFF.0));
        assert!(
            matches!(verdict(transient(), u32::MAX, 299), Response::Retry(delay) if delay > BACKOFF.1 / 2 && delay <= BACKOFF.1)
        );
        assert_eq!(verdict(transient(), 40, 300), Response::Fail);
        assert_eq!(verdict(Error::bad_record("x", ""), 1, 0), Response::Fail);
        assert_eq!(verdict(Error::fatal("x", ""), 1, 0), Response::Fail);

        let minute = Duration::from_secs(60);
        let mut patient = transient();
        patient.retry_after = Some(minute);
        assert_eq!(verdict(patient, 1, 0), Response::Retry(minute));
    }
}
