//! What a plugin project holds.

use penstock_core::Kind;

use super::Tree;
use super::embedded::{self, embed};
use crate::{connectors, registry};

/// Ample for a name, and far below any file system's limit.
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

pub(crate) struct Project<'a> {
    name: &'a str,
    kind: Kind,
    language: Language,
}

/// The template whose path has the kind's name between these two parts.
macro_rules! of_kind {
    ($kind:expr, $before:literal, $after:literal) => {
        match $kind {
            Kind::Source => embed!("guest-sdk/templates/", $before, "source", $after),
            Kind::Transform => embed!("guest-sdk/templates/", $before, "transform", $after),
            Kind::Sink => embed!("guest-sdk/templates/", $before, "sink", $after),
            Kind::Handler => embed!("guest-sdk/templates/", $before, "handler", $after),
        }
    };
}

impl<'a> Project<'a> {
    /// The name goes into a shell script, TOML and a crate's name as it is, so it must be plain.
    pub fn new(name: &'a str, kind: Kind, language: Language) -> Result<Self, String> {
        let plain = |character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '_');
        if name.len() > MAX_NAME_BYTES
            || !name.starts_with(|first: char| first.is_ascii_lowercase())
            || !name.chars().all(plain)
        {
            return Err(format!(
                "use up to {MAX_NAME_BYTES} lower-case letters, digits, `-` and `_`, starting with a letter"
            ));
        }
        if name == "penstock-sdk" || registry::is_standard(name) || connectors::find(name).is_some()
        {
            return Err("Penstock has a part of that name, so choose another".into());
        }
        Ok(Self {
            name,
            kind,
            language,
        })
    }

    /// The file that holds the plugin's own code.
    pub fn code(&self) -> &'static str {
        match self.language {
            Language::Rust => "src/lib.rs",
            Language::Python => "plugin.py",
            Language::Js => "plugin.js",
        }
    }

    pub fn tree(&self) -> Tree {
        let mut tree = Tree::default();
        let (sdk, test, steps) = match self.language {
            Language::Rust => {
                self.add_rust(&mut tree);
                ("sdk", "cargo test", embed!("guest-sdk/templates/rust/steps.sh"))
            }
            Language::Python => {
                self.add_python(&mut tree);
                (
                    "penstock_sdk",
                    "python3 -m unittest",
                    embed!("guest-sdk/templates/python/steps.sh"),
                )
            }
            Language::Js => {
                self.add_js(&mut tree);
                (
                    "penstock-sdk",
                    "node --test",
                    embed!("guest-sdk/templates/js/steps.sh"),
                )
            }
        };
        let readme = embed!("guest-sdk/templates/README.md.in")
            .replace("{{sdk}}", sdk)
            .replace("{{test}}", test);
        tree.add("README.md", self.fill(&readme));
        tree.add(
            "build",
            self.fill(&embed!("guest-sdk/templates/build.sh.in").replace("{{steps}}", steps)),
        );
        tree.add(
            "pipeline.toml",
            self.fill(of_kind!(self.kind, "pipelines/", ".toml")),
        );
        if self.kind != Kind::Source {
            tree.add("in/people.jsonl", embed!("guest-sdk/templates/people.jsonl"));
        }
        tree.add_all("wit", embedded::WIT);
        tree
    }

    fn add_rust(&self, tree: &mut Tree) {
        tree.add(self.code(), of_kind!(self.kind, "rust/", ".rs"));
        tree.add(".gitignore", embed!("guest-sdk/templates/rust/gitignore"));
        tree.add(
            "Cargo.toml",
            self.fill(embed!("guest-sdk/templates/rust/manifest.toml")),
        );
        // Pins the versions that the SDK is tested with. The first build drops the other entries.
        tree.add("Cargo.lock", embed!("plugins/Cargo.lock"));
        // At this depth, the SDK finds `wit` by the same path as in the repository.
        tree.add_all("sdk/rust/src", embedded::RUST_SDK);
        let manifest = embed!("guest-sdk/rust/Cargo.toml")
            .split_inclusive('\n')
            .filter(|line| !line.starts_with('#') && !line.starts_with("workspace ="));
        tree.add("sdk/rust/Cargo.toml", manifest.collect::<String>());
    }

    fn add_python(&self, tree: &mut Tree) {
        tree.add(self.code(), of_kind!(self.kind, "python/", "/plugin.py"));
        tree.add(
            "test_plugin.py",
            of_kind!(self.kind, "python/", "/test_plugin.py"),
        );
        tree.add(".gitignore", embed!("guest-sdk/templates/python/gitignore"));
        tree.add(
            "requirements.txt",
            embed!("guest-sdk/templates/python/requirements.txt"),
        );
        tree.add_all("penstock_sdk", embedded::PYTHON_SDK);
    }

    fn add_js(&self, tree: &mut Tree) {
        tree.add(self.code(), of_kind!(self.kind, "js/", "/plugin.js"));
        tree.add(
            "plugin.test.js",
            of_kind!(self.kind, "js/", "/plugin.test.js"),
        );
        tree.add(".gitignore", embed!("guest-sdk/templates/js/gitignore"));
        tree.add("package.json", embed!("guest-sdk/templates/js/package.json"));
        tree.add(
            "package-lock.json",
            embed!("guest-sdk/templates/js/package-lock.json"),
        );
        tree.add_all("penstock-sdk", embedded::JS_SDK);
    }

    fn fill(&self, template: &str) -> String {
        // The suffix keeps a name such as `match` or `core` from being the crate's.
        let library = format!("{}_plugin", self.name.replace('-', "_"));
        template
            .replace("{{name}}", self.name)
            .replace("{{library}}", &library)
            .replace("{{kind}}", &self.kind.to_string())
            .replace("{{code}}", self.code())
    }
}
