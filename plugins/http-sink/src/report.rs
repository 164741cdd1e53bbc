//! Reads the body of a 2xx, in which bulk APIs report the items that failed.
//!
//! There is no standard for that, so this goes by the names that such reports use. Values are
//! parsed one level at a time, as a tree of a long report would take many times its size.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

/// Deep enough for `{"data":{"results":[{"error":…}]}}`.
const MAX_DEPTH: usize = 4;

/// A name tells of failure if it has a word that starts with one of these,
const FAILURE_STEMS: [&str; 7] = [
    "error",
    "failed",
    "failure",
    "invalid",
    "quarantined",
    "rejected",
    "unprocessed",
];

/// and otherwise only these, as `failedRecordCount` has and `error_rate` has not.
const PLAIN_WORDS: &str = "code count data document entry entries event has insert is item line \
                           log message num number of point put record row span total write";

type Members<'a> = BTreeMap<String, &'a RawValue>;

pub enum Report<'a> {
    /// No sign of failure, and this many items are said to have succeeded.
    Clean(usize),
    /// For each record that failed: its place in the request, its status and its item.
    Items(Vec<(usize, u16, &'a str)>),
    /// Something failed, as this part says.
    Failure(&'a str),
    /// The body is JSON that ends too soon.
    Unfinished,
}

/// The answer of Elasticsearch's `_bulk`, whose items are in the order of the request.
#[derive(Deserialize)]
struct Bulk<'a> {
    errors: bool,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    /// With this, a 404 is the deletion of what was gone already.
    result: Option<String>,
}

#[derive(Default)]
struct Search<'a> {
    request: &'a [u8],
    /// The request's objects, once they are needed.
    records: OnceCell<Vec<Map<String, Value>>>,
    successes: usize,
}

impl<'a> Report<'a> {
    /// `request` is the body that was sent, with `count` records. With `is_cut`, `body` is known to
    /// have had more.
    pub fn read(body: &'a [u8], is_cut: bool, request: &[u8], count: usize) -> Self {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) {
            return Self::Clean(0);
        }
        if let Some(report) = Self::of_bulk(body, count) {
            return report;
        }
        let mut search = Search {
            request,
            ..Search::default()
        };
        for value in Deserializer::from_slice(body).into_iter() {
            match value.map(|value| search.failure(value, 0)) {
                Ok(Some(part)) => return Self::Failure(part),
                Ok(None) => {}
                Err(error) if error.is_eof() => return Self::Unfinished,
                Err(_) => return Self::Clean(search.successes),
            }
        }
        // A report with a line for each record may have been cut between two of them.
        if is_cut {
            return Self::Unfinished;
        }
        Self::Clean(search.successes)
    }

    fn of_bulk(body: &'a [u8], count: usize) -> Option<Self> {
        let bulk: Bulk = serde_json::from_slice(body).ok()?;
        let mut failed = Vec::new();
        for (place, item) in bulk.items.iter().enumerate() {
            let action: BTreeMap<String, Outcome> = serde_json::from_str(item.get()).ok()?;
            let (_, outcome) = action.first_key_value()?;
            if outcome.status >= 400 && outcome.result.is_none() {
                failed.push((place, outcome.status, item.get()));
            }
        }
        match failed.first() {
            None => (!bulk.errors).then_some(Self::Clean(bulk.items.len())),
            Some(_) if bulk.items.len() == count => Some(Self::Items(failed)),
            Some(&(.., item)) => Some(Self::Failure(item)),
        }
    }
}

impl Search<'_> {
    /// The first object in `value` that tells of a failure.
    fn failure<'a>(&mut self, value: &'a RawValue, depth: usize) -> Option<&'a str> {
        let text = value.get();
        if depth == MAX_DEPTH || !text.starts_with(['{', '[']) {
            return None;
        }
        if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
            return (items.into_iter()).find_map(|item| self.failure(item, depth + 1));
        }
        let members: Members = serde_json::from_str(text).ok()?;
        let (mut part, mut has_succeeded) = (None, false);
        for (name, value) in &members {
            let verdict = has_failed(name, value);
            has_succeeded |= verdict == Some(false);
            part = part.or_else(|| match verdict {
                Some(true) => Some(text),
                _ => self.failure(value, depth + 1),
            });
        }
        // The answer as a whole may speak of the request alone.
        self.successes += usize::from(has_succeeded && depth > 0);
        part.filter(|_| !self.is_echo(&members))
    }

    /// Many APIs answer with what they stored, and a record may well have a field `error`.
    fn is_echo(&self, members: &Members) -> bool {
        let records = self.records.get_or_init(|| {
            let values = Deserializer::from_slice(self.request).into_iter();
            let values = values.map_while(Result::ok).flat_map(|value| match value {
                Value::Array(values) => values,
                value => vec![value],
            });
            let object = |value| serde_json::from_value(value).ok();
            values.filter_map(object).collect()
        });
        let is_same = |ours: &Value, theirs: &RawValue| {
            serde_json::from_str::<Value>(theirs.get()).is_ok_and(|theirs| theirs == *ours)
        };
        records.iter().any(|record| {
            let is_kept = |(name, ours)| {
                members
                    .get::<String>(name)
                    .is_some_and(|it| is_same(ours, it))
            };
            let is_ours = |(name, value): (&String, &&RawValue)| {
                record.contains_key(name) || !mentions_failure(name, value)
            };
            !record.is_empty() && record.iter().all(is_kept) && members.iter().all(is_ours)
        })
    }
}

/// Whether a member tells of a failure, in itself or further in.
fn mentions_failure(name: &str, value: &RawValue) -> bool {
    has_failed(name, value) == Some(true) || Search::default().failure(value, 1).is_some()
}

/// `None` if the member tells of neither failure nor success.
fn has_failed(name: &str, value: &RawValue) -> Option<bool> {
    let (words, text) = (words(name), value.get());
    let is_stem = |word: &String| FAILURE_STEMS.iter().any(|stem| word.starts_with(stem));
    let is_plain = |word: &String| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        (PLAIN_WORDS.split(' ')).any(|plain| plain == word || plain == singular)
    };
    match words.concat().as_str() {
        "ok" | "success" | "succeeded" | "successful" => text.parse().ok().map(|ok: bool| !ok),
        "status" | "statuscode" | "result" => {
            let text = text.trim_matches('"').to_ascii_lowercase();
            match text.parse::<u16>() {
                // A result that is a number may be a count.
                Ok(_) if words[0] == "result" => None,
                Ok(200..=299) => Some(false),
                Ok(400..=599) => Some(true),
                _ => (["error", "fail", "partial", "reject"].iter())
                    .any(|stem| text.starts_with(stem))
                    .then_some(true),
            }
        }
        _ if words.iter().any(is_stem) && words.iter().all(|it| is_stem(it) || is_plain(it)) => {
            is_something(value, 0).then_some(true)
        }
        _ => None,
    }
}

/// Whether a value is more than a way of saying "none".
fn is_something(value: &RawValue, depth: usize) -> bool {
    const NOTHING: [&str; 9] = [
        "", "0", "0.0", "false", "no error", "none", "null", "ok", "success",
    ];
    let text = value.get();
    match serde_json::from_str::<Members>(text) {
        Ok(members) => depth == MAX_DEPTH || members.values().any(|it| is_something(it, depth + 1)),
        Err(_) => {
            let inside = text.trim_matches(['"', '[', ']']).trim();
            !NOTHING.iter().any(|it| it.eq_ignore_ascii_case(inside))
                || (text.starts_with('[') && !inside.is_empty())
        }
    }
}

/// Of `failed_records` or `FailedRecords`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut was_lower = false;
    for letter in name.chars() {
        if was_lower && letter.is_uppercase() {
            spaced.push('_');
        }
        was_lower = letter.is_lowercase();
        spaced.push(letter.to_ascii_lowercase());
    }
    let words = spaced.split(['_', '-']).filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}
