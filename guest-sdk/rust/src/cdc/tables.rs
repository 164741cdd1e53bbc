//! Which tables are read.

use std::fmt;

use crate::{Error, Result};

/// Whether `name` fits `pattern`, in which `*` is any run of characters and nothing else is special.
///
/// ```
/// use penstock_sdk::cdc::wildcard_matches;
///
/// assert!(wildcard_matches("_*_gho", "_orders_gho"));
/// assert!(!wildcard_matches("order?", "orders"));
/// ```
pub fn wildcard_matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let rest = pieces.next().and_then(|first| name.strip_prefix(first));
    let Some(last) = pieces.next_back() else {
        return rest == Some("");
    };
    let middle = rest.and_then(|rest| rest.strip_suffix(last));
    let after = |rest, piece| str::split_once(rest, piece).map(|(_, rest)| rest);
    middle.is_some_and(|middle| pieces.try_fold(middle, after).is_some())
}

/// A table, or a collection. It shows as `"database.table"`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// Its database, or its schema.
    pub database: String,
    /// Its own name.
    pub table: String,
}

impl TableName {
    /// The two names are as the server stores them, without quotes.
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            table: table.into(),
        }
    }

    /// For a server that ignores case.
    pub fn to_lowercase(&self) -> Self {
        Self::new(self.database.to_lowercase(), self.table.to_lowercase())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{}.{}", self.database, self.table);
        write!(formatter, "{name:?}")
    }
}

/// `database.table` in a setting, with wildcards. [`TableFilter::matches`] applies it.
#[derive(Clone, Debug)]
pub struct TablePattern {
    database: String,
    table: String,
    /// The database of `url` is taken as it is, even if it has a `*`.
    has_exact_database: bool,
}

impl TablePattern {
    /// `text` is from `setting`. It may leave out the database if `url` has this one.
    pub fn parse(setting: &str, text: &str, database: Option<&str>) -> Result<Self> {
        let (written, table) = text.split_once('.').unzip();
        let table = table.unwrap_or(text);
        let is_valid = |part: &str| !part.is_empty() && !part.contains("**") && !part.contains('`');
        match written.or(database) {
            Some(database) if written.is_none_or(is_valid) && is_valid(table) => Ok(Self {
                database: database.to_owned(),
                table: table.to_owned(),
                has_exact_database: written.is_none_or(|name| !name.contains('*')),
            }),
            _ => Err(Error::invalid_config(format!(
                "setting `{setting}`: {text:?} is not a table; write `database.table`, or `table` \
                 if `url` names a database"
            ))),
        }
    }

    fn exact_table(&self) -> Option<&str> {
        Some(&*self.table).filter(|table| !table.contains('*'))
    }
}

/// The tables that the settings `tables` and `exclude` choose. The default has none.
#[derive(Clone, Debug, Default)]
pub struct TableFilter {
    include: Vec<TablePattern>,
    exclude: Vec<TablePattern>,
    system_databases: &'static [&'static str],
    /// Set it if the server compares names so.
    pub ignores_case: bool,
}

impl TableFilter {
    /// With no `tables`, it has all of the `database` in `url`, or else of every database. A wildcard
    /// does not reach the `system_databases`, which hold password hashes and the like.
    pub fn new(
        tables: Option<&[String]>,
        exclude: &[String],
        database: Option<&str>,
        system_databases: &'static [&'static str],
    ) -> Result<Self> {
        if tables.is_some_and(<[_]>::is_empty) {
            let why = "it is empty; leave it out to read all";
            return Err(Error::invalid_setting("tables", why));
        }
        let everything = [String::from(if database.is_some() { "*" } else { "*.*" })];
        let parse = |setting, texts: &[String]| -> Result<_> {
            let pattern = |text: &String| TablePattern::parse(setting, text, database);
            texts.iter().map(pattern).collect()
        };
        Ok(Self {
            include: parse("tables", tables.unwrap_or(&everything))?,
            exclude: parse("exclude", exclude)?,
            system_databases,
            ignores_case: false,
        })
    }

    /// Whether the table is read.
    pub fn selects(&self, name: &TableName) -> bool {
        !self.rules_out(name) && self.include.iter().any(|it| self.matches(it, name))
    }

    /// Whether the table is in `exclude` or is the server's own, which is more than not being asked for.
    pub fn rules_out(&self, name: &TableName) -> bool {
        let names_it = |it: &TablePattern| it.has_exact_database && self.matches(it, name);
        let is_system = self.system_databases.contains(&&*name.database);
        self.exclude.iter().any(|it| self.matches(it, name))
            || (is_system && !self.include.iter().any(names_it))
    }

    /// Whether `tables` names one table, with no wildcard.
    pub fn selects_one_table(&self) -> bool {
        matches!(&self.include[..], [only] if only.has_exact_database && only.exact_table().is_some())
    }

    /// The tables of a database that are read, or `None` if a wildcard stands for them.
    pub fn tables_in(&self, database: &str) -> Option<Vec<TableName>> {
        let is_in = |it: &&TablePattern| self.has_database(it, database);
        if self.exclude.iter().filter(is_in).any(|it| it.table == "*") {
            return Some(Vec::new());
        }
        let is_system = self.system_databases.contains(&database);
        let patterns = (self.include.iter()).filter(|it| it.has_exact_database || !is_system);
        let names =
            (patterns.filter(is_in)).map(|it| Some(TableName::new(database, it.exact_table()?)));
        let mut names: Vec<_> = names.collect::<Option<_>>()?;
        names.retain(|name| self.selects(name));
        Some(names)
    }

    /// Whether it may read a table of this database.
    pub fn reads_from(&self, database: &str) -> bool {
        (self.tables_in(database)).is_none_or(|tables| !tables.is_empty())
    }

    /// Whether it reads nothing but these databases.
    pub fn stays_within(&self, databases: &[&str]) -> bool {
        let is_in_one = |it| databases.iter().any(|one| self.has_database(it, one));
        (self.include.iter()).all(|it| it.has_exact_database && is_in_one(it))
    }

    /// Whether a name fits a pattern, as the server compares names.
    pub fn matches(&self, pattern: &TablePattern, name: &TableName) -> bool {
        self.has_database(pattern, &name.database)
            && self.compare(wildcard_matches, &pattern.table, &name.table)
    }

    fn has_database(&self, pattern: &TablePattern, database: &str) -> bool {
        match pattern.has_exact_database {
            true => self.compare(str::eq, &pattern.database, database),
            false => self.compare(wildcard_matches, &pattern.database, database),
        }
    }

    fn compare(&self, fits: fn(&str, &str) -> bool, pattern: &str, name: &str) -> bool {
        match self.ignores_case {
            true => fits(&pattern.to_lowercase(), &name.to_lowercase()),
            false => fits(pattern, name),
        }
    }
}
