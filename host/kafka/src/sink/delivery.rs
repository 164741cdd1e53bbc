//! Delivery reports: what the producer's client says of the records that it was given.

use parking_lot::Mutex;
use penstock_core::{Cause, Error, code};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::{DeliveryResult, ProducerContext};

use super::backpressure::weight;
use super::last_writes::Written;
use crate::callbacks::Callbacks;
use crate::errors::{explain, resend};
use crate::format::fingerprint::Fingerprint;
use crate::format::id::Partition;

#[derive(Default)]
pub struct Reports {
    pub arrivals: Mutex<Arrivals>,
    /// The most telling of the failures since the last flush.
    pub failure: Mutex<Option<Error>>,
}

#[derive(Default)]
pub struct Arrivals {
    /// The weight of all records that have arrived or failed.
    pub answered: usize,
    /// The partition and offset of each record, by its number.
    places: Vec<(i32, i64)>,
    /// Records that arrived one after another in one partition: its first offset, and the last.
    runs: Vec<(Partition, i64, Fingerprint)>,
}

impl Arrivals {
    fn add(&mut self, number: usize, message: &BorrowedMessage) {
        let (topic, index, offset) = (message.topic(), message.partition(), message.offset());
        if self.places.len() <= number {
            self.places.resize(number + 1, (0, -1));
        }
        self.places[number] = (index, offset);
        let record = Fingerprint::new(offset, message.timestamp().to_millis());
        match self.runs.last_mut() {
            // A broker may not know where it put a batch that was sent twice.
            _ if offset < 0 => {}
            Some((one, _, last))
                if one.index == index && one.topic == topic && last.offset < offset =>
            {
                *last = record
            }
            _ => self
                .runs
                .push((Partition::new(topic, index), offset, record)),
        }
    }

    /// Forgets where records went, and gives that.
    pub fn begin_anew(&mut self) -> Vec<(i32, i64)> {
        self.runs.clear();
        std::mem::take(&mut self.places)
    }

    pub fn written(&self) -> Result<Written, Error> {
        let mut written = Written::new();
        for (partition, first, last) in &self.runs {
            let first = match written.get(partition) {
                Some((_, before)) if before.offset >= *first => {
                    return Err(resend(format!(
                        "{partition} has given out offset {first} twice"
                    )));
                }
                Some(&(earliest, _)) => earliest,
                None => *first,
            };
            written.insert(partition.clone(), (first, *last));
        }
        Ok(written)
    }
}

impl Reports {
    pub fn fail(&self, error: Error) {
        // One failure brings down the whole transaction, and its victims may be reported first.
        let rank = |error: &Error| {
            (
                error.cause != Cause::Transient,
                error.code != code::UNAVAILABLE,
                !error.asks_for_resend(),
            )
        };
        let mut failure = self.failure.lock();
        if failure
            .as_ref()
            .is_none_or(|first| rank(&error) > rank(first))
        {
            *failure = Some(error);
        }
    }
}

impl ProducerContext for Callbacks<Reports> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let (Ok(message) | Err((_, message))) = result;
        let mut arrivals = self.events.arrivals.lock();
        arrivals.answered += weight(message.key(), message.payload());
        match result {
            Ok(message) => arrivals.add(number, message),
            Err((error, message)) => {
                let error = explain(&format!("write to the topic {:?}", message.topic()), error);
                // It may be back by now. If not, `write` will refuse its records alone.
                self.events.fail(match error.code == code::UNKNOWN_TOPIC {
                    true => error.asking_for_resend(),
                    false => error,
                });
            }
        }
    }
}
