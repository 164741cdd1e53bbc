//! The console's JSON API. tests/console drives its page in a browser.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::live::following;
use crate::support::*;

const OPERATIONS: [&str; 11] = [
    "status",
    "pause",
    "resume",
    "skip",
    "dead/groups",
    "dead/list",
    "dead/try",
    "dead/jq",
    "dead/replay",
    "dead/purge",
    "unknown",
];

const SECRET: &str = "a-secret-value";

struct Console {
    _process: Running,
    address: String,
    token: String,
}

impl Console {
    fn start(project: &Project) -> Self {
        let mut command = project.command("console . --listen 127.0.0.1:0 --json");
        command.env("WORD", SECRET);
        let process = Running::spawn(command);
        let link: Value = wait_for("the link", || serde_json::from_str(&process.output()).ok());
        Self {
            address: link["url"]
                .as_str()
                .unwrap()
                .split('/')
                .nth(2)
                .unwrap()
                .to_owned(),
            token: link["token"].as_str().unwrap().to_owned(),
            _process: process,
        }
    }

    fn send(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let length = body.len();
        let request =
            format!("{request} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    fn try_call(&self, operation: &str, mut arguments: Value) -> (u16, Value) {
        arguments["pipeline"] = "p".into();
        let headers = format!(
            "Host: {}\r\nAuthorization: Bearer {}\r\n",
            self.address, self.token
        );
        let (status, body) = self.send(
            &format!("POST /api/{operation}"),
            &headers,
            &arguments.to_string(),
        );
        assert!(!body.contains(SECRET), "{body}");
        (status, serde_json::from_str(&body).unwrap())
    }

    #[track_caller]
    fn call(&self, operation: &str, arguments: Value) -> Value {
        let (status, answer) = self.try_call(operation, arguments);
        assert_eq!(status, 200, "{answer}");
        answer
    }
}

fn with_letters(input: impl AsRef<[u8]>, more: &str) -> Project {
    let project = Project::new();
    let source = file_source("encoding = 'binary'");
    let pipeline = source + more + &file_sink("max_record_bytes = 8") + &handler("skip", "");
    project.write("in/a", input).write("p.toml", pipeline);
    let mut run = project.command("run p.toml");
    run.env("WORD", SECRET);
    Running::spawn(run).finish().exits(0);
    project
}

#[test]
fn without_the_token_or_from_elsewhere_no_route_gives_data_or_changes_anything() {
    let project = with_letters("far too long\n", "");
    let console = Console::start(&project);
    let (own, token) = (format!("Host: {}\r\n", console.address), &console.token);
    let bearer = format!("Authorization: Bearer {token}\r\n");
    let body = r#"{"pipeline":"p","filter":{}}"#;
    for operation in OPERATIONS {
        for (headers, refusal) in [
            (own.clone(), 401),
            (format!("{own}Authorization: Bearer \r\n"), 401),
            (
                format!("{own}Authorization: Bearer {}\r\n", &token[1..]),
                401,
            ),
            (format!("{own}Cookie: token={token}\r\n"), 401),
            (format!("Host: elsewhere.example\r\n{bearer}"), 403),
            (
                format!("Host: localhost.elsewhere.example\r\n{bearer}"),
                403,
            ),
            (
                format!("{own}{bearer}Origin: http://elsewhere.example\r\n"),
                403,
            ),
            (format!("{own}{bearer}Origin: http://127.0.0.1:1\r\n"), 403),
            (format!("{own}{bearer}Origin: null\r\n"), 403),
        ] {
            for method in ["GET", "POST"] {
                let (status, answer) =
                    console.send(&format!("{method} /api/{operation}"), &headers, body);
                assert_eq!(status, refusal, "{operation} {headers}");
                assert!(!answer.contains("too long") && !answer.contains(token));
            }
        }
    }
    for path in [
        "/../p.toml",
        "/.penstock/state.db",
        "/types.d.ts",
        "//api/status",
    ] {
        assert_eq!(
            console.send(&format!("GET {path}"), &own, "").0,
            404,
            "{path}"
        );
    }
    let (status, page) = console.send("GET /", &own, "");
    assert!(status == 200 && !page.contains(token));
    let status = project.status("p.toml");
    assert_eq!(
        (&status["state"], &status["dead_letters"]),
        (&json!("finished"), &json!(1))
    );
}

#[test]
fn a_secret_is_hidden_in_text_in_bytes_and_from_a_program() {
    let input = [
        format!("\"{SECRET}\"\n").as_bytes(),
        b"\xff",
        SECRET.as_bytes(),
        b"\nfar too long\n",
    ]
    .concat();
    let passing = transform("jq", "program = '., (\"${WORD}\" | empty)', input = 'text'");
    let project = with_letters(input, &passing);
    let console = Console::start(&project);
    let letters = console.call("dead/list", json!({}))["letters"].take();
    assert_eq!(
        column(letters.as_array().unwrap(), "masked"),
        ["null", "true", "true"]
    );
    assert_eq!(letters[1]["value_base64"], "77+9JHtXT1JEfQ==");
    let jq = json!({ "program": "ascii_upcase" });
    let tried = console.call(
        "dead/jq",
        json!({ "jq": jq, "filter": { "letters": [1] }, "from_source": true }),
    );
    assert_eq!(tried["letters"][0]["outputs"][0]["value"], r#""${WORD}""#);
    let edit = json!({ "edits": { "1": { "value": "1" } } });
    for refused in [edit, json!({ "edits": {} })] {
        assert_eq!(console.try_call("dead/replay", refused).0, 400);
    }
    let reading = console.try_call("dead/jq", json!({ "jq": { "file": "p.toml" } }));
    assert_eq!(reading.0, 400);
}

#[test]
fn many_letters_are_grouped_paged_and_searched_in_bounded_steps() {
    let lines = (1..=60_000).map(|it| {
        if it % 3 == 0 {
            format!("{{broken {it}\n")
        } else {
            format!("{{\"number\":{it}}}\n")
        }
    });
    let project = with_letters(String::from_iter(lines), &transform("json", ""));
    let console = Console::start(&project);
    let groups = console.call("dead/groups", json!({}))["groups"].take();
    assert_eq!(
        column(groups.as_array().unwrap(), "count"),
        ["40000", "20000"]
    );

    let filter = json!({ "codes": ["malformed-record"] });
    let first = console.call("dead/list", json!({ "filter": filter, "limit": 2 }));
    let second = console.call(
        "dead/list",
        json!({ "filter": filter, "limit": 1, "before": first["next"] }),
    );
    let numbers = |page: &Value| column(page["letters"].as_array().unwrap(), "letter");
    assert_eq!(
        [numbers(&first), numbers(&second)].concat(),
        ["60000", "59997", "59994"]
    );

    let rare = json!({ "search": "\"number\":7}" });
    let nothing_yet = console.call("dead/list", json!({ "filter": rare }));
    let found = console.call(
        "dead/list",
        json!({ "filter": rare, "before": nothing_yet["next"] }),
    );
    assert_eq!(
        (numbers(&nothing_yet).len(), numbers(&found), &found["next"]),
        (0, vec!["7".into()], &Value::Null)
    );

    // A mistyped filter must not mean every letter.
    for mistake in [
        json!({}),
        json!({ "filter": { "code": ["malformed-record"] } }),
    ] {
        assert_eq!(console.try_call("dead/purge", mistake).0, 400);
    }
    assert_eq!(
        console.call("dead/purge", json!({ "filter": filter }))["deleted"],
        20_000
    );
    assert_eq!(project.status("p.toml")["dead_letters"], 40_000);
}

#[test]
fn operations_reach_a_running_pipeline() {
    let project = Project::new();
    project
        .write("in/a", "1\nfar too long\n3\n")
        .write("p.toml", following());
    let _serve = project.start("serve .");
    project.wait_for_state("p.toml", "failed");
    let console = Console::start(&project);
    assert_eq!(
        console.call("status", json!({}))["pipelines"][0]["failure"]["value"],
        "far too long"
    );
    console.call("skip", json!({}));
    project.wait_for_read("p.toml", 3);

    let edit = json!({ "edits": { "1": { "value": "2" } } });
    assert_eq!(
        console.call("dead/try", edit.clone())["letters"][0]["outputs"][0]["value"],
        "2"
    );
    console.call("pause", json!({}));
    assert_eq!(console.call("dead/replay", edit)["delivered"], 1);
    assert_eq!(project.read("out/lines"), "1\n3\n2\n");
    assert_eq!(project.status("p.toml")["state"], "paused");
}
