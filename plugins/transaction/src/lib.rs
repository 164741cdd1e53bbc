//! The `transaction` handler: Continue for `record-too-large`, Fail for everything else.

use penstock_sdk::{Context, Failure, Handler, NoSettings, Response, Result, Verdict, code};

struct Transaction;

impl Handler for Transaction {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context) -> Result<Self> {
        Ok(Self)
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
        Some(if failure.error.code == code::RECORD_TOO_LARGE {
            Response::Continue.because("the transaction goes on without a record that is too large")
        } else {
            Response::Fail.because("only record-too-large lets the transaction go on")
        })
    }
}

penstock_sdk::export_handler!(Transaction);

#[cfg(test)]
mod tests {
    use penstock_sdk::testing::{self, json};
    use penstock_sdk::{Error, Stage};

    use super::*;

    #[test]
    fn continues_only_for_a_record_that_is_too_large() {
        let mut handler: Transaction = testing::open_handler(json!({})).unwrap();
        for (error, response) in [
            (
                Error::bad_record(code::RECORD_TOO_LARGE, ""),
                Response::Continue,
            ),
            (
                Error::bad_record(code::MALFORMED_RECORD, ""),
                Response::Fail,
            ),
            (Error::transient(code::UNKNOWN_TOPIC, ""), Response::Fail),
            (Error::fatal(code::UNAUTHORIZED, ""), Response::Fail),
        ] {
            for stage in [Stage::Read, Stage::Transform, Stage::Write] {
                let verdict = handler.handle(&testing::failure(stage, error.clone()));
                assert_eq!(verdict.unwrap().response, response, "{error}");
            }
        }
    }
}
