//! What a plugin project holds.

use penstock_core::Kind;

use super::tree::{Tree, embed};
use crate::registry;

// `WIT`, `RUST_SDK`, `PYTHON_SDK` and `JS_SDK`: the source files that the build script found.
include!(concat!(env!("OUT_DIR"), "/sdks.rs"));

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

/// A template, by its path. With a kind, the path has the kind's name between two parts.
macro_rules! template {
    ($before:literal, $kind:expr, $after:literal) => {
        match $kind {
            Kind::Source => template!(concat!($before, "source", $after)),
            Kind::Transform => template!(concat!($before, "transform", $after)),
            Kind::Sink => template!(concat!($before, "sink", $after)),
            Kind::Handler => template!(concat!($before, "handler", $after)),
        }
    };
    ($path:expr) => {
        embed!("guest-sdk/templates/", $path)
    };
}

impl Language {
    pub(super) const ALL: [Self; 3] = [Self::Rust, Self::Python, Self::Js];

    /// The folder of a project that holds its copy of the SDK.
    pub(super) fn sdk(self) -> &'static str {
        match self {
            // At this depth, the SDK finds `wit` by the same path as in the repository.
            Self::Rust => "sdk/rust",
            Self::Python => "penstock_sdk",
            Self::Js => "penstock-sdk",
        }
    }

    /// The files of a project that are Penstock's, and not the author's: the SDK and the contract.
    pub(super) fn copies(self) -> Tree {
        let mut tree = Tree::default();
        tree.add_all("wit", WIT);
        match self {
            Self::Rust => {
                for (path, text) in RUST_SDK {
                    // The files of its tests stay behind, and `cargo fmt` would miss them.
                    let text = text.replace("mod tests;", "mod tests {}");
                    tree.add(format!("{}/src/{path}", self.sdk()), text);
                }
                let manifest = embed!("guest-sdk/rust/Cargo.toml")
                    .split_inclusive('\n')
                    .filter(|line| !line.starts_with('#') && !line.starts_with("workspace ="));
                tree.add(
                    format!("{}/Cargo.toml", self.sdk()),
                    manifest.collect::<String>(),
                );
            }
            Self::Python => {
                tree.add_all(self.sdk(), PYTHON_SDK);
                tree.add("wit/python.wit", template!("python/worlds.wit"));
            }
            Self::Js => {
                tree.add_all(self.sdk(), JS_SDK);
                tree.add("wit/js.wit", template!("js/worlds.wit"));
            }
        }
        tree
    }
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
        if name == "penstock-sdk" || registry::is_built_in(name) {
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
        let mut tree = self.language.copies();
        match self.language {
            Language::Rust => self.add_rust(&mut tree),
            Language::Python => self.add_python(&mut tree),
            Language::Js => self.add_js(&mut tree),
        }
        tree.add("README.md", self.fill(template!("README.md.in")));
        tree.add("build", self.fill(template!("build.sh.in")));
        let pipeline = template!("pipelines/", self.kind, ".toml");
        tree.add("pipeline.toml", self.fill(pipeline));
        if self.kind != Kind::Source {
            tree.add("in/people.jsonl", template!("people.jsonl"));
        }
        tree
    }

    fn add_rust(&self, tree: &mut Tree) {
        tree.add(self.code(), template!("rust/", self.kind, ".rs"));
        tree.add(".gitignore", template!("rust/gitignore"));
        tree.add("Cargo.toml", self.fill(template!("rust/manifest.toml")));
        // Pins the versions that the SDK is tested with. The first build drops the other entries.
        tree.add("Cargo.lock", embed!("plugins/Cargo.lock"));
    }

    fn add_python(&self, tree: &mut Tree) {
        tree.add(self.code(), template!("python/", self.kind, "/plugin.py"));
        let test = template!("python/", self.kind, "/test_plugin.py");
        tree.add("test_plugin.py", test);
        tree.add(".gitignore", template!("python/gitignore"));
        tree.add("requirements.txt", template!("python/requirements.txt"));
    }

    fn add_js(&self, tree: &mut Tree) {
        tree.add(self.code(), template!("js/", self.kind, "/plugin.js"));
        let test = template!("js/", self.kind, "/plugin.test.js");
        tree.add("plugin.test.js", test);
        tree.add(".gitignore", template!("js/gitignore"));
        tree.add("package.json", template!("js/package.json"));
        tree.add("package-lock.json", template!("js/package-lock.json"));
    }

    fn fill(&self, template: &str) -> String {
        let (test, steps) = match self.language {
            Language::Rust => ("cargo test", template!("rust/steps.sh")),
            Language::Python => (".venv/bin/python -m unittest", template!("python/steps.sh")),
            Language::Js => ("node --test", template!("js/steps.sh")),
        };
        // The suffix keeps a name such as `match` or `core` from being the crate's.
        let library = format!("{}_plugin", self.name.replace('-', "_"));
        template
            .replace("{{steps}}", steps)
            .replace("{{sdk}}", self.language.sdk())
            .replace("{{test}}", test)
            .replace("{{name}}", self.name)
            .replace("{{library}}", &library)
            .replace("{{kind}}", self.kind.name())
            .replace("{{code}}", self.code())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_has_every_module_of_the_rust_sdk_and_no_file_of_its_tests() {
        let Tree(files) = Project::new("a", Kind::Sink, Language::Rust)
            .unwrap()
            .tree();
        let has = |wanted: std::path::PathBuf| files.iter().any(|(path, _)| *path == wanted);
        assert!(has("sdk/rust/src/lib.rs".into()) && has("wit/types.wit".into()));
        for (path, text) in files.iter().filter(|(path, _)| path.starts_with("sdk")) {
            assert!(!path.with_extension("").iter().any(|part| part == "tests"));
            let folder = match path.ends_with("lib.rs") || path.ends_with("mod.rs") {
                true => path.parent().unwrap().to_owned(),
                false => path.with_extension(""),
            };
            for (above, line) in ["//"].into_iter().chain(text.lines()).zip(text.lines()) {
                let declared = line.strip_suffix(';').and_then(|it| it.split_once("mod "));
                let is_plain = !line.starts_with([' ', '/']) && !above.contains("path = ");
                if let Some((_, name)) = declared.filter(|_| is_plain) {
                    let files = [format!("{name}.rs"), format!("{name}/mod.rs")];
                    assert!(files.iter().any(|it| has(folder.join(it))), "{name}");
                }
            }
        }
    }

    #[test]
    fn the_other_sdks_come_with_their_types_and_subfolders() {
        for (files, wanted) in [
            (PYTHON_SDK, ["__init__.py", "py.typed", "exports/sink.py"]),
            (JS_SDK, ["index.js", "exports/wire.d.ts", "exports/sink.js"]),
        ] {
            for name in wanted {
                assert!(files.iter().any(|(path, _)| *path == name), "{name}");
            }
        }
    }

    #[test]
    fn the_names_of_optional_connectors_are_taken_in_any_build() {
        for name in crate::connectors::OPTIONAL {
            assert!(Project::new(name, Kind::Sink, Language::Rust).is_err());
        }
    }
}
