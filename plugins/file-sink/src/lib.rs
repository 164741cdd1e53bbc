//! The `file-sink` plugin: writes records to files, exactly once.
//!
//! A plain `path` is locked, so [`single`] writes ahead of the commit and can cut back. The files of
//! a template are not known in time to lock them, so [`routed`] appends only what is committed.
//! Those two append plain lines. All else goes into whole files, which [`rolled`] renames into place.

mod destination;
mod journal;
mod last_commit;
mod names;
mod recovery;
mod rolled;
mod routed;
mod single;
#[cfg(test)]
mod tests;
mod token;
mod undo;
mod writer;

use penstock_sdk::codecs::encode::{self, Roller, RollingSink};
use penstock_sdk::codecs::lines::Encoder;
use penstock_sdk::template::Template;
use penstock_sdk::{
    Batch, Cause, Context, Declaration, Location, Record, Result, Sink, TransactionalSink,
};

use crate::rolled::Folder;
use crate::routed::RoutedFiles;
use crate::single::SingleFile;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The file to write. It is created if it is missing, and so are its folders. It may be a
    /// template, such as "out/{{ .country }}.jsonl". Files that roll get a number in their names.
    path: String,
    #[serde(flatten)]
    files: encode::Settings,
}

#[allow(clippy::large_enum_variant, reason = "there is only one")]
enum FileSink {
    Single(SingleFile, Encoder),
    Routed(RoutedFiles, Encoder),
    Rolled(RollingSink<Folder>),
}

impl Sink for FileSink {
    type Settings = Settings;

    fn writes(Settings { path, files }: &Settings) -> Vec<Location> {
        // `open` says what is wrong with the settings.
        let paths = match files.plain_lines(path) {
            Some(_) => Vec::from_iter(Template::parse("path", path).map(|it| it.example("*"))),
            None => {
                let name = Roller::<Folder>::new("path", path, files).map(|it| it.example("*"));
                name.map_or(Vec::new(), |it| {
                    it.plain.into_iter().chain([it.unique]).collect()
                })
            }
        };
        let location = |path| Location {
            setting: "path",
            uri: format!("file:{path}"),
        };
        paths.into_iter().map(location).collect()
    }

    fn open(Settings { path, files }: Settings, context: &Context) -> Result<Self> {
        let Some(encoder) = files.plain_lines(&path) else {
            let roller = Roller::new("path", &path, &files)?;
            let folder = Folder::open(&roller, context)?;
            return Ok(Self::Rolled(RollingSink::new(
                roller, folder, &path, context,
            )));
        };
        let template = Template::parse("path", &path)?;
        let limit = files.max_destinations.get() as usize;
        Ok(match template.constant() {
            Some(path) => Self::Single(SingleFile::open(path.as_ref(), context)?, encoder),
            None => Self::Routed(RoutedFiles::open(&path, template, limit, context)?, encoder),
        })
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    /// Each kind has a loop of its own, so that plain lines pay nothing for the others.
    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        match self {
            Self::Single(file, encoder) if encoder.needs_only_values() => {
                write_each(batch, |it| {
                    file.write(|out| encoder.encode_value(it.value(), out))
                })?;
                file.end_batch()
            }
            Self::Single(file, encoder) => {
                write_each(batch, |it| file.write(|out| encoder.encode(it, out)))?;
                file.end_batch()
            }
            Self::Routed(files, encoder) => write_each(batch, |it| files.write(it, encoder)),
            Self::Rolled(files) => write_each(batch, |it| files.write(it)),
        }
    }

    fn flush(&mut self) -> Result<()> {
        match self {
            Self::Single(file, _) => file.flush(),
            // Nothing counts before `prepare`, which syncs it all at once.
            Self::Routed(..) | Self::Rolled(_) => Ok(()),
        }
    }

    fn declare(&self) -> Declaration {
        let (declaration, locks) = match self {
            Self::Single(file, _) => (Declaration::appends(), file.locks()),
            Self::Routed(files, _) => (Declaration::appends(), files.locks()),
            Self::Rolled(files) => (files.declare(), files.store().locks()),
        };
        let uris = locks.iter().map(|path| format!("file:{}", path.display()));
        uris.fold(declaration, Declaration::exclusive)
    }

    fn is_due(&self) -> bool {
        matches!(self, Self::Rolled(files) if files.is_due())
    }

    fn close(self) {
        if let Self::Single(file, _) = self {
            file.close();
        }
    }
}

impl TransactionalSink for FileSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Single(file, _) => file.prepare(),
            Self::Routed(files, _) => files.prepare(),
            Self::Rolled(files) => files.prepare(),
        }
    }

    fn commit(&mut self) -> Result<()> {
        match self {
            Self::Single(file, _) => file.commit(),
            Self::Routed(files, _) => files.commit(),
            Self::Rolled(files) => files.commit(),
        }
    }

    fn abort(&mut self) -> Result<()> {
        match self {
            Self::Single(file, _) => file.abort(),
            Self::Routed(files, _) => files.abort(),
            Self::Rolled(files) => files.abort(),
        }
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        match self {
            Self::Single(file, _) => file.recover(token),
            Self::Routed(files, _) => files.recover(token),
            Self::Rolled(files) => files.recover(token),
        }
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        match self {
            Self::Single(file, _) => file.verify(token),
            Self::Routed(files, _) => files.verify(token),
            Self::Rolled(files) => files.verify(token),
        }
    }
}

#[inline(never)]
fn write_each(
    batch: &mut Batch<'_>,
    mut write: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    let mut rejections = Vec::new();
    (batch.records()).try_for_each(|(index, record)| match write(record) {
        Err(error) if error.cause == Cause::BadRecord => {
            rejections.push((index, error));
            Ok(())
        }
        written => written,
    })?;
    (rejections.into_iter()).for_each(|(index, error)| batch.reject(index, error));
    Ok(())
}

penstock_sdk::export_transactional_sink!(FileSink);
