//! The ways to misbehave that the test guests share. The guests use the raw bindings, since the
//! SDK would prevent much of this.

mod http;

use std::hint::black_box;
use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;

pub use bindings::penstock::plugin::types;
use types::{Batch, Cause, Column, Context, Error, HeaderColumns};

mod bindings {
    wit_bindgen::generate!({
        path: "../../../wit",
        inline: "package test:mischief; world shared { import penstock:plugin/types@0.1.0; }",
        generate_all,
        generate_unused_types: true,
    });
}

/// Generates the bindings of one of the contract's worlds, and describes the guest.
#[macro_export]
macro_rules! guest {
    ($guest:ident, $world:tt) => {
        wit_bindgen::generate!({
            path: "../../../wit",
            world: $world,
            with: { "penstock:plugin/types@0.1.0": mischief::types },
        });

        pub struct $guest;

        impl exports::penstock::plugin::metadata::Guest for $guest {
            fn describe() -> exports::penstock::plugin::metadata::Description {
                exports::penstock::plugin::metadata::Description {
                    version: env!("CARGO_PKG_VERSION").into(),
                    summary: env!("CARGO_PKG_DESCRIPTION").into(),
                    config_schema: r#"{"type":"object"}"#.into(),
                }
            }
        }

        #[cfg(target_arch = "wasm32")]
        export!($guest);
    };
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// With none, the guest behaves.
    pub act: Option<Act>,
    /// Act only on records that contain this.
    on: Option<String>,
    /// Act in `open` rather than on records.
    #[serde(default)]
    in_open: bool,
    /// The path, address or name to act on.
    #[serde(default)]
    target: String,
    /// How many records the source makes.
    #[serde(default)]
    pub count: u64,
    /// Where the sink writes.
    pub path: Option<String>,
    /// Where to wait to be killed: a moment that the guest names, and which time, from 1.
    park: Option<(String, u32)>,
    /// Whether to say what it is opened for, and what is acknowledged.
    #[serde(default)]
    verbose: bool,
    /// The source's topic.
    pub topic: Option<String>,
    // These are what the guest declares.
    location: Option<String>,
    #[serde(default)]
    pub unordered: bool,
    #[serde(default)]
    pub offsets: bool,
    pub commit_within_ms: Option<u32>,
    #[serde(default)]
    pub wants_resend: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Act {
    Panic,
    Exit,
    Spin,
    Sleep,
    /// Takes `DAWDLE` over each record.
    Dawdle,
    EatMemory,
    OverflowStack,
    FloodOutput,
    LeakHandles,
    HugeRandom,
    Overwrite,
    LongError,
    PanicInLocate,
    FloodLocations,
    // These fail if the sandbox refuses, and otherwise say what they got.
    Read,
    Write,
    Link,
    Env,
    Connect,
    Http,
    Listen,
    Udp,
    // These are up to each kind of guest.
    MalformedBatch,
    BadIndex,
    FloodErrors,
    IgnoreRoom,
    FallingIds,
    NewestFirst,
    Deadlock,
    LongTopic,
    LongToken,
    DropRepeats,
    Replace,
}

const DAWDLE: Duration = Duration::from_millis(30);

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub fn open(context: &Context) -> Result<(), Error> {
    let settings = serde_json::from_str(&context.config)
        .map_err(|why| error(Cause::Fatal, "invalid-config", why))?;
    assert!(SETTINGS.set(settings).is_ok(), "an instance is opened once");
    for (name, value) in &context.details {
        tell(&format!("{name} is {value}"));
    }
    let act = self::settings().act.filter(|_| self::settings().in_open);
    act.map_or(Ok(()), perform)
}

pub fn settings() -> &'static Settings {
    SETTINGS.get().expect("`open` comes first")
}

pub fn tell(line: &str) {
    if settings().verbose {
        eprintln!("{line}");
    }
}

/// The URIs to declare for the setting `location`. Bad settings are left for `open` to refuse.
pub fn locate(config: &str) -> Vec<String> {
    let Ok(Settings { act, location, .. }) = serde_json::from_str(config) else {
        return Vec::new();
    };
    match act {
        Some(Act::PanicInLocate) => panic!("the guest is lost"),
        Some(Act::FloodLocations) => (0..2000).map(|n| format!("shelf:{n}")).collect(),
        _ => location.into_iter().collect(),
    }
}

/// Says `parked` and waits for ever, if the settings ask for that at this moment.
pub fn pass(moment: &str) {
    static TIMES: AtomicU32 = AtomicU32::new(0);
    if let Some((wanted, time)) = &settings().park
        && wanted == moment
        && TIMES.fetch_add(1, Relaxed) + 1 == *time
    {
        eprintln!("parked");
        std::thread::sleep(Duration::from_secs(365 * 24 * 3600));
    }
}

/// Does what the settings ask on meeting these values, and gives the act for the guest to finish.
pub fn meet<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Result<Option<Act>, Error> {
    let Settings {
        act, on, in_open, ..
    } = settings();
    let marked = |on: &String| values.any(|value| String::from_utf8_lossy(value).contains(on));
    let act = act.filter(|_| !in_open && on.as_ref().is_none_or(marked));
    if act == Some(Act::Dawdle) {
        std::thread::sleep(DAWDLE * values.count() as u32);
    }
    act.map_or(Ok(()), perform).map(|()| act)
}

fn perform(act: Act) -> Result<(), Error> {
    let target = &settings().target;
    let got = attempt(act, target)
        .map_err(|why| error(Cause::Fatal, "refused", format!("{target}: {why}")))?;
    if let Some(got) = got {
        eprintln!("got {got}");
    }
    Ok(())
}

fn attempt(act: Act, target: &str) -> Result<Option<String>, Box<dyn std::error::Error>> {
    match act {
        Act::Panic => lose_temper(),
        Act::Exit => std::process::exit(1),
        Act::Spin => loop {
            black_box(());
        },
        Act::Sleep => std::thread::sleep(Duration::from_secs(365 * 24 * 3600)),
        Act::EatMemory => loop {
            black_box(vec![1u8; 1 << 20]).leak();
        },
        Act::OverflowStack => return Ok(Some(descend(0).to_string())),
        Act::FloodOutput => flood_output()?,
        Act::LeakHandles => loop {
            std::mem::forget(wasip2::cli::stderr::get_stderr());
        },
        Act::HugeRandom => drop(wasip2::random::random::get_random_bytes(1 << 30)),
        Act::Overwrite => overwrite()?,
        Act::LongError => return Err("é".repeat(1 << 20).into()),
        Act::Read => return Ok(Some(std::fs::read_to_string(target)?)),
        Act::Write => std::fs::write(target, "written")?,
        Act::Link => first_folder().symlink_at("..", target)?,
        Act::Env => return Ok(Some(std::env::var(target)?)),
        Act::Connect => {
            let mut greeting = String::new();
            TcpStream::connect(target)?.read_to_string(&mut greeting)?;
            return Ok(Some(greeting));
        }
        Act::Http => return Ok(Some(http::get(target)?.to_string())),
        Act::Listen => drop(TcpListener::bind(target)?),
        Act::Udp => drop(UdpSocket::bind(target)?),
        _ => {}
    }
    Ok(None)
}

#[inline(never)]
fn lose_temper() {
    panic!("the guest lost its temper");
}

fn descend(depth: u64) -> u64 {
    match black_box(depth) {
        u64::MAX => 0,
        _ => black_box(descend(depth + 1)) + 1,
    }
}

/// Many short lines, then 4 MiB with no line end.
fn flood_output() -> std::io::Result<()> {
    let lines = "chatter \x1b[31m\n".repeat(10_000);
    std::io::stdout().write_all(lines.as_bytes())?;
    std::io::stderr().write_all(lines.as_bytes())?;
    let endless = vec![b'x'; 1 << 20];
    (0..4).try_for_each(|_| std::io::stderr().write_all(&endless))
}

/// Hands a stream far more than it offered to take.
fn overwrite() -> Result<(), Box<dyn std::error::Error>> {
    let stream = wasip2::cli::stderr::get_stderr();
    let permit = usize::try_from(stream.check_write()?)?;
    Ok(stream.write(&vec![b'x'; permit * 16])?)
}

fn first_folder() -> wasip2::filesystem::types::Descriptor {
    wasip2::filesystem::preopens::get_directories().remove(0).0
}

pub fn error(cause: Cause, code: &str, message: impl ToString) -> Error {
    Error {
        cause,
        code: code.into(),
        message: message.to_string(),
        retry_after_ms: None,
        details: Vec::new(),
    }
}

pub fn values(batch: &Batch) -> impl Iterator<Item = &[u8]> {
    let Column { data, ends, .. } = &batch.values;
    let starts = [0].into_iter().chain(ends.iter().copied());
    starts
        .zip(ends)
        .map(|(start, &end)| &data[start as usize..end as usize])
}

/// A batch of records with ids and values only.
pub fn batch(topic: &str, records: &[(u64, String)]) -> Batch {
    let (mut ids, mut values) = (null(), null());
    for (id, value) in records {
        push(&mut ids, &id.to_be_bytes());
        push(&mut values, value.as_bytes());
    }
    Batch {
        topic: topic.into(),
        ids,
        keys: null(),
        values,
        headers: HeaderColumns {
            ends: Vec::new(),
            names: null(),
            values: null(),
        },
        timestamps: Vec::new(),
    }
}

/// Makes the last value end far beyond the data.
pub fn malform(batch: &mut Batch) {
    *batch.values.ends.last_mut().expect("there is a record") = u32::MAX;
}

fn push(column: &mut Column, item: &[u8]) {
    column.data.extend(item);
    column.ends.push(column.data.len() as u32);
}

fn null() -> Column {
    Column {
        data: Vec::new(),
        ends: Vec::new(),
        nulls: Vec::new(),
    }
}
