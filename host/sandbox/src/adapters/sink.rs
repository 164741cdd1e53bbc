use async_trait::async_trait;
use penstock_core::{Batch, Cause, Context, Declaration, Error, Rejection, Sink, code, own_keys};

use super::{Exports, Guest, Reply, rejections, unchanged};
use crate::convert;
use crate::instance::{Function, Instance, State};
use crate::wire::{self, BatchRef, destination};
use crate::workers::release_woken_task;

/// A token is saved with every checkpoint.
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// Of all that a sink declares, since the host holds a descriptor for each.
const MAX_URI_BYTES: usize = 16 << 10;

pub(crate) struct SinkExports {
    open: Function<(wire::Context,), Reply<()>>,
    write: Function<(BatchRef<'static>,), Reply<Vec<wire::Rejection>>>,
    flush: Function<(), Reply<()>>,
    close: Function<(), ()>,
    transaction: Option<Transaction>,
    destination: Option<Destination>,
    /// What the instance said once it was open.
    declaration: Declaration,
}

type Keys = Vec<Option<Vec<u8>>>;

struct Destination {
    declare: Function<(), (destination::Declaration,)>,
    keys: Function<(BatchRef<'static>,), (Keys,)>,
    verify: Function<(Vec<u8>,), Reply<()>>,
    wants_resend: Function<(), (bool,)>,
}

struct Transaction {
    prepare: Function<(), Reply<Vec<u8>>>,
    commit: Function<(), Reply<()>>,
    abort: Function<(), Reply<()>>,
    recover: Function<(Vec<u8>,), Reply<bool>>,
}

impl Exports for SinkExports {
    fn find(instance: &mut Instance, transactional: bool) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("sink", "open")?,
            write: instance.function("sink", "write")?,
            flush: instance.function("sink", "flush")?,
            close: instance.function("sink", "close")?,
            transaction: transactional
                .then(|| Transaction::find(instance))
                .transpose()?,
            destination: (instance.exports("destination"))
                .then(|| Destination::find(instance))
                .transpose()?,
            declaration: Declaration::default(),
        })
    }
}

impl Destination {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            declare: instance.function("destination", "declare")?,
            keys: instance.function("destination", "keys")?,
            verify: instance.function("destination", "verify")?,
            wants_resend: instance.function("destination", "wants-resend")?,
        })
    }
}

impl Transaction {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            prepare: instance.function("transaction", "prepare")?,
            commit: instance.function("transaction", "commit")?,
            abort: instance.function("transaction", "abort")?,
            recover: instance.function("transaction", "recover")?,
        })
    }
}

impl SinkExports {
    fn destination(&self) -> &Destination {
        (self.destination.as_ref()).expect("the sink was checked to export it")
    }

    fn transaction(&self) -> &Transaction {
        self.transaction
            .as_ref()
            .expect("the sink was checked to have transactions")
    }
}

impl Guest<SinkExports> {
    /// True of an instance that has ended too, so that the call gives the reason.
    fn has_destination(&self) -> bool {
        (self.running.as_ref()).is_none_or(|running| running.exports.destination.is_some())
    }

    /// The host opens a declared file, so the guest may name only one that it can write itself.
    fn on_host(&self, uri: String) -> Result<String, Error> {
        let Some(path) = uri.strip_prefix("file:") else {
            return Ok(uri);
        };
        let real = self.setup.writable(path).ok_or_else(|| {
            Error::misbehaved(format!(
                "it declared {uri:?}, which is outside its write grants"
            ))
        })?;
        Ok(format!("file:{}", real.display()))
    }

    async fn learn_declaration(&mut self) -> Result<(), Error> {
        if !self.has_destination() {
            return Ok(());
        }
        let declared = self.call(|exports| &exports.destination().declare, (), unchanged);
        let (declared,) = declared.await?;
        convert::within(
            "its list of destinations",
            declared
                .exclusive
                .iter()
                .map(|uri| uri.len().max(256))
                .sum(),
            MAX_URI_BYTES,
        )?;
        let mut declaration = match declared.mode {
            destination::WriteMode::Unknown => Declaration::default(),
            destination::WriteMode::Appends => Declaration::appends(),
            destination::WriteMode::Overwrites => Declaration::overwrites(),
        };
        declaration.commit_within = declared.commit_within_ms.map(convert::milliseconds);
        for uri in declared.exclusive {
            declaration.exclusive.push(self.on_host(uri)?);
        }
        if let Some(running) = &mut self.running {
            running.exports.declaration = declaration;
        }
        Ok(())
    }

    /// The contract's `error` has no place to ask for a resend, so the guest is asked.
    async fn noting_resend<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        let may_ask = self.running.is_some() && self.has_destination();
        match result {
            Err(error) if error.cause == Cause::Transient && may_ask => {
                let asked = self.call(|exports| &exports.destination().wants_resend, (), unchanged);
                let (wanted,) = asked.await?;
                Err(if wanted {
                    error.asking_for_resend()
                } else {
                    error
                })
            }
            other => other,
        }
    }

    fn need_transactions(&self) -> Result<(), Error> {
        if !self.is_transactional() {
            return Err(Error::fatal(
                code::UNSUPPORTED,
                "this sink has no transactions",
            ));
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for Guest<SinkExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        let context = self.start(context).await?;
        let outcome = self
            .ask(|exports| &exports.open, (context,), unchanged)
            .await;
        self.opened(outcome)?;
        let learnt = self.learn_declaration().await;
        self.opened(learnt)
    }

    fn declare(&self) -> Declaration {
        let running = self.running.as_ref();
        running.map_or_else(Declaration::default, |running| {
            running.exports.declaration.clone()
        })
    }

    async fn keys(&mut self, records: &Batch) -> Result<Keys, Error> {
        if !self.has_destination() {
            return Ok(own_keys(records));
        }
        let convert = |(keys,), _: &State| Ok(keys);
        self.call(
            |exports| &exports.destination().keys,
            (records.into(),),
            convert,
        )
        .await
    }

    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        if !self.has_destination() {
            return Ok(());
        }
        let params = (token.to_vec(),);
        self.ask(|exports| &exports.destination().verify, params, unchanged)
            .await
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        release_woken_task();
        let convert = |rejected, state: &State| Ok(rejections(rejected, state));
        let result = self
            .ask(|exports| &exports.write, (records.into(),), convert)
            .await;
        self.noting_resend(result).await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let result = self.ask(|exports| &exports.flush, (), unchanged).await;
        self.noting_resend(result).await
    }

    async fn close(&mut self) {
        self.stop(|exports| &exports.close).await;
    }

    fn is_transactional(&self) -> bool {
        self.component.is_transactional()
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        self.need_transactions()?;
        let convert = |token: Vec<u8>, _: &State| {
            convert::within("the sink's token", token.len(), MAX_TOKEN_BYTES).map(|()| token)
        };
        let result = self
            .ask(|exports| &exports.transaction().prepare, (), convert)
            .await;
        self.noting_resend(result).await
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.need_transactions()?;
        let result = self
            .ask(|exports| &exports.transaction().commit, (), unchanged)
            .await;
        self.noting_resend(result).await
    }

    async fn abort(&mut self) -> Result<(), Error> {
        self.need_transactions()?;
        self.ask(|exports| &exports.transaction().abort, (), unchanged)
            .await
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        self.need_transactions()?;
        let params = (token.to_vec(),);
        self.ask(|exports| &exports.transaction().recover, params, unchanged)
            .await
    }
}
