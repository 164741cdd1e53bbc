//! The rules for a sink.
//!
//! Each record carries a marker of its own, which is then looked for in the destination. That a
//! marker is absent proves something only once `delivers` has shown that markers can be seen there.
//! A crash is an instance that is dropped with no `close`.

mod destination;
mod harness;

use penstock_core::{Context, Error, Purpose, code};
use penstock_engine::in_order;

use self::destination::read_back;
use self::harness::Harness;
use super::rule::{Check, Finding, Rule, Subject, assume, broken, failed, is_refusal, require};
use super::samples;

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

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    let checked = check_only(subject).await;
    let harness = &mut Harness::new(subject).await?;
    let findings = vec![
        CHECK_ONLY.found(checked),
        IDLE.found(harness.begin().await),
        DELIVERS.found(delivers(harness).await),
        ABORT.found(abort(harness).await),
        RECOVER_COMMITTED.found(recover_committed(harness).await),
        RECOVER_UNDOES.found(recover_undoes(harness).await),
        RECOVER_PREPARED.found(recover_prepared(harness).await),
        RECOVER_FOREIGN.found(recover_foreign(harness).await),
        RECOVER_RESTORED.found(recover_restored(harness).await),
        VERIFY.found(verify(harness).await),
        ONE_WRITER.found(one_writer(harness).await),
        ODD_RECORDS.found(odd_records(harness).await),
    ];
    // Ends cleanly if it can, so that no journal or open transaction stays behind.
    let _ = harness.begin().await;
    harness.sink.close().await;
    Ok(findings)
}

async fn check_only(subject: &Subject<'_>) -> Check {
    let (before, mut sink) = (read_back(subject).await?, subject.loaded.sink().code);
    let usual = subject.context;
    let context = Context::new(
        &usual.pipeline,
        &usual.step,
        &usual.instance,
        Purpose::Check,
    );
    let opened = sink.open(&context).await;
    opened.map_err(failed("`open` for a check"))?;
    sink.close().await;
    require(
        read_back(subject).await? == before,
        "the destination differs after `open` and `close`",
    )
}

async fn delivers(harness: &mut Harness<'_>) -> Check {
    harness.begin().await?;
    let before = read_back(harness.subject).await;
    let markers = harness.deliver().await?;
    let after = read_back(harness.subject).await?;
    let copies: Vec<_> = markers.iter().map(|it| after.matches(it).count()).collect();
    let (missing, taken) = (copies.iter().filter(|&&it| it == 0).count(), copies.len());
    assume(
        missing < taken || !before.is_ok_and(|before| before != after),
        "the destination changed, but does not show the records as text; give --read-back a \
         command that prints them",
    )?;
    require(
        missing == 0,
        format!("{missing} of the {taken} records that it took are not there"),
    )?;
    harness.copies = Some(copies);
    Ok(())
}

async fn abort(harness: &mut Harness<'_>) -> Check {
    harness.need_read_back()?;
    for (is_prepared, after) in [(false, "an abort"), (true, "a prepare and an abort")] {
        harness.begin().await?;
        let mut committed = harness.deliver().await?;
        let aborted = harness.write().await?;
        if is_prepared {
            harness.prepare().await?;
        }
        harness.abort().await?;
        harness.expect(&committed, &aborted, after).await?;
        committed.extend(harness.deliver().await?);
        let after = format!("{after}, and the next commit");
        harness.expect(&committed, &aborted, &after).await?;
    }
    Ok(())
}

async fn recover_committed(harness: &mut Harness<'_>) -> Check {
    harness.need_transactions()?;
    harness.begin().await?;
    require(
        harness.crash().await?,
        "it said false of a committed transaction with no records",
    )?;
    harness.commit().await?;
    harness.deliver().await?;
    require(
        harness.crash().await?,
        "it said false, so the host would send the records again",
    )
}

async fn recover_undoes(harness: &mut Harness<'_>) -> Check {
    harness.need_read_back()?;
    harness.begin().await?;
    let (kept, lost) = (harness.deliver().await?, harness.write().await?);
    harness.crash().await?;
    let after = "a crash and `recover`";
    harness.expect(&kept, &lost, after).await?;
    harness.commit().await?;
    let after = "`recover` and the next commit";
    harness.expect(&kept, &lost, after).await
}

async fn recover_prepared(harness: &mut Harness<'_>) -> Check {
    harness.need_read_back()?;
    harness.begin().await?;
    let (mut kept, mut lost) = (harness.deliver().await?, harness.write().await?);
    harness.token = Some(harness.prepare().await?);
    let took_effect = harness.crash().await?;
    if took_effect {
        kept.append(&mut lost);
    }
    let after = format!("`recover` said {took_effect}");
    harness.expect(&kept, &lost, &after).await?;
    let again = harness.crash().await?;
    require(
        again == took_effect,
        format!("it said {took_effect}, and then {again} of the same token"),
    )?;
    harness.expect(&kept, &lost, "a second `recover`").await
}

async fn recover_foreign(harness: &mut Harness<'_>) -> Check {
    harness.need_transactions()?;
    harness.begin().await?;
    harness.reopen().await?;
    match harness.sink.recover(FOREIGN_TOKEN).await {
        Ok(answer) => Err(broken(format!("it said {answer}"))),
        Err(error) if error.ruins_instance() => Err(failed("`recover`")(error)),
        Err(_) => Ok(()),
    }
}

async fn recover_restored(harness: &mut Harness<'_>) -> Check {
    harness.need_read_back()?;
    let (older, committed) = harness.commit_twice().await?;
    harness.reopen().await?;
    let answer = harness.sink.recover(&older).await;
    let after = "`recover` with an older token";
    harness.expect(&committed, &[], after).await?;
    match answer {
        Err(error) if error.code != code::HISTORY_LOST => Err(failed("`recover`")(error)),
        answer => require(
            answer != Ok(true),
            "it said true, so the host would write those records again",
        ),
    }
}

async fn verify(harness: &mut Harness<'_>) -> Check {
    harness.need_transactions()?;
    let (older, _) = harness.commit_twice().await?;
    let last = harness.token.take().expect("it has just committed");
    harness.sink.close().await;
    harness.reopen().await?;
    for (token, which) in [
        (&last[..], "its last token"),
        (FOREIGN_TOKEN, "a foreign token"),
    ] {
        let verified = harness.sink.verify(token).await;
        verified.map_err(failed(&format!("`verify` of {which}")))?;
    }
    match harness.sink.verify(&older).await {
        Ok(()) => Err(broken(
            "it took an older token, so a restored state folder would write records again",
        )),
        Err(error) if error.code == code::HISTORY_LOST => Ok(()),
        Err(error) => Err(failed("`verify` of an older token")(error)),
    }
}

async fn one_writer(harness: &mut Harness<'_>) -> Check {
    harness.need_read_back()?;
    harness.begin().await?;
    if !harness.sink.declare().exclusive.is_empty() {
        return Ok(());
    }
    let aborted = harness.write().await?;
    let mut context = harness.subject.context.clone();
    context.pipeline += "-second";
    context.instance = format!("{:016x}", fastrand::u64(..));
    let mut second = harness.subject.loaded.sink().code;
    match second.open(&context).await {
        Err(error) if error.code == code::IN_USE => return Ok(()),
        opened => opened.map_err(failed("`open` of a second writer"))?,
    }
    let first = std::mem::replace(&mut harness.sink, second);
    let token = harness.token.take();
    let committed = match harness.commit().await {
        Ok(()) => harness.deliver().await,
        Err(why) => Err(why),
    };
    harness.sink.close().await;
    (harness.sink, harness.token) = (first, token);
    harness.abort().await?;
    let after = "one of two writers aborted";
    harness.expect(&committed?, &aborted, after).await
}

async fn odd_records(harness: &mut Harness<'_>) -> Check {
    harness.begin().await?;
    for (what, record) in samples::odd() {
        let written = async {
            in_order(
                harness.sink.write(&harness.batches.of([&record])).await?,
                |it| it.index,
                1,
            )?;
            harness.sink.flush().await
        };
        if let Some(error) = written.await.err().filter(|error| !is_refusal(error)) {
            return Err(failed(&format!("writing {what}"))(error));
        }
        if harness.sink.is_transactional() {
            harness.abort().await?;
        }
    }
    Ok(())
}
