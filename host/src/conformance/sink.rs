//! The rules for a sink.
//!
//! Each record carries a marker of its own, which is then looked for in the destination. That a
//! marker is absent proves something only once `delivers` has shown that markers can be seen there.
//! A crash is an instance that is dropped with no `close`.

use penstock_core::{Cause, Context, Error, Purpose, Record, Sink, code};
use penstock_engine::in_order;

use super::destination::look;
use super::samples::{self, Batches};
use super::{Check, Finding, Rule, Subject, broken, failed, is_refusal, require, unchecked};

const CHECK_ONLY: Rule = Rule("check-only", "opened only for a check, it changes nothing");
const IDLE: Rule = Rule(
    "idle",
    "it can be flushed, and can commit, with nothing written",
);
const DELIVERS: Rule = Rule(
    "delivers",
    "records are in the destination once they are flushed and committed",
);
const ABORT: Rule = Rule(
    "abort",
    "an abort leaves nothing of its transaction, and all that was committed",
);
const RECOVER_COMMITTED: Rule = Rule(
    "recover-committed",
    "`recover` says true of a transaction that was committed",
);
const RECOVER_UNDOES: Rule = Rule(
    "recover-undoes",
    "`recover` leaves nothing of what was written after the token",
);
const RECOVER_PREPARED: Rule = Rule(
    "recover-prepared",
    "after a crash between prepare and commit, `recover` says what is so, each time",
);
const RECOVER_FOREIGN: Rule = Rule(
    "recover-foreign",
    "`recover` gives an error for a token that is not its own",
);
const RECOVER_RESTORED: Rule = Rule(
    "recover-restored",
    "given a token from before its last commit, `recover` keeps that commit and does not say true",
);
const VERIFY: Rule = Rule(
    "verify",
    "after a clean end, `verify` gives `history-lost` for an older token, and for no other",
);
const ONE_WRITER: Rule = Rule(
    "one-writer",
    "it declares its destination exclusive, or its abort leaves another writer's commit",
);
const ODD_RECORDS: Rule = Rule(
    "odd-records",
    "it takes or rejects null, empty and binary records",
);

const FOREIGN_TOKEN: &[u8] = b"a token of some other sink";

/// The first, the last, and one that is neither.
const RECORDS_PER_WRITE: usize = 3;

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    let mut findings = vec![CHECK_ONLY.found(check_only(subject).await)];
    let mut sink = subject.loaded.sink().code;
    sink.open(subject.context).await?;
    sink.close().await;

    let mut bench = Bench {
        subject,
        sink,
        token: None,
        samples: samples::or_default(subject.samples),
        batches: Batches::default(),
        copies: None,
    };
    findings.push(IDLE.found(bench.begin().await));
    findings.push(DELIVERS.found(bench.delivers().await));
    findings.push(ABORT.found(bench.abort().await));
    findings.push(RECOVER_COMMITTED.found(bench.recover_committed().await));
    findings.push(RECOVER_UNDOES.found(bench.recover_undoes().await));
    findings.push(RECOVER_PREPARED.found(bench.recover_prepared().await));
    findings.push(RECOVER_FOREIGN.found(bench.recover_foreign().await));
    findings.push(RECOVER_RESTORED.found(bench.recover_restored().await));
    findings.push(VERIFY.found(bench.verify().await));
    findings.push(ONE_WRITER.found(bench.one_writer().await));
    findings.push(ODD_RECORDS.found(bench.odd_records().await));
    // Ends cleanly if it can, so that no journal or open transaction stays behind.
    let _ = bench.begin().await;
    bench.sink.close().await;
    Ok(findings)
}

async fn check_only(subject: &Subject<'_>) -> Check {
    let (before, mut sink) = (look(subject).await?, subject.loaded.sink().code);
    let Context {
        pipeline,
        step,
        instance,
        ..
    } = &subject.context;
    let context = Context::new(pipeline, step, instance, Purpose::Check);
    sink.open(&context)
        .await
        .map_err(failed("`open` for a check"))?;
    sink.close().await;
    require(
        look(subject).await? == before,
        "the destination differs after `open` and `close`",
    )
}

struct Bench<'a> {
    subject: &'a Subject<'a>,
    sink: Box<dyn Sink>,
    /// The last that a host would have saved.
    token: Option<Vec<u8>>,
    samples: Vec<Record>,
    batches: Batches,
    /// How often a record that was delivered once shows its marker, for each record of a write.
    copies: Option<Vec<usize>>,
}

impl Bench<'_> {
    async fn delivers(&mut self) -> Check {
        self.begin().await?;
        let before = look(self.subject).await;
        let markers = self.write().await?;
        self.commit().await?;
        let after = look(self.subject).await?;
        let missing = markers
            .iter()
            .filter(|&marker| !after.contains(marker))
            .count();
        if missing == markers.len() && before.is_ok_and(|before| before != after) {
            return Err(unchecked(
                "the destination changed, but does not show the records as text; give --read-back \
                 a command that prints them",
            ));
        }
        require(
            missing == 0,
            format!(
                "{missing} of the {} records that it took are not there",
                markers.len()
            ),
        )?;
        self.copies = Some(
            markers
                .iter()
                .map(|marker| after.matches(marker).count())
                .collect(),
        );
        Ok(())
    }

    async fn abort(&mut self) -> Check {
        self.need_sight()?;
        for (is_prepared, after) in [(false, "an abort"), (true, "a prepare and an abort")] {
            self.begin().await?;
            let mut committed = self.write().await?;
            self.commit().await?;
            let aborted = self.write().await?;
            if is_prepared {
                self.sink.prepare().await.map_err(failed("`prepare`"))?;
            }
            self.sink.abort().await.map_err(failed("`abort`"))?;
            self.expect(&committed, &aborted, after).await?;
            committed.extend(self.write().await?);
            self.commit().await?;
            self.expect(
                &committed,
                &aborted,
                &format!("{after}, and the next commit"),
            )
            .await?;
        }
        Ok(())
    }

    async fn recover_committed(&mut self) -> Check {
        self.need_transactions()?;
        self.begin().await?;
        require(
            self.crash().await?,
            "it said false of a committed transaction with no records",
        )?;
        self.commit().await?;
        self.write().await?;
        self.commit().await?;
        require(
            self.crash().await?,
            "it said false, so the host would send the records again",
        )
    }

    async fn recover_undoes(&mut self) -> Check {
        self.need_sight()?;
        self.begin().await?;
        let committed = self.write().await?;
        self.commit().await?;
        let lost = self.write().await?;
        self.crash().await?;
        self.expect(&committed, &lost, "a crash and `recover`")
            .await?;
        self.commit().await?;
        self.expect(&committed, &lost, "`recover` and the next commit")
            .await
    }

    async fn recover_prepared(&mut self) -> Check {
        self.need_sight()?;
        self.begin().await?;
        let mut present = self.write().await?;
        self.commit().await?;
        let mut absent = self.write().await?;
        self.token = Some(self.sink.prepare().await.map_err(failed("`prepare`"))?);
        let took_effect = self.crash().await?;
        if took_effect {
            present.append(&mut absent);
        }
        self.expect(&present, &absent, &format!("`recover` said {took_effect}"))
            .await?;
        let again = self.crash().await?;
        require(
            again == took_effect,
            format!("it said {took_effect}, and then {again} of the same token"),
        )?;
        self.expect(&present, &absent, "a second `recover`").await
    }

    async fn recover_foreign(&mut self) -> Check {
        self.need_transactions()?;
        self.begin().await?;
        self.reopen().await?;
        match self.sink.recover(FOREIGN_TOKEN).await {
            Ok(answer) => Err(broken(format!("it said {answer}"))),
            Err(error) if error.ruins_instance() => Err(failed("`recover`")(error)),
            Err(_) => Ok(()),
        }
    }

    async fn recover_restored(&mut self) -> Check {
        self.need_sight()?;
        let (older, committed) = self.commit_twice().await?;
        self.reopen().await?;
        let answer = self.sink.recover(&older).await;
        self.expect(&committed, &[], "`recover` with an older token")
            .await?;
        match answer {
            Ok(true) => Err(broken(
                "it said true, so the host would write those records again",
            )),
            Err(error) if error.code != code::HISTORY_LOST => Err(failed("`recover`")(error)),
            _ => Ok(()),
        }
    }

    async fn verify(&mut self) -> Check {
        self.need_transactions()?;
        let (older, _) = self.commit_twice().await?;
        let last = self.token.take().expect("it has just committed");
        self.sink.close().await;
        self.reopen().await?;
        for (token, which) in [
            (&last[..], "its last token"),
            (FOREIGN_TOKEN, "a foreign token"),
        ] {
            let verified = self.sink.verify(token).await;
            verified.map_err(failed(&format!("`verify` of {which}")))?;
        }
        match self.sink.verify(&older).await {
            Ok(()) => Err(broken(
                "it took an older token, so a restored state folder would write records again",
            )),
            Err(error) if error.code == code::HISTORY_LOST => Ok(()),
            Err(error) => Err(failed("`verify` of an older token")(error)),
        }
    }

    async fn one_writer(&mut self) -> Check {
        self.need_sight()?;
        self.begin().await?;
        if !self.sink.declare().exclusive.is_empty() {
            return Ok(());
        }
        let aborted = self.write().await?;
        let (ours, mut context) = (self.subject.context, self.subject.context.clone());
        context.pipeline = format!("{}-second", ours.pipeline);
        context.instance = format!("{:016x}", fastrand::u64(..));
        let mut second = self.subject.loaded.sink().code;
        match second.open(&context).await {
            Err(error) if error.code == code::IN_USE => return Ok(()),
            opened => opened.map_err(failed("`open` of a second writer"))?,
        }
        let first = (std::mem::replace(&mut self.sink, second), self.token.take());
        let committed = async {
            self.commit().await?;
            let markers = self.write().await?;
            self.commit().await.map(|()| markers)
        };
        let committed = committed.await;
        self.sink.close().await;
        (self.sink, self.token) = first;
        self.sink.abort().await.map_err(failed("`abort`"))?;
        self.expect(&committed?, &aborted, "one of two writers aborted")
            .await
    }

    /// Gives the token of the first commit, and the markers of both.
    async fn commit_twice(&mut self) -> Check<(Vec<u8>, Vec<String>)> {
        self.begin().await?;
        let mut markers = self.write().await?;
        self.commit().await?;
        let older = self.token.clone().expect("it has just committed");
        markers.extend(self.write().await?);
        self.commit().await?;
        Ok((older, markers))
    }

    async fn odd_records(&mut self) -> Check {
        self.begin().await?;
        for (what, record) in samples::odd() {
            let written = async {
                in_order(self.sink.write(&self.batches.of([&record])).await?, 1)?;
                self.sink.flush().await
            };
            if let Some(error) = written.await.err().filter(|error| !is_refusal(error)) {
                return Err(failed(&format!("writing {what}"))(error));
            }
            if self.sink.is_transactional() {
                self.sink.abort().await.map_err(failed("`abort`"))?;
            }
        }
        Ok(())
    }

    /// Opens a fresh instance as the host does, whatever the last rule left.
    async fn begin(&mut self) -> Check {
        if self.token.is_some() {
            self.crash().await?;
        } else {
            self.sink.close().await;
            self.reopen().await?;
        }
        self.commit().await
    }

    async fn reopen(&mut self) -> Check {
        self.sink = self.subject.loaded.sink().code;
        self.sink
            .open(self.subject.context)
            .await
            .map_err(failed("`open`"))
    }

    /// Gives what the next instance says of the last token.
    async fn crash(&mut self) -> Check<bool> {
        self.reopen().await?;
        let token = self.token.as_deref().expect("`begin` has committed");
        self.sink.recover(token).await.map_err(failed("`recover`"))
    }

    /// Writes and flushes new records, and gives their markers.
    async fn write(&mut self) -> Check<Vec<String>> {
        let samples = self.samples.iter().cycle().take(RECORDS_PER_WRITE);
        let (records, markers): (Vec<_>, _) = samples.map(samples::marked).unzip();
        let splits = !self.sink.is_transactional();
        let written = async {
            let mut pieces = vec![&records[..]];
            while let Some(piece) = pieces.pop() {
                match self.sink.write(&self.batches.of(piece)).await {
                    // A sink may count on the host to split what it cannot take at once.
                    Err(error) if error.cause == Cause::BadRecord && piece.len() > 1 && splits => {
                        pieces.extend(piece.chunks(1).rev());
                    }
                    written => {
                        if let Some(rejection) = in_order(written?, piece.len())?.pop() {
                            return Err(rejection.error);
                        }
                    }
                }
            }
            self.sink.flush().await
        };
        match written.await {
            Err(error) if is_refusal(&error) => Err(unchecked(format!(
                "it refused the sample ({error}); give one that it takes with --input"
            ))),
            written => written
                .map(|()| markers)
                .map_err(failed("`write` and `flush`")),
        }
    }

    async fn commit(&mut self) -> Check {
        self.sink.flush().await.map_err(failed("`flush`"))?;
        if self.sink.is_transactional() {
            self.token = Some(self.sink.prepare().await.map_err(failed("`prepare`"))?);
            self.sink.commit().await.map_err(failed("`commit`"))?;
        }
        Ok(())
    }

    /// `present` holds the markers of whole writes.
    async fn expect(&self, present: &[String], absent: &[String], after: &str) -> Check {
        let seen = look(self.subject).await?;
        for (marker, &copies) in present.iter().zip(self.copies.iter().flatten().cycle()) {
            let count = seen.matches(marker).count();
            require(
                count > 0,
                format!("after {after}, the record with {marker} is missing"),
            )?;
            require(
                count <= copies,
                format!("after {after}, the record with {marker} is there {count} times"),
            )?;
        }
        absent.iter().try_for_each(|marker| {
            require(
                !seen.contains(marker),
                format!("after {after}, the record with {marker} is still there"),
            )
        })
    }

    fn need_transactions(&self) -> Check {
        let has_none = || unchecked("it has no transactions");
        self.sink
            .is_transactional()
            .then_some(())
            .ok_or_else(has_none)
    }

    fn need_sight(&self) -> Check {
        self.need_transactions()?;
        let blind = || unchecked("it needs `delivers`");
        self.copies.as_ref().map(drop).ok_or_else(blind)
    }
}
