//! What must be known of a server before its log can be read.

use std::collections::HashMap;

use penstock_sdk::{Error, Result, code};

use super::Client;
use crate::row::Charsets;

/// Variables, and the values without which the log lacks rows, columns or their names.
const REQUIRED: [(&str, &str); 4] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
];

pub struct Facts {
    pub is_mariadb: bool,
    /// The value of `lower_case_table_names`: 1 if names are stored in lower case, 2 if they are
    /// only compared so.
    pub name_folding: u8,
    pub charsets: Charsets,
}

impl Client {
    pub(super) fn facts(&mut self) -> Result<Facts> {
        let rows = self.query(
            "SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' \
             OR Variable_name IN ('log_bin', 'version', 'lower_case_table_names')",
        )?;
        let variables: HashMap<_, _> = pairs(&rows).collect();
        let value = |name| variables.get(name).copied().unwrap_or_default();
        let is_mariadb = value("version").contains("MariaDB");
        if let Some(why) = obstacle(&variables, is_mariadb) {
            let message = format!("{} {why}", self.server);
            return Err(Error::fatal(code::UNSUPPORTED, message));
        }
        Ok(Facts {
            is_mariadb,
            name_folding: value("lower_case_table_names").parse().unwrap_or(0),
            charsets: self.charsets()?,
        })
    }

    /// The numbers of collations differ between servers, so the server is asked. It also gives the
    /// meaning of each byte in the character sets that have one byte to a character.
    fn charsets(&mut self) -> Result<Charsets> {
        let select = "SELECT ID, CHARACTER_SET_NAME FROM information_schema";
        let collations = self.query_either(
            &format!("{select}.COLLATION_CHARACTER_SET_APPLICABILITY"),
            &format!("{select}.COLLATIONS"),
        )?;
        let narrow = self.query(
            "SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS \
             WHERE MAXLEN = 1 AND CHARACTER_SET_NAME NOT IN ('binary', 'ascii')",
        )?;
        let is_word = |name: &&String| name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let narrow: Vec<_> = narrow.iter().flatten().filter(is_word).collect();
        let bytes: String = (0..=u8::MAX).map(|byte| format!("{byte:02x}")).collect();
        let convert = |name| format!("CONVERT(_{name} x'{bytes}' USING utf8mb4)");
        let columns: Vec<_> = narrow.iter().map(convert).collect();
        let alphabets = self.query(&format!("SELECT {}", columns.join(", ")))?;
        let alphabets = narrow.iter().zip(alphabets.iter().flatten());
        Ok(Charsets::new(
            pairs(&collations).filter_map(|(id, name)| Some((id.parse().ok()?, name))),
            alphabets.map(|(name, alphabet)| (name.as_str(), alphabet.as_str())),
        ))
    }
}

/// The first two columns of each row.
pub(super) fn pairs(rows: &[Vec<String>]) -> impl Iterator<Item = (&str, &str)> {
    (rows.iter()).filter_map(|row| Some((row.first()?.as_str(), row.get(1)?.as_str())))
}

fn obstacle(variables: &HashMap<&str, &str>, is_mariadb: bool) -> Option<String> {
    if !variables.contains_key("binlog_row_metadata") {
        return Some(
            "cannot put the names of columns into its log; that needs MySQL 8.0 or MariaDB 10.5"
                .into(),
        );
    }
    if variables.get("log_bin") != Some(&"ON") {
        return Some(
            "keeps no binary log; add `log_bin` and a `server_id` to its configuration, and restart it"
                .into(),
        );
    }
    let scope = if is_mariadb { "GLOBAL" } else { "PERSIST" };
    let (mut found, mut changes) = (Vec::new(), Vec::new());
    for (name, wanted) in REQUIRED {
        if let Some(value) = variables.get(name).filter(|value| **value != wanted) {
            found.push(format!("{name} = {value}"));
            changes.push(format!("{scope} {name} = '{wanted}'"));
        }
    }
    let lasting = match is_mariadb {
        true => ", put the same into its configuration file,",
        false => "",
    };
    (!found.is_empty()).then(|| {
        format!(
            "does not log whole rows with their column names, as it has {}; run `SET {}` \
             there{lasting} and have its clients connect anew",
            found.join(" and "),
            changes.join(", ")
        )
    })
}
