//! The `s3-sink` plugin: writes records into objects, exactly once.
//!
//! Each object is a multipart upload, which no reader sees until a commit completes it.

mod client;
mod settings;
mod signature;
#[cfg(test)]
mod tests;
mod uploads;
mod xml;

use penstock_sdk::codecs::encode::{Roller, RollingSink};
use penstock_sdk::{Context, Declaration, Record, Result, Sink, TransactionalSink};

use crate::client::Client;
use crate::settings::Settings;
use crate::uploads::Uploads;

struct S3Sink(RollingSink<Uploads>);

impl Sink for S3Sink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let (bucket, path) = settings.bucket_and_path()?;
        let roller = Roller::new("url", path, &settings.files)?;
        uploads::check(&roller, settings.files.roll.unwrap_or_default())?;
        let uploads = Uploads::new(Client::new(bucket, &settings, context)?, roller.folder());
        Ok(Self(RollingSink::new(
            roller,
            uploads,
            &settings.url,
            context,
        )))
    }

    #[inline]
    fn write(&mut self, record: Record<'_>) -> Result<()> {
        self.0.write(record)
    }

    /// Nothing counts before `prepare`.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn declare(&self) -> Declaration {
        self.0.declare()
    }

    fn is_due(&self) -> bool {
        self.0.is_due()
    }
}

impl TransactionalSink for S3Sink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        self.0.prepare()
    }

    fn commit(&mut self) -> Result<()> {
        self.0.commit()
    }

    fn abort(&mut self) -> Result<()> {
        self.0.abort()
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        self.0.recover(token)
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        self.0.verify(token)
    }
}

penstock_sdk::export_transactional_sink!(S3Sink);
