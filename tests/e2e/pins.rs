//! A pipeline that is pinned to a version or a build of a plugin runs no other.

use crate::support::live::*;
use crate::support::*;

fn pinned(pin: &str) -> String {
    following() + &handler("judge", "") + pin
}

#[test]
fn a_plugin_that_breaks_its_pin_does_not_load() {
    let project = Project::new();
    project.install("skip", "judge").write("in/a", "1\n");
    let build = hash(&guest("skip"));
    for pin in [
        "version = '0.1'".to_owned(),
        format!("version = '0.1.0'\nsha256 = '{}'", build.to_uppercase()),
    ] {
        project
            .write("p.toml", pinned(&pin))
            .run("check p.toml")
            .exits(0);
    }
    for (pin, found) in [("version = '0.10'", "0.1.0"), ("sha256 = 'ab'", &build)] {
        let check = project.write("p.toml", pinned(pin)).run("check p.toml");
        check
            .exits(2)
            .says("p.toml:12")
            .says(&format!("but the plugin has \"{found}\""));
    }
    let native = "[source]\nplugin = 'topic'\nversion = ''\nconfig = { topic = 't' }\n";
    project
        .write("p.toml", native.to_owned() + &file_sink(""))
        .run("check p.toml")
        .exits(2)
        .says("is native");
}

#[test]
fn a_swap_that_breaks_the_pin_is_refused_until_the_pin_is_changed() {
    let project = Project::new();
    let [old, new] = [version("skip", 1), version("transaction", 2)];
    let pin = |wasm| pinned(&format!("sha256 = '{}'", hash(wasm)));
    project
        .write("plugins/judge.wasm", &old)
        .write("in/a", "1\n")
        .write("p.toml", pin(&old));
    let _serving = project.start("serve .");
    project.wait_for_read("p.toml", 1);
    let status = || project.status("p.toml");

    project.write("plugins/judge.wasm", &new);
    wait_until("the refusal", || {
        status()["refused"]
            .to_string()
            .contains("is pinned to sha256")
    });
    project.append("in/a", "much too long\n");
    project.wait_for_read("p.toml", 2);
    assert_eq!(
        project.dead_letters("p.toml")[0]["handler"]["hash"],
        hash(&old)
    );

    project.write("p.toml", pin(&new));
    wait_until("the swap", || {
        status()["plugins"].to_string().contains(&hash(&new))
    });
}
