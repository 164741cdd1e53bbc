//! `init`, `new` and `update`, short of building: tests/plugins does that.

use crate::support::*;

#[test]
fn init_writes_an_example_that_runs_as_it_advises() {
    for (command, file) in [("init", "orders.toml"), ("init a/b", "a/b/orders.toml")] {
        let project = Project::new();
        project.write(".git/HEAD", "");
        let run = format!("run {file}");
        project
            .run(command)
            .exits(0)
            .says(&format!("penstock {run}\n"));
        project
            .run(&run)
            .exits(0)
            .says("read 10, written 7, filtered 0, skipped 3");
    }
}

#[test]
fn a_folder_in_use_is_left_as_it_is() {
    for (command, expected) in [
        ("init", "`.` is not empty"),
        ("init mine", "`mine` is not empty"),
        ("new sink mine", "`mine` is not empty"),
        ("new sink mine/build", "`mine/build` is not a folder"),
    ] {
        let project = Project::new();
        project.write("mine/build", "my own");
        project.run(command).exits(2).says(expected);
        assert_eq!(project.read("mine/build"), "my own");
        for folder in ["", "mine"] {
            assert_eq!(project.path(folder).read_dir().unwrap().count(), 1);
        }
    }
}

#[test]
fn a_name_that_would_not_build_or_run_is_refused() {
    let long = "a".repeat(65);
    for (name, expected) in [
        ("Upper", "lower-case"),
        ("9lives", "starting with a letter"),
        ("a$(b)", "lower-case"),
        ("a\"b", "lower-case"),
        (".", "lower-case"),
        (&long, "up to 64"),
        ("file-source", "choose another"),
        ("topic", "choose another"),
        ("penstock-sdk", "choose another"),
    ] {
        let project = Project::new();
        project
            .run(&format!("new handler {name}"))
            .exits(2)
            .says(expected);
        assert_eq!(project.path("").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_missing_tool_gives_the_command_that_installs_it() {
    for (language, expected) in [
        ("rust", "rustup target add wasm32-wasip2"),
        ("python", "apt install python3-venv"),
        ("js", "apt install npm"),
    ] {
        let project = Project::new();
        project
            .run(&format!("new handler mine --lang {language}"))
            .exits(0);
        // The script's own needs, and no compiler.
        std::fs::create_dir(project.path("bin")).unwrap();
        for tool in ["dirname", "mkdir", "rm"] {
            let folders = std::env::var_os("PATH").unwrap();
            let mut paths = std::env::split_paths(&folders).map(|folder| folder.join(tool));
            let found = paths.find(|path| path.is_file()).unwrap();
            std::os::unix::fs::symlink(found, project.path("bin").join(tool)).unwrap();
        }
        let mut build = std::process::Command::new(project.path("mine/build"));
        build.env("PATH", project.path("bin"));
        Running::spawn(build).finish().exits(1).says(expected);
    }
}

#[test]
fn update_renews_the_copies_and_leaves_the_rest() {
    for (language, code, module) in [
        ("rust", "src/lib.rs", "sdk/rust/src/store.rs"),
        ("python", "plugin.py", "penstock_sdk/store.py"),
        ("js", "plugin.js", "penstock-sdk/store.js"),
    ] {
        let project = Project::new();
        project
            .run(&format!("new sink mine --lang {language}"))
            .exits(0);
        project.run("update mine").exits(0).says("is up to date");
        let [code, copy] = [code, module].map(|path| format!("mine/{path}"));
        let fresh = project.read(&copy);
        let own = [&*code, "mine/build", "mine/wit/own.wit"];
        for path in own {
            project.write(path, "my own");
        }
        project.write(&copy, "patched");
        std::fs::remove_file(project.path("mine/wit/store.wit")).unwrap();

        let updated = project.run("update mine").exits(0);
        updated
            .says(&format!("changed {module}\n"))
            .says("added   wit/store.wit\n");
        assert_eq!(project.read(&copy), fresh);
        assert_eq!(
            project.read(&format!("mine/.before-update/1/{module}")),
            "patched"
        );
        assert_eq!(own.map(|path| project.read(path)), ["my own"; 3]);
        project.run("update mine").exits(0).says("is up to date");
    }
}

#[test]
fn update_mends_what_would_stop_a_build() {
    let project = Project::new();
    for language in ["rust", "python", "js"] {
        project
            .run(&format!("new sink {language} --lang {language}"))
            .exits(0);
    }
    project.write("rust/sdk/rust/src/export.rs", "");
    project
        .run("update rust")
        .exits(0)
        .says("removed sdk/rust/src/export.rs");

    let tool = project.read("python/requirements.txt");
    let tool = tool
        .lines()
        .find(|line| line.starts_with("componentize-py"))
        .unwrap();
    project.write(
        "python/requirements.txt",
        "Requests==2.32.5\ncomponentize_py==0.1\nsix",
    );
    project.run("update python").exits(0);
    let expected = format!("Requests==2.32.5\n{tool}\nsix\ntzdata\n");
    assert_eq!(project.read("python/requirements.txt"), expected);

    let fresh = project.read("js/package.json").replace("private", "mine");
    project.write("js/package.json", fresh.replace("jco\": \"", "jco\": \"0"));
    project
        .run("update js")
        .exits(0)
        .says("npm install --prefix js");
    assert_eq!(project.read("js/package.json"), fresh);

    project
        .run("update")
        .exits(2)
        .says("`.` is no plugin project");
}
