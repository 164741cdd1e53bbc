//! Checks that a server's log has every change, and finds out whose log it is.

use std::collections::HashMap;

use penstock_sdk::Result;

use super::connection::{Client, pairs};
use crate::filter::Filter;
use crate::server::ServerInfo;

/// Variables, and the values without which the log lacks rows, columns or their names.
const REQUIRED: [(&str, &str); 4] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
];

type Variables = HashMap<String, String>;

impl Client {
    /// Refuses a server whose log would lack changes to the filter's tables, and tells the filter
    /// how this server compares names.
    pub fn preflight(&mut self, filter: &mut Filter) -> Result<ServerInfo> {
        let variables = self.variables()?;
        let is_mariadb = is_mariadb(&variables);
        if let Some(why) = obstacle(&variables, is_mariadb) {
            return Err(self.unfit(&why));
        }
        let folding = value(&variables, "lower_case_table_names");
        let name_folding = folding.parse().unwrap_or(0);
        filter.tables.ignores_case = name_folding != 0;
        self.require_databases(filter)?;
        // MySQL has them logged from 9.6 on, and MariaDB's log shows where one may be.
        let hides_cascades = value(&variables, "innodb_native_foreign_keys") != "OFF";
        if hides_cascades && !is_mariadb && !filter.ignores_cascades {
            self.require_no_cascade(filter)?;
        }
        Ok(ServerInfo {
            is_mariadb,
            hides_cascades,
            name_folding,
            charsets: self.charsets()?,
            origin: self.origin_by(&variables)?,
            logs_updates: logs_updates(&variables),
            has_gtids: is_mariadb || value(&variables, "gtid_mode").starts_with("ON"),
        })
    }

    /// Whose log this is. A replica that does not log what it applies is refused.
    pub fn origin(&mut self) -> Result<String> {
        let variables = self.variables()?;
        self.origin_by(&variables)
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
             'innodb_native_foreign_keys', 'gtid_mode')",
        )?;
        let owned = |(name, value): (&str, &str)| (name.into(), value.into());
        Ok(pairs(&rows).map(owned).collect())
    }

    fn origin_by(&mut self, variables: &Variables) -> Result<String> {
        let (is_mariadb, logs_updates) = (is_mariadb(variables), logs_updates(variables));
        if !logs_updates && self.is_replica(variables)? {
            let word = if is_mariadb { "slave" } else { "replica" };
            return Err(self.unfit(&format!(
                "is a replica that does not log the changes that it applies; add `log_{word}_updates` \
                 to its configuration and restart it, or read from the primary"
            )));
        }
        let id = value(variables, "server_id");
        let applied = value(variables, "gtid_slave_pos");
        Ok(match is_mariadb {
            false => format!("MySQL server {}", value(variables, "server_uuid")),
            true if logs_updates || applied.is_empty() => format!("MariaDB server {id}"),
            // If this has moved, it has been a replica since, and its log has a gap.
            true => format!("MariaDB server {id}, with unlogged replication up to {applied}"),
        })
    }

    fn is_replica(&mut self, variables: &Variables) -> Result<bool> {
        if !is_mariadb(variables) {
            let status = self.query_either("SHOW REPLICA STATUS", "SHOW SLAVE STATUS")?;
            return Ok(!status.is_empty());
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
        let is_read = |name: &&&str| filter.tables.reads_from(name);
        // With the first list, the server pays no heed to the second.
        let why = match ignored.iter().find(is_read) {
            _ if !only.is_empty() && !filter.tables.stays_within(&only) => format!(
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
}

fn value<'a>(variables: &'a Variables, name: &str) -> &'a str {
    variables.get(name).map_or("", String::as_str)
}

fn is_mariadb(variables: &Variables) -> bool {
    value(variables, "version").contains("MariaDB")
}

fn logs_updates(variables: &Variables) -> bool {
    let is_on = |name| value(variables, name) == "ON";
    is_on("log_replica_updates") || is_on("log_slave_updates")
}

fn obstacle(variables: &Variables, is_mariadb: bool) -> Option<String> {
    if !variables.contains_key("binlog_row_metadata") {
        let why =
            "cannot put the names of columns into its log; that needs MySQL 8.0 or MariaDB 10.5";
        return Some(why.into());
    }
    if value(variables, "log_bin") != "ON" {
        let why = "keeps no binary log; add `log_bin` and a `server_id` to its configuration, and restart it";
        return Some(why.into());
    }
    let (scope, lasting) = match is_mariadb {
        true => ("GLOBAL", ", put the same into its configuration file,"),
        false => ("PERSIST", ""),
    };
    let (mut found, mut changes) = (Vec::new(), Vec::new());
    for (name, wanted) in REQUIRED {
        if let Some(value) = variables.get(name).filter(|value| **value != wanted) {
            found.push(format!("{name} = {value}"));
            changes.push(format!("{scope} {name} = '{wanted}'"));
        }
    }
    (!found.is_empty()).then(|| {
        format!(
            "does not log whole rows with their column names, as it has {}; run `SET {}` \
             there{lasting} and have its clients connect anew",
            found.join(" and "),
            changes.join(", ")
        )
    })
}
