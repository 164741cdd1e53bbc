//! The manual's paged sources read each record once, over HTTPS and under kills.

use serde_json::{Value, json};

use crate::api::{Api, SECRET};
use crate::author::{build_example, shell, start};
use crate::support::*;

const PAGE: &str = include_str!("../../docs/plugin-http.md");

const KILLS: u64 = 6;

/// Over the kills, more requests than a plugin has handles. No multiple of a page's size.
const ORDERS_PER_KILL: u64 = 1_300;

#[test]
fn python() {
    let (project, api) = (Project::new(), Api::start());
    build_example(&project, PAGE, "source", "orders/plugin.py");
    project.write("orders/certs/ca.pem", &api.ca);
    project.write("orders/certs/client.pem", &api.client);
    check(
        &project,
        &api,
        "ca_file = 'certs/ca.pem', cert_file = 'certs/client.pem'",
    );
}

#[test]
fn javascript() {
    let (project, api) = (Project::new(), Api::start());
    build_example(&project, PAGE, "source", "orders/plugin.js");
    project.write("orders/certs/none", "");
    check(
        &project,
        &api,
        &format!("ca = {}, cert = {}", json!(api.ca), json!(api.client)),
    );
}

fn check(project: &Project, api: &Api, tls: &str) {
    let server = api.address();
    let config = format!(
        "url = 'https://{server}/orders', token_url = 'https://{server}/token', secret = '{SECRET}', {tls}"
    );
    let write = |config: &str, rest: &str| {
        let allow = format!("allow = {{ net = ['{server}'], read = ['certs'] }}\n");
        let source = format!("[source]\nplugin = 'orders'\nconfig = {{ {config} }}\n{allow}");
        project.write("orders/p.toml", source + &file_sink("") + rest);
    };
    let written = || project.read("orders/out/lines");
    let assert_read = |expected: Vec<u64>| {
        let id = |line| {
            serde_json::from_str::<Value>(line).unwrap()["id"]
                .as_u64()
                .unwrap()
        };
        assert!(written().lines().map(id).eq(expected), "{}", written());
    };
    let grow = |more| {
        let mut orders = api.orders.lock().unwrap();
        orders.count += more;
        orders.count
    };
    let run = || shell(project, "penstock run orders/p.toml");

    for kill in 0..KILLS {
        // Every other run has commits that are smaller than a page.
        let commit = if kill % 2 == 0 {
            "interval = '20ms'"
        } else {
            "bytes = '32B'"
        };
        write(
            &format!("{config}, poll_seconds = 0.01"),
            &format!("[commit]\n{commit}\n"),
        );
        grow(ORDERS_PER_KILL);
        let (before, running) = (
            written().lines().count(),
            start(project, "run orders/p.toml"),
        );
        wait_until("more orders", || written().lines().count() > before + 10);
        running.kill();
    }
    write(&config, "");
    // The last page grows, stays as it is, and then fills up.
    for more in [0, 1, 0, 20] {
        let count = grow(more);
        run().exits(0);
        assert_read((0..count).collect());
    }

    let count = grow(0);
    api.orders.lock().unwrap().first = 1;
    run().exits(1).says("no longer begins with the records");
    api.orders.lock().unwrap().count = 30;
    shell(project, "penstock seek orders/p.toml pages=earliest").exits(0);
    run().exits(0);
    assert_read((0..count).chain(1..=30).collect());

    write(&config.replace("/orders", "/others"), "");
    run().exits(1).says("history-lost");
    write(&config.replace(SECRET, "wrong"), "");
    run()
        .exits(1)
        .says("fatal, unauthorized")
        .says("cannot get a token");

    let flags = format!("--allow-net {server} --allow-read certs --conformance");
    let settings: toml::Table = format!("all = {{ {config} }}").parse().unwrap();
    let settings = settings["all"].as_table().unwrap().iter();
    let settings =
        settings.map(|(name, value)| format!("--set '{name}={}' ", value.as_str().unwrap()));
    let line = format!(
        "cd orders; penstock try orders {} {flags}",
        String::from_iter(settings)
    );
    api.orders.lock().unwrap().is_reliable = true;
    let tried = shell(project, &line);
    assert_eq!(tried.code, Some(0), "{}{}", tried.stdout, tried.stderr);
}
