//! Tests through the real binary and the public library, with real components.

mod support;

mod conformance;
mod crashes;
mod dead;
mod describe;
mod engine;
mod follow;
mod frozen;
mod letter_sink;
mod library;
mod net;
mod operations;
mod responses;
mod run;
mod sandbox;
mod scaffold;
mod seek;
mod serve;
mod state;
mod swap;
mod topics;
mod trial;
