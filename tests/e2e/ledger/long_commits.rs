//! A sink that makes large files times its own commits, and still gets each record once.

use super::*;

/// Half as much again as the default commit size, so most of it is spilled.
const LARGE: &str = "count = 12000, each = 4, padding = 4000";

fn wait_for_draft(project: &Project, lines: usize) {
    wait_until("the sink to take the records", || {
        project.read("out/draft").lines().count() >= lines
    });
}

#[test]
fn a_trickle_makes_one_file_at_the_stop() {
    let project = project("count = 9, each = 1, until = 5", "long = '1h'", "");
    let running = project.start("run p.toml");
    wait_for_draft(&project, 5);
    assert_eq!(wait_for_source(&project, 5)["read"], 0);
    running.stop().exits(0);
    assert_eq!(ends(&project, 1..=5), [5]);
}

#[test]
fn the_sinks_interval_or_the_pipelines_own_policy_ends_a_long_commit() {
    for (sink, commit) in [
        ("long = '50ms'", ""),
        ("long = '1h'", "[commit]\ninterval = '50ms'"),
        ("long = '1h'", "[commit]\non_idle = true"),
    ] {
        let project = project("count = 9, each = 1, until = 5", sink, commit);
        let _running = project.start("run p.toml");
        project.wait_for_read("p.toml", 5);
    }
}

#[test]
fn a_sink_that_is_due_is_committed_at_the_next_boundary() {
    let project = project(LARGE, "long = '1h', due = 9000", "");
    project.run("run p.toml").exits(0);
    let ends = ends(&project, 1..=12000);
    assert!(
        matches!(ends[..], [end @ 9000..10000, _] if end % 4 == 0),
        "{ends:?}"
    );
}

#[test]
fn a_retry_sends_all_that_was_spilled_again() {
    let odd = transform(
        "jq",
        "program = 'select(. % 7 > 0) | tostring + \" \" * 4000', output = 'text'",
    );
    let sink = "long = '1h', fails_once = true, rejects = ['5']";
    let project = project(LARGE, sink, &(odd + &handler("skip", "")));
    let run = project.run("run p.toml").exits(0);
    run.says("read 12000, written 10285, filtered 1714, skipped 1");
    assert!(project.path("out/failed").exists());
    let expected = (1..=12000).filter(|it| it % 7 > 0 && *it != 5);
    assert_eq!(ends(&project, expected), [12000]);
}

#[test]
fn a_bad_record_is_found_among_those_that_were_spilled() {
    let project = project(LARGE, "long = '1h', chokes_on = '1234'", "");
    project.run("run p.toml").exits(1).says("number 1234");
    ends(&project, 1..=1232);
    project.append("p.toml", handler("skip", ""));
    project.run("run p.toml").exits(0);
    ends(&project, (1..=12000).filter(|it| *it != 1234));
    assert_eq!(project.dead_letters("p.toml").len(), 1);
}

#[test]
fn kills_lose_nothing_and_leave_no_spill_behind() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(4, |kills| kills.parse().unwrap());
    let (count, mut random) = (3000 * kills + 3000, fastrand::Rng::with_seed(1));
    let (project, sink) = (project("", "", ""), "long = '1h', due = 2500");
    for round in 1..=kills {
        let source = format!(
            "count = {count}, each = 4, padding = 4000, until = {}",
            3000 * round
        );
        configure(&project, &source, sink, "");
        let (running, number) = (
            project.start("run p.toml"),
            3000 * round - random.u64(..2400),
        );
        let line = format!("\n{number}\n");
        wait_until("the sink to take the record", || {
            let draft = [project.read("out/draft")].into_iter();
            draft
                .chain(files(&project))
                .any(|text| format!("\n{text}").contains(&line))
        });
        running.kill();
    }
    configure(&project, &format!("count = {count}, each = 4"), sink, "");
    project.run("run p.toml").exits(0);
    assert!(ends(&project, 1..=count).iter().all(|end| end % 4 == 0));
    let state = project.path(".penstock").read_dir().unwrap();
    let bytes: u64 = state.map(|it| it.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < 2 << 20, "{bytes}");
}
