//! What must be known of a server before its log can be read.

use std::collections::HashMap;

use penstock_sdk::{Error, Result, code};

use super::Client;
use crate::filter::{Filter, TableName};
use crate::row::{Charsets, doubts};

/// Variables, and the values without which the log lacks rows, columns or their names.
const REQUIRED: [(&str, &str); 4] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
];

type Variables = HashMap<String, String>;

pub struct Facts {
    pub is_mariadb: bool,
    /// Whether the rows that a foreign key changes are left out of the log.
    pub hides_cascades: bool,
    /// The value of `lower_case_table_names`: 1 if names are stored in lower case, 2 if they are
    /// only compared so.
    pub name_folding: u8,
    pub charsets: Charsets,
    /// Whose log this is.
    pub origin: String,
    /// Whether it would log what it applies as a replica.
    pub logs_updates: bool,
}

/// A table's foreign keys, as the catalog has them now.
pub struct ForeignKeys {
    /// When the table was created or last altered, in seconds since the Unix epoch.
    pub defined_at: u32,
    /// The tables and columns that they refer to.
    pub references: Vec<(TableName, String)>,
}

impl Client {
    /// Refuses a server whose log would lack changes to the filter's tables, and tells the filter
    /// how this server compares names.
    pub fn facts(&mut self, filter: &mut Filter) -> Result<Facts> {
        let variables = self.variables()?;
        let is_mariadb = is_mariadb(&variables);
        if let Some(why) = obstacle(&variables, is_mariadb) {
            return Err(self.unfit(&why));
        }
        let name_folding = value(&variables, "lower_case_table_names")
            .parse()
            .unwrap_or(0);
        filter.ignores_case = name_folding != 0;
        self.require_databases(filter)?;
        // MySQL has them logged from 9.6 on, and MariaDB's log shows where one may be.
        let hides_cascades = value(&variables, "innodb_native_foreign_keys") != "OFF";
        if hides_cascades && !is_mariadb && !filter.ignores_cascades {
            self.require_no_cascade(filter)?;
        }
        Ok(Facts {
            is_mariadb,
            hides_cascades,
            name_folding,
            charsets: self.charsets()?,
            origin: self.origin_by(&variables)?,
            logs_updates: logs_updates(&variables),
        })
    }

    /// Whose log this is. A replica that does not log what it applies is refused.
    pub fn origin(&mut self) -> Result<String> {
        let variables = self.variables()?;
        self.origin_by(&variables)
    }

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
        let database = &parent.database;
        let select = "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME =";
        if self
            .query(&format!("{select} {}", literal(database)))?
            .is_empty()
        {
            return Err(self.unfit(&format!(
                "has a foreign key to {parent}, does not log what that does to rows, and does not \
                 show it to this user; run GRANT REFERENCES ON `{database}`.* TO the user, or set \
                 `ignore_cascades = true`"
            )));
        }
        self.require_no_cascade(filter)
    }

    /// The log's last file, its size, and the databases that are and are not logged.
    pub(super) fn log_status(&mut self) -> Result<Vec<Vec<String>>> {
        self.query_either("SHOW BINARY LOG STATUS", "SHOW MASTER STATUS")
    }

    fn variables(&mut self) -> Result<Variables> {
        let rows = self.query(
            "SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' \
             OR Variable_name IN ('log_bin', 'version', 'lower_case_table_names', 'server_uuid', \
             'server_id', 'log_replica_updates', 'log_slave_updates', 'gtid_slave_pos', 'wsrep_on', \
             'innodb_native_foreign_keys')",
        )?;
        Ok(pairs(&rows)
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    fn origin_by(&mut self, variables: &Variables) -> Result<String> {
        let (is_mariadb, logs_updates) = (is_mariadb(variables), logs_updates(variables));
        if !logs_updates && self.is_replica(variables)? {
            let variable = if is_mariadb {
                "log_slave_updates"
            } else {
                "log_replica_updates"
            };
            return Err(self.unfit(&format!(
                "is a replica that does not log the changes that it applies; add `{variable}` to \
                 its configuration and restart it, or read from the primary"
            )));
        }
        let (id, applied) = (
            value(variables, "server_id"),
            value(variables, "gtid_slave_pos"),
        );
        Ok(match is_mariadb {
            false => format!("MySQL server {}", value(variables, "server_uuid")),
            true if logs_updates || applied.is_empty() => format!("MariaDB server {id}"),
            // If this has moved, it has been a replica since, and its log has a gap.
            true => format!("MariaDB server {id}, with unlogged replication up to {applied}"),
        })
    }

    fn is_replica(&mut self, variables: &Variables) -> Result<bool> {
        if !is_mariadb(variables) {
            return Ok(!self
                .query_either("SHOW REPLICA STATUS", "SHOW SLAVE STATUS")?
                .is_empty());
        }
        // There `SHOW SLAVE STATUS` needs a further privilege.
        let running = self.query("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?;
        Ok(pairs(&running).any(|(_, count)| count != "0") || value(variables, "wsrep_on") == "ON")
    }

    fn require_databases(&mut self, filter: &Filter) -> Result<()> {
        let status = self.log_status()?.concat();
        let list = |index: usize| status.get(index).map_or("", String::as_str);
        let names = |index| list(index).split_terminator(',').collect::<Vec<_>>();
        let (only, ignored) = (names(2), names(3));
        let is_read = |name: &&&str| filter.reads_from(name);
        // With the first list, the server pays no heed to the second.
        let why = match ignored.iter().find(is_read) {
            _ if !only.is_empty() && !filter.stays_within(&only) => format!(
                "logs only the databases {only:?}; remove `binlog_do_db` there, or name no other \
                 in `url` and `tables`"
            ),
            Some(name) if only.is_empty() => format!(
                "does not log the database {name:?}; remove `binlog_ignore_db` there, or add \
                 \"{name}.*\" to `exclude`"
            ),
            _ => return Ok(()),
        };
        Err(self.unfit(&why))
    }

    fn require_no_cascade(&mut self, filter: &Filter) -> Result<()> {
        let rows = self.query(
            "SELECT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS \
             WHERE DELETE_RULE IN ('CASCADE', 'SET NULL') OR UPDATE_RULE IN ('CASCADE', 'SET NULL')",
        )?;
        let mut children = pairs(&rows).map(|(database, table)| TableName {
            database: database.into(),
            table: table.into(),
        });
        children
            .find(|name| filter.selects(name))
            .map_or(Ok(()), |name| {
                Err(self.unfit(&format!(
                "does not log what the foreign key of {name} does to its rows; use MySQL 9.6 or \
                 later with `innodb_native_foreign_keys` off, or set `ignore_cascades = true` if \
                 the destination has the same foreign key"
            )))
            })
    }

    fn unfit(&self, why: &str) -> Error {
        Error::fatal(code::UNSUPPORTED, format!("{} {why}", self.server))
    }

    /// The numbers of collations differ between servers, so the server is asked. It also gives the
    /// meaning of each byte in the character sets that have one byte to a character, and of some
    /// codes in the others.
    fn charsets(&mut self) -> Result<Charsets> {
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
                _ => doubts(name).concat(),
            };
            if !bytes.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                names.push(name);
                columns.push(format!(
                    "CONVERT(_{name} x'{}' USING utf8mb4)",
                    hex::encode(bytes)
                ));
            }
        }
        let answers = self
            .query(&format!("SELECT {}", columns.join(", ")))?
            .concat();
        let widths: HashMap<_, _> = pairs(&widths).collect();
        let width = |name| widths.get(name).map_or(Ok(1), |width| width.parse()).ok();
        Ok(Charsets::new(
            pairs(&collations)
                .filter_map(|(id, name)| Some((id.parse().ok()?, name, width(name)?))),
            names.into_iter().zip(answers.iter().map(String::as_str)),
        ))
    }
}

/// The first two columns of each row.
pub(super) fn pairs(rows: &[Vec<String>]) -> impl Iterator<Item = (&str, &str)> {
    (rows.iter()).filter_map(|row| Some((row.first()?.as_str(), row.get(1)?.as_str())))
}

/// In a form that needs no escapes, whatever `sql_mode` is.
fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}

fn value<'a>(variables: &'a Variables, name: &str) -> &'a str {
    variables.get(name).map_or("", String::as_str)
}

fn is_mariadb(variables: &Variables) -> bool {
    value(variables, "version").contains("MariaDB")
}

fn logs_updates(variables: &Variables) -> bool {
    ["log_replica_updates", "log_slave_updates"]
        .iter()
        .any(|name| value(variables, name) == "ON")
}

fn obstacle(variables: &Variables, is_mariadb: bool) -> Option<String> {
    if !variables.contains_key("binlog_row_metadata") {
        return Some(
            "cannot put the names of columns into its log; that needs MySQL 8.0 or MariaDB 10.5"
                .into(),
        );
    }
    if value(variables, "log_bin") != "ON" {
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
