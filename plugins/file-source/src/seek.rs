//! Works out where a seek puts a topic.

use penstock_sdk::{Error, code};

use crate::budget::Budget;
use crate::disk::{self, Entry};
use crate::id::{Id, Kind};
use crate::pattern::Listing;
use crate::read::Opened;
use crate::settings::Config;
use crate::survey::names::Rotation;
use crate::survey::view::View;
use crate::topic::{Topic, sum};
use crate::trouble::{Trouble, cannot_read};

/// The file under a topic's name.
pub fn open(name: &str) -> Result<Option<Opened>, Trouble> {
    match disk::look(name).map_err(|error| cannot_read(name, &error))? {
        Entry::File(stat) => Opened::new(name, stat).map(Some),
        _ => Ok(None),
    }
}

/// The topic just after `id`, in whichever of its files has that id.
pub async fn after(
    name: &str,
    present: &Topic,
    id: Id,
    config: &Config,
    budget: &Budget,
) -> Result<(Topic, Opened), Trouble> {
    let mut paths = vec![present.path.clone(), name.to_owned()];
    if config.follow {
        let is_rotation =
            |path: &str| Rotation::of(name, path).is_some() && !config.pattern.matches(path);
        let rotations = View::new(budget.clone(), &Listing::new())
            .beside(name, true, is_rotation)
            .await?;
        paths.extend(rotations.into_iter().map(|(path, _)| path));
    }
    paths.dedup();
    for path in paths {
        let Some(opened) = open(&path)?.filter(|opened| opened.stat.size >= id.end) else {
            continue;
        };
        // A retry goes back only a little, so the present position is the nearer start.
        let near = present.position;
        let is_near = path == present.path
            && present.guard.is_some()
            && near.end.abs_diff(id.end) < id.end
            && present.verify(&opened, budget).await?.is_some();
        let checksum = match is_near {
            false => sum(&opened, 0, id.end, budget).await?,
            true if near.end < id.end => near
                .checksum
                .wrapping_add(sum(&opened, near.end, id.end, budget).await?),
            true => near
                .checksum
                .wrapping_sub(sum(&opened, id.end, near.end, budget).await?),
        };
        if checksum == id.checksum {
            let mut topic = Topic::at(&path, id, None);
            topic.rest_on(&path, opened.stat, opened.guard(id.end)?);
            return Ok((topic, opened));
        }
    }
    Err(not_in_file(name, id).into())
}

/// Moves a topic that is just after a record to just before it.
pub async fn step_back(topic: Topic, opened: &Opened, budget: &Budget) -> Result<Topic, Trouble> {
    let id = topic.position;
    if id.kind != Kind::Record {
        return Ok(topic);
    }
    let start = id.row_start();
    let before = Id {
        end: start,
        line: id.line - 1,
        checksum: id
            .checksum
            .wrapping_sub(sum(opened, start, id.end, budget).await?),
        ..Id::start_of(id.generation)
    };
    let mut moved = Topic::at(&topic.path, before, None);
    if topic.guard.is_some() {
        moved.rest_on(&topic.path, opened.stat, opened.guard(start)?);
    }
    Ok(moved)
}

pub fn not_in_file(name: &str, id: Id) -> Error {
    Error::fatal(
        code::INVALID_ID,
        format!(
            "that id ({id}) is of another file, or {name:?} has changed up to there; seek to earliest to read it again"
        ),
    )
}
