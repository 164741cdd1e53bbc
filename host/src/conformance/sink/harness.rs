//! Drives a sink as the host would, and checks what its destination then holds.

use penstock_core::{Cause, Error, Record, Sink};
use penstock_engine::{bisect, in_order};

use super::destination::read_back;
use crate::conformance::rule::{Check, Subject, assume, failed, is_refusal, require, unchecked};
use crate::conformance::samples::{self, Batches};

/// The first, the last, and one that is neither.
const RECORDS_PER_WRITE: usize = 3;

pub(super) struct Harness<'a> {
    pub subject: &'a Subject<'a>,
    pub sink: Box<dyn Sink>,
    /// The last that a host would have saved.
    pub token: Option<Vec<u8>>,
    pub batches: Batches,
    /// How often a record that was delivered once shows its marker, for each record of a write.
    pub copies: Option<Vec<usize>>,
}

impl<'a> Harness<'a> {
    pub async fn new(subject: &'a Subject<'a>) -> Result<Self, Error> {
        let mut sink = subject.loaded.sink().code;
        sink.open(subject.context).await?;
        sink.close().await;
        Ok(Self {
            subject,
            sink,
            token: None,
            batches: Batches::default(),
            copies: None,
        })
    }

    /// Opens a fresh instance as the host does, whatever the last rule left.
    pub async fn begin(&mut self) -> Check {
        if self.token.is_some() {
            self.crash().await?;
        } else {
            self.sink.close().await;
            self.reopen().await?;
        }
        self.commit().await
    }

    pub async fn reopen(&mut self) -> Check {
        self.sink = self.subject.loaded.sink().code;
        let opened = self.sink.open(self.subject.context).await;
        opened.map_err(failed("`open`"))
    }

    /// Gives what the next instance says of the last token.
    pub async fn crash(&mut self) -> Check<bool> {
        self.reopen().await?;
        let token = self.token.as_deref().expect("`begin` has committed");
        self.sink.recover(token).await.map_err(failed("`recover`"))
    }

    /// Writes and flushes new records, and gives their markers.
    pub async fn write(&mut self) -> Check<Vec<String>> {
        let samples = samples::or_default(self.subject.samples);
        let samples = samples.iter().cycle().take(RECORDS_PER_WRITE);
        let (records, markers): (Vec<_>, _) = samples.map(samples::marked).unzip();
        let written = async {
            write_in_pieces(&mut *self.sink, &mut self.batches, &records).await?;
            self.sink.flush().await
        };
        match written.await {
            Ok(()) => Ok(markers),
            Err(error) if is_refusal(&error) => Err(unchecked(format!(
                "it refused the sample ({error}); give one that it takes with --input"
            ))),
            Err(error) => Err(failed("`write` and `flush`")(error)),
        }
    }

    /// Likewise, and commits them.
    pub async fn deliver(&mut self) -> Check<Vec<String>> {
        let markers = self.write().await?;
        self.commit().await.map(|()| markers)
    }

    /// Gives the token of the first commit, and the markers of both.
    pub async fn commit_twice(&mut self) -> Check<(Vec<u8>, Vec<String>)> {
        self.begin().await?;
        let mut markers = self.deliver().await?;
        let older = self.token.clone().expect("it has just committed");
        markers.extend(self.deliver().await?);
        Ok((older, markers))
    }

    pub async fn prepare(&mut self) -> Check<Vec<u8>> {
        self.sink.prepare().await.map_err(failed("`prepare`"))
    }

    pub async fn commit(&mut self) -> Check {
        self.sink.flush().await.map_err(failed("`flush`"))?;
        if self.sink.is_transactional() {
            self.token = Some(self.prepare().await?);
            self.sink.commit().await.map_err(failed("`commit`"))?;
        }
        Ok(())
    }

    pub async fn abort(&mut self) -> Check {
        self.sink.abort().await.map_err(failed("`abort`"))
    }

    /// `present` holds the markers of whole writes.
    pub async fn expect(&self, present: &[String], absent: &[String], after: &str) -> Check {
        let seen = read_back(self.subject).await?;
        let fault = |marker, what: &str| format!("after {after}, the record with {marker} {what}");
        for (marker, &copies) in present.iter().zip(self.copies.iter().flatten().cycle()) {
            let count = seen.matches(marker).count();
            require(count > 0, fault(marker, "is missing"))?;
            let repeated = format!("is there {count} times");
            require(count <= copies, fault(marker, &repeated))?;
        }
        for marker in absent {
            require(!seen.contains(marker), fault(marker, "is still there"))?;
        }
        Ok(())
    }

    pub fn need_transactions(&self) -> Check {
        assume(self.sink.is_transactional(), "it has no transactions")
    }

    /// Besides transactions, that markers have been seen in the destination.
    pub fn need_read_back(&self) -> Check {
        self.need_transactions()?;
        assume(self.copies.is_some(), "it needs `delivers`")
    }
}

/// A sink with no transactions may count on the host to split what it cannot take at once.
async fn write_in_pieces(
    sink: &mut dyn Sink,
    batches: &mut Batches,
    records: &[Record],
) -> Result<(), Error> {
    let (mut pieces, splits) = (vec![records], !sink.is_transactional());
    while let Some(piece) = pieces.pop() {
        match sink.write(&batches.of(piece)).await {
            Err(error) if error.cause == Cause::BadRecord && splits => {
                let halves = bisect(0..piece.len()).ok_or(error)?;
                pieces.extend(halves.into_iter().rev().map(|half| &piece[half]));
            }
            written => {
                if let Some(rejection) = in_order(written?, |it| it.index, piece.len())?.pop() {
                    return Err(rejection.error);
                }
            }
        }
    }
    Ok(())
}
