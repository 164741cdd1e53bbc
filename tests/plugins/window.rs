//! The manual's windows count each record once, under kills and among rejected records.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::author::{build_example, shell, start};
use crate::support::*;

const PAGE: &str = include_str!("../../docs/plugin-state.md");

const KILLS: u64 = 5;

/// More than one tick gives, and than one page of a scan holds.
const USERS: u64 = 2_500;

#[test]
fn python() {
    check("counts/plugin.py");
}

#[test]
fn javascript() {
    check("counts/plugin.js");
}

fn check(code: &str) {
    let project = &Project::new();
    build_example(project, PAGE, "transform", code);
    let write = |source, seconds| {
        let counts = transform("counts", &format!("field = 'user', seconds = {seconds}"));
        let rest = file_sink("") + &handler("skip", "") + "[commit]\ninterval = '20ms'\n";
        project.write("counts/p.toml", file_source(source) + &counts + &rest);
    };
    let users: String = (0..USERS)
        .map(|it| format!("{}\n", json!({ "user": format!("é/{it}") })))
        .collect();
    let add = || project.append("counts/in/a", format!("{users}not JSON\n{users}"));
    let written = || project.read("counts/out/lines");
    shell(project, "rm counts/in/*; touch counts/in/a").exits(0);

    write("follow = true", 1);
    for _ in 0..KILLS {
        add();
        let (before, running) = (written().len(), start(project, "run counts/p.toml"));
        wait_until("a window to close", || written().len() > before);
        running.kill();
    }
    // Only the end of the input closes these.
    write("", 1_000_000_000);
    add();
    shell(project, "penstock run counts/p.toml").exits(0);

    let mut totals = BTreeMap::<String, u64>::new();
    for line in written().lines() {
        let window: Value = serde_json::from_str(line).unwrap();
        *totals.entry(window["name"].to_string()).or_default() += window["count"].as_u64().unwrap();
    }
    assert_eq!(totals.len() as u64, USERS);
    assert!(
        totals.values().all(|&it| it == 2 * (KILLS + 1)),
        "{totals:?}"
    );
    assert_eq!(
        project.dead_letters("counts/p.toml").len() as u64,
        KILLS + 1
    );

    project.write("counts/sample", "{\"user\":\"a\"}\n{\"user\":\"b\"}\n");
    let flags = "--set field=user --set seconds=1000000000 --input sample --conformance";
    let tried = shell(project, &format!("cd counts; penstock try counts {flags}"));
    assert_eq!(tried.code, Some(0), "{}{}", tried.stdout, tried.stderr);
}
