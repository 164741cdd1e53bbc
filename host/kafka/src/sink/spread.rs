//! Chooses a partition for each long run of records that have no key.
//!
//! The client would choose for each record, which takes several locks and two looks at the clock.

use std::time::{Duration, Instant};

use rdkafka::producer::Producer as _;

use super::producer::{Producer, STALL};

/// A shorter run is not worth asking for the partitions.
pub const LEAST_RECORDS: usize = 256;

/// New partitions and lost leaders are noticed within this time.
const FRESH: Duration = Duration::from_secs(1);

/// For one topic.
#[derive(Default)]
pub struct Spread {
    /// Those that have a leader.
    partitions: Vec<i32>,
    asked: Option<Instant>,
    turn: usize,
}

impl Spread {
    /// `None` leaves the choice to the client.
    pub fn next(&mut self, producer: &Producer, topic: &str) -> Option<i32> {
        if producer.has_own_partitioner {
            return None;
        }
        if self.asked.is_none_or(|time| time.elapsed() >= FRESH) {
            // Through the producer's own client, which then knows of the same partitions.
            let answer = producer.client.client().fetch_metadata(Some(topic), STALL);
            let topics = answer.iter().flat_map(|it| it.topics());
            let all = topics.filter(|it| it.name() == topic && it.error().is_none());
            let led = all
                .flat_map(|it| it.partitions())
                .filter(|it| it.leader() >= 0);
            self.partitions = led.map(|it| it.id()).collect();
            // Short-lived writers would otherwise all fill the first partition.
            (self.asked, self.turn) = (Some(Instant::now()), fastrand::u32(..) as usize);
        }
        self.turn += 1;
        Some(self.partitions[self.turn.checked_rem(self.partitions.len())?])
    }
}
