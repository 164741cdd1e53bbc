//! What a response means for the records.

use penstock_sdk::Cause::{BadRecord, Fatal, Transient};
use penstock_sdk::http::{BodyEnd, Response, UNREADABLE_ANSWER};
use penstock_sdk::{Error, Result, code};

use crate::report::Report;
use crate::settings::PartialFailure;

const STOP_ADVICE: &str = "no record of the request counts as written. If records are to blame, \
    set partial_failure = \"bisect\" to find them, which sends the others again. If this answer \
    means success, set partial_failure = \"ignore\"";

/// Whether a body is to come that could report failed records.
pub fn promises_report(response: &Response) -> bool {
    let kind = response.header("content-type").map(str::to_ascii_lowercase);
    response.is_success()
        && response.is_delimited()
        && kind.is_none_or(|kind| kind.contains("json") || kind.starts_with("text/plain"))
}

/// Gives the records that failed, by their place among the `count` in `request`. An error is of all
/// of them.
pub fn read(
    response: &Response,
    request: &[u8],
    count: usize,
    partial_failure: PartialFailure,
) -> Result<Vec<(usize, Error)>> {
    response.check_status()?;
    if partial_failure == PartialFailure::Ignore {
        return Ok(Vec::new());
    }
    let (body, end) = response.raw_body();
    let is_promised = promises_report(response);
    if is_promised {
        response.check_encoding()?;
    }
    let lost = |finding| response.error(Transient, code::UNAVAILABLE, finding, b"");
    let unaccounted = |finding, quote| match partial_failure {
        PartialFailure::Bisect => response.error(BadRecord, code::INVALID_RECORD, finding, quote),
        _ => (response.error(Fatal, code::PARTLY_REFUSED, finding, quote)).with_advice(STOP_ADVICE),
    };
    let is_cut = is_promised && end != BodyEnd::Whole;
    match Report::read(body, is_cut, request, count) {
        Report::Items(items) => Ok((items.into_iter())
            .map(|(place, status, item)| (place, response.item_error(status, item.as_bytes())))
            .collect()),
        Report::Failure(part) => Err(unaccounted(", but reports a failure", part.as_bytes())),
        Report::Unfinished if end == BodyEnd::TooLong => {
            let finding = " at too great a length to check for failures";
            let error = response.error(Fatal, UNREADABLE_ANSWER, finding, b"");
            Err(error.with_advice("lower `max_request_records`"))
        }
        Report::Unfinished => Err(lost(", but its report was cut off")),
        Report::Clean(_) if is_cut && body.is_empty() => Err(lost(", but its body never came")),
        Report::Clean(successes)
            if matches!(response.status(), 206 | 207) && successes != count =>
        {
            Err(unaccounted(", so it may have taken only a part", body))
        }
        Report::Clean(_) => Ok(Vec::new()),
    }
}
