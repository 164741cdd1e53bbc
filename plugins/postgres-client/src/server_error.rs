//! The server's errors, and what they mean for a pipeline.

use fallible_iterator::FallibleIterator;
use penstock_sdk::{Cause, Error, code};
use postgres_protocol::message::backend::ErrorResponseBody;

/// The code of any error that needs a person and has no better one.
const SQL_ERROR: &str = "sql-error";

/// An error may quote a value of any size.
const MAX_FIELD_BYTES: usize = 1000;

/// What PgBouncer says to a user that it will not let in, and to settings that cannot work.
const POOLER_DENIALS: [&str; 5] = [
    "authentication failed",
    "login rejected",
    "no such user",
    "not allowed",
    "SSL required",
];
const POOLER_MISTAKES: [&str; 2] = ["no such database", "unsupported startup parameter"];

#[derive(Debug, Default)]
pub struct ServerError {
    pub sqlstate: String,
    pub column: Option<String>,
    /// The server's function that raised it, which unlike the message is not translated.
    pub routine: String,
    /// The last line of its context, which names what the server was asked to do.
    pub outermost_context: String,
    pub message: String,
    detail: Option<String>,
    constraint: Option<String>,
    pub(crate) ends_session: bool,
}

impl ServerError {
    pub(crate) fn new(body: &ErrorResponseBody) -> Self {
        let mut refusal = Self::default();
        let mut fields = body.fields();
        while let Ok(Some(field)) = fields.next() {
            let text = String::from_utf8_lossy(field.value_bytes());
            match field.type_() {
                b'C' => refusal.sqlstate = shorten(&text),
                b'c' => refusal.column = Some(shorten(&text)),
                b'R' => refusal.routine = shorten(&text),
                b'W' => refusal.outermost_context = shorten(text.lines().last().unwrap_or("")),
                b'M' => refusal.message = shorten(&text),
                b'D' => refusal.detail = Some(shorten(&text)),
                b'n' => refusal.constraint = Some(shorten(&text)),
                b'V' => refusal.ends_session = ["FATAL", "PANIC"].contains(&&*text),
                _ => {}
            }
        }
        refusal
    }

    /// The first two characters of the SQLSTATE.
    pub fn class(&self) -> &str {
        self.sqlstate.get(..2).unwrap_or_default()
    }

    /// Whether a user's function raised it, in words of its own.
    pub fn is_raised(&self) -> bool {
        let routines = [
            "exec_stmt_raise",
            "exec_stmt_assert",
            "PLy_output",
            "PLy_elog_impl",
        ];
        routines.contains(&&*self.routine) || ["P0", "38"].contains(&self.class())
    }

    /// As the end of a login. PgBouncer gives one SQLSTATE for everything, but never translates.
    pub(crate) fn login_error(&self) -> Error {
        let says = |words: &str| self.sqlstate == "08P01" && self.message.contains(words);
        if POOLER_DENIALS.into_iter().any(says) {
            self.error_of(Cause::Fatal, code::UNAUTHORIZED)
        } else if POOLER_MISTAKES.into_iter().any(says) {
            self.error_of(Cause::Fatal, code::INVALID_CONFIG)
        } else {
            self.error()
        }
    }

    /// As an error that is no record's fault.
    pub fn error(&self) -> Error {
        let (cause, code) = match (self.class(), &*self.sqlstate) {
            ("28", _) | (_, "42501") => (Cause::Fatal, code::UNAUTHORIZED),
            (_, "3D000") => (Cause::Fatal, code::INVALID_CONFIG),
            (_, "42P01" | "3F000") => (Cause::Transient, code::UNKNOWN_TOPIC),
            // The connection, a conflict with another transaction, resources, a shutdown or a
            // timeout, and the disk; then a standby, an idle transaction and two kinds of lock.
            ("08" | "40" | "53" | "57" | "58", _)
            | (_, "25006" | "25P03" | "25P04" | "55P03" | "55006") => {
                (Cause::Transient, code::UNAVAILABLE)
            }
            _ => (Cause::Fatal, SQL_ERROR),
        };
        self.error_of(cause, code)
    }

    pub fn error_of(&self, cause: Cause, code: &str) -> Error {
        let message = match &self.detail {
            Some(detail) => format!("{} ({})", self.message, detail.trim_end_matches('.')),
            None => self.message.clone(),
        };
        let mut error = Error::new(cause, code, message).with_detail("sqlstate", &self.sqlstate);
        for (name, value) in [("column", &self.column), ("constraint", &self.constraint)] {
            if let Some(value) = value {
                error = error.with_detail(name, value);
            }
        }
        error
    }
}

fn shorten(text: &str) -> String {
    match text.floor_char_boundary(MAX_FIELD_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}
