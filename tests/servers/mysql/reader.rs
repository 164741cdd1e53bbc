//! The plugin behind a `Consumer`, which shows each record and error with its id.

use std::time::Duration;

use penstock::{Consumer, Error, MessageId, Position, Record, Spec};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::Project;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Reader {
    consumer: Consumer,
    runtime: Runtime,
    _project: Project,
}

#[derive(Debug)]
pub struct Item {
    pub id: Option<MessageId>,
    pub record: Record,
    pub error: Option<Error>,
}

impl Reader {
    pub fn open(spec: &Spec) -> Self {
        let (project, runtime) = (Project::new(), Runtime::new().unwrap());
        let consumer = runtime.block_on(async {
            let host = project.host();
            let source = host.source(spec).await.unwrap();
            host.consumer("reader", source).await.unwrap()
        });
        Self {
            consumer,
            runtime,
            _project: project,
        }
    }

    pub fn next(&self) -> Item {
        let next = async { tokio::time::timeout(PATIENCE, self.consumer.receive()).await };
        let (message, error) = match self.runtime.block_on(next).unwrap().unwrap() {
            Ok(message) => (Some(message), None),
            Err(fault) => (fault.failed.map(|message| *message), Some(fault.error)),
        };
        Item {
            id: message.as_ref().map(|message| message.id.clone()),
            record: message.map(|message| message.record).unwrap_or_default(),
            error,
        }
    }

    /// The next items, which must have these outlines.
    #[track_caller]
    pub fn expect(&self, outlines: &[&str]) -> Vec<Item> {
        let mut items = Vec::new();
        for expected in outlines {
            let item = self.next();
            let index = items.len();
            assert_eq!(item.outline(), *expected, "item {index}: {:?}", item.error);
            items.push(item);
        }
        items
    }

    #[track_caller]
    pub fn seek(&self, position: Position) {
        let seek = async { self.consumer.seek([("binlog", position)]).await };
        self.runtime
            .block_on(seek)
            .remove("binlog")
            .unwrap()
            .unwrap();
    }
}

impl Item {
    pub fn text(&self) -> &str {
        let value = self.record.value.as_deref();
        str::from_utf8(value.unwrap_or_else(|| panic!("{self:?}"))).unwrap()
    }

    pub fn event(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// An error's code, or else the op, or `-` for a tombstone, and the primary key's values.
    pub fn outline(&self) -> String {
        if let Some(error) = &self.error {
            return error.code.clone();
        }
        let mut outline = match self.record.value {
            Some(_) => self.event()["op"].as_str().unwrap().to_owned(),
            None => "-".to_owned(),
        };
        if let Some(key) = &self.record.key {
            let key: Value = serde_json::from_slice(key).unwrap();
            let columns = key
                .as_object()
                .unwrap()
                .iter()
                .filter(|(name, _)| !name.starts_with("__"));
            outline.extend(columns.map(|(_, value)| value.to_string()));
        }
        outline
    }

    #[track_caller]
    pub fn says(&self, wanted: &str) {
        let error = self.error.as_ref().unwrap();
        assert!(error.message.contains(wanted), "{error}");
    }
}
