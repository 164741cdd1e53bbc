//! The functions that give one value for their input and arguments. Those that take a filter, or
//! give several values, are in `prelude.jq`.

mod collections;
mod encodings;
mod math;
mod paths;
mod regex;
mod table;
mod text;
mod time;

pub use collections::{from_entries, to_entries};
pub use table::{Builtin, Call, Data, Scope, Trace};

pub const PRELUDE: &str = include_str!("prelude.jq");

pub fn all() -> impl Iterator<Item = &'static Builtin> {
    let tables = [
        collections::ALL,
        encodings::ALL,
        math::ALL,
        paths::ALL,
        regex::ALL,
        text::ALL,
        time::ALL,
    ];
    tables.into_iter().flatten()
}

/// Finds a mistake in a pattern or a time zone that the program spells out. An argument is `None`
/// if it is known only when the program runs.
pub fn check_arguments(name: &str, arguments: &[Option<String>]) -> crate::value::Outcome<()> {
    match (name, arguments) {
        ("test" | "match" | "capture" | "scan" | "splits", [Some(pattern)])
        | ("sub" | "gsub", [Some(pattern), _]) => regex::check(pattern, ""),
        (
            "test" | "match" | "capture" | "scan" | "splits" | "split",
            [Some(pattern), Some(flags)],
        )
        | ("sub" | "gsub", [Some(pattern), _, Some(flags)]) => regex::check(pattern, flags),
        ("todate" | "fromdate", [Some(zone)]) | ("strftime" | "strptime", [_, Some(zone)]) => {
            time::zone(&zone.as_str().into()).map(drop)
        }
        _ => Ok(()),
    }
}
