//! Gives the `pulsar` crate the `protoc` that its build script asks for.
//!
//! The real `protobuf-src` compiles Google's with CMake, which takes many minutes. With this in
//! its place, building Penstock needs neither CMake nor an installed `protoc`.

use std::path::PathBuf;

/// The path of a program that takes the arguments which `prost-build` gives to `protoc`.
pub fn protoc() -> PathBuf {
    env!("STAND_IN_PROTOC").into()
}
