//! The answer to a consumer's call, with a result for each topic.

use std::collections::{BTreeMap, btree_map};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::{BoxFuture, join_all};
use penstock_core::Error;
use tokio::sync::oneshot;

/// One future for each topic of a call. The work has started, and goes on if these are dropped.
///
/// Await it for a map of all the results, or [`remove`](Self::remove) one topic's and await that.
#[derive(Debug)]
#[must_use = "each topic can fail on its own"]
pub struct PerTopic(BTreeMap<String, TopicFuture>);

/// The result for one topic.
#[derive(Debug)]
#[must_use = "the topic may have failed"]
pub struct TopicFuture(oneshot::Receiver<Result<(), Error>>);

/// One topic of a call, with the means to answer it.
pub(super) struct Request<T> {
    pub topic: String,
    /// Never empty. Callers pass any list of pairs, and none may be dropped silently.
    pub arguments: Vec<T>,
    pub reply: oneshot::Sender<Result<(), Error>>,
}

impl PerTopic {
    pub(super) fn new<T>(
        map: impl IntoIterator<Item = (impl Into<String>, T)>,
    ) -> (Self, Vec<Request<T>>) {
        let mut topics = BTreeMap::<String, Vec<T>>::new();
        for (topic, argument) in map {
            topics.entry(topic.into()).or_default().push(argument);
        }
        let (mut futures, mut requests) = (BTreeMap::new(), Vec::new());
        for (topic, arguments) in topics {
            let (reply, answer) = oneshot::channel();
            futures.insert(topic.clone(), TopicFuture(answer));
            requests.push(Request {
                topic,
                arguments,
                reply,
            });
        }
        (Self(futures), requests)
    }

    /// Takes out one topic's future. `None` if the call had no such key.
    pub fn remove(&mut self, topic: &str) -> Option<TopicFuture> {
        self.0.remove(topic)
    }
}

impl IntoIterator for PerTopic {
    type Item = (String, TopicFuture);
    type IntoIter = btree_map::IntoIter<String, TopicFuture>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl IntoFuture for PerTopic {
    type Output = BTreeMap<String, Result<(), Error>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let (topics, futures): (Vec<_>, Vec<_>) = self.into_iter().unzip();
        Box::pin(async { topics.into_iter().zip(join_all(futures).await).collect() })
    }
}

impl Future for TopicFuture {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = Pin::new(&mut self.0).poll(context);
        answer.map(|result| result.unwrap_or_else(|_| Err(Error::closed("consumer"))))
    }
}
