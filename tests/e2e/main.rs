//! Tests through the real binary and the public library, with real components.

mod support;

mod conformance;
mod describe;
mod engine;
mod follow;
mod frozen;
mod operations;
mod responses;
mod run;
mod sandbox;
mod serve;
mod swap;
mod trial;
