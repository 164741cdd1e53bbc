//! What a reply means for the records.

use penstock_sdk::{Cause, Error, Result, code};

use crate::invalid;
use crate::reply::Reply;
use crate::secrets::Secrets;

/// Enough for an API's own error, and little enough to keep with each dead letter.
const DETAIL_BYTES: usize = 1024;

/// A message should fit on a few lines.
const QUOTE_BYTES: usize = 200;

pub struct Judge {
    /// The host and port. The rest of the URL may be a secret.
    server: String,
    bad_record_statuses: Vec<u16>,
    secrets: Secrets,
}

impl Judge {
    pub fn new(server: String, bad_record_statuses: Vec<u16>, secrets: Secrets) -> Result<Self> {
        if let Some(odd) = (bad_record_statuses.iter()).find(|status| !(400..600).contains(*status))
        {
            let why = format!("{odd} is not a status from 400 to 599");
            return Err(invalid("bad_record_statuses", why));
        }
        Ok(Self {
            server,
            bad_record_statuses,
            secrets,
        })
    }

    pub fn judge(&self, reply: &Reply) -> Result<()> {
        if reply.is_success() {
            return Ok(());
        }
        let (cause, code, advice) = self.meaning(reply.status);
        let mut message = format!("{} answered {}", self.server, reply.status);
        if let (300..=399, Some(to)) = (reply.status, reply.header("location")) {
            // Its query may be a credential of the server's making.
            let to = self.secrets.hide(to.split('?').next().unwrap_or_default());
            message += &format!(", pointing to {}", one_line(&to));
        }
        let body = self.secrets.hide(&String::from_utf8_lossy(&reply.body));
        let body = &body[..body.floor_char_boundary(DETAIL_BYTES)];
        if !body.trim().is_empty() {
            message += &format!(": {}", one_line(body));
        }
        let mut error = Error::new(cause, code, message + advice)
            .with_detail("http.status", reply.status)
            .with_detail("http.body", body);
        error.retry_after = reply.retry_after();
        Err(error)
    }

    /// A status that is not known to blame a record is fatal, so that `skip` loses nothing to it.
    fn meaning(&self, status: u16) -> (Cause, &'static str, &'static str) {
        let blames_a_record = self.bad_record_statuses.contains(&status);
        let fatal = |code, advice| (Cause::Fatal, code, advice);
        match status {
            413 if blames_a_record => (Cause::BadRecord, code::RECORD_TOO_LARGE, ""),
            _ if blames_a_record => (Cause::BadRecord, code::INVALID_RECORD, ""),
            408 | 429 | 500..=599 => (Cause::Transient, code::UNAVAILABLE, ""),
            401 | 403 | 407 => fatal(
                code::UNAUTHORIZED,
                "; check the credentials in `headers` or `url`",
            ),
            404 | 410 => fatal(code::UNKNOWN_TOPIC, "; check the path in `url`"),
            300..=399 => fatal(
                "redirected",
                "; redirects are not followed, so put the final address in `url`",
            ),
            _ => fatal(
                "request-refused",
                "; if this status blames a record, add it to `bad_record_statuses`",
            ),
        }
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
