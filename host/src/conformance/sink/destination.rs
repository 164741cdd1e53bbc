//! Looks at what a sink has written, from outside the sink.

use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use bytesize::ByteSize;
use cap_std::fs::Dir;
use penstock_core::{Context, code};
use tokio::io::AsyncReadExt;

use crate::conformance::reading::Wanted;
use crate::conformance::rule::{Check, Subject, assume, unchecked};
use crate::connectors::Configured;
use crate::loaded::Loaded;
use crate::source_session::SourceSession;

/// All of it is read again for each rule, so a destination for a check should be a small one.
const MAX_BYTES: u64 = 64 << 20;

/// A guest can nest folders without end.
const MAX_DEPTH: usize = 32;

/// As long as a call to a plugin may take by default.
const COMMAND_TIME: Duration = Duration::from_secs(60);

/// All that the destination holds, as text in which to look for markers.
pub(super) async fn read_back(subject: &Subject<'_>) -> Check<String> {
    let advice = "give --read-back a command that prints what it wrote";
    let bytes = match (subject.read_back, subject.loaded) {
        (Some(command), _) => {
            let printed = tokio::time::timeout(COMMAND_TIME, run(command)).await;
            let printed = printed.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
            printed.map_err(|why| unchecked(format!("the --read-back command failed: {why}")))?
        }
        (None, Loaded::Component(_, setup)) => {
            let grants = &setup.grants;
            assume(
                grants.net.is_empty() && !grants.stdout && !grants.write.is_empty(),
                format!("its destination is not just its write grants; {advice}"),
            )?;
            let folders: Vec<_> = grants.write.iter().map(|it| setup.base.join(it)).collect();
            let read = tokio::task::spawn_blocking(move || read_folders(&folders)).await;
            let read = read.unwrap_or_else(|why| Err(why.into()));
            read.map_err(|why| unchecked(format!("cannot read its write grants: {why}")))?
        }
        (None, Loaded::Native(it)) if it.native.is_embedded() => {
            read_topic(it.clone(), subject.context).await?
        }
        (None, Loaded::Native(_)) => {
            let why = format!("its destination cannot be seen from here; {advice}");
            return Err(unchecked(why));
        }
    };
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn run(command: &str) -> io::Result<Vec<u8>> {
    let mut child = tokio::process::Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (stdout, mut printed) = (child.stdout.take().expect("it is piped"), Vec::new());
    stdout.take(MAX_BYTES + 1).read_to_end(&mut printed).await?;
    within_limit(&printed)?;
    match child.wait().await? {
        status if status.success() => Ok(printed),
        status => Err(io::Error::other(status.to_string())),
    }
}

fn read_folders(folders: &[PathBuf]) -> io::Result<Vec<u8>> {
    let mut seen = Vec::new();
    for folder in folders {
        // The first `open` would make it, but a check would be given a stand-in that we cannot see.
        std::fs::create_dir_all(folder)?;
        let dir = Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
        read_folder(&dir, folder, 0, &mut seen)?;
    }
    Ok(seen)
}

/// Adds the name and content of each file, hidden ones too. It follows no links.
fn read_folder(dir: &Dir, path: &Path, depth: usize, seen: &mut Vec<u8>) -> io::Result<()> {
    if depth > MAX_DEPTH {
        let why = format!("folders are nested more than {MAX_DEPTH} deep");
        return Err(io::Error::other(why));
    }
    let mut entries = dir.entries()?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(cap_std::fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (path.join(entry.file_name()), entry.file_type()?);
        seen.extend(format!("\n{}\n", path.display()).bytes());
        if kind.is_dir() {
            read_folder(&entry.open_dir()?, &path, depth + 1, seen)?;
        } else if kind.is_file() {
            entry.open()?.take(MAX_BYTES + 1).read_to_end(seen)?;
        }
        within_limit(seen)?;
    }
    Ok(())
}

fn within_limit(seen: &[u8]) -> io::Result<()> {
    if seen.len() as u64 > MAX_BYTES {
        let limit = ByteSize(MAX_BYTES);
        let why = format!("there is more than {limit}; use an empty destination");
        return Err(io::Error::other(why));
    }
    Ok(())
}

/// Reads an embedded topic through the same connector's source.
async fn read_topic(mut connector: Configured, context: &Context) -> Check<Vec<u8>> {
    let topic = connector.config["topic"].take();
    connector.config = serde_json::json!({ "topic": topic, "follow": false, "create": false });
    let mut session = match SourceSession::open(Loaded::Native(connector).source(), context).await {
        Err(error) if error.code == code::UNKNOWN_TOPIC => return Ok(b"no topic".to_vec()),
        opened => opened.map_err(|error| unchecked(format!("cannot read the topic: {error}")))?,
    };
    let all = Wanted {
        topic: None,
        count: usize::MAX,
        is_due: false,
    };
    let reading = session.read(all).await?;
    session.close().await;
    assume(reading.is_whole, "cannot read the topic to its end")?;
    let values = reading.records.into_iter().filter_map(|it| it.record.value);
    Ok(values.flatten().collect())
}
