//! The way from a position, or from none, to a running stream.

use std::time::{Duration, Instant};

use penstock_sdk::cdc::Start;
use penstock_sdk::{Error, Result, State, code};
use postgres_client::{Client, quote};

use crate::catalog::Catalog;
use crate::id::{Id, TOPIC, history_lost};
use crate::problem::{self, Problem};
use crate::publication::Publication;
use crate::publish::{Plan, mark};
use crate::server::Server;
use crate::settings::Config;
use crate::slot::{Slot, WAITS_FOR_TRANSACTIONS};
use crate::sql::{qualified, simple};
use crate::stream::Stream;
use crate::timeline::Lineage;

/// The log says why a start takes longer than this.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Point {
    /// The pipeline has no position.
    First,
    After(Id),
    /// An operator's seek, which makes a new slot if it must.
    Earliest,
    Latest,
}

pub struct Started {
    pub server: Server,
    pub catalog: Catalog,
    pub stream: Stream,
    pub position: Id,
}

/// Remembers what a start is waiting for, from one attempt to the next.
#[derive(Default)]
pub struct Startup {
    /// The transactions before this id must end.
    horizon: Option<String>,
    warns_at: Option<Instant>,
}

impl Startup {
    /// Gives nothing while it has to wait for the server's open transactions. Those may have changes
    /// from before the publication, and would also hold up the making of a slot.
    pub fn attempt(
        &mut self,
        client: &mut Client,
        config: &Config,
        state: &State,
        point: Point,
    ) -> Result<Option<Started>> {
        let server = Server::meet(client, config)?;
        if self.must_wait(client)? {
            return Ok(None);
        }
        let version = server.facts.version;
        let slot = Slot::find(client, config)?;
        let mut catalog = Catalog::read(client, config, &config.publications, version)?;
        match (point, &slot) {
            (Point::After(position), _) => {
                check_history(client, config, &server, &catalog, state, position)?
            }
            (Point::First, Some(slot)) => check_claim(slot, &catalog, config)?,
            _ => {}
        }
        let is_new = catalog.main_publication(config).is_none();
        let plan = Plan::new(&catalog, config, &server.facts);
        let problems = problems(&server, &catalog, config, &plan, slot.is_some(), point);
        // Taking a table out of a publication cannot wait for the rest to be mended.
        if plan.has_work() && (problems.is_empty() || !is_new) {
            plan.run(client)?;
            catalog = Catalog::read(client, config, &config.publications, version)?;
        }
        problem::refuse(&problems)?;

        let is_kept = catalog.is_kept(config);
        let is_usable = slot.as_ref().is_some_and(Slot::is_valid);
        let starts_now = match (point, config.start) {
            (Point::First, Start::Latest) => config.is_slot_given,
            // The slot may be older than the publication.
            (Point::First, Start::Snapshot) => config.is_slot_given && is_kept,
            _ => point == Point::Latest,
        };
        let is_young = is_new || point == Point::First && is_kept;
        if (!is_usable || starts_now && is_young) && self.horizon.is_none() {
            let xid = client.query("SELECT pg_current_xact_id()", &[])?.row();
            self.horizon = Some(xid.text(0).to_owned());
            self.warns_at = Some(Instant::now() + PATIENCE);
            if self.must_wait(client)? {
                return Ok(None);
            }
        }
        *self = Self::default();

        let mut sender = server.join(client.replication_sibling()?)?;
        let lineage = Lineage::read(&mut sender, &server.history.database)?;
        if is_kept && !matches!(point, Point::After(_)) {
            simple(client, &mark(config, 0))?;
        }
        let position = match (point, slot) {
            (Point::After(position), _) => lineage.check(state, position).map(|()| position)?,
            (_, Some(slot)) if is_usable && starts_now => {
                Id::before(slot.start(config)?.max(lineage.end))
            }
            (_, Some(slot)) if is_usable => Id::before(slot.start(config)?),
            (_, lost) => {
                lost.map_or(Ok(()), |_| Slot::drop(client, config))?;
                Id::before(Slot::create(&mut sender, config, version)?)
            }
        };
        let names = Vec::from_iter(catalog.publications.iter().map(|it| it.name.clone()));
        let stream = Stream::start(
            sender,
            config,
            &names,
            position.commit,
            server.sender_timeout,
        )?;
        // Only now can nobody else move it.
        Slot::check(client, config, position)?;
        lineage.adopt(state);
        Ok(Some(Started {
            server,
            catalog,
            stream,
            position,
        }))
    }

    fn must_wait(&mut self, client: &mut Client) -> Result<bool> {
        let Some(horizon) = &self.horizon else {
            return Ok(false);
        };
        let sql = "SELECT pg_snapshot_xmin(pg_current_snapshot()) < $1::xid8";
        let must_wait = client.query(sql, &[horizon])?.row().is_true(0);
        if must_wait
            && self
                .warns_at
                .take_if(|then| *then <= Instant::now())
                .is_some()
        {
            eprintln!("warning: {WAITS_FOR_TRANSACTIONS}");
        }
        Ok(must_wait)
    }
}

/// For `penstock check`. It changes nothing.
pub fn check(client: &mut Client, config: &Config) -> Result<()> {
    let server = Server::meet(client, config)?;
    problem::refuse(&survey(client, config, &server)?)?;
    Slot::find(client, config)?
        .map(|slot| slot.start(config))
        .transpose()?;
    server.join(client.replication_sibling()?).map(drop)
}

/// What stands in the way of a first start.
pub fn survey(client: &mut Client, config: &Config, server: &Server) -> Result<Vec<Problem>> {
    let has_slot = Slot::find(client, config)?.is_some();
    let catalog = Catalog::read(client, config, &config.publications, server.facts.version)?;
    let plan = Plan::new(&catalog, config, &server.facts);
    Ok(problems(
        server,
        &catalog,
        config,
        &plan,
        has_slot,
        Point::First,
    ))
}

/// Drops the publications that the pipeline made, and gives their names.
pub fn unpublish(client: &mut Client, config: &Config) -> Result<Vec<String>> {
    let mut dropped = Vec::new();
    for name in &config.publications {
        if Publication::find(client, name)?.is_some_and(|it| it.keeper(config).is_some()) {
            simple(client, &format!("DROP PUBLICATION {}", quote(name)))?;
            dropped.push(name.clone());
        }
    }
    Ok(dropped)
}

fn problems(
    server: &Server,
    catalog: &Catalog,
    config: &Config,
    plan: &Plan,
    has_slot: bool,
    point: Point,
) -> Vec<Problem> {
    let mut problems = server.problems(has_slot);
    problems.extend(plan.problems.iter().cloned());
    // Later on, a table may rightly have been dropped.
    for name in catalog.missing(config).filter(|_| point == Point::First) {
        let why = format!(
            "`tables` has {}, which is no table of this database (as in SQL, a name with capitals \
             needs double quotes)",
            qualified(name)
        );
        problems.push(Problem::new(why, None));
    }
    problems
}

fn check_history(
    client: &mut Client,
    config: &Config,
    server: &Server,
    catalog: &Catalog,
    state: &State,
    position: Id,
) -> Result<()> {
    let database = &server.history.database;
    if let Some(origin) = state
        .origin(TOPIC)
        .filter(|it| !it.starts_with(&format!("{database},")))
    {
        return Err(history_lost(format!(
            "the position belongs to {origin}, and this is {database}"
        )));
    }
    Slot::check(client, config, position)?;
    let needed = if catalog.is_kept(config) { 2 } else { 1 };
    if catalog.publications.len() < needed {
        let name = &config.publications[usize::from(catalog.main_publication(config).is_some())];
        return Err(history_lost(format!("the publication {name:?} is gone")));
    }
    Ok(())
}

/// A pipeline with no position must not use up the slot of another that has its name.
fn check_claim(slot: &Slot, catalog: &Catalog, config: &Config) -> Result<()> {
    let keeper = (catalog.main_publication(config)).and_then(|it| it.keeper(config));
    if !config.is_slot_given && keeper.is_some_and(|it| it != config.instance) {
        let why = format!(
            "the replication slot {} belongs to a pipeline of this name with another state folder. If \
             that one is gone, run `penstock source FILE drop-slot`. Otherwise set `slot` to a new name",
            config.slot
        );
        return Err(Error::fatal(code::IN_USE, why));
    }
    slot.start(config).map(drop)
}
