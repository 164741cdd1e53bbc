//! The settings, and what is made of them before anything is connected to.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use penstock_sdk::cdc::{self, TableFilter, TableName, TablePattern};
use penstock_sdk::connection::{self, Url, pem_setting};
use penstock_sdk::{Context, Error, Result, Size};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::client::{Account, Client, ServerKey, Start, file_number};
use crate::event::LogFile;
use crate::filter::{Filter, SYSTEM_DATABASES};

/// Any table map fits the least. The server sends no event larger than the most.
const EVENT_LIMITS: RangeInclusive<Size> = Size(64 << 10)..=Size(1 << 30);

const SNAPSHOT: &str = "snapshot";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// `mysql://user@host:3306`. With `/database` at its end, only that database is read.
    url: String,
    /// The user's password.
    password: Option<String>,
    /// Without TLS, the server's RSA key that encrypts the password, as PEM text. MySQL keeps it in
    /// `public_key.pem` in its data folder.
    server_public_key: Option<String>,
    /// A file that holds `server_public_key`. It needs a `read` grant.
    server_public_key_file: Option<String>,
    /// Without TLS or `server_public_key`, encrypt the password with the key of whoever answers.
    #[serde(default)]
    allow_public_key_retrieval: bool,
    /// The tables to read, as `database.table` with `*` for any text. By default, all but the
    /// server's own.
    tables: Option<Vec<String>>,
    /// Tables to leave out, written in the same way.
    #[serde(default)]
    exclude: Vec<String>,
    /// Where the pipeline's first run begins: `snapshot` for the rows that are there and then the
    /// changes, `latest`, `earliest`, or a file and position such as `binlog.000042:1337`.
    #[serde(default = "default_start")]
    start: String,
    /// Go on where a foreign key may have changed rows that the server does not log.
    #[serde(default)]
    ignore_cascades: bool,
    /// For a table that MariaDB versions, the column that is `ROW END`, if it is not `row_end`.
    /// An empty name says that the table is not versioned.
    #[serde(default)]
    row_end: BTreeMap<String, String>,
    /// The largest event of the log, or row of a snapshot. An update's event holds the row twice.
    #[serde(default = "default_max_event_bytes")]
    max_event_bytes: Size,
    #[serde(flatten)]
    cdc: cdc::Settings,
    #[serde(flatten)]
    connection: connection::Settings,
}

fn default_start() -> String {
    SNAPSHOT.into()
}

/// An event this large, with the copies of it in JSON, fits the default `limits.memory`.
fn default_max_event_bytes() -> Size {
    Size(32 << 20)
}

pub struct Config {
    pub account: Account,
    pub filter: Filter,
    /// What `tables` has, each with its database.
    pub patterns: Vec<TableName>,
    pub start: Start,
    pub takes_snapshots: bool,
    pub cdc: cdc::Settings,
    pub max_event_bytes: usize,
}

impl Config {
    pub fn connect(&self) -> Result<Client> {
        // A byte comes ahead of each event.
        Client::connect(&self.account, self.max_event_bytes + 1)
    }
}

impl Settings {
    pub fn check(self, context: &Context) -> Result<Config> {
        let url = Url::parse(&self.url, &[("mysql", 3306), ("mariadb", 3306)])?;
        if !url.parameters()?.is_empty() {
            let why = "it takes no parameters; TLS has the settings `tls`, `ca` and `ca_file`";
            return Err(Error::invalid_setting("url", why));
        }
        let url = url.with_password(self.password.as_deref())?;
        let database = url.database()?;
        let filter = self.filter(database.as_deref())?;
        let patterns = self.patterns(database.as_deref().unwrap_or("*"));
        let Some(user) = url.user else {
            let why = "it needs a user, as in `mysql://user@host`";
            return Err(Error::invalid_setting("url", why));
        };
        if !EVENT_LIMITS.contains(&self.max_event_bytes) {
            let (least, most) = EVENT_LIMITS.into_inner();
            let why = format!("it must be from {least} to {most}");
            return Err(Error::invalid_setting("max_event_bytes", why));
        }
        let start = parse_start(&self.start).ok_or_else(|| {
            let why = "it must be `snapshot`, `latest`, `earliest`, or a file and position such as `binlog.000042:1337`";
            Error::invalid_setting("start", why)
        })?;
        let (text, path) = (&self.server_public_key, &self.server_public_key_file);
        let server_key = match pem_setting("server_public_key", text, path, context)? {
            Some((setting, pem)) => ServerKey::pinned(pem).ok_or_else(|| {
                let why = "it is not an RSA public key, as in the server's `public_key.pem`";
                Error::invalid_setting(&setting, why)
            })?,
            None if self.allow_public_key_retrieval => ServerKey::Retrieved,
            None => ServerKey::Unknown,
        };
        Ok(Config {
            account: Account {
                server: self.connection.server(&url.host, url.port, context)?,
                user,
                password: url.password.unwrap_or_default(),
                server_key,
            },
            filter,
            patterns,
            start,
            takes_snapshots: self.start == SNAPSHOT,
            cdc: self.cdc,
            max_event_bytes: self.max_event_bytes.as_usize(),
        })
    }

    fn patterns(&self, database: &str) -> Vec<TableName> {
        let pattern = |text: &str| {
            let (database, table) = text.split_once('.').unwrap_or((database, text));
            TableName::new(database, table)
        };
        match &self.tables {
            Some(tables) => tables.iter().map(|text| pattern(text)).collect(),
            None => vec![pattern("*")],
        }
    }

    /// `database` is that of `url`.
    fn filter(&self, database: Option<&str>) -> Result<Filter> {
        let tables = self.tables.as_deref();
        let period_ends = self.row_end.iter().map(|(table, column)| {
            TablePattern::parse("row_end", table, database).map(|table| (table, column.clone()))
        });
        Ok(Filter {
            tables: TableFilter::new(tables, &self.exclude, database, SYSTEM_DATABASES)?,
            period_ends: period_ends.collect::<Result<_>>()?,
            ignores_cascades: self.ignore_cascades,
        })
    }
}

fn parse_start(text: &str) -> Option<Start> {
    match text {
        SNAPSHOT | "latest" => Some(Start::Latest),
        "earliest" => Some(Start::Earliest),
        _ => {
            let (file, position) = text.rsplit_once(':')?;
            let position = position.parse().ok()?;
            (file_number(file).is_some() && position >= LogFile::FIRST_EVENT)
                .then(|| Start::Named(file.to_owned(), position))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bad_settings_are_named_and_keep_their_secrets() {
        let context = penstock_sdk::testing::context(&[("allow.net", "localhost:3306")]);
        for (name, value, expected) in [
            ("url", json!("mysql://localhost"), "`url`: it needs a user"),
            (
                "url",
                json!("mysql://u@localhost?p=secret"),
                "no parameters",
            ),
            ("url", json!("mysql://u:secret@localhost"), "keep only one"),
            ("url", json!("mysql://u@localhost:1"), r#""localhost:1"]"#),
            ("start", json!("binlog:4"), "`start`: it must be"),
            ("start", json!("binlog.000001:3"), "`start`: it must be"),
            ("max_event_bytes", json!(100), "from 64KiB to 1GiB"),
            ("tables", json!([]), "`tables`: it is empty"),
            ("tables", json!(["orders"]), "`database.table`"),
            ("exclude", json!(["shop."]), "`exclude`"),
            ("row_end", json!({"prices": "until"}), "`row_end`"),
            (
                "server_public_key",
                json!("key.pem"),
                "`server_public_key_file`",
            ),
            (
                "server_public_key",
                json!("-----BEGIN PUBLIC KEY-----\nMIIBIjAN\n-----END PUBLIC KEY-----"),
                "not an RSA public key",
            ),
        ] {
            let mut config = json!({"url": "mysql://u@localhost", "password": "secret"});
            config[name] = value;
            let settings: Settings = serde_json::from_value(config).unwrap();
            let error = settings.check(&context).err().expect(expected);
            assert_eq!(error.code, "invalid-config");
            assert!(error.message.contains(expected), "{error}");
            assert!(!error.message.contains("secret"), "{error}");
        }
    }
}
