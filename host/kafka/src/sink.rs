//! The sink, as the engine sees it.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::{
    Batch, Context, Declaration, Error, Link, MessageId, Plugin, Purpose, Rejection, Sink, code,
};

use super::flushes::Flushes;
use super::id::{Partition, id_of, offset_of};
use super::probe::Probe;
use super::producer::Writer;
use super::routes::Destinations;
use super::settings::SinkSettings;
use super::source::SourceLink;
use super::token::Token;
use super::{NAME, Slot, blocking};

pub fn plugin(settings: SinkSettings) -> Plugin<dyn Sink> {
    let link = Arc::new(SinkLink {
        settings,
        writer: Slot::new(),
        cluster: Mutex::default(),
        source: Mutex::default(),
        private_header: format!("penstock.route.{:032x}", fastrand::u128(..)),
    });
    let sink = KafkaSink {
        link: link.clone(),
        context: None,
        declaration: Declaration::default(),
        needs_mending: false,
        flushes: Arc::default(),
        places: HashMap::new(),
    };
    Plugin {
        link: Some(link),
        ..Plugin::sink(NAME, sink)
    }
}

struct KafkaSink {
    link: Arc<SinkLink>,
    context: Option<Context>,
    declaration: Declaration,
    /// A flush has failed, and the client is of no more use.
    needs_mending: bool,
    /// Used without transactions.
    flushes: Arc<Mutex<Flushes>>,
    /// Where the records of the last commit went, by the ids that they were written with.
    places: HashMap<Vec<u8>, (Partition, i64)>,
}

pub(super) struct SinkLink {
    settings: SinkSettings,
    writer: Slot<Writer>,
    cluster: Mutex<Option<String>>,
    /// The pipeline's source, if that is Kafka too.
    source: Mutex<Option<Arc<SourceLink>>>,
    private_header: String,
}

impl SinkLink {
    pub fn transacts_on(&self, cluster: Option<&str>) -> bool {
        self.settings.transactional
            && cluster.is_some()
            && cluster == self.cluster.lock().as_deref()
    }

    /// For the calls that begin, fill or end a transaction.
    async fn transact<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<R, Error> + Send + 'static,
    ) -> Result<R, Error> {
        let work = |writer: &mut Writer| work(writer).map_err(|error| writer.noting_expiry(error));
        self.writer.with(work).await
    }

    fn decode(&self, token: &[u8]) -> Option<Token> {
        Token::decode(token, self.cluster.lock().as_deref())
    }
}

#[async_trait]
impl Link for SinkLink {
    fn pair(&self, source: Arc<dyn Link>) {
        *self.source.lock() = (source as Arc<dyn Any + Send + Sync>).downcast().ok();
    }

    async fn enclose(&self, positions: &BTreeMap<String, Option<MessageId>>) -> Result<(), Error> {
        let Some(source) = self.source.lock().clone() else {
            return Ok(());
        };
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
            let offsets = offsets.iter().map(|(partition, next)| (partition, *next));
            writer.send_offsets(&source.membership.offsets(offsets), &proof)
        };
        self.transact(enclose).await
    }

    fn route_to(&self, other: &dyn Link) -> Option<(String, Vec<u8>)> {
        let other = &(other as &dyn Any).downcast_ref::<Self>()?.settings;
        let (ours, theirs) = (self.settings.connection(), other.connection());
        // Any property of its own, such as other credentials, needs a producer of its own.
        let mut properties = theirs.properties.iter();
        let alike = ours.brokers == theirs.brokers
            && properties.all(|(name, value)| ours.get(name) == Some(value));
        (alike && self.settings.transactional && other.transactional).then(|| {
            (
                self.private_header.clone(),
                other.topic.clone().into_bytes(),
            )
        })
    }
}

impl KafkaSink {
    fn context(&self) -> Context {
        self.context.clone().expect("the sink has been opened")
    }

    fn own_token(&self, token: &[u8]) -> Result<Token, Error> {
        let foreign = "the last run did not end cleanly, and it wrote to another sink or cluster. Run it \
                       once more with that one. To go on without, and perhaps repeat the last commit's \
                       records, run once with `transactional = false`";
        (self.link.decode(token)).ok_or_else(|| Error::fatal(code::INVALID_CONFIG, foreign))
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
        let flushes = self.flushes.clone();
        let open = move || {
            let probe = probe(&link.settings, &context)?;
            // The cluster's id is known once it has answered.
            let _ = probe.partitions(&link.settings.topic)?;
            *link.cluster.lock() = probe.cluster();
            if !link.settings.transactional {
                flushes.lock().open(&probe, &link.settings.topic)?;
            }
            let locates = context.purpose != Purpose::Pipeline;
            let for_program = context.purpose == Purpose::Program;
            Writer::open(
                &link.settings,
                &context.pipeline,
                &transactional_id(&context),
                probe,
                Destinations::new(&link.settings, &link.private_header, for_program),
                locates,
            )
        };
        self.link.writer.open(open).await?;
        self.needs_mending = false;
        let declaration = |writer: &mut Writer| Ok(writer.declaration.clone());
        self.declaration = self.link.transact(declaration).await?;
        Ok(())
    }

    fn declare(&self) -> Declaration {
        self.declaration.clone()
    }

    async fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.mend().await?;
        let records = records.clone();
        let keys = move |writer: &mut Writer| Ok(writer.keys(&records));
        self.link.writer.with(keys).await
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        self.mend().await?;
        let records = records.clone();
        let write = move |writer: &mut Writer| writer.write(&records);
        self.link.transact(write).await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.mend().await?;
        let flush = |writer: &mut Writer| {
            let flushed = writer.flush().map_err(|error| writer.noting_expiry(error));
            Ok((flushed, writer.is_broken()))
        };
        let (flushed, is_broken) = self.link.writer.with(flush).await?;
        self.needs_mending = is_broken && !self.is_transactional();
        flushed?;
        if !self.is_transactional() {
            let flushes = self.flushes.clone();
            let confirm = move |writer: &mut Writer| writer.confirm(&mut flushes.lock());
            self.places = self.link.writer.with(confirm).await?;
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
        let prepare = |writer: &mut Writer| Ok((writer.prepare()?, writer.take_places()));
        let (token, places) = self.link.transact(prepare).await?;
        // The empty commit that follows a recovery must not hide the one that was recovered.
        if !places.is_empty() {
            self.places = places;
        }
        Ok(token)
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.link.transact(Writer::commit).await
    }

    async fn abort(&mut self) -> Result<(), Error> {
        self.link.transact(Writer::abort).await
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        let decoded = self.own_token(token)?;
        // Opening has fenced the earlier instance, and ended its transaction one way or the other.
        let recover = move |writer: &mut Writer| {
            let (commits, probe) = writer.commits();
            commits.recover(probe, decoded)
        };
        self.link.writer.with(recover).await
    }

    async fn recover_confirmed(&mut self, token: &[u8]) -> Result<bool, Error> {
        self.own_token(token)?;
        self.verify(token).await.map(|()| true)
    }

    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        let Some(token) = self.link.decode(token) else {
            return Ok(());
        };
        let verify = move |writer: &mut Writer| {
            let (commits, probe) = writer.commits();
            commits.verify(probe, token)
        };
        self.link.writer.with(verify).await
    }
}
