//! Crashes, limits and broken contracts.

use std::io::Read as _;
use std::process::Stdio;

use super::Role::{self, Handler, Sink, Source, Transform};
use super::{THREE_RECORDS, project};
use crate::support::*;

const EVERY_ROLE: &[Role] = &Role::ALL;

/// An act, the roles in which it applies, its error code, and words from its message.
const ACTS: &[(&str, &[Role], &str, &str)] = &[
    (
        "panic",
        EVERY_ROLE,
        "plugin-crashed",
        "the guest lost its temper",
    ),
    ("exit", EVERY_ROLE, "plugin-crashed", "exited with status 1"),
    (
        "overflow-stack",
        EVERY_ROLE,
        "plugin-crashed",
        "stack overflow",
    ),
    (
        "spin",
        EVERY_ROLE,
        "plugin-out-of-cpu",
        "raise `limits.cpu`",
    ),
    (
        "sleep",
        EVERY_ROLE,
        "plugin-timed-out",
        "raise `limits.call`",
    ),
    (
        "eat-memory",
        EVERY_ROLE,
        "plugin-out-of-memory",
        "raise `limits.memory`",
    ),
    (
        "leak-handles",
        EVERY_ROLE,
        "plugin-misbehaved",
        "more than 1024 handles",
    ),
    (
        "huge-random",
        &[Transform],
        "plugin-crashed",
        "exceeds limit 65536",
    ),
    (
        "overwrite",
        &[Transform],
        "plugin-crashed",
        "what check-write permits",
    ),
    (
        "malformed-batch",
        &[Source, Transform],
        "plugin-misbehaved",
        "malformed batch: `values`",
    ),
    (
        "bad-index",
        &[Transform, Sink],
        "plugin-misbehaved",
        "the record at index",
    ),
    (
        "falling-ids",
        &[Source],
        "plugin-misbehaved",
        "ids must rise",
    ),
    (
        "ignore-room",
        &[Source],
        "plugin-misbehaved",
        "ignored `room`",
    ),
    (
        "flood-errors",
        &[Source],
        "plugin-misbehaved",
        "ignored `room`",
    ),
    (
        "long-topic",
        &[Source],
        "plugin-misbehaved",
        "the limit is 4096",
    ),
    (
        "long-token",
        &[Sink],
        "plugin-misbehaved",
        "the limit is 65536",
    ),
];

struct Case {
    name: String,
    pipeline: String,
    code: &'static str,
    words: &'static str,
}

fn cases() -> impl Iterator<Item = Case> {
    ACTS.iter().flat_map(|&(act, roles, code, words)| {
        roles.iter().map(move |role| {
            let name = format!("{}-{act}", role.guest());
            let limits = match act {
                "spin" => "limits = { cpu = '50ms' }",
                "sleep" => "limits = { call = '500ms' }",
                _ => "limits = { memory = '8MiB' }",
            };
            // Left alone, the host would retry either of these for five minutes.
            let rules = "rules = [{ code = 'plugin-timed-out', response = 'fail' }, \
                         { code = 'unavailable', response = 'discard' }]";
            let pipeline = role.pipeline(&name, &format!("act = '{act}'"), limits);
            Case {
                pipeline: pipeline + &handler("rules", rules),
                name,
                code,
                words,
            }
        })
    })
}

#[test]
fn the_rogue_guests_work_until_they_are_told_not_to() {
    let project = project();
    for role in Role::ALL {
        let name = role.guest();
        project.write(&format!("{name}.toml"), role.pipeline(&name, "", ""));
        project
            .run(&format!("run {name}.toml"))
            .exits(0)
            .says("read 3");
        let expected = if role == Handler { "" } else { THREE_RECORDS };
        assert_eq!(project.read(&format!("out/{name}")), expected);
    }
}

#[test]
fn each_misdeed_stops_its_pipeline_and_is_named() {
    let project = project();
    for Case {
        name,
        pipeline,
        code,
        words,
    } in cases()
    {
        project.write(&format!("{name}.toml"), pipeline);
        let failed = project.run(&format!("run {name}.toml")).exits(1);
        // The guest's own output comes before the report.
        let (_, report) = failed
            .stderr
            .split_once(&format!("error: {name} stopped"))
            .unwrap();
        assert!(
            report.contains(code) && report.contains(words),
            "{name}{report}"
        );
    }
}

#[test]
fn a_neighbour_goes_on_and_memory_stays_bounded_while_every_rogue_runs() {
    let project = project();
    for case in cases() {
        project.write(&format!("{}.toml", case.name), case.pipeline);
    }
    let follower = file_source("follow = true").replace("'in", "'live");
    project
        .write("live/log", "before\n")
        .write("neighbour.toml", follower + &file_sink(""));

    let server = project.start("serve .");
    for Case { name, .. } in cases() {
        let file = format!("{name}.toml");
        wait_until(&format!("{name} to fail"), || {
            !project.status(&file)["failure"].is_null()
        });
    }
    project.append("live/log", "after\n");
    wait_until("the neighbour's output", || {
        project.read("out/lines") == "before\nafter\n"
    });
    assert!(project.status("neighbour.toml")["failure"].is_null());

    #[cfg(target_os = "linux")]
    {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let peak = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next();
        let peak_mib = peak.unwrap().parse::<u64>().unwrap() / 1024;
        assert!(peak_mib < 640, "the host grew to {peak_mib} MiB");
    }
    server.stop().exits(0);
}

/// Of 100,000 records, three make the guest misbehave. Only those may be skipped.
fn check_three_dead_letters(role: Role, act: &str, limits: &str, code: &str) {
    let bad = [1, 54_321, 54_322];
    let line = |n: &u32| {
        format!(
            "{} {n}\n",
            if bad.contains(n) { "poison" } else { "record" }
        )
    };
    let (all, good) = (1..=100_000, (1..=100_000).filter(|n| !bad.contains(n)));
    let project = project();
    let pipeline = role.pipeline("lines", &format!("act = '{act}', on = 'poison'"), limits);
    project.write("in/a.txt", all.map(|n| line(&n)).collect::<String>());
    project.write("p.toml", pipeline + &handler("skip", ""));

    project
        .run("run p.toml")
        .exits(0)
        .says("read 100000, written 99997, filtered 0, skipped 3");
    assert!(project.read("out/lines") == good.map(|n| line(&n)).collect::<String>());
    let letters = project.dead_letters("p.toml");
    assert_eq!(
        column(&letters, "value"),
        bad.map(|n| format!("poison {n}"))
    );
    assert_eq!(column(&letters, "code"), [code; 3]);
}

#[test]
fn a_transform_that_panics_on_three_records_loses_only_those() {
    check_three_dead_letters(Transform, "panic", "", "plugin-crashed");
}

#[test]
fn a_transform_that_spins_on_three_records_loses_only_those() {
    check_three_dead_letters(
        Transform,
        "spin",
        "limits = { cpu = '50ms' }",
        "plugin-out-of-cpu",
    );
}

#[test]
fn a_sink_that_eats_memory_on_three_records_loses_only_those() {
    let limits = "limits = { memory = '16MiB' }";
    check_three_dead_letters(Sink, "eat-memory", limits, "plugin-out-of-memory");
}

#[test]
fn a_panic_comes_with_a_backtrace_that_names_the_function() {
    let project = project();
    for (settings, call) in [
        ("act = 'panic'", "`apply`"),
        ("act = 'panic', in_open = true", "`open`"),
    ] {
        project.write("p.toml", Transform.pipeline("lines", settings, ""));
        let failed = project.run("run p.toml").exits(1);
        failed
            .says(&format!("crashed in {call}"))
            .says("mischief::lose_temper");
    }
}

#[test]
fn a_flood_of_output_is_cut_counted_and_escaped() {
    let project = project();
    project.write("in/a.txt", "record 1\n");
    for role in Role::ALL {
        let name = role.guest();
        let pipeline = role.pipeline(&name, "act = 'flood-output'", "limits = { cpu = '1m' }");
        project.write(&format!("{name}.toml"), pipeline);
        let done = project.run(&format!("run {name}.toml")).exits(0);
        let done = done
            .says("lines of the plugin's output")
            .says(&format!("plugin={name}"));
        assert_eq!(done.stdout, "");
        assert!(done.stderr.len() < 200_000 && !done.stderr.contains('\x1b'));
    }
}

#[test]
fn a_huge_error_is_cut() {
    let project = project();
    project.write(
        "p.toml",
        Transform.pipeline("lines", "act = 'long-error'", ""),
    );
    let failed = project.run("run p.toml").exits(1).says("éé…");
    assert!(failed.stderr.len() < 20_000);
}

#[test]
fn granted_stdout_loses_nothing_to_a_slow_reader_and_fails_on_a_closed_pipe() {
    let input: String = (0..50_000).map(|n| format!("record {n}\n")).collect();
    let sink = "[sink]\nplugin = 'stdout-sink'\nallow = { stdout = true }\n";
    let project = Project::new();
    project.write("in/a.txt", &input);
    let start = |file: &str| {
        let rules = handler("rules", "rules = [{ response = 'fail' }]");
        project.write(file, file_source("") + sink + &rules);
        let mut command = project.command(&format!("run {file}"));
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };

    let mut slow = start("slow.toml");
    let mut output = Vec::new();
    let mut pipe = slow.stdout.take().unwrap();
    // Far more than a pipe holds, taken in sips.
    while pipe.by_ref().take(100).read_to_end(&mut output).unwrap() > 0 {}
    assert!(slow.wait().unwrap().success() && output == input.as_bytes());

    let mut closed = start("closed.toml");
    drop(closed.stdout.take());
    assert_eq!(closed.wait().unwrap().code(), Some(1));
    let status = project.status("closed.toml");
    assert_eq!(status["written"], 0);
    assert!(status["failure"].to_string().contains("closed the pipe"));
}
