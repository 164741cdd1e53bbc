//! The sink, as the engine sees it.
//!
//! A record passes `routing`, `topics` and `producer`, as `sender` leads it. At a commit, `writer`
//! has `transactions` make sure that readers get it, or else `flushes`.

mod backpressure;
mod delivery;
mod flushes;
mod last_writes;
mod link;
mod outcome;
mod producer;
mod routing;
mod sender;
mod spare;
mod spread;
mod topics;
mod transactions;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::routing::TopicSettings;
use penstock_core::{
    Batch, Context, Declaration, Error, Location, MessageId, Plugin, Rejection, Sink, code,
};

use self::flushes::Flushes;
use self::link::SinkLink;
use self::sender::Places;
use self::writer::{Writer, transactional_id};
use crate::NAME;
use crate::blocking::blocking;
use crate::cluster::Cluster;
use crate::format::id::id_of;
use crate::format::token::Token;
use crate::settings::SinkSettings;

pub fn plugin(settings: SinkSettings) -> Plugin<dyn Sink> {
    let link = Arc::new(SinkLink::new(settings));
    let sink = KafkaSink {
        link: link.clone(),
        context: None,
        declaration: Declaration::default(),
        cluster_id: None,
        flushes: Arc::default(),
        is_broken: false,
        places: Places::new(),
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
    /// Known only with transactions.
    cluster_id: Option<String>,
    flushes: Arc<Mutex<Flushes>>,
    /// A flush has failed, and the client is of no more use.
    is_broken: bool,
    /// Of the last commit.
    places: Places,
}

impl KafkaSink {
    fn own_token(&self, token: &[u8]) -> Result<Token, Error> {
        let foreign = "the last run did not end cleanly, and it wrote to another sink or cluster. Run it \
                       once more with that one. To go on without, and perhaps repeat the last commit's \
                       records, run once with `transactional = false`";
        let token = Token::decode(token, self.cluster_id.as_deref());
        token.ok_or_else(|| Error::fatal(code::INVALID_CONFIG, foreign))
    }

    async fn took_effect(&self, token: Token) -> Result<bool, Error> {
        // Opening has fenced the earlier instance, and ended its transaction one way or the other.
        let recover = move |writer: &mut Writer| {
            let (transactions, cluster) = writer.transactions();
            transactions.recover(&cluster, token)
        };
        self.link.writer.with(recover).await
    }

    /// With transactions the engine does this, after `abort` has failed.
    async fn reopen_if_broken(&mut self) -> Result<(), Error> {
        if self.is_broken {
            self.close().await;
            let context = self.context.clone().expect("the sink has been opened");
            self.open(&context).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn avoid(&mut self, read: &[Location]) {
        self.link.neighbours.read.get_or_init(|| read.to_vec());
    }

    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.context = Some(context.clone());
        let (link, context, flushes) = (self.link.clone(), context.clone(), self.flushes.clone());
        if context.check {
            let check = move || {
                let (connection, group) = (link.settings.connection(), transactional_id(&context));
                let cluster = Cluster::new(&connection, &context.pipeline, &group)?;
                match cluster.partitions(&link.settings.probe())? {
                    Err(error) if link.settings.template().constant().is_some() => Err(error),
                    _ => Ok(()),
                }
            };
            return blocking(check).await;
        }
        let open = move || Writer::open(&link, &context, flushes);
        self.link.writer.open(open).await?;
        self.is_broken = false;
        let facts = |writer: &mut Writer| Ok((writer.declaration.clone(), writer.transacts_on()));
        (self.declaration, self.cluster_id) = self.link.writer.with(facts).await?;
        if let Some(source) = &*self.link.source.lock() {
            *source.sink_cluster.lock() = self.cluster_id.clone();
        }
        Ok(())
    }

    fn declare(&self) -> Declaration {
        self.declaration.clone()
    }

    async fn keys(&mut self, records: &Batch) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.reopen_if_broken().await?;
        let records = records.clone();
        let keys = move |writer: &mut Writer| writer.keys(&records);
        self.link.writer.with(keys).await
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        self.reopen_if_broken().await?;
        let records = records.clone();
        let write = move |writer: &mut Writer| writer.write(&records);
        self.link.transact(write).await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.reopen_if_broken().await?;
        let flush = |writer: &mut Writer| {
            let flushed = writer.flush().map_err(|error| writer.noting_expiry(error));
            Ok((flushed, writer.sender.producer.broken.is_some()))
        };
        let (flushed, is_broken) = self.link.writer.with(flush).await?;
        self.is_broken = is_broken && !self.is_transactional();
        if let Some(places) = flushed? {
            self.places = places;
        }
        Ok(())
    }

    async fn close(&mut self) {
        let spare = self.link.spare.clone();
        let spare = blocking(move || Ok(spare.replace(None)))
            .await
            .unwrap_or_default();
        self.link.writer.close(|writer| writer.close(spare)).await;
    }

    fn locate(&self, id: &[u8]) -> Option<(String, MessageId)> {
        let (partition, offset) = self.places.get(id)?;
        Some((partition.to_string(), id_of(*offset)))
    }

    fn is_transactional(&self) -> bool {
        self.link.settings.transactional
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        let (token, places) = self.link.transact(Writer::prepare).await?;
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
        self.took_effect(self.own_token(token)?).await
    }

    async fn recover_confirmed(&mut self, token: &[u8]) -> Result<bool, Error> {
        self.own_token(token)?;
        self.verify(token).await.map(|()| true)
    }

    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        let Ok(mut token) = self.own_token(token) else {
            return Ok(());
        };
        // Its commit is known to have taken effect, like those before it.
        token.earlier.append(&mut token.spans);
        self.took_effect(token).await.map(drop)
    }
}
