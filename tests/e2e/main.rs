//! Tests through the real binary and the public library, with real components.

mod support;

mod engine;
mod responses;
mod run;
mod sandbox;
mod trial;
