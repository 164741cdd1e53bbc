//! Placeholders in the URL and the headers.

use super::*;

/// Writes a record for each path, with its index as `n`. Gives the requests, as the path and the
/// indexes, and the rejections. `reply` sees a request in that form, and hangs up by saying nothing.
fn routed(
    mut settings: Value,
    paths: &str,
    reply: fn(&str) -> &'static str,
) -> (Vec<String>, Result<Vec<String>>) {
    settings["url"] = "http://127.0.0.1:PORT/{{ .p }}".into();
    let (seen, requests) = std::sync::mpsc::channel();
    let (mut sink, _) = serve(settings, move |listener| {
        let mut peer = accept(&listener);
        while !peer.fill_buf().unwrap().is_empty() {
            let head = read_head(&mut peer);
            let body = read_body(&mut peer, &head);
            let indexes = body.matches(char::is_numeric).collect::<String>();
            let request = format!("{}{indexes}", &head["POST /".len()..][..1]);
            let status = reply(&request);
            seen.send(request).unwrap();
            if status.is_empty() {
                return;
            }
            let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n");
            peer.get_mut().write_all(reply.as_bytes()).unwrap();
        }
    });
    let record = |(n, p): (usize, char)| json!({ "n": n, "p": p }).to_string();
    let batch = testing::messages(paths.char_indices().map(record));
    let show = |(index, error): (usize, Error)| format!("{index} {}", error.code);
    let rejections = testing::write(&mut sink, &batch);
    let rejections = rejections.map(|all| all.into_iter().map(show).collect());
    (requests.try_iter().collect(), rejections)
}

#[test]
fn a_request_holds_the_records_of_one_destination_in_order() {
    let (requests, rejections) = routed(json!({}), "ab.aba", |_| "200 OK");
    assert_eq!(requests, ["a035", "b14"]);
    assert_eq!(rejections.unwrap(), ["2 invalid-record"]);
    let (requests, _) = routed(json!({"max_request_records": 2}), "abaaab", |_| "200 OK");
    assert_eq!(requests, ["a02", "a34", "b15"]);
}

#[test]
fn a_bad_record_is_found_without_repeating_other_destinations() {
    let reply = |request: &str| ["200 OK", "422 No"][usize::from(request.contains('3'))];
    let (requests, rejections) = routed(json!({}), "ababcb", reply);
    assert_eq!(requests, ["a02", "b135", "b1", "b35", "b3", "b5", "c4"]);
    assert_eq!(rejections.unwrap(), ["3 invalid-record"]);
}

#[test]
fn a_failure_holds_back_the_rest_of_its_destination_and_an_outage_all() {
    let single = || json!({"format": "single"});
    let (requests, rejections) = routed(single(), "abcbc", |it| match it {
        "b1" => "404 No",
        _ => "200 OK",
    });
    assert_eq!(requests, ["a0", "b1", "c2", "c4"]);
    assert_eq!(rejections.unwrap(), ["1 unknown-topic", "3 unavailable"]);

    let replies: [fn(&str) -> &'static str; 2] = [
        |it| ["200 OK", "429 Wait\r\nRetry-After: 1"][usize::from(it == "b1")],
        |it| ["200 OK", ""][usize::from(it == "b1")],
    ];
    for reply in replies {
        let (requests, rejections) = routed(single(), "abca", reply);
        assert_eq!(requests, ["a0", "a3", "b1"]);
        assert_eq!(rejections.unwrap(), ["1 unavailable", "2 unavailable"]);
    }

    let (requests, rejections) = routed(single(), "ab", |_| "503 Down");
    assert_eq!(requests, ["a0"]);
    assert_eq!(rejections.unwrap_err().cause, Cause::Transient);
}

#[test]
fn a_value_is_never_syntax() {
    let settings = json!({
        "url": "http://127.0.0.1:PORT/t/{{ .p }}?q={{ .p }}",
        "headers": { "X-Kind": "{a} {{ .h }}" },
    });
    let batch = testing::messages([
        r#"{"p":"..","h":"x"}"#,
        r#"{"p":"x","h":"x\r\nHost: other"}"#,
        r#"{"p":"../a b?&#'\u0000","h":"k"}"#,
        r#"{"p":"","h":"x"}"#,
        r#"{"h":"x"}"#,
    ]);
    let (request, rejections) = sent(settings, &batch);
    let value = "..%2Fa%20b%3F%26%23%27%00";
    let head = format!("POST /t/{value}?q={value} HTTP/1.1\r\nX-Kind: {{a}} k\r\n");
    assert!(request.starts_with(&head), "{request}");
    let expected = [0, 1, 3, 4].map(|index| format!("{index} invalid-record"));
    assert_eq!(rejections, expected);
}

#[test]
fn a_record_cannot_choose_the_server() {
    for settings in [
        json!({"url": "{{ .a }}"}),
        json!({"url": "{{ .a }}://127.0.0.1:PORT/"}),
        json!({"url": "http://{{ .a }}:hunter2@127.0.0.1:PORT/"}),
        json!({"url": "http://127.0.0.{{ .a }}:PORT/"}),
        json!({"url": "http://127.0.0.1:{{ .a }}/"}),
        json!({"url": "http://127.0.0.1:PORT{{ .t:/%Y }}"}),
        json!({"headers": {"host": "{{ .a }}"}}),
    ] {
        let error = open(1, settings).err().unwrap();
        assert!(error.message.contains("must not choose"), "{error}");
        assert!(!error.message.contains("hunter2"), "{error}");
    }
    let error = open(1, json!({"url": "http://127.0.0.1:PORT/{id}"})).err();
    assert!(error.unwrap().message.contains("two braces"));
    open(1, json!({"url": "http://me:{word}@127.0.0.1:PORT/"})).unwrap();
}

#[test]
fn a_secret_next_to_a_placeholder_stays_hidden() {
    let settings = json!({
        "url": "http://127.0.0.1:PORT/key-of-the-webhook{{ $topic }}?k=in%2Bquery{{ $topic }}",
        "headers": { "Authorization": "Bearer in-header {{ $topic }}" },
    });
    let body = "key-of-the-webhook in+query in-header";
    let length = body.len();
    let reply = format!("HTTP/1.1 401 No\r\nContent-Length: {length}\r\n\r\n{body}");
    let error = refusal(settings, &reply);
    assert_eq!(error.detail("http.body"), Some("*** *** ***"));
}
