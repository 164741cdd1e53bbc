//! `file-sink` with files that roll.

use std::time::Duration;

use crate::support::*;

/// The content of each file in `out` that is not hidden, in the order of their names.
fn files(project: &Project) -> Vec<String> {
    let entries = project.path("out").read_dir().into_iter().flatten();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    let read = |name| project.read(&format!("out/{name}"));
    names.into_iter().map(read).collect()
}

fn pipeline(source: &str, roll: &str) -> String {
    let sink = file_sink(&format!("roll = {{ {roll} }}"));
    file_source(source) + &sink.replace("out/lines", "out/rows.csv")
}

fn records(ids: std::ops::Range<usize>) -> String {
    ids.map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// Each file has to be whole.
fn ids(project: &Project) -> Vec<usize> {
    let mut ids = Vec::new();
    for file in files(project) {
        let rows = file
            .strip_prefix("id\n")
            .unwrap()
            .strip_suffix('\n')
            .unwrap();
        ids.extend(rows.split('\n').map(|id| id.parse::<usize>().unwrap()));
    }
    ids
}

#[test]
fn a_file_appears_when_its_time_is_up_or_it_is_full_though_the_source_is_idle() {
    for roll in ["interval = '200ms'", "size = '1KiB', interval = '1h'"] {
        let project = Project::new();
        project.write("in/a", records(0..1000));
        project.write("p.toml", pipeline("follow = true", roll));
        let running = project.start("run p.toml");
        wait_until("the files", || ids(&project).len() > 700);
        running.stop().exits(0);
        assert_eq!(ids(&project), Vec::from_iter(0..1000));
    }
}

#[test]
fn files_are_whole_and_have_each_record_once_under_random_kills() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let (project, roll) = (Project::new(), "size = '1KiB', interval = '20ms'");
    project
        .write("in/a", "")
        .write("p.toml", pipeline("follow = true", roll));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..kills {
        project.append("in/a", records(round * 2000..(round + 1) * 2000));
        let entries = || project.path("out").read_dir().map_or(0, Iterator::count);
        let (before, running) = (entries(), project.start("run p.toml"));
        wait_until("the folder to change", || entries() != before);
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        assert_eq!(running.kill().code, None);
        let ids = ids(&project);
        assert!(ids == Vec::from_iter(0..ids.len()));
    }
    project
        .write("p.toml", pipeline("", roll))
        .run("run p.toml")
        .exits(0);
    assert!(ids(&project) == Vec::from_iter(0..kills * 2000));
    // The manifest is all else that is left.
    let entries = project.path("out").read_dir().unwrap().count();
    assert_eq!(entries, files(&project).len() + 1);
}
