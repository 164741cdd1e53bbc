use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use penstock_core::{
    Batch, Error, Fault, Handler, MessageId, NameIds, Plugin, Purpose, Record, Sink, code,
};
use penstock_store::Journal;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::batch::{BATCH_BYTES, InputKind, TrackedBatch};
use crate::commit::{Committer, Goal};
use crate::errors::{Chain, Halt};
use crate::sink::Writer;
use crate::stats::Stats;

/// Writes records to a sink in transactions, with handlers deciding each record that fails.
/// [`Host::producer`](crate::Host::producer) makes one.
///
/// On Continue the transaction commits without the bad record, which becomes a dead letter under
/// the producer's name. On Fail none of the transaction is visible, if the sink has transactions.
/// Records are held in memory until their transaction ends.
///
/// Let each call run to its end. After one was dropped midway, only [`close`](Self::close) works.
pub struct Producer {
    sink: Committer,
    chain: Arc<Chain>,
    unsent: Batch,
    /// By ordinal, for every record of the transaction.
    receipts: Vec<(u64, oneshot::Sender<Result<Sent, Error>>)>,
    /// The transaction has failed, and must not go on without its first records.
    failed: Option<Fault>,
    /// The sink has been handed some of this transaction.
    handed: bool,
    in_call: bool,
}

/// What became of a record whose transaction committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sent {
    /// It is in the sink. A native sink may say under which topic and id a consumer will see it.
    Written(Option<(String, MessageId)>),
    /// A handler passed over it, after this error.
    Skipped(Error),
}

/// Resolves when the record's transaction has ended. It need not be awaited, and awaiting it
/// before [`Producer::commit`] or [`Producer::abort`] waits for ever.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Result<Sent, Error>>);

impl Future for Receipt {
    type Output = Result<Sent, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = Pin::new(&mut self.0).poll(context);
        answer.map(|sent| sent.unwrap_or_else(|_| Err(Error::closed("producer"))))
    }
}

impl Producer {
    #[doc(hidden)]
    pub async fn open(
        journal: Journal,
        sink: Plugin<dyn Sink>,
        handlers: Vec<Plugin<dyn Handler>>,
    ) -> Result<Self, Error> {
        let (stats, stop) = (Stats::new(journal.name()), CancellationToken::new());
        let names = Arc::new(Numbered);
        let chain = Chain::new(journal.clone(), Purpose::Program, names, stats, stop);
        let opened = chain.set_handlers(handlers).await;
        opened.map_err(|incident| incident.error)?;
        let mut sink = Committer::new(Writer::new(sink, chain.clone(), None));
        let opened = sink.reach(Goal::Written).await;
        opened.map_err(|halt| fault(halt).error)?;
        chain.resume(&journal.saved().await?);
        Ok(Self {
            sink,
            chain,
            unsent: Batch::new(journal.name()),
            receipts: Vec::new(),
            failed: None,
            handed: false,
            in_call: false,
        })
    }

    /// Adds a record to the transaction. It waits only while the sink takes a batch.
    ///
    /// An `Err` means that the transaction has failed, perhaps for an earlier record. Every `send`
    /// then gives that error, until `commit` or `abort` has ended the transaction.
    pub async fn send(&mut self, record: &Record) -> Result<Receipt, Fault> {
        self.enter()?;
        let (sender, receiver) = oneshot::channel();
        if self.failed.is_none() {
            let ordinal = self.chain.number(1);
            self.unsent.push(ordinal.to_be_bytes(), record);
            self.receipts.push((ordinal, sender));
            if self.unsent.byte_size() >= BATCH_BYTES {
                self.reach(Goal::Written).await;
            }
        }
        self.in_call = false;
        self.failed.clone().map_or(Ok(Receipt(receiver)), Err)
    }

    /// Commits all that was sent since the last commit or abort, and resolves its receipts.
    ///
    /// After an `Err` the transaction was aborted, unless the error came while the sink was
    /// recovering from its own failed commit: then it may have taken effect.
    pub async fn commit(&mut self) -> Result<(), Fault> {
        self.enter()?;
        if self.failed.is_none() {
            self.reach(Goal::Committed).await;
        }
        (self.handed, self.in_call) = (false, false);
        let dropped = std::mem::take(&mut self.sink.dropped);
        let skips: HashMap<_, _> = dropped
            .iter()
            .map(|it| (it.ordinal, it.incident()))
            .collect();
        // If the transaction failed, its receipts have been answered already.
        for (ordinal, receipt) in self.receipts.drain(..).filter(|(_, it)| !it.is_closed()) {
            let _ = receipt.send(Ok(match skips.get(&ordinal) {
                Some(Some(skipped)) => Sent::Skipped(skipped.to_incident().error),
                _ => Sent::Written(self.sink.writer.session.locate(&ordinal.to_be_bytes())),
            }));
        }
        self.failed.take().map_or(Ok(()), Err)
    }

    /// Drops all that was sent since the last commit. Its receipts give `aborted`.
    ///
    /// Gives `unsupported` if a sink without transactions has already been handed some of it.
    pub async fn abort(&mut self) -> Result<(), Error> {
        self.enter()?;
        let writer = &mut self.sink.writer;
        let too_late = std::mem::take(&mut self.handed) && !writer.session.is_transactional();
        writer.abort().await;
        self.take_unsent();
        self.refuse_receipts("its transaction was aborted");
        (self.failed, self.in_call) = (None, false);
        if too_late {
            let message = "the sink has no transactions, and keeps what it has taken";
            return Err(Error::fatal(code::UNSUPPORTED, message));
        }
        Ok(())
    }

    /// Aborts what is not committed, and closes the sink. A producer that is just dropped leaves
    /// that to the next one of its name.
    pub async fn close(mut self) -> Result<(), Error> {
        self.refuse_receipts("the producer was closed before a commit");
        if self.in_call {
            self.sink.writer.session.abandon().await;
        }
        self.chain.stats.end_run();
        self.sink.close().await.map_err(|halt| fault(halt).error)
    }

    fn enter(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.in_call, true) {
            let message = "a call to this producer was dropped midway; close it and open another";
            return Err(Error::fatal(code::CLOSED, message));
        }
        Ok(())
    }

    async fn reach(&mut self, goal: Goal) {
        let batch = self.take_unsent();
        if !batch.is_empty() {
            self.handed = true;
            let first = self.chain.number(0) - batch.len() as u64;
            (self.sink.writer).add(TrackedBatch::new(InputKind::Sent, batch, first));
        }
        if let Err(halt) = self.sink.reach(goal).await {
            let fault = fault(halt);
            self.refuse_receipts(&format!("its transaction failed: {fault}"));
            self.failed = Some(fault);
        }
    }

    fn take_unsent(&mut self) -> Batch {
        let empty = self.unsent.slice(0..0);
        std::mem::replace(&mut self.unsent, empty)
    }

    fn refuse_receipts(&mut self, why: &str) {
        for (_, receipt) in self.receipts.drain(..) {
            let _ = receipt.send(Err(Error::fatal(code::ABORTED, why)));
        }
    }
}

impl std::fmt::Debug for Producer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Producer")
            .field("name", &self.unsent.topic())
            .finish_non_exhaustive()
    }
}

fn fault(halt: Halt) -> Fault {
    match halt {
        Halt::Failed(incident) => (*incident).into(),
        Halt::Stopped => Error::closed("producer").into(),
    }
}

/// A sent record's id is its ordinal.
struct Numbered;

#[async_trait::async_trait]
impl NameIds for Numbered {
    async fn name(&self, id: &MessageId) -> String {
        match id.as_bytes().try_into() {
            Ok(ordinal) => format!("record {}", u64::from_be_bytes(ordinal) + 1),
            Err(_) => id.to_string(),
        }
    }
}
