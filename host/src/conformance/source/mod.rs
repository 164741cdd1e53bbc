//! The rules for a source. What it gave when read straight through is the measure for the rest.

mod origin;
mod run;
mod seek;

use std::collections::BTreeMap;

use penstock_core::{Error, Message, MessageId, Position, code};

use self::run::{Run, nothing_came};
use super::session::{Reading, Session, Wanted};
use super::{Check, Finding, Rule, Subject, broken, failed, require, unchecked};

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

/// Enough to span several turns, and quick to read from any source.
const SAMPLE: Wanted = Wanted {
    topic: None,
    count: 1000,
    is_due: true,
};

const FOREIGN_TOPIC: &str = "penstock conformance/no such/topic";

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    let mut session =
        Session::open(subject.loaded.source(), subject.context, BTreeMap::new()).await?;
    let (abilities, read) = (session.abilities, session.read(SAMPLE).await);
    let (reads, rise) = match &read {
        Err(lapse) if session.is_cut_off() => {
            (Err(unchecked("it needs `ids-rise`")), Err(lapse.clone()))
        }
        Err(lapse) => (Err(lapse.clone()), Err(unchecked("it needs `reads`"))),
        Ok(reading) => (Run::of(reading, 1).map(drop), Run::of(reading, 2).map(drop)),
    };
    let first = read
        .as_ref()
        .map_err(|_| unchecked("it could not be read straight through"));
    let lists = async { lists_topics(&mut session, first.clone()?).await }.await;
    session.close().await;
    let run = |least| Run::of(first.clone()?, least);

    let mut findings = vec![
        READS.found(reads),
        IDS_RISE.found(rise),
        LISTS_TOPICS.found(lists),
        RESPECTS_ROOM.found(
            async {
                run(1)?;
                respects_room(subject).await
            }
            .await,
        ),
    ];
    let is_steady = async { is_steady(subject, &run(2)?).await }
        .await
        .unwrap_or(false);
    let resumed = async {
        able(abilities.resume, "resume")?;
        resume(subject, first.clone()?, is_steady).await
    };
    findings.push(RESUME.found(resumed.await));
    let tied = async {
        able(abilities.resume, "resume")?;
        origin::check(subject, first.clone()?).await
    };
    findings.push(ORIGIN.found(tied.await));
    // A source may keep its place elsewhere too, so the last of these goes back to the start.
    let seeks = [SEEK_LATEST, SEEK_AT, SEEK_AFTER, SEEK_EARLIEST];
    let sought = async {
        able(abilities.seek, "seek")?;
        run(2)?;
        seek::check(subject, is_steady).await
    };
    let sought = sought
        .await
        .unwrap_or_else(|lapse| seeks.map(|_| Err(lapse.clone())));
    findings.extend(
        seeks
            .into_iter()
            .zip(sought)
            .map(|(rule, check)| rule.found(check)),
    );

    // These come last, since a source may delete what is acknowledged.
    let acknowledged = async {
        run(1)?;
        acknowledges(subject).await
    }
    .await;
    let own = acknowledged
        .as_ref()
        .ok()
        .filter(|_| abilities.resume)
        .cloned();
    findings.extend([
        ACKNOWLEDGES.found(acknowledged.map(drop)),
        NOT_OWNED.found(not_owned(subject, own).await),
        INVALID_ID.found(async { invalid_id(subject, run(1)?.topic).await }.await),
    ]);
    Ok(findings)
}

fn able(is_able: bool, ability: &str) -> Check {
    let unable = || unchecked(format!("it does not claim to {ability}"));
    is_able.then_some(()).ok_or_else(unable)
}

async fn open(subject: &Subject<'_>, resume: BTreeMap<String, MessageId>) -> Check<Session> {
    let call = if resume.is_empty() {
        "`open`"
    } else {
        "`open` after its own ids"
    };
    let opening = Session::open(subject.loaded.source(), subject.context, resume);
    opening.await.map_err(failed(call))
}

async fn lists_topics(session: &mut Session, reading: &Reading) -> Check {
    Run::of(reading, 1)?;
    let topics = session.source.topics().await.map_err(failed("`topics`"))?;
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
    let mut session = open(subject, BTreeMap::new()).await?;
    let added = session.hold_up().await?;
    session.close().await;
    if added > 0 && subject.loaded.component().is_none() {
        return Err(unchecked(
            "a native source may add records from its own threads",
        ));
    }
    require(
        added == 0,
        format!("`pump` with no room added {added} records"),
    )
}

/// Whether a second reading gives the same ids the same values.
async fn is_steady(subject: &Subject<'_>, run: &Run<'_>) -> Check<bool> {
    let mut session = open(subject, BTreeMap::new()).await?;
    let same = run.goes_on(&mut session, 0, true, "").await;
    session.close().await;
    Ok(same.is_ok())
}

async fn resume(subject: &Subject<'_>, reading: &Reading, steady: bool) -> Check {
    let run = Run::of(reading, 2)?;
    for index in run.places() {
        if index + 1 == run.records.len() && !run.is_whole {
            continue;
        }
        // Other topics go on where they were, or the wait for this one could be long.
        let read = reading.records.iter().chain([run.records[index]]);
        let mut resume = BTreeMap::new();
        resume.extend(read.map(|record| (record.topic.clone(), record.id.clone())));
        let state = reading.state_at(run.records[index]);
        let opening = Session::open_with(subject.loaded.source(), subject.context, resume, state);
        let mut session = opening.await.map_err(failed("`open` after its own ids"))?;
        let after = run.describe("opened after", index);
        let landed = run.goes_on(&mut session, index + 1, steady, &after).await;
        session.close().await;
        landed?;
    }
    Ok(())
}

/// Gives the one record that it acknowledged.
async fn acknowledges(subject: &Subject<'_>) -> Check<(String, MessageId)> {
    let mut session = open(subject, BTreeMap::new()).await?;
    let reading = session.read(Wanted { count: 1, ..SAMPLE }).await?;
    let first = reading
        .records
        .first()
        .ok_or_else(|| nothing_came(&reading))?;
    let own = (first.topic.clone(), first.id.clone());
    let [outcome] = session.acknowledge([own.clone()]).await?;
    let resumes = session.abilities.resume;
    session.close().await;
    outcome.map_err(failed("acknowledging its first record"))?;
    if resumes {
        let mut session = open(subject, [own.clone()].into()).await?;
        let [outcome] = session.acknowledge([own.clone()]).await?;
        session.close().await;
        outcome.map_err(failed("acknowledging the id that it was opened after"))?;
    }
    Ok(own)
}

/// `own` is a key that a new instance accepts.
async fn not_owned(subject: &Subject<'_>, own: Option<(String, MessageId)>) -> Check {
    let mut session = open(subject, own.iter().cloned().collect()).await?;
    let id = own.as_ref().map_or_else(
        || MessageId::from_bytes(1u64.to_be_bytes()),
        |own| own.1.clone(),
    );
    let foreign = (FOREIGN_TOPIC.to_owned(), id);
    let [singly] = session.acknowledge_singly([foreign.clone()]).await?;
    let [as_asked] = session.acknowledge([foreign.clone()]).await?;
    let mut outcomes = vec![("acknowledging", singly), ("acknowledging", as_asked)];
    if session.abilities.seek {
        outcomes.push((
            "seeking",
            session.seek(FOREIGN_TOPIC, Position::Earliest).await?,
        ));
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
    let mut session = open(subject, BTreeMap::new()).await?;
    let mut outcomes = Vec::new();
    for length in [0, 3, 999] {
        let id = MessageId::from_bytes(vec![0xff; length]);
        let [outcome] = session
            .acknowledge_singly([(topic.to_owned(), id.clone())])
            .await?;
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
