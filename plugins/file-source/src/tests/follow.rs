//! Following files as they grow, rotate and go.

use super::*;

fn follow(path: &str) -> Pipeline {
    Pipeline::new(path, json!({"follow": true}))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rotate {
    Rename,
    CopyTruncate,
    Compress,
    CopyCompress,
    DelayCompress,
}

impl Pipeline {
    /// As logrotate does it.
    fn rotate(&self, how: Rotate) {
        let exists = |name: &str| fs::exists(self.path(name)).unwrap();
        if how == Rotate::DelayCompress && exists("app.log.1") {
            self.compress("app.log.1");
        }
        for (number, end) in (1..9).rev().flat_map(|it| [(it, ""), (it, ".gz")]) {
            let older = format!("app.log.{number}{end}");
            if exists(&older) {
                self.rename(&older, &format!("app.log.{}{end}", number + 1));
            }
        }
        self.tick();
        match how {
            Rotate::CopyTruncate | Rotate::CopyCompress => {
                self.write("app.log.1", fs::read(self.path("app.log")).unwrap())
            }
            _ => self.rename("app.log", "app.log.1"),
        }
        self.tick();
        self.write("app.log", "");
        if matches!(how, Rotate::Compress | Rotate::CopyCompress) {
            self.compress("app.log.1");
        }
    }
}

/// Runs a case with each way to rotate, with the rotated names in and out of `path`, and with the
/// pipeline running and stopped. They mostly wait, so they run side by side.
fn each_rotation(case: impl Fn(&mut Pipeline, &dyn Fn(&mut Pipeline)) + Sync) {
    use Rotate::*;
    std::thread::scope(|scope| {
        for how in [Rename, CopyTruncate, Compress, CopyCompress, DelayCompress] {
            for path in ["app.log", "app.log*", "app.log{,.1}"] {
                for is_stopped in [false, true] {
                    let case = &case;
                    let run = move || {
                        let mut pipeline = follow(path);
                        case(&mut pipeline, &|pipeline| {
                            if is_stopped {
                                pipeline.stop();
                            }
                            pipeline.rotate(how);
                        });
                        assert_eq!(pipeline.run(), []);
                    };
                    let name = format!("{how:?}, {path}, stopped: {is_stopped}");
                    let thread = std::thread::Builder::new().name(name);
                    thread.spawn_scoped(scope, run).unwrap();
                }
            }
        }
    });
}

#[test]
fn rotation_gives_each_line_once() {
    each_rotation(|pipeline, rotate| {
        pipeline.write("app.log", "1\n");
        pipeline.expect(&["1"]);
        for round in 0..3 {
            let [old, new] = ["old", "new"].map(|word| format!("{word} {round} ").repeat(200));
            pipeline.append("app.log", format!("{old}\n"));
            rotate(pipeline);
            pipeline.append("app.log", format!("{new}\n"));
            pipeline.expect(&[&old, &new]);
        }
    });
}

#[test]
fn several_rotations_at_once_give_each_line_once() {
    each_rotation(|pipeline, rotate| {
        pipeline.write("app.log", "1\n");
        pipeline.expect(&["1"]);
        for line in ["2\n", "3\n", "", "4\n"] {
            pipeline.append("app.log", line);
            rotate(pipeline);
        }
        pipeline.append("app.log", "5\n");
        pipeline.expect(&["2", "3", "4", "5"]);
    });
}

#[test]
fn new_content_may_start_the_same() {
    for (read, unread, new) in [
        ("start a", "", "start b c"),
        ("start", "a", "start b"),
        ("", "a", "b"),
    ] {
        let lines = |words: &str| {
            words
                .split_whitespace()
                .map(|word| format!("{word}\n"))
                .collect::<String>()
        };
        each_rotation(|pipeline, rotate| {
            pipeline.write("app.log", lines(read));
            pipeline.expect(&Vec::from_iter(read.split_whitespace()));
            pipeline.append("app.log", lines(unread));
            rotate(pipeline);
            pipeline.append("app.log", lines(new));
            pipeline.expect(&Vec::from_iter(
                unread.split_whitespace().chain(new.split_whitespace()),
            ));
        });
    }
}

#[test]
fn a_crash_at_any_moment_of_a_rotation_loses_and_repeats_nothing() {
    each_rotation(|pipeline, rotate| {
        for line in ["1", "2"] {
            pipeline.append("app.log", format!("{line}\n"));
            pipeline.expect(&[line]);
            pipeline.append("app.log", format!("{line} late\n"));
            rotate(pipeline);
            pipeline.expect(&[&format!("{line} late")]);
        }
        pipeline.append("app.log", "3\n");
        pipeline.expect(&["3"]);
        pipeline.append("app.log", "4\n");
        rotate(pipeline);
        pipeline.append("app.log", "5\n");
        // With so little room, a turn ends after any write.
        pipeline.room = 1;
        let (mut all, mut commits) = (Vec::new(), Vec::new());
        let deadline = Instant::now() + Duration::from_secs(30);
        while all.len() < 2 {
            assert!(Instant::now() < deadline, "only {all:?} came");
            let (before, done) = (pipeline.checkpoint(), all.len());
            let (items, progress) = pipeline.turn();
            all.extend(texts(&items));
            let after = pipeline.checkpoint();
            if before.state != after.state {
                let positions = before.positions.clone();
                commits.push((
                    Checkpoint {
                        positions,
                        ..after.clone()
                    },
                    done,
                ));
            }
            if before.positions != after.positions {
                commits.push((after, all.len()));
            }
            if let Progress::Idle(time) = progress {
                std::thread::sleep(time);
            }
        }
        pipeline.room = 1 << 20;
        for (checkpoint, done) in commits {
            pipeline.restore(checkpoint);
            pipeline.expect(&Vec::from_iter(all[done..].iter().map(String::as_str)));
        }
    });
}

#[test]
fn a_writer_may_go_on_with_the_renamed_file() {
    let mut pipeline = follow("app.log");
    pipeline.write("app.log", "1\n");
    pipeline.expect(&["1"]);
    pipeline.rename("app.log", "app-2025-01-31.log");
    pipeline.age("app-2025-01-31.log");
    pipeline.write("app.log", "");
    pipeline.expect(&[]);
    pipeline.append("app-2025-01-31.log", "2\n3");
    pipeline.expect(&["2"]);
    pipeline.append("app.log", "4\n");
    pipeline.expect(&["3", "4"]);
}

#[test]
fn a_copy_is_not_read_before_the_truncation() {
    let mut pipeline = follow("app.log*");
    pipeline.write("app.log", "1\n2\n");
    pipeline.expect(&["1", "2"]);
    pipeline.write("app.log.1", "1\n2\n");
    pipeline.append("app.log", "3\n");
    pipeline.expect(&["3"]);
    pipeline.write("app.log", "4\n");
    pipeline.expect(&["4"]);
    assert_eq!(
        FileSource::display_id(&pipeline.saved[&pipeline.path("app.log.1")]),
        "line 2"
    );
}

#[test]
fn a_copy_of_a_file_that_is_itself_new_is_not_read_twice() {
    let mut pipeline = follow("app.log*");
    pipeline.write("app.log", "1\n");
    pipeline.write("app.log.1", "1\n");
    pipeline.expect(&["1"]);
    pipeline.write("app.log", "2\n");
    pipeline.expect(&["2"]);
}

#[test]
fn a_copy_made_in_the_same_tick_as_the_last_line_is_found() {
    let mut pipeline = follow("app.log");
    pipeline.write("app.log", "start\n");
    assert_eq!(texts(&pipeline.run()), ["start"]);
    pipeline.append("app.log", "unread\n");
    pipeline.write("app.log.1", "start\nunread\n");
    let copied = fs::metadata(pipeline.path("app.log.1"))
        .unwrap()
        .created()
        .unwrap();
    let log = File::options()
        .write(true)
        .open(pipeline.path("app.log"))
        .unwrap();
    log.set_modified(copied).unwrap();
    pipeline.try_open().unwrap();
    pipeline.write("app.log", "start\nx\n");
    pipeline.expect(&["unread", "start", "x"]);
}

#[test]
fn a_file_that_is_rotated_under_a_slow_reader_is_finished() {
    each_rotation(|pipeline, rotate| {
        let lines = Vec::from_iter((0..600).map(|number| format!("line {number:03}")));
        pipeline.write("app.log", lines[..200].join("\n") + "\n");
        pipeline.room = 1;
        assert_eq!(texts(&pipeline.next()), lines[..1]);
        rotate(pipeline);
        pipeline.append("app.log", lines[200..].join("\n") + "\n");
        pipeline.room = 1000;
        pipeline.expect(&Vec::from_iter(lines[1..].iter().map(String::as_str)));
    });
}

#[test]
fn a_record_can_be_retried_after_its_file_was_rotated() {
    let mut pipeline = follow("app.log");
    pipeline.write("app.log", "1\n2\n");
    let items = pipeline.drain();
    pipeline.rotate(Rotate::Rename);
    pipeline.append("app.log", "3\n");
    pipeline.expect(&["3"]);
    pipeline
        .seek("app.log", Position::At(items[1].id.clone()))
        .unwrap();
    pipeline.expect(&["2", "3"]);
}

#[test]
fn a_rotated_file_that_is_gone_stops_until_a_seek_and_hides_no_later_ones() {
    for later in [&["3"][..], &["2", "3"]] {
        let mut pipeline = follow("app.log");
        pipeline.write("app.log", "1\n");
        assert_eq!(texts(&pipeline.run()), ["1"]);
        for line in later {
            pipeline.rotate(Rotate::Compress);
            pipeline.append("app.log", format!("{line}\n"));
        }
        pipeline.remove(&format!("app.log.{}.gz", later.len()));
        for _ in 0..2 {
            assert!(pipeline.fails("history-lost").contains("app.log=earliest"));
        }
        pipeline.seek("app.log", Position::Earliest).unwrap();
        pipeline.stop();
        pipeline.expect(later);
    }
}

#[test]
fn a_missing_number_among_the_later_rotations_stops() {
    for (missing, rest) in [(1, ["2", "4"]), (2, ["3", "4"])] {
        let mut pipeline = follow("app.log");
        pipeline.write("app.log", "1\n");
        assert_eq!(texts(&pipeline.run()), ["1"]);
        for line in ["2\n", "3\n", "4\n"] {
            pipeline.rotate(Rotate::Compress);
            pipeline.append("app.log", line);
        }
        pipeline.remove(&format!("app.log.{missing}.gz"));
        for _ in 0..2 {
            assert!(pipeline.fails("history-lost").contains("lower number"));
        }
        pipeline.seek("app.log", Position::Earliest).unwrap();
        pipeline.stop();
        pipeline.expect(&rest);
    }
}

#[test]
fn late_lines_in_a_rotated_file_are_read_between_those_of_its_successor() {
    for is_stopped in [false, true] {
        let mut pipeline = follow("app.log");
        pipeline.write("app.log", "1\n");
        pipeline.expect(&["1"]);
        pipeline.rotate(Rotate::Rename);
        for number in 2..8 {
            if is_stopped {
                pipeline.stop();
            }
            pipeline.append(["app.log", "app.log.1"][number % 2], format!("{number}\n"));
            pipeline.expect(&[&number.to_string()]);
        }
        assert_eq!(pipeline.run(), []);
    }
}

#[test]
fn logs_that_are_rotated_and_deleted_behind_a_stuck_reader_are_read() {
    let mut pipeline = follow("app.log");
    pipeline.write("app.log", "1\n");
    pipeline.expect(&["1"]);
    pipeline.room = 0;
    for line in ["2\n", "3\n"] {
        pipeline.rotate(Rotate::Rename);
        pipeline.append("app.log", line);
        let backlog = |pipeline: &mut Pipeline| pipeline.topics()["app.log"].backlog;
        let before = backlog(&mut pipeline);
        while backlog(&mut pipeline) == before {
            assert_eq!(pipeline.turn().0, []);
        }
    }
    for name in ["app.log", "app.log.1", "app.log.2"] {
        pipeline.remove(name);
    }
    pipeline.room = 1000;
    pipeline.expect(&["2", "3"]);
}

#[test]
fn files_that_start_the_same_are_separate() {
    let mut pipeline = follow("*.log");
    pipeline.write("app.log", "start\n");
    pipeline.expect(&["start"]);
    pipeline.write("b.log", "start\n");
    pipeline.write("app-2.log", "start\nx\n");
    pipeline.append("app.log", "y\n");
    pipeline.expect(&["start", "start", "x", "y"]);
    pipeline.stop();
    pipeline.remove("b.log");
    pipeline.tick();
    pipeline.write("c.log", "start\n");
    pipeline.expect(&["start"]);
}

#[test]
fn a_renamed_file_keeps_its_position() {
    let mut pipeline = follow("**/*.log");
    pipeline.write("a.log", "1\n");
    pipeline.write("x/empty", "");
    pipeline.expect(&["1"]);
    pipeline.rename("a.log", "x/b.log");
    pipeline.append("x/b.log", "2\n");
    let items = pipeline.until(|pipeline, _| !pipeline.saved.contains_key(&pipeline.path("a.log")));
    assert_eq!(texts(&items), ["2"]);
    assert_eq!(
        (items[0].file.as_str(), items[0].line().as_str()),
        ("x/b.log", "line 2")
    );
}

#[test]
fn a_deleted_file_is_finished_and_then_forgotten() {
    let mut pipeline = follow("*.log");
    pipeline.write("a.log", "1\n");
    let first = pipeline.drain();
    pipeline.append("a.log", "2\n3");
    pipeline.remove("a.log");
    assert_eq!(
        texts(&pipeline.until(|pipeline, _| pipeline.saved.is_empty())),
        ["2", "3"]
    );
    assert!(pipeline.topics().is_empty());
    pipeline.write("a.log", "1\n");
    assert!(pipeline.next()[0].id > first[0].id);
}

#[test]
fn a_half_written_row_is_held_back() {
    let mut pipeline = follow("a.csv");
    let steps: [(&str, &[&str]); 6] = [
        ("Orders\na,", &[]),
        ("b\n", &[]),
        ("1,\"x\n", &[]),
        ("y\"\n2,", &[r#"{"a":"1","b":"x\ny"}"#]),
        ("\"z\n", &[]),
        (
            "3,4\n5,6\n",
            &[
                "malformed-record at line 5: 2,\"z",
                r#"{"a":"3","b":"4"}"#,
                r#"{"a":"5","b":"6"}"#,
            ],
        ),
    ];
    for (text, expected) in steps {
        pipeline.append("a.csv", text);
        pipeline.expect(expected);
    }
}

#[test]
fn start_at_latest_applies_to_the_first_run_only() {
    let latest = |path| Pipeline::new(path, json!({"follow": true, "start": "latest"}));
    let mut pipeline = latest("*.log");
    pipeline.write("a.log", "old\n".repeat(1000) + "ha");
    pipeline.expect(&[]);
    pipeline.append("a.log", "lf\n");
    let items = pipeline.until(|_, items| !items.is_empty());
    assert_eq!(
        (texts(&items), items[0].line()),
        (vec!["half".into()], "line 1001".into())
    );
    pipeline.stop();
    pipeline.append("a.log", "1\n");
    pipeline.write("b.log", "2\n");
    pipeline.expect(&["1", "2"]);

    for path in ["*.log", "a.log"] {
        let mut pipeline = latest(path);
        assert_eq!(pipeline.run(), []);
        assert_eq!(pipeline.run(), []);
        pipeline.write("a.log", "1\n");
        pipeline.expect(&["1"]);
    }
}

#[test]
fn settle_waits_for_an_upload_to_end() {
    for follows in [false, true] {
        let mut pipeline = Pipeline::new("*", json!({"follow": follows, "settle": "30s"}));
        pipeline.write("a", "1\n");
        pipeline.write("b", "2\n3");
        pipeline.age("b");
        pipeline.expect(&["2", "3"]);
        assert!(matches!(pipeline.turn(), (items, Progress::Idle(_)) if items.is_empty()));
        pipeline.stop();
        pipeline.append("a", "4");
        pipeline.config["settle"] = json!("100ms");
        pipeline.expect(&["1", "4"]);
        assert_eq!(pipeline.turn().1 == Progress::Finished, !follows);
    }
}

#[test]
fn a_file_that_is_uploaded_again_is_judged_when_it_has_settled() {
    let mut pipeline = Pipeline::new("a", json!({"follow": true, "settle": "30s"}));
    pipeline.write("a", "1\n2\n");
    pipeline.age("a");
    pipeline.expect(&["1", "2"]);
    pipeline.write("a", "1\n");
    pipeline.expect(&[]);
    pipeline.append("a", "2\n3\n");
    pipeline.stop();
    pipeline.age("a");
    pipeline.expect(&["3"]);
}

#[test]
fn a_followed_file_with_no_header_keeps_its_first_row() {
    let mut pipeline = Pipeline::new("a.csv", json!({"follow": true}));
    pipeline.write("a.csv", "7,x\n");
    assert_eq!(pipeline.run(), []);
    pipeline.append("a.csv", "8,y\n");
    assert!(pipeline.run()[0].text().contains("header_line = 0"));
    pipeline.config["header_line"] = json!(0);
    pipeline.config["columns"] = json!(["a", "b"]);
    pipeline.expect(&[r#"{"a":"7","b":"x"}"#, r#"{"a":"8","b":"y"}"#]);
}
