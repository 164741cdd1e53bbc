//! The host's own verdicts: where no handler gives one, and where a handler's cannot be carried out.

use std::time::Duration;

use penstock_core::{Cause, Failure, Response, Verdict, code};

use super::attempts::Attempts;

/// Outlasts a broker restart or a database failover, and still ends a typo's retries.
const DEFAULT_RETRY_WINDOW: Duration = Duration::from_secs(300);

/// A handler whose repairs keep failing would otherwise loop for ever.
const MAX_REPLACEMENTS: u32 = 8;

pub fn default_verdict(failure: &Failure, attempts: Attempts) -> Verdict {
    match failure.error.cause {
        Cause::Transient if failure.elapsed < DEFAULT_RETRY_WINDOW => {
            let asked = failure.error.retry_after.unwrap_or_default();
            Response::Retry(attempts.backoff().max(asked)).into()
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
    use crate::errors::attempts::BACKOFF;
    use penstock_core::{Error, Stage};

    fn verdict(error: Error, count: u32, seconds: u64) -> Response {
        let mut failure = Failure::new(Stage::Write, "sink", "s", error);
        failure.elapsed = Duration::from_secs(seconds);
        default_verdict(&failure, Attempts { count, since: None }).response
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
