//! The formats that outlast a run: ids, fingerprints and commit tokens. Nothing here uses librdkafka.

pub mod fingerprint;
pub mod id;
pub mod token;
