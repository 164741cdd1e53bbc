//! Whose fault each failed item of a bulk request is.

use penstock_sdk::http::{Response, UNREADABLE_ANSWER};
use penstock_sdk::json::{Part, Tree};
use penstock_sdk::{Cause, Error, Result, code};

use crate::actions::Verb;

/// What the types of errors in a document contain. Any other 400 is fatal, so `skip` loses nothing to it.
const OF_A_DOCUMENT: [&str; 8] = [
    "fail_processor",
    "illegal_argument",
    "invalid_index_name",
    "mapper_parsing",
    "number_format",
    "parse_",
    "parsing_",
    "strict_dynamic_mapping",
];

/// Faults in the set-up share `illegal_argument_exception` with those, and begin like this.
const OF_THE_SET_UP: [(&str, &str); 4] = [
    (
        ONLY_CREATES,
        "a data stream takes no keys, so set `ignore_keys = true`",
    ),
    ("no write index", "give the alias a write index"),
    ("pipeline with id", "create that ingest pipeline"),
    ("failed to execute script", "allow inline Painless scripts"),
];

pub const ONLY_CREATES: &str = "only write ops with an op_type of create";

/// `sent` has the index in its batch and the verb of each action.
pub fn failures(response: &Response, sent: &[(usize, Verb)]) -> Result<Vec<(usize, Error)>> {
    if response.status() == 413 {
        let finding = ", as the record is too large for it";
        return Err(response.error(Cause::BadRecord, code::RECORD_TOO_LARGE, finding, b""));
    }
    let (body, mut tree) = (response.body()?, Tree::default());
    let items = tree.parse(body).ok().and_then(|it| it.get("items"));
    let items = items.into_iter().flat_map(Part::children).map(|item| {
        let item = item.children().next()?;
        Some((item.get("status")?.text().parse().ok()?, item.get("error")))
    });
    let items: Option<Vec<(u16, _)>> = items.collect();
    let Some(items) = items.filter(|items| items.len() == sent.len()) else {
        let finding = ", but not as the bulk API does";
        let error = response.error(Cause::Fatal, UNREADABLE_ANSWER, finding, body);
        return Err(error.with_advice("check `url`"));
    };
    let each = sent.iter().zip(items);
    Ok(Vec::from_iter(each.filter_map(
        |(&(index, verb), (status, error))| Some((index, failure(response, verb, status, error?)?)),
    )))
}

fn failure(response: &Response, verb: Verb, status: u16, fault: Part<'_>) -> Option<Error> {
    let text = |part: Part<'_>, name| part.string_at(name).unwrap_or_default().into_owned();
    let (kind, reason) = (text(fault, "type"), text(fault, "reason"));
    let deeper = fault
        .get("caused_by")
        .map(|it| format!(": {}", text(it, "reason")));
    let quote = format!("{reason}{} ({kind})", deeper.unwrap_or_default());
    let mut error = (response.item_error(status, quote.as_bytes())).with_detail("type", &kind);
    let set_up = OF_THE_SET_UP.iter().find(|it| reason.starts_with(it.0));
    let (cause, code) = match (verb, status, kind.as_str()) {
        // It was written before, or there is nothing to change.
        (Verb::Create, 409, _) | (Verb::Update | Verb::Delete, 404, _) => return None,
        (_, 409, _) | (_, _, "cluster_block_exception" | "index_closed_exception") => {
            (Cause::Transient, code::UNAVAILABLE)
        }
        _ if set_up.is_some() => (Cause::Fatal, code::INVALID_CONFIG),
        (_, 404, _) => (Cause::Fatal, code::UNKNOWN_TOPIC),
        (_, 400 | 500, _) if is_of_a_document(&kind) => (Cause::BadRecord, code::INVALID_RECORD),
        _ => return Some(error),
    };
    // The advice that goes with the status alone would mislead.
    let finding = format!(", with {status} for this record");
    error.message = response
        .error(cause, code, &finding, quote.as_bytes())
        .message;
    (error.cause, error.code) = (cause, code.into());
    Some(
        set_up
            .into_iter()
            .fold(error, |error, it| error.with_advice(it.1)),
    )
}

fn is_of_a_document(kind: &str) -> bool {
    OF_A_DOCUMENT.iter().any(|it| kind.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_update_that_timed_out_blames_no_document() {
        assert!(!is_of_a_document("mapper_exception"));
        assert!(is_of_a_document("mapper_parsing_exception"));
        assert!(is_of_a_document("document_parsing_exception"));
    }
}
