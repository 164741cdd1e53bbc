//! Against a server that says exactly what a test tells it to.

mod routing;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use penstock_sdk::testing::{self, json};
use penstock_sdk::{Cause, Error, Message, Result};
use serde_json::Value;

use crate::HttpSink;

const OK: &str = "HTTP/1.1 204 No Content\r\n\r\n";

/// `PORT` in the settings stands for the port.
fn open(port: u16, mut settings: Value) -> Result<HttpSink> {
    let url = settings["url"].as_str().unwrap_or("http://127.0.0.1:PORT");
    settings["url"] = url.replace("PORT", &port.to_string()).into();
    let context = testing::context(&[("allow.net", &format!("127.0.0.1:{port}"))]);
    testing::open_sink(settings, &context)
}

fn serve<T: Send + 'static>(
    settings: Value,
    server: impl FnOnce(TcpListener) -> T + Send + 'static,
) -> (HttpSink, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sink = open(listener.local_addr().unwrap().port(), settings).unwrap();
    (sink, thread::spawn(move || server(listener)))
}

fn accept(listener: &TcpListener) -> BufReader<TcpStream> {
    BufReader::new(listener.accept().unwrap().0)
}

fn read_head(peer: &mut BufReader<TcpStream>) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(peer.read_line(&mut head).unwrap(), 0);
    }
    head
}

fn read_body(peer: &mut BufReader<TcpStream>, head: &str) -> String {
    let (_, length) = head.split_once("Content-Length: ").unwrap();
    std::io::read_to_string(peer.take(length.trim().parse().unwrap())).unwrap()
}

/// Reads a request and gives it, after saying `reply`.
fn answer(peer: &mut BufReader<TcpStream>, reply: &str) -> String {
    let head = read_head(peer);
    let body = read_body(peer, &head);
    peer.get_mut().write_all(reply.as_bytes()).unwrap();
    head + &body
}

fn write(sink: &mut HttpSink, values: &[&str]) -> Result<Vec<(usize, Error)>> {
    testing::write(sink, &testing::messages(values))
}

/// The request that a batch becomes, and the indexes and codes of its rejections.
fn sent(settings: Value, batch: &[Message]) -> (String, Vec<String>) {
    let (mut sink, server) = serve(settings, |listener| answer(&mut accept(&listener), OK));
    let rejections = testing::write(&mut sink, batch).unwrap().into_iter();
    let rejections = rejections.map(|(index, error)| format!("{index} {}", error.code));
    (server.join().unwrap(), rejections.collect())
}

fn refusal(settings: Value, reply: &str) -> Error {
    let reply = reply.to_owned();
    let (mut sink, _) = serve(settings, move |listener| {
        answer(&mut accept(&listener), &reply)
    });
    write(&mut sink, &["1"]).unwrap_err()
}

#[test]
fn each_format_sends_what_it_can_hold_and_rejects_the_rest() {
    let values: [&[u8]; 6] = [b"1,2", b"{\r\n\"a\":1}", b"\"\xff\"", b"", b"[]", b"null"];
    let mut batch = testing::messages(values);
    batch[5].value = None;
    let not_json = "0 malformed-record, 2 malformed-record, 3 malformed-record, 5 invalid-record";
    for (format, content_type, body) in [
        ("json-lines", "application/x-ndjson", "{  \"a\":1}\n[]\n"),
        ("json-array", "application/json", "[{  \"a\":1},[]]"),
    ] {
        let (request, rejections) = sent(json!({ "format": format }), &batch);
        let end = format!(
            "{content_type}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        assert!(request.ends_with(&end), "{request}");
        assert_eq!(rejections.join(", "), not_json);
    }

    let (request, rejections) = sent(json!({"format": "json-array", "envelope": true}), &batch);
    let body: Value = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(body[2]["value_base64"], "Iv8i");
    assert_eq!(
        (body[5].get("value"), rejections.len()),
        (Some(&Value::Null), 0)
    );

    let (request, rejections) = sent(json!({"format": "lines"}), &batch[..2]);
    assert!(request.ends_with("\r\n\r\n1,2\n"), "{request}");
    assert_eq!(rejections, ["1 invalid-record"]);

    for (index, end) in [
        (0, "octet-stream\r\nContent-Length: 3\r\n\r\n1,2"),
        (1, "json\r\nContent-Length: 9\r\n\r\n{\r\n\"a\":1}"),
        (3, "octet-stream\r\nContent-Length: 0\r\n\r\n"),
    ] {
        let (request, _) = sent(json!({"format": "single"}), &batch[index..=index]);
        assert!(request.ends_with(end), "{request}");
    }
}

#[test]
fn a_request_is_bounded_to_the_byte() {
    let settings = json!({"format": "json-array", "max_request_bytes": 7});
    let (request, _) = sent(settings.clone(), &testing::messages(["12", "34"]));
    assert!(request.ends_with("\n[12,34]"));
    let (request, rejections) = sent(settings.clone(), &testing::messages(["123456", "1"]));
    assert!(request.ends_with("\n[1]"));
    assert_eq!(rejections, ["0 record-too-large"]);

    // Nothing listens, so these show that nothing was sent.
    for settings in [
        settings,
        json!({"max_request_records": 1}),
        json!({"format": "single"}),
    ] {
        let error = write(&mut open(1, settings).unwrap(), &["12", "345"]).unwrap_err();
        assert_eq!(error.cause, Cause::BadRecord);
    }
}

#[test]
fn the_url_and_headers_reach_the_request() {
    let settings = json!({
        "url": "http://me:p%40ss@127.0.0.1:PORT/é x/%2F?a=b c",
        "headers": {"content-type": "text/x", "HOST": "other", "X-Key": " key\n"},
    });
    let (request, _) = sent(settings, &testing::messages(["1"]));
    let expected = concat!(
        "POST /%C3%A9%20x/%2F?a=b%20c HTTP/1.1\r\nHOST: other\r\nX-Key: key\r\n",
        "content-type: text/x\r\nUser-Agent: penstock/",
        env!("CARGO_PKG_VERSION"),
        "\r\nAuthorization: Basic bWU6cEBzcw==\r\nContent-Length: 2\r\n\r\n1\n",
    );
    assert_eq!(request, expected);
}

#[test]
fn bad_settings_are_refused_without_quoting_secrets() {
    let login = "http://u:secret@127.0.0.1:PORT";
    for (settings, expected) in [
        (
            json!({"headers": {"A": "secret\r\nB: c"}}),
            "value of A holds a line break",
        ),
        (
            json!({"headers": {"A: secret": ""}}),
            "a name is empty, or holds",
        ),
        (
            json!({"headers": {"Content-Length": "1"}}),
            "up to the plugin",
        ),
        (json!({"headers": {"A": "secret", "a": ""}}), "twice"),
        (
            json!({"url": login, "headers": {"authorization": ""}}),
            "clashes",
        ),
        (
            json!({"url": "http://127.0.0.1:PORT/secret\r\nA: b"}),
            "`url`",
        ),
        (
            json!({"url": "http://localhost/secret"}),
            "\"localhost:80\"]",
        ),
        (json!({"tls": true}), "contradicts"),
        (
            json!({"url": "https://127.0.0.1:PORT", "tls": false}),
            "contradicts",
        ),
        (json!({"ca_file": "ca.pem"}), "no use without TLS"),
        (json!({"bad_record_statuses": [200]}), "200 is not"),
        (json!({"max_request_bytes": 0}), "more than zero"),
        (
            json!({"format": "single", "max_request_records": 2}),
            "one record",
        ),
        (json!({"timeout": "5"}), "`timeout`"),
        (json!({"header": {}}), "`header`"),
    ] {
        let error = open(1, settings).err().expect(expected);
        assert_eq!(error.code, "invalid-config");
        assert!(error.message.contains(expected), "{error}");
        assert!(!error.message.contains("secret"), "{error}");
    }
}

#[test]
fn each_status_has_its_cause_and_code() {
    for (statuses, cause, code) in [
        (&[400, 422][..], Cause::BadRecord, "invalid-record"),
        (&[413], Cause::BadRecord, "record-too-large"),
        (&[408, 429, 500, 503, 599], Cause::Transient, "unavailable"),
        (&[401, 403, 407], Cause::Fatal, "unauthorized"),
        (&[404, 410], Cause::Fatal, "unknown-topic"),
        (&[301, 303, 308], Cause::Fatal, "redirected"),
        (&[405, 409, 415, 999], Cause::Fatal, "request-refused"),
    ] {
        for status in statuses {
            let error = refusal(
                json!({}),
                &format!("HTTP/1.0 {status} X\r\n\r\nno\x1b\r\nway"),
            );
            assert_eq!((error.cause, &*error.code), (cause, code), "{status}");
            assert_eq!(error.detail("http.status"), Some(&*status.to_string()));
            assert_eq!(error.detail("http.body"), Some("no\x1b\r\nway"));
            assert!(
                error
                    .message
                    .contains(&format!("answered {status}: no way"))
            );
        }
    }
    for (status, cause) in [(409, Cause::BadRecord), (400, Cause::Fatal)] {
        let reply = format!("HTTP/1.1 {status} X\r\n\r\n");
        assert_eq!(
            refusal(json!({"bad_record_statuses": [409]}), &reply).cause,
            cause
        );
    }
    assert_eq!(refusal(json!({}), "SSH-2.0\r\n").code, "not-http");
    assert_eq!(
        refusal(json!({}), "HTTP/1.1 200 OK\r\n").cause,
        Cause::Transient
    );
}

#[test]
fn retry_after_is_read_in_both_forms() {
    let wait = |headers: &str| {
        let reply = format!("HTTP/1.1 429 X\r\nRetry-After: {headers}\r\n\r\n");
        refusal(json!({}), &reply)
            .retry_after
            .as_ref()
            .map(Duration::as_secs)
    };
    let date = "Sun, 06 Nov 1994 08:49:37 GMT";
    assert_eq!(wait("120"), Some(120));
    assert_eq!(
        wait(&format!("{date}\r\nDate: Sun, 06 Nov 1994 08:49:30 GMT")),
        Some(7)
    );
    assert_eq!(wait(date), Some(0));
    assert_eq!(wait("Fri, 01 Jan 2100 00:00:00 GMT"), Some(300));
    assert_eq!([wait("soon"), wait("-1"), wait("")], [None; 3]);
}

#[test]
fn retry_after_is_capped() {
    let reply = "HTTP/1.1 503 X\r\nRetry-After: 86400\r\n\r\n";
    for (settings, seconds) in [(json!({}), 300), (json!({"max_retry_after": "1h"}), 3600)] {
        let error = refusal(settings, reply);
        assert_eq!(error.retry_after, Some(Duration::from_secs(seconds)));
        assert_eq!(error.detail("http.retry_after"), Some("86400"));
    }
}

/// What comes of sending `values` to a server that gives this answer.
fn outcome(
    settings: Value,
    values: &[&str],
    status: u16,
    body: &str,
) -> Result<Vec<(usize, Error)>> {
    let reply = format!(
        "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut sink, _) = serve(settings, move |listener| {
        answer(&mut accept(&listener), &reply)
    });
    write(&mut sink, values)
}

#[test]
fn a_success_that_reports_a_failure_writes_nothing_and_blames_no_record() {
    for (status, body) in [
        (207, ""),
        (206, "some"),
        (207, r#"[{"status":201}]"#),
        (200, r#"{"took":3,"errors":true}"#),
        (200, r#"{"errors":true,"items":[{"index":{"status":400}}]}"#),
        (200, r#"{"errors":[{"index":1}]}"#),
        (200, r#"{"errors":[0]}"#),
        (200, r#"{"ok":false}"#),
        (201, r#"{"status":"partial_success"}"#),
        (202, r#"{"accepted":1,"rejected":1}"#),
        (200, r#"{"FailedRecordCount":1}"#),
        (200, r#"{"successful_rows":1,"quarantined_rows":1}"#),
        (200, r#"{"partialSuccess":{"rejectedLogRecords":"1"}}"#),
        (200, r#"[{"status":202},{"status":400}]"#),
        (200, r#"{"data":{"results":[{"error":"no"}]}}"#),
        (200, "{\"success\":true}\n{\"success\":false}\n"),
        (200, r#"[{"n":1},{"n":2,"error":"no"}]"#),
    ] {
        let send = |settings| outcome(settings, &[r#"{"n":1}"#, r#"{"n":2}"#], status, body);
        let error = send(json!({})).expect_err(body);
        assert_eq!(
            (error.cause, &*error.code),
            (Cause::Fatal, "partly-refused"),
            "{body}"
        );
        assert!(error.message.contains("partial_failure"), "{error}");
        let halved = send(json!({"partial_failure": "bisect"})).unwrap_err();
        assert_eq!(halved.cause, Cause::BadRecord);
        assert_eq!(send(json!({"partial_failure": "ignore"})), Ok(vec![]));
    }
}

#[test]
fn a_success_that_only_looks_like_a_failure_is_written() {
    let records = [
        r#"{"n":1,"error":"disk full"}"#,
        r#"{"n":2,"http":{"status":404}}"#,
    ];
    for (status, body) in [
        (
            200,
            r#"{"errors":false,"items":[{"delete":{"status":404,"result":"not_found"}}]}"#,
        ),
        (
            200,
            r#"{"errors":[ ],"error":null,"failed":0,"error_code":"0","failures":{}}"#,
        ),
        (
            200,
            r#"{"error_rate":0.5,"ignore_errors":true,"failover":true,"result":500}"#,
        ),
        (
            200,
            r#"{"partialSuccess":{},"error":{"code":0,"message":""}}"#,
        ),
        (200, "<p>No error</p>"),
        (200, "[ok] stored"),
        (
            207,
            r#"{"status":207,"results":[{"status":201},{"status":200}]}"#,
        ),
        (
            201,
            r#"[{"id":7,"n":1,"error":"disk full"},{"id":8,"n":2,"http":{"status":404}}]"#,
        ),
    ] {
        assert_eq!(
            outcome(json!({}), &records, status, body),
            Ok(vec![]),
            "{body}"
        );
    }
}

#[test]
fn bulk_items_are_matched_with_the_records_that_were_sent() {
    let item = |status| json!({"index": {"status": status}});
    let body = json!({"errors": true, "items": [item(400), item(201), item(429)]}).to_string();
    let rejections = outcome(json!({}), &["not JSON", "1", "2", "3"], 200, &body).unwrap();
    let rejections: Vec<_> = (rejections.iter())
        .map(|(index, error)| (*index, error.cause, error.detail("http.status")))
        .collect();
    let expected = [
        (0, Cause::BadRecord, None),
        (1, Cause::BadRecord, Some("400")),
        (3, Cause::Transient, Some("429")),
    ];
    assert_eq!(rejections, expected);
}

#[test]
fn a_report_that_cannot_be_read_is_no_success() {
    for (rest, code) in [
        ("\r\n{\"errors\":true}", "partly-refused"),
        ("\r\n{\"took\":3,", "unavailable"),
        ("Content-Length: 99\r\n\r\n{\"took\":3,", "unavailable"),
        ("Content-Length: 99\r\n\r\n", "unavailable"),
        ("Content-Length: 99\r\n\r\n{\"ok\":true}\n", "unavailable"),
        (
            "Transfer-Encoding: chunked\r\n\r\nc\r\n{\"ok\":true}\n\r\n",
            "unavailable",
        ),
        (
            "Content-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx",
            "unreadable-answer",
        ),
    ] {
        let error = refusal(json!({}), &format!("HTTP/1.1 200 OK\r\n{rest}"));
        assert_eq!(error.code, code, "{rest}");
    }
}

#[test]
fn a_reply_that_quotes_the_request_shows_no_secret() {
    let settings = json!({
        "url": "http://me:secret1@127.0.0.1:PORT/hooks/secret-0123456789?key=secret%32",
        "headers": {"X-Token": "Bearer secret3"},
    });
    let reply = "HTTP/1.1 302 X\r\nLocation: /secret3/login?made=secret4\r\n\r\n\
                 /hooks/secret-0123456789 secret1 secret%32 secret2 secret3 bWU6c2VjcmV0MQ== ";
    let error = refusal(settings, &format!("{reply}{}", "é".repeat(2000)));
    let expected = "pointing to /***/login: /hooks/*** *** *** *** *** *** é";
    assert!(error.message.contains(expected), "{error}");
    assert!(!format!("{error:?}").contains("secret"));
    assert_eq!(error.detail("http.body").unwrap().len(), 1023);
}

#[test]
fn one_connection_carries_replies_of_every_framing() {
    let replies = [
        OK,
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 X\r\ncontent-length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\nA: b\r\n\r\n",
        "HTTP/1.1 400 X\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nno\r\n1\r\n!\r\n0\r\n\r\n",
        // The status counts, whatever becomes of a body that is no report.
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
    ];
    let (mut sink, _) = serve(json!({}), move |listener| {
        let mut peer = accept(&listener);
        drop(listener);
        replies.map(|reply| answer(&mut peer, reply))
    });
    for reply in replies {
        let refusal = write(&mut sink, &["1"]).err();
        let said = refusal.map(|error| error.detail("http.body").map(str::to_owned));
        assert_eq!(said, reply.contains("400").then(|| Some("no!".into())));
    }
}

#[test]
fn a_connection_that_the_server_gave_up_is_replaced() {
    let (mut sink, server) = serve(json!({}), |listener| {
        // With a goodbye, with a goodbye that is no answer, and on the next request.
        let mut first = accept(&listener);
        answer(&mut first, "HTTP/1.1 204 X\r\nConnection: close\r\n\r\n");
        answer(
            &mut accept(&listener),
            &format!("{OK}HTTP/1.1 408 X\r\n\r\n"),
        );
        let mut third = accept(&listener);
        answer(&mut third, OK);
        read_head(&mut third);
        drop(third);
        answer(&mut accept(&listener), OK)
    });
    for value in ["1", "2", "3", "4"] {
        write(&mut sink, &[value]).unwrap();
    }
    assert!(server.join().unwrap().ends_with("\n4\n"));
}

#[test]
fn an_answer_may_come_before_the_body_is_read() {
    // More than the sockets hold.
    let long = "x".repeat(32 << 20);
    let settings = json!({"format": "single", "max_request_bytes": "32MiB"});
    let early = |reply: &'static str, then: fn(BufReader<TcpStream>, &str) -> _| {
        let (mut sink, server) = serve(settings.clone(), move |listener| {
            let mut peer = accept(&listener);
            let head = read_head(&mut peer);
            peer.get_mut().write_all(reply.as_bytes()).unwrap();
            then(peer, &head)
        });
        let outcome = write(&mut sink, &[&long]).map_err(|error| error.code);
        let _: Option<BufReader<TcpStream>> = server.join().unwrap();
        outcome.err()
    };
    let refusal = "HTTP/1.1 413 X\r\nContent-Length: 0\r\n\r\n";
    assert_eq!(
        early(refusal, |peer, _| Some(peer)).unwrap(),
        "record-too-large"
    );
    assert_eq!(early(refusal, |_, _| None).unwrap(), "record-too-large");
    assert_eq!(early(OK, |_, _| None).unwrap(), "unavailable");
    let reads_on = |mut peer, head: &str| {
        assert_eq!(read_body(&mut peer, head).len(), 32 << 20);
        None
    };
    assert_eq!(early(OK, reads_on), None);
}
