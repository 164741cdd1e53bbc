//! file-source with `follow`, in the real sandbox. Its own tests hold the finer cases.

use std::fs;
use std::io::Write as _;
use std::os::unix::fs::MetadataExt as _;

use crate::files::gzip;
use crate::support::*;

/// A project that follows `in/*.log`, where `in/app.log` holds `first`.
fn project_with(first: &str, settings: &str) -> Project {
    let project = Project::new();
    let source = file_source(&format!("follow = true, {settings}")).replace("in/*", "in/*.log");
    project
        .write("in/app.log", first)
        .write("p.toml", source + &file_sink(""));
    project
}

fn open_log(project: &Project) -> fs::File {
    let log = fs::File::options()
        .append(true)
        .open(project.path("in/app.log"));
    log.unwrap()
}

fn rename(project: &Project) {
    fs::rename(project.path("in/app.log"), project.path("in/app.log.1")).unwrap();
}

fn copy_and_truncate(project: &Project) {
    fs::copy(project.path("in/app.log"), project.path("in/app.log.1")).unwrap();
    fs::write(project.path("in/app.log"), "").unwrap();
}

fn rename_and_compress(project: &Project) {
    rename(project);
    project.write("in/app.log.1.gz", gzip(&project.read("in/app.log.1")));
    fs::remove_file(project.path("in/app.log.1")).unwrap();
}

fn saved_topics(project: &Project) -> Vec<String> {
    let mut lines = project.run("positions p.toml --json").exits(0).json_lines();
    lines.retain(|line| !line["id"].is_null());
    column(&lines, "topic")
}

/// Waits until the kernel tells the process of changes in a folder.
fn wait_for_watch(project: &Project, process: &Running, folder: &str) {
    let inode = format!(
        " ino:{:x} ",
        fs::metadata(project.path(folder)).unwrap().ino()
    );
    wait_until(&format!("a watch on {folder}"), || {
        let files = fs::read_dir(format!("/proc/{}/fdinfo", process.pid())).unwrap();
        let mut infos = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
        infos.any(|info| info.contains(&inode))
    });
}

#[test]
fn folders_that_appear_or_are_replaced_are_watched() {
    let project = Project::new();
    let source = file_source("follow = true").replace("in/*", "in/logs/**/*.log");
    project
        .write("in/other", "")
        .write("p.toml", source + &file_sink(""));
    let (process, mut expected) = (project.start("run p.toml"), String::new());
    wait_for_watch(&project, &process, "in");
    let changes: [&dyn Fn(); 4] = [
        &|| {},
        &|| fs::remove_dir_all(project.path("in/logs/today")).unwrap(),
        &|| fs::rename(project.path("in/logs"), project.path("in/old")).unwrap(),
        &|| fs::remove_dir_all(project.path("in/logs")).unwrap(),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let log = format!("in/logs/today/{number}.log");
        change();
        project.write(&log, "");
        wait_for_watch(&project, &process, "in/logs/today");
        for line in [format!("{number}a\n"), format!("{number}b\n")] {
            project.append(&log, &line);
            expected += &line;
            project.wait_for_file("out/lines", &expected);
        }
    }
}

#[test]
fn new_files_are_found_and_half_a_line_is_held_back() {
    let project = project_with("same\nhal", "");
    let mut writer = open_log(&project);
    let _process = project.start("run p.toml");
    project.wait_for_file("out/lines", "same\n");
    project.write("in/new.log", "same\n");
    project.wait_for_file("out/lines", "same\nsame\n");
    writer.write_all(b"f\n").unwrap();
    project.wait_for_file("out/lines", "same\nsame\nhalf\n");
}

#[test]
fn each_line_comes_once_across_rotation_running_or_stopped() {
    for rotate in [rename, copy_and_truncate, rename_and_compress] {
        for stopped in [false, true] {
            let project = project_with("head\n1\n", "");
            let mut process = project.start("run p.toml");
            project.wait_for_read("p.toml", 2);
            let change = || {
                project.append("in/app.log", "2\n");
                rotate(&project);
                // The new content starts like the old, and is longer.
                fs::write(project.path("in/app.log"), "head\n3\n4\n5\n").unwrap();
            };
            if stopped {
                process.stop().exits(0);
                change();
                process = project.start("run p.toml");
            } else {
                change();
            }
            project.wait_for_read("p.toml", 7);
            process.stop().exits(0);
            assert_eq!(project.read("out/lines"), "head\n1\n2\nhead\n3\n4\n5\n");
        }
    }
}

#[test]
fn a_log_that_was_rotated_out_of_reach_stops_until_a_seek() {
    let project = project_with("1\n", "");
    let process = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);
    process.stop().exits(0);
    project.append("in/app.log", "2\n");
    project.write("in/app.log", "3\n");
    for _ in 0..2 {
        project.run("run p.toml").exits(1).says("history-lost");
    }
    project.run("seek p.toml in/app.log=earliest").exits(0);
    let _process = project.start("run p.toml");
    project.wait_for_file("out/lines", "1\n3\n");
}

#[test]
fn a_second_worker_may_go_on_with_the_rotated_file() {
    for rotate in [rename, rename_and_compress] {
        let project = project_with("1\n", "");
        let mut worker = open_log(&project);
        let _process = project.start("run p.toml");
        project.wait_for_read("p.toml", 1);
        rotate(&project);
        project.write("in/app.log", "2\n");
        project.wait_for_read("p.toml", 2);
        // This one is delivered only after two quiet seconds.
        project.write("in/other.log", "3");
        project.wait_for_read("p.toml", 3);
        worker.write_all(b"4\n").unwrap();
        project.wait_for_read("p.toml", 4);
        project.append("in/app.log", "5\n");
        project.wait_for_file("out/lines", "1\n2\n3\n4\n5\n");
    }
}

#[test]
fn the_position_of_a_deleted_file_is_dropped() {
    let project = project_with("1\n", "");
    project.write("in/old.log", "2\n");
    let _process = project.start("run p.toml");
    project.wait_for_read("p.toml", 2);
    assert_eq!(saved_topics(&project), ["in/app.log", "in/old.log"]);
    fs::remove_file(project.path("in/old.log")).unwrap();
    wait_until("the position to go", || {
        saved_topics(&project) == ["in/app.log"]
    });
}

#[test]
fn latest_passes_over_only_what_the_first_run_finds() {
    let project = project_with("old\n", "start = 'latest'");
    let process = project.start("serve .");
    project.wait_for_state("p.toml", "running");
    wait_until("the first position", || !saved_topics(&project).is_empty());
    process.stop().exits(0);
    project.append("in/app.log", "1\n");
    project.write("in/new.log", "2\n");
    let _process = project.start("serve .");
    project.wait_for_file("out/lines", "1\n2\n");
}

#[test]
fn settle_waits_until_a_file_has_stopped_changing() {
    let project = project_with("uploading\nwith no line end", "settle = '1h'");
    let age = |name: &str| {
        let file = fs::File::options().write(true).open(project.path(name));
        file.unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    project.write("in/done.log", "done\n");
    age("in/done.log");
    let process = project.start("serve .");
    project.wait_for_read("p.toml", 1);
    assert_eq!(project.read("out/lines"), "done\n");
    project.write("p.toml", project.read("p.toml").replace("1h", "100ms"));
    project.wait_for_file("out/lines", "done\nuploading\nwith no line end\n");
    process.stop().exits(0);
}
