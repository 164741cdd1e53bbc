//! Letters in groups answer as a plain list of them would.

use penstock_core::{Error, Incident, Letter, Lineage, Message, MessageId, Record, Stage};

use super::{Filter, NewLetter};
use crate::sqlite::connection::value;
use crate::{Checkpoint, Journal, StateFolder, Store};

fn letter(number: u64, rng: &mut fastrand::Rng) -> NewLetter {
    let error = Error::bad_record(["a", "b", "c"][rng.usize(..3)], format!("why {number}"))
        .with_detail("n", number.to_string());
    let time = jiff::Timestamp::from_millisecond(number as i64 / 700).unwrap();
    let mut incident = Incident::new(Stage::Write, "sink", "sink", error);
    incident.failed_at = time;
    let record = Record {
        key: rng.bool().then(Vec::new),
        ..Record::new(format!("<{number}>"))
    };
    incident.message = Some(Message {
        topic: "t".into(),
        id: MessageId::from_bytes(number.to_be_bytes()),
        record,
    });
    incident.position = format!("line {number}");
    let source = (rng.u8(..4) == 0).then(|| Record::new(format!("was {number}!")));
    let key = (rng.u8(..50) == 0).then(|| vec![1]);
    NewLetter {
        key,
        lineage: Some(Lineage::of_whole(source)),
        ..NewLetter::new(incident.into())
    }
}

fn any_filter(rng: &mut fastrand::Rng) -> Filter {
    Filter {
        letters: (0..[0, 0, 40][rng.usize(..3)])
            .map(|_| rng.u64(1..2600))
            .collect(),
        codes: Vec::from_iter(rng.bool().then(|| "b".into())),
        newest: rng.bool().then(|| rng.u64(..2600)),
        search: ["", "", "7>", "why 12", "3!"][rng.usize(..5)].into(),
        ..Filter::default()
    }
}

fn matches(filter: &Filter, (number, letter): &(u64, NewLetter)) -> bool {
    let has_source = letter.lineage.as_ref().unwrap().source.is_some();
    let text = format!(
        "<{number}> why {number} {}",
        if has_source {
            format!("{number}!")
        } else {
            String::new()
        }
    );
    (filter.letters.is_empty() || filter.letters.contains(number))
        && filter
            .codes
            .iter()
            .all(|it| *it == letter.incident.common().error.code)
        && filter.newest.is_none_or(|it| *number <= it)
        && text.contains(&filter.search)
}

async fn check(store: &Store, filter: &Filter, all: &[(u64, NewLetter)]) {
    let due = Vec::from_iter(
        all.iter()
            .filter(|it| matches(filter, it))
            .map(|(number, it)| (*number, it.incident.to_incident(), it.lineage.clone())),
    );
    let plain = |it: Letter| (it.number, it.incident, it.lineage);
    let mut found: Vec<(u64, _, _)> = Vec::new();
    while let page = store
        .letters("p", filter, found.last().map_or(0, |it| it.0))
        .await
        .unwrap()
        && !page.is_empty()
    {
        found.extend(page.into_iter().map(plain));
    }
    assert!(found == due, "{filter:?}");
    let (mut found, mut before) = (Vec::new(), Some(u64::MAX));
    while before.is_some() {
        let page = store
            .newest_letters("p", filter, before, 300)
            .await
            .unwrap();
        found.extend(page.letters.into_iter().map(plain));
        before = page.next;
    }
    assert!(found.iter().rev().eq(&due), "{filter:?}");
    let counted = store.count_letters("p", filter).await.unwrap();
    assert_eq!(
        counted.iter().map(|it| it.1).sum::<u64>(),
        due.len() as u64,
        "{filter:?}"
    );
}

#[tokio::test]
async fn groups_are_listed_counted_replayed_and_purged_letter_by_letter() {
    let folder = tempfile::tempdir().unwrap();
    let state = StateFolder::new(folder.path().join("state"));
    let store = state.store().await.unwrap();
    let journal = Journal::open(store, "p").await.unwrap();
    let made = || {
        let rng = &mut fastrand::Rng::with_seed(1);
        Vec::from_iter((1..=2500).map(|number| letter(number, rng)))
    };
    let pending = || Checkpoint {
        token: Some(vec![1]),
        ..Checkpoint::default()
    };
    for took_effect in [false, true] {
        journal.save(pending(), made()).await.unwrap();
        check(store, &Filter::default(), &[]).await;
        journal.resolve(took_effect).await.unwrap();
    }
    let rows: u64 = store
        .read(|db| value(db, "SELECT count(*) FROM letters", []))
        .await
        .unwrap();
    assert!(rows < 150, "{rows}");

    let (mut all, rng) = (
        Vec::from_iter((1..).zip(made())),
        &mut fastrand::Rng::with_seed(2),
    );
    for round in 0..24 {
        let filter = any_filter(rng);
        check(store, &filter, &all).await;
        if round % 8 == 7 {
            let number = all.remove(rng.usize(..all.len())).0;
            let replay = Checkpoint {
                replayed: vec![number],
                recovered: vec![(number, false)],
                ..Checkpoint::default()
            };
            journal.save(replay, Vec::new()).await.unwrap();
        } else if !filter.search.is_empty() || !filter.letters.is_empty() {
            let due = all.extract_if(.., |it| matches(&filter, it)).count();
            assert_eq!(
                store.purge_letters("p", &filter).await.unwrap(),
                due,
                "{filter:?}"
            );
        }
        let groups = store.letter_groups("p").await.unwrap();
        assert_eq!(
            groups.iter().map(|it| it.count).sum::<u64>(),
            all.len() as u64
        );
        assert_eq!(
            journal.letter_bytes().await.unwrap(),
            all.iter().map(|it| it.1.size()).sum::<u64>()
        );
    }
    check(store, &Filter::default(), &all).await;
    assert_eq!(store.next_letter("p").await.unwrap(), 2501);
    assert_eq!(
        store.purge_letters("p", &Filter::default()).await.unwrap(),
        all.len()
    );
    assert_eq!(journal.letter_bytes().await.unwrap(), 0);
}
