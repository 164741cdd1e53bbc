//! Writes to one partition, in order, and waits until the broker has stored it all.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use penstock_core::{Error, code};
use prost::Message as _;

use crate::client::{Client, Handle, Key, Retries, command};
use crate::errors::{failed_to, unexpected};
use crate::protocol::entry::{Outgoing, pack, too_large};
use crate::protocol::id::{EntryId, Id};
use crate::protocol::schema_header::Label;
use crate::protocol::{frame, proto};
use crate::schemas::version_in;
use crate::settings::SinkSettings;
use crate::topic::Topic;

/// As in the Java client. A Shared subscription deals out whole entries, so they stay small.
const ENTRY_BYTES: usize = 128 << 10;

/// The most entries that wait for their receipts at once.
const IN_FLIGHT: usize = 500;

pub struct Producer {
    pub topic: Topic,
    attached: Option<Attached>,
    /// The largest entry that the topic has taken. Its own limit shows only when it refuses one.
    proven_bytes: usize,
    /// Lowered when the topic refuses a batch, so that the next ones fit.
    entry_bytes: usize,
}

struct Attached {
    handle: Handle,
    /// From the broker, which takes sequence numbers under one name for repeats.
    name: String,
    sequence: u64,
    /// The version in this topic of each schema that records have named, or why it is refused.
    versions: HashMap<Label, Result<Option<Vec<u8>>, Error>>,
}

/// For each record, by its index in the batch, its id or why it was refused.
pub type Outcomes = Vec<(usize, Result<Option<Id>, Error>)>;

impl Producer {
    pub fn new(topic: Topic) -> Self {
        Self {
            topic,
            attached: None,
            proven_bytes: 0,
            entry_bytes: ENTRY_BYTES,
        }
    }

    /// After an `Err`, some of the records may have been stored.
    pub async fn write(
        &mut self,
        client: &Client,
        settings: &SinkSettings,
        records: &[Outgoing<'_>],
    ) -> Result<Outcomes, Error> {
        let mut unsent = self.divide(records, settings);
        if let Some(attached) = &mut self.attached {
            // The topic's schemas may have changed.
            (attached.versions).retain(|_, version| matches!(version, Ok(Some(_))));
        }
        let (mut outcomes, mut retries) = (Vec::new(), Retries::default());
        while !unsent.is_empty() {
            let sent = async {
                self.attach(client, &settings.initial_subscription_name)
                    .await?;
                (self.send(settings, records, &mut unsent, &mut outcomes)).await
            };
            if let Err(error) = sent.await {
                self.attached = None;
                let error = failed_to(&format!("write to {}", self.topic), error);
                retries.allow(error).await?;
            }
        }
        Ok(outcomes)
    }

    /// Only neighbours share an entry, so that the partition keeps the order of the records.
    fn divide(&self, records: &[Outgoing], settings: &SinkSettings) -> VecDeque<Range<usize>> {
        let (mut entries, mut bytes) = (VecDeque::<Range<usize>>::new(), 0);
        for (index, record) in records.iter().enumerate() {
            bytes += record.size();
            let takes_it = |entry: &Range<usize>| {
                let first = &records[entry.start];
                entry.len() < settings.batch_records as usize
                    && bytes <= self.entry_bytes
                    && record.fits_with(first)
                    && (!settings.batch_by_key || record.has_keys_of(first))
            };
            match entries.back_mut() {
                Some(last) if takes_it(last) => last.end += 1,
                _ => {
                    entries.push_back(index..index + 1);
                    bytes = record.size();
                }
            }
        }
        entries
    }

    async fn attach(&mut self, client: &Client, subscription: &str) -> Result<(), Error> {
        if (self.attached.as_ref()).is_some_and(|attached| !attached.handle.is_gone()) {
            return Ok(());
        }
        let handle = client.broker_of(&self.topic).await?.handle(None);
        let asked = handle.connection.ask(|request_id| {
            command!(Producer, producer: proto::CommandProducer {
                topic: self.topic.in_full(),
                producer_id: handle.id,
                request_id,
                user_provided_producer_name: Some(false),
                initial_subscription_name: (!subscription.is_empty()).then(|| subscription.into()),
            })
        });
        let answer = asked.await.map_err(|mut error| {
            let is_about_it =
                error.code == code::UNAUTHORIZED || error.message.contains("initial subscription");
            if is_about_it && !subscription.is_empty() {
                error.message += &format!(
                    ". The subscription {subscription:?} is to keep what is written, and takes `consume` \
                     and has to exist or be allowed to; if another subscription or a retention policy \
                     keeps it, set `initial_subscription_name = \"\"`"
                );
            }
            error
        })?;
        let answer = answer.producer_success.ok_or_else(unexpected)?;
        self.attached = Some(Attached {
            handle,
            name: answer.producer_name,
            sequence: 0,
            versions: HashMap::new(),
        });
        Ok(())
    }

    /// Sends the first entries of `unsent`, and leaves there what was not dealt with.
    async fn send(
        &mut self,
        settings: &SinkSettings,
        records: &[Outgoing<'_>],
        unsent: &mut VecDeque<Range<usize>>,
        outcomes: &mut Outcomes,
    ) -> Result<(), Error> {
        let attached = self.attached.as_mut().expect("it has just been attached");
        let (handle, mut flights) = (&attached.handle, Vec::new());
        let schema_of = |range: &Range<usize>| records[range.start].schema.as_ref();
        for label in unsent.iter().take(IN_FLIGHT).filter_map(schema_of) {
            if !attached.versions.contains_key(label) {
                let version = match version_in(label, &handle.connection, &self.topic).await {
                    Err(error) if error.code != code::UNSUPPORTED => return Err(error),
                    version => version,
                };
                attached.versions.insert(label.clone(), version);
            }
        }
        for range in unsent.iter().take(IN_FLIGHT) {
            let version = schema_of(range).map(|label| attached.versions[label].clone());
            let version = match version.unwrap_or(Ok(None)) {
                Ok(version) => version,
                Err(error) if flights.is_empty() => {
                    let refused = records[range.clone()].iter();
                    outcomes.extend(refused.map(|record| (record.index, Err(error.clone()))));
                    unsent.pop_front();
                    return Ok(());
                }
                Err(_) => break,
            };
            let mut payload = pack(&records[range.clone()], settings.compression);
            let (producer, sequence) = (handle.id, attached.sequence);
            attached.sequence += 1;
            let metadata = &mut payload.metadata;
            metadata.producer_name.clone_from(&attached.name);
            metadata.sequence_id = sequence;
            metadata.schema_version = version;
            metadata.publish_time = jiff::Timestamp::now().as_millisecond() as u64;

            // A broker drops the connection over this, and readers refuse what swells past it.
            let plain = metadata.encoded_len() + metadata.uncompressed_size() as usize;
            let limit = handle.connection.max_message_bytes;
            if plain > limit {
                flights.push((plain, Err(too_large(plain, limit, "the broker's"))));
                break;
            }
            let size = metadata.encoded_len() + payload.data.len();
            let send = command!(Send, send: proto::CommandSend {
                producer_id: producer,
                sequence_id: sequence,
                num_messages: Some(range.len() as i32),
            });
            let frame = frame::encode(send, Some(payload));
            let receipt = (handle.connection).exchange(Key::Send { producer, sequence }, frame);
            flights.push((size, Ok(receipt)));
            // Nothing may overtake a batch that has to be split and sent again.
            if size > self.proven_bytes && range.len() > 1 {
                break;
            }
        }

        for (size, flight) in flights {
            let receipt = async { handle.unless_gone(flight?).await }.await;
            let range = unsent[0].clone();
            match receipt {
                Ok(answer) => {
                    self.proven_bytes = self.proven_bytes.max(size);
                    let id = answer.send_receipt.and_then(|receipt| receipt.message_id);
                    let (place, count) = (id.as_ref().and_then(EntryId::of), range.len() as u32);
                    let id = |index| place.map(|place| Id::new(place, index, count));
                    let stored = (0..).zip(&records[range]);
                    outcomes.extend(stored.map(|(index, record)| (record.index, Ok(id(index)))));
                }
                Err(error) if error.code != code::RECORD_TOO_LARGE => return Err(error),
                Err(mut error) if range.len() == 1 => {
                    if error.detail("size").is_none() {
                        error.message = format!(
                            "the message has {size} bytes, which is over the `maxMessageSize` of {}",
                            self.topic
                        );
                        error = error.with_detail("size", size.to_string());
                    }
                    outcomes.push((records[range.start].index, Err(error)));
                }
                Err(_) => {
                    let middle = range.start.midpoint(range.end);
                    unsent[0] = middle..range.end;
                    unsent.push_front(range.start..middle);
                    self.proven_bytes = self.proven_bytes.min(size / 2);
                    self.entry_bytes = self.entry_bytes.min(size / 2);
                    return Ok(());
                }
            }
            unsent.pop_front();
        }
        Ok(())
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let connection = &self.handle.connection;
        let close = proto::CommandCloseProducer {
            producer_id: self.handle.id,
            request_id: connection.new_id(),
        };
        connection.tell(command!(CloseProducer, close_producer: close));
    }
}
