use penstock::MessageId;

use super::*;

#[test]
fn ids_keep_order_and_equality_through_bytes_text_and_serde() {
    let mut random = fastrand::Rng::with_seed(1);
    // Few letters and short words, so that equal ids and prefixes are common.
    let mut bytes = || -> Vec<u8> {
        let letters = [0, 9, 10, 0x7f, 0x80, 0xff];
        (0..random.usize(..4))
            .map(|_| random.choice(letters).unwrap())
            .collect()
    };
    for _ in 0..5000 {
        let (left, right) = (bytes(), bytes());
        let order = left.cmp(&right);
        let (left, right) = (MessageId::from_bytes(left), MessageId::from_bytes(right));
        let json = serde_json::to_string(&left).unwrap();
        assert_eq!(MessageId::from_bytes(left.as_bytes()), left);
        assert_eq!(left.to_string().parse::<MessageId>().unwrap(), left);
        assert_eq!(serde_json::from_str::<MessageId>(&json).unwrap(), left);
        assert_eq!(left.cmp(&right), order);
        assert_eq!(left.to_string().cmp(&right.to_string()), order);
        assert_eq!(json.cmp(&serde_json::to_string(&right).unwrap()), order);
    }
    for text in ["0", "zz", "line 3"] {
        assert_eq!(text.parse::<MessageId>().unwrap_err().code, "invalid-id");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_any_order_of_acknowledgements_a_restart_begins_at_the_first_hole() {
    const COUNT: u32 = 8;
    for bench in Bench::both(COUNT).await {
        let all = bench.rest("ids").await;
        for seed in 0..20 {
            let (name, mut random) = (format!("seed {seed}"), fastrand::Rng::with_seed(seed));
            let mut order: Vec<_> = all.iter().collect();
            random.shuffle(&mut order);
            let (acknowledged, left) = order.split_at(order.len() - random.usize(..6));

            // Some are acknowledged before they are received, and some calls overlap.
            let (consumer, mut calls) = (bench.open(&name).await, Vec::new());
            for message in acknowledged {
                for _ in 0..random.u8(..3) {
                    consumer.receive().await.transpose().unwrap();
                }
                calls.push(consumer.acknowledge([(&message.topic, message.id.clone())]));
                if random.bool() {
                    assert_eq!(codes(calls.pop().unwrap().await), ["ok"], "{name}");
                }
            }
            for call in calls {
                assert_eq!(codes(call.await), ["ok"], "{name}");
            }
            drain(&consumer).await;
            consumer.close().await;

            let rest = bench.rest(&name).await;
            for topic in [bench.a, bench.b] {
                let holes = left.iter().filter(|message| message.topic == topic);
                let first = holes
                    .map(|message| number(message))
                    .min()
                    .unwrap_or(COUNT + 1);
                assert_eq!(
                    numbers(&rest, topic),
                    Vec::from_iter(first..=COUNT),
                    "{name}"
                );
            }
        }
    }
}
