//! Tells the user which grant is missing. A guest sees only "permission denied" or "no such
//! file", so its own error cannot.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::text::json_line;
use penstock_core::{Endpoint, Error, Grants};
use rustix::fs::{StatVfsMountFlags, statvfs};
use serde_json::Value;

use super::log::Log;
use super::stdout::Stdout;
use crate::grants::{self, Setup, guest_name};
use crate::limits::MAX_TEXT_BYTES;
use crate::wire::{self, check};

/// How Rust, Python and C put the error for a path under none of the granted folders.
const NOT_FOUND: [&str; 2] = ["No such file or directory", "pre-opened file descriptor"];

/// And for one that leads out of its folder, or a write to a folder granted for reading.
const NOT_PERMITTED: &str = "Operation not permitted";

/// And for any failure of a write to an open file.
const IO_ERROR: &str = "I/O error";

pub struct Advice {
    grants: Grants,
    base: PathBuf,
    /// The strings among the settings, any of which may be a path.
    settings: Vec<String>,
    /// Whether a path is more likely meant for writing.
    writes: bool,
    log: Arc<Log>,
    stdout: Option<Stdout>,
    pending: Mutex<Pending>,
}

/// For the guest's next error.
#[derive(Default)]
struct Pending {
    refusal: Option<String>,
    request_failure: Option<String>,
}

impl Advice {
    pub fn new(setup: &Setup, writes: bool, log: Arc<Log>, stdout: Option<Stdout>) -> Self {
        Self {
            grants: setup.grants.clone(),
            base: setup.base.clone(),
            settings: strings(&setup.config),
            writes,
            log,
            stdout,
            pending: Mutex::default(),
        }
    }

    pub fn refuse_connection(&self, to: Endpoint) {
        let mut grants = self.grants.clone();
        grants.net.push(to.clone());
        let advice = to_allow(&grants);
        self.refuse(format!(
            "the sandbox refused a connection to {to}; {advice}"
        ));
    }

    pub fn refuse_listening(&self, at: SocketAddr) {
        let mut grants = self.grants.clone();
        grants.listen.push(at);
        let advice = match at.port() {
            0 => "a plugin may listen only on a port that `allow.listen` names".to_owned(),
            _ => to_allow(&grants),
        };
        self.refuse(format!("the sandbox refused to listen on {at}; {advice}"));
    }

    pub fn refuse_path(&self, path: &str, owner: &str) {
        let path = &path[..path.floor_char_boundary(MAX_TEXT_BYTES)];
        let refusal = format!("the sandbox refused {path:?}, since no grant reaches {owner}");
        self.refuse(refusal);
    }

    fn refuse(&self, refusal: String) {
        self.log.warn_once(&refusal);
        self.pending.lock().refusal = Some(refusal);
    }

    /// Why the guest's latest HTTP request failed, if it did.
    pub fn set_request_failure(&self, why: Option<String>) {
        self.pending.lock().request_failure = why;
    }

    /// An error from the guest, with whatever the host knows that explains it.
    pub fn error(&self, error: wire::Error) -> Error {
        let mut error = self.explain(check::error(error));
        let about_stdout = self.stdout.as_ref().and_then(Stdout::explain_failure);
        append(&mut error.message, about_stdout.map(str::to_owned));
        error
    }

    pub fn explain(&self, mut error: Error) -> Error {
        let advice = self
            .take_pending()
            .or_else(|| self.about_disks(&error.message))
            .or_else(|| self.about_paths(&error.message));
        append(&mut error.message, advice);
        error
    }

    /// A handler has no errors; it gives up with a reason. That may quote another plugin's error,
    /// so only a path from the handler's own settings calls for advice.
    pub fn explain_reason(&self, reason: &mut String) {
        let about_paths = || self.path_in(reason).and_then(|_| self.about_paths(reason));
        let advice = self.take_pending().or_else(about_paths);
        append(reason, advice);
    }

    fn take_pending(&self) -> Option<String> {
        let pending = std::mem::take(&mut *self.pending.lock());
        pending.refusal.or(pending.request_failure)
    }

    /// A file system can turn read-only under an open file.
    fn about_disks(&self, message: &str) -> Option<String> {
        let is_read_only = |folder: &&String| {
            statvfs(self.base.join(folder))
                .is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        let mut folders = (self.grants.write.iter()).filter(|_| message.contains(IO_ERROR));
        let folder = folders.find(is_read_only)?;
        Some(format!("{folder:?} is on a read-only file system"))
    }

    /// A guest's C library turns away a path under no granted folder without asking the host, so
    /// the words of the error are all there is to go on.
    fn about_paths(&self, message: &str) -> Option<String> {
        let not_found = NOT_FOUND.iter().any(|words| message.contains(words));
        let advised = message.contains("allow.") || message.contains("allow =");
        if advised || !(not_found || message.contains(NOT_PERMITTED)) {
            return None;
        }
        match self.path_in(message) {
            Some(path) if !self.is_granted(path) => {
                let folder = match Path::new(path).parent().and_then(Path::to_str) {
                    None | Some("") => ".",
                    Some(parent) => parent,
                };
                let mut grants = self.grants.clone();
                match self.writes {
                    true => grants.write.push(folder.to_owned()),
                    false => grants.read.push(folder.to_owned()),
                }
                let advice = to_allow(&grants);
                Some(format!("{path:?} is in no granted folder; {advice}"))
            }
            Some(_) if not_found => None,
            _ => Some(
                "a plugin can read only within `allow.read` and write only within `allow.write`, \
                 and cannot leave those folders by `..` or a symbolic link"
                    .to_owned(),
            ),
        }
    }

    /// The longest setting that looks like a path and stands in the message.
    fn path_in(&self, message: &str) -> Option<&String> {
        let is_path = |text: &&String| text.len() > 1 && text.contains(['/', '.']);
        let paths = self.settings.iter().filter(is_path);
        let quoted = paths.filter(|path| message.contains(*path));
        quoted.max_by_key(|path| path.len())
    }

    fn is_granted(&self, path: &str) -> bool {
        let mut folders = self.grants.read.iter().chain(&self.grants.write);
        folders.any(|folder| {
            let rest = guest_name(path).strip_prefix(guest_name(folder));
            Path::new(folder).is_absolute() == Path::new(path).is_absolute()
                && rest.is_ok_and(|rest| !rest.starts_with(".."))
        })
    }
}

fn append(text: &mut String, advice: Option<String>) {
    if let Some(advice) = advice {
        text.push_str(if text.is_empty() { "" } else { "; " });
        text.push_str(&advice);
    }
}

fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(map) => map.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// Gives the whole `allow` line, so that it can be pasted over the old one.
fn to_allow(grants: &Grants) -> String {
    let mut entries = Vec::new();
    for (name, items) in grants::lists(grants) {
        if !items.is_empty() {
            let items: Vec<_> = items.iter().map(json_line).collect();
            entries.push(format!("{name} = [{}]", items.join(", ")));
        }
    }
    if grants.stdout {
        entries.push("stdout = true".to_owned());
    }
    format!("to allow it, set allow = {{ {} }}", entries.join(", "))
}
