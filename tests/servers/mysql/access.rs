//! Passwords, privileges and TLS.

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
    let plain = "password = '${SECRET}'";
    let secure = &format!("{plain}, ca_file = {:?}", sql.folder.join("ca.pem"));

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
    check(&format!("penstock:{PASSWORD}"), "").exits(0);

    refused("plain0", "password = 'not ${SECRET}'", "check `password`");
    refused("tls0", plain, "requires TLS");
    refused("tls0", &format!("{plain}, tls = true"), "set `ca_file`");
    for (name, privilege) in [
        ("client", "REPLICATION CLIENT"),
        ("replica", "REPLICATION SLAVE"),
    ] {
        user(name, "", privilege);
        refused(name, "", "GRANT REPLICATION SLAVE, REPLICATION CLIENT");
    }

    // Changes flow through TLS, and a second reader with the same settings disturbs nothing.
    let spec = sql.spec(&["secrets"]);
    let spec = spec.set("ca", fs::read_to_string(sql.folder.join("ca.pem")).unwrap());
    let readers = [Reader::open(&spec), Reader::open(&spec)];
    sql.run("CREATE TABLE secrets (id INT PRIMARY KEY); INSERT INTO secrets VALUES (1)");
    for reader in readers {
        reader.expect(&["c1"]);
    }
}
