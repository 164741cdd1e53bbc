//! A replica takes over from its primary.

use std::thread;

use super::*;
use crate::changes::wait_for_position;

/// The rows of one transaction, which is over the commit size.
const LARGE: std::ops::Range<i64> = 1000..1400;

impl Sql {
    fn port(&self) -> &str {
        self.address.split_once(':').unwrap().1
    }

    fn follow(&self, primary: &Sql) {
        let port = primary.port();
        self.run(self.either(
            format!(
                "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {port}, source_user = 'penstock',
                     source_password = '{PASSWORD}', source_auto_position = 1; START REPLICA"
            ),
            format!(
                "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}, master_user = 'penstock',
                     master_password = '{PASSWORD}', master_use_gtid = current_pos; START REPLICA"
            ),
        ));
    }

    fn take_over_from(&self, primary: &Sql) {
        let executed = self.either("SELECT @@gtid_executed", "SELECT @@gtid_binlog_pos");
        let wanted = primary.run(executed);
        wait_until("the replica to catch up", || self.run(executed) == wanted);
        self.run("STOP REPLICA; RESET REPLICA ALL");
    }
}

pub fn reading_goes_on_from_a_replica_that_has_taken_over(shared: &Sql) {
    // Their events hold different numbers of rows, and their files end at different places.
    let lines = [(1, 8192), (2, 512)].map(|(id, size)| {
        format!("server_id = {id}\nlog_slave_updates = ON\nbinlog_row_event_max_size = {size}")
    });
    let prepare = |name, lines: &str| {
        let (server, sql) = shared.apart(name);
        sql.reconfigure(&server, lines);
        sql.run(sql.either("RESET BINARY LOGS AND GTIDS", "RESET MASTER"));
        (server, sql)
    };
    let ((first_server, first), (second_server, second)) = thread::scope(|scope| {
        let second = scope.spawn(|| prepare("second", &lines[1]));
        (prepare("first", &lines[0]), second.join().unwrap())
    });
    let insert = |id: i64| format!("INSERT INTO t VALUES ({id});");
    first.run(format!(
        "CREATE TABLE t (id INT PRIMARY KEY); {}",
        insert(0)
    ));
    // As with a position from an earlier release, the GTIDs before this place have to be found.
    let (project, (file, position)) = (Project::new(), first.end());
    first.run(insert(1));
    let reading = |sql: &Sql, more: &str| {
        let settings = format!(
            "password = '{PASSWORD}', allow_public_key_retrieval = true, start = '{file}:{position}'"
        );
        let source = sql.source_as("penstock", &settings);
        project.write(
            "p.toml",
            source + &file_sink("") + more + "[commit]\nbytes = '16KiB'\n",
        )
    };
    let tagged = first.either(
        "SET gtid_next = 'AUTOMATIC:etl';",
        "SET gtid_domain_id = 7;",
    );

    let stop_inside = transform("jq", "program = 'if .after.id == 1300 then error end'");
    let running = reading(&first, &stop_inside).start("run p.toml");
    project.wait_for_read("p.toml", 1);
    first.run(format!("{tagged} {}", insert(2)));
    first.run(format!(
        "XA START 'x'; {} XA END 'x'; XA PREPARE 'x'",
        insert(5)
    ));
    let rows: Vec<_> = LARGE.map(|id| format!("({id})")).collect();
    first.run(format!(
        "{} FLUSH BINARY LOGS; INSERT INTO t VALUES {}; {}",
        insert(3),
        rows.join(","),
        insert(4)
    ));
    running.finish().exits(1);
    let lines_so_far = project.read("out/lines").lines().count();
    assert!(
        (4..3 + rows.len()).contains(&lines_so_far),
        "{lines_so_far}"
    );

    let behind = reading(&second, "").run("run p.toml").exits(1);
    behind.says("history-lost").says("which lacks");
    second.follow(&first);
    second.take_over_from(&first);
    first_server.stop();
    second.run(format!("XA COMMIT 'x'; {}", insert(6)));
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 6 + rows.len() as u64);
    running.kill();

    // This time the address stays, and the pipeline runs all the while.
    let running = project.start("run p.toml");
    first.reconfigure(&first_server, &lines[0]);
    first.follow(&second);
    second.run(insert(7));
    project.wait_for_read("p.toml", 7 + rows.len() as u64);
    first.take_over_from(&second);
    second_server.stop();
    first.reconfigure(
        &first_server,
        &format!("{}\nport = {}", lines[0], second.port()),
    );
    wait_for_position(&project, |line| {
        (line["position"].as_str()).is_some_and(|it| it.ends_with("after failover 2"))
    });
    first.run(insert(8));
    project.wait_for_read("p.toml", 8 + rows.len() as u64);
    running.stop().exits(0);

    let id = |line| {
        serde_json::from_str::<Value>(line).unwrap()["after"]["id"]
            .as_i64()
            .unwrap()
    };
    let expected: Vec<_> = (1..=3).chain(LARGE).chain(4..=8).collect();
    let text = project.read("out/lines");
    assert_eq!(text.lines().map(id).collect::<Vec<_>>(), expected);
}
