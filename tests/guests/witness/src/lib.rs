use penstock_sdk::{Context, Failure, Handler, NoSettings, Result, Verdict};

struct Witness;

impl Handler for Witness {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context) -> Result<Self> {
        Ok(Self)
    }

    fn handle(&mut self, Failure { error, .. }: &Failure) -> Option<Verdict> {
        let details = error.details.iter();
        let details: Vec<_> = details
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        eprintln!("witnessed {} {}", error.code, details.join(" "));
        None
    }
}

penstock_sdk::export_handler!(Witness);
