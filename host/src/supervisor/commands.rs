//! The commands of a pipeline's source.

use std::sync::Arc;

use penstock_core::queue::{Item, Reader, StateChanges};
use penstock_core::{Context, Error, Position, Purpose, SourceCommand, code};
use penstock_engine::{guarded, resolve_pending};
use penstock_store::{Journal, Moves};

use super::Topology;
use crate::source_session::SourceSession;

pub(super) async fn list(topology: &Topology) -> Result<Vec<SourceCommand>, Error> {
    match topology.steps[0].loaded.component() {
        Some(component) => component.commands().await,
        None => Ok(Vec::new()),
    }
}

pub(crate) fn refusal_while_running(name: &str) -> Error {
    let message = format!("`{name}` destroys what the pipeline uses, so stop the pipeline first");
    Error::fatal(code::IN_USE, message)
}

async fn is_destructive(topology: &Topology, name: &str) -> Result<bool, Error> {
    Ok((list(topology).await?.iter()).any(|it| it.name == name && it.destructive))
}

/// For a process that holds the pipeline. Even one that has failed is about to start it again.
pub(super) async fn refuse_if_destructive(topology: &Topology, name: &str) -> Result<(), Error> {
    match is_destructive(topology, name).await? {
        true => Err(refusal_while_running(name)),
        false => Ok(()),
    }
}

/// Opens the source for just this, and saves what the command has written if it succeeds.
pub(super) async fn run_at_rest(
    journal: &Journal,
    topology: &Topology,
    name: &str,
    arguments: &[String],
) -> Result<String, Error> {
    // It must build on the state that really holds. But cleaning up must work with the sink gone.
    if !is_destructive(topology, name).await? {
        resolve_pending(topology.plugins().sink, journal).await?;
    }
    let saved = journal.saved().await?;
    let after = (saved.positions.into_iter()).filter_map(|(topic, position)| match position {
        Position::After(id) => Some((topic, id)),
        _ => None,
    });
    let context = Context::new(
        journal.known_as(),
        "source",
        journal.instance(),
        Purpose::Inspect,
    );
    let opening = SourceSession::resume(topology.source(), &context, after.collect(), saved.state);
    let mut session = opening.await?;
    // Where to begin is for the next run to decide, so what `open` has added is dropped.
    added(&session.queue).for_each(drop);
    let output = guarded(session.source.code.run_command(name, arguments)).await;
    let added = Vec::from_iter(added(&session.queue));
    session.close().await;
    let (output, mut moves, mut changes) = (output?, Moves::new(), StateChanges::new());
    for item in added {
        match item {
            Item::State(write) => drop(changes.insert(write.key, write.value)),
            Item::Forget(topic) => moves.push((topic.to_string(), None)),
            Item::Advance(topic, id) => moves.push((topic.to_string(), Some(Position::After(id)))),
            Item::Error(error, None) => return Err(Arc::unwrap_or_clone(error)),
            _ => return Err(Error::misbehaved("a command must not add records")),
        }
    }
    journal.set_positions(moves, changes).await?;
    Ok(output)
}

fn added(queue: &Reader) -> impl Iterator<Item = Item> {
    let items = std::iter::from_fn(|| Some(queue.try_next()?.item));
    items.take_while(|item| !matches!(item, Item::Finished))
}
