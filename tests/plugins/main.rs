//! Plugins as an author makes them: scaffolded outside the repository, built by their own
//! toolchains, and run by the real binary.

#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

#[allow(dead_code)]
#[path = "../e2e/net/certificates.rs"]
mod certificates;

mod api;
mod author;
mod guide;
mod paged;
mod probes;
mod swap;
mod templates;
mod window;
