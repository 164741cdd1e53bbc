//! A position belongs to its topic, and nothing leaves the subscription unnoticed.

use std::time::Duration;

use super::*;

/// A project that has read the numbers below 10.
fn having_read(pulsar: &Pulsar, topic: &str, kind: &str) -> Project {
    let project = Project::new();
    project.write("p.toml", pulsar.source(topic, kind) + &file_sink(""));
    pulsar.send(topic, &numbered(0..10), &batches_of(5));
    pulsar.drain(&project, topic);
    project
}

#[track_caller]
fn stops(project: &Project, why: &str) -> String {
    let stopped = project.run("run p.toml").exits(1);
    stopped.says("history-lost").says(why).stderr
}

/// Runs the seek that a message offers after `words`.
#[track_caller]
fn seek_as_offered(project: &Project, message: &str, words: &str) {
    let offer = message.split_once(words).unwrap().1.split('`').next();
    (project.run(&format!("seek p.toml {}", offer.unwrap()))).exits(0);
}

fn sorted(project: &Project) -> Vec<u32> {
    let mut numbers = written(project);
    numbers.sort();
    numbers
}

#[test]
fn a_topic_that_is_made_again_stops_the_source_until_each_partition_is_sought() {
    let pulsar = Pulsar::shared();
    for kind in ["failover", "shared"] {
        let topic = pulsar.topic(2);
        let project = having_read(&pulsar, &topic, kind);
        pulsar.manage("DELETE", &format!("{topic}/partitions?force=true"), "");
        pulsar.create(&topic, 2);
        pulsar.send(&topic, &numbered(10..40), &batches_of(5));
        for _ in 0..2 {
            let message = stops(&project, "no longer has the subscription");
            assert!(message.contains(&format!("too: {topic}-partition-1")));
        }
        assert_eq!(pulsar.backlog(&topic), None);
        for partition in [0, 1] {
            stops(&project, &format!("{topic}-partition-{partition}=earliest"));
            let seek = format!("seek p.toml {topic}-partition-{partition}=earliest");
            project.run(&seek).exits(0);
        }
        pulsar.drain(&project, &topic);
        assert_eq!(sorted(&project), Vec::from_iter(0..40));
    }
}

#[test]
fn a_topic_that_is_made_again_under_a_running_source_or_with_partitions_stops_it() {
    let pulsar = Pulsar::shared();
    let topic = pulsar.topic(0);
    let project = having_read(&pulsar, &topic, "failover");
    let running = project.start("run p.toml");
    pulsar.send(&topic, &numbered(10..11), &json!({}));
    project.wait_for_read("p.toml", 11);
    pulsar.manage("DELETE", &format!("{topic}?force=true"), "");
    // A stock broker makes it for the producer.
    pulsar.send(&topic, &numbered(11..12), &json!({}));
    running.finish().exits(1).says("history-lost");

    pulsar.manage("DELETE", &format!("{topic}?force=true"), "");
    pulsar.create(&topic, 1);
    stops(&project, &format!("it was read as {topic}"));
    assert_eq!(written(&project), Vec::from_iter(0..11));
}

#[test]
fn another_cluster_stops_the_source_and_another_address_does_not() {
    let (first, topic) = (Pulsar::start("pulsar.other"), new_name());
    first.create(&topic, 0);
    let project = having_read(&first, &topic, "failover");

    let shared = Pulsar::shared();
    shared.create(&topic, 0);
    shared.send(&topic, &numbered(100..200), &json!({}));
    project.write("p.toml", shared.source(&topic, "failover") + &file_sink(""));
    stops(&project, "another cluster");
    drop(shared);

    first.send(&topic, &numbered(10..20), &batches_of(5));
    let secure = format!(
        "'{}', ca = {:?}",
        fact(&first.folder, "secure"),
        fact(&first.folder, "ca.pem")
    );
    let source = (first.source(&topic, "failover")).replace(&format!("'{}'", first.url), &secure);
    first.drain(project.write("p.toml", source + &file_sink("")), &topic);

    // Its twin has the same address, the same ledgers and the same subscription.
    first.server("stop");
    std::fs::remove_dir_all(first.folder.join("data")).unwrap();
    first.server("start");
    first.create(&topic, 0);
    first.manage("PUT", &format!("{topic}/subscription/s"), "");
    first.send(&topic, &numbered(200..300), &batches_of(5));
    let message = stops(&project, "is not the one that was seen");
    seek_as_offered(&project, &message, "penstock seek FILE ");
    first.drain(&project, &topic);
    assert_eq!(written(&project), Vec::from_iter((0..20).chain(200..300)));
    first.server("stop");
}

#[test]
fn messages_that_expire_or_are_evicted_stop_the_source_and_it_says_how_to_go_on() {
    let pulsar = Pulsar::shared();
    // The broker's own checks come minutes apart. These calls run the same code at once.
    let (ttl, quota) = ("expireMessages/0", "skip/1");
    for (kind, removal, offer, next) in [
        ("failover", ttl, "penstock seek FILE ", 20),
        ("exclusive", quota, "read them with `", 10),
        ("shared", quota, "penstock seek FILE ", 15),
    ] {
        let topic = pulsar.topic(0);
        let project = having_read(&pulsar, &topic, kind);
        pulsar.send(&topic, &numbered(10..20), &batches_of(5));
        pulsar.manage("POST", &format!("{topic}/subscription/s/{removal}"), "");
        wait_until("the removal", || pulsar.backlog(&topic) < Some(2));
        if removal == ttl {
            pulsar.wait_for_backlog(&topic, 0);
        }
        pulsar.send(&topic, &numbered(20..30), &batches_of(5));
        let message = stops(&project, "have left the subscription");
        seek_as_offered(&project, &message, offer);
        pulsar.drain(&project, &topic);
        assert_eq!(sorted(&project), Vec::from_iter((0..10).chain(next..30)));
    }
}

#[test]
fn a_loss_is_reported_even_once_its_ledger_is_deleted() {
    let pulsar = Pulsar::shared();
    for witness in ["an earlier start", "a failed run", "the topic's end"] {
        let topic = pulsar.unkept_topic();
        let project = having_read(&pulsar, &topic, "failover");
        pulsar.send(&topic, &numbered(10..20), &batches_of(5));
        if witness == "a failed run" {
            let strict = pulsar.source(&topic, "failover") + &file_sink("max_record_bytes = 1");
            let failed = project.write("p.toml", strict);
            failed.run("run p.toml").exits(1).says("record-too-large");
        }
        pulsar.manage("POST", &format!("{topic}/subscription/s/skip_all"), "");
        if witness == "an earlier start" {
            stops(&project, "have left the subscription");
        }
        pulsar.trim(&topic);
        if witness != "the topic's end" {
            pulsar.send(&topic, &numbered(20..21), &json!({}));
        }
        stops(&project, "have left the subscription");
        assert_eq!(written(&project), Vec::from_iter(0..10), "{witness}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_that_expire_while_the_reader_is_held_up_are_reported() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let host = project.host();
    for kind in ["failover", "shared"] {
        let topic = pulsar.topic(0);
        let spec = pulsar.spec(&topic).set("subscription_type", kind);
        let consumer = consumer::open(&host, kind, &spec).await;
        // Several times what the source takes ahead.
        let large = vec![json!({ "value": "x".repeat(1 << 20) }); 24];
        pulsar.send(&topic, &large, &json!({}));
        consumer::take(&consumer, 1).await;
        pulsar.manage("POST", &format!("{topic}/subscription/s/skip_all"), "");
        let fault = loop {
            let received = tokio::time::timeout(Duration::from_secs(120), consumer.receive()).await;
            if let Err(fault) = received.expect("a message or the loss").unwrap() {
                break fault;
            }
        };
        assert_eq!(fault.error.code, "history-lost", "{fault}");
        let onward = consumer.seek([(&topic, penstock::Position::Latest)]).await;
        assert_eq!(onward[&topic], Ok(()));
        pulsar.send(&topic, &numbered(0..1), &json!({}));
        let next = consumer::take(&consumer, 1).await.remove(0);
        assert_eq!(next.record.value.unwrap(), b"0");
        consumer.close().await;
    }
}

#[test]
fn the_deletion_of_what_was_read_is_no_loss() {
    let pulsar = Pulsar::shared();
    for kind in ["failover", "shared"] {
        let topic = pulsar.unkept_topic();
        let project = having_read(&pulsar, &topic, kind);
        pulsar.trim(&topic);
        let running = project.start("run p.toml");
        for first in [10, 20] {
            pulsar.send(&topic, &numbered(first..first + 10), &batches_of(5));
            pulsar.wait_for_backlog(&topic, 0);
            pulsar.trim(&topic);
        }
        running.stop().exits(0);
        pulsar.manage("PUT", &format!("{topic}/unload"), "");
        pulsar.send(&topic, &numbered(30..40), &batches_of(5));
        pulsar.drain(&project, &topic);
        assert_eq!(written(&project), Vec::from_iter(0..40));
    }
}

/// The second half pins the reason for a limit in the docs. If a broker ever leaves the two cursors
/// in different places, the source can tell them apart.
#[test]
fn a_topic_made_again_with_its_subscription_stops_the_source_if_messages_were_seen_waiting() {
    let pulsar = Pulsar::shared();
    let make_again = |topic: &str| {
        pulsar.manage("DELETE", &format!("{topic}?force=true"), "");
        pulsar.manage("PUT", topic, "");
        pulsar.manage("PUT", &format!("{topic}/subscription/s"), "");
    };
    let topic = pulsar.unkept_topic();
    let project = having_read(&pulsar, &topic, "failover");
    pulsar.send(&topic, &numbered(10..20), &batches_of(5));
    let strict = pulsar.source(&topic, "failover") + &file_sink("max_record_bytes = 1");
    let failed = project.write("p.toml", strict).run("run p.toml");
    failed.exits(1).says("record-too-large");
    make_again(&topic);
    pulsar.send(&topic, &numbered(20..30), &batches_of(5));
    stops(&project, "have left the subscription");

    for is_made_again in [false, true] {
        let topic = pulsar.unkept_topic();
        let project = having_read(&pulsar, &topic, "failover");
        let stats = || pulsar.manage("GET", &format!("{topic}/internalStats"), "");
        let oldest_ledger = || stats()["ledgers"][0]["ledgerId"].as_u64().unwrap();
        let before = oldest_ledger();
        match is_made_again {
            true => make_again(&topic),
            false => pulsar.trim(&topic),
        }
        pulsar.send(&topic, &numbered(10..20), &batches_of(5));
        let (now, cursor) = (oldest_ledger(), &stats()["cursors"]["s"]);
        assert!(now > before);
        assert_eq!(cursor["markDeletePosition"], format!("{now}:-1"));
        pulsar.drain(&project, &topic);
        assert_eq!(written(&project), Vec::from_iter(0..20));
    }
}

#[test]
fn a_subscription_that_is_gone_is_made_again_unless_messages_may_have_gone_with_it() {
    let pulsar = Pulsar::shared();
    let topic = pulsar.unkept_topic();
    let project = having_read(&pulsar, &topic, "failover");
    let expire_and_send = |numbers| {
        pulsar.manage("DELETE", &format!("{topic}/subscription/s"), "");
        pulsar.send(&topic, &numbered(numbers), &batches_of(5));
    };
    expire_and_send(10..20);
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 20);
    running.stop().exits(0);
    assert_eq!(pulsar.subscriptions(&topic)[0]["durable"], true);

    expire_and_send(20..30);
    pulsar.trim(&topic);
    stops(&project, "no longer has the subscription");
    assert_eq!(written(&project), Vec::from_iter(0..20));
}

#[test]
fn what_another_copy_has_read_is_no_loss() {
    let pulsar = Pulsar::shared();
    for kind in ["failover", "shared"] {
        let (topic, second) = (pulsar.topic(0), Project::new());
        let first = having_read(&pulsar, &topic, kind);
        let running = second.write("p.toml", first.read("p.toml"));
        let running = running.start("run p.toml");
        let send = |numbers| {
            pulsar.send(&topic, &numbered(numbers), &batches_of(5));
            pulsar.wait_for_backlog(&topic, 0);
        };
        send(10..20);
        let rejoined = first.start("run p.toml");
        wait_until("the first copy to rejoin", || {
            let consumers = pulsar.subscriptions(&topic)[0]["consumers"].clone();
            consumers.as_array().unwrap().len() == 2
        });
        first.wait_for_state("p.toml", "running");
        send(20..30);
        rejoined.stop().exits(0);
        send(30..40);
        running.stop().exits(0);

        // It is alone now, but remembers that it was not.
        pulsar.send(&topic, &numbered(40..50), &batches_of(5));
        pulsar.drain(&first, &topic);
        let mut all = [written(&first), written(&second)].concat();
        all.sort();
        assert_eq!(all, Vec::from_iter(0..50), "{kind}");
    }
}

#[test]
fn a_position_with_no_origin_resumes_within_its_entry_unless_the_topic_ends_before_it() {
    let pulsar = Pulsar::shared();
    let topic = pulsar.topic(0);
    pulsar.send(&topic, &numbered(0..30), &batches_of(10));
    let ledger = pulsar.read(&topic)[0]["place"][0].as_u64().unwrap();
    let with_first_format = |rest_of_id: &str| {
        let project = Project::new();
        project.write("p.toml", pulsar.source(&topic, "failover") + &file_sink(""));
        let state = include_bytes!("../../fixtures/state-v1/state.db");
        let database = project.write(".penstock/state.db", state).database();
        let saved = database.execute_batch(&format!(
            "INSERT INTO pipelines (id, name, instance) VALUES (99, 'p', '0123456789abcdef');
             INSERT INTO positions VALUES (99, '{topic}', 'after:01{ledger:016x}{rest_of_id}');"
        ));
        saved.unwrap();
        project
    };
    stops(
        &with_first_format("0000000000000003000000040000000a"),
        "nothing as late as",
    );
    let project = with_first_format("0000000000000001000000040000000a");
    pulsar.drain(&project, &topic);
    assert_eq!(written(&project), Vec::from_iter(15..30));

    pulsar.manage("DELETE", &format!("{topic}?force=true"), "");
    pulsar.create(&topic, 0);
    stops(&project, "no longer has the subscription");
}
