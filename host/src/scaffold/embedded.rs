//! The files that are inside the binary.
//!
//! They are listed by name, so that nothing stray in a checkout gets in, and so that an edit
//! rebuilds this crate alone and not the standard plugins.

/// Paths, each with its content.
pub(super) type Files = &'static [(&'static str, &'static str)];

/// The text of a file, by its path from the repository's root.
macro_rules! embed {
    ($($path:expr),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../", $($path),+))
    };
}
pub(super) use embed;

macro_rules! folder {
    ($folder:literal: $($path:literal),+ $(,)?) => {
        &[$(($path, embed!($folder, "/", $path))),+]
    };
}

pub(super) const EXAMPLE: Files = folder!("examples/orders":
    "in/orders.csv",
    "orders.toml",
);

pub(super) const WIT: Files = folder!("wit":
    "declarations.wit",
    "handler.wit",
    "sink.wit",
    "source.wit",
    "state.wit",
    "tls.wit",
    "transform.wit",
    "types.wit",
);

pub(super) const RUST_SDK: Files = folder!("guest-sdk/rust/src":
    "bindings.rs",
    "columns.rs",
    "context.rs",
    "declaration.rs",
    "error.rs",
    "export/convert.rs",
    "export/macros.rs",
    "export/mod.rs",
    "handler.rs",
    "lib.rs",
    "net/mod.rs",
    "net/native.rs",
    "net/tls.rs",
    "net/wasi.rs",
    "record.rs",
    "settings.rs",
    "sink.rs",
    "source/batch.rs",
    "source/driver.rs",
    "source/ledger.rs",
    "source/mod.rs",
    "source/pull.rs",
    "source/queue.rs",
    "source/state.rs",
    "testing/mod.rs",
    "testing/source.rs",
    "transform.rs",
);

pub(super) const PYTHON_SDK: Files = folder!("guest-sdk/python/penstock_sdk":
    "__init__.py",
    "errors.py",
    "exports/__init__.py",
    "exports/columns.py",
    "exports/common.py",
    "exports/handler.py",
    "exports/sink.py",
    "exports/source.py",
    "exports/transform.py",
    "handler.py",
    "model.py",
    "project.py",
    "py.typed",
    "settings.py",
    "source.py",
    "stages.py",
    "state.py",
);

pub(super) const JS_SDK: Files = folder!("guest-sdk/js/penstock-sdk":
    "bundler.js",
    "entry.js",
    "errors.js",
    "exports/columns.js",
    "exports/common.js",
    "exports/handler.js",
    "exports/sink.js",
    "exports/source.js",
    "exports/transform.js",
    "exports/wire.d.ts",
    "handler.js",
    "index.js",
    "plugin.js",
    "record.js",
    "source.js",
    "stages.js",
    "state.js",
);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use super::*;

    fn walk(path: PathBuf) -> Vec<PathBuf> {
        match path.read_dir() {
            Ok(entries) => entries
                .flat_map(|entry| walk(entry.unwrap().path()))
                .collect(),
            Err(_) => vec![path],
        }
    }

    #[test]
    fn every_source_file_of_an_sdk_is_listed() {
        for (files, folder, extension) in [
            (WIT, "wit", "wit"),
            (RUST_SDK, "guest-sdk/rust/src", "rs"),
            (PYTHON_SDK, "guest-sdk/python/penstock_sdk", "py"),
            (JS_SDK, "guest-sdk/js/penstock-sdk", "js"),
        ] {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("..")
                .join(folder);
            let is_source = |path: &PathBuf| path.extension().is_some_and(|end| end == extension);
            let listed = files.iter().map(|(path, _)| folder.join(path));
            let listed: BTreeSet<_> = listed.filter(is_source).collect();
            let found: BTreeSet<_> = walk(folder).into_iter().filter(is_source).collect();
            assert_eq!(listed, found);
        }
    }
}
