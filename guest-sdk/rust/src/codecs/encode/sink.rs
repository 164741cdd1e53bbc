//! The two-phase commit.
//!
//! `prepare` finishes all files, still out of sight. A commit takes effect when the manifest that
//! lists them is written. It then publishes them, and strikes them from the manifest. So recovery
//! publishes what the manifest lists and discards the rest, and no name has to be made twice.

use xxhash_rust::xxh3::xxh3_64;

use super::manifest::{Commit, Manifest, Token};
use super::names::WRITER_DIGITS;
use super::roller::Roller;
use super::store::Store;
use crate::{Context, Declaration, Error, Record, Result, code};

/// All that a [`TransactionalSink`](crate::TransactionalSink) does with the files of a [`Store`].
/// Its methods are for those of the same names.
pub struct RollingSink<S: Store> {
    roller: Roller<S>,
    store: S,
    destination: String,
    writer: String,
    /// The last commit, once it is known to be finished.
    last: Option<Manifest<S::Staged>>,
    /// Awaits its commit, unless the transaction has no files.
    prepared: Option<Manifest<S::Staged>>,
    has_written: bool,
}

impl<S: Store> RollingSink<S> {
    /// `destination` is the setting that says where files go, as it is written.
    pub fn new(roller: Roller<S>, store: S, destination: &str, context: &Context) -> Self {
        let identity = [&context.pipeline, &context.instance, &context.step];
        let identity = identity.map(String::as_str).join("\0") + "\0" + destination;
        let hash = format!("{:016x}", xxh3_64(identity.as_bytes()));
        Self {
            roller,
            store,
            destination: destination.to_owned(),
            writer: hash[..WRITER_DIGITS].to_owned(),
            last: None,
            prepared: None,
            has_written: false,
        }
    }

    /// The store that it was made with.
    pub fn store(&self) -> &S {
        &self.store
    }

    /// Asks for long commits, and for schemas if the format has types.
    pub fn declare(&self) -> Declaration {
        self.roller.declare()
    }

    /// Takes a record, or rejects it and changes nothing.
    pub fn write(&mut self, record: Record<'_>) -> Result<()> {
        if !self.has_written {
            let memory = self.last_commit()?.memory.clone();
            self.roller.begin(&self.writer, memory);
            self.has_written = true;
        }
        self.roller.write(record, &mut self.store)
    }

    /// Whether a file is full, or there are many.
    pub fn is_due(&self) -> bool {
        self.roller.is_due()
    }

    /// Finishes all files, and gives the token.
    pub fn prepare(&mut self) -> Result<Vec<u8>> {
        let mut commit = self.last_commit()?.commit.clone();
        if let Some((files, memory)) = self.roller.finish(&mut self.store)? {
            commit = Commit {
                number: commit.number + 1,
                first_file: files[0].0.unique.clone(),
            };
            self.prepared = Some(Manifest {
                commit: commit.clone(),
                files,
                memory,
            });
        }
        Ok(Token::encode(&self.destination, &self.writer, &commit))
    }

    /// Makes the files appear, one after another.
    pub fn commit(&mut self) -> Result<()> {
        // From here on the files are not for `abort` to discard.
        self.has_written = false;
        let Some(mut manifest) = self.prepared.take() else {
            return Ok(());
        };
        self.last = None;
        save(&mut self.store, &self.writer, &manifest)?;
        publish(&mut self.store, &self.writer, &mut manifest, Attempt::First)?;
        self.last = Some(manifest);
        Ok(())
    }

    /// Also forgets the types that were inferred from the transaction.
    pub fn abort(&mut self) -> Result<()> {
        self.roller.abort();
        self.prepared = None;
        match std::mem::take(&mut self.has_written) {
            true => self.store.discard(&self.writer),
            false => Ok(()),
        }
    }

    /// Finishes the token's commit if it has begun.
    pub fn recover(&mut self, token: &[u8]) -> Result<bool> {
        // The writer is another if the pipeline has been renamed since.
        let Token { writer, commit, .. } = Token::parse(token, &self.destination)?;
        let mut last = load(&mut self.store, &writer)?.unwrap_or_default();
        // The file would show a commit whose manifest has since been set back or deleted.
        let never_began =
            commit.number == last.commit.number + 1 && !self.store.exists(&commit.first_file)?;
        publish(&mut self.store, &writer, &mut last, Attempt::Recovery)?;
        self.store.discard(&writer)?;
        if !never_began {
            self.compare(&commit, &last.commit)?;
        }
        self.last = (writer == self.writer).then_some(last);
        Ok(!never_began)
    }

    /// Compares the token with the manifest, if that is still there.
    pub fn verify(&mut self, token: &[u8]) -> Result<()> {
        let token = Token::parse(token, &self.destination).ok();
        let Some(token) = token.filter(|token| token.writer == self.writer) else {
            return Ok(());
        };
        let last = load(&mut self.store, &self.writer)?;
        last.map_or(Ok(()), |last| self.compare(&token.commit, &last.commit))
    }

    fn compare(&self, saved: &Commit, last: &Commit) -> Result<()> {
        let destination = &self.destination;
        let message = if saved == last {
            return Ok(());
        } else if saved.number > last.number {
            format!(
                "{destination:?} no longer shows this pipeline's last commit, as after it was \
                 restored, or its hidden manifest was deleted; going on may leave records missing"
            )
        } else {
            format!(
                "this pipeline has committed more to {destination:?} than its state knows of, as \
                 after a restore of the state folder; those files stay, and going on would write \
                 their records again"
            )
        };
        Err(Error::fatal(code::HISTORY_LOST, message))
    }

    fn last_commit(&mut self) -> Result<&Manifest<S::Staged>> {
        let last = match self.last.take() {
            Some(last) => last,
            // An operator may have chosen to go on with no recovery.
            None => {
                let mut last = load(&mut self.store, &self.writer)?.unwrap_or_default();
                publish(&mut self.store, &self.writer, &mut last, Attempt::Forced)?;
                self.store.discard(&self.writer)?;
                last
            }
        };
        Ok(self.last.insert(last))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    First,
    Recovery,
    /// It passes over files that are gone.
    Forced,
}

/// Publishes all of the manifest's files that it can.
fn publish<S: Store>(
    store: &mut S,
    writer: &str,
    manifest: &mut Manifest<S::Staged>,
    attempt: Attempt,
) -> Result<()> {
    let (files, mut gone) = (std::mem::take(&mut manifest.files), Vec::new());
    for (name, staged) in &files {
        if !store.publish(name, staged, attempt != Attempt::First)? {
            gone.push(&name.unique);
        }
    }
    if let Some(first) = gone.first().filter(|_| attempt != Attempt::Forced) {
        let message = format!(
            "the last commit cannot be finished, as {} of its {} files can no longer be found, \
             such as {first:?}: it was deleted before it appeared, or moved away in the middle of \
             the commit. The others are in place",
            gone.len(),
            files.len()
        );
        return Err(Error::fatal(code::HISTORY_LOST, message));
    }
    match files.is_empty() {
        true => Ok(()),
        false => save(store, writer, manifest),
    }
}

/// A damaged manifest says no more than a missing one.
fn load<S: Store>(store: &mut S, writer: &str) -> Result<Option<Manifest<S::Staged>>> {
    let bytes = store.read_manifest(writer)?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

fn save<S: Store>(store: &mut S, writer: &str, manifest: &Manifest<S::Staged>) -> Result<()> {
    let bytes = serde_json::to_vec(manifest).expect("it is text and numbers");
    store.write_manifest(writer, &bytes)
}
