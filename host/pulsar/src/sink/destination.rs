//! One of the sink's topics, which shares its records among its partitions.

use std::time::Duration;

use futures::future::join_all;
use penstock_core::Error;
use tokio::time::Instant;

use super::producer::{Outcomes, Producer};
use crate::client::{Client, RECOUNT};
use crate::protocol::entry::Outgoing;
use crate::settings::SinkSettings;
use crate::topic::Topic;

/// A producer keeps its topic loaded at the broker, and is quickly made again.
const IDLE: Duration = Duration::from_secs(60);

pub struct Destination {
    topic: Topic,
    /// One for each partition. Empty while the topic is missing.
    producers: Vec<Producer>,
    next_recount: Instant,
    writes: usize,
    used: Instant,
}

impl Destination {
    pub fn new(name: &str) -> Self {
        Self {
            topic: Topic::parse(name).expect("the name was checked"),
            producers: Vec::new(),
            next_recount: Instant::now(),
            writes: fastrand::usize(..1 << 16),
            used: Instant::now(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.used.elapsed() >= IDLE
    }

    pub async fn count_partitions(&mut self, client: &Client, create: bool) -> Result<(), Error> {
        let found = client.partitions(&self.topic, create).await?;
        if !(self.producers.iter().map(|producer| &producer.topic)).eq(&found) {
            self.producers = found.into_iter().map(Producer::new).collect();
        }
        self.next_recount = Instant::now() + RECOUNT;
        Ok(())
    }

    /// Gives each partition's outcomes. After an `Err`, some of the records may have been stored.
    pub async fn write(
        &mut self,
        client: &Client,
        settings: &SinkSettings,
        records: Vec<Outgoing<'_>>,
    ) -> Result<Vec<(Topic, Outcomes)>, Error> {
        if self.producers.is_empty() || self.next_recount <= Instant::now() {
            self.count_partitions(client, true).await?;
        }
        (self.writes, self.used) = (self.writes + 1, Instant::now());
        let (count, mut shares) = (self.producers.len(), Vec::new());
        shares.resize_with(count, Vec::new);
        for record in records {
            shares[record.key().map_or(self.writes, hash) % count].push(record);
        }
        let writes = (self.producers.iter_mut().zip(&shares))
            .map(|(producer, share)| producer.write(client, settings, share));
        let written: Result<Vec<_>, _> = join_all(writes).await.into_iter().collect();
        // The topic may have been deleted, and may come back with other partitions.
        let written = written.inspect_err(|_| self.next_recount = Instant::now())?;
        let partitions = self.producers.iter().map(|it| it.topic.clone());
        Ok(partitions.zip(written).collect())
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
