//! What an administrator must mend, and the statements that do it.

use std::collections::HashSet;

use penstock_sdk::{Error, Result};

/// The host cuts an error at 4 KiB, and a command's output at 64 KiB. Half a statement is no use.
const MAX_MESSAGE_BYTES: usize = 3800;
const MAX_SCRIPT_BYTES: usize = 60 << 10;

#[derive(Clone)]
pub struct Problem {
    why: String,
    statement: Option<String>,
}

impl Problem {
    pub fn new(why: impl Into<String>, statement: impl Into<Option<String>>) -> Self {
        Self {
            why: why.into(),
            statement: statement.into(),
        }
    }
}

/// Fails with all of them at once. The statements come last, to be copied in one piece.
pub fn refuse(problems: &[Problem]) -> Result<()> {
    let whys = distinct(problems.iter().map(|it| &*it.why)).join("; ");
    let statements = statements(problems).join("; ");
    Err(Error::invalid_config(
        match (whys.len(), statements.len()) {
            (0, _) => return Ok(()),
            (_, 0) => format!("PostgreSQL is not ready: {whys}"),
            (first, second) if first + second <= MAX_MESSAGE_BYTES => {
                format!("PostgreSQL is not ready: {whys}. As a superuser, run: {statements};")
            }
            _ => format!(
                "PostgreSQL is not ready, and `penstock source FILE setup-sql` prints the statements \
             that mend it: {whys}"
            ),
        },
    ))
}

/// For `psql`.
pub fn script(problems: &[Problem]) -> String {
    let mut script = String::new();
    for statement in statements(problems) {
        if script.len() + statement.len() > MAX_SCRIPT_BYTES {
            return script + "-- There are more. Run these, and then this command again.";
        }
        script += &format!("{statement};\n");
    }
    script + "-- No further statement is needed. Run `penstock check` next."
}

fn statements(problems: &[Problem]) -> Vec<&str> {
    distinct(problems.iter().filter_map(|it| it.statement.as_deref()))
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    texts.filter(|text| seen.insert(*text)).collect()
}
