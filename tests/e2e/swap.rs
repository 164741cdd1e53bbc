//! Plugins and handlers that change while records flow.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::support::live::*;
use crate::support::*;

/// Each step of `four_kinds`, its plugin's name, and the package that it is made from.
const STEPS: [(&str, &str, &str); 4] = [
    ("source", "file-source", "file-source"),
    ("transform-1", "pass", "rogue-transform"),
    ("sink", "file-sink", "file-sink"),
    ("handler-1", "policy", "skip"),
];

const COMMANDS: [&str; 2] = ["run p.toml", "serve ."];

fn four_kinds() -> String {
    following() + &transform("pass", "") + &handler("policy", "")
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Copy,
    Move,
    /// As Kubernetes updates a volume.
    Flip,
}

/// Puts one version of every plugin in place. `round` is never the same twice.
fn publish(project: &Project, way: Way, round: usize) {
    let at = |name: &str| project.path(&format!("plugins/{name}"));
    fs::create_dir_all(at("")).unwrap();
    for (_, name, package) in STEPS {
        let (file, wasm) = (format!("{name}.wasm"), version(package, round as u8 % 2));
        match way {
            Way::Copy => fs::write(at(&file), wasm).unwrap(),
            Way::Move => drop(project.write(&format!("plugins/{file}"), wasm)),
            Way::Flip => {
                project.write(&format!("plugins/..{round}/{file}"), wasm);
                if !at(&file).is_symlink() {
                    symlink(format!("..data/{file}"), at(&file)).unwrap();
                }
            }
        }
    }
    if way == Way::Flip {
        symlink(format!("..{round}"), at("..new")).unwrap();
        fs::rename(at("..new"), at("..data")).unwrap();
    }
}

fn swaps_all_four_kinds(way: Way) {
    for command in COMMANDS {
        let project = Project::new();
        publish(&project, way, 0);
        project
            .write("in/a", "1\ntoo long, first\n")
            .write("p.toml", four_kinds());
        let process = project.start(command);
        project.wait_for_read("p.toml", 2);

        publish(&project, way, 1);
        for (step, name, package) in STEPS {
            let [old, new] = [0, 1].map(|number| hash(&version(package, number)));
            process.wait_for_log(&format!(
                "p: swapped {step}, which was {name} 0.1.0 ({}) plugin={name} version=0.1.0 hash={new}\n",
                &old[..12]
            ));
        }
        let plugins = project.status("p.toml")["plugins"].take();
        assert_eq!(
            column(plugins.as_array().unwrap(), "hash"),
            STEPS.map(|(_, _, package)| hash(&version(package, 1)))
        );
        project.append("in/a", "2\ntoo long, second\n");
        project.wait_for_read("p.toml", 4);
        process
            .stop()
            .exits(0)
            .says("file-sink.wasm takes the place of the standard plugin");

        assert_eq!(project.read("out/lines"), "1\n2\n");
        let deciders: Vec<_> = project
            .dead_letters("p.toml")
            .iter()
            .map(|letter| letter["handler"].clone())
            .collect();
        assert_eq!(
            column(&deciders, "hash"),
            [0, 1].map(|number| hash(&version("skip", number)))
        );
        assert_eq!(column(&deciders, "version"), ["0.1.0"; 2]);
    }
}

#[test]
fn all_four_kinds_swap_by_cp() {
    swaps_all_four_kinds(Way::Copy);
}

#[test]
fn all_four_kinds_swap_by_mv() {
    swaps_all_four_kinds(Way::Move);
}

#[test]
fn all_four_kinds_swap_by_a_flipped_link() {
    swaps_all_four_kinds(Way::Flip);
}

#[test]
fn a_file_that_is_broken_or_gone_leaves_the_old_plugin_running() {
    let project = Project::new();
    publish(&project, Way::Move, 0);
    project.write("in/a", "0\n").write("p.toml", four_kinds());
    let process = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);

    let sink = version("file-sink", 0);
    let stays = format!(
        "refused a new sink, so file-sink 0.1.0 ({}) stays: ",
        &hash(&sink)[..12]
    );
    let cases: [(Option<&[u8]>, &str); 5] = [
        (Some(b""), "is empty"),
        (Some(&sink[..sink.len() - 1]), "is truncated"),
        (Some(b"text"), "is not WebAssembly"),
        (Some(&version("skip", 0)), "is a handler, but a sink is due"),
        (None, "is gone"),
    ];
    for (number, (wasm, why)) in (1..).zip(cases) {
        match wasm {
            Some(wasm) => drop(project.write("plugins/file-sink.wasm", wasm)),
            None => fs::remove_file(project.path("plugins/file-sink.wasm")).unwrap(),
        }
        process.wait_for_log(why);
        let log = process.log();
        let line = log.lines().find(|line| line.contains(why)).unwrap();
        assert!(line.contains(&stays), "{line}");
        assert!(
            wasm.is_none_or(|wasm| line.contains(&hash(wasm)[..12])),
            "{line}"
        );
        project.append("in/a", numbers(number..=number));
        project.wait_for_file("out/lines", &numbers(0..=number));
    }
    assert_eq!(process.count_in_log("refused"), cases.len());
}

#[test]
fn a_plugin_that_does_not_open_is_tried_once_for_each_copy() {
    // The transform will miss its key. The others do not know the standard plugins' settings.
    let cases = [
        ("source", "file-source", "rogue-source"),
        ("transform-1", "picky", "rogue-transform"),
        ("sink", "file-sink", "rogue-sink"),
        ("handler-1", "budget", "rogue-handler"),
    ];
    let project = Project::new();
    let pipeline = following()
        + &transform("picky", "act = 'read', target = 'keys/key', in_open = true")
        + "allow = { read = ['keys'] }\n"
        + &transform("pass", "")
        + &handler("budget", "max_skipped = 9");
    project
        .write("keys/key", "")
        .write("plugins/picky.wasm", version("rogue-transform", 0));
    project.write("plugins/pass.wasm", version("rogue-transform", 0));
    project.write("in/a", "0\n").write("p.toml", pipeline);
    let process = project.start("serve .");
    project.wait_for_read("p.toml", 1);
    fs::remove_file(project.path("keys/key")).unwrap();

    for (number, (step, name, package)) in (1..).zip(cases) {
        project.install(package, name);
        process.wait_for_log(&format!("refused a new {step}, so {name} 0.1.0"));
        project.write(
            "plugins/pass.wasm",
            version("rogue-transform", number as u8 % 2),
        );
        process.wait_for_count("swapped transform-2", number as usize);
        project.append("in/a", numbers(number..=number));
        project.wait_for_file("out/lines", &numbers(0..=number));
        assert_eq!(process.count_in_log("does not open"), number as usize);
    }
    project.install("rogue-sink", "file-sink");
    process.wait_for_count("refused a new sink", 2);
    project.write("plugins/file-sink.wasm", version("file-sink", 0));
    process.wait_for_log("swapped sink");
}

#[test]
fn handlers_follow_the_file_and_a_refused_edit_blocks_nothing() {
    for command in COMMANDS {
        let project = Project::new();
        project
            .write("in/a", "1\nfar too long\n2\n")
            .write("p.toml", following() + &retry_in_an_hour("rules"));
        let process = project.start(command);
        project.wait_for_state("p.toml", "retrying");

        project.write("p.toml", following() + &handler("rulez", ""));
        process.wait_for_log("refused the edit, so the version before it stays: ");
        process.wait_for_log("did you mean \"rules\"?");
        project.install("rogue-handler", "policy").write(
            "p.toml",
            following() + &handler("policy", "max_skipped = 0"),
        );
        process.wait_for_log("a handler does not open");
        project.write("plugins/file-sink.wasm", version("file-sink", 0));
        process.wait_for_log("swapped sink");
        assert_eq!(process.count_in_log("refused the edit"), 2);

        project.write("p.toml", following() + &handler("skip", ""));
        process.wait_for_log("the handlers are now: [skip 0.1.0 (");
        project.wait_for_read("p.toml", 3);
        assert_eq!(project.read("out/lines"), "1\n2\n");

        // An edit that only lacked the right plugin takes effect when that arrives.
        project.write(
            "p.toml",
            following() + &handler("policy", "max_skipped = 0"),
        );
        process.wait_for_count("a handler does not open", 2);
        project.install("budget", "policy");
        process.wait_for_log("the handlers are now: [policy 0.1.0 (");
        process.stop().exits(0);
    }
}

#[test]
fn run_takes_the_handlers_of_an_edit_and_leaves_the_rest() {
    let project = Project::new();
    project.write("in/a", "1\n").write("p.toml", following());
    let process = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);
    project.write(
        "p.toml",
        following().replace("out/lines", "out/other") + &handler("skip", ""),
    );
    process.wait_for_log("the other edits apply to the next run");
    process.wait_for_log("the handlers are now");
    project.append("in/a", "far too long\n2\n");
    project.wait_for_file("out/lines", "1\n2\n");
}

#[test]
fn a_swap_of_any_kind_cuts_short_a_wait_of_an_hour() {
    let project = Project::new();
    publish(&project, Way::Move, 0);
    let pipeline = following() + &transform("pass", "") + &retry_in_an_hour("policy");
    project
        .install("rules", "policy")
        .write("in/a", "1\nfar too long\n2\n")
        .write("p.toml", pipeline);
    let process = project.start("run p.toml");
    process.wait_for_log("retrying in 1h");
    for (attempt, (_, name, package)) in (2..).zip(STEPS) {
        let package = if package == "skip" { "rules" } else { package };
        project.write(&format!("plugins/{name}.wasm"), version(package, 1));
        process.wait_for_count("retrying in 1h", attempt);
    }
    project.write("p.toml", four_kinds().replace("policy", "skip"));
    project.wait_for_read("p.toml", 3);
    assert_eq!(project.read("out/lines"), "1\n2\n");
}

#[test]
fn a_damaged_cache_entry_is_rebuilt() {
    let project = Project::new();
    project.install("skip", "policy");
    let load = || {
        let mut command = project.command("plugins policy");
        command.env("PENSTOCK_CACHE", project.path("cache"));
        Running::spawn(command).finish().exits(0)
    };
    load();
    let entries: Vec<_> = fs::read_dir(project.path("cache")).unwrap().collect();
    let [Ok(entry)] = &entries[..] else {
        panic!("{entries:?}")
    };
    let mut code = fs::read(entry.path()).unwrap();
    code[1000] ^= 1;
    fs::write(entry.path(), code).unwrap();
    load().says("rebuilding the damaged cache entry");
    assert_eq!(load().stderr, "");
}

/// `PENSTOCK_TEST_SWAPS` sets how often each kind is swapped: 6 times or more.
#[test]
fn swaps_and_broken_files_under_load_leave_the_output_exact() {
    let rounds = std::env::var("PENSTOCK_TEST_SWAPS").map_or(6, |text| text.parse().unwrap());
    let project = Project::new();
    publish(&project, Way::Move, 0);
    project.write("in/a", "").write("p.toml", four_kinds());
    let process = project.start("serve .");
    project.wait_for_state("p.toml", "running");

    let (done, mut usage) = (AtomicBool::new(false), Vec::new());
    let blocks = std::thread::scope(|scope| {
        let feeder = scope.spawn(|| feed(&project, &done));
        let _stop = SetOnDrop(&done);
        wait_until("the first records", || {
            !project.read("out/lines").is_empty()
        });
        for round in 1..=rounds {
            if round % 3 == 0 {
                let (step, name, package) = STEPS[round / 3 % 4];
                let wasm = guest(package);
                let broken: [&[u8]; 3] = [&wasm[..wasm.len() - 1], b"text", b""];
                let refusal = format!("refused a new {step}");
                let before = process.count_in_log(&refusal);
                project.write(&format!("plugins/{name}.wasm"), broken[round / 12 % 3]);
                process.wait_for_count(&refusal, before + 1);
            }
            publish(&project, [Way::Copy, Way::Move][round / 2 % 2], round);
            process.wait_for_count("swapped ", 4 * round);
            if [2, rounds / 2, rounds].contains(&round) {
                usage.push((round, memory_and_files(process.pid())));
            }
        }
        done.store(true, Relaxed);
        feeder.join().unwrap()
    });
    project.wait_for_read("p.toml", blocks * (BLOCK + 1));
    let log = process.stop().exits(0).stderr;
    println!(
        "{} records; (round, (KiB, files)): {usage:?}",
        blocks * (BLOCK + 1)
    );

    assert!(
        project.read("out/lines") == numbers(1..=blocks * BLOCK),
        "the output differs"
    );
    let bad: Vec<_> = (0..blocks)
        .map(|block| format!("too long: {block}"))
        .collect();
    assert_eq!(column(&project.dead_letters("p.toml"), "value"), bad);
    assert!(!log.contains("failed at"), "{log}");
    let [_, (_, middle), (_, end)] = usage[..] else {
        panic!("too few rounds")
    };
    // The allocator's pools and a commit's files vary by this much. A leak grows with every swap.
    assert!(
        end.0 <= middle.0 + (64 << 10) && end.1 <= middle.1 + 8,
        "{usage:?}"
    );
}

/// Good lines between two bad ones.
const BLOCK: u64 = 1000;

/// Appends about 50,000 lines a second until `done`, and gives the number of blocks.
fn feed(project: &Project, done: &AtomicBool) -> u64 {
    let mut block = 0;
    while !done.load(Relaxed) {
        let lines = numbers(block * BLOCK + 1..=(block + 1) * BLOCK);
        project.append("in/a", format!("{lines}too long: {block}\n"));
        block += 1;
        std::thread::sleep(Duration::from_millis(20));
    }
    block
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Resident KiB, and open descriptors.
fn memory_and_files(pid: u32) -> (u64, usize) {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, resident) = status.split_once("VmRSS:").unwrap();
    let resident = resident.split_whitespace().next().unwrap().parse().unwrap();
    (
        resident,
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
    )
}
