//! The rules for a source. What it gave when read straight through is the measure for the rest.

mod baseline;
mod origin;
mod seek;

use std::collections::BTreeMap;

use penstock_core::queue::SourceState;
use penstock_core::{Error, Message, MessageId, Position, code};

use self::baseline::{Baseline, nothing_came};
use super::reading::{Reading, Wanted};
use super::rule::{Check, Finding, Rule, Subject, assume, broken, failed, require, unchecked};
use crate::source_session::SourceSession;

const READS: Rule = Rule("reads", "it adds well-formed records, within its limits");
const IDS_RISE: Rule = Rule("ids-rise", "ids rise strictly within each topic");
const LISTS_TOPICS: Rule = Rule(
    "lists-topics",
    "`topics` names each topic that was read, with a last id that is not behind",
);
const RESPECTS_ROOM: Rule = Rule("respects-room", "a turn with no room adds no records");
const RESUME: Rule = Rule(
    "resume",
    "opened after an id, it goes on with the very next record",
);
const ORIGIN: Rule = Rule(
    "origin",
    "it saves each topic's origin, and stops with `history-lost` at another until a seek",
);
const SEEK_LATEST: Rule = Rule(
    "seek-latest",
    "after a seek to latest, no earlier record comes",
);
const SEEK_AT: Rule = Rule("seek-at", "after a seek to at:ID, that record comes next");
const SEEK_AFTER: Rule = Rule(
    "seek-after",
    "after a seek to after:ID, the record behind it comes next",
);
const SEEK_EARLIEST: Rule = Rule(
    "seek-earliest",
    "after a seek to earliest, the oldest record comes next",
);
const ACKNOWLEDGES: Rule = Rule(
    "acknowledges",
    "it accepts an id of its own, also from an earlier instance if it resumes",
);
const NOT_OWNED: Rule = Rule(
    "not-owned",
    "a foreign topic gets `not-owned`, and fails no other key",
);
const INVALID_ID: Rule = Rule("invalid-id", "bytes that are no id get `invalid-id`");

const FOREIGN_TOPIC: &str = "penstock conformance/no such/topic";

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    let mut session = SourceSession::open(subject.loaded.source(), subject.context).await?;
    let (abilities, read) = (session.abilities, session.read(Wanted::SAMPLE).await);
    let first = (read.as_ref()).map_err(|_| unchecked("it could not be read straight through"));
    let baseline = |least| Baseline::of(first.clone()?, least);
    let (reads, rise) = match read.as_ref().err().cloned() {
        Some(why) if session.is_cut_off() => (Err(unchecked("it needs `ids-rise`")), Err(why)),
        Some(why) => (Err(why), Err(unchecked("it needs `reads`"))),
        None => (baseline(1).map(drop), baseline(2).map(drop)),
    };
    let lists = async { lists_topics(&mut session, first.clone()?).await }.await;
    session.close().await;
    let room = match baseline(1) {
        Ok(_) => respects_room(subject).await,
        Err(why) => Err(why),
    };
    let is_steady = async { is_steady(subject, &baseline(2)?).await }.await;
    let is_steady = is_steady.unwrap_or(false);
    let resumable = assume(abilities.resume, "it does not claim to resume").and(first.clone());
    let resumed = async { resume(subject, resumable.clone()?, is_steady).await }.await;
    let origin = async { origin::check(subject, resumable?).await }.await;
    // A source may keep its place elsewhere too, so the last of these goes back to the start.
    let sought = async {
        assume(abilities.seek, "it does not claim to seek")?;
        baseline(2)?;
        seek::check(subject, is_steady).await
    };
    let [latest, at, after, earliest] =
        (sought.await).unwrap_or_else(|why| std::array::repeat(Err(why)));
    // These come last, since a source may delete what is acknowledged.
    let acknowledged = match baseline(1) {
        Ok(_) => acknowledges(subject).await,
        Err(why) => Err(why),
    };
    let own = acknowledged.clone().ok().filter(|_| abilities.resume);
    Ok(vec![
        READS.found(reads),
        IDS_RISE.found(rise),
        LISTS_TOPICS.found(lists),
        RESPECTS_ROOM.found(room),
        RESUME.found(resumed),
        ORIGIN.found(origin),
        SEEK_LATEST.found(latest),
        SEEK_AT.found(at),
        SEEK_AFTER.found(after),
        SEEK_EARLIEST.found(earliest),
        ACKNOWLEDGES.found(acknowledged.map(drop)),
        NOT_OWNED.found(not_owned(subject, own).await),
        INVALID_ID.found(async { invalid_id(subject, baseline(1)?.topic).await }.await),
    ])
}

/// Opens it after `ids`, with the state that was saved with them.
async fn open_after(
    subject: &Subject<'_>,
    ids: impl IntoIterator<Item = (String, MessageId)>,
    state: SourceState,
) -> Check<SourceSession> {
    let ids = BTreeMap::from_iter(ids);
    let call = match ids.is_empty() {
        true => "`open`",
        false => "`open` after its own ids",
    };
    let opening = SourceSession::resume(subject.loaded.source(), subject.context, ids, state);
    opening.await.map_err(failed(call))
}

async fn open(subject: &Subject<'_>) -> Check<SourceSession> {
    open_after(subject, [], SourceState::new()).await
}

async fn lists_topics(session: &mut SourceSession, reading: &Reading) -> Check {
    Baseline::of(reading, 1)?;
    let topics = session.source.code.topics().await;
    let topics = topics.map_err(failed("`topics`"))?;
    for Message { topic, id, .. } in &reading.records {
        let Some(state) = topics.iter().find(|state| state.name == *topic) else {
            require(
                reading.forgotten.contains(topic),
                format!("{topic:?} is not among them"),
            )?;
            continue;
        };
        if let Some(last) = state.last_id.as_ref().filter(|last| *last < id) {
            return Err(broken(format!(
                "it gives {last} as the last id of {topic:?}, but has added {id}"
            )));
        }
    }
    Ok(())
}

async fn respects_room(subject: &Subject<'_>) -> Check {
    let mut session = open(subject).await?;
    let added = session.hold_up().await?;
    session.close().await;
    assume(
        added == 0 || subject.loaded.component().is_some(),
        "a native source may add records from its own threads",
    )?;
    require(
        added == 0,
        format!("`pump` with no room added {added} records"),
    )
}

/// Whether a second reading gives the same ids the same values.
async fn is_steady(subject: &Subject<'_>, run: &Baseline<'_>) -> Check<bool> {
    let mut session = open(subject).await?;
    let same = run.goes_on(&mut session, 0, true, "").await;
    session.close().await;
    Ok(same.is_ok())
}

async fn resume(subject: &Subject<'_>, reading: &Reading, steady: bool) -> Check {
    let run = Baseline::of(reading, 2)?;
    for index in run.places() {
        if index + 1 == run.records.len() && !run.is_whole {
            continue;
        }
        // Other topics go on where they were, or the wait for this one could be long.
        let read = reading.records.iter().chain([run.records[index]]);
        let ids = read.map(|record| (record.topic.clone(), record.id.clone()));
        let mut session = open_after(subject, ids, reading.state_at(run.records[index])).await?;
        let after = run.describe("opened after", index);
        let landed = run.goes_on(&mut session, index + 1, steady, &after).await;
        session.close().await;
        landed?;
    }
    Ok(())
}

/// Gives the one record that it acknowledged.
async fn acknowledges(subject: &Subject<'_>) -> Check<(String, MessageId)> {
    let mut session = open(subject).await?;
    let reading = session.read(Wanted::next(None, 1)).await?;
    let first = (reading.records.first()).ok_or_else(|| nothing_came(&reading))?;
    let own = (first.topic.clone(), first.id.clone());
    let [outcome] = session.acknowledge([own.clone()]).await?;
    let resumes = session.abilities.resume;
    session.close().await;
    outcome.map_err(failed("acknowledging its first record"))?;
    if resumes {
        let mut session = open_after(subject, [own.clone()], SourceState::new()).await?;
        let [outcome] = session.acknowledge([own.clone()]).await?;
        session.close().await;
        outcome.map_err(failed("acknowledging the id that it was opened after"))?;
    }
    Ok(own)
}

/// `own` is a key that a new instance accepts.
async fn not_owned(subject: &Subject<'_>, own: Option<(String, MessageId)>) -> Check {
    let mut session = open_after(subject, own.clone(), SourceState::new()).await?;
    let any_id = MessageId::from_bytes(1u64.to_be_bytes());
    let foreign = (FOREIGN_TOPIC.into(), own.clone().map_or(any_id, |it| it.1));
    let [singly] = session.acknowledge_singly([foreign.clone()]).await?;
    let [as_asked] = session.acknowledge([foreign.clone()]).await?;
    let mut outcomes = vec![("acknowledging", singly), ("acknowledging", as_asked)];
    if session.abilities.seek {
        let sought = session.seek(FOREIGN_TOPIC, Position::Earliest).await?;
        outcomes.push(("seeking", sought));
    }
    let mut beside = Ok(());
    if let Some(own) = own {
        [_, beside] = session.acknowledge([foreign, own]).await?;
    }
    session.close().await;
    for (doing, outcome) in outcomes {
        let call = format!("{doing} the topic {FOREIGN_TOPIC:?}");
        match outcome {
            Ok(()) => return Err(broken(format!("{call} succeeded"))),
            Err(error) if error.code == code::NOT_OWNED => {}
            Err(error) => return Err(failed(&call)(error)),
        }
    }
    beside.map_err(failed("acknowledging its own id beside a foreign topic"))
}

/// Never cumulatively, which a careless source would take to cover all that it has.
async fn invalid_id(subject: &Subject<'_>, topic: &str) -> Check {
    let mut session = open(subject).await?;
    let mut outcomes = Vec::new();
    for length in [0, 3, 999] {
        let id = MessageId::from_bytes(vec![0xff; length]);
        let key = (topic.to_owned(), id.clone());
        let [outcome] = session.acknowledge_singly([key]).await?;
        outcomes.push((format!("acknowledging an id of {length} bytes"), outcome));
        if session.abilities.seek {
            let outcome = session.seek(topic, Position::At(id)).await?;
            outcomes.push((format!("seeking to an id of {length} bytes"), outcome));
        }
    }
    session.close().await;
    let mut found = Err(unchecked(
        "it refused none of the bytes tried, which may all be ids of its",
    ));
    for (call, outcome) in outcomes {
        match outcome {
            Err(error) if error.code == code::INVALID_ID => found = Ok(()),
            Err(error) if error.code != code::UNSUPPORTED => return Err(failed(&call)(error)),
            _ => {}
        }
    }
    found
}
