//! OAuth client credentials, through `http-sink`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use tokio_rustls::rustls::ALL_VERSIONS;

use super::api::{Api, Request, ok};
use super::certificates::{Authority, local};
use crate::support::live::numbers;
use crate::support::*;

/// Posts three records, one at a time, to servers that want a client certificate too.
fn post(
    tokens: impl Fn(&Request, String) -> (String, String) + Send + Sync + 'static,
    takes: impl Fn(&Request) -> bool + Send + Sync + 'static,
) -> (Finished, Vec<Request>, Vec<String>) {
    let (authority, issued) = (Authority::new("ours"), Arc::new(AtomicUsize::new(1)));
    let issuer = Api::new(Some(authority.mutual(ALL_VERSIONS)), move |request| {
        tokens(request, format!("ticket-{}", issued.fetch_add(1, SeqCst)))
    });
    let api = Api::new(
        Some(authority.mutual(ALL_VERSIONS)),
        move |request| match takes(request) {
            true => ok(""),
            false => ("401 No".into(), request.head.clone()),
        },
    );
    let (issuer_port, port) = (issuer.port, api.port);
    let sink = format!(
        "[sink]\nplugin = 'http-sink'\n\
         allow = {{ read = ['certs'], net = ['localhost:{port}', 'localhost:{issuer_port}'] }}\n\
         [sink.config]\nurl = 'https://localhost:{port}'\nformat = 'single'\n\
         ca_file = 'certs/ca.pem'\nclient_cert_file = 'certs/client.pem'\n\
         [sink.config.oauth]\ntoken_url = 'https://localhost:{issuer_port}/token'\n\
         client_id = 'me'\nclient_secret = 'p@ss:word'\nscope = 'a b'\nparams = {{ audience = 'api' }}\n"
    );
    let project = Project::new();
    project
        .write("certs/ca.pem", authority.pem())
        .write("certs/client.pem", authority.client(local()).concat())
        .write("in/a", numbers(1..=3))
        .write("p.toml", file_source("") + &sink + &handler("skip", ""));
    let run = project.run("run p.toml");
    assert_eq!(project.dead_letters("p.toml").len(), 0);
    for secret in ["ticket-", "p@ss", "p%40ss", "bWU6"] {
        assert!(!run.stderr.contains(secret), "{}", run.stderr);
    }
    let sent = |it: &Request| format!("{} {}", it.body, it.header("Authorization").unwrap());
    (
        run,
        issuer.requests(),
        api.requests().iter().map(sent).collect(),
    )
}

fn lasting(seconds: u32) -> impl Fn(&Request, String) -> (String, String) {
    move |_, token| ok(json!({ "access_token": token, "expires_in": seconds }))
}

#[test]
fn a_token_is_kept_until_it_is_refused() {
    let (run, asked, sent) = post(lasting(3600), |it| {
        it.body == "1" || !it.head.contains("ticket-1")
    });
    run.exits(0);
    let expected = [
        "1 Bearer ticket-1",
        "2 Bearer ticket-1",
        "2 Bearer ticket-2",
        "3 Bearer ticket-2",
    ];
    assert_eq!(sent, expected);
    assert_eq!(
        asked[0].body,
        "grant_type=client_credentials&scope=a%20b&audience=api"
    );
    assert_eq!(
        asked[0].header("Authorization"),
        Some("Basic bWU6cCU0MHNzJTNBd29yZA==")
    );
}

#[test]
fn a_token_that_has_expired_is_not_sent() {
    let (run, _, sent) = post(lasting(0), |_| true);
    run.exits(0);
    assert_eq!(
        sent,
        [
            "1 Bearer ticket-1",
            "2 Bearer ticket-2",
            "3 Bearer ticket-3"
        ]
    );
}

#[test]
fn credentials_move_to_the_form_if_the_server_wants_them_there() {
    let tokens = |request: &Request, token| match request
        .body
        .ends_with("&client_id=me&client_secret=p%40ss%3Aword")
    {
        true => lasting(0)(request, token),
        false => ("400 No".into(), String::new()),
    };
    let (run, asked, _) = post(tokens, |_| true);
    run.exits(0);
    assert_eq!(asked.len(), 4);
}

#[test]
fn a_refusal_stops_the_pipeline_and_shows_no_secret() {
    let (run, asked, _) = post(lasting(3600), |_| false);
    run.exits(1).says("answered 401").says("Bearer ***");
    assert_eq!(asked.len(), 2);
    for status in ["401 No", "404 No"] {
        let (run, _, sent) = post(move |it, _| (status.into(), it.head.clone()), |_| true);
        run.exits(1)
            .says("when asked for a token")
            .says("unauthorized");
        assert!(sent.is_empty());
    }
    let (run, ..) = post(|_, token| ok(json!({ "token": token })), |_| true);
    run.exits(1).says("no `access_token`");
}
