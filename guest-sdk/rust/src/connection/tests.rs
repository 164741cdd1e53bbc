use std::io::Read;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Server, Settings, Url};
use crate::testing::context;
use crate::{Cause, Result};

fn server(host: &str, port: u16, settings: Value) -> Result<Server> {
    let settings: Settings = serde_json::from_value(settings).unwrap();
    let grants = [format!("{host}:{port}"), format!("[{host}]:{port}")];
    let grants = grants.each_ref().map(|grant| ("allow.net", grant.as_str()));
    settings.server(
        host,
        port,
        &context(&[grants[0], grants[1], ("allow.read", "/")]),
    )
}

fn url(text: &str) -> Result<Url> {
    Url::parse(text, &[("db", 7000), ("dbs", 7001)])
}

#[test]
fn tls_is_on_unless_the_host_is_loopback() {
    for (host, settings, expected) in [
        ("db.example", json!({}), true),
        ("localhost.example", json!({}), true),
        ("192.0.2.1", json!({}), true),
        ("db.example", json!({"tls": false}), false),
        ("LocalHost", json!({}), false),
        ("127.0.0.2", json!({}), false),
        ("::1", json!({}), false),
        ("::1", json!({"tls": true}), true),
        ("localhost", json!({"ca": "-----BEGIN"}), true),
        ("localhost", json!({"server_name": "db"}), true),
    ] {
        let uses_tls = server(host, 1, settings.clone()).unwrap().uses_tls();
        assert_eq!(uses_tls, expected, "{host} {settings}");
    }
}

#[test]
fn the_settings_do_not_describe_the_connector() {
    let schema = crate::settings::schema::<Settings>();
    assert_eq!(schema.get("description"), None);
}

#[test]
fn bad_settings_are_named() {
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len(2 << 20).unwrap();
    for (settings, expected) in [
        (json!({"timeout": "0s"}), "`timeout`: it must be more"),
        (json!({"tls": false, "ca": "x"}), "`ca`: it has no use"),
        (json!({"ca": "x", "ca_file": "x"}), "not both"),
        (json!({"ca": "certs/ca.pem"}), "use `ca_file`"),
        (
            json!({"ca_file": "certs/ca.pem"}),
            r#"read = ["/", "certs"]"#,
        ),
        (json!({"ca_file": large.path().join("x")}), "cannot read"),
        (json!({"ca_file": large.path()}), "larger than 1 MiB"),
    ] {
        let error = server("db.example", 1, settings).unwrap_err();
        assert_eq!(error.code, "invalid-config");
        assert!(error.message.contains(expected), "{error}");
    }
    let error = Settings::default().server("db", 1, &context(&[]));
    assert!(error.unwrap_err().message.contains(r#"net = ["db:1"]"#));
}

#[test]
fn a_silent_or_absent_server_is_transient() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = server("127.0.0.1", port, json!({"timeout": "200ms"})).unwrap();
    let silent = server.error(server.connect().unwrap().read(&mut [0]).unwrap_err());
    assert!(silent.message.contains("within 200ms"), "{silent}");
    drop(listener);
    for error in [silent, server.connect().unwrap_err()] {
        assert_eq!(
            (error.cause, &*error.code),
            (Cause::Transient, "unavailable")
        );
    }
}

#[test]
fn a_url_is_taken_apart() {
    let full = url("DBS://a%40b:p@ss:%2F@[::1]:9/my%20db?x=1%262&y").unwrap();
    assert_eq!((full.scheme, &*full.host, full.port), ("dbs", "::1", 9));
    assert_eq!(full.user.as_deref(), Some("a@b"));
    assert_eq!(full.password.as_deref(), Some("p@ss:/"));
    assert_eq!(full.database().unwrap().as_deref(), Some("my db"));
    let expected = [("x".into(), "1&2".into()), ("y".into(), String::new())];
    assert_eq!(full.parameters().unwrap(), expected);

    let bare = url("db://host/\n").unwrap();
    assert_eq!((&*bare.host, bare.port), ("host", 7000));
    assert_eq!((bare.database().unwrap(), bare.user), (None, None));
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for text in [
        "secret",
        "http://secret",
        "db://u:secret@",
        "db://u:secret/x@host",
        "db://u:secret#x@host",
        "db://u:secret%00@host",
        "db://u:secret%ff@host",
        "db://secret:0",
        "db://secret:65536",
        "db://secret,other",
        "db://[secret]",
        "db://[::1]secret",
        "db://host/secret\r\nx",
    ] {
        let error = url(text).err().expect(text);
        assert!(error.message.starts_with("setting `url`"), "{error}");
        assert!(!error.message.contains("secret"), "{error}");
    }
}

#[test]
fn a_password_is_given_once_and_a_secure_scheme_is_never_overruled() {
    let password =
        |text, setting| Some(url(text).ok()?.with_users_password(setting).ok()?.password);
    assert_eq!(password("db://u@h", Some("b")), Some(Some("b".into())));
    assert_eq!(password("db://u:a@h", None), Some(Some("a".into())));
    assert_eq!(password("db://u:a@h", Some("b")), None);
    assert_eq!(password("db://h", Some("b")), None);
    for (text, tls, due) in [
        ("db://h", None, Some(false)),
        ("db://h", Some(true), Some(true)),
        ("dbs://h", None, Some(true)),
        ("dbs://h", Some(false), None),
    ] {
        let mut settings = Settings {
            tls,
            ..Settings::default()
        };
        let followed = settings.follow_scheme(&url(text).unwrap(), "dbs");
        assert_eq!(followed.ok().and(settings.tls), due, "{text} {tls:?}");
    }
}
