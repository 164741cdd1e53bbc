//! Log entries of several lines.

use super::*;

const LOG: &str =
    "stray\n2024-1 failed\nError: closed\n\tat Pay.send\n\n2024-2 é\n2024-3 last\n more";
const ENTRIES: [&str; 4] = [
    "stray",
    "2024-1 failed\nError: closed\n\tat Pay.send\n",
    "2024-2 é",
    "2024-3 last\n more",
];

fn config() -> Value {
    json!({"multiline": {"start": r"^\d{4}-"}})
}

#[test]
fn lines_that_start_no_entry_join_the_one_before() {
    let wide = utf16(&format!("\u{feff}{LOG}"), u16::to_le_bytes);
    let windows = format!("{LOG}\n").replace('\n', "\r\n");
    for bytes in [
        LOG.into(),
        format!("{LOG}\n").into(),
        windows.into(),
        wide,
        gzip(LOG),
    ] {
        let items = steadily("a.log", config(), bytes);
        assert_eq!(texts(&items), ENTRIES);
        let lines: Vec<_> = items.iter().map(Item::line).collect();
        assert_eq!(lines, ["line 1", "line 2", "line 6", "line 7"]);
    }
}

#[test]
fn an_entry_is_held_back_until_the_next_has_begun() {
    assert_eq!(texts(&trickle("a.log", config(), LOG)), ENTRIES[..3]);
}

#[test]
fn an_entry_over_the_limit_is_one_failing_record() {
    let mut config = config();
    config["max_record_bytes"] = json!(9);
    let text = format!("2024-1\n{}2024-2\n", "at x\n".repeat(20_000));
    let failure = "record-too-large at line 1: 2024-1\nat";
    assert_eq!(texts(&steadily("a", config, text)), [failure, "2024-2"]);
}

#[test]
fn wrong_settings_are_refused() {
    refuses(
        json!({"multiline": {"start": "("}}),
        "no regular expression",
    );
    refuses(json!({"multiline": {"start": "a", "end": "b"}}), "end");
    refuses(
        json!({"multiline": {"start": "a"}, "format": "csv"}),
        "joins lines",
    );
}
