//! `file-sink` with a template for its path.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

/// Random kills, unless `PENSTOCK_KILLS` asks for more.
const DEFAULT_KILLS: u64 = 6;

const FILES: u64 = 500;

fn sink(path: &str, settings: &str) -> String {
    format!(
        "[sink]\nplugin = 'file-sink'\nconfig = {{ path = '{path}', {settings} }}\nallow = {{ write = ['out'] }}\n"
    )
}

fn line(to: &str) -> String {
    format!("{}\n", json!({ "to": to }))
}

/// What is under a folder, but for the sink's own files.
fn files(project: &Project, folder: &str) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(project.path(folder)).unwrap().flatten() {
        let path = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            found.extend(files(project, &path));
        } else if !path.contains("/.penstock-") {
            found.insert(path.clone(), project.read(&path));
        }
    }
    found
}

#[test]
fn hostile_fields_never_leave_the_folder() {
    let project = Project::new();
    let taken = [
        ("a", "a"),
        ("../x", "%2E.%2Fx"),
        ("..", "%2E."),
        ("/", "%2F"),
        ("'\"\0", "%27%22%00"),
        (".penstock-1", "%2Epenstock-1"),
    ];
    let rejected = ["", &"x".repeat(256), &"x".repeat(5000), "folder", "file"].map(line);
    let rejected = rejected.concat() + "{}\ntext\n";
    let pipeline = file_source("") + &sink("out/in/{{ .to }}/x", "") + &handler("skip", "");
    project
        .write(
            "in/a",
            rejected.clone() + &taken.map(|it| line(it.0)).concat(),
        )
        .write("out/in/folder/x/kept", "")
        .write("out/in/file", "")
        .write("p.toml", pipeline);
    let mut expected = files(&project, "out");
    project.run("run p.toml").exits(0);
    expected.extend(taken.map(|(to, name)| (format!("out/in/{name}/x"), line(to))));
    assert_eq!(files(&project, "out"), expected);
    let letters = column(&project.dead_letters("p.toml"), "value");
    assert_eq!(letters, Vec::from_iter(rejected.lines()));
}

#[test]
fn a_check_refuses_a_missing_grant_single_braces_and_a_loop() {
    let project = Project::new();
    project.write("in/a", "").write("out/kept", "");
    let reading_out = file_source("").replace("'in", "'out");
    for (source, path, why) in [
        (file_source(""), "{{ .to }}/x", "may not write"),
        (file_source(""), "out{{ .to }}/x", "may not write"),
        (file_source(""), "out/{date}.log", "two braces"),
        (reading_out.clone(), "out/{{ .to }}.log", "come round again"),
    ] {
        project.write("p.toml", source + &sink(path, ""));
        let check = project.run("check p.toml");
        assert_ne!(check.code, Some(0), "{path}");
        check.says(why);
    }
    project.write("p.toml", reading_out + &sink("out/{{ .to }}/x", ""));
    project.run("check p.toml").exits(0);
    assert_eq!(fs::read_dir(project.path("out")).unwrap().count(), 1);
}

#[test]
fn too_many_destinations_stop_the_pipeline_until_the_limit_is_raised() {
    let project = Project::new();
    let pipeline = |limit| file_source("") + &sink("out/{{ .to }}", limit) + &handler("skip", "");
    project
        .write("in/a", ["a", "b", "c"].map(line).concat())
        .write("p.toml", pipeline("max_destinations = 2"));
    project.run("run p.toml").exits(2).says("max_destinations");
    project.write("p.toml", pipeline(""));
    project.run("run p.toml").exits(0);
    let expected = ["a", "b", "c"].map(|to| (format!("out/{to}"), line(to)));
    assert_eq!(files(&project, "out"), expected.into());
}

#[test]
fn a_path_is_edited_to_a_template_and_back() {
    let project = Project::new();
    for (round, path) in ["out/a", "out/{{ .to }}"].repeat(2).into_iter().enumerate() {
        project
            .write(&format!("in/{round}"), line("a"))
            .write("p.toml", file_source("") + &sink(path, ""));
        project.run("run p.toml").exits(0);
        assert_eq!(project.read("out/a"), line("a").repeat(round + 1));
    }
}

#[test]
fn a_template_has_one_writer_at_a_time_and_a_kill_undoes_nothing_of_the_next() {
    let project = Project::new();
    let output = sink("out/{{ .to }}", "");
    project
        .write("in/a", line("p") + &line("both"))
        .write("other/a", line("q") + &line("both"))
        .write("p.toml", file_source("follow = true") + &output)
        .write("q.toml", file_source("").replace("'in", "'other") + &output);
    let running = project.start("run p.toml");
    wait_until("the first commit", || committed(&project) == 2);
    project.run("run q.toml").exits(1).says("in-use");
    running.kill();
    project.run("run q.toml").exits(0);
    project.write("p.toml", file_source("") + &output);
    project.run("run p.toml").exits(0);
    let found = Vec::from_iter(files(&project, "out").into_values());
    assert_eq!(found, [line("both").repeat(2), line("p"), line("q")]);
}

#[test]
fn a_letter_that_lacks_the_field_is_not_lost() {
    let project = Project::new();
    let pipeline = |path| {
        let letters = sink(path, "format = 'envelope'").replace("[sink]", "[dead_letters]");
        file_source("") + &sink("out/{{ .to }}", "") + &letters + &handler("skip", "")
    };
    project
        .write("in/a", "text\n")
        .write("p.toml", pipeline("out/dead/{{ .to }}"));
    project.run("run p.toml");
    let kept = project.dead_letters("p.toml").len();
    project.write(
        "p.toml",
        pipeline("out/dead/{{ $headers.penstock.errors.step }}"),
    );
    project.run("run p.toml").exits(0);
    let sent = project.read("out/dead/sink");
    assert_eq!(kept + sent.matches(r#""value":"text""#).count(), 1);
}

fn committed(project: &Project) -> u64 {
    let read = project.query("SELECT read FROM pipelines WHERE name = 'p'");
    read.unwrap_or(0)
}

/// Each run gets new input for every file, and is killed a while after it begins to append.
#[test]
fn records_go_to_500_files_exactly_once_under_random_kills() {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let kills = setting("PENSTOCK_KILLS").unwrap_or(DEFAULT_KILLS);
    let mut random = fastrand::Rng::with_seed(setting("PENSTOCK_SEED").unwrap_or(1));
    let project = Project::new();
    let pipeline = |source| {
        file_source(source) + &sink("out/{{ .part }}/{{ .to }}.jsonl", "") + "[commit]\nbytes = 1\n"
    };
    let path = |to: u64| format!("out/{}/{to}.jsonl", to % 5);
    let mut expected = BTreeMap::from([(path(0), "there before\n".to_owned())]);
    project
        .write(&path(0), "there before")
        .write("in/a", "")
        .write("p.toml", pipeline("follow = true"));

    let mut pending = 0;
    for round in 0..kills {
        let mut input = String::new();
        for id in round * 2 * FILES..(round + 1) * 2 * FILES {
            let to = id % FILES;
            let line = format!("{}\n", json!({ "id": id, "part": to % 5, "to": to }));
            *expected.entry(path(to)).or_default() += &line;
            input += &line;
        }
        project.append("in/a", input);
        let watched = path(random.u64(..FILES));
        let before = project.read(&watched);
        let mut running = project.start("run p.toml");
        while project.read(&watched) == before && !running.has_ended() {
            std::thread::sleep(Duration::from_millis(1));
        }
        // At once, to land among the appends, or later, at any step of a commit.
        let most = [1, 20_000, 200_000][random.usize(..3)];
        std::thread::sleep(Duration::from_micros(random.u64(..most)));
        let killed = running.kill();
        assert_eq!(killed.code, None, "{}", killed.stderr);
        let in_commit = project.query("SELECT count(pending) FROM pipelines");
        pending += in_commit.unwrap();
    }
    project.write("p.toml", pipeline(""));
    project.run("run p.toml").exits(0);
    assert_eq!(expected.len() as u64, FILES);
    assert!(files(&project, "out") == expected);
    println!("{kills} kills, {pending} of them during a commit");
}
