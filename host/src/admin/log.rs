//! The log, on standard error. Every line passes here, so this is where secrets are hidden and
//! text is made safe for a terminal.

use std::fmt;
use std::io::{IsTerminal, Write};

use penstock_core::text::{hide_secrets, json_line, printable};
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The target of a run's last line, which is logged at any level.
pub(crate) const SUMMARY: &str = "summary";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) fn start_log(format: LogFormat, level: Level) {
    let layer = Log {
        format,
        terminal: std::io::stderr().is_terminal(),
    };
    let targets = Targets::new().with_targets([("penstock", level), (SUMMARY, Level::INFO)]);
    let subscriber = tracing_subscriber::registry().with(targets).with(layer);
    // A program that embeds the command line may have a log of its own.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct Log {
    format: LogFormat,
    terminal: bool,
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let time = format!("{:.3}", jiff::Timestamp::now());
        let level = event.metadata().level().as_str();
        let mut fields = Fields::default();
        event.record(&mut fields);
        let line = match self.format {
            LogFormat::Json => {
                fields.0.shift_insert(0, "time".into(), time.into());
                (fields.0).shift_insert(1, "level".into(), level.to_lowercase().into());
                json_line(&fields.0)
            }
            LogFormat::Text => {
                // Clears the progress line.
                let start = if self.terminal { "\r\x1b[K" } else { "" };
                let text = printable(&fields.into_text());
                format!("{start}{time} {level:<5} {text}")
            }
        };
        let _ = std::io::stderr().write_all((line + "\n").as_bytes());
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn into_text(mut self) -> String {
        let mut take = |name| Some(self.0.shift_remove(name)?.as_str()?.to_owned());
        let pipeline = take("pipeline").map(|pipeline| pipeline + ": ");
        let mut line = pipeline.unwrap_or_default() + &take("message").unwrap_or_default();
        let is_word = |text: &&str| !text.is_empty() && !text.contains([' ', '"']);
        for (name, value) in self.0 {
            match value.as_str().filter(is_word) {
                Some(word) => line += &format!(" {name}={word}"),
                None => line += &format!(" {name}={value}"),
            }
        }
        line
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0
            .insert(field.name().into(), hide_secrets(value).into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
