//! Replica sets whose history is not the one that was read. The user has only the role `read`.

use std::process::Command;

use super::*;

impl Mongo {
    /// Makes the user, and gives the `[source]` table.
    fn reading(&self, database: &str) -> String {
        self.run(&format!(
            "client.{database}.command('createUser', 'reader', pwd='secret', roles=['read'])"
        ));
        self.table(&format!("url = 'mongodb://reader:secret@HOST/{database}'"))
    }
}

#[track_caller]
fn is_lost(project: &Project, why: &str) {
    for _ in 0..2 {
        project
            .run("run p.toml")
            .exits(1)
            .says("history-lost")
            .says(why);
    }
}

#[test]
fn a_position_belongs_to_its_replica_set_at_any_address() {
    // This set has the same name, and its oplog reaches back past the position.
    let server = OwnServer::start(Mongo::SERVER, "other");
    let (home, other) = (Mongo::shared("moved"), Mongo::at(server.folder.clone()));
    let sources = [&home, &other].map(|mongo| mongo.reading("moved"));
    let by_root = [&home, &other].map(|mongo| mongo.watching("database = 'moved'"));
    let projects = [sources, by_root].map(|[home, other]| {
        let project = pipeline(&home);
        watch(&project).stop().exits(0);
        project.write("p.toml", file_sink("") + &other);
        is_lost(&project, r#"replica set "test""#);
        project.write(
            "p.toml",
            file_sink("") + &home.replace("127.0.0.1", "localhost"),
        );
        (project, other)
    });
    home.run("db.a.insert_one({'_id': 1})");
    for (project, source) in &projects {
        let running = project.start("run p.toml");
        lines(project, 1);
        running.stop().exits(0);
        project.write("p.toml", file_sink("") + source);
        project.run("seek p.toml oplog=latest").exits(0);
    }
    other.run("client.moved.a.insert_one({'_id': 2})");
    for (project, _) in &projects {
        let _running = project.start("run p.toml");
        assert_eq!(outline(&lines(project, 2)), ["c a 1", "c a 2"]);
    }
}

#[test]
fn a_set_that_was_restored_from_a_backup_is_lost_history() {
    let server = OwnServer::start(Mongo::SERVER, "restored");
    let insert = |id: u8| {
        Mongo::at(server.folder.clone()).run(&format!("client.shop.a.insert_one({{'_id': {id}}})"))
    };
    let project = pipeline(&Mongo::at(server.folder.clone()).reading("shop"));
    watch(&project).stop().exits(0);
    insert(1);
    let (data, backup) = (server.folder.join("data"), server.folder.join("backup"));
    server.stop();
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-a")
            .args([&data, &backup])
            .status()
            .unwrap()
            .success()
    );
    server.restart();
    insert(2);
    let running = project.start("run p.toml");
    lines(&project, 2);
    running.stop().exits(0);

    server.stop();
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(backup, data).unwrap();
    server.restart();
    // The oplog has grown past the position again.
    insert(3);
    is_lost(&project, "from a backup");
    project.run("seek p.toml oplog=latest").exits(0);
    insert(4);
    let _running = project.start("run p.toml");
    assert_eq!(outline(&lines(&project, 3)), ["c a 1", "c a 2", "c a 4"]);
}
