//! The grammar of a pipeline file.

use std::collections::BTreeSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use penstock_core::text::read_text;
use penstock_core::{Endpoint, Grants, Limits, Period, Size};
use penstock_engine::CommitPolicy;
use penstock_store::MAX_LETTER_BYTES;
use serde_json::Value;

use super::document::{ConfigError, Document, Node, Notes, Offsets, Result};
use super::pin::Pin;
use super::{Spec, SpecError, keys};

/// Room for a large inline schema. Anything larger is the wrong file.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(crate) struct PipelineFile {
    pub source: Table,
    pub transforms: Vec<Table>,
    pub sink: Table,
    pub handlers: Vec<Table>,
    pub dead_letters: Option<Table>,
    pub policy: Policy,
}

/// All that a pipeline file says besides its plugins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Policy {
    pub commit: CommitPolicy,
    /// Whether the state folder keeps dead letters.
    pub keep_local: bool,
    /// The most that they may take there.
    pub max_letter_bytes: u64,
}

/// A plugin's table, which remembers where its parts were written.
#[derive(Clone)]
pub(crate) struct Table {
    pub spec: Spec,
    document: Arc<Document>,
    offsets: Offsets,
}

/// The file's stem.
pub(crate) fn pipeline_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}

/// Names that start with a dot are editors' drafts and Kubernetes' bookkeeping.
pub(crate) fn pipeline_files(folder: &Path) -> std::io::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let is_toml = path.extension().is_some_and(|end| end == "toml");
        if is_toml && !pipeline_name(&path).starts_with('.') && path.is_file() {
            files.insert(path);
        }
    }
    Ok(files)
}

/// The folders that a pipeline file lets its plugins write, as far as that can be told. It reads
/// none of their settings, whose variables may not be set for this process.
pub(crate) fn write_grants(path: &Path) -> Vec<String> {
    let text = read_text(path, MAX_FILE_BYTES).unwrap_or_default();
    let file = Document::new(path.to_owned(), text);
    let Ok(root) = file.root() else {
        return Vec::new();
    };
    let values = root.get_ref().as_table().into_iter().flatten();
    let tables = values.flat_map(|(_, node)| items(node));
    let lists = tables.filter_map(|table| table.get_ref().get("allow")?.get_ref().get("write"));
    let folders = lists.flat_map(items);
    folders.filter_map(|node| file.value(node).ok()).collect()
}

/// Those of a list, or else the value itself.
fn items<'n, 't>(node: &'n Node<'t>) -> &'n [Node<'t>] {
    let list = node.get_ref().as_array();
    list.map_or(std::slice::from_ref(node), |list| list)
}

impl PipelineFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_FILE_BYTES).map_err(ConfigError::new)?;
        Self::parse(&Arc::new(Document::new(path.to_owned(), text)))
    }

    fn parse(file: &Arc<Document>) -> Result<Self> {
        let root = file.root()?;
        let [source, transform, sink, handler, dead_letters, commit] =
            file.keys(Some(&root), "a pipeline file", keys::FILE)?;
        let table = |node: &Node, name: &str| {
            Table::parse(file, node, name, file.keys(Some(node), name, keys::PLUGIN)?)
        };
        let one = |node: Option<&Node>, name: &str| match node {
            Some(node) if node.get_ref().is_array() => {
                let why = format!("a pipeline has one {name}; write [{name}] with single brackets");
                Err(file.error(node, why))
            }
            Some(node) => table(node, &format!("[{name}]")),
            None => {
                let why = format!("there is no [{name}] table; add one, with a `plugin`");
                Err(file.error_at(0, why))
            }
        };
        let many = |node: Option<&Node>, name: &str| match node {
            Some(node) if !node.get_ref().is_array() => {
                let why = format!("there can be several; write [[{name}]] with double brackets");
                Err(file.error(node, why))
            }
            _ => file.list(node, |node| table(node, &format!("[[{name}]]"))),
        };

        let [plugin @ .., keep_local, max_bytes] =
            file.keys(dead_letters, "[dead_letters]", keys::DEAD_LETTERS)?;
        let is_only_limit =
            max_bytes.is_some() && keep_local.is_none() && plugin.iter().all(Option::is_none);
        let dead_letters = (dead_letters.filter(|_| !is_only_limit))
            .map(|node| Table::parse(file, node, "[dead_letters]", plugin))
            .transpose()?;
        Ok(Self {
            source: one(source, "source")?,
            transforms: many(transform, "transform")?,
            sink: one(sink, "sink")?,
            handlers: many(handler, "handler")?,
            policy: Policy {
                commit: commit_policy(file, commit)?,
                keep_local: file.value_or(keep_local, dead_letters.is_none())?,
                max_letter_bytes: file.value_or(max_bytes, Size(MAX_LETTER_BYTES))?.0,
            },
            dead_letters,
        })
    }
}

impl Table {
    fn parse(
        file: &Arc<Document>,
        node: &Node,
        name: &str,
        [plugin, version, sha256, config, allow, limits]: [Option<&Node>; 6],
    ) -> Result<Self> {
        let unnamed = format!("{name} names no plugin; add plugin = \"...\"");
        let plugin = plugin.ok_or_else(|| file.error(node, unnamed))?;
        let mut notes = Notes::default();
        let mut whole = file.json(node, &[], &mut notes)?;
        let Notes {
            mut offsets,
            mut scalars,
        } = notes;
        offsets.insert(Vec::new(), node.span().start);
        // A setting's path starts within `config`.
        scalars.retain_mut(|scalar| scalar.path.remove(0) == "config");
        let spec = Spec {
            name: file.value(plugin)?,
            pin: Pin {
                version: file.value_or(version, None)?,
                sha256: file.value_or(sha256, None)?,
            },
            config: match (config, whole["config"].take()) {
                (_, Value::Object(config)) => config,
                (Some(node), _) => {
                    let why = "`config` must be a table, as in config = { path = \"...\" }";
                    return Err(file.error(node, why));
                }
                (None, _) => serde_json::Map::new(),
            },
            scalars,
            allow: parse_grants(file, allow)?,
            limits: parse_limits(file, limits)?,
        };
        Ok(Self {
            spec,
            document: file.clone(),
            offsets,
        })
    }

    /// Points at the part that is to blame, or at the nearest around it that was written.
    pub fn error(&self, SpecError { path, message }: SpecError) -> ConfigError {
        let offset = (0..=path.len()).rfind(|&len| self.offsets.contains_key(&path[..len]));
        let offset = offset.map_or(0, |len| self.offsets[&path[..len]]);
        self.document.error_at(offset, message)
    }
}

fn parse_grants(file: &Document, node: Option<&Node>) -> Result<Grants> {
    let [read, write, net, listen, env, stdout] = file.keys(node, "`allow`", keys::ALLOW)?;
    let text = |item: &Node| file.value::<String>(item);
    let endpoint = |item: &Node| parse_endpoint(&text(item)?).map_err(|why| file.error(item, why));
    Ok(Grants {
        read: file.list(read, text)?,
        write: file.list(write, text)?,
        net: file.list(net, endpoint)?,
        listen: file.list(listen, |item| {
            parse_address(&text(item)?).map_err(|why| file.error(item, why))
        })?,
        env: file.list(env, text)?,
        stdout: file.value_or(stdout, false)?,
    })
}

fn parse_limits(file: &Document, node: Option<&Node>) -> Result<Limits> {
    let [memory, cpu, call, state] = file.keys(node, "`limits`", keys::LIMITS)?;
    let default = Limits::default();
    let time = |node: &Node| time_limit(file.value(node)?).map_err(|why| file.error(node, why));
    Ok(Limits {
        memory: file.value_or(memory, Size(default.memory))?.0,
        cpu: cpu.map_or(Ok(default.cpu), time)?,
        call: call.map_or(Ok(default.call), time)?,
        state: file.value_or(state, Size(default.state))?.0,
    })
}

fn commit_policy(file: &Document, node: Option<&Node>) -> Result<CommitPolicy> {
    let [interval, bytes, on_idle] = file.keys(node, "[commit]", keys::COMMIT)?;
    Ok(CommitPolicy {
        interval: (file.value_or(interval, None::<Period>)?).map(|Period(time)| time),
        bytes: (file.value_or(bytes, None::<Size>)?).map(|Size(bytes)| bytes),
        on_idle: file.value_or(on_idle, None)?,
    })
}

pub(crate) fn time_limit(Period(time): Period) -> Result<Duration, &'static str> {
    match time {
        Duration::ZERO => Err("no call could meet this limit; give a time above zero"),
        time => Ok(time),
    }
}

/// A name could come to stand for an address that others can reach.
pub(crate) fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().ok().filter(|it: &SocketAddr| it.port() > 0);
    address.ok_or("write an IP address and a port, as in \"127.0.0.1:8080\", or \"0.0.0.0:8080\" for every interface")
}

pub(crate) fn parse_endpoint(text: &str) -> Result<Endpoint, &'static str> {
    const ADVICE: &str = "write a host and a port, as in \"db.example.com:5432\" or \"[::1]:8080\"";
    let (host, port) = text.rsplit_once(':').ok_or(ADVICE)?;
    let is_plain = |letter: char| letter.is_alphanumeric() || "-._".contains(letter);
    let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) if address.parse::<Ipv6Addr>().is_ok() => address.to_owned(),
        None if !host.is_empty() && host.chars().all(is_plain) => host.to_owned(),
        _ => return Err(ADVICE),
    };
    let port = port.parse().ok().filter(|&port| port > 0).ok_or(ADVICE)?;
    Ok(Endpoint { host, port })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Result<PipelineFile> {
        let text = format!("[sink]\nplugin = 'b'\n[source]\n{source}");
        let mut document = Document::new("p.toml".into(), text);
        document.env = |name| (name == "PASSWORD").then(|| "s3cret-${X}".to_owned());
        PipelineFile::parse(&Arc::new(document))
    }

    #[test]
    fn values_reach_the_spec() {
        let file = parse(
            "plugin = 'a'\nconfig = { a = 'x${PASSWORD}$${Y}$1', b = [0x10, 1_000, 1.5] }\n\
             allow.net = ['[::1]:80', 'db:5432']\nlimits.memory = '64MiB'\n[commit]\nbytes = '${BYTES:-5}'\n\
             on_idle = '${ON_IDLE:-false}'",
        );
        let PipelineFile {
            source: Table { spec, .. },
            policy: Policy { commit, .. },
            ..
        } = file.unwrap();
        assert_eq!(
            Value::from(spec.config),
            serde_json::json!({ "a": "xs3cret-${X}${Y}$1", "b": [16, 1000, 1.5] })
        );
        assert_eq!(
            spec.allow
                .net
                .iter()
                .map(Endpoint::to_string)
                .collect::<Vec<_>>(),
            ["[::1]:80", "db:5432"]
        );
        assert_eq!(
            spec.limits,
            Limits {
                memory: 64 << 20,
                ..Limits::default()
            }
        );
        assert_eq!(
            commit,
            CommitPolicy {
                bytes: Some(5),
                on_idle: Some(false),
                ..CommitPolicy::default()
            }
        );
    }

    #[test]
    fn a_file_in_no_unicode_encoding_is_refused_with_its_line() {
        for (bytes, expected) in [
            (&b"[sink]\n# caf\xe9\n"[..], "line 2 is not UTF-8"),
            (b"\xff\xfe#\0\n\0\0\xd8#\0", "line 2 is not UTF-16"),
            (b"\xfe\xff\0#\0", "line 1 is not UTF-16"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            let message = PipelineFile::read(file.path()).err().unwrap().to_string();
            assert!(message.contains(expected), "{message}");
            assert!(message.ends_with("as UTF-8"), "{message}");
        }
    }

    #[test]
    fn each_mistake_gets_its_place_and_its_remedy() {
        for (source, expected) in [
            (
                "plugn = 'a'",
                "p.toml:4:1: unknown key `plugn` in [source]; did you mean `plugin`?\n 4 | plugn = '*'\n   | ^",
            ),
            (
                "config = { password = 'abc', = }",
                "{ password = '***', = }",
            ),
            ("", "p.toml:3:1: [source] names no plugin"),
            ("plugin = a", "p.toml:4:10: this is not valid TOML"),
            (
                "plugin = 'a'\n[handler]\nplugin = 'c'",
                "5:1: there can be several; write [[handler]]",
            ),
            (
                "plugin = 'a'\n[[handlers]]",
                "5:3: unknown key `handlers` in a pipeline file; did you mean `handler`?",
            ),
            (
                "plugin = 'a'\nallow = { read = 'in' }",
                "5:18: this must be a list",
            ),
            (
                "plugin = 'a'\nallow = { net = ['http://db:80'] }",
                "5:18: write a host and a port",
            ),
            (
                "plugin = 'a'\nlimits = { cpu = 5 }",
                "5:18: 5 is not a duration",
            ),
            (
                "plugin = 'a'\nlimits = { cpu = '0s' }",
                "5:18: no call could meet this limit",
            ),
            (
                "plugin = 'a'\nlimits = { memory = '${PASSWORD}' }",
                "5:21: \"${PASSWORD}\" is not a size",
            ),
            (
                "plugin = 'a'\nconfig = { a = '${MISSING}' }",
                "5:16: the environment variable MISSING is not set",
            ),
            (
                "plugin = 'a'\nconfig = { a = '${A-b}' }",
                "5:16: write ${NAME}",
            ),
            (
                "plugin = 'a'\nconfig = { a = nan }",
                "5:16: this number is out of range",
            ),
            (
                "plugin = 'a'\nconfig = 'x'",
                "5:10: `config` must be a table",
            ),
        ] {
            let message = parse(source).err().expect(source).to_string();
            assert!(message.contains(expected), "{source}\n{message}");
        }
    }
}
