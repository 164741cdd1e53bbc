//! The settings that concern tables.

use penstock_sdk::cdc::{TableFilter, TableName, TablePattern};

/// A wildcard does not reach these.
pub const SYSTEM_DATABASES: &[&str] = &["mysql", "sys", "information_schema", "performance_schema"];

#[derive(Clone, Default)]
pub struct Filter {
    pub tables: TableFilter,
    /// The column that ends a row's period in these tables, or none if it is empty.
    pub period_ends: Vec<(TablePattern, String)>,
    /// Whether what a foreign key does to these tables may be left out.
    pub ignores_cascades: bool,
}

impl Filter {
    /// What the setting `row_end` has for a table.
    pub fn period_end(&self, name: &TableName) -> Option<&str> {
        let found = (self.period_ends.iter()).rfind(|(it, _)| self.tables.matches(it, name));
        found.map(|(_, column)| column.as_str())
    }

    /// What a table's [`Schema`](crate::schema::Schema) is saved under.
    pub fn schema_key(&self, name: &TableName) -> String {
        match self.tables.ignores_case {
            true => quoted(name).to_lowercase(),
            false => quoted(name),
        }
    }
}

/// As this source's messages have it.
pub fn quoted(name: &TableName) -> String {
    format!("`{}`.`{}`", name.database, name.table)
}
