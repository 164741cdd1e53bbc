//! The `skip` handler: Continue for any bad record, and no verdict otherwise.

use penstock_sdk::{Cause, Context, Failure, Handler, NoSettings, Response, Result, Verdict};

struct Skip;

impl Handler for Skip {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context) -> Result<Self> {
        Ok(Self)
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
        (failure.error.cause == Cause::BadRecord).then(|| Response::Continue.into())
    }
}

penstock_sdk::export_handler!(Skip);

#[cfg(test)]
mod tests {
    use penstock_sdk::testing::{self, json};
    use penstock_sdk::{Error, Stage};

    use super::*;

    #[test]
    fn decides_bad_records_only() {
        let mut handler: Skip = testing::open_handler(json!({})).unwrap();
        for (cause, expected) in [
            (Cause::BadRecord, Some(Response::Continue)),
            (Cause::Transient, None),
            (Cause::Fatal, None),
        ] {
            for stage in [Stage::Read, Stage::Transform, Stage::Write] {
                let mut failure = testing::failure(stage, Error::new(cause, "any", ""));
                failure.message = testing::messages(["a"]).pop();
                assert_eq!(
                    handler.handle(&failure).map(|verdict| verdict.response),
                    expected
                );
            }
        }
    }
}
