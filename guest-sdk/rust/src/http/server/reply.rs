use std::fmt::Write as _;

/// An answer to a [`Call`](super::Call), with a line of plain text or no body.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    pub(super) status: u16,
    headers: Vec<(&'static str, &'static str)>,
    text: String,
}

impl Reply {
    /// After a status of 400 or more, other than 429, the connection is closed.
    pub fn new(status: u16, text: &str) -> Self {
        Self {
            status,
            headers: Vec::new(),
            text: text.to_owned(),
        }
    }

    /// One that asks the caller to try again in a second, as a 429 or a 503 does.
    pub fn later(status: u16, text: &str) -> Self {
        Self::new(status, text).with_header("Retry-After", "1")
    }

    /// Adds a header.
    pub fn with_header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    pub(super) fn encode(&self, keeps_alive: bool, has_body: bool) -> String {
        let connection = if keeps_alive { "keep-alive" } else { "close" };
        let (status, reason) = (self.status, reason(self.status));
        let mut out = format!("HTTP/1.1 {status} {reason}\r\nConnection: {connection}\r\n");
        for (name, value) in &self.headers {
            let _ = write!(out, "{name}: {value}\r\n");
        }
        if self.text.is_empty() {
            return out + "Content-Length: 0\r\n\r\n";
        }
        let (kind, length) = ("text/plain; charset=utf-8", self.text.len() + 1);
        let _ = write!(
            out,
            "Content-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        );
        if has_body {
            let _ = writeln!(out, "{}", self.text);
        }
        out
    }
}

fn reason(status: u16) -> &'static str {
    match status {
        200 => "OK",
        400 => "Bad Request",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "Not Found",
        405 => "Method Not Allowed",
        408 => "Request Timeout",
        413 => "Content Too Large",
        415 => "Unsupported Media Type",
        429 => "Too Many Requests",
        431 => "Request Header Fields Too Large",
        501 => "Not Implemented",
        503 => "Service Unavailable",
        _ => "",
    }
}
