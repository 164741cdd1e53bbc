use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};

use crate::error::find_detail;
use crate::{Error, Result, State, Store};

/// Where a plugin runs and what it was granted.
///
/// The `require_` methods turn a missing grant into an error that shows the line to add. They
/// only explain: the host enforces grants whether or not they are called.
///
/// ```
/// let context = penstock_sdk::testing::context(&[]);
/// let error = context.require_read("in/*.csv").unwrap_err();
/// assert!(error.message.ends_with(r#"allow = { read = ["in"] }"#));
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Context {
    /// The pipeline's name.
    pub pipeline: String,
    /// This plugin's place in it: `source`, `sink`, `transform-1`, `handler-2`.
    pub step: String,
    /// Tells copies of one pipeline apart. Restarts keep it.
    pub instance: String,
    /// What else the host says, such as one `allow.read` entry for each such grant.
    pub details: Vec<(String, String)>,
    pub(crate) state: State,
    pub(crate) store: Store,
}

/// What a plugin is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To run in a pipeline.
    Pipeline,
    /// To serve a program's `Consumer` or `Producer`.
    Program,
    /// To replay dead letters.
    Replay,
    /// To show or move a stopped pipeline's positions. Nothing will be read.
    Inspect,
    /// To be tried on its own, by `penstock try`.
    Trial,
    /// To check its settings. See [`Context::is_check`].
    Check,
}

impl Context {
    /// What a source has saved besides its positions. Only a source may call this.
    pub fn state(&self) -> State {
        self.state.clone()
    }

    /// What a transform or a sink keeps between records. Only those may use it.
    pub fn store(&self) -> Store {
        self.store.clone()
    }

    /// The first detail of this name.
    pub fn detail(&self, name: &str) -> Option<&str> {
        find_detail(&self.details, name)
    }

    /// Whether the plugin is opened only to check its settings and grants. It must then create
    /// and change nothing, and only `close` follows.
    pub fn is_check(&self) -> bool {
        self.detail("check") == Some("true")
    }

    /// What the plugin is opened for. A purpose that this SDK does not know counts as a pipeline.
    pub fn purpose(&self) -> Purpose {
        match self.detail("purpose") {
            _ if self.is_check() => Purpose::Check,
            Some("program") => Purpose::Program,
            Some("replay") => Purpose::Replay,
            Some("inspect") => Purpose::Inspect,
            Some("trial") => Purpose::Trial,
            _ => Purpose::Pipeline,
        }
    }

    /// Fails unless a `read` or `write` grant covers this file, glob, or folder ending in `/`.
    pub fn require_read(&self, path: impl AsRef<Path>) -> Result<()> {
        self.require_path(path.as_ref(), "read", &["read", "write"])
    }

    /// Fails unless a `write` grant covers this file, or folder ending in `/`.
    pub fn require_write(&self, path: impl AsRef<Path>) -> Result<()> {
        self.require_path(path.as_ref(), "write", &["write"])
    }

    /// Fails unless a `net` grant names this host and port. An IPv6 address has no brackets.
    pub fn require_net(&self, host: &str, port: u16) -> Result<()> {
        let wanted = authority(host, port);
        let address = wanted.parse::<SocketAddr>().ok();
        let covers = |grant: &str| {
            grant.eq_ignore_ascii_case(&wanted)
                || (address.is_some() && grant.parse().ok() == address)
        };
        if self.grants("net").any(covers) {
            return Ok(());
        }
        Err(self.refusal(&format!("connect to {wanted}"), "net", &[&wanted]))
    }

    /// Fails unless a `listen` grant names this address.
    pub fn require_listen(&self, address: SocketAddr) -> Result<()> {
        if self
            .grants("listen")
            .any(|grant| grant.parse() == Ok(address))
        {
            return Ok(());
        }
        Err(self.refusal(
            &format!("listen on {address}"),
            "listen",
            &[&address.to_string()],
        ))
    }

    /// Fails unless `env` grants name all of these variables. Without a grant, one looks unset.
    pub fn require_env(&self, names: &[&str]) -> Result<()> {
        let is_missing = |name: &&str| !self.grants("env").any(|grant| grant == *name);
        match &Vec::from_iter(names.iter().copied().filter(is_missing))[..] {
            [] => Ok(()),
            missing => Err(self.refusal(&format!("read {}", missing.join(", ")), "env", missing)),
        }
    }

    /// Fails unless stdout was granted. Without the grant, what is printed goes to the log.
    pub fn require_stdout(&self) -> Result<()> {
        if self.detail("allow.stdout") == Some("true") {
            return Ok(());
        }
        Err(self.refusal("write to stdout", "stdout", &[]))
    }

    fn require_path(&self, path: &Path, kind: &str, covered_by: &[&str]) -> Result<()> {
        let covered = |path: &Path| {
            let mut grants = covered_by.iter().flat_map(|kind| self.grants(kind));
            grants.any(|grant| covers(Path::new(grant), path))
        };
        if covered(path) {
            return Ok(());
        }
        let mut error = self.refusal(&format!("{kind} {path:?}"), kind, &[&folder_to_grant(path)]);
        let direct = without_detours(path);
        if covered(&direct) {
            error.message = format!("{path:?} leaves its granted folder by `..`; write {direct:?}");
        }
        Err(error)
    }

    fn grants<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.details
            .iter()
            .filter(move |(name, _)| name.strip_prefix("allow.") == Some(kind))
            .map(|(_, value)| value.as_str())
    }

    /// The line holds the present grants too, so that it can replace the one in the file.
    fn refusal(&self, action: &str, missing_kind: &str, missing: &[&str]) -> Error {
        let mut entries = Vec::new();
        for kind in ["read", "write", "net", "listen", "env"] {
            let quoted: Vec<_> = self
                .grants(kind)
                .chain(missing.iter().copied().filter(|_| kind == missing_kind))
                .map(|grant| serde_json::Value::from(grant).to_string())
                .collect();
            if !quoted.is_empty() {
                entries.push(format!("{kind} = [{}]", quoted.join(", ")));
            }
        }
        if missing_kind == "stdout" || self.detail("allow.stdout") == Some("true") {
            entries.push("stdout = true".to_owned());
        }
        Error::invalid_config(format!(
            "this plugin may not {action}; to allow it, put this in its table: allow = {{ {} }}",
            entries.join(", ")
        ))
    }
}

/// `host:port`, with an IPv6 address in brackets.
pub(crate) fn authority(host: &str, port: u16) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}

/// Compares by name, as WASI does: the path must start as the grant does and then stay inside.
/// A relative grant never covers an absolute path, which WASI would quietly look up inside it.
fn covers(grant: &Path, path: &Path) -> bool {
    let named = |component: &Component<'_>| *component != Component::CurDir;
    let mut rest = path.components().filter(named);
    if !grant
        .components()
        .filter(named)
        .all(|part| rest.next() == Some(part))
    {
        return false;
    }
    rest.try_fold(0_usize, |depth, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    })
    .is_some()
}

fn folder_to_grant(path: &Path) -> String {
    let is_folder = path.to_string_lossy().ends_with('/');
    let folder = path.parent().filter(|_| !is_folder).unwrap_or(path);
    let is_glob = |name: &OsStr| name.to_string_lossy().contains(['*', '?', '[', '{']);
    let literal: PathBuf = (folder.components())
        .filter(|part| *part != Component::CurDir)
        .take_while(|part| !is_glob(part.as_os_str()))
        .collect();
    match literal.to_string_lossy() {
        name if name.is_empty() => ".".to_owned(),
        name => name.into_owned(),
    }
}

fn without_detours(path: &Path) -> PathBuf {
    let mut direct = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir && direct.file_name().is_some() {
            direct.pop();
        } else {
            direct.push(part);
        }
    }
    direct
}

#[cfg(test)]
mod tests {
    use super::Purpose;
    use crate::testing::context;

    #[test]
    fn the_purpose_comes_from_the_details() {
        for (detail, purpose) in [
            (("purpose", "pipeline"), Purpose::Pipeline),
            (("purpose", "program"), Purpose::Program),
            (("purpose", "replay"), Purpose::Replay),
            (("purpose", "inspect"), Purpose::Inspect),
            (("purpose", "trial"), Purpose::Trial),
            (("purpose", "something later"), Purpose::Pipeline),
            (("check", "true"), Purpose::Check),
        ] {
            assert_eq!(context(&[detail]).purpose(), purpose);
        }
    }

    #[test]
    fn a_grant_covers_only_what_lies_under_it() {
        for (grant, path, allowed) in [
            ("in", "in/a.csv", true),
            ("./in/", "in/x/../a.csv", true),
            ("in", "./in/*.csv", true),
            (".", "a.csv", true),
            ("../data", "../data/a", true),
            ("/data", "/data/a", true),
            ("/", "/data/a", true),
            ("in", "inbox/a", false),
            ("in", "in/../a", false),
            (".", "../a", false),
            (".", "/etc/a", false),
            ("data", "/data/a", false),
            ("/data", "data/a", false),
        ] {
            let result = context(&[("allow.read", grant)]).require_read(path);
            assert_eq!(result.is_ok(), allowed, "{grant} {path}");
        }
    }

    #[test]
    fn following_the_advice_works() {
        for (path, folder) in [
            ("a.csv", "."),
            ("./in/a.csv", "in"),
            ("in/", "in"),
            ("in/**/x/*.csv", "in"),
            ("../données/a", "../données"),
            ("/var/log/a", "/var/log"),
        ] {
            let error = context(&[]).require_read(path).unwrap_err();
            let line = format!("allow = {{ read = [\"{folder}\"] }}");
            assert!(error.message.ends_with(&line), "{error}");
            context(&[("allow.read", folder)])
                .require_read(path)
                .unwrap();
        }
    }

    #[test]
    fn the_advice_keeps_present_grants() {
        let context = context(&[("allow.read", "out"), ("allow.write", "a\"b")]);
        let error = context.require_write("out/x").unwrap_err();
        assert!(
            error
                .message
                .ends_with(r#"{ read = ["out"], write = ["a\"b", "out"] }"#)
        );
        context.require_read("a\"b/x").unwrap();
    }

    #[test]
    fn a_net_grant_covers_one_host_and_port() {
        let context = context(&[("allow.net", "DB.example:1"), ("allow.net", "[0::1]:2")]);
        context.require_net("db.example", 1).unwrap();
        context.require_net("::1", 2).unwrap();
        context.require_net("db.example", 2).unwrap_err();
        let error = context.require_net("::1", 1).unwrap_err();
        assert!(error.message.ends_with(r#""[0::1]:2", "[::1]:1"] }"#));
    }

    #[test]
    fn a_detour_is_named_as_such() {
        let error = context(&[("allow.read", "in")])
            .require_read("in/../in/a")
            .unwrap_err();
        assert!(error.message.ends_with(r#"write "in/a""#), "{error}");
    }
}
