//! A server that is slow, forgets, or gives way to another.

use super::*;

#[test]
fn a_long_search_and_a_dropped_cursor_are_no_failures() {
    let mongo = Mongo::shared("slow");
    let source = mongo.table(
        "url = 'mongodb://penstock:sluice-gate@HOST/slow?authSource=admin&appName=slow', timeout = '8s'",
    );
    let project = pipeline(&(source + &handler("rules", "rules = [{ response = 'fail' }]")));
    let running = watch(&project);
    for (id, fault) in [
        (1, "blockConnection=True, blockTimeMS=10000"),
        (2, "errorCode=43"),
    ] {
        mongo.run(&format!(
            "data = dict(failCommands=['getMore'], appName='slow', {fault})\n\
             set = client.admin.command('configureFailPoint', 'failCommand', mode={{'times': 1}}, data=data)\n\
             client.admin.command('waitForFailPoint', 'failCommand', timesEntered=set['count'] + 1, maxTimeMS=100000)\n\
             db.a.insert_one({{'_id': {id}}})"
        ));
        lines(&project, id);
    }
    running.stop().exits(0);
    assert_eq!(outline(&lines(&project, 2)), ["c a 1", "c a 2"]);
}

#[test]
fn lost_history_is_fatal_until_a_seek() {
    let server = OwnServer::start(Mongo::SERVER, "history");
    let mongo = Mongo::at(server.folder.clone());
    let project = pipeline(&(mongo.watching("database = 'shop'") + &handler("skip", "")));
    watch(&project).stop().exits(0);
    mongo.run(
        "client.shop.a.insert_one({'_id': 1})\n\
         client.admin.command('replSetResizeOplog', 1, minRetentionHours=0)",
    );
    wait_until("the oplog to lose that", || {
        // The count fails if the server trims the oplog under it, and then gives no result.
        mongo.run(
            "client.other.a.insert_one({'text': 'x' * 300_000}); client.admin.command('fsync')\n\
             from pymongo.errors import OperationFailure\n\
             try: result = client.local.oplog.rs.count_documents({'ns': 'shop.a'})\n\
             except OperationFailure as error: assert error.details['codeName'] == 'CappedPositionLost', error",
        ) == 0
    });
    mongo.run(
        "client.admin.command('replSetResizeOplog', 1, minRetentionHours=1)\n\
         client.shop.a.insert_one({'_id': 2})",
    );

    let failed = project.run("run p.toml").exits(1).says("history-lost");
    failed.says("`penstock seek FILE oplog=earliest`");
    assert_eq!(project.read("out/lines"), "");
    project.run("seek p.toml oplog=earliest").exits(0);
    let _running = project.start("run p.toml");
    assert_eq!(outline(&lines(&project, 1)), ["c a 2"]);
}

#[test]
fn it_follows_the_primary_within_its_grants() {
    let server = OwnServer::start(Mongo::SERVER, "first");
    let first = Mongo::at(server.folder.clone());
    let folder = folder_of("mongodb.second");
    server_with("start", &folder, &[&server.folder]);
    let second = Mongo::at(folder);
    first.run(&format!(
        "config = client.admin.command('replSetGetConfig')['config']\n\
         config['members'].append({{'_id': 1, 'host': '{}'}}); config['version'] += 1\n\
         client.admin.command('replSetReconfig', config)",
        second.address
    ));

    // `url` names only the first, which has to tell of the second.
    let narrow = first.watching("database = 'shop'");
    let grant = |mongo: &Mongo| format!("'{}'", mongo.address);
    let both = format!("{}, {}", grant(&first), grant(&second));
    let project = pipeline(&narrow.replace(&grant(&first), &both));
    let running = watch(&project);
    first.run("client.shop.a.insert_one({'_id': 1})");
    lines(&project, 1);
    // An attempt to step down would cut short the second's first copy of the data.
    wait_until("the second to have a vote", || {
        first.run("result = client.admin.command('replSetGetStatus')['votingMembersCount']") == 2
    });
    wait_until("the first to step down", || {
        first.run(
            "import pymongo\n\
             try: result = client.admin.command('replSetStepDown', 600)['ok']\n\
             except pymongo.errors.OperationFailure: pass",
        ) == 1.0
    });
    wait_until("the second to take over", || {
        second.run("result = client.admin.command('hello')['isWritablePrimary']") == true
    });
    running.wait_for_log("is not the primary");
    second.run("client.shop.a.insert_one({'_id': 2})");
    assert_eq!(outline(&lines(&project, 2)), ["c a 1", "c a 2"]);

    let advice = format!(r#"net = ["{}", "{}"]"#, first.address, second.address);
    let ungranted = pipeline(&narrow);
    ungranted.start("run p.toml").wait_for_log(&advice);

    // The first host in this list takes connections and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap();
    let source = second.table(&format!(
        "url = 'mongodb://penstock:sluice-gate@{silent},HOST', timeout = '10s'"
    ));
    let both = format!("'{silent}', {}", grant(&second));
    let listed = pipeline(&source.replace(&grant(&second), &both));
    listed.run("check p.toml").exits(0);

    crate::server::server("stop", &second.folder);
}
