//! The sink, as the engine sees it.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::Offset;

use super::id::{Partition, id_of, list, offset_of};
use super::probe::Probe;
use super::producer::Writer;
use super::routes::TOPIC_HEADER;
use super::settings::SinkSettings;
use super::source::SourceLink;
use super::token::Token;
use super::{NAME, Slot, blocking};
use crate::model::{Batch, Context, Error, Link, MessageId, Plugin, Rejection, Sink, Usage};

pub(super) fn plugin(settings: SinkSettings) -> Plugin<dyn Sink> {
    let link = Arc::new(SinkLink {
        settings,
        writer: Slot::new(),
        cluster: Mutex::default(),
        source: Mutex::default(),
    });
    let sink = KafkaSink {
        link: link.clone(),
        context: None,
        needs_mending: false,
        places: HashMap::new(),
    };
    Plugin {
        link,
        ..Plugin::sink(NAME, sink)
    }
}

struct KafkaSink {
    link: Arc<SinkLink>,
    context: Option<Context>,
    /// A flush has failed, and the client is of no more use.
    needs_mending: bool,
    /// Where the records of the last commit went, by the ids that they were written with.
    places: HashMap<Vec<u8>, (Partition, i64)>,
}

pub(super) struct SinkLink {
    settings: SinkSettings,
    writer: Slot<Writer>,
    cluster: Mutex<Option<String>>,
    /// `None` outside a pipeline.
    source: Mutex<Option<Arc<dyn Link>>>,
}

impl SinkLink {
    pub fn transacts_on(&self, cluster: Option<&str>) -> bool {
        self.settings.transactional
            && cluster.is_some()
            && cluster == self.cluster.lock().as_deref()
    }
}

#[async_trait]
impl Link for SinkLink {
    fn set_usage(&self, usage: Usage) {
        if let Usage::Pipeline(source) = usage {
            *self.source.lock() = Some(source);
        }
    }

    async fn enclose(&self, positions: &BTreeMap<String, Option<MessageId>>) -> Result<(), Error> {
        let source = self.source.lock().clone();
        let source = source.and_then(|link| {
            (link as Arc<dyn Any + Send + Sync>)
                .downcast::<SourceLink>()
                .ok()
        });
        let Some(source) = source else { return Ok(()) };
        let offsets = positions.iter().filter_map(|(name, id)| {
            Some((Partition::parse(name)?, offset_of(id.as_ref()?).ok()? + 1))
        });
        let offsets: Vec<_> = offsets.collect();
        if offsets.is_empty() {
            return Ok(());
        }
        let enclose = move |writer: &mut Writer| {
            let Some(proof) = source.membership.proof()? else {
                return Ok(());
            };
            let offsets = offsets
                .iter()
                .map(|(partition, next)| (partition, Offset::Offset(*next)));
            writer.send_offsets(&list(offsets), &proof)
        };
        self.writer.with(enclose).await
    }

    fn route_to(&self, other: &dyn Link) -> Option<(String, Vec<u8>)> {
        let other = &(other as &dyn Any).downcast_ref::<Self>()?.settings;
        let (ours, theirs) = (self.settings.connection(), other.connection());
        // Any property of its own, such as other credentials, needs a producer of its own.
        let mut properties = theirs.properties.iter();
        let alike = ours.brokers == theirs.brokers
            && properties.all(|(name, value)| ours.get(name) == Some(value));
        (alike && self.settings.transactional && other.transactional)
            .then(|| (TOPIC_HEADER.to_owned(), other.topic.clone().into_bytes()))
    }
}

impl KafkaSink {
    fn context(&self) -> Context {
        self.context.clone().expect("the sink has been opened")
    }

    /// With transactions the engine does this, after `abort` has failed.
    async fn mend(&mut self) -> Result<(), Error> {
        if self.needs_mending {
            self.close().await;
            self.open(&self.context()).await?;
        }
        Ok(())
    }
}

/// Two copies never share one, and a copy that starts again fences what it was before.
fn transactional_id(context: &Context) -> String {
    format!("penstock.{}.{}", context.pipeline, context.instance)
}

fn probe(settings: &SinkSettings, context: &Context) -> Result<Probe, Error> {
    Probe::new(
        &settings.connection(),
        &context.pipeline,
        &transactional_id(context),
    )
}

#[async_trait]
impl Sink for KafkaSink {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.context = Some(context.clone());
        let (link, context) = (self.link.clone(), context.clone());
        if context.check {
            let check =
                move || probe(&link.settings, &context)?.partitions(&link.settings.topic)?;
            return blocking(check).await.map(drop);
        }
        let open = move || {
            let probe = probe(&link.settings, &context)?;
            // A missing topic is each record's failure, since others may be routed elsewhere.
            let topic_exists = probe.partitions(&link.settings.topic)?.is_ok();
            *link.cluster.lock() = probe.cluster();
            let locates = link.source.lock().is_none();
            Writer::open(
                &link.settings,
                &context.pipeline,
                &transactional_id(&context),
                probe,
                topic_exists,
                locates,
            )
        };
        self.link.writer.open(open).await?;
        self.needs_mending = false;
        Ok(())
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        self.mend().await?;
        let records = records.clone();
        self.link
            .writer
            .with(move |writer| writer.write(&records))
            .await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.mend().await?;
        let flush = |writer: &mut Writer| Ok((writer.flush(), writer.is_broken()));
        let (flushed, is_broken) = self.link.writer.with(flush).await?;
        self.needs_mending = is_broken && !self.is_transactional();
        flushed?;
        if !self.is_transactional() {
            self.places = self
                .link
                .writer
                .with(|writer| Ok(writer.take_places()))
                .await?;
        }
        Ok(())
    }

    async fn close(&mut self) {
        self.link.writer.close().await;
    }

    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        let (partition, offset) = self.places.get(id)?;
        Some((partition.to_string(), id_of(*offset)))
    }

    fn is_transactional(&self) -> bool {
        self.link.settings.transactional
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        let prepare = |writer: &mut Writer| Ok((writer.last_place(), writer.take_places()));
        let (last, places) = self.link.writer.with(prepare).await?;
        // The empty commit that follows a recovery must not hide the one that was recovered.
        if last.is_some() {
            self.places = places;
        }
        Ok(Token::new(self.link.cluster.lock().clone(), last).encode())
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.link.writer.with(Writer::commit).await
    }

    async fn abort(&mut self) -> Result<(), Error> {
        self.link.writer.with(Writer::abort).await
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        let token = Token::decode(token, self.link.cluster.lock().as_deref())?;
        // Opening has fenced the earlier instance, and ended its transaction one way or the other.
        let took_effect = move |writer: &mut Writer| token.took_effect(writer.probe());
        self.link.writer.with(took_effect).await
    }
}
