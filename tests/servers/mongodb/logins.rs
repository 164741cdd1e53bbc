//! Passwords, rights and TLS.

use super::*;

#[test]
fn both_kinds_of_password_work_with_the_least_rights() {
    let mongo = Mongo::shared("logins");
    mongo.run(
        "db.command('dropAllRolesFromDatabase')\n\
         rights = {'resource': {'db': 'logins', 'collection': 'a'}, 'actions': ['find', 'changeStream']}\n\
         db.command('createRole', 'watcher', privileges=[rights], roles=[])\n\
         for user, kind in [('old', 'SCRAM-SHA-1'), ('n=w,é', 'SCRAM-SHA-256')]:\n\
         \tdb.command('createUser', user, pwd='p@ss\\u00a0wörd', roles=['watcher'], mechanisms=[kind])",
    );
    let check = |login: &str, collection: &str| {
        let url = format!("mongodb://{login}@HOST/logins?retryWrites=true&replicaSet=test");
        let source = mongo.table(&format!("url = '{url}', collections = ['{collection}']"));
        pipeline(&source).run("check p.toml")
    };
    check("old:p%40ss%C2%A0wörd", "a").exits(0);
    check("n%3Dw%2Cé:p%40ss%C2%A0wörd", "a").exits(0);
    let refused = check("old:p%40ss%C2%A0wörd", "b").says("the role `read`");
    assert_ne!(refused.code, Some(0));
}

#[test]
fn a_wrong_password_is_fatal_and_is_not_shown() {
    let mongo = Mongo::shared("unused");
    let source = mongo.table("url = 'mongodb://penstock:floodgate@HOST'");
    let project = pipeline(&(source + &handler("skip", "")));
    let failed = project.run("run p.toml").exits(1).says("authSource");
    assert!(!failed.stderr.contains("floodgate"), "{}", failed.stderr);
    failed.says("unauthorized");
}

#[test]
fn tls_verifies_the_server() {
    let mongo = Mongo::shared("tls");
    let untrusting = pipeline(&mongo.watching("tls = true"));
    untrusting.run("run p.toml").exits(1).says("`ca_file`");

    let ca = fact(&mongo.folder, "ca.pem");
    let project = pipeline(&mongo.watching(&format!("database = 'tls', ca = {ca:?}")));
    let _running = watch(&project);
    mongo.run("db.a.insert_one({'_id': 1, 'text': 'x' * 300_000})");
    assert!(lines(&project, 1)[0]["after"]["text"] == "x".repeat(300_000));
}

#[test]
fn a_client_certificate_logs_in() {
    let mongo = Mongo::shared("certified");
    mongo.run(
        "db.a.insert_one({'_id': 1}); users = client['$external']\n\
         users.command('dropAllUsersFromDatabase')\n\
         users.command('createUser', 'CN=reader,O=clients', roles=[{'role': 'read', 'db': 'certified'}])",
    );
    let [ca, cert] = ["ca.pem", "client.pem"].map(|name| fact(&mongo.folder, name));
    let with = |more: &str| {
        let url = "mongodb://HOST/certified?authSource=%24external&authMechanism=MONGODB-X509";
        pipeline(&mongo.table(&format!("url = '{url}', ca = {ca:?}, {more}")))
    };
    with("")
        .run("run p.toml")
        .exits(1)
        .says("`client_cert_file`");
    let project = with(&format!("client_cert = {cert:?}"));
    let _running = project.start("run p.toml");
    assert_eq!(outline(&lines(&project, 1)), ["r a 1"]);
}
