//! What objects there are, and who may write them.

use super::*;

pub fn large_objects_go_in_parts_and_roll_at_their_size(bucket: &Bucket) {
    let (project, size) = (Project::new(), 6 << 20);
    let input = String::from_iter((0..7000).map(|id| format!("{id:01000}\n")));
    let pipeline = file_source("") + &bucket.sink("a.log", "roll = { size = '6MiB' }");
    project.write("in/a.log", &input).write("p.toml", pipeline);
    project.run("run p.toml").exits(0);
    let objects = Vec::from_iter(bucket.objects("a_").into_iter().map(|it| it.1));
    assert!(objects.concat() == input.as_bytes());
    assert!((size..size + size / 7).contains(&objects[0].len()));
}

pub fn a_trickle_makes_one_object(bucket: &Bucket) {
    let (project, prefix) = (Project::new(), unique("trickle") + "_");
    let sink = bucket.sink(&format!("{prefix}/{{{{ .part }}}}/"), "");
    project
        .write("in/a", "")
        .write("p.toml", file_source("follow = true") + &sink);
    let running = project.start("run p.toml");
    let mut expected = String::new();
    // A new destination's upload shows that the record before it has arrived.
    for round in 1..=4 {
        let record = format!("{{\"id\":{round},\"part\":\"all\"}}\n");
        project.append("in/a", format!("{record}{{\"part\":{round}}}\n"));
        expected += &record;
        wait_until("the records", || {
            bucket.open_uploads(&prefix).len() == round + 1
        });
    }
    assert_eq!(bucket.keys(""), [""; 0]);
    running.stop().exits(0);
    let objects = bucket.objects(&format!("{prefix}/all/"));
    assert!(matches!(&objects[..], [(_, only)] if only == expected.as_bytes()));
    assert_eq!(bucket.open_uploads(&prefix), []);
}

pub fn a_value_stays_one_name_in_a_key(bucket: &Bucket) {
    let project = Project::new();
    let values = ["../x", "a b+c&d=é", "?q#f", &"x".repeat(300)];
    let input = values.map(|value| format!("{}\n", serde_json::json!({ "k": value })));
    let pipeline = file_source("") + &bucket.sink("t/{{ .k }}/", "") + &handler("skip", "");
    project
        .write("in/a", input.concat())
        .write("p.toml", pipeline);
    project.run("run p.toml").exits(0);
    let folder = |key: &String| key.rsplit_once('/').unwrap().0.to_owned();
    let folders = Vec::from_iter(bucket.keys("").iter().map(folder));
    assert_eq!(folders, ["t/%2E.%2Fx", "t/%3Fq#f", "t/a b+c&d=é"]);
    assert_eq!(bucket.lines(""), sorted(&input[..3].concat()));
    assert_eq!(
        column(&project.dead_letters("p.toml"), "code"),
        ["invalid-record"]
    );
}

pub fn credentials_come_from_granted_variables_and_refusals_say_what_to_do(bucket: &Bucket) {
    let project = Project::new();
    project.write("in/a", rows(0..3));
    let run = |verb: &str, sink: &str, secret: &str| {
        project.write("p.toml", file_source("") + sink);
        let mut command = project.command(&format!("{verb} p.toml"));
        command
            .env("AWS_ACCESS_KEY_ID", "penstock")
            .env("AWS_SECRET_ACCESS_KEY", secret);
        command
            .env_remove("AWS_SESSION_TOKEN")
            .env_remove("AWS_REGION");
        Running::spawn(command).finish()
    };
    let ungranted = bucket.sink("", "").replace(KEY, "");
    let grant = r#"env = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION"]"#;
    run("run", &ungranted, "sluice-gate").exits(2).says(grant);
    let granted = ungranted.replace("allow = {", &format!("allow = {{ {grant},"));
    let refused = run("run", &granted, "not-the-secret").exits(1);
    assert!(!refused.stderr.contains("not-the-secret"));
    refused
        .says("SignatureDoesNotMatch")
        .says("check `access_key_id`");
    let elsewhere = granted.replace(&bucket.name, "no-such-bucket");
    run("run", &elsewhere, "sluice-gate")
        .exits(2)
        .says("create the bucket");
    run("run", &granted, "sluice-gate\n").exits(0);
    assert_eq!(bucket.lines(""), sorted(&rows(0..3)));

    // With no grant, it only says where it would go.
    let amazon = "[sink]\nplugin = 's3-sink'\nconfig = { url = 's3://lake', region = 'eu-west-1' }";
    let checked = run("check", amazon, "");
    let said = checked.stdout + &checked.stderr;
    assert!(
        said.contains("lake.s3.eu-west-1.amazonaws.com:443"),
        "{said}"
    );
}
