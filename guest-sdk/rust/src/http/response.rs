use std::sync::Arc;
use std::time::Duration;

use super::parse::{BodyEnd, Head};
use super::secrets::Secrets;
use super::status::{ErrorPolicy, UNREADABLE_ANSWER};
use super::{link, rate_limit};
use crate::{Cause, Error, Result, code};

/// Enough for an API's own error, and little enough to keep with each dead letter.
const DETAIL_BYTES: usize = 1024;

/// A message should fit on a few lines.
const QUOTE_BYTES: usize = 200;

/// A response, with up to 32 MiB of the body of a 2xx, or 1 MiB of any other.
///
/// Its errors have the details `http.status` and `http.body`, and pass on `Retry-After`.
pub struct Response {
    pub(super) head: Head,
    pub(super) body: Vec<u8>,
    pub(super) end: BodyEnd,
    pub(super) secrets: Secrets,
    pub(super) policy: Arc<ErrorPolicy>,
}

impl Response {
    /// Such as 200.
    pub fn status(&self) -> u16 {
        self.head.status
    }

    /// Whether the status is a 2xx.
    pub fn is_success(&self) -> bool {
        matches!(self.status(), 200..=299)
    }

    /// The first value of a header, whose name may be in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    /// Each value of a header that may repeat, such as `Link`.
    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.head.values(name)
    }

    /// Where the `Link` header leads for a relation such as `next`, as it is written.
    pub fn link(&self, relation: &str) -> Option<&str> {
        (self.headers("link")).find_map(|links| link::find(links, relation))
    }

    /// How long the server wants no more requests, by `Retry-After` or because its `RateLimit`
    /// headers say that none remain. A 2xx may say so too.
    pub fn rate_limit(&self) -> Option<Duration> {
        let asked = (self.head.retry_after()).or_else(|| rate_limit::until_reset(&self.head));
        asked.map(|wait| wait.min(self.policy.max_retry_after))
    }

    /// Whether the headers say where the body ends. If not, it ends with the connection.
    pub fn is_delimited(&self) -> bool {
        self.head.is_delimited()
    }

    /// Fails unless the status is a 2xx. 408, 429 and 5xx are transient, those that the client was
    /// [told of](super::Client::with_bad_record_statuses) blame a record, and the rest are fatal.
    pub fn check_status(&self) -> Result<()> {
        match self.is_success() {
            true => Ok(()),
            false => Err(self.status_error(self.status(), "", &self.body)),
        }
    }

    /// The whole body of a 2xx. Any other status is an error, and so is a body that is cut off,
    /// too long or compressed.
    pub fn body(&self) -> Result<&[u8]> {
        self.check_status()?;
        self.check_encoding()?;
        let (cause, code, finding) = match self.end {
            BodyEnd::Whole => return Ok(&self.body),
            BodyEnd::CutOff => (Cause::Transient, code::UNAVAILABLE, "was cut off"),
            BodyEnd::TooLong => (Cause::Fatal, UNREADABLE_ANSWER, "is too long to read"),
        };
        Err(self.error(cause, code, &format!(", but its body {finding}"), b""))
    }

    /// As much of the body as arrived, whatever the status, and why there is no more.
    pub fn raw_body(&self) -> (&[u8], BodyEnd) {
        (&self.body, self.end)
    }

    /// Fails if there is a body and it is compressed.
    pub fn check_encoding(&self) -> Result<()> {
        let mut encodings = self.headers("content-encoding");
        if self.body.is_empty() || encodings.all(|name| name.eq_ignore_ascii_case("identity")) {
            return Ok(());
        }
        let finding = " in a compressed body, which cannot be read";
        let error = self.error(Cause::Fatal, UNREADABLE_ANSWER, finding, b"");
        Err(error.with_advice("set Accept-Encoding = \"identity\" in `headers`"))
    }

    /// The error of one record, for which a bulk API gave this status in this part of the body.
    pub fn item_error(&self, status: u16, item: &[u8]) -> Error {
        self.status_error(status, " for this record", item)
    }

    /// An error that reads `HOST:PORT answered STATUS{finding}: {quote}`, where `quote` is the
    /// part of the body that matters, if any.
    pub fn error(&self, cause: Cause, code: &str, finding: &str, quote: &[u8]) -> Error {
        self.explain(Error::new(cause, code, finding), self.status(), quote)
    }

    fn status_error(&self, status: u16, finding: &str, quote: &[u8]) -> Error {
        let (cause, code, advice) = self.policy.classify(status);
        let error = self.explain(Error::new(cause, code, finding), status, quote);
        advice.into_iter().fold(error, Error::with_advice)
    }

    fn explain(&self, mut error: Error, status: u16, quote: &[u8]) -> Error {
        error.message = format!("{} answered {status}{}", self.policy.server, error.message);
        if let (300..=399, Some(to)) = (self.status(), self.header("location")) {
            // Its query may be a credential of the server's making.
            let to = self.secrets.hide(to.split('?').next().unwrap_or_default());
            error.message += &format!(", pointing to {}", one_line(&to));
        }
        let quote = self.secrets.hide(&String::from_utf8_lossy(quote));
        let quote = &quote[..quote.floor_char_boundary(DETAIL_BYTES)];
        if !quote.trim().is_empty() {
            error.message += &format!(": {}", one_line(quote));
        }
        error = error.with_detail("http.status", status);
        error = error.with_detail("http.body", quote);
        if let Some(asked) = self.head.retry_after() {
            error.retry_after = Some(asked.min(self.policy.max_retry_after));
            error = error.with_detail("http.retry_after", asked.as_secs());
        }
        error
    }
}

/// The server's words, with nothing that a terminal or a log would act on.
fn one_line(text: &str) -> String {
    let words = text.split(|it: char| it.is_whitespace() || it.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut line = words.join(" ");
    if line.len() > QUOTE_BYTES {
        line.truncate(line.floor_char_boundary(QUOTE_BYTES));
        line.push('…');
    }
    line
}
