//! Transforms that remember: `dedupe`, and a guest that numbers records and holds them back.

use std::time::Duration;

use crate::support::live::*;
use crate::support::*;

fn project(follow: bool, steps: &str) -> Project {
    let project = Project::new();
    project.install("window", "window");
    configure(&project, follow, steps);
    project
}

fn configure(project: &Project, follow: bool, steps: &str) {
    project.write(
        "p.toml",
        file_source(&format!("follow = {follow}")) + &file_sink("") + steps,
    );
}

fn dedupe(window: &str) -> String {
    transform("dedupe", &format!("key = 'id', window = '{window}'"))
}

fn ids(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers
        .into_iter()
        .map(|it| format!("{{\"id\":{it}}}\n"))
        .collect()
}

#[test]
fn repeats_are_dropped_and_held_records_come_out_once_however_often_it_is_killed() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(8, |it| it.parse().unwrap());
    let poison = |setting, id| format!("{setting} = '{{\"id\":{id}}}'");
    let window = format!(
        "tick = '20ms', {}, {}",
        poison("crashes", 77),
        poison("rejects", 140)
    );
    let project = project(
        true,
        &(dedupe("1h") + &transform("window", &window) + &handler("skip", "")),
    );
    let (mut rng, mut all) = (fastrand::Rng::with_seed(1), Vec::new());
    project.write("in/a", "");
    for round in 1..=kills {
        let running = project.start("run p.toml");
        project.wait_for_state("p.toml", "running");
        for _ in 0..rng.u8(1..6) {
            let more = Vec::from_iter((0..300).map(|_| rng.u64(..round * 400)));
            project.append("in/a", ids(more.iter().copied()));
            all.extend(more);
            // The moment of the kill is the test's input.
            std::thread::sleep(Duration::from_millis(rng.u64(..60)));
        }
        running.kill();
    }
    project.append("in/a", ids([77, 140]));
    project.write(
        "p.toml",
        project
            .read("p.toml")
            .replace("follow = true", "follow = false"),
    );
    project.run("run p.toml").exits(0);

    let mut seen = std::collections::HashSet::from([77, 140]);
    all.retain(|id| seen.insert(*id));
    let expected: String = (1..)
        .zip(all)
        .map(|(number, id)| format!("{number} {}", ids([id])))
        .collect();
    assert!(project.read("out/lines") == expected);
    assert_eq!(project.dead_letters("p.toml").len(), 2);
}

#[test]
fn a_key_expires_and_until_then_counts_towards_the_limit() {
    let project = project(false, &(dedupe("1h") + "limits = { state = '4KiB' }"));
    let run = project.write("in/a", ids(0..500)).run("run p.toml");
    run.exits(1).says("state-full").says("raise `limits.state`");
    configure(&project, false, &dedupe("1ms"));
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), ids(0..500));
    project.write("in/b", ids([499])).run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), ids((0..500).chain([499])));
}

#[test]
fn a_record_that_an_operator_asks_for_again_is_no_repeat() {
    let reject = transform("jq", "program = 'if .id == 2 then error else . end'");
    let project = project(false, &(dedupe("1h") + &reject + &handler("skip", "")));
    project
        .write("in/a", ids([1, 2, 1, 2]))
        .run("run p.toml")
        .exits(0);
    // The store stays with its transform, which moves.
    configure(&project, false, &(transform("json", "") + &dedupe("1h")));
    project.run("dead replay p.toml --from-source").exits(0);
    project
        .write("in/b", ids([2, 3]))
        .run("run p.toml")
        .exits(0);
    assert_eq!(project.read("out/lines"), ids([1, 2, 3]));

    project.run("seek p.toml in/a=earliest").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), ids([1, 2, 3, 1, 2]));
    project
        .run("reset p.toml --yes")
        .exits(0)
        .says("What its transforms have stored");
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), ids([1, 2, 3, 1, 2, 1, 2, 3]));
}

#[test]
fn a_transform_that_holds_records_cannot_be_taken_out_until_it_is_drained() {
    let holding = transform("window", "tick = '1h'");
    let project = project(true, &holding);
    let running = project.write("in/a", "a\n").start("run p.toml");
    project.wait_for_read("p.toml", 1);
    project.write("plugins/window.wasm", version("window", 1));
    running.wait_for_log("swapped transform-1");
    project.append("in/a", "b\n");
    project.wait_for_read("p.toml", 2);
    configure(&project, true, &transform("window", ""));
    wait_until("the refusal", || {
        project.status("p.toml")["refused"]
            .to_string()
            .contains("has held records back")
    });
    running.stop().exits(0);
    assert_eq!(project.read("out/lines"), "");

    configure(&project, false, "");
    project
        .run("run p.toml")
        .exits(2)
        .says("`window` has held records back")
        .says("penstock drain");
    configure(&project, false, &holding);
    project
        .run("drain p.toml")
        .exits(0)
        .says("written 2 records");
    configure(&project, false, "");
    project.append("in/a", "c\n");
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "1 a\n2 b\nc\n");
}

#[test]
fn a_released_record_that_fails_can_be_skipped_and_replayed() {
    let project = project(false, "");
    let pipeline = |sink| file_source("") + &file_sink(sink) + &transform("window", "tick = '1h'");
    project
        .write("in/a", "a\nlong\nc\n")
        .write("p.toml", pipeline("max_record_bytes = 4"));
    project
        .run("run p.toml")
        .exits(1)
        .says("transform-1 released record 2");
    project.run("skip p.toml").exits(0);
    project.run("run p.toml").exits(0);
    project
        .write("p.toml", pipeline(""))
        .run("dead replay p.toml")
        .exits(0);
    assert_eq!(project.read("out/lines"), "1 a\n3 c\n2 long\n");
    let status = project.status("p.toml");
    assert_eq!(
        ["read", "written", "filtered", "skipped"].map(|it| status[it].clone()),
        [3, 3, 3, 0]
    );
}

#[test]
fn a_store_that_has_lost_a_value_stops_the_pipeline() {
    let project = project(false, &dedupe("1h"));
    project.write("in/a", ids(0..3)).run("run p.toml").exits(0);
    let db = rusqlite::Connection::open(project.path(".penstock/state.db")).unwrap();
    db.execute(
        "DELETE FROM entries WHERE key = (SELECT min(key) FROM entries)",
        [],
    )
    .unwrap();
    project
        .run("run p.toml")
        .exits(1)
        .says("a value is missing from the state store");
    db.execute("UPDATE entries SET value = x'00'", []).unwrap();
    project
        .run("run p.toml")
        .exits(1)
        .says("fails its checksum");
}

#[test]
fn try_shows_what_is_held_back_at_the_end() {
    let tried = project(false, "").run_with_input("try window --set tick=1h", "a\nb\n");
    let tried = tried.exits(0).says("filtered 2, failed 0, released 2");
    assert!(tried.stdout.contains("released 2 b"), "{}", tried.stdout);
}
