//! A link to the broker that is slow, or that damages what it carries.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::*;

/// The broker at another address, with `upward` called for each piece of a request that has passed
/// and `downward` for each whole answer.
fn through(
    kafka: &Kafka,
    upward: impl Fn(usize) + Send + Sync + 'static,
    downward: impl Fn(&mut [u8]) + Send + Sync + 'static,
) -> Kafka {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker: SocketAddr = kafka.address.parse().unwrap();
    let own = listener.local_addr().unwrap();
    // As answers name a broker. Otherwise clients would go round this link.
    let [named, renamed] =
        [broker, own].map(|one| [&b"127.0.0.1"[..], &i32::from(one.port()).to_be_bytes()].concat());
    let shared = Arc::new((upward, downward, named, renamed));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(broker).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            let (up, down) = (shared.clone(), shared.clone());
            std::thread::spawn(move || {
                let mut piece = [0; 32 << 10];
                while let Ok(length @ 1..) = from.read(&mut piece)
                    && to.write_all(&piece[..length]).is_ok()
                {
                    up.0(length);
                }
                to.shutdown(Shutdown::Both)
            });
            std::thread::spawn(move || -> std::io::Result<()> {
                loop {
                    let mut size = [0; 4];
                    (&server).read_exact(&mut size)?;
                    let mut answer = vec![0; u32::from_be_bytes(size) as usize];
                    (&server).read_exact(&mut answer)?;
                    replace(&mut answer, &down.2, &down.3);
                    down.1(&mut answer);
                    (&client).write_all(&[&size[..], &answer].concat())?;
                }
            });
        }
    });
    Kafka {
        address: own.to_string(),
        ..Kafka::at(kafka.folder.clone())
    }
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) -> bool {
    let mut any = false;
    while let Some(place) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[place..place + new.len()].copy_from_slice(new);
        any = true;
    }
    any
}

#[test]
fn transactions_fit_their_timeout_on_a_slow_link() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let topic = kafka.topic(1, &[]);
    // A megabyte a second, at which the input takes half as long again as the timeout.
    let throttle = |bytes| std::thread::sleep(Duration::from_micros(bytes as u64));
    let slow = through(&kafka, throttle, |_| {});
    let values: Vec<_> = (0..15_000)
        .map(|number| format!("{number:01000}"))
        .collect();
    let sink = slow.sink(&topic, "properties.transaction.timeout.ms = 10000");
    project.write("in/a", values.join("\n") + "\n");
    project.write("p.toml", file_source("") + &sink);
    project.run("run p.toml").exits(0);
    assert!(
        kafka.values(&topic) == values,
        "the topic differs from the file"
    );
}

#[test]
fn a_damaged_batch_is_fetched_again_or_stops_the_source() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1, &[]);
    for value in ["before\n", "sound\n", "after\n"] {
        kafka.produce(&topic, value, &[]);
    }
    let damaging = |times| {
        let done = AtomicU32::new(0);
        let damage = move |answer: &mut [u8]| {
            if done.load(Relaxed) < times && replace(answer, b"sound", b"SOUND") {
                done.fetch_add(1, Relaxed);
            }
        };
        let (link, project) = (through(&kafka, |_| {}, damage), Project::new());
        let source = link.table("source", &topic, &format!("group = '{topic}-{times}'"));
        project.write("p.toml", source + &file_sink("") + &handler("skip", ""));
        project
    };
    let once = damaging(1);
    run_until_read(&once, 3).says("fetching it again");
    assert_eq!(once.read("out/lines"), "before\nsound\nafter\n");

    let always = damaging(u32::MAX);
    let run = always.run("run p.toml").exits(1).says("malformed-record");
    run.says(&format!(
        "{topic}-0 has a damaged batch of records at or just after offset 1"
    ));
    assert_eq!(always.read("out/lines"), "before\n");
    let seek = format!("seek p.toml {topic}-0=at:0000000000000002");
    always.run(&seek).exits(0);
    run_until_read(&always, 2);
    assert_eq!(always.read("out/lines"), "before\nafter\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_outlasts_the_timeout_says_that_it_timed_out() {
    let (kafka, project) = (Kafka::shared(), Project::new());
    let (host, topic) = (project.host(), kafka.topic(1, &[]));
    // Only records make so large a request.
    let hold_up = |bytes| std::thread::sleep(TIMEOUT * u32::from(bytes > 10_000));
    let spec = through(&kafka, hold_up, |_| {}).spec(&topic);
    let spec = spec.set(
        "properties",
        serde_json::json!({ "message.timeout.ms": 1000 }),
    );
    let handlers = vec![host.handler(&Spec::new("transaction")).await.unwrap()];
    let sink = host.sink(&spec).await.unwrap();
    let mut producer = host.producer("p", sink, handlers).await.unwrap();
    let sent = async {
        producer
            .send(&penstock::Record::new("x".repeat(500_000)))
            .await?;
        producer.commit().await
    };
    let error = sent.await.unwrap_err().error;
    let timed_out = ("timed-out".to_owned(), "true".to_owned());
    assert!(error.details.contains(&timed_out), "{error:?}");
}
