//! What an operator does: looks at a folder, pauses, starts over, checks, and mends letters.

mod api;
mod check;
mod control;
mod mending;
mod status;

use crate::support::*;

fn jq(program: &str) -> String {
    transform("jq", &format!("program = '''{program}'''"))
}

/// Read, delivered, filtered and skipped, and then the letters: stored, replayed and purged.
fn ledger(project: &Project) -> [u64; 7] {
    let status = project.status("p.toml");
    let records = ["read", "delivered", "filtered", "skipped"];
    let names = records
        .into_iter()
        .chain(["dead_letters", "replayed", "purged"]);
    let figures = Vec::from_iter(names.map(|name| status[name].as_u64().unwrap()));
    assert_eq!(figures[0], figures[1..4].iter().sum::<u64>(), "{status}");
    figures.try_into().unwrap()
}
