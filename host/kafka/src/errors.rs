//! librdkafka's errors in Penstock's terms, and what a client has heard in the background.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use penstock_core::{Error, code};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// A call that cannot connect only times out. Why it could not is told to this, when its client
/// is polled.
pub(super) struct Watch {
    pipeline: String,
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

impl Watch {
    pub fn new(pipeline: &str, brokers: &str) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            brokers: brokers.to_owned(),
            heard: Mutex::default(),
            group_refused: AtomicBool::new(false),
        }
    }

    pub fn pipeline(&self) -> &str {
        &self.pipeline
    }

    /// Whether a connection has failed since `clear`. Brokers also close idle ones, so this alone
    /// is no news.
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

    pub fn clear(&self) {
        *self.heard.lock() = Heard::default();
    }

    pub fn refusal(&self) -> Option<Error> {
        self.heard.lock().refusal.clone()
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

impl ClientContext for Watch {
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

impl ConsumerContext for Watch {}

pub(super) fn is_of_connection(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        AllBrokersDown
            | BrokerTransportFailure
            | Resolve
            | SSL
            | Authentication
            | OperationTimedOut
    )
}

pub(super) fn is_of_missing_topic(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        UnknownTopic | UnknownPartition | UnknownTopicOrPartition | UnknownTopicId
    )
}

/// After one of these, the client goes on with the next batch.
pub(super) fn is_of_damage(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BadMessage | BadCompression | InvalidMessage | NotImplemented
    )
}

/// Tells the engine that less at a time may succeed.
pub(super) fn timed_out(error: Error) -> Error {
    match error.details.iter().any(|(name, _)| name == "timed-out") {
        true => error,
        false => error.with_detail("timed-out", "true"),
    }
}

/// For a write that is lost through nobody's fault.
pub(super) fn resend(message: impl Into<String>) -> Error {
    Error::transient(code::UNAVAILABLE, message).asking_for_resend()
}

pub(super) fn unknown_topic(topic: &str) -> Error {
    let message = format!("the cluster has no topic {topic:?}; create it");
    Error::transient(code::UNKNOWN_TOPIC, message).with_detail("kafka.topic", topic)
}

/// `doing` completes "cannot".
pub(super) fn explain(doing: &str, error: &KafkaError) -> Error {
    match (error, error.rdkafka_error_code()) {
        (KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why), _) => {
            Error::fatal(code::INVALID_CONFIG, format!("`properties`: {why}"))
        }
        (KafkaError::Transaction(inner), _) => classify(doing, inner.code(), &inner.string()),
        (_, Some(code)) => from_code(doing, code),
        (_, None) => Error::transient(code::UNAVAILABLE, format!("cannot {doing}: {error}")),
    }
}

pub(super) fn from_code(doing: &str, code: Code) -> Error {
    classify(doing, code, &code.to_string())
}

pub(super) fn classify(doing: &str, kafka: Code, why: &str) -> Error {
    use Code::*;
    let message = format!("cannot {doing}: {why}");
    let error = match kafka {
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidMessageSize => {
            Error::bad_record(code::RECORD_TOO_LARGE, message)
        }
        InvalidRecord | InvalidTimestamp | InvalidMessage | InvalidTopic => {
            Error::bad_record(code::INVALID_RECORD, message)
        }
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed
        | SaslAuthenticationFailed => Error::fatal(code::UNAUTHORIZED, message),
        InvalidTransactionTimeout
        | InvalidSessionTimeout
        | InconsistentGroupProtocol
        | InvalidGroupId
        | InvalidRequiredAcks
        | UnsupportedAssignor => Error::fatal(code::INVALID_CONFIG, message),
        UnsupportedFeature | UnsupportedVersion | NotImplemented | UnsupportedCompressionType => {
            Error::fatal(code::UNSUPPORTED, message)
        }
        BadMessage | BadCompression => Error::fatal(code::MALFORMED_RECORD, message),
        Fenced | ProducerFenced | InvalidProducerEpoch => {
            let message = format!(
                "{message}; either the transaction outlasted `transaction.timeout.ms`, or another copy has the same --instance"
            );
            resend(message)
        }
        // The group has moved on, the broker has given up the transaction, or a batch that it
        // refused in the last one has left a gap in the sequence numbers.
        IllegalGeneration
        | UnknownMemberId
        | RebalanceInProgress
        | StaleMemberEpoch
        | FencedMemberEpoch
        | AssignmentLost
        | InvalidTransactionalState
        | InvalidProducerIdMapping
        | UnknownProducerId
        | OutOfOrderSequenceNumber
        | TransactionAbortable
        | Inconsistent
        | State
        | PurgeQueue
        | PurgeInflight => resend(message),
        MessageTimedOut | OperationTimedOut | RequestTimedOut | TimedOutQueue => {
            timed_out(Error::transient(code::UNAVAILABLE, message))
        }
        _ if is_of_missing_topic(kafka) => Error::transient(code::UNKNOWN_TOPIC, message),
        _ => Error::transient(code::UNAVAILABLE, message),
    };
    error.with_detail("kafka.error", format!("{kafka:?}"))
}
