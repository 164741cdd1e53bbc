//! TLS, tokens and client certificates.

use super::*;

#[test]
fn tls_and_a_token_work_and_each_refusal_says_why() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (from, to) = (pulsar.topic(2), pulsar.topic(0));
    pulsar.send(&from, &numbered(0..100), &batches_of(10));
    let (url, token) = (
        fact(&pulsar.folder, "secure"),
        fact(&pulsar.folder, "token"),
    );
    project.write("work/ca.pem", fact(&pulsar.folder, "ca.pem"));
    project.write("work/token", format!("\u{feff}{token}\r\n"));
    let table = |name: &str, settings: &str| {
        format!("[{name}]\nplugin = 'pulsar'\nconfig = {{ {settings} }}\n")
    };

    // Nothing listens at the first host, and paths start at the pipeline file.
    let hosts = url.replace("//", &format!("//127.0.0.1:{},", closed_port()));
    let files = "ca_file = 'ca.pem', token_file = 'token'";
    let source = format!("url = '{hosts}', topic = '{from}', subscription = 's', {files}");
    let ca = format!("ca = {:?}", fact(&pulsar.folder, "ca.pem"));
    let sink = format!("url = '{url}', topic = '{to}', token = '{token}', {ca}");
    project.write(
        "work/p.toml",
        table("source", &source) + &table("sink", &sink),
    );
    let running = project.start("run work/p.toml");
    pulsar.wait_for_backlog(&from, 0);
    running.stop().exits(0);
    assert_eq!(pulsar.read(&to).len(), 100);

    let (signed, end) = token.split_at(token.len() - 9);
    let (forged, stranger) = (
        format!("{signed}A{end}"),
        fact(&pulsar.folder, "stranger-token"),
    );
    project
        .write("forged", &forged)
        .write("stranger", &stranger);
    let login = |file: &str| format!("url = '{url}', token_file = '{file}', {ca}");
    let (misnamed, plain) = (url.replace("127.0.0.1", "localhost"), &pulsar.url);
    let only = |url: &str| format!("url = '{url}'");
    // What may be mended by waiting has a status of its own.
    for (settings, status, says) in [
        (login("forged"), 2, "check the token"),
        (login("stranger"), 2, "grant the token's role"),
        (only(&url), 2, "is refused"),
        (format!("url = '{misnamed}', {ca}"), 2, "is refused"),
        (only(&url.replace("+ssl", "")), 1, "whether it needs TLS"),
        (
            only(&plain.replace("r:", "r+ssl:")),
            1,
            "the port takes TLS",
        ),
        (format!("url = '{url}', ca = 'text'"), 2, "cannot be used"),
        (
            format!("url = '{url}', ca_file = 'no'"),
            2,
            "cannot read it",
        ),
        (format!("url = '{plain}', {ca}"), 2, "has no TLS"),
        (format!("url = '{plain}', tokn = 'x'"), 2, "did you mean"),
    ] {
        let settings = format!("topic = '{to}', {settings}");
        for pipeline in [
            table("source", &settings) + &topic_sink("topic = 'out'"),
            topic_source("topic = 'in'") + &table("sink", &settings),
        ] {
            let checked = project.write("p.toml", pipeline).run("check p.toml");
            let log = checked.exits(status).says(says).stderr;
            assert!(!log.contains(&forged) && !log.contains(&stranger), "{log}");
        }
    }
    let pipeline = topic_source("topic = 'in'")
        + &table("sink", &format!("topic = '{to}', {}", login("forged")));
    project
        .write("p.toml", pipeline)
        .run("run p.toml")
        .exits(1)
        .says("unauthorized");
    let untrusted = table("sink", &format!("topic = '{to}', {}", only(&url)));
    project.write("p.toml", topic_source("topic = 'in'") + &untrusted);
    project.run("run p.toml").exits(1).says("tls-failed");
}

#[test]
fn a_client_certificate_logs_in_as_its_role() {
    let (pulsar, project) = (Pulsar::shared(), Project::new());
    let (topic, url) = (pulsar.topic(0), fact(&pulsar.folder, "secure"));
    pulsar.send(&topic, &numbered(0..3), &json!({}));
    for name in ["ca.pem", "stranger.pem"] {
        project.write(name, fact(&pulsar.folder, name));
    }
    let run = |settings: &str| {
        let settings = format!("follow = false, ca_file = 'ca.pem', {settings}, topic =");
        let source = (pulsar.source(&topic, "failover").replace(&pulsar.url, &url))
            .replace("topic =", &settings);
        (project.write("p.toml", source + &file_sink(""))).run("run p.toml")
    };
    for (settings, says) in [
        ("client_key_file = 'stranger.pem'", "needs `client_cert`"),
        ("client_cert_file = 'ca.pem'", "`client_key_file`"),
        ("client_cert_file = 'stranger.pem'", "unauthorized"),
    ] {
        assert_ne!(run(settings).says(says).code, Some(0));
    }
    let permissions = format!("{topic}/permissions/stranger");
    pulsar.manage("POST", &permissions, r#"["consume"]"#);
    run("client_cert_file = 'stranger.pem'").exits(0);
    assert_eq!(written(&project), [0, 1, 2]);
}

fn closed_port() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}
