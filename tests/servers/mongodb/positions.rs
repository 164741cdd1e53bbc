//! Resuming and seeking.

use super::*;

#[test]
fn a_restart_between_a_delete_and_its_tombstone_loses_neither() {
    let mongo = Mongo::shared("tombstones");
    let source = mongo.watching("database = 'tombstones', tombstones = true");
    let project = pipeline(&source);
    watch(&project).stop().exits(0);
    // The tokens of the long keys do not fit in an id, and differ only where they are cut.
    let long = "k".repeat(3000);
    let keys = ["short".to_owned(), format!("{long}1"), format!("{long}2")];
    mongo.run(&format!(
        "db.a.insert_many([{{'_id': key}} for key in {keys:?}])\n\
         for key in {keys:?}: db.a.delete_one({{'_id': key}})"
    ));

    // A line cannot hold a tombstone, so each run stops between a delete and that.
    for key in &keys {
        project.run("run p.toml").exits(1).says("the value is null");
        let last = outline(&lines(&project, 1)).pop().unwrap();
        assert_eq!(last, format!("d a {key}"));
        project.run("skip p.toml").exits(0);
    }
    let _running = project.start("run p.toml");
    project.wait_for_read("p.toml", 9);
    assert_eq!(lines(&project, 6).len(), 6);
    let letters = project.dead_letters("p.toml");
    let expected =
        keys.map(|key| format!(r#"{{"_id":"{key}","__db":"tombstones","__table":"a"}}"#));
    assert_eq!(column(&letters, "key"), expected);
    assert_eq!(column(&letters, "value"), ["null"; 3]);
}

#[test]
fn it_resumes_after_a_key_that_is_a_fraction_or_a_long() {
    let mongo = Mongo::shared("numbers");
    let project = pipeline(&mongo.watching("database = 'numbers', tombstones = true"));
    watch(&project).stop().exits(0);
    mongo
        .run("for key in 1.5, 2**40: db.a.insert_one({'_id': key}); db.a.delete_one({'_id': key})");
    // A line cannot hold a tombstone, so each run stops at the token of a delete.
    for _ in 0..2 {
        project.run("run p.toml").exits(1).says("the value is null");
        project.run("skip p.toml").exits(0);
    }
    let _running = project.start("run p.toml");
    project.wait_for_read("p.toml", 6);
    assert_eq!(lines(&project, 4).len(), 4);
}

#[test]
fn the_position_moves_while_idle_and_a_stop_frees_the_cursor() {
    let mongo = Mongo::shared("idle");
    let project = pipeline(&mongo.watching("database = 'idle', collections = ['a']"));
    let running = project.start("run p.toml");
    let first = wait_for_position(&project, |_| true);
    mongo.run("db.elsewhere.insert_one({})");
    wait_for_position(&project, |line| line["id"].as_str() > first["id"].as_str());
    assert_eq!(project.status("p.toml")["read"], 0);

    let cursors = "result = len(list(client.admin.aggregate([\
        {'$currentOp': {'idleCursors': True}}, {'$match': {'ns': 'idle.a'}}])))";
    wait_until("the cursor to show", || mongo.run(cursors) != 0);
    running.stop().exits(0);
    wait_until("the cursor to go", || mongo.run(cursors) == 0);
}

#[test]
fn it_seeks_and_keeps_its_place_when_the_scope_changes() {
    let mongo = Mongo::shared("seeks");
    let name = format!("a{}", std::process::id());
    let source = |more: &str| mongo.streaming(&format!("database = 'seeks', {more}"));
    let project = pipeline(&source(&format!("collections = ['{name}']")));
    let insert = |id: u8| mongo.run(&format!("db.{name}.insert_one({{'_id': {id}}})"));
    let ids_after = |position: &str, count: usize| {
        project
            .run(&format!("seek p.toml oplog={position}"))
            .exits(0);
        project.write("out/lines", "");
        let running = project.start("run p.toml");
        if position == "latest" {
            insert(3);
        }
        let events = lines(&project, count);
        running.stop().exits(0);
        let ids = events.iter().map(|event| event["after"]["_id"].as_u64());
        ids.map(Option::unwrap).collect::<Vec<_>>()
    };
    insert(1);
    // A seek to a time is exact to the second.
    let between = mongo.run(
        "import time; time.sleep(1.01 - time.time() % 1)\n\
         result = time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())",
    );
    insert(2);
    assert_eq!(ids_after("latest", 1), [3]);
    assert_eq!(ids_after(between.as_str().unwrap(), 2), [2, 3]);
    assert_eq!(ids_after("earliest", 3), [1, 2, 3]);

    // Dead letters show the records' ids.
    let tiny = source(&format!("collections = ['{name}'], max_record_bytes = 1"));
    let other = pipeline(&(tiny + &handler("skip", "")));
    other.run("seek p.toml oplog=earliest").exits(0);
    let _running = other.start("run p.toml");
    other.wait_for_read("p.toml", 3);
    let ids = column(&other.dead_letters("p.toml"), "id");
    assert_eq!(ids_after(&format!("at:{}", ids[1]), 2), [2, 3]);
    assert_eq!(ids_after(&format!("after:{}", ids[1]), 1), [3]);
    project.run("seek p.toml oplog=at:00").exits(1);

    // The place just past an event, from which the server is given that event's token.
    let past = format!("{}3", ids[2].strip_suffix('1').unwrap());
    project
        .run(&format!("seek p.toml oplog=after:{past}"))
        .exits(0);
    let name = format!("b{}", std::process::id());
    mongo.run(&format!("db.{name}.insert_one({{'_id': 4}})"));
    let changed = source(&format!("collections = ['{name}']"));
    project.write("p.toml", file_sink("") + &changed);
    project.write("out/lines", "");
    let running = project.start("run p.toml");
    assert_eq!(outline(&lines(&project, 1)), [format!("c {name} 4")]);
    running.wait_for_log("going on from that change's time");
}

#[test]
fn it_keeps_the_contract_of_a_source() {
    let name = format!("contract{}", std::process::id());
    let mongo = Mongo::shared(&name);
    mongo.run("db.a.insert_many([{'_id': id} for id in range(1200)])");
    let address = &mongo.address;
    let tried = Project::new().run(&format!(
        "try mongodb-source --conformance --allow-net {address} --set start=earliest \
         --set url=mongodb://penstock:sluice-gate@{address} --set database={name}"
    ));
    let report = format!("{}{}", tried.stdout, tried.stderr);
    assert!(report.contains("failed 0, not checked 0"), "{report}");
}
