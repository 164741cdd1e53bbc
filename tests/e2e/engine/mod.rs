//! The engine against a simple model, under random failures, verdicts and batch sizes.
//!
//! `PENSTOCK_SEEDS=FROM..TO` chooses the seeds.

mod expansion;
mod plugins;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use penstock::{Fault, Plugin};
use plugins::{Judge, Mapper, Reader, Writer};
use world::{Shared, World};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_record_is_accounted_for_exactly_once() {
    let seeds = std::env::var("PENSTOCK_SEEDS").unwrap_or("0..150".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let mut met = BTreeSet::new();
    // In seed 623, a sink without transactions holds a bad record from beyond a Fail.
    for seed in (from.parse().unwrap()..to.parse().unwrap()).chain([623]) {
        eprintln!("seed {seed}");
        met.extend(check(seed).await);
    }
    eprintln!("{met:?}");
    for case in [
        "commit lost",
        "commit kept",
        "abort failed",
        "stopped",
        "failed at source",
        "failed at transform-2",
        "failed at sink",
    ] {
        assert!(met.contains(case), "no seed met the case: {case}");
    }
}

/// Gives the rare cases that this seed met.
async fn check(seed: u64) -> BTreeSet<String> {
    let (project, world) = (Project::new(), World::generate(seed));
    project.write("p.toml", "");
    loop {
        let end = run(&project, &world).await;
        let mut world = world.lock();
        assert_eq!(world.complaints, [""; 0]);
        match end {
            Ok(()) if world.stop_in != Some(0) => break,
            Ok(()) => world.meet("stopped"),
            Err(Fault { failed, .. }) => {
                world.check_stopped_short_of(&failed.expect("only records get Fail"))
            }
        }
    }

    let mut world = world.lock();
    let expected = world.model(&world.records);
    world.check_output(&expected.written, |_| true);
    let letters = project.dead_letters("p.toml");
    let letters = column(&letters, "step")
        .into_iter()
        .zip(column(&letters, "value"))
        .map(|(step, value)| (world::name_of(value.as_bytes()), step));
    assert_eq!(letters.collect::<BTreeSet<_>>(), expected.letters);
    let status = project.status("p.toml");
    let counts = ["read", "written", "filtered", "skipped", "dead_letters"]
        .map(|count| status[count].as_u64().unwrap() as usize);
    assert_eq!(
        counts,
        [
            world.records.len(),
            expected.written.len(),
            expected.filtered,
            expected.skipped,
            expected.letters.len()
        ]
    );
    std::mem::take(&mut world.met)
}

async fn run(project: &Project, world: &Shared) -> Result<(), Fault> {
    let (stop, bytes, interval, on_idle) = {
        let mut world = world.lock();
        let stop = world.begin_run();
        (
            stop,
            1 << world.rng.u32(8..26),
            Duration::from_millis([0, 2, 60_000][world.rng.usize(..3)]),
            world.rng.bool(),
        )
    };
    let (source, sink) = (
        Plugin::source("reader", Reader::new(world)),
        Plugin::sink("writer", Writer::new(world)),
    );
    let pipeline = project
        .host()
        .pipeline("p", source, sink)
        .handler(Plugin::handler("judge", Judge(world.clone())));
    let mapper = |step| Plugin::transform("mapper", Mapper(world.clone(), step));
    let pipeline = pipeline
        .transform(mapper("transform-1"))
        .transform(mapper("transform-2"));
    let pipeline = pipeline
        .commit_bytes(bytes)
        .commit_interval(interval)
        .commit_on_idle(on_idle);
    pipeline.run_until(stop.cancelled_owned()).await.map(drop)
}
