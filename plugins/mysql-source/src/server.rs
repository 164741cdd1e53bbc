//! What the decoder must know of a server besides its log.

use penstock_sdk::cdc::TableName;

use crate::charset::Charsets;

#[derive(Default)]
pub struct ServerInfo {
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
    /// Whether each transaction that it commits gets a GTID.
    pub has_gtids: bool,
}

impl ServerInfo {
    /// For the `source` of each event.
    pub fn connector(&self) -> &'static str {
        if self.is_mariadb { "mariadb" } else { "mysql" }
    }
}

/// A table's foreign keys, as the catalog has them now.
pub struct ForeignKeys {
    /// When the table was created or last altered, in seconds since the Unix epoch.
    pub defined_at: u32,
    /// The tables and columns that they refer to.
    pub references: Vec<(TableName, String)>,
}
