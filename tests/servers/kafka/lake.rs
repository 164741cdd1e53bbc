//! Avro from a topic becomes Parquet in an object store, from one pipeline file.

use std::io::Write;

use serde_json::json;

use super::*;
use crate::minio::{Bucket, run_and_kill};
use crate::python::written::tables;

const ORDERS_PER_KILL: u32 = 60;

#[test]
fn avro_goes_to_parquet_by_day_once_under_random_kills() {
    let [store, registry] = ["minio", "registry"].map(|kind| {
        server("install", &folder_of(kind));
        OwnServer::start(kind, "lake")
    });
    let (kafka, project, bucket) = (Kafka::shared(), Project::new(), Bucket::new(&store.folder));
    let (topic, registry) = (kafka.topic(3, &[]), fact(&registry.folder, "address"));
    let pipeline = |source| {
        let decode = format!("format = 'avro', registry = 'http://{registry}'");
        let files = "format = 'parquet'\ncompression = 'zstd'\nroll = { interval = '50ms' }";
        // A static member need not wait for the group to miss the one that was killed.
        let source = format!("properties.group.instance.id = 'one', {source}");
        kafka.source(&topic, &source)
            + &transform("decode", &decode)
            + &format!("allow = {{ net = ['{registry}'] }}\n")
            + &bucket.sink("orders/day={{ .at:%Y-%m-%d }}/", files)
    };
    let mut producer = python();
    producer.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/servers/kafka/orders.py"
    ));
    let producer = producer.args([&kafka.address, &registry, &topic]);
    let mut producer = producer.stdin(Stdio::piped()).spawn().unwrap();
    let mut ranges = producer.stdin.take().unwrap();

    project.write("p.toml", pipeline(""));
    let mut random = fastrand::Rng::with_seed(1);
    for first in (0..kills()).map(|round| round * ORDERS_PER_KILL) {
        let feed = || writeln!(ranges, "{first} {}", first + ORDERS_PER_KILL).unwrap();
        run_and_kill(&project, &bucket, "orders/", &mut random, feed);
    }
    drop(ranges);
    assert!(producer.wait().unwrap().success());
    project.write("p.toml", pipeline("follow = false"));
    project.run("run p.toml").exits(0);
    assert_eq!(bucket.open_uploads(""), []);

    for (key, bytes) in bucket.objects("") {
        project.write(&key, bytes);
    }
    let mut found = tables(&project, &["orders/*/*.parquet"])[0]["duckdb"].take();
    let types = json!({
        "id": "INTEGER",
        "at": "TIMESTAMP WITH TIME ZONE",
        "total": "DECIMAL(12,2)",
        "note": "VARCHAR",
        "day": "DATE",
    });
    assert_eq!(found["types"], types);
    let order = |id: u32| {
        let day = format!("2024-03-0{}", 1 + id % 3);
        json!({
            "id": id,
            "at": format!("{day} 23:59:59.123000+00:00"),
            "total": format!("{}.{:02}", id / 100, id % 100),
            "note": id.is_multiple_of(2).then_some("even"),
            "day": day,
        })
    };
    let rows = found["rows"].as_array_mut().unwrap();
    rows.sort_by_key(|row| row["id"].as_u64());
    assert_eq!(
        *rows,
        Vec::from_iter((0..kills() * ORDERS_PER_KILL).map(order))
    );
}
