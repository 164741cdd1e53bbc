//! The part of Pulsar's binary protocol that we use, numbered as in its `PulsarApi.proto`.
//! Fields that are left out are skipped when they are read.

/// Each field is its tag, its label, its name and its Rust type, then its type on the wire.
macro_rules! messages {
    ($($name:ident { $($tag:tt $label:ident $field:ident: $type:ty = ($($wire:tt)+);)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($wire)+, $label, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

macro_rules! enums {
    ($($name:ident { $($case:ident = $number:tt,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
        #[repr(i32)]
        pub enum $name {
            $($case = $number,)*
        }
    )*};
}

enums! {
    CommandType {
        Connect = 2, Subscribe = 4, Producer = 5, Send = 6, Ack = 10, Flow = 11,
        CloseProducer = 15, CloseConsumer = 16, Ping = 18, Pong = 19, PartitionedMetadata = 21,
        Lookup = 23, Seek = 28, GetLastMessageId = 29, GetSchema = 34, GetOrCreateSchema = 39,
    }
    ServerError {
        UnknownError = 0, MetadataError = 1, PersistenceError = 2, AuthenticationError = 3,
        AuthorizationError = 4, ConsumerBusy = 5, ServiceNotReady = 6,
        ProducerBlockedQuotaExceededError = 7, ProducerBlockedQuotaExceededException = 8,
        ChecksumError = 9, UnsupportedVersionError = 10, TopicNotFound = 11,
        SubscriptionNotFound = 12, ConsumerNotFound = 13, TooManyRequests = 14,
        TopicTerminatedError = 15, ProducerBusy = 16, InvalidTopicName = 17,
        IncompatibleSchema = 18, ConsumerAssignError = 19, TransactionCoordinatorNotFound = 20,
        InvalidTxnStatus = 21, NotAllowedError = 22, TransactionConflict = 23,
        TransactionNotFound = 24, ProducerFenced = 25,
    }
    SchemaType {
        None = 0, String = 1, Json = 2, Protobuf = 3, Avro = 4, Bool = 5, Int8 = 6, Int16 = 7,
        Int32 = 8, Int64 = 9, Float = 10, Double = 11, Date = 12, Time = 13, Timestamp = 14,
        KeyValue = 15, Instant = 16, LocalDate = 17, LocalTime = 18, LocalDateTime = 19,
        ProtobufNative = 20,
    }
    CompressionType { None = 0, Lz4 = 1, Zlib = 2, Zstd = 3, Snappy = 4, }
    SubType { Exclusive = 0, Shared = 1, Failover = 2, }
    InitialPosition { Latest = 0, Earliest = 1, }
    AckType { Individual = 0, Cumulative = 1, }
    LookupType { Redirect = 0, Connect = 1, Failed = 2, }
    PartitionsOutcome { Success = 0, Failed = 1, }
}

messages! {
    KeyValue {
        1 required key: String = (string);
        2 required value: String = (string);
    }
    Schema {
        1 required name: String = (string);
        3 required schema_data: Vec<u8> = (bytes);
        4 required r#type: i32 = (int32);
        5 repeated properties: Vec<KeyValue> = (message);
    }
    MessageIdData {
        1 required ledger_id: u64 = (uint64);
        2 required entry_id: u64 = (uint64);
        4 optional batch_index: Option<i32> = (int32, default = "-1");
        5 repeated ack_set: Vec<i64> = (int64, packed = "false");
    }
    MessageMetadata {
        1 required producer_name: String = (string);
        2 required sequence_id: u64 = (uint64);
        3 required publish_time: u64 = (uint64);
        4 repeated properties: Vec<KeyValue> = (message);
        6 optional partition_key: Option<String> = (string);
        8 optional compression: Option<i32> = (enumeration = "CompressionType");
        9 optional uncompressed_size: Option<u32> = (uint32);
        11 optional num_messages_in_batch: Option<i32> = (int32, default = "1");
        12 optional event_time: Option<u64> = (uint64);
        13 repeated encryption_keys: Vec<Vec<u8>> = (bytes);
        16 optional schema_version: Option<Vec<u8>> = (bytes);
        17 optional partition_key_b64_encoded: Option<bool> = (bool);
        18 optional ordering_key: Option<Vec<u8>> = (bytes);
        19 optional deliver_at_time: Option<i64> = (int64);
        25 optional null_value: Option<bool> = (bool);
        26 optional uuid: Option<String> = (string);
        27 optional num_chunks_from_msg: Option<i32> = (int32);
        28 optional total_chunk_msg_size: Option<i32> = (int32);
        29 optional chunk_id: Option<i32> = (int32);
        30 optional null_partition_key: Option<bool> = (bool);
    }
    // What can still be read of metadata whose text is not UTF-8.
    MessageCount {
        11 optional num_messages_in_batch: Option<u32> = (uint32, default = "1");
    }
    SingleMessageMetadata {
        1 repeated properties: Vec<KeyValue> = (message);
        2 optional partition_key: Option<String> = (string);
        3 required payload_size: i32 = (int32);
        4 optional compacted_out: Option<bool> = (bool);
        5 optional event_time: Option<u64> = (uint64);
        6 optional partition_key_b64_encoded: Option<bool> = (bool);
        7 optional ordering_key: Option<Vec<u8>> = (bytes);
        9 optional null_value: Option<bool> = (bool);
        10 optional null_partition_key: Option<bool> = (bool);
    }
    BaseCommand {
        1 required r#type: i32 = (int32);
        2 optional connect: Option<CommandConnect> = (message);
        3 optional connected: Option<CommandConnected> = (message);
        4 optional subscribe: Option<CommandSubscribe> = (message);
        5 optional producer: Option<CommandProducer> = (message);
        6 optional send: Option<CommandSend> = (message);
        7 optional send_receipt: Option<CommandSendReceipt> = (message);
        8 optional send_error: Option<CommandSendError> = (message);
        9 optional message: Option<CommandMessage> = (message);
        10 optional ack: Option<CommandAck> = (message);
        11 optional flow: Option<CommandFlow> = (message);
        13 optional success: Option<CommandSuccess> = (message);
        14 optional error: Option<CommandError> = (message);
        15 optional close_producer: Option<CommandCloseProducer> = (message);
        16 optional close_consumer: Option<CommandCloseConsumer> = (message);
        17 optional producer_success: Option<CommandProducerSuccess> = (message);
        18 optional ping: Option<()> = (message);
        19 optional pong: Option<()> = (message);
        21 optional partition_metadata: Option<CommandPartitions> = (message);
        22 optional partition_metadata_response: Option<CommandPartitionsResponse> = (message);
        23 optional lookup_topic: Option<CommandLookupTopic> = (message);
        24 optional lookup_topic_response: Option<CommandLookupTopicResponse> = (message);
        28 optional seek: Option<CommandSeek> = (message);
        29 optional get_last_message_id: Option<CommandGetLastMessageId> = (message);
        30 optional get_last_message_id_response: Option<CommandLastMessageId> = (message);
        31 optional active_consumer_change: Option<CommandActiveConsumerChange> = (message);
        34 optional get_schema: Option<CommandGetSchema> = (message);
        35 optional get_schema_response: Option<CommandGetSchemaResponse> = (message);
        38 optional ack_response: Option<CommandAckResponse> = (message);
        39 optional get_or_create_schema: Option<CommandGetOrCreateSchema> = (message);
        40 optional get_or_create_schema_response: Option<CommandSchemaVersion> = (message);
    }
    CommandConnect {
        1 required client_version: String = (string);
        3 optional auth_data: Option<Vec<u8>> = (bytes);
        4 optional protocol_version: Option<i32> = (int32);
        5 optional auth_method_name: Option<String> = (string);
        6 optional proxy_to_broker_url: Option<String> = (string);
    }
    CommandConnected {
        3 optional max_message_size: Option<i32> = (int32);
    }
    CommandSuccess {
        1 required request_id: u64 = (uint64);
    }
    CommandError {
        1 required request_id: u64 = (uint64);
        2 required error: i32 = (int32);
        3 required message: String = (string);
    }
    CommandPartitions {
        1 required topic: String = (string);
        2 required request_id: u64 = (uint64);
        6 required metadata_auto_creation_enabled: bool = (bool);
    }
    CommandPartitionsResponse {
        1 optional partitions: Option<u32> = (uint32);
        2 required request_id: u64 = (uint64);
        3 optional response: Option<i32> = (enumeration = "PartitionsOutcome");
        4 optional error: Option<i32> = (int32);
        5 optional message: Option<String> = (string);
    }
    CommandLookupTopic {
        1 required topic: String = (string);
        2 required request_id: u64 = (uint64);
        3 optional authoritative: Option<bool> = (bool);
    }
    CommandLookupTopicResponse {
        1 optional broker_service_url: Option<String> = (string);
        2 optional broker_service_url_tls: Option<String> = (string);
        3 optional response: Option<i32> = (enumeration = "LookupType");
        4 required request_id: u64 = (uint64);
        5 optional authoritative: Option<bool> = (bool);
        6 optional error: Option<i32> = (int32);
        7 optional message: Option<String> = (string);
        8 optional proxy_through_service_url: Option<bool> = (bool);
    }
    CommandProducer {
        1 required topic: String = (string);
        2 required producer_id: u64 = (uint64);
        3 required request_id: u64 = (uint64);
        9 optional user_provided_producer_name: Option<bool> = (bool);
        13 optional initial_subscription_name: Option<String> = (string);
    }
    CommandProducerSuccess {
        1 required request_id: u64 = (uint64);
        2 required producer_name: String = (string);
    }
    CommandSend {
        1 required producer_id: u64 = (uint64);
        2 required sequence_id: u64 = (uint64);
        3 optional num_messages: Option<i32> = (int32);
    }
    CommandSendReceipt {
        1 required producer_id: u64 = (uint64);
        2 required sequence_id: u64 = (uint64);
        3 optional message_id: Option<MessageIdData> = (message);
    }
    CommandSendError {
        1 required producer_id: u64 = (uint64);
        2 required sequence_id: u64 = (uint64);
        3 required error: i32 = (int32);
        4 required message: String = (string);
    }
    CommandCloseProducer {
        1 required producer_id: u64 = (uint64);
        2 required request_id: u64 = (uint64);
    }
    CommandSubscribe {
        1 required topic: String = (string);
        2 required subscription: String = (string);
        3 required sub_type: i32 = (int32);
        4 required consumer_id: u64 = (uint64);
        5 required request_id: u64 = (uint64);
        6 optional consumer_name: Option<String> = (string);
        8 optional durable: Option<bool> = (bool);
        9 optional start_message_id: Option<MessageIdData> = (message);
        13 optional initial_position: Option<i32> = (int32);
        15 optional force_topic_creation: Option<bool> = (bool);
    }
    CommandMessage {
        1 required consumer_id: u64 = (uint64);
        2 required message_id: MessageIdData = (message);
        4 repeated ack_set: Vec<i64> = (int64, packed = "false");
    }
    CommandActiveConsumerChange {
        1 required consumer_id: u64 = (uint64);
        2 optional is_active: Option<bool> = (bool);
    }
    CommandFlow {
        1 required consumer_id: u64 = (uint64);
        2 required message_permits: u32 = (uint32);
    }
    CommandAck {
        1 required consumer_id: u64 = (uint64);
        2 required ack_type: i32 = (int32);
        3 repeated message_id: Vec<MessageIdData> = (message);
        8 optional request_id: Option<u64> = (uint64);
    }
    CommandAckResponse {
        4 optional error: Option<i32> = (int32);
        5 optional message: Option<String> = (string);
        6 optional request_id: Option<u64> = (uint64);
    }
    CommandSeek {
        1 required consumer_id: u64 = (uint64);
        2 required request_id: u64 = (uint64);
        3 optional message_id: Option<MessageIdData> = (message);
        4 optional message_publish_time: Option<u64> = (uint64);
    }
    CommandGetLastMessageId {
        1 required consumer_id: u64 = (uint64);
        2 required request_id: u64 = (uint64);
    }
    CommandLastMessageId {
        1 required last_message_id: MessageIdData = (message);
        2 required request_id: u64 = (uint64);
        3 optional consumer_mark_delete_position: Option<MessageIdData> = (message);
    }
    CommandCloseConsumer {
        1 required consumer_id: u64 = (uint64);
        2 required request_id: u64 = (uint64);
    }
    CommandGetSchema {
        1 required request_id: u64 = (uint64);
        2 required topic: String = (string);
        3 optional schema_version: Option<Vec<u8>> = (bytes);
    }
    CommandGetSchemaResponse {
        1 required request_id: u64 = (uint64);
        2 optional error_code: Option<i32> = (int32);
        3 optional error_message: Option<String> = (string);
        4 optional schema: Option<Schema> = (message);
        5 optional schema_version: Option<Vec<u8>> = (bytes);
    }
    CommandGetOrCreateSchema {
        1 required request_id: u64 = (uint64);
        2 required topic: String = (string);
        3 required schema: Schema = (message);
    }
    CommandSchemaVersion {
        1 required request_id: u64 = (uint64);
        2 optional error_code: Option<i32> = (int32);
        3 optional error_message: Option<String> = (string);
        4 optional schema_version: Option<Vec<u8>> = (bytes);
    }
}
