//! Follows docs/writing-plugins.md word for word, in an empty folder.
//!
//! A block whose first line is a comment with a path is saved there. In a `console` block each
//! `$` line is run and must succeed, and the lines under it must be in its output.

use crate::author::shell;
use crate::support::Project;

const GUIDE: &str = include_str!("../../docs/writing-plugins.md");

#[test]
fn works_as_written() {
    let project = Project::new();
    for block in GUIDE.split("\n```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        match language {
            "console" => format!("\n{text}")
                .split("\n$ ")
                .skip(1)
                .for_each(|step| run(&project, step)),
            "text" => {}
            _ => {
                let (_, path) = text.lines().next().unwrap().split_once(' ').unwrap();
                assert!(
                    project.path(path).is_file(),
                    "no scaffolded file {path:?} to replace"
                );
                project.write(path, format!("{text}\n"));
            }
        }
    }
    for name in ["meter", "drop-box", "repair"] {
        assert!(
            project
                .path(&format!("{name}/plugins/{name}.wasm"))
                .is_file()
        );
    }
}

fn run(project: &Project, step: &str) {
    let mut lines = step.lines();
    let command = lines.next().unwrap();
    let finished = shell(project, &format!("exec 2>&1; {command}"));
    let output = finished.stdout;
    assert_eq!(finished.code, Some(0), "$ {command}\n{output}");
    for line in lines {
        assert!(
            output.contains(line),
            "no {line:?} after\n$ {command}\n{output}"
        );
    }
}
