//! Says why a guest stopped.

use penstock_core::{Error, code};
use wasmtime::component::ResourceTableError;
use wasmtime::{FrameInfo, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::engine::MAX_FRAMES;
use crate::imports::State;
use crate::limits::{self, MAX_HANDLES, MAX_TEXT_BYTES, cut};

/// Generic Rust functions have names that fill a screen, and a guest chooses its own.
const MAX_FRAME_BYTES: usize = 200;

/// How much of the end of stderr is quoted when it is not in a form that is known here.
const LAST_LINES: usize = 5;

/// The frames above this one are the same in every Rust panic.
const PANIC_FRAME: &str = "core::panicking::panic_fmt";

pub fn explain(trap: &wasmtime::Error, call: &str, state: &State) -> Error {
    // The guest broke the contract in a call to the host.
    if let Some(error) = trap.downcast_ref::<Error>() {
        return error.clone();
    }
    let words = LastWords::find(&state.stderr.recent());
    let cause = trap.root_cause().to_string();
    let error = if matches!(trap.downcast_ref(), Some(Trap::Interrupt)) {
        limits::out_of_cpu(&state.limits, call)
    } else if state.memory.refused {
        limits::out_of_memory(&state.limits)
    } else if matches!(trap.downcast_ref(), Some(ResourceTableError::Full)) {
        Error::misbehaved(format!(
            "the plugin holds more than {MAX_HANDLES} handles; it must close the files, sockets \
             and streams that it is done with"
        ))
    } else if cause.contains("fuel allocated for hostcalls") {
        // wasmtime keeps the type of this error to itself.
        let limit = limits::size(limits::transfer_limit(&state.limits) as u64);
        Error::misbehaved(format!(
            "the plugin passed the host more than {limit} at once; raise `limits.memory`"
        ))
    } else {
        let how = how_it_crashed(trap, cause, &words.message);
        let message = format!("the plugin crashed in `{call}`: {how}");
        Error::fatal(code::PLUGIN_CRASHED, cut(message, MAX_TEXT_BYTES))
    };
    match words.backtrace.or_else(|| trap.downcast_ref().map(list)) {
        Some(backtrace) => error.with_detail("backtrace", cut(backtrace, MAX_TEXT_BYTES)),
        None => error,
    }
}

fn how_it_crashed(trap: &wasmtime::Error, cause: String, said: &str) -> String {
    let frames = trap.downcast_ref::<WasmBacktrace>();
    let deep = frames.is_some_and(|frames| frames.frames().len() >= MAX_FRAMES.get());
    let how = match (trap.downcast_ref(), trap.downcast_ref()) {
        // This is how every language aborts, so the guest's own words say more.
        (Some(Trap::UnreachableCodeReached), _) if !said.is_empty() => return said.to_owned(),
        (Some(Trap::StackOverflow), _) => "stack overflow".to_owned(),
        // A guest keeps a second stack at the bottom of its memory, which may run out first.
        (Some(Trap::MemoryOutOfBounds), _) if deep => {
            "out of bounds memory access, probably a stack overflow".to_owned()
        }
        (_, Some(I32Exit(status))) => format!("it exited with status {status}"),
        _ => cause,
    };
    match said {
        "" => how,
        _ => format!("{how}, after it said: {said}"),
    }
}

fn list(backtrace: &WasmBacktrace) -> String {
    let name = |frame: &FrameInfo| match frame.func_name() {
        Some(name) => format!("{:#}", rustc_demangle::demangle(name)),
        None => format!("<function {}>", frame.func_index()),
    };
    let names = backtrace.frames().iter().map(name);
    let names: Vec<_> = names.map(|name| cut(name, MAX_FRAME_BYTES)).collect();
    let first = names.iter().position(|name| name == PANIC_FRAME);
    let runs = names[first.unwrap_or(0)..].chunk_by(|a, b| a == b);
    let lines = runs.map(|run| match run.len() {
        1 => run[0].clone(),
        count => format!("{} ({count} times)", run[0]),
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// What a guest's runtime printed as it died.
struct LastWords {
    message: String,
    /// An interpreter's own, which names the author's functions where the host's cannot.
    backtrace: Option<String>,
}

impl LastWords {
    fn find(lines: &[String]) -> Self {
        Self::python(lines)
            .or_else(|| Self::javascript(lines))
            .or_else(|| Self::rust(lines))
            .unwrap_or_else(|| Self {
                message: lines[lines.len().saturating_sub(LAST_LINES)..].join("; "),
                backtrace: None,
            })
    }

    fn python(lines: &[String]) -> Option<Self> {
        let is_heading = |line: &String| line.starts_with("Traceback (");
        let rest = &lines[lines.iter().rposition(is_heading)? + 1..];
        let (count, backtrace) = indented(rest);
        Some(Self {
            message: rest.get(count)?.clone(),
            backtrace: Some(backtrace),
        })
    }

    fn javascript(lines: &[String]) -> Option<Self> {
        let start = lines.iter().rposition(|line| line == "Stack:")?;
        Some(Self {
            message: lines[..start].last()?.clone(),
            backtrace: Some(indented(&lines[start + 1..]).1),
        })
    }

    fn rust(lines: &[String]) -> Option<Self> {
        let (index, place) = lines.iter().enumerate().rev().find_map(|(index, line)| {
            let (_, place) = line.strip_prefix("thread ")?.split_once(" panicked at ")?;
            Some((index, place))
        })?;
        let text = lines[index + 1..].iter().map(String::as_str);
        let text = Vec::from_iter(text.filter(|line| !line.starts_with("note: run with")));
        Some(Self {
            message: format!("panicked at {place} {}", text.join("; ")),
            backtrace: None,
        })
    }
}

/// How many of the first lines are indented, and their text.
fn indented(lines: &[String]) -> (usize, String) {
    let frames = lines.iter().take_while(|line| line.starts_with(' '));
    let frames = Vec::from_iter(frames.map(|line| line.strip_prefix("  ").unwrap_or(line)));
    (frames.len(), frames.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_message_and_backtrace_of_each_language() {
        let cases = [
            (
                "hello|thread '<unnamed>' (1) panicked at src/lib.rs:7:5:|oh|no|note: run with X",
                ("panicked at src/lib.rs:7:5: oh; no", None),
            ),
            (
                "Traceback (most recent call last):|  File \"app.py\", line 6, in f|ValueError: oh|\
                 thread '<unnamed>' (1) panicked at runtime/src/lib.rs:1280:25:|Python threw",
                ("ValueError: oh", Some("File \"app.py\", line 6, in f")),
            ),
            (
                "hello|oh|Stack:|  f@app.js:2:44|Redirecting call to abort() to mozalloc_abort",
                ("oh", Some("f@app.js:2:44")),
            ),
            ("1|2|3|4|5|Stack", ("2; 3; 4; 5; Stack", None)),
            ("Stack:", ("Stack:", None)),
        ];
        for (stderr, expected) in cases {
            let lines: Vec<_> = stderr.split('|').map(str::to_owned).collect();
            let words = LastWords::find(&lines);
            assert_eq!((&*words.message, words.backtrace.as_deref()), expected);
        }
    }
}
