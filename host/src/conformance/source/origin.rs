//! Opens a source at a position whose origin is not what it finds.

use std::collections::BTreeMap;

use penstock_core::queue::origin_key;
use penstock_core::{Position, code};

use super::baseline::Baseline;
use crate::conformance::reading::Reading;
use crate::conformance::rule::{Check, Subject, assume, broken, failed, require};
use crate::source_session::SourceSession;

const OPENED: &str = "opened at a position from another origin";

pub(super) async fn check(subject: &Subject<'_>, reading: &Reading) -> Check {
    let run = Baseline::of(reading, 2)?;
    let first = run.records[0];
    let mut state = reading.state_at(first);
    let Some(origin) = state.get_mut(&origin_key(run.topic)) else {
        assume(
            reading.writes.iter().all(|(_, write)| write.is_origin()),
            "it saves no origin, but may know its input by its other state",
        )?;
        return Err(broken(format!(
            "it saved no origin before the first record of {:?}; call `check-origin` with what \
             identifies the history that it reads",
            run.topic
        )));
    };
    *origin = b"some other history".to_vec();
    let resume = BTreeMap::from([(first.topic.clone(), first.id.clone())]);
    let opening = SourceSession::resume(subject.loaded.source(), subject.context, resume, state);
    let mut session = match opening.await {
        Err(error) if error.code == code::HISTORY_LOST => return Ok(()),
        opened => opened.map_err(failed("`open` with another origin"))?,
    };
    let checked = stops_until_a_seek(&mut session, &run).await;
    session.close().await;
    checked
}

async fn stops_until_a_seek(session: &mut SourceSession, run: &Baseline<'_>) -> Check {
    let reading = run.read(session, 1, OPENED).await?;
    require(reading.records.is_empty(), format!("{OPENED}, it read on"))?;
    require(
        (reading.trouble).is_some_and(|error| error.code == code::HISTORY_LOST),
        format!("{OPENED}, it did not report `history-lost`"),
    )?;
    if !session.abilities.seek {
        return Ok(());
    }
    let start = Position::At(run.records[0].id.clone());
    match session.seek(run.topic, start).await? {
        Err(error) if error.code == code::UNSUPPORTED => return Ok(()),
        sought => sought.map_err(failed("`seek` after `history-lost`"))?,
    }
    let after = "after `history-lost` and a seek";
    let reading = run.read(session, 1, after).await?;
    let has_read = !reading.records.is_empty();
    require(has_read, format!("{after}, no record came"))
}
