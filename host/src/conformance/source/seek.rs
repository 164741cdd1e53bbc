//! Seeks to each kind of position.

use penstock_core::{MessageId, Position, code};

use super::baseline::{Baseline, nothing_came};
use crate::conformance::reading::Wanted;
use crate::conformance::rule::{Check, Subject, assume, broken, failed, require, unchecked};
use crate::source_session::SourceSession;

/// Within one instance, since the ids of a source that cannot resume mean nothing to another.
pub(super) async fn check(subject: &Subject<'_>, steady: bool) -> Check<[Check; 4]> {
    let opening = SourceSession::open(subject.loaded.source(), subject.context);
    let mut session = opening.await.map_err(failed("`open`"))?;
    let reading = session.read(Wanted::SAMPLE).await?;
    let run = Baseline::of(&reading, 2)?;
    let mut seeker = Seeker {
        session: &mut session,
        run: &run,
        steady,
        is_ruined: false,
    };
    let checks = [
        seeker.latest().await,
        seeker.by_id("after a seek to", Position::At, 0).await,
        seeker.by_id("after a seek past", Position::After, 1).await,
        seeker.earliest().await,
    ];
    session.close().await;
    Ok(checks)
}

struct Seeker<'a> {
    session: &'a mut SourceSession,
    run: &'a Baseline<'a>,
    steady: bool,
    is_ruined: bool,
}

impl Seeker<'_> {
    async fn latest(&mut self) -> Check {
        // From the start, or a seek that does nothing would pass.
        let start = Position::At(self.run.records[0].id.clone());
        if let Err(why) = self.go(Position::Earliest).await {
            self.go(start).await.map_err(|_| why)?;
        }
        self.go(Position::Latest).await?;
        (self.expect(self.run.records.len(), "after a seek to latest")).await
    }

    /// Backwards, so that each seek has to move it.
    async fn by_id(
        &mut self,
        what: &str,
        position: fn(MessageId) -> Position,
        offset: usize,
    ) -> Check {
        for index in self.run.places().into_iter().rev() {
            let id = self.run.records[index].id.clone();
            self.go(position(id)).await?;
            let after = self.run.describe(what, index);
            self.expect(index + offset, &after).await?;
        }
        Ok(())
    }

    async fn earliest(&mut self) -> Check {
        const AFTER: &str = "after a seek to earliest";
        self.go(Position::Earliest).await?;
        let reading = self.run.read(self.session, 1, AFTER).await?;
        // Its settings may have made it begin later than its oldest record.
        match reading.records.first() {
            Some(first) => require(
                first.id <= self.run.records[0].id,
                format!("{AFTER}, {} came first", self.run.name(first)),
            ),
            None if reading.is_whole => Err(broken(format!("{AFTER}, it ended with no record"))),
            None => Err(nothing_came(&reading)),
        }
    }

    async fn expect(&mut self, next: usize, after: &str) -> Check {
        (self.run.goes_on(self.session, next, self.steady, after)).await
    }

    async fn go(&mut self, position: Position) -> Check {
        let is_alive = !self.is_ruined && !self.session.is_cut_off();
        assume(is_alive, "an earlier seek ended the instance")?;
        let call = format!("`seek` to {position}");
        match self.session.seek(self.run.topic, position).await? {
            Err(error) if error.code == code::UNSUPPORTED => {
                Err(unchecked(format!("{call} gave {error}")))
            }
            outcome => outcome.map_err(|error| {
                self.is_ruined = error.ruins_instance();
                failed(&call)(error)
            }),
        }
    }
}
