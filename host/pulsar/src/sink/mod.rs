//! The sink, as the engine sees it. A write returns once its records are stored.

mod destination;
mod producer;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use futures::future::join_all;
use penstock_core::routing::{TopicRouter, TopicSettings};
use penstock_core::{
    Batch, Cause, Context, DEAD_LETTERS, Declaration, Error, Location, MessageId, Plugin, Purpose,
    Rejection, Sink, code,
};

use self::destination::Destination;
use self::producer::Outcomes;
use crate::NAME;
use crate::client::Client;
use crate::errors::{failed_to, is_refusal_of_topic};
use crate::protocol::entry::Outgoing;
use crate::protocol::id::Id;
use crate::settings::{KEEPING_SUBSCRIPTION, SinkSettings};
use crate::topic::Topic;

pub fn plugin(settings: SinkSettings, folder: &Path) -> Plugin<dyn Sink> {
    let sink = PulsarSink {
        topic: settings.template().example("check").into(),
        settings,
        folder: folder.to_owned(),
        client: None,
        read: Vec::new(),
        router: None,
        destinations: BTreeMap::new(),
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
    read: Vec<Location>,
    /// With a template. Then `topic` is only an example, and otherwise all goes there.
    router: Option<TopicRouter<SinkSettings>>,
    topic: Arc<str>,
    destinations: BTreeMap<Arc<str>, Destination>,
    takes_letters: bool,
    /// For a `Producer`: where its records went, by the ids that they were written with.
    places: Option<HashMap<Vec<u8>, (String, Id)>>,
    /// Those have been asked for, so the next write begins another commit.
    located: AtomicBool,
}

/// A write's records for each topic.
type Shares<'a> = BTreeMap<Arc<str>, Vec<Outgoing<'a>>>;

impl PulsarSink {
    fn route<'a>(&mut self, records: &'a Batch) -> Result<(Shares<'a>, Vec<Rejection>), Error> {
        let (mut shares, mut plain, mut rejections) = (Shares::new(), Vec::new(), Vec::new());
        for (index, record) in records.iter().enumerate() {
            let outgoing = Outgoing::new(index, record, self.settings.keep_schema);
            match (outgoing, &mut self.router) {
                (Ok(outgoing), None) => plain.push(outgoing),
                (Ok(outgoing), Some(router)) => match router.route(record)? {
                    Ok(topic) => shares.entry(topic).or_default().push(outgoing),
                    Err(error) => rejections.push(rejection(index, error)),
                },
                (Err(error), _) => rejections.push(rejection(index, error)),
            }
        }
        if self.router.is_none() {
            shares.insert(self.topic.clone(), plain);
        }
        Ok((shares, rejections))
    }

    /// Notes what became of the records for one partition.
    fn note(
        &mut self,
        records: &Batch,
        partition: &Topic,
        outcomes: Outcomes,
        rejections: &mut Vec<Rejection>,
    ) {
        for (index, outcome) in outcomes {
            match (outcome, &mut self.places) {
                (Err(mut error), _) => {
                    // One topic takes letters of every schema. One that does not fit goes as a stub.
                    if self.takes_letters {
                        error.cause = Cause::BadRecord;
                    }
                    let error = failed_to(&format!("write to {partition}"), error);
                    rejections.push(rejection(index, error));
                }
                (Ok(Some(id)), Some(places)) => {
                    let place = (partition.to_string(), id);
                    places.insert(records.get(index).id().to_vec(), place);
                }
                (Ok(_), _) => {}
            }
        }
    }

    fn close_idle_topics(&mut self) {
        if self.router.is_some() {
            self.destinations.retain(|_, it| !it.is_idle());
        }
    }
}

fn rejection(index: usize, error: Error) -> Rejection {
    let index = index as u32;
    Rejection { index, error }
}

#[async_trait]
impl Sink for PulsarSink {
    fn avoid(&mut self, read: &[Location]) {
        self.read = read.to_vec();
    }

    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        let client = Client::new(&self.settings.access, &self.folder).await?;
        let client = self.client.insert(client);
        self.takes_letters = context.step == DEAD_LETTERS;
        self.router = TopicRouter::new(&self.settings, &self.read, self.takes_letters);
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
        let mut destination = Destination::new(&self.topic);
        let counted = destination.count_partitions(client, false).await;
        let is_example = self.router.is_some();
        if !is_example {
            self.destinations.insert(self.topic.clone(), destination);
        }
        match counted {
            // That is each record's failure, unless the first write creates the topic.
            Err(error) if error.code == code::UNKNOWN_TOPIC && (is_example || !context.check) => {
                Ok(())
            }
            Err(error) if is_example && is_refusal_of_topic(&error) => Ok(()),
            counted => counted,
        }
    }

    fn declare(&self) -> Declaration {
        Declaration::appends()
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        if let Some(places) = &mut self.places
            && self.located.swap(false, Relaxed)
        {
            places.clear();
        }
        self.close_idle_topics();
        let (mut shares, mut rejections) = self.route(records)?;
        for topic in shares.keys() {
            (self.destinations.entry(topic.clone())).or_insert_with(|| Destination::new(topic));
        }
        let client = self.client.as_ref().ok_or(Error::closed("sink"))?;
        let settings = &self.settings;
        let writes = (self.destinations.iter_mut()).filter_map(|(topic, destination)| {
            let share = shares.remove(topic)?;
            let indexes = Vec::from_iter(share.iter().map(|record| record.index));
            Some(async move { (indexes, destination.write(client, settings, share).await) })
        });
        let written = join_all(Vec::from_iter(writes)).await;

        let is_outage = written.iter().all(|(_, written)| written.is_err());
        for (indexes, written) in written {
            let mut error = match written {
                Ok(partitions) => {
                    for (partition, outcomes) in partitions {
                        self.note(records, &partition, outcomes, &mut rejections);
                    }
                    continue;
                }
                Err(error) if self.router.is_none() => return Err(error),
                Err(error) => error,
            };
            if is_refusal_of_topic(&error) {
                error.cause = Cause::BadRecord;
            } else if error.code != code::UNKNOWN_TOPIC && is_outage {
                return Err(error);
            }
            rejections.extend(indexes.into_iter().map(|it| rejection(it, error.clone())));
        }
        rejections.sort_by_key(|rejection| rejection.index);
        Ok(rejections)
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.close_idle_topics();
        Ok(())
    }

    async fn close(&mut self) {
        self.destinations.clear();
        self.client = None;
    }

    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        self.located.store(true, Relaxed);
        let (topic, id) = self.places.as_ref()?.get(id)?;
        Some((topic.clone(), id.encode()))
    }
}
