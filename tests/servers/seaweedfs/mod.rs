//! `s3-sink` against SeaweedFS.

crate::minio::store_tests!("seaweedfs");
