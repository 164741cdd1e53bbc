//! The grammar of a pipeline file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use penstock_core::text::{add_secret, suggest};
use penstock_core::{Endpoint, Grants, Limits, Period, Size};
use penstock_engine::CommitPolicy;
use penstock_store::MAX_LETTER_BYTES;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::credentials::hide_typed;
use super::document::{ConfigError, Document};
use super::{Mismatch, Spec};

/// Room for a large inline schema. Anything larger is the wrong file.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(crate) struct PipelineFile {
    pub source: Table,
    pub transforms: Vec<Table>,
    pub sink: Table,
    pub handlers: Vec<Table>,
    pub dead_letters: Option<Table>,
    /// Whether the state folder keeps dead letters.
    pub keep_local: bool,
    /// The most that they may take there.
    pub max_letter_bytes: u64,
    pub commit: CommitPolicy,
}

/// A plugin's table, which remembers where its parts were written.
#[derive(Clone)]
pub(crate) struct Table {
    pub spec: Spec,
    document: Arc<Document>,
    /// By path within the table, as in `["config", "path"]`.
    offsets: Offsets,
}

type Offsets = BTreeMap<Vec<String>, usize>;
type Node<'a> = Spanned<DeValue<'a>>;
type Result<T> = std::result::Result<T, ConfigError>;

/// The file's stem.
pub(crate) fn pipeline_name(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

impl PipelineFile {
    pub fn text(path: &Path) -> Result<String> {
        penstock_core::text::read_text(path, MAX_FILE_BYTES).map_err(ConfigError)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = Self::text(path)?;
        Parser {
            document: Arc::new(Document {
                path: path.to_owned(),
                text,
            }),
            env: |name| std::env::var(name).ok(),
        }
        .file()
    }
}

impl Table {
    /// Points at the part that is to blame, or at the nearest around it that was written.
    pub fn error(&self, mismatch: &Mismatch) -> ConfigError {
        let offset = (0..=mismatch.path.len())
            .rev()
            .find_map(|len| self.offsets.get(&mismatch.path[..len]));
        self.document
            .error(offset.copied().unwrap_or(0), &mismatch.message)
    }
}

struct Parser {
    document: Arc<Document>,
    env: fn(&str) -> Option<String>,
}

impl Parser {
    fn file(&self) -> Result<PipelineFile> {
        let root = DeTable::parse(&self.document.text).map_err(|error| {
            self.document.error(
                error.span().map_or(0, |span| span.start),
                format!("this is not valid TOML: {}", error.message()),
            )
        })?;
        let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
        let [source, transform, sink, handler, dead_letters, commit] = self.keys(
            &root,
            "a pipeline file",
            [
                "source",
                "transform",
                "sink",
                "handler",
                "dead_letters",
                "commit",
            ],
        )?;
        let one = |node: Option<&Node>, name: &str| match node {
            Some(node) if node.get_ref().is_array() => Err(self.error(
                node,
                format!("a pipeline has one {name}; write [{name}] with single brackets"),
            )),
            Some(node) => self.table(node, &format!("[{name}]")),
            None => Err(self.document.error(
                0,
                format!("there is no [{name}] table; add one, with a `plugin`"),
            )),
        };
        let many = |node: Option<&Node>, name: &str| match node.map(|node| (node, node.get_ref())) {
            Some((_, DeValue::Array(tables))) => tables
                .iter()
                .map(|table| self.table(table, &format!("[[{name}]]")))
                .collect(),
            Some((node, _)) => Err(self.error(
                node,
                format!("there can be several; write [[{name}]] with double brackets"),
            )),
            None => Ok(Vec::new()),
        };
        let (dead_letters, keep_local, max_letter_bytes) = match dead_letters {
            Some(node) => self.dead_letters(node)?,
            None => (None, true, MAX_LETTER_BYTES),
        };
        Ok(PipelineFile {
            source: one(source, "source")?,
            transforms: many(transform, "transform")?,
            sink: one(sink, "sink")?,
            handlers: many(handler, "handler")?,
            dead_letters,
            keep_local,
            max_letter_bytes,
            commit: commit.map_or(Ok(CommitPolicy::default()), |node| self.commit(node))?,
        })
    }

    fn table(&self, node: &Node, name: &str) -> Result<Table> {
        let keys = self.keys(node, name, ["plugin", "config", "allow", "limits"])?;
        self.plugin(node, name, keys)
    }

    /// The sink, `keep_local` and `max_bytes`.
    fn dead_letters(&self, node: &Node) -> Result<(Option<Table>, bool, u64)> {
        let name = "[dead_letters]";
        let [keys @ .., keep_local, max_bytes] = self.keys(
            node,
            name,
            [
                "plugin",
                "config",
                "allow",
                "limits",
                "keep_local",
                "max_bytes",
            ],
        )?;
        let limit = self.or(max_bytes, Size(MAX_LETTER_BYTES))?.0;
        if max_bytes.is_some() && keep_local.is_none() && keys.iter().all(Option::is_none) {
            return Ok((None, true, limit));
        }
        let sink = self.plugin(node, name, keys)?;
        Ok((Some(sink), self.or(keep_local, false)?, limit))
    }

    fn plugin(
        &self,
        node: &Node,
        name: &str,
        [plugin, config, allow, limits]: [Option<&Node>; 4],
    ) -> Result<Table> {
        let plugin = plugin.ok_or_else(|| {
            self.error(
                node,
                format!("{name} names no plugin; add plugin = \"...\""),
            )
        })?;
        let mut offsets = Offsets::from([(Vec::new(), node.span().start)]);
        let mut whole = self.json(node, &mut Vec::new(), &mut offsets)?;
        let spec = Spec {
            name: self.value(plugin)?,
            config: match (config, whole["config"].take()) {
                (_, Value::Object(config)) => config,
                (Some(node), _) => {
                    return Err(self.error(
                        node,
                        "`config` must be a table, as in config = { path = \"...\" }",
                    ));
                }
                (None, _) => serde_json::Map::new(),
            },
            allow: allow.map_or(Ok(Grants::default()), |node| self.grants(node))?,
            limits: limits.map_or(Ok(Limits::default()), |node| self.limits(node))?,
        };
        Ok(Table {
            spec,
            document: self.document.clone(),
            offsets,
        })
    }

    fn grants(&self, node: &Node) -> Result<Grants> {
        let [read, write, net, env, stdout] =
            self.keys(node, "`allow`", ["read", "write", "net", "env", "stdout"])?;
        let texts = |node| {
            self.list(node)?
                .iter()
                .map(|item| self.value(item))
                .collect::<Result<Vec<String>>>()
        };
        let endpoint = |item: &Node| {
            let refusal = || {
                self.error(
                    item,
                    "write a host and a port, as in \"db.example.com:5432\" or \"[::1]:8080\"",
                )
            };
            parse_endpoint(&self.value::<String>(item)?).ok_or_else(refusal)
        };
        Ok(Grants {
            read: texts(read)?,
            write: texts(write)?,
            net: self
                .list(net)?
                .iter()
                .map(endpoint)
                .collect::<Result<_>>()?,
            env: texts(env)?,
            stdout: self.or(stdout, false)?,
        })
    }

    fn limits(&self, node: &Node) -> Result<Limits> {
        let [memory, cpu, call] = self.keys(node, "`limits`", ["memory", "cpu", "call"])?;
        let default = Limits::default();
        let time = |node: Option<&Node>, default| match (node, self.or(node, Period(default))?.0) {
            (Some(node), std::time::Duration::ZERO) => Err(self.error(
                node,
                "no call could meet this limit; give a time above zero",
            )),
            (_, time) => Ok(time),
        };
        Ok(Limits {
            memory: self.or(memory, Size(default.memory))?.0,
            cpu: time(cpu, default.cpu)?,
            call: time(call, default.call)?,
        })
    }

    fn commit(&self, node: &Node) -> Result<CommitPolicy> {
        let [interval, bytes, on_idle] =
            self.keys(node, "[commit]", ["interval", "bytes", "on_idle"])?;
        let default = CommitPolicy::default();
        Ok(CommitPolicy {
            interval: self.or(interval, Period(default.interval))?.0,
            bytes: self.or(bytes, Size(default.bytes))?.0,
            on_idle: self.or(on_idle, default.on_idle)?,
        })
    }

    /// The values of a table that may have only these keys.
    fn keys<'n, 't, const N: usize>(
        &self,
        node: &'n Node<'t>,
        name: &str,
        known: [&str; N],
    ) -> Result<[Option<&'n Node<'t>>; N]> {
        let table = node.get_ref().as_table().ok_or_else(|| {
            self.error(
                node,
                format!(
                    "{name} must be a table, with keys from: {}",
                    known.join(", ")
                ),
            )
        })?;
        let mut values = [None; N];
        for (key, value) in table {
            let Some(index) = known.iter().position(|known| known == key.get_ref()) else {
                let key_text = key.get_ref();
                return Err(self.document.error(
                    key.span().start,
                    format!(
                        "unknown key `{key_text}` in {name}; {}",
                        suggest(key_text, known)
                    ),
                ));
            };
            values[index] = Some(value);
        }
        Ok(values)
    }

    fn list<'n, 't>(&self, node: Option<&'n Node<'t>>) -> Result<&'n [Node<'t>]> {
        let Some(node) = node else { return Ok(&[]) };
        let refusal = || {
            self.error(
                node,
                "this must be a list; put it in brackets, as in [\"...\"]",
            )
        };
        Ok(node.get_ref().as_array().ok_or_else(refusal)?)
    }

    fn or<T: DeserializeOwned>(&self, node: Option<&Node>, default: T) -> Result<T> {
        node.map_or(Ok(default), |node| self.value(node))
    }

    fn value<T: DeserializeOwned>(&self, node: &Node) -> Result<T> {
        let json = self.json(node, &mut Vec::new(), &mut Offsets::new())?;
        serde_json::from_value(json).map_err(|error| self.error(node, error.to_string()))
    }

    fn json(&self, node: &Node, path: &mut Vec<String>, offsets: &mut Offsets) -> Result<Value> {
        let mut child = |key: String, offset: usize, node: &Node| {
            path.push(key);
            offsets.insert(path.clone(), offset);
            let value = self.json(node, path, offsets);
            value.map(|value| (path.pop().unwrap_or_default(), value))
        };
        let number = |number: Option<Value>| {
            number
                .filter(Value::is_number)
                .ok_or_else(|| self.error(node, "this number is out of range"))
        };
        match node.get_ref() {
            DeValue::String(text) => {
                hide_typed(path.last().map_or("", String::as_str), text);
                let expanded = self.expand(text).map(Value::from);
                expanded.map_err(|why| self.error(node, why))
            }
            DeValue::Integer(integer) => number(
                i64::from_str_radix(integer.as_str(), integer.radix())
                    .ok()
                    .map(Value::from),
            ),
            DeValue::Float(float) => number(float.as_str().parse::<f64>().ok().map(Value::from)),
            DeValue::Boolean(boolean) => Ok((*boolean).into()),
            DeValue::Datetime(time) => Ok(time.to_string().into()),
            DeValue::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| Ok(child(index.to_string(), item.span().start, item)?.1))
                .collect(),
            DeValue::Table(table) => table
                .iter()
                .map(|(key, value)| child(key.get_ref().to_string(), key.span().start, value))
                .collect(),
        }
    }

    /// Puts in each `${NAME}`. `$${` stands for `${` itself.
    fn expand(&self, mut text: &str) -> std::result::Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                text = after;
                continue;
            }
            let variable = after.split_once('}');
            let Some((name, rest)) = variable.filter(|(name, _)| is_variable_name(name)) else {
                return Err("write ${NAME} to read an environment variable, or $${ for the characters themselves".into());
            };
            let value = (self.env)(name).ok_or_else(|| {
                format!(
                    "the environment variable {name} is not set; set it, or write the value here"
                )
            })?;
            add_secret(name, &value);
            expanded.extend([before, &value]);
            text = rest;
        }
        Ok(expanded + text)
    }

    fn error(&self, node: &Node, message: impl AsRef<str>) -> ConfigError {
        self.document.error(node.span().start, message)
    }
}

pub(super) fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A value that was given elsewhere, read as in a file. An error calls that place `name`.
pub(crate) fn read_value(name: &str, value: &toml::Value) -> Result<Value> {
    let parser = Parser {
        document: Arc::new(Document {
            path: name.into(),
            text: value.to_string(),
        }),
        env: |name| std::env::var(name).ok(),
    };
    let node = DeValue::parse(&parser.document.text);
    parser.value(&node.map_err(|error| parser.document.error(0, error.message()))?)
}

pub(crate) fn parse_endpoint(text: &str) -> Option<Endpoint> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
    {
        Some(address) => address
            .parse::<std::net::Ipv6Addr>()
            .ok()
            .and(Some(address))?,
        None => Some(host).filter(|host| {
            !host.is_empty()
                && host
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-._".contains(c))
        })?,
    };
    Some(Endpoint {
        host: host.to_owned(),
        port: port.parse().ok().filter(|&port| port > 0)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Result<PipelineFile> {
        let text = format!("[sink]\nplugin = 'b'\n[source]\n{source}");
        let env = |name: &str| (name == "PASSWORD").then(|| "s3cret-${X}".to_owned());
        Parser {
            document: Arc::new(Document {
                path: "p.toml".into(),
                text,
            }),
            env,
        }
        .file()
    }

    #[test]
    fn values_reach_the_spec() {
        let file = parse(
            "plugin = 'a'\nconfig = { a = 'x${PASSWORD}$${Y}$1', b = [0x10, 1_000, 1.5] }\n\
             allow.net = ['[::1]:80', 'db:5432']\nlimits.memory = '64MiB'\n[commit]\nbytes = 5",
        );
        let PipelineFile {
            source: Table { spec, .. },
            commit,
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
                bytes: 5,
                ..CommitPolicy::default()
            }
        );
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
                "plugin = 'a'\nconfig = { a = '${A:-b}' }",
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
            let message = parse(source).err().expect(source).0;
            assert!(message.contains(expected), "{source}\n{message}");
        }
    }
}
