//! librdkafka's errors in Penstock's terms.

use penstock_core::{Error, code};
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub fn is_of_connection(code: Code) -> bool {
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

pub fn is_of_missing_topic(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        UnknownTopic | UnknownPartition | UnknownTopicOrPartition | UnknownTopicId
    )
}

/// After one of these, the client goes on with the next batch.
pub fn is_of_damage(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BadMessage | BadCompression | InvalidMessage | NotImplemented
    )
}

/// Tells the engine that less at a time may succeed.
pub fn timed_out(error: Error) -> Error {
    match error.is_timeout() {
        true => error,
        false => error.with_detail("timed-out", "true"),
    }
}

/// For a write that is lost through nobody's fault.
pub fn resend(message: impl Into<String>) -> Error {
    Error::transient(code::UNAVAILABLE, message).asking_for_resend()
}

pub fn unknown_topic(topic: &str) -> Error {
    let message = format!("the cluster has no topic {topic:?}; create it");
    Error::transient(code::UNKNOWN_TOPIC, message).with_detail("kafka.topic", topic)
}

/// `doing` completes "cannot".
pub fn explain(doing: &str, error: &KafkaError) -> Error {
    match (error, error.rdkafka_error_code()) {
        (KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why), _) => {
            Error::fatal(code::INVALID_CONFIG, format!("`properties`: {why}"))
        }
        (KafkaError::Transaction(inner), _) => classify(doing, inner.code(), &inner.string()),
        (_, Some(code)) => from_code(doing, code),
        (_, None) => Error::transient(code::UNAVAILABLE, format!("cannot {doing}: {error}")),
    }
}

/// After such an error a client is of no more use, and its other errors only follow from that.
pub fn fatal_error(doing: &str, client: &Client<impl ClientContext>) -> Option<Error> {
    let (code, why) = client.fatal_error()?;
    Some(classify(doing, code, &why))
}

pub fn from_code(doing: &str, code: Code) -> Error {
    classify(doing, code, &code.to_string())
}

fn classify(doing: &str, kafka: Code, why: &str) -> Error {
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
