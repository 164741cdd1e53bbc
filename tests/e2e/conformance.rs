//! `try --conformance`: the standard plugins pass, and each fault is named by its own rule.

use crate::support::*;

/// Checks which rules do not pass. The others must.
#[track_caller]
fn check(project: &Project, arguments: &str, failed: &[&str], not_checked: &[&str]) -> Finished {
    let tried = project.run(&format!("try {arguments} --conformance --json"));
    // A sink's own lines may come before the findings.
    let lines = tried
        .stdout
        .lines()
        .filter(|line| line.starts_with(r#"{"rule""#));
    let findings: Vec<serde_json::Value> = lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let rules = |result: &str| {
        let found = findings
            .iter()
            .filter(|finding| finding["result"] == result);
        column(&found.cloned().collect::<Vec<_>>(), "rule")
    };
    let report = format!("{arguments}\n{}{}", tried.stdout, tried.stderr);
    assert!(!findings.is_empty(), "{report}");
    assert_eq!(rules("failed"), failed, "{report}");
    assert_eq!(rules("not-checked"), not_checked, "{report}");
    tried.exits((!failed.is_empty()).into())
}

const NEED_SIGHT: [&str; 5] = [
    "abort",
    "recover-undoes",
    "recover-prepared",
    "recover-restored",
    "one-writer",
];
/// These are checked among the tests that have their server.
const NEED_A_SERVER: &[&str] = &[
    "http-sink",
    "http-source",
    "mongodb-source",
    "mqtt-source",
    "mysql-source",
    "opensearch-sink",
    "postgres-cdc",
    "postgres-sink",
    "postgres-source",
    "redis-sink",
    "s3-sink",
    "webhook-source",
];
const SEEKS: [&str; 4] = ["seek-latest", "seek-at", "seek-after", "seek-earliest"];

#[test]
fn the_standard_plugins_pass() {
    let project = Project::new();
    let numbers: String = (0..3000).map(|number| format!("{number}\n")).collect();
    project
        .write("in/a.csv", "id,name\n1,tea\n2\n3,cake\n4,milk\n")
        .write("in/b.txt", "one\ntwo");
    project
        .write("long/numbers", &numbers)
        .run_with_input("produce numbers", &numbers)
        .exits(0);
    // A file is known by its content, which the check cannot exchange as it can an origin.
    for path in ["in/* --allow-read in", "long/numbers --allow-read long"] {
        let arguments = format!("file-source --set path={path}");
        check(&project, &arguments, &[], &["origin"]);
    }
    project.write("wrapped", r#"{"schema":{"type":"int32"},"payload":1}"#);
    let passing = [
        "file-sink --set path=out/lines --allow-write out",
        "file-sink --set path=out/all --set format=envelope --allow-write out",
        "file-sink --set path=rolled/rows.csv --set format=csv --allow-write rolled",
        "topic --as source --set topic=numbers --set follow=false",
        "topic --as sink --set topic=numbers",
        "decode --set format=connect-json --input wrapped",
        "dedupe --set key=id --set window=1h",
        "encode --set format=connect-json",
        "jq --set program=.",
        "jq --set program=split(\",\")[] --set input=text --set key=.",
        "json",
        "json --set key=id",
        "budget --set max_ratio=0.1",
        r#"rules --set rules=[{response="retry",max_delay="1h"}]"#,
        "skip",
        "transaction",
    ];
    for arguments in passing {
        check(&project, arguments, &[], &[]);
    }
    let unseen = [
        "check-only",
        "delivers",
        "abort",
        "recover-committed",
        "recover-undoes",
        "recover-prepared",
        "recover-foreign",
        "recover-restored",
        "verify",
        "one-writer",
    ];
    check(&project, "stdout-sink --allow-stdout", &[], &unseen).says("real destination");

    let listed = project.run("plugins --json").exits(0).json_lines();
    for plugin in listed
        .iter()
        .filter(|plugin| plugin["origin"] == "standard")
    {
        let is_it = |arguments: &&str| plugin["name"] == arguments.split(' ').next().unwrap();
        assert!(
            passing
                .iter()
                .chain(&["file-source", "stdout-sink"])
                .chain(NEED_A_SERVER)
                .any(is_it),
            "{plugin} is not checked"
        );
    }
    assert_eq!(
        project.path("out").read_dir().unwrap().count(),
        4,
        "each has its tally"
    );
    assert_eq!(project.run("consume numbers").stdout, numbers);
}

#[test]
fn each_fault_of_a_source_breaks_its_rule() {
    let project = Project::new();
    project.install("faulty-source", "faulty");
    check(&project, "faulty", &[], &[]);
    for (fault, rules) in [
        ("hides-topic", &["lists-topics"][..]),
        ("ignores-room", &["respects-room"]),
        ("resume-skips", &["resume"]),
        ("resume-repeats", &["resume"]),
        ("resume-renumbers", &["resume"]),
        ("saves-no-origin", &["origin"]),
        ("ignores-origin", &["origin"]),
        ("latest-stays", &["seek-latest"]),
        ("at-skips", &["seek-at"]),
        ("after-repeats", &["seek-after"]),
        ("earliest-skips", &["seek-earliest"]),
        ("forgets-ids", &["acknowledges"]),
        ("owns-all", &["not-owned"]),
        ("trusts-ids", &["invalid-id"]),
    ] {
        check(&project, &format!("faulty --set fault={fault}"), rules, &[]);
    }
}

#[test]
fn a_source_that_gives_nothing_to_go_by_passes_nothing() {
    let project = Project::new();
    project
        .install("rogue-source", "rogue")
        .write("in/empty", "");
    let rest = [
        &["lists-topics", "respects-room", "resume", "origin"][..],
        &SEEKS,
        &["acknowledges", "invalid-id"],
    ]
    .concat();
    let and = |first: &[&'static str]| [first, &rest].concat();
    let empty = "file-source --set path=in/* --allow-read in";
    check(&project, empty, &[], &and(&["reads", "ids-rise"]));
    // This guest also acknowledges anything.
    let rogue = "rogue --set count=5 --set act";
    check(
        &project,
        &format!("{rogue}=falling-ids"),
        &["ids-rise", "not-owned"],
        &and(&["reads"]),
    );
    check(
        &project,
        &format!("{rogue}=malformed-batch"),
        &["reads", "not-owned"],
        &and(&["ids-rise"]),
    );
}

#[test]
fn each_fault_of_a_sink_breaks_its_rule() {
    let later = [
        "idle",
        "delivers",
        "recover-committed",
        "recover-foreign",
        "verify",
        "odd-records",
    ];
    for (fault, failed, not_checked) in [
        ("", &[][..], &[][..]),
        ("--set fault=writes-in-check", &["check-only"], &[]),
        ("--set fault=needs-records", &later, &NEED_SIGHT),
        (
            "--set fault=loses-records",
            &["delivers", "verify"],
            &NEED_SIGHT,
        ),
        ("--set fault=abort-keeps", &["abort"], &[]),
        ("--set fault=abort-wipes", &["abort"], &[]),
        (
            "--set fault=disowns-commit",
            &["recover-committed", "recover-prepared"],
            &[],
        ),
        ("--set fault=recover-keeps", &["recover-undoes"], &[]),
        ("--set fault=loses-prepared", &["recover-prepared"], &[]),
        ("--set fault=takes-any-token", &["recover-foreign"], &[]),
        ("--set fault=cuts-commits", &["recover-restored"], &[]),
        ("--set fault=verifies-nothing", &["verify"], &[]),
        ("--set fault=shares-its-file", &["one-writer"], &[]),
        ("--set fault=needs-value", &["odd-records"], &[]),
    ] {
        let project = Project::new();
        project.install("faulty-sink", "faulty");
        check(
            &project,
            &format!("faulty --allow-write out {fault}"),
            failed,
            not_checked,
        );
    }
}

#[test]
fn a_destination_that_shows_no_text_is_checked_only_with_a_command() {
    let project = Project::new();
    project.install("faulty-sink", "faulty");
    let scrambled = "faulty --allow-write out --set fault=scrambles";
    let blind = [&["delivers"][..], &NEED_SIGHT].concat();
    check(&project, scrambled, &[], &blind);
    project.write("show", r"LC_ALL=C tr '\200-\377' '\000-\177' < out/lines");
    // Arguments are split at spaces, so the shell makes the one that this needs.
    check(
        &project,
        &format!("{scrambled} --read-back sh${{IFS}}show"),
        &[],
        &[],
    );
    check(
        &project,
        &format!("{scrambled} --read-back false"),
        &[],
        &[&["check-only"][..], &blind].concat(),
    );
}

#[test]
fn samples_stand_in_where_the_made_up_records_are_refused() {
    let project = Project::new();
    project
        .write("named", "{\"name\":\"a\"}\n")
        .write("short", "MARKER\n");
    let json = r#"json --set required=["name"]"#;
    check(&project, json, &[], &["sound-outcome", "repeats"]);
    check(&project, &format!("{json} --input named"), &[], &[]);
    let sink = "file-sink --set path=out/a --set max_record_bytes=24 --allow-write out";
    let refused = [
        "delivers",
        "abort",
        "recover-committed",
        "recover-undoes",
        "recover-prepared",
        "recover-restored",
        "verify",
        "one-writer",
    ];
    check(&project, sink, &[], &refused);
    check(&project, &format!("{sink} --input short"), &[], &[]);
    let unmarked = project.run(&format!("try {sink} --input named --conformance"));
    unmarked
        .exits(2)
        .says("line 1 of the input lacks the word MARKER");
}

#[test]
fn each_fault_of_a_transform_or_handler_breaks_its_rule() {
    let project = Project::new();
    project
        .install("rogue-transform", "transform")
        .install("window", "window")
        .install("rogue-handler", "handler");
    for (arguments, failed, not_checked) in [
        ("transform", &[][..], &[][..]),
        (
            "transform --set act=bad-index --set on=id",
            &["sound-outcome"],
            &["repeats"],
        ),
        ("transform --set act=drop-repeats", &["repeats"], &[]),
        (
            "transform --set act=panic --set on=caf",
            &["odd-records"],
            &[],
        ),
        ("window", &[], &[]),
        ("window --set tick=1h", &[], &[]),
        ("window --set fault=counts-in-memory", &["repeats"], &[]),
        (
            "window --set fault=writes-for-no-record",
            &["sound-outcome", "odd-records"],
            &["repeats"],
        ),
        (
            "window --set tick=1h --set fault=holds-in-memory",
            &["holds"],
            &[],
        ),
        (
            "window --set tick=1h --set fault=keeps-what-it-gave",
            &["holds"],
            &[],
        ),
        ("handler", &[], &[]),
        (
            "handler --set act=replace",
            &["no-record", "any-counts"],
            &[],
        ),
        (
            "handler --set act=panic --set on=id",
            &["any-failure", "any-counts"],
            &[],
        ),
        (
            "handler --set act=panic --set on=caf",
            &["odd-records"],
            &[],
        ),
    ] {
        check(&project, arguments, failed, not_checked);
    }
    let text = project.run("try handler --set act=panic --set on=caf --conformance");
    let text = text
        .exits(1)
        .says("passed 3, failed 1, not checked 0")
        .stdout;
    for wanted in [
        "FAILED       odd-records",
        "a value that is not UTF-8",
        "mischief::lose_temper",
    ] {
        assert!(text.contains(wanted), "{text}");
    }
}
