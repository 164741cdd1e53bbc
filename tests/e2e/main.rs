//! Tests through the real binary and the public library, with real components.

mod support;

mod engine;
mod follow;
mod operations;
mod responses;
mod run;
mod sandbox;
mod serve;
mod swap;
mod trial;
