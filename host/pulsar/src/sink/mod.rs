//! The sink, as the engine sees it. A write returns once its records are stored.

mod producer;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use futures::future::join_all;
use penstock_core::{
    Batch, Cause, Context, DEAD_LETTERS, Declaration, Error, MessageId, Plugin, Purpose, Rejection,
    Sink, code,
};
use tokio::time::Instant;

use self::producer::Producer;
use crate::NAME;
use crate::client::{Client, RECOUNT};
use crate::errors::failed_to;
use crate::protocol::entry::Outgoing;
use crate::protocol::id::Id;
use crate::settings::{KEEPING_SUBSCRIPTION, SinkSettings};

pub fn plugin(settings: SinkSettings, folder: &Path) -> Plugin<dyn Sink> {
    let sink = PulsarSink {
        settings,
        folder: folder.to_owned(),
        client: None,
        producers: Vec::new(),
        next_recount: Instant::now(),
        writes: fastrand::usize(..1 << 16),
        takes_letters: false,
        places: None,
        located: AtomicBool::new(false),
    };
    Plugin::sink(NAME, sink)
}

struct PulsarSink {
    settings: SinkSettings,
    folder: PathBuf,
    client: Option<Client>,
    /// One for each partition. Empty while the topic is missing.
    producers: Vec<Producer>,
    next_recount: Instant,
    writes: usize,
    takes_letters: bool,
    /// For a `Producer`: where its records went, by the ids that they were written with.
    places: Option<HashMap<Vec<u8>, (String, Id)>>,
    /// Those have been asked for, so the next write begins another commit.
    located: AtomicBool,
}

impl PulsarSink {
    async fn count_partitions(&mut self, create: bool) -> Result<(), Error> {
        let client = self.client.as_ref().ok_or(Error::closed("sink"))?;
        let found = client.partitions(&self.settings.topic(), create).await?;
        if !(self.producers.iter().map(|producer| &producer.topic)).eq(&found) {
            self.producers = found.into_iter().map(Producer::new).collect();
        }
        self.next_recount = Instant::now() + RECOUNT;
        Ok(())
    }
}

#[async_trait]
impl Sink for PulsarSink {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.client = Some(Client::new(&self.settings.access, &self.folder).await?);
        self.takes_letters = context.step == DEAD_LETTERS;
        if self.settings.initial_subscription_name == KEEPING_SUBSCRIPTION && !self.takes_letters {
            tracing::info!(
                pipeline = context.pipeline,
                "the subscription {KEEPING_SUBSCRIPTION} keeps all that is written to {}; if the topic has a reader, set `initial_subscription_name` to its subscription",
                self.settings.topic()
            );
        }
        if context.purpose != Purpose::Pipeline {
            self.places.get_or_insert_default();
        }
        match self.count_partitions(false).await {
            // That is each record's failure, unless the first write creates the topic.
            Err(error) if error.code == code::UNKNOWN_TOPIC && !context.check => Ok(()),
            counted => counted,
        }
    }

    fn declare(&self) -> Declaration {
        Declaration::appends()
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        if self.producers.is_empty() || self.next_recount <= Instant::now() {
            self.count_partitions(true).await?;
        }
        if let Some(places) = &mut self.places
            && self.located.swap(false, Relaxed)
        {
            places.clear();
        }
        self.writes += 1;
        let count = self.producers.len();
        let (mut shares, mut rejections) = (Vec::new(), Vec::new());
        shares.resize_with(count, Vec::new);
        let mut reject = |index: usize, error| {
            let index = index as u32;
            rejections.push(Rejection { index, error });
        };
        for (index, record) in records.iter().enumerate() {
            match Outgoing::new(index, record, self.settings.keep_schema) {
                Ok(record) => shares[record.key().map_or(self.writes, hash) % count].push(record),
                Err(error) => reject(index, error),
            }
        }

        let client = self.client.as_ref().ok_or(Error::closed("sink"))?;
        let writes = (self.producers.iter_mut().zip(&shares))
            .map(|(producer, share)| producer.write(client, &self.settings, share));
        let written: Result<Vec<_>, _> = join_all(writes).await.into_iter().collect();
        // The topic may have been deleted, and may come back with other partitions.
        let written = written.inspect_err(|_| self.next_recount = Instant::now())?;
        for (producer, outcomes) in self.producers.iter().zip(written) {
            for (index, outcome) in outcomes {
                match (outcome, &mut self.places) {
                    (Err(mut error), _) => {
                        // One topic takes letters of every schema. One that does not fit goes as a stub.
                        if self.takes_letters {
                            error.cause = Cause::BadRecord;
                        }
                        let action = format!("write to {}", producer.topic);
                        reject(index, failed_to(&action, error));
                    }
                    (Ok(Some(id)), Some(places)) => {
                        let place = (producer.topic.to_string(), id);
                        places.insert(records.get(index).id().to_vec(), place);
                    }
                    (Ok(_), _) => {}
                }
            }
        }
        rejections.sort_by_key(|rejection| rejection.index);
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn close(&mut self) {
        self.producers.clear();
        self.client = None;
    }

    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        self.located.store(true, Relaxed);
        let (topic, id) = self.places.as_ref()?.get(id)?;
        Some((topic.clone(), id.encode()))
    }
}

/// Java's `String.hashCode` without its sign, by which the Java client picks a partition.
fn hash(key: &str) -> usize {
    let step = |hash: u32, unit| hash.wrapping_mul(31).wrapping_add(u32::from(unit));
    (key.encode_utf16().fold(0, step) & i32::MAX as u32) as usize
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_hash_as_in_java() {
        let keys = ["", "hello", "polygenelubricants", "\u{1f600}"];
        assert_eq!(keys.map(super::hash), [0, 99162322, 0, 1772899]);
    }
}
