//! What the server's errors mean to a handler.

use std::fmt::Display;

use bson::{RawBsonRef, RawDocument};
use penstock_sdk::connection::Server;
use penstock_sdk::{Error, Result, cdc, code};

use crate::id::TOPIC;

/// The detail that holds the server's number for an error.
const NUMBER: &str = "mongodb.code";

const BAD_VALUE: i64 = 2;
pub const UNAUTHORIZED: i64 = 13;
const AUTHENTICATION_FAILED: i64 = 18;
pub const CURSOR_NOT_FOUND: i64 = 43;
const COMMAND_NOT_FOUND: i64 = 59;
const INVALID_NAMESPACE: i64 = 73;
const NOT_ON_A_VIEW: i64 = 166;
pub const QUERY_PLAN_KILLED: i64 = 175;
pub const SNAPSHOT_TOO_OLD: i64 = 239;
/// Among other things, the event of a resume token is not in the stream.
pub const CHANGE_STREAM_FATAL: i64 = 280;
const CHANGE_STREAM_HISTORY_LOST: i64 = 286;
const MECHANISM_UNAVAILABLE: i64 = 334;
/// Atlas's shared tiers refuse a login with this.
const ATLAS_ERROR: i64 = 8000;
const OBJECT_TOO_LARGE: i64 = 10_334;
const UNKNOWN_STAGE: i64 = 40_324;
const CANNOT_SPLIT_EVENT: i64 = 7_182_500;

/// Fails if the reply says that its command did.
pub fn check(reply: &RawDocument, server: &Server) -> Result<()> {
    if integer(reply, "ok") == Some(1) {
        return Ok(());
    }
    let number = integer(reply, "code").unwrap_or_default();
    let said = reply.get_str("errmsg").unwrap_or("it gave no reason");
    let mut error = match permanent(number) {
        Some((code, advice)) => Error::fatal(code, format!("{server} says: {said}; {advice}")),
        None => Error::transient(code::UNAVAILABLE, format!("{server} says: {said}")),
    };
    error = error.with_detail(NUMBER, number);
    if let Ok(name) = reply.get_str("codeName") {
        error = error.with_detail("mongodb.name", name);
    }
    Err(error)
}

/// The code and the advice for an error that no wait will mend.
fn permanent(number: i64) -> Option<(&'static str, &'static str)> {
    Some(match number {
        AUTHENTICATION_FAILED | MECHANISM_UNAVAILABLE | ATLAS_ERROR => (
            code::UNAUTHORIZED,
            "check the user in `url`, its `password`, and that `authSource` in `url` names the \
             database that has the user. With MONGODB-X509, set `client_cert_file` to a \
             certificate whose subject is a user in `$external`",
        ),
        UNAUTHORIZED => (
            code::UNAUTHORIZED,
            "`url` must name a user who has the role `read` on what is watched, or \
             `readAnyDatabase` to watch everything",
        ),
        CHANGE_STREAM_HISTORY_LOST => (
            code::HISTORY_LOST,
            "changes left the oplog before they were read. To go on without them, run \
             `penstock seek FILE oplog=earliest`, and `penstock source FILE snapshot '*'` if you \
             need what was missed. A larger oplog allows a longer stop",
        ),
        CHANGE_STREAM_FATAL | OBJECT_TOO_LARGE | CANNOT_SPLIT_EVENT => (
            code::UNSUPPORTED,
            "the server cannot give the next change. To go on without it, run \
             `penstock seek FILE oplog=TIME` with a time after the one that `penstock positions` shows",
        ),
        COMMAND_NOT_FOUND | UNKNOWN_STAGE => (
            code::UNSUPPORTED,
            "this source needs MongoDB 6.0.9 or later",
        ),
        BAD_VALUE | INVALID_NAMESPACE | NOT_ON_A_VIEW => (
            code::UNSUPPORTED,
            "check `url`, `database` and `collections`; a view, a time series or a system \
             collection cannot be watched",
        ),
        _ => return None,
    })
}

/// Whether the server refused with this number.
pub fn is(error: &Error, number: i64) -> bool {
    error.detail(NUMBER).and_then(|text| text.parse().ok()) == Some(number)
}

/// Whether the server said this, as opposed to its connection failing.
pub fn is_from_server(error: &Error) -> bool {
    error.detail(NUMBER).is_some()
}

/// For a history that is not the one that was being read.
pub fn lost(why: impl Display) -> Error {
    cdc::history_lost(TOPIC, "collections", why)
}

/// For a reply that lacks what its command always gives.
pub fn garbled(why: impl Display) -> Error {
    let message = format!("the server's reply cannot be understood: {why}");
    Error::transient(code::UNAVAILABLE, message)
}

/// Servers differ in the type that they give a number.
pub fn integer(document: &RawDocument, name: &str) -> Option<i64> {
    match document.get(name).ok()?? {
        RawBsonRef::Int32(number) => Some(number.into()),
        RawBsonRef::Int64(number) => Some(number),
        RawBsonRef::Double(number) => Some(number as i64),
        _ => None,
    }
}
