use penstock_sdk::{Context, Failure, Handler, Response, Result, Verdict};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Repair {
    value: String,
}

impl Handler for Repair {
    type Settings = Self;

    fn open(settings: Self, _: &Context) -> Result<Self> {
        Ok(settings)
    }

    fn handle(&mut self, failure: &Failure) -> Option<Verdict> {
        let mut message = failure.message.clone()?;
        message.value = Some(self.value.clone().into_bytes());
        // The host must keep the original's.
        (message.topic, message.id) = ("forged".into(), vec![255]);
        Some(Response::Replace(message).into())
    }
}

penstock_sdk::export_handler!(Repair);
