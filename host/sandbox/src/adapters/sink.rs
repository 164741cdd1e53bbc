use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use penstock_core::{Batch, Cause, Context, Declaration, Error, Rejection, Sink, code, own_keys};

use super::guest::{Exports, Guest, Open, Reply};
use crate::grants::Setup;
use crate::instance::{Function, Instance};
use crate::limits::within;
use crate::wire::{self, BatchRef, check, destination};
use crate::workers::release_woken_task;

/// A token is saved with every checkpoint.
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// The host holds a descriptor for each.
const MAX_EXCLUSIVE: usize = 64;

pub struct SinkExports {
    open: Open,
    write: Function<(BatchRef<'static>,), Reply<Vec<wire::Rejection>>>,
    flush: Function<(), Reply<()>>,
    close: Function<(), ()>,
    transaction: Option<Transaction>,
    destination: Option<Destination>,
    /// What the instance said once it was open.
    declared: OnceLock<Declaration>,
    is_due: Option<Function<(), (bool,)>>,
    /// Its answer after the last write or flush.
    was_due: AtomicBool,
}

struct Transaction {
    prepare: Function<(), Reply<Vec<u8>>>,
    commit: Function<(), Reply<()>>,
    abort: Function<(), Reply<()>>,
    recover: Function<(Vec<u8>,), Reply<bool>>,
}

struct Destination {
    declare: Function<(), (destination::Declaration,)>,
    keys: Function<(BatchRef<'static>,), (Keys,)>,
    verify: Function<(Vec<u8>,), Reply<()>>,
    wants_resend: Function<(), (bool,)>,
}

type Keys = Vec<Option<Vec<u8>>>;

impl Exports for SinkExports {
    fn find(instance: &mut Instance) -> Result<Self, String> {
        Ok(Self {
            open: instance.function("sink.open")?,
            write: instance.function("sink.write")?,
            flush: instance.function("sink.flush")?,
            close: instance.function("sink.close")?,
            transaction: instance.optional("transaction", |instance| {
                Ok(Transaction {
                    prepare: instance.function("transaction.prepare")?,
                    commit: instance.function("transaction.commit")?,
                    abort: instance.function("transaction.abort")?,
                    recover: instance.function("transaction.recover")?,
                })
            })?,
            destination: instance.optional("destination", |instance| {
                Ok(Destination {
                    declare: instance.function("destination.declare")?,
                    keys: instance.function("destination.keys")?,
                    verify: instance.function("destination.verify")?,
                    wants_resend: instance.function("destination.wants-resend")?,
                })
            })?,
            declared: OnceLock::new(),
            is_due: instance.optional("long-commits", |it| it.function("long-commits.is-due"))?,
            was_due: AtomicBool::new(false),
        })
    }
}

impl Guest<SinkExports> {
    fn transaction(&self) -> Result<&Transaction, Error> {
        let transaction = self.exports()?.transaction.as_ref();
        transaction.ok_or_else(|| Error::fatal(code::UNSUPPORTED, "this sink has no transactions"))
    }

    async fn ask_if_due(&mut self) -> Result<(), Error> {
        let exports = self.exports()?;
        let interval = exports.declared.get().and_then(|it| it.long_commits);
        if let Some(is_due) = interval.and(exports.is_due) {
            let (is_due,) = self.call(is_due, ()).await?;
            self.exports()?.was_due.store(is_due, Relaxed);
        }
        Ok(())
    }

    /// The contract's `error` has no place to ask for a resend, so the guest is asked.
    async fn noting_resend<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        if let Err(error) = &result
            && error.cause == Cause::Transient
            && let Ok(exports) = self.exports()
            && let Some(destination) = &exports.destination
            && self.call(destination.wants_resend, ()).await? == (true,)
        {
            return result.map_err(Error::asking_for_resend);
        }
        result
    }
}

#[async_trait]
impl Sink for Guest<SinkExports> {
    async fn open(&mut self, context: &Context) -> Result<(), Error> {
        self.open_via(context, |exports| exports.open).await?;
        if let Some(destination) = &self.exports()?.destination {
            let (declared,) = self.call(destination.declare, ()).await?;
            let declared = self.or_end(declaration(declared, &self.setup))?;
            self.exports()?.declared.get_or_init(|| declared);
        }
        Ok(())
    }

    fn declare(&self) -> Declaration {
        let declared = self.exports().ok().and_then(|it| it.declared.get());
        declared.cloned().unwrap_or_default()
    }

    async fn keys(&mut self, records: &Batch) -> Result<Keys, Error> {
        match &self.exports()?.destination {
            Some(destination) => Ok(self.call(destination.keys, (records.into(),)).await?.0),
            None => Ok(own_keys(records)),
        }
    }

    async fn verify(&mut self, token: &[u8]) -> Result<(), Error> {
        match &self.exports()?.destination {
            Some(destination) => self.ask(destination.verify, (token.to_vec(),)).await,
            None => Ok(()),
        }
    }

    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        release_woken_task();
        let written = self.ask(self.exports()?.write, (records.into(),)).await;
        let rejected = self.noting_resend(written).await?;
        self.ask_if_due().await?;
        self.rejections(rejected)
    }

    fn is_due(&self) -> bool {
        self.exports().is_ok_and(|it| it.was_due.load(Relaxed))
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let flushed = self.ask(self.exports()?.flush, ()).await;
        self.noting_resend(flushed).await?;
        self.ask_if_due().await
    }

    async fn close(&mut self) {
        self.stop(|exports| exports.close).await;
    }

    fn is_transactional(&self) -> bool {
        self.code.transactional
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        let prepared = self.ask(self.transaction()?.prepare, ()).await;
        let token = self.noting_resend(prepared).await?;
        self.or_end(within("the sink's token", token.len(), MAX_TOKEN_BYTES))?;
        Ok(token)
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let committed = self.ask(self.transaction()?.commit, ()).await;
        self.noting_resend(committed).await
    }

    async fn abort(&mut self) -> Result<(), Error> {
        self.ask(self.transaction()?.abort, ()).await
    }

    async fn recover(&mut self, token: &[u8]) -> Result<bool, Error> {
        let recover = self.transaction()?.recover;
        self.ask(recover, (token.to_vec(),)).await
    }
}

fn declaration(declared: destination::Declaration, setup: &Setup) -> Result<Declaration, Error> {
    let uris = declared.exclusive.iter();
    check::uris("exclusive destinations", uris, MAX_EXCLUSIVE)?;
    let mut declaration = match declared.mode {
        destination::WriteMode::Unknown => Declaration::default(),
        destination::WriteMode::Appends => Declaration::appends(),
        destination::WriteMode::Overwrites => Declaration::overwrites(),
    };
    declaration.commit_within = declared.commit_within_ms.map(check::milliseconds);
    for (name, value) in &declared.details {
        match name.as_str() {
            "schemas" => declaration.schemas = value == "true",
            "long-commit-ms" => {
                let why = "it declared a `long-commit-ms` that is not a whole number of 32 bits";
                let ms = value.parse().map_err(|_| Error::misbehaved(why))?;
                declaration.long_commits = Some(check::milliseconds(ms));
            }
            _ => {}
        }
    }
    for uri in declared.exclusive {
        declaration.exclusive.push(on_host(uri, setup)?);
    }
    Ok(declaration)
}

/// The host opens a declared file, so the guest may name only one that it can write itself.
fn on_host(uri: String, setup: &Setup) -> Result<String, Error> {
    match uri.strip_prefix("file:").map(|path| setup.writable(path)) {
        None => Ok(uri),
        Some(Some(real)) => Ok(format!("file:{}", real.display())),
        Some(None) => Err(Error::misbehaved(format!(
            "it declared {uri:?}, which is outside its write grants"
        ))),
    }
}
