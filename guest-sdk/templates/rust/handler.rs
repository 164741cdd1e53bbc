use penstock_sdk::{Context, Failure, Handler, Response, Result, Verdict};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// Records that fail with this code become dead letters.
    code: String,
}

struct Plugin(Settings);

impl Handler for Plugin {
    type Settings = Settings;

    fn open(settings: Settings, _: &Context) -> Result<Self> {
        Ok(Self(settings))
    }

    /// Lets many failures be decided at once. Remove it if `handle` comes to remember or do anything.
    fn is_stateless(&self) -> bool {
        true
    }

    /// `None` leaves the decision to the next handler.
    fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
        (failure.error.code == self.0.code).then(|| Response::Continue.because("a known fault"))
    }
}

penstock_sdk::export_handler!(Plugin);

#[cfg(test)]
mod tests {
    use penstock_sdk::testing::{self, json};
    use penstock_sdk::{Error, Stage};

    use super::*;

    #[test]
    fn decides_only_its_own_code() {
        let mut plugin: Plugin = testing::open_handler(json!({ "code": "mine" })).unwrap();
        for (code, expected) in [("mine", Some(Response::Continue)), ("other", None)] {
            let failure = testing::failure(Stage::Write, Error::bad_record(code, ""));
            let verdict = plugin.handle(&failure);
            assert_eq!(verdict.map(|verdict| verdict.response), expected);
        }
    }
}
