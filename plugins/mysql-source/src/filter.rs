//! Which tables are read.

use std::fmt;

use glob::{MatchOptions, Pattern};
use penstock_sdk::Result;

use crate::settings::invalid;

/// They hold password hashes and the like, so a wildcard does not reach them.
const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}`.`{}`", self.database, self.table)
    }
}

#[derive(Clone)]
pub struct Filter {
    include: Vec<Rule>,
    exclude: Vec<Rule>,
    /// As the server does, with `lower_case_table_names`.
    pub ignores_case: bool,
}

#[derive(Clone)]
struct Rule {
    database: Pattern,
    table: Pattern,
}

impl Filter {
    /// `database` is that of `url`.
    pub fn new(
        database: Option<String>,
        tables: Option<Vec<String>>,
        exclude: &[String],
    ) -> Result<Self> {
        let everything = if database.is_some() { "*" } else { "*.*" };
        let tables = tables.unwrap_or_else(|| vec![everything.into()]);
        if tables.is_empty() {
            return Err(invalid("tables", "it is empty; leave it out to read all"));
        }
        let rules = |setting, texts: &[String]| -> Result<Vec<Rule>> {
            let rule = |text: &String| {
                Rule::parse(text, database.as_deref()).ok_or_else(|| {
                    let why = "write `database.table`, or `table` if `url` names a database";
                    invalid(setting, format!("{text:?} is not a table; {why}"))
                })
            };
            texts.iter().map(rule).collect()
        };
        Ok(Self {
            include: rules("tables", &tables)?,
            exclude: rules("exclude", exclude)?,
            ignores_case: false,
        })
    }

    pub fn selects(&self, name: &TableName) -> bool {
        !self.rules_out(name) && self.include.iter().any(|rule| self.matches(rule, name))
    }

    /// Whether the table is in `exclude` or is the server's own, which is more than not being asked for.
    pub fn rules_out(&self, name: &TableName) -> bool {
        let names_it =
            |rule: &Rule| rule.database.as_str() == name.database && self.matches(rule, name);
        self.exclude.iter().any(|rule| self.matches(rule, name))
            || (SYSTEM_DATABASES.contains(&&*name.database) && !self.include.iter().any(names_it))
    }

    fn matches(&self, rule: &Rule, name: &TableName) -> bool {
        let options = MatchOptions {
            case_sensitive: !self.ignores_case,
            ..MatchOptions::new()
        };
        rule.database.matches_with(&name.database, options)
            && rule.table.matches_with(&name.table, options)
    }
}

impl Rule {
    fn parse(text: &str, usual_database: Option<&str>) -> Option<Self> {
        let (database, table) = match text.split_once('.') {
            Some((database, table)) => (pattern(database)?, table),
            None => (Pattern::new(&Pattern::escape(usual_database?)).ok()?, text),
        };
        Some(Self {
            database,
            table: pattern(table)?,
        })
    }
}

/// Only `*` is special.
fn pattern(text: &str) -> Option<Pattern> {
    let pieces: Vec<_> = text.split('*').map(Pattern::escape).collect();
    let is_name = !text.is_empty() && !text.contains("**") && !text.contains('`');
    Pattern::new(&pieces.join("*")).ok().filter(|_| is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_selected_as_documented() {
        for (database, tables, exclude, name, expected) in [
            ("", "", "", "shop.orders", true),
            ("", "", "", "mysql.user", false),
            ("", "m*.*", "", "mysql.user", false),
            ("", "mysql.user", "", "mysql.user", true),
            ("shop", "", "", "shop.orders", true),
            ("shop", "", "", "shops.orders", false),
            ("sh*p", "", "", "shop.orders", false),
            ("shop", "orders hr.*", "", "hr.staff", true),
            ("shop", "orders", "", "hr.orders", false),
            ("shop", "orders", "", "shop.Orders", false),
            ("shop", "", "_*_gho", "shop._orders_gho", false),
            ("", "*.a[1]?", "", "shop.a[1]?", true),
            ("", "*.a?", "", "shop.ab", false),
            ("", "shop.a.b", "", "shop.a.b", true),
        ] {
            let list = |text: &str| {
                text.split_whitespace()
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            let filter = Filter::new(
                (!database.is_empty()).then(|| database.into()),
                (!tables.is_empty()).then(|| list(tables)),
                &list(exclude),
            );
            let (database, table) = name.split_once('.').unwrap();
            let name = TableName {
                database: database.into(),
                table: table.into(),
            };
            assert_eq!(filter.unwrap().selects(&name), expected, "{tables} {name}");
        }
    }
}
