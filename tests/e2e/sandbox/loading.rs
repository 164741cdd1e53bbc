//! Files that are no plugins, and the compile cache.

use std::fs;
use std::os::unix::fs::{PermissionsExt as _, symlink};

use crate::support::*;

const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

/// A project whose pipeline has the handler `suspect`, which is not there yet.
fn project() -> Project {
    let project = Project::new();
    let pipeline = file_source("") + &file_sink("") + &handler("suspect", "");
    project.write("in/a.txt", "one\n").write("p.toml", pipeline);
    project
}

/// The rogue handler, with one name changed throughout to another of the same length.
fn patched(from: &str, to: &str) -> Vec<u8> {
    let mut wasm = guest("rogue-handler");
    for start in 0..wasm.len() {
        if wasm[start..].starts_with(from.as_bytes()) {
            wasm[start..start + from.len()].copy_from_slice(to.as_bytes());
        }
    }
    wasm
}

#[test]
fn a_file_that_does_not_load_says_why() {
    let good = guest("rogue-handler");
    let project = project();
    for (content, words) in [
        (Vec::new(), "is empty"),
        (good[..3].to_vec(), "is truncated"),
        (good[..good.len() / 2].to_vec(), "is truncated"),
        (good[..good.len() - 1].to_vec(), "is truncated"),
        (b"<html>Not Found</html>".to_vec(), "is not WebAssembly"),
        (CORE_MODULE.to_vec(), "is a core module"),
        (
            [EMPTY_COMPONENT, b"\x01\x02no"].concat(),
            "is not a valid WebAssembly component",
        ),
        (EMPTY_COMPONENT.to_vec(), "exports no known interface"),
        (
            patched("@0.1.0", "@0.9.0"),
            "was built for an unknown interface version",
        ),
        (
            patched("wasi:cli/exit", "acme:cli/exit"),
            "needs an import that is missing",
        ),
        (
            patched("plugin/types", "plugin/queue"),
            "is a handler, but imports the queue",
        ),
        (
            patched("elapsed-ms", "elapsed-ns"),
            "does not match the plugin interface",
        ),
        (
            patched(r#""type":"object""#, r#""type":"oblong""#),
            "has a bad schema",
        ),
    ] {
        project.write("plugins/suspect.wasm", content);
        project
            .run("run p.toml")
            .exits(2)
            .says(&format!("suspect.wasm {words}"));
    }
}

#[test]
fn a_plugin_of_the_wrong_kind_says_what_it_is() {
    let project = project();
    project.install("rogue-sink", "suspect");
    project.run("run p.toml").exits(2).says("is a sink");
}

#[test]
fn a_missing_plugin_names_the_nearest() {
    let project = project();
    project.install("rogue-handler", "suspects");
    project
        .run("run p.toml")
        .exits(2)
        .says("did you mean \"suspects\"?");
}

#[test]
fn any_wasi_0_2_version_will_do() {
    let project = project();
    project.write("plugins/suspect.wasm", patched("@0.2.12", "@0.2.99"));
    assert!(fs::read(project.path("plugins/suspect.wasm")).unwrap() != guest("rogue-handler"));
    project.run("run p.toml").exits(0);
}

#[test]
fn a_huge_file_or_a_folder_is_refused() {
    let project = project();
    let path = project.path("plugins/suspect.wasm");
    fs::create_dir_all(&path).unwrap();
    project
        .run("run p.toml")
        .exits(2)
        .says("is not a regular file");
    fs::remove_dir(&path).unwrap();
    fs::File::create(&path).unwrap().set_len(1 << 30).unwrap();
    project
        .run("run p.toml")
        .exits(2)
        .says("is too large; the limit is 128");
}

#[test]
fn links_work_within_the_plugin_folder_only() {
    let project = project();
    project.write("plugins/..1/suspect.wasm", guest("rogue-handler"));
    project.write("elsewhere/suspect.wasm", guest("rogue-handler"));
    symlink("..data/suspect.wasm", project.path("plugins/suspect.wasm")).unwrap();
    symlink("..1", project.path("plugins/..data")).unwrap();
    project.run("run p.toml").exits(0);

    fs::remove_file(project.path("plugins/..data")).unwrap();
    symlink("../elsewhere", project.path("plugins/..data")).unwrap();
    project
        .run("run p.toml")
        .exits(2)
        .says("leads out of the plugin folder");
}

/// Loads one small plugin, with a cache that no other test shares.
fn load_with_own_cache(project: &Project) -> Finished {
    let mut command = project.command("plugins transaction");
    command.env("PENSTOCK_CACHE", project.path("cache"));
    Running::spawn(command).finish().exits(0)
}

#[test]
fn a_damaged_cache_entry_is_rebuilt() {
    let project = Project::new();
    load_with_own_cache(&project);
    let mode = fs::metadata(project.path("cache"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o700);
    let entry = fs::read_dir(project.path("cache"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let intact = fs::read(&entry).unwrap();

    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    for damaged in [&flipped[..], &intact[..intact.len() / 2], b""] {
        fs::write(&entry, damaged).unwrap();
        load_with_own_cache(&project).says("rebuilding the damaged cache entry");
        assert_eq!(load_with_own_cache(&project).stderr, "");
    }
}

#[test]
fn a_cache_that_others_can_write_is_not_used() {
    let project = Project::new();
    fs::create_dir(project.path("cache")).unwrap();
    fs::set_permissions(project.path("cache"), fs::Permissions::from_mode(0o777)).unwrap();
    load_with_own_cache(&project).says("cannot use the cache");
    assert_eq!(fs::read_dir(project.path("cache")).unwrap().count(), 0);
}
