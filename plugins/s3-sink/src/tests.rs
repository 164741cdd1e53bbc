//! What needs no store. The rest is in the server tests.

use penstock_sdk::testing::{self, json};

use super::*;
use crate::signature::{Canonical, Credentials, Signer};

/// The examples in Amazon's guide to signing, whose key is no real one.
#[test]
fn signatures_are_amazon_s() {
    let signer = Signer {
        credentials: Credentials {
            key_id: "example".into(),
            secret: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into(),
            session_token: None,
        },
        region: "us-east-1".into(),
        host: "examplebucket.s3.amazonaws.com".into(),
    };
    let sign = |query| {
        let request = Canonical::new("GET", "/", query, b"");
        let headers = signer.sign(&request, "2013-05-24T00:00:00Z".parse().unwrap());
        headers[3].1.rsplit('=').next().unwrap().to_owned()
    };
    assert_eq!(
        sign(&[("lifecycle", "")]),
        "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"
    );
    assert_eq!(
        sign(&[("prefix", "J"), ("max-keys", "2")]),
        "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"
    );
}

#[test]
fn xml_is_unescaped_and_what_is_malformed_gives_nothing() {
    let page = b"<L><KeyMarker>z</KeyMarker><U><Key>a&amp;b&#39;</Key></U><Key> c</Key></L>";
    assert_eq!(xml::texts(page, "Key"), ["a&b'", " c"]);
    for broken in [&b"<Key>a"[..], b"<Key>&no;</Key>", b"\xff<", b""] {
        assert_eq!(xml::text(broken, "Key"), None);
    }
}

#[test]
fn bad_settings_are_named() {
    for (setting, value, wanted) in [
        (
            "url",
            json!("https://lake/a"),
            "setting `url`: it must be s3://",
        ),
        (
            "url",
            json!("s3://{{ .a }}/"),
            "setting `url`: a bucket's name",
        ),
        (
            "url",
            json!("s3://lake/a/../b/"),
            "setting `url`: it gives a key",
        ),
        (
            "endpoint",
            json!("store:9000"),
            "setting `endpoint`: it must start",
        ),
        (
            "endpoint",
            json!("http://store:9000/lake"),
            "setting `endpoint`: it is only",
        ),
        ("region", json!("a.example/"), "setting `region`"),
        ("roll", json!({ "size": "1TiB" }), "setting `roll.size`"),
        ("secret_access_key", json!(null), "there are no credentials"),
        (
            "session_token",
            json!("a\r\nb: c"),
            "setting `session_token`",
        ),
        (
            "path_style",
            json!(false),
            "this plugin may not connect to lake.store:9000",
        ),
    ] {
        let mut settings = json!({
            "url": "s3://lake/a/",
            "endpoint": "http://store:9000",
            "access_key_id": "id",
            "secret_access_key": "secret",
        });
        settings[setting] = value;
        let context = testing::context(&[("allow.net", "store:9000")]);
        let error = testing::open_sink::<S3Sink>(settings, &context)
            .err()
            .unwrap();
        assert!(error.message.starts_with(wanted), "{error}");
    }
}
