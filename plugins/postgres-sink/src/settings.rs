use std::collections::{BTreeMap, BTreeSet};

use penstock_sdk::{Error, Result};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The database, as in "postgres://user@host:5432/database".
    pub url: String,
    /// The user's password.
    pub password: Option<String>,
    /// The table, written as in SQL: "orders" or 'sales."Order Lines"'. It must exist.
    pub table: String,
    /// The columns of a unique index. With these, rows are upserted and a tombstone deletes.
    #[serde(default)]
    key: Vec<String>,
    /// The column for each field that goes to a column of another name.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// Fields to leave out.
    #[serde(default)]
    ignore: BTreeSet<String>,
    /// Leaves out any field that has no column, instead of rejecting its record.
    #[serde(default)]
    ignore_unknown: bool,
    /// Where the sink notes its commits. A name with no schema is in that of `table`.
    #[serde(default = "commit_table")]
    pub commit_table: String,
    #[serde(flatten)]
    pub connection: connection::Settings,
}

fn commit_table() -> String {
    "penstock_commits".to_owned()
}

/// How records become rows.
pub struct Mapping {
    pub key: Vec<String>,
    /// For each column that was renamed to, its field.
    pub fields: BTreeMap<String, String>,
    pub ignore: BTreeSet<String>,
    pub ignore_unknown: bool,
}

impl Mapping {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut fields = BTreeMap::new();
        for (field, column) in &settings.rename {
            if settings.ignore.contains(field) {
                let why = format!("the field {field:?} is in `ignore` too");
                return Err(invalid("rename", &why));
            }
            if let Some(other) = fields.insert(column.clone(), field.clone()) {
                let why = format!("both {other:?} and {field:?} go to the column {column:?}");
                return Err(invalid("rename", &why));
            }
        }
        if settings.key.iter().collect::<BTreeSet<_>>().len() < settings.key.len() {
            return Err(invalid("key", "it names a column twice"));
        }
        Ok(Self {
            key: settings.key.clone(),
            fields,
            ignore: settings.ignore.clone(),
            ignore_unknown: settings.ignore_unknown,
        })
    }
}

pub fn invalid(setting: &str, why: &str) -> Error {
    Error::invalid_config(format!("setting `{setting}`: {why}"))
}
