//! The dead-letter writer: sends letters to the sink that `[dead_letters]` names.

use std::collections::HashSet;

use penstock_core::{Cause, DEAD_LETTERS, Error, Plugin, Purpose, Rejection, Sink};
use penstock_store::{Checkpoint, Journal};

use super::encode::Encoder;
use super::letter::{LetterId, PendingLetter, first_batch};
use crate::bisect::bisect;
use crate::call::context;
use crate::errors::Halt;
use crate::sink::{Interrupt, Session, SessionError, Writer, resend};
use crate::source::SourceHandle;

/// Where dead letters go, besides or instead of the state folder.
#[derive(Debug)]
pub struct DeadLetters {
    pub sink: Plugin<dyn Sink>,
    pub keep_local: bool,
}

pub struct LetterWriter {
    /// It has a journal of its own, since it recovers apart from the pipeline's sink.
    pub session: Session,
    encoder: Encoder,
    keep_local: bool,
    /// Committed at the letters' own sink, so a resend of the transaction leaves them out.
    delivered: HashSet<LetterId>,
    /// Of a commit that failed. Opening the sink tells whether it took effect all the same.
    in_doubt: HashSet<LetterId>,
}

impl LetterWriter {
    pub async fn new(
        to: DeadLetters,
        journal: &Journal,
        source: SourceHandle,
    ) -> Result<Self, Error> {
        // No file's stem has a slash, so this is the name of no pipeline file.
        let name = format!("{}/{DEAD_LETTERS}", journal.name());
        let own = Journal::open(journal.store(), &name).await?;
        let own = own.with_instance(journal.instance()).await?;
        Ok(Self {
            session: Session::new(to.sink, own, DEAD_LETTERS, Purpose::Pipeline),
            encoder: Encoder {
                pipeline: context(journal, DEAD_LETTERS, Purpose::Pipeline),
                source,
                route: None,
                stubs: HashSet::new(),
            },
            keep_local: to.keep_local,
            delivered: HashSet::new(),
            in_doubt: HashSet::new(),
        })
    }

    /// So that bad settings show at the start, and not at the first dead letter.
    pub async fn open(&mut self, writer: &mut Writer) -> Result<(), Halt> {
        while self.route(writer).is_none()
            && let Err(error) = self.session.open().await
        {
            self.failed(writer, error).await?;
        }
        Ok(())
    }

    /// If this fails, the next letter opens the sink again and meets whatever is still wrong.
    pub async fn keep_alive(&mut self) {
        if self.session.is_open() && self.session.flush().await.is_err() {
            self.session.abandon().await;
        }
    }

    pub fn stays_local(&self, letter: &PendingLetter) -> bool {
        self.keep_local || self.encoder.is_stub(letter)
    }

    /// The commit ended before the ordinal `end`. Later letters may have gone with an earlier attempt.
    pub fn committed(&mut self, end: u64) {
        for letters in [
            &mut self.delivered,
            &mut self.in_doubt,
            &mut self.encoder.stubs,
        ] {
            letters.retain(|(ordinal, ..)| *ordinal >= end);
        }
    }

    fn route(&self, writer: &Writer) -> Option<(String, Vec<u8>)> {
        writer.session.link()?.route_to(self.session.link()?)
    }

    /// Sends the letters if they go `within` the transaction of the pipeline's sink, or else if
    /// they go apart from it.
    pub async fn send(
        &mut self,
        writer: &mut Writer,
        letters: &[PendingLetter],
        within: bool,
    ) -> Result<(), Interrupt> {
        self.encoder.route = self.route(writer);
        let is_due = |letter: &&PendingLetter| !self.delivered.contains(&letter.id());
        let letters: Vec<_> = letters.iter().filter(is_due).collect();
        if letters.is_empty() || self.encoder.route.is_some() != within {
            return Ok(());
        }
        let sent = match within {
            true => (write(&mut writer.session, &mut self.encoder, &letters).await)
                .map_err(SessionError::Sink),
            false => self.deliver(&letters).await,
        };
        if let Ok(true) = sent {
            return Ok(());
        }
        writer.rewind().await;
        match sent {
            Ok(_) => Err(Interrupt::Resend),
            Err(error) => resend(self.failed(writer, error).await),
        }
    }

    /// Commits letters at their own sink. False if the transaction has to be sent again first.
    async fn deliver(&mut self, letters: &[&PendingLetter]) -> Result<bool, SessionError> {
        self.session.open().await?;
        let in_doubt = std::mem::take(&mut self.in_doubt);
        if !in_doubt.is_empty() && self.session.took_effect == Some(true) {
            self.delivered.extend(in_doubt);
            return Ok(false);
        }
        let prepared = match write(&mut self.session, &mut self.encoder, letters).await {
            Ok(true) => self.session.prepare().await.map(Some),
            other => other.map(|_| None),
        };
        let Ok(Some(token)) = prepared else {
            self.session.abort().await;
            return prepared.map(|_| false).map_err(SessionError::Sink);
        };
        let nothing = Checkpoint::default();
        (self.in_doubt, self.session.took_effect) =
            (letters.iter().map(|it| it.id()).collect(), None);
        self.session.commit(token, nothing, Vec::new()).await?;
        self.delivered.extend(self.in_doubt.drain());
        Ok(true)
    }

    async fn failed(&mut self, writer: &mut Writer, error: SessionError) -> Result<(), Halt> {
        let error = match error {
            SessionError::Sink(error) => error,
            SessionError::State(error) => return Err(Halt::state(error)),
        };
        if writer.may_resend(&error).await {
            return Ok(());
        }
        let step = self.session.step();
        // Even a stub was refused, and no verdict can make a letter of a letter.
        if error.may_be_one_record() {
            return Err(Halt::failed(&step, error));
        }
        writer.attempts = writer.attempts.next();
        let decided = writer.chain.decide_plugin(&step, error, writer.attempts);
        let mut wait = decided.await?;
        if wait.reopen {
            self.session.abandon().await;
        }
        wait.pass().await
    }
}

/// Writes and flushes. False if the sink's transaction is to be aborted and sent again.
async fn write(
    sink: &mut Session,
    encoder: &mut Encoder,
    letters: &[&PendingLetter],
) -> Result<bool, Error> {
    let written = async {
        let mut due = letters.to_vec();
        while !due.is_empty() {
            due = write_batches(sink, encoder, &due).await?;
        }
        sink.flush().await
    };
    let Err(error) = written.await else {
        return Ok(true);
    };
    // The sink has not said which record is at fault. Size is by far the commonest reason.
    let suspects = (letters.iter()).filter(|it| error.may_be_one_record() && !encoder.is_stub(it));
    match suspects.max_by_key(|letter| letter.record().byte_size()) {
        Some(largest) => Ok(!encoder.make_stub(largest, &error)),
        None => Err(error),
    }
}

/// Gives the letters that were rejected, which are now to be sent as stubs.
async fn write_batches<'a>(
    sink: &mut Session,
    encoder: &mut Encoder,
    letters: &[&'a PendingLetter],
) -> Result<Vec<&'a PendingLetter>, Error> {
    // The next letters are on top.
    let (mut stack, mut rejected) = (vec![letters], Vec::new());
    while let Some(due) = stack.pop() {
        let batch = first_batch(due.iter().copied(), |batch, letter| {
            batch.push(letter.record().id(), &encoder.encode(letter));
        });
        let (sent, rest) = due.split_at(batch.len());
        stack.extend((!rest.is_empty()).then_some(rest));
        let rejections = match sink.write(&batch, &[]).await {
            // Without transactions, what the sink took before is unharmed.
            Err(error) if error.cause == Cause::BadRecord && !sink.is_transactional() => {
                if let Some(halves) = bisect(0..sent.len()) {
                    stack.extend(halves.into_iter().rev().map(|half| &sent[half]));
                    continue;
                }
                vec![Rejection { index: 0, error }]
            }
            written => written?,
        };
        for Rejection { index, error } in rejections {
            let letter = sent[index as usize];
            if !(error.may_be_one_record() && encoder.make_stub(letter, &error)) {
                return Err(error);
            }
            rejected.push(letter);
        }
    }
    Ok(rejected)
}
