//! The `stdout-sink` plugin: prints each record as a line.

use std::io::{self, Write};

use penstock_sdk::codecs::lines::{Encoder, Format};
use penstock_sdk::{Batch, Context, Declaration, Error, Record, Result, Sink, Size, code};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// "lines" prints the value alone; "envelope" prints key, value, headers and timestamp as JSON.
    #[serde(default)]
    format: Format,
    /// Rejects a record whose value is longer than this, such as 1024 or "1MiB".
    max_record_bytes: Option<Size>,
}

struct StdoutSink {
    encoder: Encoder,
    lines: Vec<u8>,
    out: Box<dyn Write>,
}

impl Sink for StdoutSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        // Without the grant, records would go to a log that drops what exceeds its rate.
        context.require_stdout()?;
        Ok(Self {
            encoder: Encoder::new(settings.format, settings.max_record_bytes),
            lines: Vec::new(),
            out: Box::new(io::stdout()),
        })
    }

    fn declare(&self) -> Declaration {
        Declaration::appends()
    }

    #[inline]
    fn write(&mut self, record: Record<'_>) -> Result<()> {
        self.encoder.encode(record, &mut self.lines)
    }

    fn end_batch(&mut self, _: &mut Batch<'_>) -> Result<()> {
        let written = self.out.write_all(&self.lines);
        self.lines.clear();
        written.map_err(failed)
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(failed)
    }
}

/// Fatal, because a closed pipe never opens again and half a line cannot be taken back.
fn failed(error: io::Error) -> Error {
    Error::fatal(
        code::UNAVAILABLE,
        format!("cannot write to stdout: {error}"),
    )
}

penstock_sdk::export_sink!(StdoutSink);

#[cfg(test)]
mod tests {
    use penstock_sdk::Cause;
    use penstock_sdk::testing::{self, json};

    use super::*;

    fn open_on_pipe() -> (StdoutSink, io::PipeReader) {
        let context = testing::context(&[("allow.stdout", "true")]);
        let mut sink: StdoutSink =
            testing::open_sink(json!({ "max_record_bytes": 3 }), &context).unwrap();
        let (reader, writer) = io::pipe().unwrap();
        sink.out = Box::new(writer);
        (sink, reader)
    }

    #[test]
    fn needs_the_grant_and_names_it() {
        let opened = testing::open_sink::<StdoutSink>(json!({}), &testing::context(&[]));
        let error = opened.err().unwrap();
        assert_eq!(error.code, "invalid-config");
        assert!(
            error.message.ends_with("allow = { stdout = true }"),
            "{error}"
        );
    }

    #[test]
    fn prints_all_but_rejected_records() {
        let (mut sink, reader) = open_on_pipe();
        let rejected = testing::write(&mut sink, &testing::messages(["a", "long", "b"])).unwrap();
        assert!(matches!(rejected[..], [(1, _)]));
        testing::write(&mut sink, &testing::messages(["c"])).unwrap();
        drop(sink);
        assert_eq!(io::read_to_string(reader).unwrap(), "a\nb\nc\n");
    }

    #[test]
    fn a_closed_pipe_is_fatal() {
        let (mut sink, reader) = open_on_pipe();
        drop(reader);
        let error = testing::write(&mut sink, &testing::messages(["a"])).unwrap_err();
        assert_eq!(error.cause, Cause::Fatal);
    }
}
