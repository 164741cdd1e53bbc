use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Error, MessageId};

/// Lets two native connectors of one system share a transaction. This is the one thing that a
/// component cannot do.
#[async_trait]
pub trait Link: Any + Send + Sync {
    /// Called before `open`, with the link of the plugin at the pipeline's other end.
    fn pair(&self, other: Arc<dyn Link>);

    /// For a sink, before `prepare`: puts the source's new positions into the transaction, if it
    /// can. After an `Err` the transaction is aborted and sent again.
    async fn enclose(&self, _positions: &BTreeMap<String, Option<MessageId>>) -> Result<(), Error> {
        Ok(())
    }

    /// For a sink: the header with which it writes a record, within its own transaction, to where
    /// the sink `other` would have.
    fn route_to(&self, _other: &dyn Link) -> Option<(String, Vec<u8>)> {
        None
    }
}
