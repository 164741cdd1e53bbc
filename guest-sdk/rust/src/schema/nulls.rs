//! Text that stands for a missing value.

/// What exports write for NULL.
const NULL_MARKERS: [&str; 6] = [r"\N", "NULL", "NA", "N/A", "None", "nil"];

/// What a typed sink can say about a rejected value that is plainly meant as NULL.
pub fn null_advice(text: &str) -> Option<String> {
    let text = text.trim();
    let is_it = |marker: &&str| marker.eq_ignore_ascii_case(text);
    NULL_MARKERS
        .iter()
        .any(is_it)
        .then(|| format!("if {text} stands for NULL, set `nulls = ['{text}']` on file-source"))
}
