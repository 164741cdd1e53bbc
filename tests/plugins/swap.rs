//! A running pipeline's handler goes from Rust to Python to JavaScript.

use std::fs;

use crate::author::shell;
use crate::support::*;

/// Feeds a pipeline a good record and a bad one at a time.
struct Feed<'a> {
    project: &'a Project,
    rounds: usize,
}

impl Feed<'_> {
    /// The bad record goes first, so that the good one shows that the handler has answered.
    fn round(&mut self) {
        self.rounds += 1;
        let good = format!("{}\n", self.rounds);
        self.project.append("in/a.txt", format!("bad {good}{good}"));
        wait_until("a record to get through", || {
            self.project.read("out/lines").ends_with(&good)
        });
    }
}

/// The host names the threads of a compile, which last as long as it does.
fn is_compiling(process: &Running) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).expect("this needs Linux");
    let mut names = threads
        .flatten()
        .flat_map(|thread| fs::read(thread.path().join("comm")));
    names.any(|name| name == b"compile\n")
}

#[test]
fn no_record_is_lost_and_records_flow_while_each_compiles() {
    let project = Project::new();
    for language in ["rust", "python", "js"] {
        let new = format!("penstock new handler {language}/guard --lang {language}");
        shell(
            &project,
            &format!("{new}; {language}/guard/build {language}"),
        )
        .exits(0);
    }
    let pipeline = file_source("follow = true")
        + &transform("json", "")
        + &file_sink("")
        + &handler("guard", "code = 'malformed-record'");
    project.write("p.toml", pipeline).write("in/a.txt", "");
    shell(&project, "mkdir plugins; mv rust/guard.wasm plugins").exits(0);

    let mut command = project.command("run p.toml");
    // An empty cache, so that each handler is really compiled.
    command.env("PENSTOCK_CACHE", project.path("cache"));
    let running = Running::spawn(command);
    let mut feed = Feed {
        project: &project,
        rounds: 0,
    };
    feed.round();
    for (swaps, language) in ["python", "js"].into_iter().enumerate() {
        shell(&project, &format!("mv {language}/guard.wasm plugins")).exits(0);
        let mut during = 0;
        wait_until("the swap", || {
            let began_during = is_compiling(&running);
            feed.round();
            during += usize::from(began_during && is_compiling(&running));
            running.log().matches("swapped handler-1").count() > swaps
        });
        println!("{during} rounds went through while the {language} handler compiled");
        assert!(
            during > 0,
            "nothing moved while the {language} handler compiled"
        );
        feed.round();
    }
    running.stop().exits(0);

    let numbers = || 1..=feed.rounds;
    assert_eq!(
        project.read("out/lines"),
        numbers().map(|n| format!("{n}\n")).collect::<String>()
    );
    let letters = project.dead_letters("p.toml");
    assert_eq!(
        column(&letters, "value"),
        numbers().map(|n| format!("bad {n}")).collect::<Vec<_>>()
    );
    let mut deciders: Vec<_> = letters
        .iter()
        .map(|letter| &letter["handler"]["hash"])
        .collect();
    deciders.dedup();
    assert_eq!(deciders.len(), 3, "{deciders:?}");
}
