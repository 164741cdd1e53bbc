//! What a page holds.

use penstock_sdk::Cause::{Fatal, Transient};
use penstock_sdk::Result;
use penstock_sdk::http::{Api, Response, UNREADABLE_ANSWER};
use penstock_sdk::json::{Kind, Part, Tree};
use xxhash_rust::xxh3::xxh3_64;

use crate::settings::Settings;
use crate::since::Value;
use crate::walk::Place;

#[derive(Default)]
pub struct Answer {
    pub items: Vec<Item>,
    pub next: Option<Place>,
    pub has_more: Option<bool>,
}

#[derive(Default)]
pub struct Item {
    pub key: Option<Vec<u8>>,
    pub value: Vec<u8>,
    /// Of the value, by which it is known when it comes again.
    pub hash: u64,
    pub since: Option<Value>,
    /// Whether it has an id, so that another with the same content is the same record.
    pub has_id: bool,
}

impl Answer {
    pub fn read(response: &Response, settings: &Settings, api: &Api) -> Result<Self> {
        let body = response.body()?;
        if response.status() == 204 {
            return Ok(Self::default());
        }
        let unreadable = |cause, finding: &str, quote: &[u8]| {
            response.error(cause, UNREADABLE_ANSWER, &format!(", but {finding}"), quote)
        };
        let mut tree = Tree::default();
        let page = tree.parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
        let page = page.map_err(|error| {
            // A body that ends with its connection may have been cut off.
            let cause = if response.is_delimited() {
                Fatal
            } else {
                Transient
            };
            unreadable(cause, &format!("not in JSON ({})", error.message), body)
        })?;
        let pointer = settings.records.as_deref().unwrap_or_default();
        let records = match page.at(pointer).map(|it| (it.kind(), it)) {
            Some((Kind::Array, list)) => list.children().collect(),
            Some((Kind::Object, record)) => vec![record],
            Some((Kind::Null, _)) => Vec::new(),
            None if page.kind() == Kind::Object && page.children().next().is_none() => Vec::new(),
            _ => {
                let finding = format!("it has no array at {pointer:?}, where `records` points");
                return Err(unreadable(Fatal, &finding, body));
            }
        };
        let item = |record: Part<'_>| {
            let field = |pointer: &str| record.at(pointer).and_then(scalar);
            let since = settings.since.as_ref().map(|pointer| {
                let finding =
                    || format!("a record has no value at {pointer:?}, where `since` points");
                field(pointer)
                    .ok_or_else(|| unreadable(Fatal, &finding(), record.text().as_bytes()))
            });
            let (key, mut value) = (settings.key.as_deref().and_then(field), Vec::new());
            record.write(&mut value);
            Ok(Item {
                has_id: key.is_some() || record.get("id").is_some(),
                key: key.map(String::into_bytes),
                hash: xxh3_64(&value),
                value,
                since: since.transpose()?.map(Value),
            })
        };
        let next = match settings.next.as_ref().map(|pointer| page.at(pointer)) {
            _ if settings.counter().is_some() => None,
            None => response
                .link("next")
                .map(|link| api.resolve(link).map(Place::Link)),
            Some(Some(part)) if matches!(part.kind(), Kind::Array | Kind::Object) => {
                let finding = "`next` points to neither a URL nor a cursor";
                return Err(unreadable(Fatal, finding, part.text().as_bytes()));
            }
            Some(part) => part
                .and_then(scalar)
                .map(|text| match settings.cursor_param {
                    None if is_link(&text, &api.url().path) => api.resolve(&text).map(Place::Link),
                    _ => Ok(Place::Token(text)),
                }),
        };
        let here = api.resolve("").map(Place::Link);
        let more = settings.more.as_ref().and_then(|pointer| page.at(pointer));
        Ok(Self {
            items: records.into_iter().map(item).collect::<Result<_>>()?,
            next: next.transpose()?.filter(|next| Ok(next) != here.as_ref()),
            has_more: more.and_then(|it| it.text().parse().ok()),
        })
    }
}

/// A string that is not empty, or a number as it is written.
fn scalar(part: Part<'_>) -> Option<String> {
    match part.kind() {
        Kind::Number => Some(part.text().to_owned()),
        _ => part.string().filter(|it| !it.is_empty()).map(String::from),
    }
}

/// A cursor in base64 may start with a slash too, but hardly with the API's own folder.
fn is_link(text: &str, own_path: &str) -> bool {
    let folder = own_path.split('/').nth(1).unwrap_or_default();
    text.contains("://") || text.contains('?') || text.starts_with(&format!("/{folder}"))
}
