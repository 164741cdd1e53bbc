use std::io::{self, Write};

use penstock_sdk::{Context, Error, Record, Result, Sink, code};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// Printed before each value.
    #[serde(default)]
    prefix: String,
}

struct Plugin {
    prefix: String,
    pending: String,
}

impl Sink for Plugin {
    type Settings = Settings;

    fn open(Settings { prefix }: Settings, context: &Context) -> Result<Self> {
        context.require_stdout()?;
        let pending = String::new();
        Ok(Self { prefix, pending })
    }

    /// A bad record is rejected alone, and the rest of its batch goes on.
    fn write(&mut self, record: Record<'_>) -> Result<()> {
        let text = record.value().and_then(|value| str::from_utf8(value).ok());
        let text = text.ok_or_else(|| Error::bad_record(code::INVALID_RECORD, "it is not text"))?;
        self.pending.extend([&self.prefix, text, "\n"]);
        Ok(())
    }

    /// After an error the host sends it all again, so nothing is kept.
    fn flush(&mut self) -> Result<()> {
        io::stdout()
            .write_all(std::mem::take(&mut self.pending).as_bytes())
            .map_err(|why| Error::transient(code::UNAVAILABLE, why.to_string()))
    }
}

penstock_sdk::export_sink!(Plugin);

#[cfg(test)]
mod tests {
    use penstock_sdk::testing::{self, json};

    use super::*;

    #[test]
    fn takes_text_and_rejects_the_rest() {
        let context = testing::context(&[("allow.stdout", "true")]);
        let mut plugin: Plugin = testing::open_sink(json!({ "prefix": "> " }), &context).unwrap();
        let rejections = testing::write(&mut plugin, &testing::messages([b"a", b"\xff"])).unwrap();
        assert_eq!(plugin.pending, "> a\n");
        assert!(matches!(rejections[..], [(1, _)]));
    }
}
