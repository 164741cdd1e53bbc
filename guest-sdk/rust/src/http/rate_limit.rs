//! The headers by which APIs say that a quota is used up.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::parse::Head;

const PREFIXES: [&str; 3] = ["x-ratelimit-", "x-rate-limit-", "ratelimit-"];

/// A reset beyond the first is a Unix time, and beyond the second one in milliseconds.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;

/// For a quota that is used up, with no word on how long.
const UNKNOWN_RESET: Duration = Duration::from_secs(1);

/// How long until there is quota again, if none remains.
pub(super) fn until_reset(head: &Head) -> Option<Duration> {
    let header = |prefix: &str, name: &str| {
        head.values(&format!("{prefix}{name}"))
            .next()
            .map(str::to_owned)
    };
    let apart = PREFIXES.map(|prefix| (header(prefix, "remaining"), header(prefix, "reset")));
    // As in `RateLimit: "daily";r=0;t=30`, or `remaining=0, reset=30` in earlier drafts.
    let joined = head.values("ratelimit").flat_map(|value| {
        let policies = value.split(',').map(|it| (field(it, "r"), field(it, "t")));
        policies.chain([(field(value, "remaining"), field(value, "reset"))])
    });
    (apart.into_iter().chain(joined))
        .filter(|(remaining, _)| remaining.as_ref().is_some_and(|it| it.parse() == Ok(0.0)))
        .map(|(_, reset)| {
            reset
                .and_then(|it| wait(head, &it))
                .unwrap_or(UNKNOWN_RESET)
        })
        .max()
}

fn field(text: &str, name: &str) -> Option<String> {
    let mut fields = text.split([';', ',']);
    let value = fields.find_map(|it| it.trim().strip_prefix(name)?.strip_prefix('='));
    value.map(str::to_owned)
}

fn wait(head: &Head, reset: &str) -> Option<Duration> {
    let seconds = |count| Duration::try_from_secs_f64(count).ok();
    let since_epoch = match reset.parse::<f64>() {
        Ok(count @ UNIX_MILLISECONDS..) => seconds(count / 1000.0)?,
        Ok(count @ UNIX_SECONDS..) => seconds(count)?,
        Ok(count) => return seconds(count),
        Err(_) => {
            let time = humantime::parse_rfc3339_weak(reset).ok();
            let time = time.or_else(|| httpdate::parse_http_date(reset).ok())?;
            time.duration_since(UNIX_EPOCH).ok()?
        }
    };
    // The server's clock may differ from ours.
    let now = (head.values("date").next()).and_then(|it| httpdate::parse_http_date(it).ok());
    let now = now
        .unwrap_or_else(SystemTime::now)
        .duration_since(UNIX_EPOCH);
    Some(since_epoch.saturating_sub(now.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_style_gives_its_wait() {
        let used_up = "X-RateLimit-Remaining: 0\r\nX-RateLimit-Reset";
        for (headers, seconds) in [
            (format!("{used_up}: 30"), Some(30)),
            (format!("{used_up}: 1700000030"), Some(30)),
            (format!("{used_up}: 1700000030000"), Some(30)),
            (format!("{used_up}: 2023-11-14T22:13:50Z"), Some(30)),
            (format!("{used_up}: soon"), Some(1)),
            (r#"RateLimit: "a";r=5;t=90, "b";r=0;t=30"#.into(), Some(30)),
            ("RateLimit: limit=9, remaining=0, reset=30".into(), Some(30)),
            ("RateLimit-Remaining: 1\r\nRateLimit-Reset: 30".into(), None),
        ] {
            let date = "Date: Tue, 14 Nov 2023 22:13:20 GMT";
            let text = format!("HTTP/1.1 200 OK\r\n{date}\r\n{headers}\r\n\r\n");
            let wait = until_reset(&Head::read(&mut text.as_bytes()).unwrap());
            assert_eq!(wait, seconds.map(Duration::from_secs), "{headers}");
        }
    }
}
