//! Tests through the real binary and the public library, with real components.

mod support;

mod blame;
mod conformance;
mod cookbook;
mod crashes;
mod dead;
mod declarations;
mod describe;
mod doubt;
mod files;
mod follow;
mod formats;
mod frozen;
mod jq;
mod ledger;
mod letter_sink;
mod library;
mod net;
mod on_call;
mod operations;
mod origins;
mod pins;
mod responses;
mod rolling;
mod routing;
mod run;
mod sandbox;
mod scaffold;
mod seek;
mod serve;
mod state;
mod stores;
mod swap;
mod topics;
mod trial;
