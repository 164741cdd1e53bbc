use penstock::{Batch, Plugin, Producer, Receipt, Rejection, Sink, async_trait};

use super::*;

/// Enough records of this size reach the sink before their transaction ends.
const FILLER: [u8; 1000] = [b'x'; 1000];

const TOO_LARGE: [u8; 1001] = [b'y'; 1001];

/// Runs `test` on a wasm sink and on a topic. It is given a way to see what the sink shows.
async fn on_both_sinks(
    handlers: &[&str],
    test: impl AsyncFn(Producer, &Project, &dyn Fn() -> String),
) {
    for (spec, is_file) in [
        (
            Spec::new("file-sink")
                .set("path", "out/lines")
                .allow_write("out"),
            true,
        ),
        (Spec::new("topic").set("topic", "t"), false),
    ] {
        let project = Project::new();
        let (host, mut chain) = (project.write("shop.toml", "").host(), Vec::new());
        for name in handlers {
            chain.push(host.handler(&Spec::new(*name)).await.unwrap());
        }
        let sink = host
            .sink(&spec.set("max_record_bytes", FILLER.len()))
            .await
            .unwrap();
        let visible = || match is_file {
            true => project.read("out/lines"),
            false => project.run("consume t").exits(0).stdout,
        };
        test(
            host.producer("shop", sink, chain).await.unwrap(),
            &project,
            &visible,
        )
        .await;
    }
}

async fn send(producer: &mut Producer, value: impl Into<Vec<u8>>) -> Receipt {
    producer.send(&Record::new(value)).await.unwrap()
}

#[tokio::test]
async fn on_continue_the_transaction_commits_without_the_bad_record() {
    on_both_sinks(&["transaction"], async |mut producer, project, visible| {
        let before = send(&mut producer, "one").await;
        let bad = send(&mut producer, TOO_LARGE).await;
        let after = send(&mut producer, "three").await;
        producer.commit().await.unwrap();
        assert!(matches!(bad.await, Ok(Sent::Skipped(error)) if error.code == "record-too-large"));
        assert!(matches!(
            (before.await, after.await),
            (Ok(Sent::Written(_)), Ok(Sent::Written(_)))
        ));
        assert_eq!(visible(), "one\nthree\n");
        assert_eq!(
            column(&project.dead_letters("shop.toml"), "position"),
            ["record 2"]
        );
    })
    .await;
}

#[tokio::test]
async fn on_fail_none_of_the_transaction_is_visible_and_the_next_one_works() {
    on_both_sinks(&[], async |mut producer, _, visible| {
        let first = send(&mut producer, "lost").await;
        for _ in 0..1000 {
            send(&mut producer, FILLER).await;
        }
        send(&mut producer, TOO_LARGE).await;
        // Once the failure is known, nothing more joins the transaction.
        while producer.send(&Record::new(FILLER)).await.is_ok() {}
        producer.send(&Record::new("late")).await.unwrap_err();
        let fault = producer.commit().await.unwrap_err();
        assert_eq!(fault.error.code, "record-too-large");
        assert_eq!(fault.failed.unwrap().record, Record::new(TOO_LARGE));
        assert_eq!(first.await.unwrap_err().code, "aborted");
        assert_eq!(visible(), "");

        send(&mut producer, "kept").await;
        producer.commit().await.unwrap();
        assert_eq!(visible(), "kept\n");
    })
    .await;
}

#[tokio::test]
async fn abort_and_close_take_back_records_and_their_dead_letters() {
    on_both_sinks(&["skip"], async |mut producer, project, visible| {
        for kept in ["one", "two"] {
            producer.abort().await.unwrap();
            send(&mut producer, kept).await;
            producer.commit().await.unwrap();
            send(&mut producer, TOO_LARGE).await;
            for _ in 0..1000 {
                send(&mut producer, FILLER).await;
            }
        }
        let last = send(&mut producer, "three").await;
        producer.close().await.unwrap();
        assert_eq!(last.await.unwrap_err().code, "aborted");
        assert_eq!(visible(), "one\ntwo\n");
        assert!(project.dead_letters("shop.toml").is_empty());
    })
    .await;
}

#[tokio::test]
async fn the_next_producer_undoes_what_a_dropped_one_left() {
    let project = Project::new();
    let host = project.host();
    let spec = Spec::new("file-sink")
        .set("path", "out/lines")
        .allow_write("out");
    let open = async || {
        host.producer("shop", host.sink(&spec).await?, Vec::new())
            .await
    };
    let mut producer = open().await.unwrap();
    send(&mut producer, "kept").await;
    producer.commit().await.unwrap();
    while project.read("out/lines") == "kept\n" {
        send(&mut producer, FILLER).await;
    }
    drop(producer);
    open().await.unwrap().close().await.unwrap();
    assert_eq!(project.read("out/lines"), "kept\n");
}

#[tokio::test]
async fn abort_says_so_when_a_sink_without_transactions_has_taken_records() {
    struct Plain;

    #[async_trait]
    impl Sink for Plain {
        async fn write(&mut self, _: &Batch) -> Result<Vec<Rejection>, Error> {
            Ok(Vec::new())
        }

        async fn flush(&mut self) -> Result<(), Error> {
            Ok(())
        }
    }

    let project = Project::new();
    let sink = Plugin::sink("plain", Plain);
    let mut producer = project
        .host()
        .producer("shop", sink, Vec::new())
        .await
        .unwrap();
    send(&mut producer, vec![0; 1 << 20]).await;
    assert_eq!(producer.abort().await.unwrap_err().code, "unsupported");
    send(&mut producer, "still in the producer").await;
    producer.abort().await.unwrap();
    let receipt = send(&mut producer, "one").await;
    producer.commit().await.unwrap();
    assert_eq!(receipt.await, Ok(Sent::Written(None)));
}
