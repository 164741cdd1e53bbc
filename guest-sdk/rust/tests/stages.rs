//! Transforms, sinks and responses.

use std::time::Duration;

use penstock_sdk::testing::{self, json};
use penstock_sdk::*;

/// Does what each byte of a value says.
#[derive(Default)]
struct Script {
    taken: Vec<Vec<u8>>,
}

fn bad() -> Error {
    Error::bad_record(code::INVALID_RECORD, "")
}

fn down() -> Error {
    Error::transient(code::UNAVAILABLE, "")
}

impl Transform for Script {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context) -> Result<Self> {
        Ok(Self::default())
    }

    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        for step in record.value().unwrap() {
            match step {
                b'k' => output.keep(),
                b'e' => output.emit(record.with_value(None).with_key(Some(b"new"))),
                b'!' => return Err(bad()),
                _ => return Err(down()),
            }
        }
        Ok(())
    }
}

impl Sink for Script {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context) -> Result<Self> {
        Ok(Self::default())
    }

    fn write(&mut self, record: Record<'_>) -> Result<()> {
        match record.value().unwrap() {
            b"!" => return Err(bad()),
            b"#" => return Err(down()),
            value => self.taken.push(value.to_vec()),
        }
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let late = batch
            .records()
            .find(|(_, record)| record.value() == Some(b"late"));
        if let Some((index, _)) = late {
            batch.reject(index, bad());
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn any_mix_of_keeping_emitting_and_rejecting_gives_each_record_its_own_output() {
    for seed in 0..500 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let scripts = ["k", "k", "k", "", "e", "kk", "kek", "!", "k!", "ke!"];
        let mut input = testing::messages((0..6).map(|_| scripts[random.usize(..scripts.len())]));
        input[1].headers.push(("name".to_owned(), None));
        input[2].timestamp = Some(7);
        let expected = input.iter().map(|message| {
            let record = message.as_record();
            let step = |step: &u8| match step {
                b'k' => Ok(message.clone()),
                b'e' => Ok(record.with_value(None).with_key(Some(b"new")).to_message()),
                _ => Err(bad()),
            };
            record.value().unwrap().iter().map(step).collect()
        });
        let expected: Vec<Result<Vec<_>>> = expected.collect();
        assert_eq!(
            testing::apply(&mut Script::default(), &input),
            Ok(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn a_passing_fault_in_a_transform_fails_the_batch() {
    assert_eq!(
        testing::apply(&mut Script::default(), &testing::messages(["k", "#"])),
        Err(down())
    );
}

#[test]
fn a_sink_reports_exactly_the_records_that_it_did_not_take() {
    let mut sink = Script::default();
    let rejected = testing::write(&mut sink, &testing::messages(["late", "!", "a", "#", "b"]));
    assert_eq!(
        rejected,
        Ok(vec![(0, bad()), (1, bad()), (3, down()), (4, down())])
    );
    assert_eq!(sink.taken, [&b"late"[..], b"a"]);
    assert_eq!(
        testing::write(&mut sink, &testing::messages(["#", "c"])),
        Err(down())
    );
}

#[test]
fn a_plugin_without_settings_refuses_any() {
    let error = testing::open_transform::<Script>(json!({ "x": 1 }))
        .err()
        .unwrap();
    assert_eq!(error.message, "unknown setting `x`");
}

#[test]
fn ids_and_names_of_responses_are_permanent() {
    let responses = [
        Response::Continue,
        Response::Fail,
        Response::Retry(Duration::ZERO),
        Response::Replace(Message::default()),
        Response::Discard,
    ];
    assert_eq!(
        responses.map(|response| (response.id(), response.name())),
        [
            (0, "CONTINUE"),
            (1, "FAIL"),
            (2, "RETRY"),
            (3, "REPLACE"),
            (4, "DISCARD")
        ]
    );
}
