//! What of a request becomes records.

use std::borrow::Cow;

use penstock_sdk::http::Call;
use penstock_sdk::json;

use crate::guard::Guard;

const PATH: &str = "http.path";

/// These are about the connection, and say nothing of the event.
const TRANSPORT: [&str; 9] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

const JSON_LINES: [&str; 3] = ["ndjson", "jsonl", "json-lines"];

pub fn headers<'a>(call: &'a Call, guard: &Guard) -> Vec<(&'a str, Option<&'a [u8]>)> {
    let sent = call.headers.iter().map(|(name, value)| (&**name, &**value));
    // Names that start with `__` are the host's.
    let kept = sent.filter(|&(name, _)| {
        !(name == PATH
            || name.starts_with("__")
            || TRANSPORT.contains(&name)
            || guard.is_credential(name))
    });
    let all = [(PATH, call.path.as_bytes())].into_iter().chain(kept);
    let safe = all.filter(|(_, value)| !guard.holds_token(value));
    safe.map(|(name, value)| (name, Some(value))).collect()
}

/// Each on one line if it is JSON, as most sinks need.
pub fn values(call: &Call) -> Vec<Cow<'_, [u8]>> {
    let body = &call.body[..];
    if body.contains(&b'\n') {
        let kind = call
            .header("content-type")
            .unwrap_or_default()
            .to_ascii_lowercase();
        if JSON_LINES.iter().any(|name| kind.contains(name)) {
            let lines = body.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            return lines.filter(|it| !it.is_empty()).map(Cow::from).collect();
        }
        if json::check(body).is_ok() {
            let mut line = Vec::with_capacity(body.len());
            json::compact(body, &mut line);
            return vec![line.into()];
        }
    }
    vec![body.into()]
}
