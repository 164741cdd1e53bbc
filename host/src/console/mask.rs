//! Keeps the pipelines' secrets out of every answer, also where a record holds one.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use penstock_core::Record;
use penstock_core::text::{hide_secrets, json_line};
use serde_json::Value;

pub(super) fn to_json(mut answer: Value) -> String {
    mask("", &mut answer);
    json_line(&answer)
}

/// Says whether it hid anything in the member `name`. A letter in which it did is marked, since an
/// edit of what is shown would damage it.
pub(super) fn mask(name: &str, value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let hidden = match name.ends_with("_base64") {
                true => (BASE64.decode(&text).ok())
                    .and_then(|it| hide(&it))
                    .map(|it| BASE64.encode(it)),
                false => hide(text.as_bytes()),
            };
            hidden.map(|hidden| *text = hidden).is_some()
        }
        Value::Array(items) => items
            .iter_mut()
            .fold(false, |any, item| mask("", item) | any),
        Value::Object(members) => {
            let any = members
                .iter_mut()
                .fold(false, |any, (name, it)| mask(name, it) | any);
            if any && members.contains_key("letter") {
                members.insert("masked".into(), true.into());
            }
            any
        }
        _ => false,
    }
}

/// For a record that a program is about to see, which could encode a secret.
pub(super) fn mask_record(record: &mut Record) {
    let headers = record.headers.iter_mut().map(|(_, value)| value);
    for bytes in headers
        .chain([&mut record.key, &mut record.value])
        .flatten()
    {
        if let Some(hidden) = hide(bytes) {
            *bytes = hidden.into_bytes();
        }
    }
}

/// `None` if they hold no secret.
fn hide(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    match hide_secrets(&text) {
        Cow::Owned(hidden) if hidden != text => Some(hidden),
        _ => None,
    }
}
