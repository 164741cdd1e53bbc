//! Kills of a pipeline, of one of two copies, and of the broker.

use std::collections::BTreeSet;

use super::*;

#[track_caller]
fn assert_all_arrived(numbers: impl IntoIterator<Item = u32>, count: u32) {
    let distinct = BTreeSet::from_iter(numbers);
    let missing: Vec<_> = (0..count).filter(|n| !distinct.contains(n)).collect();
    assert_eq!((missing.first(), distinct.len()), (None, count as usize));
}

/// Gives what was written, and how many records were sent.
fn read_through_kills(kind: &str) -> (Vec<u32>, u32) {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let topic = pulsar.topic(4);
    let source = pulsar.source(&topic, kind);

    // One entry, whose message 50 is too long for the sink.
    let mut entry = numbered(0..100);
    entry.iter_mut().for_each(|it| it["key"] = "first".into());
    entry[50]["value"] = format!("{:20}", 50).into();
    pulsar.send(&topic, &entry, &batches_of(100));
    let strict = source.clone() + &file_sink("max_record_bytes = 10");
    project.write("p.toml", &strict);
    project.run("run p.toml").exits(1).says(", index 50");
    assert_eq!(written(&project), Vec::from_iter(0..50));
    project.write("p.toml", strict + &live::retry_in_an_hour("rules"));
    let running = project.start("run p.toml");
    project.wait_for_state("p.toml", "retrying");
    assert_eq!(running.kill().code, None);
    assert_eq!(pulsar.backlog(&topic), Some(1));

    let commit = "[commit]\ninterval = '20ms'\n";
    project.write("p.toml", source + &file_sink("") + commit);
    let (kills, each) = crate::sized((3, 10_000), (20, 25_000));
    let mut backlogs = Vec::new();
    for round in 0..kills {
        let first = 100 + round * each;
        pulsar.send(&topic, &numbered(first..first + each), &batches_of(100));
        let size = || project.path("out/lines").metadata().unwrap().len();
        let goal = size() + u64::from(each);
        let running = project.start("run p.toml");
        wait_until("more to be written", || size() > goal);
        assert_eq!(running.kill().code, None);
        backlogs.push(pulsar.backlog(&topic).unwrap());
    }
    println!("{kind}: entries not acknowledged at each kill: {backlogs:?}");
    pulsar.drain(&project, &topic);
    let is_used = |it: &Value| it["msgOutCounter"].as_u64() > Some(0);
    assert_eq!(
        pulsar
            .subscriptions(&topic)
            .iter()
            .filter(|it| is_used(it))
            .count(),
        4
    );

    let (numbers, count) = (written(&project), 100 + kills * each);
    println!("{kind}: {count} sent, {} written", numbers.len());
    assert_all_arrived(numbers.clone(), count);
    (numbers, count)
}

#[test]
fn failover_delivers_batches_exactly_once_and_in_order_through_kills() {
    let (numbers, count) = read_through_kills("failover");
    assert_eq!(numbers.len(), count as usize);
    for key in 0..KEYS {
        assert!((numbers.iter().filter(|&&n| n >= 100 && n % KEYS == key)).is_sorted());
    }
}

#[test]
fn shared_delivers_batches_at_least_once_through_kills() {
    let (numbers, _) = read_through_kills("shared");
    // The half-settled entry came again as a whole.
    assert!(numbers.iter().filter(|&&n| n == 0).count() > 1);
}

/// Two copies on one subscription, each with a folder of its own.
struct Pair {
    kind: &'static str,
    topic: String,
    projects: [Project; 2],
    running: Vec<Running>,
    sent: u32,
}

impl Pair {
    fn start(pulsar: &Pulsar, kind: &'static str) -> Self {
        let (topic, projects) = (pulsar.topic(4), [Project::new(), Project::new()]);
        let pipeline = pulsar.source(&topic, kind) + &file_sink("");
        let start = |project: &Project| project.write("p.toml", &pipeline).start("run p.toml");
        let pair = Self {
            running: projects.iter().map(start).collect(),
            kind,
            topic,
            projects,
            sent: 0,
        };
        wait_until("both to subscribe", || {
            let has_both = |it: &Value| it["consumers"].as_array().is_some_and(|it| it.len() == 2);
            pulsar.subscriptions(&pair.topic).iter().all(has_both)
        });
        pair
    }

    fn start_sending(&mut self, pulsar: &Pulsar) -> Running {
        let first = self.sent;
        self.sent += crate::sized(10_000, 100_000);
        pulsar.start_sending(&self.topic, &numbered(first..self.sent), &batches_of(20))
    }

    fn sizes(&self) -> [usize; 2] {
        (self.projects.each_ref()).map(|project| project.read("out/lines").len())
    }

    /// Returns with the sender still at work, unless it is very quick.
    fn keep_both_busy(&mut self, pulsar: &Pulsar) -> Running {
        let (before, sender) = (self.sizes(), self.start_sending(pulsar));
        wait_until("both copies to write", || {
            let now = self.sizes();
            now[0] > before[0] && now[1] > before[1]
        });
        sender
    }

    fn finish(self, pulsar: &Pulsar) {
        pulsar.wait_for_backlog(&self.topic, 0);
        for running in self.running {
            running.stop().exits(0);
        }
        let [first, second] = self.projects.each_ref().map(written);
        let (kind, sent, counts) = (self.kind, self.sent, [first.len(), second.len()]);
        println!("{kind}: {sent} sent, {counts:?} written");
        assert_all_arrived([first, second].concat(), sent);
    }
}

#[test]
fn two_copies_share_the_work_and_one_takes_over_from_the_other() {
    let pulsar = Pulsar::shared();
    for kind in ["failover", "shared"] {
        let mut pair = Pair::start(&pulsar, kind);
        pair.keep_both_busy(&pulsar).finish().exits(0);
        pulsar.wait_for_backlog(&pair.topic, 0);
        let each = pair.projects.each_ref().map(|it| written(it).len());
        assert_eq!(each[0] + each[1], pair.sent as usize);

        let sender = pair.keep_both_busy(&pulsar);
        assert_eq!(pair.running.remove(0).kill().code, None);
        sender.finish().exits(0);
        pair.start_sending(&pulsar).finish().exits(0);
        pair.finish(&pulsar);
    }
}

#[test]
fn nothing_is_lost_when_the_broker_is_killed() {
    Pulsar::alone(|pulsar| {
        let (writer, topic) = (Project::new(), pulsar.topic(0));
        let pipeline = file_source("follow = true") + &pulsar.sink(&topic, "");
        writer.write("in/a", live::numbers(0..=99));
        let writing = writer.write("p.toml", pipeline).start("run p.toml");
        writer.wait_for_read("p.toml", 100);

        let mut pairs = ["failover", "shared"].map(|kind| Pair::start(pulsar, kind));
        let senders = pairs.each_mut().map(|pair| pair.keep_both_busy(pulsar));
        pulsar.server("stop");
        writer.append("in/a", live::numbers(100..=199));
        let seen = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for project in pairs.iter().flat_map(|it| &it.projects).chain([&writer]) {
                let status = project.wait_for_state("p.toml", "retrying");
                assert!(status.to_string().contains("unavailable"), "{status}");
            }
        }));
        // The other tests need it, whatever became of this one.
        pulsar.server("start");
        seen.unwrap();

        for (mut pair, sender) in pairs.into_iter().zip(senders) {
            sender.finish().exits(0);
            pair.start_sending(pulsar).finish().exits(0);
            pair.finish(pulsar);
        }
        writer.wait_for_read("p.toml", 200);
        writing.stop().exits(0);
        let values = column(&pulsar.read(&topic), "value");
        assert_eq!(values.join("\n") + "\n", live::numbers(0..=199));
    });
}
