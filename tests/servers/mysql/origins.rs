//! Servers whose logs are not, or not all of, what the pipeline is to read.

use super::*;
use crate::changes::wait_for_position;

pub fn a_position_belongs_to_one_server_and_one_history(sql: &Sql) {
    let (server, sql) = sql.apart("origins");
    let project = Project::new();
    let source = sql.pipeline("") + &file_sink("");
    project.write("p.toml", &source);
    sql.run("CREATE TABLE t (id INT PRIMARY KEY)");
    // Each time the log's first file has the same name, date and server, as a restored one would.
    let reset = sql.either("RESET BINARY LOGS AND GTIDS", "RESET MASTER");
    let reset = || sql.run(format!("SET timestamp = 1700000000; {reset}"));
    a_log_that_is_set_back_behind_latest_is_noticed(&sql, reset);
    let mut read = 0;
    let mut read_one = || {
        let running = project.start("run p.toml");
        wait_for_position(&project, |_| true);
        read += 1;
        sql.run(format!("INSERT INTO t VALUES ({read})"));
        project.wait_for_read("p.toml", read);
        running.stop().exits(0);
    };
    let is_lost = |why: &str| {
        for _ in 0..2 {
            project
                .run("run p.toml")
                .exits(1)
                .says("history-lost")
                .says(why);
        }
        project.run("seek p.toml binlog=latest").exits(0);
    };

    // The new log's events lie just where the old one's did, and then they do not.
    reset();
    for rows in ["(-1)", "(-3), (-4), (-5)"] {
        read_one();
        reset();
        sql.run(format!(
            "INSERT INTO t VALUES {rows}; DELETE FROM t WHERE id < 0"
        ));
        is_lost("has other changes in binlog.000001");
        reset();
        project.run("seek p.toml binlog=latest").exits(0);
    }

    project.write("p.toml", source.replace("127.0.0.1", "localhost"));
    read_one();

    // A copy of the server, with all its files, whose history then takes another turn.
    reset();
    if !sql.is_mariadb {
        fs::remove_file(sql.folder.join("data/auto.cnf")).unwrap();
    }
    sql.reconfigure(&server, sql.either("", "server_id = 2"));
    is_lost(sql.either("MySQL server", "MariaDB server 2"));
    read_one();
    assert_eq!(project.read("out/lines").lines().count(), 4);
}

/// The pipeline reads no commit at all, and the new log ends just where the old one did.
fn a_log_that_is_set_back_behind_latest_is_noticed(sql: &Sql, reset: impl Fn() -> String) {
    sql.run("CREATE TABLE filler (n INT)");
    // The second transaction has more events than the server passes over in one query.
    for rows in [1, 6000] {
        let write_log = |n: u8| {
            reset();
            let inserts = format!("INSERT INTO filler VALUES ({n});").repeat(rows);
            sql.run(format!("BEGIN; {inserts} COMMIT"));
        };
        let project = Project::new();
        project.write("p.toml", sql.pipeline("") + &file_sink(""));
        write_log(1);
        let running = project.start("run p.toml");
        wait_for_position(&project, |_| true);
        running.stop().exits(0);
        // First the position is that of `start`, and then that of a seek.
        for n in [2, 3] {
            write_log(n);
            let finished = project.run("run p.toml").exits(1).says("history-lost");
            finished.says("has other changes in binlog.000001");
            project.run("seek p.toml binlog=latest").exits(0);
        }
        let running = project.start("run p.toml");
        sql.run("INSERT INTO filler VALUES (4)");
        project.wait_for_read("p.toml", 1);
        running.stop().exits(0);
    }
}

pub fn a_server_that_would_leave_changes_out_is_refused(shared: &Sql) {
    let (server, sql) = shared.apart("gaps");
    let project = Project::new();
    let reading = |settings: &str| project.write("p.toml", sql.pipeline(settings) + &file_sink(""));
    let refuses = |settings: &str, advice: &str| {
        assert_ne!(
            reading(settings).run("check p.toml").says(advice).code,
            Some(0)
        );
    };
    let takes = |settings: &str| reading(settings).run("check p.toml").exits(0);

    sql.reconfigure(&server, "binlog_do_db = depot\nbinlog_do_db = hr");
    refuses("", "`binlog_do_db`");
    refuses("tables = ['*.staff']", "`binlog_do_db`");
    takes("tables = ['hr.staff', 'depot.*']");

    let lines = "binlog_ignore_db = hr\nbinlog_ignore_db = mysql\nlog_slave_updates = OFF\nserver_id = 2\n\
                 loose_innodb_native_foreign_keys = ON";
    sql.reconfigure(&server, lines);
    refuses("tables = ['hr.staff']", "`binlog_ignore_db`");
    refuses("tables = ['*.*']", r#"add "hr.*" to `exclude`"#);
    takes("tables = ['*.*'], exclude = ['hr.*']");

    if !sql.is_mariadb {
        // The key is made while the source runs, at first where the account cannot see it.
        let running = reading("").start("run p.toml");
        wait_for_position(&project, |_| true);
        sql.run(
            "CREATE TABLE t (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE);
             INSERT INTO t VALUES (1, NULL); DELETE FROM t",
        );
        running
            .finish()
            .exits(1)
            .says("GRANT REFERENCES ON `shop`.*");
        sql.run("GRANT REFERENCES ON shop.* TO penstock@'127.0.0.1'");
        refuses("", "the foreign key of `shop`.`t`");
    }

    // It becomes a replica while it is being read.
    let running = reading("ignore_cascades = true").start("run p.toml");
    wait_for_position(&project, |_| true);
    // MariaDB counts as one only while it applies changes, and those must not be the other tests'.
    let own = sql.is_mariadb.then(|| shared.apart("primary"));
    let primary = own.as_ref().map_or(shared, |(_, primary)| primary);
    let (port, (file, position)) = (primary.address.split_once(':').unwrap().1, primary.end());
    sql.run(sql.either(
        format!("CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {port}"),
        format!(
            "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}, master_user = 'penstock',
                 master_password = '{PASSWORD}', master_log_file = '{file}', master_log_pos = {position};
             START SLAVE"
        ),
    ));
    let advice = sql.either("add `log_replica_updates`", "add `log_slave_updates`");
    running.finish().exits(1).says(advice);
    refuses("ignore_cascades = true", advice);

    if sql.is_mariadb {
        // It is a replica no longer, but what it applied meanwhile is not in its log.
        primary.run("CREATE TABLE applied (id INT)");
        wait_until("the replica to follow", || {
            sql.run("SHOW TABLES") == "applied"
        });
        sql.run("STOP SLAVE");
        project
            .run("run p.toml")
            .exits(1)
            .says("history-lost")
            .says("unlogged replication");
    }
}
