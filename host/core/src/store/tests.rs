use super::*;

type Map = BTreeMap<Vec<u8>, Value>;

/// Its pages are short, so that scans cross many.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<Map>>);

impl Committed for Disk {
    fn get(&mut self, key: &[u8]) -> Result<Option<Value>, Error> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan(&mut self, from: &[u8], until: &[u8]) -> Result<Vec<(Vec<u8>, Value)>, Error> {
        let map = self.0.lock();
        let page = map.range(from.to_vec()..until.to_vec()).take(3);
        Ok(page
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }

    fn size(&mut self, _: i64) -> Result<u64, Error> {
        let map = self.0.lock();
        Ok(map
            .iter()
            .map(|(key, it)| (ENTRY_BYTES + key.len() + it.bytes.len()) as u64)
            .sum())
    }

    fn release(&mut self) {}
}

impl Disk {
    fn commit(&self, store: &StateStore, end: u64) {
        let Some(changes) = store.changes_before(end) else {
            return;
        };
        for entry in changes.entries.iter() {
            let (mut map, key) = (self.0.lock(), entry.key().unwrap().to_vec());
            match entry.value() {
                Some(bytes) => map.insert(
                    key,
                    Value {
                        bytes: bytes.into(),
                        expires: entry.timestamp(),
                    },
                ),
                None => map.remove(&key),
            };
        }
        store.committed(&changes);
    }
}

fn all(store: &StateStore, prefix: &str) -> Vec<(String, Vec<u8>)> {
    let mut all: Vec<(String, Vec<u8>)> = Vec::new();
    loop {
        let page = store
            .scan(prefix, all.last().map(|it| it.0.as_str()))
            .unwrap();
        if page.is_empty() {
            return all;
        }
        all.extend(page);
    }
}

#[test]
fn it_holds_what_was_written_for_the_records_that_stand() {
    for seed in 0..20 {
        let (mut rng, disk) = (fastrand::Rng::with_seed(seed), Disk::default());
        let store = StateStore::over(disk.clone());
        // The content before each record, and after the last.
        let (mut history, mut committed) = (vec![BTreeMap::<String, Vec<u8>>::new()], 0);
        for _ in 0..60 {
            let (next, mut content) = (history.len() - 1, history[history.len() - 1].clone());
            for _ in 0..[1, 5, 400][rng.usize(..3)] {
                let key = format!("{}{}", rng.char('a'..='b'), rng.u16(..400));
                let value = rng.bool().then(|| vec![rng.u8(..)]);
                let ttl = [None, Some(Duration::ZERO), Some(Duration::MAX)][rng.usize(..3)];
                store.set(Some(0), &key, value.clone(), ttl).unwrap();
                let value = value.filter(|_| ttl != Some(Duration::ZERO));
                assert_eq!(store.get(&key).unwrap(), value);
                match value {
                    Some(value) => content.insert(key, value),
                    None => content.remove(&key),
                };
            }
            let result = if rng.u8(..5) > 0 {
                Ok(())
            } else {
                Err(Error::closed("test"))
            };
            if store.end_call(result, |_| Ok((next as u64, 0))).is_ok() {
                history.push(content);
            }
            let cut = rng.usize(committed..history.len());
            match rng.u8(..4) {
                0 => {
                    store.roll_back((cut as u64, 0));
                    history.truncate(cut + 1);
                }
                1 => {
                    disk.commit(&store, cut as u64);
                    committed = cut;
                    let saved = all(&StateStore::over(disk.clone()), "");
                    assert_eq!(saved, Vec::from_iter(history[cut].clone()), "seed {seed}");
                }
                _ => {}
            }
            let mut expected = Vec::from_iter(history[history.len() - 1].clone());
            expected.retain(|(key, _)| key.starts_with('b'));
            assert_eq!(all(&store, "b"), expected, "seed {seed}");
        }
    }
}

#[test]
fn only_live_keys_count_towards_the_limit() {
    let disk = Disk::default();
    let store = StateStore::over(disk.clone());
    store.set_limit(2 * (ENTRY_BYTES as u64 + 2));
    let write = |key, value: Option<u8>| {
        store
            .set(None, key, value.map(|it| vec![it]), None)
            .unwrap();
        store.end_call(Ok(()), |_| Ok((0, 0))).map_err(|it| it.code)
    };
    assert_eq!([write("a", Some(1)), write("b", Some(1))], [Ok(()), Ok(())]);
    disk.commit(&store, 1);
    assert_eq!(write("a", Some(2)), Ok(()));
    assert_eq!(write("c", Some(1)), Err("state-full".into()));
    assert_eq!(store.get("c").unwrap(), None);
    assert_eq!([write("b", None), write("c", Some(1))], [Ok(()), Ok(())]);
}
