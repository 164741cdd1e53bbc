//! What a client hears in the background. A call that cannot connect only times out, and why it
//! could not is told here, when its client is polled.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use penstock_core::{Error, code};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use crate::errors::{explain, is_of_connection, timed_out};

/// `events` are what only one kind of client hears: rebalances, or delivery reports.
pub struct Callbacks<T = ()> {
    pub events: T,
    pub pipeline: String,
    brokers: String,
    heard: Mutex<Heard>,
    /// The client says this only once, and then waits for a coordinator for ever.
    group_refused: AtomicBool,
}

#[derive(Default)]
struct Heard {
    /// Why the last connection failed.
    failure: Option<String>,
    all_down: bool,
    /// A failure that no retry will mend.
    refusal: Option<Error>,
}

pub fn new_client<C, T>(config: &ClientConfig, pipeline: &str) -> Result<C, Error>
where
    C: FromClientConfigAndContext<Callbacks<T>>,
    T: Default + Send + Sync,
{
    let client = config.create_with_context(Callbacks {
        events: T::default(),
        pipeline: pipeline.to_owned(),
        brokers: config.get("bootstrap.servers").unwrap_or_default().into(),
        heard: Mutex::default(),
        group_refused: AtomicBool::new(false),
    });
    client.map_err(|error| explain("make a client", &error))
}

impl<T> Callbacks<T> {
    /// Whether a connection has failed lately. Brokers also close idle ones, so this alone is no news.
    pub fn is_suspicious(&self) -> bool {
        self.heard.lock().failure.is_some()
    }

    /// Whether every broker has been tried, and waiting longer would be of no use.
    pub fn is_hopeless(&self) -> bool {
        let heard = self.heard.lock();
        heard.all_down
            && (heard.failure.as_ref()).is_some_and(|why| why.contains("Connection refused"))
    }

    pub fn is_group_refused(&self) -> bool {
        self.group_refused.load(Relaxed)
    }

    pub fn refusal(&self) -> Option<Error> {
        self.heard.lock().refusal.clone()
    }

    /// Gives any refusal, and forgets all that was heard.
    pub fn take_refusal(&self) -> Option<Error> {
        std::mem::take(&mut *self.heard.lock()).refusal
    }

    pub fn unreachable(&self) -> Error {
        let failure = self.heard.lock().failure.clone();
        let why = failure.as_deref().unwrap_or("no answer came in time");
        let message = format!("cannot reach the brokers at {}: {why}", self.brokers);
        let error = Error::transient(code::UNAVAILABLE, message);
        self.refusal().unwrap_or(match failure {
            Some(_) => error,
            None => timed_out(error),
        })
    }
}

impl<T: Send + Sync> ClientContext for Callbacks<T> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(pipeline = self.pipeline, "librdkafka {facility}: {message}");
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) {
            self.group_refused.store(true, Relaxed);
        }
        let Some(code) = error
            .rdkafka_error_code()
            .filter(|&code| is_of_connection(code))
        else {
            return;
        };
        let mut heard = self.heard.lock();
        heard.all_down |= code == Code::AllBrokersDown;
        // "All brokers are down" follows the failure that says why.
        if code != Code::AllBrokersDown || heard.failure.is_none() {
            heard.failure = Some(reason.to_owned());
        }
        // A broker that stops in the middle of a handshake gives these codes too.
        let cut_short = [
            "transport failure",
            "Disconnected",
            "Timed out",
            "destroyed",
        ];
        let advice = match code {
            Code::Authentication if !cut_short.iter().any(|words| reason.contains(words)) => {
                "check `sasl.mechanism`, `sasl.username` and `sasl.password`"
            }
            Code::SSL if reason.contains("certificate") => "check the `ssl.` properties",
            _ => return,
        };
        let message = format!("{reason}; {advice}");
        heard.refusal = Some(Error::fatal(code::UNAUTHORIZED, message));
    }
}

impl ConsumerContext for Callbacks {}
