//! Passwords, privileges and TLS.

use std::process::Command;

use super::*;

pub fn each_way_to_log_in_works_or_says_why_not(sql: &Sql) {
    // It is longer than the nonce that it is mixed with.
    let secret = "a pässword of more than twenty bytes";
    let project = Project::new();
    let check = |login: &str, settings: &str| {
        project.write("p.toml", sql.source_table(login, settings) + &file_sink(""));
        let mut command = project.command("check p.toml");
        command.env("SECRET", secret);
        let finished = Running::spawn(command).finish();
        assert!(!finished.stderr.contains("pässword"), "{}", finished.stderr);
        finished
    };
    let refused = |login: &str, settings: &str, advice: &str| {
        assert_ne!(check(login, settings).says(advice).code, Some(0));
    };
    let user = |name: &str, how: &str, privileges: &str| {
        let account = format!("{name}@'127.0.0.1'");
        sql.run(format!(
            "CREATE USER {account} {how}; GRANT {privileges} ON *.* TO {account}"
        ));
    };
    let both = "REPLICATION SLAVE, REPLICATION CLIENT";
    let by = format!("BY '{secret}'");
    let key = &sql.key_setting();
    let plain = &format!("password = '${{SECRET}}', {key}");
    let certificate = sql.folder.join("data/server-cert.pem");
    let secure = &format!("password = '${{SECRET}}', ca_file = {certificate:?}");

    // MySQL's first login of each user is a full one, by RSA or inside TLS. The next is cached.
    let methods = sql.either(
        &["WITH caching_sha2_password", "WITH sha256_password"][..],
        &[""],
    );
    for (index, method) in methods.iter().enumerate() {
        for (name, requirement, settings) in [("plain", "", plain), ("tls", "REQUIRE SSL", secure)]
        {
            let name = format!("{name}{index}");
            user(
                &name,
                &format!("IDENTIFIED {method} {by} {requirement}"),
                both,
            );
            check(&name, settings).exits(0);
            check(&name, settings).exits(0);
        }
    }
    user("open", "", both);
    check("open", "").exits(0);
    check(&format!("penstock:{PASSWORD}"), key).exits(0);

    refused("plain0", &plain.replace("${", "not ${"), "check `password`");
    refused("tls0", plain, "requires TLS");
    refused("tls0", &format!("tls = true, {plain}"), "set `ca_file`");
    for (name, privilege) in [
        ("client", "REPLICATION CLIENT"),
        ("replica", "REPLICATION SLAVE"),
    ] {
        user(name, "", privilege);
        refused(name, "", "GRANT REPLICATION SLAVE, REPLICATION CLIENT");
    }

    // Changes flow through TLS, and a second reader with the same settings disturbs nothing.
    let spec = sql.spec(&["secrets"]);
    let spec = spec.set("ca", fs::read_to_string(certificate).unwrap());
    let readers = [Reader::open(&spec), Reader::open(&spec)];
    sql.run("CREATE TABLE secrets (id INT PRIMARY KEY); INSERT INTO secrets VALUES (1)");
    for reader in readers {
        reader.expect(&["c1"]);
    }
}

pub fn a_client_certificate_is_shown(sql: &Sql) {
    sql.run(
        "CREATE USER certified@'127.0.0.1' REQUIRE X509;
         GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT ON *.* TO certified@'127.0.0.1';
         CREATE TABLE guarded (id INT PRIMARY KEY); INSERT INTO guarded VALUES (1)",
    );
    let (project, file) = (Project::new(), |name| sql.folder.join("data").join(name));
    let reading = |more: &str| {
        let settings = format!(
            "tables = ['guarded'], ca_file = {:?}, {more}",
            file("server-cert.pem")
        );
        project.write(
            "p.toml",
            sql.source_as("certified", &settings) + &file_sink(""),
        )
    };
    let refusal = reading("").run("check p.toml").says("`client_cert_file`");
    assert_ne!(refusal.code, Some(0));
    let (certificate, key) = (file("client-cert.pem"), file("client-key.pem"));
    let settings = format!("client_cert_file = {certificate:?}, client_key_file = {key:?}");
    let _running = reading(&settings).start("run p.toml");
    project.wait_for_read("p.toml", 1);
    sql.run("INSERT INTO guarded VALUES (2)");
    project.wait_for_read("p.toml", 2);
}

pub fn the_password_goes_only_to_a_key_that_is_trusted(sql: &Sql) {
    let project = Project::new();
    let mut stranger = Command::new("sh");
    stranger.args(["-c", "openssl genrsa 2048 | openssl rsa -pubout"]);
    let stranger = Running::spawn(stranger).finish().exits(0).stdout;
    for method in ["sha256_password", "caching_sha2_password"] {
        sql.run(format!(
            "CREATE USER {method}@'127.0.0.1' IDENTIFIED WITH {method} BY 'secret';
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {method}@'127.0.0.1'"
        ));
        let check = |settings: &str| {
            let source = sql.source_table(&format!("{method}:secret"), settings);
            project
                .write("p.toml", source + &file_sink(""))
                .run("check p.toml")
        };
        for (settings, advice) in [
            (String::new(), "set `server_public_key_file`"),
            ("tls = false".into(), "set `server_public_key_file`"),
            (
                format!("server_public_key = {stranger:?}"),
                "any `server_public_key`",
            ),
            (
                format!("ca_file = {:?}", sql.folder.join("data/ca.pem")),
                "the server's own certificate",
            ),
        ] {
            assert_ne!(check(&settings).says(advice).code, Some(0));
        }
        check("allow_public_key_retrieval = true").exits(0);
        if method == "caching_sha2_password" {
            check("").exits(0).says("will fail once");
        }
    }
}
