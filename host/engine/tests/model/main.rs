//! The engine against a model that handles one record at a time, under random failures, verdicts,
//! batch sizes, stops, swaps, revoked topics, source transactions and long commits. Time is
//! virtual, so waits cost nothing.
//!
//! `PENSTOCK_SEEDS=FROM..TO` chooses the seeds.

mod model;
mod plugins;
mod sink;
mod source;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use penstock_engine::{Controls, DeadLetters, Halt, Plugins, Stats};
use penstock_store::{Filter, Journal, StateFolder, Store};
use tokio::time::{sleep, timeout};

use model::{Letter, name_of};
use world::{Dlq, Instance, Shared, World};

const SEEDS: Range<u64> = 0..240;

/// Each of these has found a fault that the others miss.
const RARE_SEEDS: [u64; 1] = [2269];

/// In virtual time. A run that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(3600);

const STEPS: [&str; 5] = ["source", "transform-1", "transform-2", "sink", "handler"];

/// Some seed has to meet each of these, or the test has stopped covering it.
const CASES: &[&str] = &[
    "sink: commit lost",
    "sink: commit kept",
    "sink: abort failed",
    "sink: resend",
    "sink: kept what was written ahead",
    "sink: gave up what was written ahead",
    "sink: commit_within was due",
    "sink: held a bad record from beyond a Fail",
    "sink: long commit was due",
    "sink: long commit was aborted after a spill",
    "transaction: failed in the middle",
    "transaction: read again from the middle",
    "transaction: source closed in the middle",
    "transaction: over the commit size",
    "stopped",
    "failed at source",
    "failed at transform-2",
    "failed at sink",
    "revoked in a transaction",
    "revoked without transactions",
    "revoked during a commit",
    "revoked during a read retry",
    "swapped source",
    "swapped transform-1",
    "swapped transform-2",
    "swapped sink",
    "batch of skips at read",
    "batch of skips at transform",
    "batch of skips at write",
    "swapped handler",
    "swap refused",
    "dead_letters: commit lost",
    "dead_letters: commit kept",
    "dead_letters: resend",
    "dead_letters: retried",
    "dead_letters: stub",
    "letters: Plain, keep_local false",
    "letters: Plain, keep_local true",
    "letters: Transactional, keep_local false",
    "letters: Transactional, keep_local true",
    "letters: Joined, keep_local false",
    "letters: Joined, keep_local true",
];

#[tokio::test(start_paused = true)]
async fn every_record_is_accounted_for_exactly_once() {
    let chosen = std::env::var("PENSTOCK_SEEDS").ok().map(|seeds| {
        let (from, to) = seeds.split_once("..").expect("PENSTOCK_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let folder = tempfile::tempdir().unwrap();
    let state = StateFolder::new(folder.path().join("state"));
    let mut met = BTreeSet::new();
    for seed in BTreeSet::from_iter(chosen.clone().unwrap_or(SEEDS).chain(RARE_SEEDS)) {
        eprintln!("seed {seed}");
        met.extend(check(seed, state.store().await.unwrap()).await);
    }
    let missed: Vec<_> = CASES.iter().filter(|case| !met.contains(**case)).collect();
    // A few seeds are chosen to look into a failure, and cannot meet everything.
    let is_few = chosen.is_some_and(|seeds| seeds.count() < SEEDS.count());
    assert!(is_few || missed.is_empty(), "no seed met {missed:?}");
}

/// Runs a pipeline again and again until its source has finished. Gives the cases that it met.
async fn check(seed: u64, store: &Store) -> BTreeSet<String> {
    fastrand::seed(seed); // The engine's backoff has jitter.
    let (name, world) = (format!("seed-{seed}"), World::generate(seed));
    loop {
        let journal = Journal::open(store, &name).await.unwrap();
        let end = timeout(PATIENCE, run(journal, &world)).await;
        let mut world = world.lock();
        assert_eq!(world.complaints, [""; 0]);
        match end.expect("the pipeline hangs") {
            Ok(()) => break,
            Err(Halt::Stopped) => world.meet("stopped"),
            Err(Halt::Failed(incident)) => match &incident.message {
                Some(failed) => world.check_stopped_short_of(failed),
                None => panic!("only records get Fail: {incident:?}"),
            },
        }
    }
    let counts = store.saved(&name).await.unwrap().counts;
    let local = local_letters(store, &name).await;
    let mut world = world.lock();
    world.check_end(counts, local);
    std::mem::take(&mut world.met)
}

async fn run(journal: Journal, world: &Shared) -> Result<(), Halt> {
    let (stop, policy, dlq, keep_local) = {
        let mut world = world.lock();
        (
            world.begin_run(),
            world.run.policy,
            world.dlq,
            world.keep_local,
        )
    };
    let mut running = STEPS.map(|step| Instance::new(world, step));
    let [source, first, second, sink, handler] = running.clone();
    let plugins = Plugins {
        source: source::plugin(source),
        transforms: vec![plugins::transform(first), plugins::transform(second)],
        sink: sink::plugin(sink),
        handlers: vec![plugins::handler(handler)],
        dead_letters: (dlq != Dlq::None).then(|| DeadLetters {
            sink: sink::plugin(Instance::new(world, "dead_letters")),
            keep_local,
        }),
    };
    let stats = Stats::new(journal.name());
    let (controls, run) = plugins.start(journal, policy, stats, stop);
    let operator = async {
        while let Some((pause, index)) = { world.lock().next_swap(STEPS.len()) } {
            sleep(pause).await;
            swap(&controls, &mut running[index]).await;
        }
        std::future::pending().await
    };
    tokio::select! { biased; end = run => end, never = operator => never }
}

/// Whichever of the two instances is left over must never be called again.
async fn swap(controls: &Controls, running: &mut Instance) {
    let new = Instance::new(&running.world, running.step);
    let it = new.clone();
    let swapped = match new.step {
        "source" => controls.swap_source(source::plugin(it)).await,
        "transform-1" => controls.swap_transform(0, plugins::transform(it)).await,
        "transform-2" => controls.swap_transform(1, plugins::transform(it)).await,
        "sink" => controls.swap_sink(sink::plugin(it)).await,
        _ => controls.set_handlers(vec![plugins::handler(it)]).await,
    };
    let (case, left_over) = match swapped {
        Ok(()) => (
            format!("swapped {}", new.step),
            std::mem::replace(running, new),
        ),
        Err(_) => ("swap refused".into(), new),
    };
    left_over.retire();
    let mut world = left_over.world.lock();
    if world.records_are_flowing() {
        world.meet(&case);
    }
}

async fn local_letters(store: &Store, pipeline: &str) -> Vec<Letter> {
    let (mut letters, mut after, all) = (Vec::new(), 0, Filter::default());
    loop {
        let page = store.letters(pipeline, &all, after).await.unwrap();
        let Some(last) = page.last() else {
            return letters;
        };
        after = last.number;
        letters.extend(page.into_iter().map(|letter| {
            let value = letter.incident.message.unwrap().record.value;
            (name_of(&value.unwrap()), letter.incident.step)
        }));
    }
}
