//! Which tables are read.

use std::collections::BTreeMap;
use std::fmt;

use glob::{MatchOptions, Pattern};
use penstock_sdk::Result;

use crate::settings::invalid;

/// They hold password hashes and the like, so a wildcard does not reach them.
const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn to_lowercase(&self) -> Self {
        Self {
            database: self.database.to_lowercase(),
            table: self.table.to_lowercase(),
        }
    }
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
    /// The column that ends a row's period in these tables, or none if it is empty.
    period_ends: Vec<(Rule, String)>,
    /// As the server does, with `lower_case_table_names`.
    pub ignores_case: bool,
    /// Whether what a foreign key does to these tables may be left out.
    pub ignores_cascades: bool,
}

#[derive(Clone)]
struct Rule {
    database: Name,
    table: Name,
}

#[derive(Clone)]
struct Name {
    pattern: Pattern,
    /// Unless it has a wildcard.
    exact: Option<String>,
}

impl Filter {
    /// `database` is that of `url`.
    pub fn new(
        database: Option<String>,
        tables: Option<Vec<String>>,
        exclude: &[String],
        period_ends: BTreeMap<String, String>,
    ) -> Result<Self> {
        let everything = if database.is_some() { "*" } else { "*.*" };
        let tables = tables.unwrap_or_else(|| vec![everything.into()]);
        if tables.is_empty() {
            return Err(invalid("tables", "it is empty; leave it out to read all"));
        }
        let rule = |setting, text: &String| {
            Rule::parse(text, database.as_deref()).ok_or_else(|| {
                let why = "write `database.table`, or `table` if `url` names a database";
                invalid(setting, format!("{text:?} is not a table; {why}"))
            })
        };
        let rules = |setting, texts: &[String]| -> Result<Vec<Rule>> {
            texts.iter().map(|text| rule(setting, text)).collect()
        };
        let period_end = |(table, column)| Ok((rule("row_end", &table)?, column));
        Ok(Self {
            include: rules("tables", &tables)?,
            exclude: rules("exclude", exclude)?,
            period_ends: period_ends
                .into_iter()
                .map(period_end)
                .collect::<Result<_>>()?,
            ignores_case: false,
            ignores_cascades: false,
        })
    }

    pub fn selects_one_table(&self) -> bool {
        matches!(&self.include[..], [only] if only.database.exact.is_some() && only.table.exact.is_some())
    }

    /// The tables of a database that are read, or `None` if a wildcard stands for them.
    pub fn tables_in(&self, database: &str) -> Option<Vec<TableName>> {
        let name = |table: &str| TableName {
            database: database.to_owned(),
            table: table.to_owned(),
        };
        // No rule has a backtick, so only a rule for every table matches this.
        let is_ruled_out = |rule: &Rule| self.matches(rule, &name("`"));
        if self.exclude.iter().any(is_ruled_out) {
            return Some(Vec::new());
        }
        let rules = self
            .include
            .iter()
            .filter(|rule| match &rule.database.exact {
                None if SYSTEM_DATABASES.contains(&database) => false,
                _ => self.is_named(&rule.database, database),
            });
        let names = rules.map(|rule| rule.table.exact.as_deref().map(name));
        let mut names: Vec<_> = names.collect::<Option<_>>()?;
        names.retain(|name| self.selects(name));
        Some(names)
    }

    pub fn reads_from(&self, database: &str) -> bool {
        (self.tables_in(database)).is_none_or(|tables| !tables.is_empty())
    }

    /// Whether it reads nothing but these databases.
    pub fn stays_within(&self, databases: &[&str]) -> bool {
        let is_one = |name: &Name| databases.iter().any(|one| self.is_named(name, one));
        (self.include.iter()).all(|rule| rule.database.exact.is_some() && is_one(&rule.database))
    }

    /// What the setting `row_end` has for a table.
    pub fn period_end(&self, name: &TableName) -> Option<&str> {
        let found = (self.period_ends.iter()).rfind(|(rule, _)| self.matches(rule, name));
        found.map(|(_, column)| column.as_str())
    }

    pub fn selects(&self, name: &TableName) -> bool {
        !self.rules_out(name) && self.include.iter().any(|rule| self.matches(rule, name))
    }

    /// Whether the table is in `exclude` or is the server's own, which is more than not being asked for.
    pub fn rules_out(&self, name: &TableName) -> bool {
        let names_it = |rule: &Rule| rule.database.exact.is_some() && self.matches(rule, name);
        self.exclude.iter().any(|rule| self.matches(rule, name))
            || (SYSTEM_DATABASES.contains(&&*name.database) && !self.include.iter().any(names_it))
    }

    fn matches(&self, rule: &Rule, name: &TableName) -> bool {
        self.is_named(&rule.database, &name.database) && self.is_named(&rule.table, &name.table)
    }

    fn is_named(&self, name: &Name, text: &str) -> bool {
        let options = MatchOptions {
            case_sensitive: !self.ignores_case,
            ..MatchOptions::new()
        };
        name.pattern.matches_with(text, options)
    }
}

impl Rule {
    fn parse(text: &str, usual_database: Option<&str>) -> Option<Self> {
        let (database, table) = match text.split_once('.') {
            Some((database, table)) => (Name::parse(database)?, table),
            None => (Name::between_wildcards(&[usual_database?])?, text),
        };
        Some(Self {
            database,
            table: Name::parse(table)?,
        })
    }
}

impl Name {
    /// Only `*` is special.
    fn parse(text: &str) -> Option<Self> {
        let is_name = !text.is_empty() && !text.contains("**") && !text.contains('`');
        Self::between_wildcards(&text.split('*').collect::<Vec<_>>()).filter(|_| is_name)
    }

    fn between_wildcards(pieces: &[&str]) -> Option<Self> {
        let escaped: Vec<_> = pieces.iter().copied().map(Pattern::escape).collect();
        Some(Self {
            pattern: Pattern::new(&escaped.join("*")).ok()?,
            exact: (pieces.len() == 1).then(|| pieces.concat()),
        })
    }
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
                BTreeMap::new(),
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
