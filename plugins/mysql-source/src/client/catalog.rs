//! What is asked of `information_schema`: foreign keys and character sets.

use std::collections::HashMap;

use penstock_sdk::Result;
use penstock_sdk::cdc::TableName;

use super::connection::{Client, pairs};
use crate::charset::{Charsets, ambiguous_codes};
use crate::filter::{Filter, quoted};
use crate::server::ForeignKeys;

impl Client {
    /// `None` if the account cannot see such a table.
    pub fn foreign_keys(&mut self, name: &TableName) -> Result<Option<ForeignKeys>> {
        let (database, table) = (literal(&name.database), literal(&name.table));
        let of_table = format!("WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {table}");
        let keys = self.query(&format!(
            "SELECT REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME \
             FROM information_schema.KEY_COLUMN_USAGE {of_table} AND REFERENCED_TABLE_NAME IS NOT NULL"
        ))?;
        let times = self.query(&format!(
            "SELECT UNIX_TIMESTAMP(CREATE_TIME) FROM information_schema.TABLES {of_table}"
        ))?;
        let references = keys.into_iter().filter_map(|row| {
            let [database, table, column] = row.try_into().ok()?;
            Some((TableName { database, table }, column))
        });
        let defined_at = times.concat().first().and_then(|time| time.parse().ok());
        Ok(defined_at.map(|defined_at| ForeignKeys {
            defined_at,
            references: references.collect(),
        }))
    }

    /// For a table to which MySQL's log says that a foreign key refers. The key may be new, or one
    /// that the account cannot see.
    pub fn require_no_cascade_from(&mut self, parent: &TableName, filter: &Filter) -> Result<()> {
        let (database, parent) = (&parent.database, quoted(parent));
        let select = "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME =";
        let visible = self.query(&format!("{select} {}", literal(database)))?;
        if visible.is_empty() {
            return Err(self.unfit(&format!(
                "has a foreign key to {parent}, does not log what that does to rows, and does not \
                 show it to this user; run GRANT REFERENCES ON `{database}`.* TO the user, or set \
                 `ignore_cascades = true`"
            )));
        }
        self.require_no_cascade(filter)
    }

    pub(super) fn require_no_cascade(&mut self, filter: &Filter) -> Result<()> {
        let rows = self.query(
            "SELECT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS \
             WHERE DELETE_RULE IN ('CASCADE', 'SET NULL') OR UPDATE_RULE IN ('CASCADE', 'SET NULL')",
        )?;
        let mut children = pairs(&rows).map(|(database, table)| TableName::new(database, table));
        let Some(name) = children.find(|name| filter.tables.selects(name)) else {
            return Ok(());
        };
        Err(self.unfit(&format!(
            "does not log what the foreign key of {} does to its rows; use MySQL 9.6 or later with \
             `innodb_native_foreign_keys` off, or set `ignore_cascades = true` if the destination \
             has the same foreign key",
            quoted(&name)
        )))
    }

    /// The numbers of collations differ between servers, so the server is asked. It also gives the
    /// meaning of each byte in the character sets that have one byte to a character, and of some
    /// codes in the others.
    pub(super) fn charsets(&mut self) -> Result<Charsets> {
        let select = "SELECT ID, CHARACTER_SET_NAME FROM information_schema";
        let collations = self.query_either(
            &format!("{select}.COLLATION_CHARACTER_SET_APPLICABILITY"),
            &format!("{select}.COLLATIONS"),
        )?;
        let widths = self.query(
            "SELECT CHARACTER_SET_NAME, MAXLEN FROM information_schema.CHARACTER_SETS \
             WHERE CHARACTER_SET_NAME NOT IN ('binary', 'ascii')",
        )?;
        let (mut names, mut columns) = (Vec::new(), Vec::new());
        for (name, width) in pairs(&widths) {
            let bytes = match width {
                "1" => (0..=u8::MAX).collect(),
                _ => ambiguous_codes(name).concat(),
            };
            if !bytes.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                names.push(name);
                let digits = hex::encode(bytes);
                columns.push(format!("CONVERT(_{name} x'{digits}' USING utf8mb4)"));
            }
        }
        let answers = self.query(&format!("SELECT {}", columns.join(", ")))?;
        let widths: HashMap<_, _> = pairs(&widths).collect();
        let width = |name| widths.get(name).map_or(Ok(1), |width| width.parse()).ok();
        let collations = pairs(&collations)
            .filter_map(|(id, name)| Some((id.parse().ok()?, name, width(name)?)));
        let answers = answers.iter().flatten().map(String::as_str);
        Ok(Charsets::new(collations, names.into_iter().zip(answers)))
    }
}

/// In a form that needs no escapes, whatever `sql_mode` is.
pub fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}
