//! Answers Continue, unless it is told to misbehave.

use exports::penstock::plugin::handler::{Failure, Guest, Response, Verdict};
use mischief::Act;
use mischief::types::{Context, Error, Message};

mischief::guest!(Rogue, "handler-plugin");

impl Guest for Rogue {
    fn open(context: Context) -> Result<(), Error> {
        mischief::open(&context)
    }

    fn handle(failure: Failure) -> Option<Verdict> {
        let value = failure.message.and_then(|message| message.value);
        let (response, reason) = match mischief::meet(value.as_deref().into_iter()) {
            Ok(Some(Act::Replace)) => (Response::Replace(tombstone()), String::new()),
            Ok(_) => (Response::Continue, String::new()),
            Err(error) => (Response::Fail, error.message),
        };
        Some(Verdict { response, reason })
    }
}

fn tombstone() -> Message {
    Message {
        topic: String::new(),
        id: Vec::new(),
        key: None,
        value: None,
        headers: Vec::new(),
        timestamp: None,
    }
}
