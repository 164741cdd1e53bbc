//! The `file-sink` plugin: appends each record to a file as a line, exactly once.
//!
//! A plain `path` is locked, so [`single`] writes ahead of the commit and can cut back. The files of
//! a template are not known in time to lock them, so [`routed`] appends only what is committed.

mod destination;
mod journal;
mod last_commit;
mod recovery;
mod routed;
mod single;
#[cfg(test)]
mod tests;
mod token;
mod undo;
mod writer;

use std::num::NonZeroU32;

use penstock_sdk::codecs::lines::{Encoder, Format};
use penstock_sdk::template::Template;
use penstock_sdk::{Context, Declaration, Location, Record, Result, Sink, Size, TransactionalSink};

use crate::routed::RoutedFiles;
use crate::single::SingleFile;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The file to append to. It is created if it is missing, and so are its folders. It may be a
    /// template, such as "out/{{ .country }}.jsonl".
    path: String,
    /// "lines" writes the value alone; "envelope" writes key, value, headers and timestamp as JSON.
    #[serde(default)]
    format: Format,
    /// Rejects a record whose value is longer than this, such as 1024 or "1MiB".
    max_record_bytes: Option<Size>,
    /// The most files that a template may have in use.
    #[serde(default = "default_destinations")]
    max_destinations: NonZeroU32,
}

fn default_destinations() -> NonZeroU32 {
    const { NonZeroU32::new(10_000).unwrap() }
}

struct FileSink {
    encoder: Encoder,
    output: Output,
}

#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum Output {
    Single(SingleFile),
    Routed(RoutedFiles),
}

impl Sink for FileSink {
    type Settings = Settings;

    fn writes(settings: &Settings) -> Vec<Location> {
        // `open` says what is wrong with a template.
        let template = Template::parse("path", &settings.path);
        let uri = template.map(|template| format!("file:{}", template.example("*")));
        let setting = "path";
        Vec::from_iter(uri.map(|uri| Location { setting, uri }))
    }

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let template = Template::parse("path", &settings.path)?;
        let limit = settings.max_destinations.get() as usize;
        let output = match template.constant() {
            Some(path) => Output::Single(SingleFile::open(path.as_ref(), context)?),
            None => Output::Routed(RoutedFiles::open(&settings.path, template, limit, context)?),
        };
        let encoder = Encoder::new(settings.format, settings.max_record_bytes);
        Ok(Self { encoder, output })
    }

    #[inline]
    fn write(&mut self, record: Record<'_>) -> Result<()> {
        match &mut self.output {
            Output::Single(file) => file.write(record, &self.encoder),
            Output::Routed(files) => files.write(record, &self.encoder),
        }
    }

    fn flush(&mut self) -> Result<()> {
        match &mut self.output {
            Output::Single(file) => file.flush(),
            // Nothing counts before `prepare`, which syncs it all at once.
            Output::Routed(_) => Ok(()),
        }
    }

    fn declare(&self) -> Declaration {
        let locks = match &self.output {
            Output::Single(file) => file.locks(),
            Output::Routed(files) => files.locks(),
        };
        let uris = locks.iter().map(|path| format!("file:{}", path.display()));
        uris.fold(Declaration::appends(), Declaration::exclusive)
    }

    fn close(self) {
        if let Output::Single(file) = self.output {
            file.close();
        }
    }
}

impl TransactionalSink for FileSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        match &mut self.output {
            Output::Single(file) => file.prepare(),
            Output::Routed(files) => files.prepare(),
        }
    }

    fn commit(&mut self) -> Result<()> {
        match &mut self.output {
            Output::Single(file) => file.commit(),
            Output::Routed(files) => files.commit(),
        }
    }

    fn abort(&mut self) -> Result<()> {
        match &mut self.output {
            Output::Single(file) => file.abort(),
            Output::Routed(files) => files.abort(),
        }
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        match &mut self.output {
            Output::Single(file) => file.recover(token),
            Output::Routed(files) => files.recover(token),
        }
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        match &mut self.output {
            Output::Single(file) => file.verify(token),
            Output::Routed(files) => files.verify(token),
        }
    }
}

penstock_sdk::export_transactional_sink!(FileSink);
