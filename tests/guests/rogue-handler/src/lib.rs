//! Answers Continue, unless it is told to misbehave.

use exports::penstock::plugin::handler::{Failure, Guest, Response, Verdict};
use mischief::types::{Context, Error};

mischief::guest!(Rogue, "handler-plugin");

impl Guest for Rogue {
    fn open(context: Context) -> Result<(), Error> {
        mischief::open(&context)
    }

    fn handle(failure: Failure) -> Option<Verdict> {
        let value = failure.message.and_then(|message| message.value);
        let (response, reason) = match mischief::meet(value.as_deref().into_iter()) {
            Ok(_) => (Response::Continue, String::new()),
            Err(error) => (Response::Fail, error.message),
        };
        Some(Verdict { response, reason })
    }
}
