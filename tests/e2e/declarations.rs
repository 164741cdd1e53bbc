//! What a source or sink that the host has never heard of can declare, and what the host does then.

use serde_json::Value;

use crate::support::*;

const THREE_RECORDS: &str = "record 1\nrecord 2\nrecord 3\n";

fn project() -> Project {
    let project = Project::new();
    for guest in ["rogue-source", "rogue-sink", "witness"] {
        project.install(guest, guest);
    }
    project
}

/// Three lines of a pipeline file. It makes `THREE_RECORDS`.
fn source(settings: &str) -> String {
    format!("[source]\nplugin = 'rogue-source'\nconfig = {{ count = 3, {settings} }}\n")
}

/// It appends to `out/lines` at each commit. `settings` begin on its sixth line.
fn sink(settings: &str) -> String {
    format!(
        "[sink]\nplugin = 'rogue-sink'\nallow = {{ write = ['out'] }}\n\
         [sink.config]\npath = 'out/lines'\n{settings}\n"
    )
}

#[test]
fn a_sink_may_not_write_where_the_source_reads() {
    let project = project();
    let reading = source("location = 'shelf://shop/orders-*'");
    let writing_to = |uri: &str| {
        project.write(
            "p.toml",
            reading.clone() + &sink(&format!("location = '{uri}'")),
        );
        project.run("run p.toml")
    };
    writing_to("shelf://shop/orders-eu")
        .exits(2)
        .says("p.toml:9:")
        .says("the source reads this location too");
    assert_eq!(project.read("out/lines"), "");
    for uri in ["shelf://shop/invoices", "drawer://shop/orders-eu"] {
        writing_to(uri).exits(0);
    }
    assert_eq!(project.read("out/lines"), THREE_RECORDS);
}

#[test]
fn a_plugin_that_cannot_give_its_locations_is_refused_with_the_reason() {
    let project = project();
    for (act, why) in [
        ("panic-in-locate", "the plugin crashed in `locate`"),
        ("panic-in-locate", "the guest is lost"),
        ("flood-locations", "2000 locations; the limit is 1024"),
    ] {
        project.write("p.toml", source("") + &sink(&format!("act = '{act}'")));
        project
            .run("check p.toml")
            .exits(2)
            .says("p.toml:5:")
            .says("cannot say what it reads or writes")
            .says(why);
    }
}

#[test]
fn ids_may_fall_only_in_a_source_that_is_unordered() {
    let project = project();
    project.write("p.toml", source("act = 'newest-first'") + &sink(""));
    project
        .run("run p.toml")
        .exits(1)
        .says("plugin-misbehaved")
        .says("ids must rise");

    let project = self::project();
    let unordered = source("act = 'newest-first', unordered = true");
    project.write("p.toml", unordered + &sink(""));
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "record 3\nrecord 2\nrecord 1\n");
}

/// The guest always claims to resume, and to take cumulative acknowledgements.
#[test]
fn an_unordered_source_has_no_position_and_is_acknowledged_singly() {
    for (unordered, copies) in [(false, 1), (true, 2)] {
        let project = project();
        let source = source(&format!("verbose = true, unordered = {unordered}"));
        project.write("p.toml", source + &sink(""));
        let log = project.run("run p.toml").exits(0).stderr;
        assert_eq!(log.contains("acknowledged through"), !unordered, "{log}");
        for number in (1..=3).filter(|_| unordered) {
            assert!(
                log.contains(&format!("acknowledged singly {number}")),
                "{log}"
            );
        }
        project.run("run p.toml").exits(0);
        assert_eq!(project.read("out/lines"), THREE_RECORDS.repeat(copies));
    }
}

#[test]
fn a_dead_letter_has_a_partition_and_an_offset_if_its_source_has_offsets() {
    let letters = "[dead_letters]\nplugin = 'file-sink'\nallow = { write = ['dead'] }\n\
                   config = { path = 'dead/letters', format = 'envelope' }\n";
    let rest = file_sink("max_record_bytes = 1") + letters + &handler("skip", "");
    for (offsets, expected) in [
        (true, [Some("eu-orders"), Some("7"), Some("3")]),
        (false, [Some("eu-orders-7"), None, None]),
    ] {
        let project = project();
        let source = source(&format!("topic = 'eu-orders-7', offsets = {offsets}"));
        project.write("p.toml", source + &rest);
        project.run("run p.toml").exits(0);
        let sent = project.read("dead/letters");
        let last: Value = serde_json::from_str(sent.lines().last().unwrap()).unwrap();
        let found = ["topic", "partition", "offset"].map(|name| {
            let mut headers = last["headers"].as_array().unwrap().iter();
            let header = headers.find(|it| it["name"] == format!("__connect.errors.{name}"))?;
            header["value"].as_str()
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn a_sink_whose_transactions_expire_is_committed_whatever_the_interval() {
    let project = project();
    let never = "[commit]\ninterval = '1h'\non_idle = false\n";
    let pipeline = file_source("follow = true") + &sink("commit_within_ms = 50") + never;
    project.write("in/a", "one\n").write("p.toml", pipeline);
    let running = project.start("run p.toml");
    project.wait_for_file("out/lines", "one\n");
    project.append("in/a", "two\n");
    project.wait_for_file("out/lines", "one\ntwo\n");
    running.stop().exits(0);
}

#[test]
fn no_handler_hears_of_a_lost_transaction_if_the_sink_asks_for_a_resend() {
    for wanted in [true, false] {
        let project = project();
        let sink = sink(&format!("act = 'deadlock'\nwants_resend = {wanted}"));
        project.write("p.toml", source("") + &sink + &handler("witness", ""));
        let log = project.run("run p.toml").exits(0).stderr;
        assert!(project.path("out/lines.deadlocked").exists());
        assert_eq!(project.read("out/lines"), THREE_RECORDS);
        assert_eq!(log.contains("witnessed deadlock"), !wanted, "{log}");
    }
}

#[test]
fn a_guest_is_told_what_it_is_opened_for() {
    let project = project();
    project.write("p.toml", source("verbose = true") + &sink(""));
    for (command, purpose) in [
        ("check", "check"),
        ("run", "pipeline"),
        ("positions", "inspect"),
    ] {
        project
            .run(&format!("{command} p.toml"))
            .exits(0)
            .says(&format!("purpose is {purpose}"));
    }
}
