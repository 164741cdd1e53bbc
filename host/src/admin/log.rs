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
    let subscriber = tracing_subscriber::registry()
        .with(
            Targets::new()
                .with_target("penstock", level)
                .with_target(SUMMARY, Level::INFO),
        )
        .with(layer);
    // A program that embeds the command line may have a log of its own.
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct Log {
    format: LogFormat,
    terminal: bool,
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (time, level) = (
            format!("{:.3}", jiff::Timestamp::now()),
            event.metadata().level().as_str(),
        );
        let mut fields = Fields::default();
        event.record(&mut fields);
        let line = match self.format {
            LogFormat::Json => {
                let head = [
                    ("time".into(), time.into()),
                    ("level".into(), level.to_lowercase().into()),
                ];
                json_line(&head.into_iter().chain(fields.0).collect::<Map<_, _>>())
            }
            LogFormat::Text => {
                // Clears the progress line.
                let start = if self.terminal { "\r\x1b[K" } else { "" };
                format!(
                    "{start}{time} {level:<5} {}",
                    printable(&fields.into_text())
                )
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
        let mut line = take("pipeline")
            .map(|pipeline| pipeline + ": ")
            .unwrap_or_default()
            + &take("message").unwrap_or_default();
        for (name, value) in self.0 {
            match value
                .as_str()
                .filter(|text| !text.is_empty() && !text.contains([' ', '"']))
            {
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
            .insert(field.name().to_owned(), hide_secrets(value).into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
