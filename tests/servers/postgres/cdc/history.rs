//! Slots that are lost, and failovers.

use super::super::relay::Relay;
use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";

impl Capture {
    #[track_caller]
    fn insert(&self, id: u32) {
        self.sql(&format!("INSERT INTO t VALUES ({id})"));
        self.expect(&[&format!(r#"c t {{"id":{id}}}"#)]);
    }

    /// However often it is started.
    #[track_caller]
    fn assert_lost(&self, why: &str) {
        for _ in 0..2 {
            self.run("run p.toml")
                .exits(1)
                .says("history-lost")
                .says(why);
        }
    }

    /// Follows the error's advice, after which the copy is whole again.
    #[track_caller]
    fn recover(&self) {
        self.run("source p.toml snapshot *").exits(0);
        self.run("seek p.toml wal=latest").exits(0);
        let running = self.start();
        assert!(self.is_copy_equal("t"));
        self.seen.set(self.lines().len());
        self.finish(running);
    }

    fn move_to(&mut self, node: &Node) {
        repoint(&self.project, &self.database, node);
        self.database = Database::clone(node);
    }
}

#[test]
fn a_slot_or_publication_that_is_gone_or_has_moved_on_is_history_lost() {
    let capture = Capture::new(TABLE, "");
    capture.start().stop().exits(0);
    let slot = capture.sql(&format!("SELECT slot_name {OWN_SLOTS}"));
    for (id, (damage, why)) in (1..).zip([
        (
            format!("SELECT pg_drop_replication_slot('{slot}')"),
            "is gone",
        ),
        (
            format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"),
            "which is past",
        ),
        (format!("DROP PUBLICATION {slot}"), "publication"),
    ]) {
        capture
            .database
            .wait_for_sql(&format!("SELECT active {OWN_SLOTS}"), "f");
        capture.sql(&format!("INSERT INTO t VALUES ({id})"));
        capture.sql(&damage);
        capture.assert_lost(why);
        capture.recover();
    }
}

#[test]
fn on_15_a_crash_loses_nothing_and_an_invalidation_or_a_failover_is_history_lost() {
    let primary = Node::primary(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE bag (n int); INSERT INTO bag VALUES (1)",
    );
    let mut capture = Capture::of(&primary, "");
    let running = capture.start();
    capture.expect(&[r#"r bag {"n":1}"#]);
    capture.insert(1);
    primary.crash();
    primary.start();
    // The statistics that would tell of an update are gone.
    capture.expect(&["t bag", r#"r bag {"n":1}"#]);
    capture.insert(2);
    capture.finish(running);

    primary.admin("ALTER SYSTEM SET max_slot_wal_keep_size = 0");
    primary.admin("SELECT pg_reload_conf()");
    primary.sql("INSERT INTO t VALUES (3)");
    wait_until("the slot to be invalidated", || {
        primary.admin("SELECT pg_switch_wal(); CHECKPOINT");
        primary.sql(&format!("SELECT wal_status {OWN_SLOTS}")) == "lost"
    });
    capture.assert_lost("invalidated");
    primary.admin("ALTER SYSTEM RESET max_slot_wal_keep_size");
    primary.admin("SELECT pg_reload_conf()");
    capture.recover();

    let standby = primary.standby();
    primary.sql("INSERT INTO t VALUES (4)");
    standby.catch_up(&primary);
    primary.crash();
    standby.promote();
    capture.move_to(&standby);
    capture.assert_lost("failed over");
    capture.recover();
}

/// A standby that has a copy of the pipeline's slot.
fn standby_with_slot(primary: &Node, name: &str) -> Node {
    primary.admin(&format!(
        "SELECT pg_create_physical_replication_slot('{name}', true)"
    ));
    let standby = primary.standby();
    let address = format!(
        "host=127.0.0.1 port={} user=admin password={PASSWORD} dbname=postgres",
        primary.port
    );
    for (setting, value) in [
        ("primary_slot_name", name),
        ("hot_standby_feedback", "on"),
        ("primary_conninfo", &address),
    ] {
        standby.admin(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
    }
    standby.admin("SELECT pg_reload_conf()");
    primary.wait_for_sql(
        &format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{name}'"),
        "t",
    );
    let sync = format!("SELECT FROM pg_sync_replication_slots(); SELECT NOT temporary {OWN_SLOTS}");
    let mut psql = standby.psql_command("admin", &standby.name);
    psql.args(["--command", &sync]);
    wait_until("the slot to be copied", || {
        primary.admin("SELECT pg_log_standby_snapshot()");
        standby.catch_up(primary);
        psql.output().unwrap().stdout.ends_with(b"t\n")
    });
    standby
}

#[test]
fn on_18_a_failover_goes_on_unless_the_standby_lacks_what_was_read() {
    let primary = Node::of_version(18, TABLE);
    let relay = Relay::new(&primary);
    let mut capture = Capture::of(&relay.database, "");
    let running = capture.start();
    let (whole, behind) = (
        standby_with_slot(&primary, "whole"),
        standby_with_slot(&primary, "behind"),
    );
    capture.insert(1);
    behind.fall_behind(&primary);
    primary.admin("ALTER SYSTEM SET synchronized_standby_slots = whole");
    primary.admin("SELECT pg_reload_conf()");
    capture.insert(2);
    capture.catch_up();

    whole.catch_up(&primary);
    relay.redirect(&whole);
    primary.crash();
    running.wait_for_log("the server is a standby");
    whole.promote();
    capture.database.folder = whole.folder.clone();
    capture.insert(3);
    capture.finish(running);

    // Its log grows past the position, on a timeline of the same number.
    behind.promote();
    behind.admin("SELECT pg_switch_wal()");
    behind.sql("INSERT INTO t VALUES (4)");
    capture.move_to(&behind);
    capture.assert_lost("the position belongs to");
    capture.recover();
}

#[test]
fn a_position_past_the_promotion_is_history_lost_though_the_slot_is_there() {
    let primary = Node::of_version(18, TABLE);
    let mut capture = Capture::of(&primary, "");
    let running = capture.start();
    let behind = standby_with_slot(&primary, "behind");
    behind.fall_behind(&primary);
    capture.insert(1);
    capture.finish(running);
    primary.crash();
    behind.promote();
    behind.admin("SELECT pg_switch_wal()");
    behind.sql("INSERT INTO t VALUES (2)");
    capture.move_to(&behind);
    capture.assert_lost("has it only up to");
}
