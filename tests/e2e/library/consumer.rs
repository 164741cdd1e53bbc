use penstock::{MessageId, Position, Spec};

use super::*;

#[tokio::test]
async fn each_key_of_a_map_succeeds_or_fails_on_its_own() {
    for bench in Bench::both(3).await {
        let ids = bench.ids().await;
        for (call, id, rest) in [
            ("seek", &ids[2], [3].as_slice()),
            ("acknowledge", &ids[0], &[2, 3]),
            ("cumulative", &ids[1], &[3]),
        ] {
            // An id need not have been received by the consumer that it is given to.
            for received in [false, true] {
                let name = format!("{call} {received}");
                let consumer = bench.open(&name).await;
                if received {
                    drain(&consumer).await;
                }
                let map = [
                    (bench.a, id.clone()),
                    (bench.b, MessageId::from_bytes(*b"garbage")),
                    ("nowhere", id.clone()),
                ];
                let results = match call {
                    "seek" => consumer.seek(map.map(|(topic, id)| (topic, Position::At(id)))),
                    "acknowledge" => consumer.acknowledge(map),
                    _ => consumer.acknowledge_cumulative(map),
                };
                assert_eq!(
                    codes(results.await),
                    ["ok", "invalid-id", "not-owned"],
                    "{name}"
                );
                if !received {
                    assert_eq!(numbers(&drain(&consumer).await, bench.a), rest, "{name}");
                }
                consumer.close().await;
                let after_restart = bench.rest(&name).await;
                assert_eq!(numbers(&after_restart, bench.a), rest, "{name}");
                assert_eq!(numbers(&after_restart, bench.b), [1, 2, 3], "{name}");
            }
        }
    }
}

#[tokio::test]
async fn a_producers_id_serves_a_consumer_of_several_topics() {
    let bench = Bench::topics(1).await;
    let sent = produce(&bench.host, "a", 2..=5).await;
    assert_eq!(sent, bench.ids().await[1..]);

    let consumer = bench.open("reader").await;
    assert_eq!(consumer.last_message_ids().await.unwrap()["a"], sent[3]);
    // One topic's future can be awaited alone, and an id of one topic is none of another.
    let mut sought = consumer.seek(["a", "b"].map(|topic| (topic, Position::At(sent[0].clone()))));
    sought.remove("a").unwrap().await.unwrap();
    assert_eq!(codes(sought.await), ["invalid-id"]);
    assert_eq!(
        codes(
            consumer
                .acknowledge_cumulative([("a", sent[1].clone())])
                .await
        ),
        ["ok"]
    );
    assert_eq!(
        codes(consumer.acknowledge([("a", sent[2].clone())]).await),
        ["ok"]
    );
    assert_eq!(numbers(&drain(&consumer).await, "a"), [5]);
    consumer.close().await;
    assert_eq!(numbers(&bench.rest("reader").await, "a"), [5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_stale_record_follows_a_seek() {
    for bench in Bench::both(5000).await {
        let (ids, consumer) = (bench.ids().await, bench.open("reader").await);
        let mut other = Vec::new();
        for target in [4000, 10, 4990, 1, 1] {
            // The call alone is enough: its future is not awaited.
            drop(consumer.seek([(bench.a, Position::At(ids[target as usize - 1].clone()))]));
            let mut messages = Vec::new();
            while numbers(&messages, bench.a).len() < 3 {
                let message = consumer.receive().await.unwrap().unwrap();
                if message.topic == bench.a {
                    &mut messages
                } else {
                    &mut other
                }
                .push(message);
            }
            assert_eq!(
                numbers(&messages, bench.a),
                [target, target + 1, target + 2]
            );
        }
        other.extend(drain(&consumer).await);
        assert!(numbers(&other, bench.b).into_iter().eq(1..=5000));
    }
}

#[tokio::test]
async fn a_stale_acknowledgement_cannot_move_the_position() {
    for bench in Bench::both(6).await {
        let ids = bench.ids().await;
        for (target, stale) in [(2, 5), (5, 1)] {
            let name = format!("to {target}");
            let consumer = bench.open(&name).await;
            drain(&consumer).await;
            drop(consumer.seek([(bench.a, Position::At(ids[target - 1].clone()))]));
            assert_eq!(
                number(&consumer.receive().await.unwrap().unwrap()),
                target as u32
            );
            let map = || [(bench.a, ids[stale - 1].clone())];
            assert_eq!(codes(consumer.acknowledge(map()).await), ["invalid-id"]);
            assert_eq!(
                codes(consumer.acknowledge_cumulative(map()).await),
                ["invalid-id"]
            );
            consumer.close().await;
            assert!(
                numbers(&bench.rest(&name).await, bench.a)
                    .into_iter()
                    .eq(target as u32..=6)
            );
        }
    }
}

#[tokio::test]
async fn an_old_id_never_moves_a_position_back() {
    for bench in Bench::both(4).await {
        let ids = bench.ids().await;
        for index in [2, 0] {
            let consumer = bench.open("reader").await;
            let results = consumer.acknowledge_cumulative([(bench.a, ids[index].clone())]);
            assert_eq!(codes(results.await), ["ok"]);
            consumer.close().await;
            assert_eq!(numbers(&bench.rest("reader").await, bench.a), [4]);
        }
    }
}

#[tokio::test]
async fn every_id_of_a_repeated_topic_is_acknowledged() {
    for bench in Bench::both(5000).await {
        let consumer = bench.open("reader").await;
        let received = drain(&consumer).await.into_iter();
        let ids = received.map(|message| (message.topic, message.id));
        let garbage = (bench.b.to_owned(), MessageId::from_bytes([0xff]));
        let results = consumer.acknowledge([garbage].into_iter().chain(ids));
        assert_eq!(codes(results.await), ["ok", "invalid-id"]);
        consumer.close().await;
        assert_eq!(bench.rest("reader").await, []);
    }
}

#[tokio::test]
async fn an_acknowledgement_that_was_not_saved_can_be_repeated() {
    let bench = Bench::files(2);
    let consumer = bench.open("reader").await;
    let map = [(bench.a, drain(&consumer).await.remove(0).id)];
    let database = bench.project.database();
    let refuse =
        "CREATE TRIGGER refuse BEFORE INSERT ON positions BEGIN SELECT raise(FAIL, 'no'); END";
    database.execute_batch(refuse).unwrap();
    assert_eq!(
        codes(consumer.acknowledge(map.clone()).await),
        ["state-unavailable"]
    );
    database.execute_batch("DROP TRIGGER refuse").unwrap();
    assert_eq!(codes(consumer.acknowledge(map).await), ["ok"]);
    consumer.close().await;
    assert_eq!(numbers(&bench.rest("reader").await, bench.a), [2]);
}

#[tokio::test]
async fn an_error_stands_in_for_its_record_and_is_acknowledged_like_it() {
    let bench = Bench::files(0);
    bench.project.write("in/a", b"1\n\xff\n3\n");
    let consumer = bench.open("reader").await;
    let first = consumer.receive().await.unwrap().unwrap();
    let fault = consumer.receive().await.unwrap().unwrap_err();
    assert_eq!(fault.error.code, "malformed-record");
    assert_eq!(numbers(&drain(&consumer).await, bench.a), [3]);
    let ids = [first, *fault.failed.unwrap()].map(|message| (message.topic, message.id));
    assert_eq!(codes(consumer.acknowledge(ids).await), ["ok"]);
    consumer.close().await;
    assert_eq!(numbers(&bench.rest("reader").await, bench.a), [3]);
}

#[tokio::test]
async fn a_crash_comes_after_the_records_before_it_and_the_source_is_reopened() {
    let project = Project::new();
    let host = project.install("rogue-source", "rogue").host();
    let spec = Spec::new("rogue")
        .set("count", 1500)
        .set("act", "panic")
        .set("on", "record 1001");
    let source = host.source(&spec).await.unwrap();
    let consumer = host.consumer("reader", source).await.unwrap();
    let sought = consumer.seek([("numbers", Position::Earliest)]);
    assert_ne!(codes(sought.await), ["ok"], "it cannot seek");
    for _ in 0..1000 {
        consumer.receive().await.unwrap().unwrap();
    }
    for _ in 0..2 {
        let fault = consumer.receive().await.unwrap().unwrap_err();
        assert_eq!(
            (fault.error.code.as_str(), fault.failed),
            ("plugin-crashed", None)
        );
    }
}

#[tokio::test]
async fn a_name_is_in_use_until_it_is_closed() {
    let bench = Bench::topics(1).await;
    let consumer = bench.open("reader").await;
    let shared = bench.spec.clone().set("subscription", "reader");
    for name in ["reader", "another"] {
        let source = bench.host.source(&shared).await.unwrap();
        assert_eq!(
            bench.host.consumer(name, source).await.unwrap_err().code,
            "in-use"
        );
    }
    consumer.close().await;
    assert_eq!(bench.rest("reader").await.len(), 2);
}
