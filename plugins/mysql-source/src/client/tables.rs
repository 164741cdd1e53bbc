//! What a snapshot asks about tables, and whether the user may read them.

use penstock_sdk::cdc::snapshot::Listed;
use penstock_sdk::cdc::{TableFilter, TableName};
use penstock_sdk::{Error, Result, code};

use super::catalog::literal;
use super::connection::{Client, ERROR_NUMBER, identifier, qualified};

/// Whatever the server's defaults are, a query then gives every row as it is stored, and gives up
/// rather than hold others up behind a lock. A sort looks at the whole of any key.
const SESSION: &str = "SET SESSION autocommit = 1, character_set_results = NULL, \
    time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', sql_big_selects = 1, \
    sql_select_limit = 18446744073709551615, lock_wait_timeout = 1, max_sort_length = 32768, \
    sort_buffer_size = 4194304, net_write_timeout = 31536000";

/// What the server's errors mean for a table.
#[derive(PartialEq, Eq)]
pub enum Trouble {
    Denied,
    Missing,
    /// It is locked, or has just been altered.
    Busy,
}

/// What the catalog says of a table, as rows of text.
pub struct Description {
    pub is_versioned: bool,
    pub is_transactional: bool,
    /// Each has the name, `DATA_TYPE`, `COLUMN_TYPE`, `IS_NULLABLE`, the character set, the
    /// collation, `COLUMN_KEY` and any expression.
    pub columns: Vec<Vec<String>>,
    /// From `SHOW INDEX`.
    pub indexes: Vec<Vec<String>>,
}

impl Trouble {
    pub fn of(error: &Error) -> Option<Self> {
        match error.detail(ERROR_NUMBER)? {
            "1044" | "1142" | "1143" | "1227" => Some(Self::Denied),
            "1049" | "1146" => Some(Self::Missing),
            "1054" | "1176" | "1205" | "1213" | "1412" => Some(Self::Busy),
            _ => None,
        }
    }
}

impl Client {
    pub fn prepare_for_tables(&mut self, is_mariadb: bool) -> Result<()> {
        let own = match is_mariadb {
            true => "max_statement_time = 0",
            // Or else it would store the estimates that it gives, and could hide a key that it logs.
            false => {
                "max_execution_time = 0, information_schema_stats_expiry = 0 \
                 /*!80030 , show_gipk_in_create_table_and_information_schema = ON */"
            }
        };
        self.query(&format!("{SESSION}, {own}"))?;
        self.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            .map(drop)
    }

    /// The catalog leaves out what the user may not read, and a snapshot would do so in silence.
    /// So each pattern is tried as a name: only a grant that covers a wildcard covers that too.
    pub fn require_select(&mut self, patterns: &[TableName]) -> Result<()> {
        for pattern in patterns {
            match self.touch(pattern) {
                Err(error) if Trouble::of(&error) == Some(Trouble::Denied) => {
                    return Err(self.lacks("SELECT", pattern));
                }
                Err(error) if error.detail(ERROR_NUMBER).is_none() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails unless the user may read all of its columns. In a transaction, they then stay as they are.
    pub fn touch(&mut self, name: &TableName) -> Result<()> {
        let sql = format!("SELECT * FROM {} LIMIT 0", qualified(name));
        self.query(&sql).map(drop)
    }

    /// Waits for the transactions that have written to a table, and keeps others from doing so
    /// until this connection is closed. Readers go on.
    pub fn lock(&mut self, name: &TableName, is_transactional: bool) -> Result<()> {
        let mut run = |sql: String, privilege, database: &str| match self.query(&sql) {
            Err(error) if Trouble::of(&error) == Some(Trouble::Denied) => {
                Err(self.lacks(privilege, &TableName::new(database, "*")))
            }
            outcome => outcome.map(drop),
        };
        let table = qualified(name);
        match run(
            format!("LOCK TABLES {table} READ"),
            "LOCK TABLES",
            &name.database,
        ) {
            // MySQL lets writers go ahead of that lock for as long as they overlap, but not of this.
            Err(error) if is_transactional && Trouble::of(&error) == Some(Trouble::Busy) => run(
                format!("FLUSH TABLES {table} WITH READ LOCK"),
                "RELOAD",
                "*",
            ),
            outcome => outcome,
        }
    }

    /// The error for a privilege that a snapshot needs. `name` may have wildcards.
    pub fn lacks(&mut self, privilege: &str, name: &TableName) -> Error {
        let scope = match (name.database.contains('*'), name.table.contains('*')) {
            (true, _) => "*.*".to_owned(),
            (_, true) => format!("{}.*", identifier(&name.database)),
            _ => qualified(name),
        };
        let account = self.value("SELECT CURRENT_USER()").unwrap_or_default();
        let (user, host) = account.rsplit_once('@').unwrap_or_default();
        let (user, host) = (identifier(user), identifier(host));
        let message = format!(
            "a snapshot needs a privilege that the user lacks on {}; run GRANT {privilege} ON \
             {scope} TO {user}@{host}, or name fewer tables in `tables`. For changes alone, begin \
             with `start = \"latest\"`",
            self.server()
        );
        Error::fatal(code::UNAUTHORIZED, message)
    }

    /// The tables that are read. To estimate their rows, the server has to open them all.
    pub fn tables(&mut self, filter: &TableFilter, with_rows: bool) -> Result<Vec<Listed>> {
        let (estimate, mut tables) = (if with_rows { "TABLE_ROWS" } else { "NULL" }, Vec::new());
        let databases = self.query("SHOW DATABASES")?.concat();
        for database in databases.iter().filter(|it| filter.reads_from(it)) {
            let rows = self.query(&format!(
                "SELECT TABLE_SCHEMA, TABLE_NAME, {estimate} FROM information_schema.TABLES WHERE \
                 TABLE_SCHEMA = {} AND TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')",
                literal(database)
            ))?;
            tables.extend(rows.into_iter().filter_map(|row| {
                let [found, table, rows] = row.try_into().ok()?;
                let listed = Listed {
                    name: TableName::new(found, table),
                    rows: rows.parse().ok(),
                    ..Listed::default()
                };
                (listed.name.database == *database && filter.selects(&listed.name))
                    .then_some(listed)
            }));
        }
        tables.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tables)
    }

    /// `None` if it is not a table.
    pub fn describe(&mut self, name: &TableName) -> Result<Option<Description>> {
        self.touch(name)?;
        let (database, table) = (literal(&name.database), literal(&name.table));
        let of_table = format!("WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {table}");
        let kind = self.query(&format!(
            "SELECT TABLE_TYPE, (SELECT TRANSACTIONS FROM information_schema.ENGINES e \
             WHERE e.ENGINE = t.ENGINE) FROM information_schema.TABLES t {of_table}"
        ))?;
        let Some([kind, transactions]) = kind.first().and_then(|row| row.first_chunk()) else {
            return Ok(None);
        };
        let description = Description {
            is_versioned: kind == "SYSTEM VERSIONED",
            is_transactional: transactions == "YES",
            columns: self.query(&format!(
                "SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, IS_NULLABLE, CHARACTER_SET_NAME, \
                 COLLATION_NAME, COLUMN_KEY, GENERATION_EXPRESSION FROM information_schema.COLUMNS \
                 {of_table} ORDER BY ORDINAL_POSITION"
            ))?,
            indexes: self.query(&format!("SHOW INDEX FROM {}", qualified(name)))?,
        };
        Ok((kind != "VIEW").then_some(description))
    }
}
