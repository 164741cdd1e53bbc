//! Each record is there once, and no upload is left open, whatever fails.

use std::sync::{Arc, Barrier};

use super::relay::{Fault, through};
use super::*;

fn is_completion(request: &str) -> bool {
    request.starts_with("POST") && request.contains("?uploadId=")
}

fn is_manifest(request: &str) -> bool {
    request.starts_with("PUT") && request.contains(".manifest")
}

fn pipeline(bucket: &Bucket, prefix: &str) -> String {
    file_source("") + &bucket.sink(&format!("{prefix}/{{{{ .part }}}}/"), "")
}

/// Kills a run once the `nth` of the chosen requests has met the fault. `p.toml` is then left with
/// the store's own address.
fn kill_at(
    project: &Project,
    bucket: &Bucket,
    prefix: &str,
    (is_chosen, nth, fault): (fn(&str) -> bool, u32, Fault),
) {
    let (barrier, mut count) = (Arc::new(Barrier::new(2)), 0);
    let (reached, has_reached) = std::sync::mpsc::channel();
    let choose = move |request: &str| {
        count += u32::from(is_chosen(request));
        (count == nth).then_some(fault)
    };
    let killed = barrier.clone();
    let relay = through(bucket, choose, move || {
        reached.send(()).unwrap();
        killed.wait();
    });
    let running = project
        .write("p.toml", pipeline(&relay, prefix))
        .start("run p.toml");
    wait_for("the request", || has_reached.try_recv().ok());
    assert_eq!(running.kill().code, None);
    barrier.wait();
    project.write("p.toml", pipeline(bucket, prefix));
}

pub fn the_sink_conforms(bucket: &Bucket) {
    let (project, Bucket { address, name }) = (Project::new(), bucket);
    let get = "curl -s --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user penstock:sluice-gate \
               -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'";
    let read_back = format!(
        "{get} 'http://{address}/{name}?list-type=2' | grep -o '<Key>part[^<]*' \
         | sed 's|<Key>|http://{address}/{name}/|' | xargs -r {get}"
    );
    let mut command = project.command(&format!(
        "try s3-sink --conformance --json --allow-net {address} --set url=s3://{name} \
         --set endpoint=http://{address} --set access_key_id=penstock \
         --set secret_access_key=sluice-gate"
    ));
    command.args(["--read-back", &read_back]);
    let tried = Running::spawn(command).finish();
    let results = column(&tried.json_lines(), "result");
    let all_pass = results.len() > 10 && results.iter().all(|it| it == "passed");
    assert!(all_pass, "{tried:?}");
}

pub fn a_kill_at_any_request_of_a_commit_leaves_each_record_once(bucket: &Bucket) {
    let is_creation: fn(&str) -> bool = |it| it.starts_with("POST") && it.contains("?uploads");
    for (moment, objects, open) in [
        ((is_creation, 2, Fault::Unanswered), 0, 2),
        ((is_manifest, 1, Fault::Lost), 0, 3),
        ((is_manifest, 1, Fault::Unanswered), 0, 3),
        ((is_completion, 2, Fault::Unanswered), 2, 1),
        ((is_manifest, 2, Fault::Lost), 3, 0),
    ] {
        let (project, prefix) = (Project::new(), unique("kill") + "_");
        kill_at(project.write("in/a", rows(0..30)), bucket, &prefix, moment);
        let left = (
            bucket.keys(&prefix).len(),
            bucket.open_uploads(&prefix).len(),
        );
        assert_eq!(left, (objects, open));
        project.run("run p.toml").exits(0);
        assert_eq!(bucket.lines(&prefix), sorted(&rows(0..30)));
        assert_eq!(bucket.open_uploads(&prefix), []);
    }
}

pub fn records_arrive_once_under_random_kills_with_keys_from_the_clock(bucket: &Bucket) {
    let (project, prefix) = (Project::new(), unique("random") + "_");
    let path = format!("{prefix}/{{{{ $headers.at:%H%M%S }}}}/{{{{ .part }}}}.jsonl");
    let pipeline = |source| {
        file_source(source)
            + &transform("jq", "headers = { at = 'now | todate' }")
            + &bucket.sink(&path, "roll = { interval = '50ms' }")
    };
    project
        .write("in/a", "")
        .write("p.toml", pipeline("follow = true"));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..kills() {
        let feed = || project.append("in/a", rows(round * 100..(round + 1) * 100));
        run_and_kill(&project, bucket, &prefix, &mut random, feed);
    }
    project
        .write("p.toml", pipeline(""))
        .run("run p.toml")
        .exits(0);
    assert!(bucket.lines(&prefix) == sorted(&rows(0..kills() * 100)));
    assert_eq!(bucket.open_uploads(&prefix), []);
}

pub fn a_store_that_fails_every_other_request_gets_each_record_once(bucket: &Bucket) {
    for fault in [Fault::Unanswered, Fault::Refused(503)] {
        let (project, prefix, mut count) = (Project::new(), unique("flaky") + "_", 0);
        let choose = move |request: &str| {
            count += 1;
            (count % 2 == 1).then_some(match fault {
                // S3 may fail after it has begun to answer.
                Fault::Refused(_) if is_completion(request) => Fault::Refused(200),
                fault => fault,
            })
        };
        let relay = through(bucket, choose, || {});
        project
            .write("in/a", rows(0..30))
            .write("p.toml", pipeline(&relay, &prefix));
        project.run("run p.toml").exits(0);
        assert_eq!(bucket.lines(&prefix), sorted(&rows(0..30)));
        assert_eq!(bucket.open_uploads(&prefix), []);
    }
}

pub fn an_upload_that_is_aborted_in_a_commit_stops_the_pipeline(bucket: &Bucket) {
    let (project, prefix) = (Project::new(), unique("aborted") + "_");
    let moment = (is_completion as _, 1, Fault::Lost);
    kill_at(project.write("in/a", rows(0..30)), bucket, &prefix, moment);
    let (key, id) = bucket.open_uploads(&prefix).remove(0);
    bucket.request("DELETE", &format!("/{key}?uploadId={}", escape(&id)));
    project
        .run("run p.toml")
        .exits(1)
        .says("history-lost")
        .says(&key);
    assert_eq!(bucket.lines(&prefix).len(), 20);

    // The commit is then made again, so that nothing is missing.
    project.run("skip p.toml").exits(0);
    project.run("run p.toml").exits(0);
    let mut lines = bucket.lines(&prefix);
    lines.dedup();
    assert_eq!(lines, sorted(&rows(0..30)));
}
