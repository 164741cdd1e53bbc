//! What `http-sink` does not use. Its own tests cover posting, statuses and kept connections.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use super::parse::Head;
use super::{BodyEnd, Client, Response, parse_url};
use crate::connection::Settings;
use crate::{Cause, testing};

fn client(url: &str, grant: &str) -> Client {
    let context = testing::context(&[("allow.net", grant)]);
    Client::new(&parse_url(url).unwrap(), &Settings::default(), &context).unwrap()
}

/// Answers requests that have no body, on one connection, and gives their first lines.
fn serve(responses: Vec<String>) -> (Client, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || {
        let mut peer = BufReader::new(listener.accept().unwrap().0);
        drop(listener);
        let answer = |response: String| {
            let lines = (&mut peer).lines().map(Result::unwrap);
            let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            peer.get_mut().write_all(response.as_bytes()).unwrap();
            head.remove(0)
        };
        responses.into_iter().map(answer).collect()
    });
    (client(&format!("http://{address}"), &address), server)
}

fn get(response: &str) -> Response {
    let (mut client, _) = serve(vec![format!("HTTP/1.1 {response}")]);
    let request = client.request("GET", "/").query("key", "top secret");
    client.send(request).unwrap()
}

#[test]
fn each_request_on_a_connection_has_its_own_method_and_target() {
    let responses = [
        "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n",
        "HTTP/1.1 200 OK\r\nLink: <a>\r\nlink: <b>\r\nContent-Length: 2\r\n\r\n[]",
        "HTTP/1.1 204 X\r\n\r\n",
    ];
    let (mut client, server) = serve(responses.map(String::from).into());
    let head = client.send(client.request("HEAD", "")).unwrap();
    assert_eq!(head.body().unwrap(), b"");
    let request = client.request("GET", "/a b?c=%2F").query("next", "x&y=é");
    let page = client.send(request).unwrap();
    assert_eq!(page.body().unwrap(), b"[]");
    assert_eq!(page.headers("LINK").collect::<Vec<_>>(), ["<a>", "<b>"]);
    let deleted = client.send(client.request("DELETE", "x\r\n#")).unwrap();
    assert_eq!(deleted.status(), 204);
    let expected = [
        "HEAD / HTTP/1.1",
        "GET /a%20b?c=%2F&next=x%26y%3D%C3%A9 HTTP/1.1",
        "DELETE /x%0D%0A%23 HTTP/1.1",
    ];
    assert_eq!(server.join().unwrap(), expected);
}

#[test]
fn only_an_upload_has_a_length_and_only_an_unusual_port_is_named() {
    for (url, grant, method, host, has_length) in [
        (
            "http://localhost",
            "localhost:80",
            "GET",
            "localhost",
            false,
        ),
        ("https://[::1]", "[::1]:443", "PUT", "[::1]", true),
        ("https://[::1]:80", "[::1]:80", "DELETE", "[::1]:80", false),
    ] {
        let request = client(url, grant).request(method, "/").encode();
        let request = String::from_utf8(request).unwrap();
        assert!(request.contains(&format!("Host: {host}\r\n")), "{request}");
        assert_eq!(request.contains("Content-Length: 0\r\n"), has_length);
    }
}

#[test]
fn a_body_is_given_only_if_it_is_the_whole_of_a_success() {
    assert_eq!(get("200 OK\r\n\r\nall").body().unwrap(), b"all");
    for (response, cause, code) in [
        ("400 X\r\n\r\n", Cause::Fatal, "request-refused"),
        ("429 X\r\n\r\n", Cause::Transient, "unavailable"),
        (
            "200 OK\r\nContent-Length: 9\r\n\r\n[1]",
            Cause::Transient,
            "unavailable",
        ),
        (
            "200 OK\r\nContent-Encoding: gzip\r\n\r\nx",
            Cause::Fatal,
            "unreadable-answer",
        ),
    ] {
        let error = get(response).body().unwrap_err();
        assert_eq!((error.cause, &*error.code), (cause, code), "{response}");
        assert!(!error.message.contains("bad_record_statuses"), "{error}");
    }
}

#[test]
fn a_value_of_the_query_is_hidden() {
    let response = get("403 X\r\n\r\ntop secret, top%20secret");
    let error = response.check_status().unwrap_err();
    assert_eq!(error.detail("http.body"), Some("***, ***"));
}

#[test]
fn a_body_of_any_framing_is_bounded() {
    for (framing, body, end) in [
        ("Content-Length: 16", "0123456789abcdef", BodyEnd::Whole),
        ("Content-Length: 17", "0123456789abcdef!", BodyEnd::TooLong),
        ("Content-Length: 17", "0", BodyEnd::CutOff),
        ("A: b", "0123456789abcdef!", BodyEnd::TooLong),
        (
            "Transfer-Encoding: chunked",
            "1\r\na\r\n0\r\n\r\n",
            BodyEnd::Whole,
        ),
        ("Transfer-Encoding: chunked", "1\r\nab\r\n", BodyEnd::CutOff),
        (
            "Transfer-Encoding: chunked",
            "ffffffff\r\n0123456789",
            BodyEnd::TooLong,
        ),
    ] {
        let response = format!("HTTP/1.1 200 OK\r\n{framing}\r\n\r\n{body}");
        let mut bytes = response.as_bytes();
        let head = Head::read(&mut bytes).unwrap();
        assert_eq!(head.read_body(bytes, 16).1, end, "{response}");
    }
}
