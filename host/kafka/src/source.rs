//! The source, as the engine sees it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::{
    Abilities, Context, Error, Link, MessageId, Plugin, Position, Progress, Purpose, Queue, Source,
    TopicState,
};

use super::id::offset_of;
use super::member::Membership;
use super::reader::{Reader, Role};
use super::settings::SourceSettings;
use super::sink::SinkLink;
use super::{NAME, Slot};

pub fn plugin(settings: SourceSettings) -> Plugin<dyn Source> {
    let link = Arc::new(SourceLink {
        reader: Slot::new(),
        sink: Mutex::default(),
        membership: Arc::default(),
    });
    let source = KafkaSource {
        settings,
        link: link.clone(),
        committed: None,
    };
    Plugin {
        link: Some(link),
        ..Plugin::source(NAME, source)
    }
}

struct KafkaSource {
    settings: SourceSettings,
    link: Arc<SourceLink>,
    /// Where to open again, if closing dropped records that the host counts as read.
    committed: Option<BTreeMap<String, i64>>,
}

pub(super) struct SourceLink {
    reader: Slot<Reader>,
    /// The pipeline's sink, if that is Kafka too.
    sink: Mutex<Weak<SinkLink>>,
    pub membership: Arc<Membership>,
}

impl Link for SourceLink {
    fn pair(&self, sink: Arc<dyn Link>) {
        let sink = (sink as Arc<dyn Any + Send + Sync>).downcast();
        *self.sink.lock() = sink.as_ref().map(Arc::downgrade).unwrap_or_default();
    }
}

impl KafkaSource {
    async fn each<T: Clone + Send + 'static>(
        &self,
        keys: &[(String, T)],
        work: impl FnOnce(&mut Reader, &[(String, T)]) -> Vec<Result<(), Error>> + Send + 'static,
    ) -> Vec<Result<(), Error>> {
        let (count, keys) = (keys.len(), keys.to_vec());
        let outcomes = self.link.reader.with(move |reader| Ok(work(reader, &keys)));
        (outcomes.await).unwrap_or_else(|error| vec![Err(error); count])
    }
}

#[async_trait]
impl Source for KafkaSource {
    async fn open(
        &mut self,
        context: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let role = match context.purpose {
            Purpose::Pipeline => Role::Pipeline,
            Purpose::Inspect | Purpose::Check => Role::Visitor,
            _ => Role::Consumer,
        };
        let sink = self.link.sink.lock().clone();
        // A position that is not ours was left by the source that this pipeline had before.
        let saved = resume
            .iter()
            .filter_map(|(name, id)| Some((name.clone(), offset_of(id).ok()? + 1)));
        let checkpoints = self.committed.clone().unwrap_or_else(|| saved.collect());
        let (settings, context) = (self.settings.clone(), context.clone());
        let membership = self.link.membership.clone();
        let open = move || {
            let mut reader = Reader::connect(&settings, &context, role, queue, checkpoints)?;
            if role != Role::Visitor {
                reader.join(&settings, &context.pipeline, sink, membership)?;
            }
            Ok(reader)
        };
        self.link.reader.open(open).await?;
        let mut abilities = Abilities::default().with_resume().with_seek();
        abilities.offsets = true;
        Ok(abilities.with_cumulative_ack())
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        let turn = move |reader: &mut Reader| reader.turn(room as usize);
        self.link.reader.with(turn).await
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        self.link.reader.with(Reader::topics).await
    }

    async fn find_last_ids(&mut self) -> Result<(), Error> {
        self.link.reader.with(Reader::find_last_records).await
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        self.each(positions, |reader, positions| {
            let seek = |(name, position): &(String, Position)| reader.seek(name, position);
            positions.iter().map(seek).collect()
        })
        .await
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        self.each(ids, |reader, ids| reader.acknowledge(ids, false))
            .await
    }

    async fn acknowledge_cumulative(
        &mut self,
        ids: &[(String, MessageId)],
    ) -> Vec<Result<(), Error>> {
        self.each(ids, |reader, ids| reader.acknowledge(ids, true))
            .await
    }

    async fn close(&mut self) {
        if let Ok(committed) = self.link.reader.with(Reader::let_go).await {
            self.committed = committed;
        }
        self.link.reader.close().await;
    }

    fn display_id(id: &MessageId) -> String {
        match offset_of(id) {
            Ok(-1) => "the start".into(),
            Ok(offset) => format!("offset {offset}"),
            Err(_) => id.to_string(),
        }
    }
}
