//! Reads `schema_file`, and the files that it refers to.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use penstock_sdk::codecs::avro::Avro;
use penstock_sdk::codecs::protobuf;
use penstock_sdk::json::{Part, Tree};
use penstock_sdk::{Context, Error, Result};

use crate::definition::{Definition, File, Format};

/// A registry takes a quarter of this.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn read(
    format: Format,
    path: &str,
    references: &[String],
    context: &Context,
) -> Result<Definition> {
    let mut loader = Loader {
        format,
        context,
        started: HashSet::new(),
        done: Vec::new(),
    };
    for path in references {
        let text = loader.text(path.as_ref())?;
        let earlier = Vec::from_iter(loader.done.iter().map(|it| &*it.text));
        let avro = Avro::parse(&text, &earlier).map_err(|why| unusable(path, why))?;
        let name = Some(avro.name())
            .filter(|it| !it.is_empty())
            .unwrap_or(path)
            .to_owned();
        let needs = loader.names();
        loader.done.push(File { name, text, needs });
    }
    let name = Path::new(path).file_name().unwrap_or_default();
    let root = loader.file(name.to_string_lossy().into(), path.as_ref())?;
    let references = loader.done;
    Ok(Definition {
        format,
        references,
        root,
    })
}

pub fn unusable(path: impl AsRef<Path>, why: impl std::fmt::Display) -> Error {
    Error::invalid_config(format!(
        "the schema in {:?} is not usable: {why}",
        path.as_ref()
    ))
}

struct Loader<'a> {
    format: Format,
    context: &'a Context,
    started: HashSet<String>,
    done: Vec<File>,
}

impl Loader<'_> {
    fn file(&mut self, name: String, path: &Path) -> Result<File> {
        self.started.insert(name.clone());
        let text = self.text(path)?;
        let mut needs = match self.format {
            Format::Avro | Format::ConnectJson => self.names(),
            Format::Protobuf => {
                protobuf::imports(&name, &text).map_err(|why| unusable(path, why))?
            }
            Format::JsonSchema => {
                let mut tree = Tree::default();
                addresses(
                    tree.parse(text.as_bytes())
                        .map_err(|it| unusable(path, it.message))?,
                )
            }
        };
        needs.sort();
        needs.dedup();
        for need in needs
            .iter()
            .filter(|_| self.format != Format::Avro)
            .collect::<Vec<_>>()
        {
            // What is not found is reported with its place, when the schema is compiled.
            if !self.started.contains(need)
                && let Some(path) = self.find(need, path)
            {
                let file = self.file(need.clone(), &path)?;
                self.done.push(file);
            }
        }
        Ok(File { name, text, needs })
    }

    /// An import's path starts at the root of its project, which is some folder above the file.
    fn find(&self, name: &str, beside: &Path) -> Option<PathBuf> {
        let mut paths = beside
            .ancestors()
            .skip(1)
            .map(|folder| joined(folder, name));
        paths.find(|path| self.context.require_read(path).is_ok() && path.is_file())
    }

    fn names(&self) -> Vec<String> {
        self.done.iter().map(|it| it.name.clone()).collect()
    }

    fn text(&self, path: &Path) -> Result<String> {
        self.context.require_read(path)?;
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|why| {
                Error::invalid_config(format!("cannot read the schema in {path:?}: {why}"))
            })?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(unusable(
                path,
                format!("it has over {} MiB", MAX_FILE_BYTES >> 20),
            ));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(unusable(path, "it is not UTF-8; save it as that")),
        }
    }
}

/// The other files that a JSON Schema has a `$ref` to.
fn addresses(schema: Part<'_>) -> Vec<String> {
    let own = schema.string_at("$ref").unwrap_or_default();
    let own = own.split('#').next().filter(|it| !it.is_empty());
    let inner = schema.children().flat_map(addresses);
    inner.chain(own.map(String::from)).collect()
}

/// With no `..` left, since grants are compared by name.
fn joined(folder: &Path, name: &str) -> PathBuf {
    let mut path = folder.to_owned();
    for component in Path::new(name).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if path.pop() => {}
            other => path.push(other),
        }
    }
    path
}
